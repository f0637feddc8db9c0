package devicetest

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/leaktest"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
)

// A platform supplies device memory, as a library other than gocx would.
type platform interface {
	components() []uct.Component
	kind() memory.Type
	allocate(size int) allocation
}

type allocation interface {
	address() uintptr
	write(data []byte)
	read() []byte
	// produce returns a stream that writes data, at the latest once finish has been called.
	produce(data []byte) (stream uintptr, finish func())
}

// A transportConfig is a platform and the transports between two workers.
type transportConfig struct {
	name          string
	list          string // the setting TLS
	direct        string // the lane that reads device memory, if there is one
	platform      func(*testing.T) platform
	loopback      bool
	injectsFaults bool // fails a fraction of all operations
}

const testTimeout = 30 * time.Second

// A fixture is two connected workers of one context, which the test's goroutine owns.
type fixture struct {
	logs *observer.ObservedLogs // from the level warn on
	*testing.T
	transportConfig
	gpu         platform
	singleOwner bool
	ctx         context.Context
	context     *ucp.Context
	a, b        *ucp.Worker
	ab, ba      *ucp.Endpoint
}

// runOnAllConfigs runs a check on each transport config, with both kinds of worker.
func runOnAllConfigs(t *testing.T, check func(*fixture)) {
	leaktest.Check(t)
	for _, m := range configs {
		t.Run(m.name+"/shared", func(t *testing.T) { check(newFixture(t, m, false)) })
		t.Run(m.name+"/single", func(t *testing.T) { check(newFixture(t, m, true)) })
	}
}

// runWithManualProgress runs a check that decides when each of two workers progresses.
func runWithManualProgress(t *testing.T, check func(*fixture)) {
	leaktest.Check(t)
	for _, m := range configs {
		if !m.loopback {
			t.Run(m.name, func(t *testing.T) { check(newFixture(t, m, true)) })
		}
	}
}

func newFixture(t *testing.T, m transportConfig, singleOwner bool) *fixture {
	f := newSingleWorkerFixture(t, m, singleOwner)
	if m.loopback {
		address, err := f.a.Address()
		f.must(err)
		f.ab, err = f.a.Connect(f.ctx, address)
		f.must(err)
		f.b, f.ba = f.a, f.ab
		return f
	}
	f.b = f.newWorker()
	f.connect()
	return f
}

// stagingWarning is what a worker logs when a lane cannot take device memory.
const stagingWarning = "staged through host memory"

// newSingleWorkerFixture returns a fixture with only the worker a.
func newSingleWorkerFixture(t *testing.T, m transportConfig, singleOwner bool) *fixture {
	ctx, stop := context.WithTimeout(context.Background(), testTimeout)
	t.Cleanup(stop)
	f := &fixture{T: t, transportConfig: m, gpu: m.platform(t), singleOwner: singleOwner, ctx: ctx}
	core, logs := observer.New(zap.WarnLevel)
	f.logs = logs
	var err error
	f.context, err = ucp.Open(ucp.Config{
		Logger: zap.New(core), Components: f.gpu.components(), Transports: m.list, NetDevices: "lo", EagerCredit: 1 << 20, CloseTimeout: time.Second,
	})
	f.must(err)
	t.Cleanup(func() {
		for _, entry := range logs.All() {
			if !strings.Contains(entry.Message, "left open") && !strings.Contains(entry.Message, stagingWarning) {
				t.Errorf("unexpected warning: %s %v", entry.Message, entry.ContextMap())
			}
		}
		f.must(f.context.Close())
	})
	f.a = f.newWorker()
	return f
}

func (f *fixture) newWorker() *ucp.Worker {
	w, err := f.context.NewWorker(ucp.WorkerConfig{SingleOwner: f.singleOwner})
	f.must(err)
	return w
}

func (f *fixture) connect() {
	l, err := f.b.Listen("127.0.0.1:0")
	f.must(err)
	f.ab, err = f.a.Dial(f.ctx, l.Addr().String())
	f.must(err)
	f.ba, err = l.Accept(f.ctx)
	f.must(errors.Join(err, l.Close()))
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) expectError(err error, kinds ...error) {
	f.Helper()
	for _, kind := range kinds {
		if errors.Is(err, kind) {
			return
		}
	}
	f.Fatalf("got %v, expected one of %v", err, kinds)
}

func (f *fixture) progress(rounds int) {
	for range rounds {
		if f.a.Progress(); f.b != nil {
			f.b.Progress()
		}
	}
}

// pollBriefly polls for 2 ms, to expose an event that must not occur.
func (f *fixture) pollBriefly() {
	for start := time.Now(); time.Since(start) < 2*time.Millisecond; {
		f.progress(50)
	}
}

func (f *fixture) waitUntil(done func() bool) {
	f.Helper()
	for !done() {
		if f.progress(1); f.ctx.Err() != nil {
			f.Fatalf("timed out\n%s", f.ab.Explain())
		}
	}
}

// wait parks if the workers progress by themselves.
func (f *fixture) wait(request *ucp.Request) (ucp.Info, error) {
	f.Helper()
	if f.singleOwner {
		f.waitUntil(request.Done)
	}
	return request.Wait(f.ctx)
}

func (f *fixture) expectSuccess(requests ...*ucp.Request) {
	f.Helper()
	for _, request := range requests {
		_, err := f.wait(request)
		f.must(err)
	}
}

func (f *fixture) expectFailure(request *ucp.Request, kinds ...error) {
	f.Helper()
	_, err := f.wait(request)
	f.expectError(err, kinds...)
}

func start(begin func(*ucp.Request)) *ucp.Request {
	request := new(ucp.Request)
	begin(request)
	return request
}

func (f *fixture) send(tag ucp.Tag, b ucp.Buffer) *ucp.Request {
	return start(func(q *ucp.Request) { f.ab.StartSend(q, tag, b) })
}

func (f *fixture) receive(tag ucp.Tag, b ucp.Buffer) *ucp.Request {
	return start(func(q *ucp.Request) { f.ba.StartRecv(q, ucp.Match{Tag: tag}, b) })
}

func put(k *ucp.Key, offset int, b ucp.Buffer) *ucp.Request {
	return start(func(q *ucp.Request) { k.StartPut(q, offset, b) })
}

func get(k *ucp.Key, offset int, b ucp.Buffer) *ucp.Request {
	return start(func(q *ucp.Request) { k.StartGet(q, offset, b) })
}

func (f *fixture) flush() {
	f.Helper()
	f.expectSuccess(start(f.ab.StartFlush))
}

// A location is where a test's bytes are.
type location string

const (
	onHost         location = "host"
	onDevice       location = "device"
	inSharedRegion location = "allocated" // newGPUBuffer the host, where a peer can map it
)

// forEachLocationPair runs a check from and to each location, of which one is the device.
func (f *fixture) forEachLocationPair(check func(f *fixture, from, to location)) {
	for _, pair := range [][2]location{{onDevice, onDevice}, {onHost, onDevice}, {onDevice, onHost}, {inSharedRegion, onDevice}} {
		outer := f.T
		outer.Run(string(pair[0])+">"+string(pair[1]), func(t *testing.T) {
			f.T = t
			defer func() { f.T = outer }()
			check(f, pair[0], pair[1])
		})
	}
}

// A testBuffer is a buffer that the test can look into without gocx.
type testBuffer struct {
	ucp.Buffer
	allocation
}

type hostBytes []byte

func (hostBytes) address() uintptr                 { panic("host memory goes by its slice") }
func (hostBytes) produce([]byte) (uintptr, func()) { panic("host memory has no stream") }
func (h hostBytes) write(data []byte)              { copy(h, data) }
func (h hostBytes) read() []byte                   { return bytes.Clone(h) }

func (f *fixture) newBuffer(loc location, contents []byte) (s testBuffer) {
	f.Helper()
	switch loc {
	case onDevice:
		s.allocation = f.gpu.allocate(len(contents))
		s.Buffer = f.context.Pointer(s.address(), len(contents))
		f.must(s.Err())
	case inSharedRegion:
		region, err := f.context.Allocate(len(contents), ucp.RegionConfig{})
		f.must(err)
		s = testBuffer{region.Slice(0, len(contents)), hostBytes(region.Bytes())}
	default:
		data := make([]byte, len(contents))
		s = testBuffer{ucp.Bytes(data), hostBytes(data)}
	}
	s.write(contents)
	return s
}

func (f *fixture) newZeroedBuffer(loc location, size int) testBuffer {
	return f.newBuffer(loc, make([]byte, size))
}

// registerAndImport registers a test buffer at b, and opens it at a.
func (f *fixture) registerAndImport(s testBuffer) (*ucp.Region, *ucp.Key) {
	f.Helper()
	region, err := f.context.Register(s.Buffer, ucp.RegionConfig{Access: ucp.RemoteAll})
	f.must(err)
	key, err := f.ab.Import(region.Key())
	f.must(err)
	return region, key
}

const seedCount = 65521

var randomBytes = sync.OnceValue(func() []byte {
	b, random := make([]byte, 9<<20), rand.NewPCG(1, 2)
	for at := 0; at < len(b); at += 8 {
		binary.LittleEndian.PutUint64(b[at:], random.Uint64()|0x0101010101010101)
	}
	return b
})

// makePattern returns bytes that depend on the seed and their position, all of them odd.
func makePattern(seed, size int) []byte { return bytes.Clone(randomBytes()[seed%seedCount:][:size]) }

// expectContents names the first difference; a diff of megabytes would say less.
func (f *fixture) expectContents(s testBuffer, expected []byte) {
	f.Helper()
	if f.ba != nil {
		_ = f.ba.Err() // takes the target's lock, since the race detector cannot follow a ring
	}
	got := s.read()
	if bytes.Equal(got, expected) {
		return
	}
	at := 0
	for at < min(len(got), len(expected)) && got[at] == expected[at] {
		at++
	}
	f.Fatalf("got %d bytes, expected %d; from offset %d got %.8x, expected %.8x", len(got), len(expected), at, got[at:], expected[at:])
}

func readCounter(w *ucp.Worker, name string) int {
	for _, sample := range w.Counters() {
		if sample.Name == name {
			return int(sample.Value)
		}
	}
	panic("no counter " + name)
}

func (f *fixture) expectExplanation(ep *ucp.Endpoint, expected string) {
	f.Helper()
	if text := ep.Explain(); !strings.Contains(text, expected) {
		f.Errorf("the explanation lacks %q:\n%s", expected, text)
	}
}

// sizes has one for each protocol, and for each way that a message falls into bounce buffers.
var sizes = []int{1, 100, 2049, 4096, 16<<10 + 1, 70_000, 256 << 10, 600_001, 1<<21 + 5}

const longSize = 1<<21 + 5
