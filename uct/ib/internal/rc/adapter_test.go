//go:build rdma

package rc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
	"github.com/gocx-project/gocx/uct/ucttest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A node is a loop and an interface on the first port.
type node struct {
	*testing.T
	*iface
}

func newNode(t *testing.T, config uct.Config, exporter *deviceMemory) node {
	var domains []uct.Domain
	var err error
	if exporter == nil {
		domains, err = Open(config, Verbs{}, nil)
	} else {
		domains, err = Open(config, Verbs{}, exporter)
	}
	must(t, err)
	loop, err := poll.NewLoop()
	must(t, err)
	i, err := domains[0].Open(loop)
	must(t, err)
	t.Cleanup(func() {
		must(t, i.Close())
		for _, d := range domains {
			must(t, d.Close())
		}
		loop.Close()
	})
	return node{t, i.(*iface)}
}

// An end is an endpoint that counts what arrives, which must be in order.
type end struct {
	*endpoint
	sent, received uint64
	failure        error
}

func (e *end) Receive(_ uint8, header uint64, _ []byte) bool {
	if header != e.received {
		e.failure = fmt.Errorf("got message %d, expected %d", header, e.received)
	}
	e.received++
	return e.received%2 == 1
}

func (*end) Place(uint8, uint64, int) []byte { return nil }
func (e *end) Fail(err error)                { e.failure = err }

func (e *end) fill(size int) {
	for e.Send(0, e.sent, make([]byte, size)) == nil {
		e.sent++
	}
}

// connect returns a started end on n, and its peer, which is not started.
func (n node) connect(peer node) (near, far *end) {
	dialed, accepted := ucttest.IPv4.Pair(n.T)
	shake := func(on node, channel *uct.Channel) (*end, error) {
		ep, err := uct.Connect(context.Background(), on.iface, channel)
		if err != nil {
			return nil, errors.Join(err, channel.Close())
		}
		n.Cleanup(func() { must(n.T, ep.Close()) })
		return &end{endpoint: ep.(*endpoint)}, channel.Close()
	}
	other := make(chan error)
	go func() {
		var err error
		far, err = shake(peer, uct.NewChannel(accepted, false))
		other <- err
	}()
	near, err := shake(n, uct.NewChannel(dialed, true))
	must(n.T, errors.Join(err, <-other))
	must(n.T, near.Start(near))
	return near, far
}

func (n node) waitUntil(what string, done func() bool, others ...node) {
	n.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); runtime.Gosched() {
		if time.Now().After(deadline) {
			n.Fatalf("timed out waiting for %s", what)
		}
		for _, each := range append(others, n) {
			each.loop.Progress()
		}
	}
}

type outcome struct {
	done bool
	err  error
}

func (o *outcome) Complete(err error) { o.done, o.err = true, err }

func (n node) do(op func(uct.Completion) error) error {
	var o outcome
	if err := op(&o); !errors.Is(err, uct.ErrPending) {
		return err
	}
	n.waitUntil("a completion", func() bool { return o.done })
	return o.err
}

func (n node) register(span memory.Span, access uct.Access) uct.Region {
	region, err := n.domain.Register(span, access)
	must(n.T, err)
	n.Cleanup(func() { must(n.T, region.Close()) })
	return region
}

func (n node) read(e *end, packed []byte) ([]byte, error) {
	remote, err := e.Import(packed)
	must(n.T, err)
	local := n.register(memory.HostSpan(make([]byte, remote.Len())), 0)
	return local.Span().Bytes(), n.do(func(done uct.Completion) error { return remote.Get(local.Span(), local, 0, done) })
}

// This is the fault that the registration cache must prevent: a registration that does not own its memory.
func TestUnpinnedHeapMemoryGoesStale(t *testing.T) {
	const size = 4 << 20
	a, b := newNode(t, uct.Config{}, nil), newNode(t, uct.Config{}, nil)
	near, _ := a.connect(b)
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	for range 10 {
		debug.FreeOSMemory()
		address := memory.HostSpan(bytes.Repeat([]byte{1}, size)).Address()
		mr, err := b.domain.pd.Register(address, size, address, verbs.LocalWrite|verbs.RemoteRead)
		must(t, err)
		t.Cleanup(func() { must(t, mr.Close()) })
		debug.FreeOSMemory()
		if fresh := bytes.Repeat([]byte{2}, size); memory.HostSpan(fresh).Address() == address {
			got, err := a.read(near, (&key{b.domain.id, Target{address + size/2, mr.RKey}, 8, uct.RemoteRead}).append(nil))
			must(t, err)
			if got[0] != 1 || fresh[size/2] != 2 {
				t.Errorf("the adapter read %d where the program has %d; expected the old contents", got[0], fresh[size/2])
			}
			return
		}
	}
	t.Fatal("the runtime never reused the address")
}

func TestSlowPeersDoNotBlockOthers(t *testing.T) {
	config := uct.Config{Keepalive: time.Millisecond} // all tries take half a second
	resources, asleep, awake := newNode(t, config, nil), newNode(t, config, nil), newNode(t, config, nil)
	var nears, fars []*end
	for range 6 { // their windows are more than the sleeper's receive queue
		near, far := resources.connect(asleep)
		nears, fars = append(nears, near), append(fars, far)
	}
	near, far := resources.connect(awake)
	must(t, far.Start(far))
	start := time.Now()
	resources.waitUntil("messages beside a sleeping peer", func() bool {
		for _, e := range nears {
			e.fill(1000)
		}
		near.fill(1000)
		return far.received > 4*uint64(resources.resources.window) && time.Since(start) > 2*time.Second
	}, awake)
	if last := nears[len(nears)-1]; last.head == last.tail {
		t.Error("the sleeper's receive queue never ran out")
	}

	// The first is never started, and must not keep receive buffers from the rest.
	for _, e := range fars[1:] {
		must(t, e.Start(e))
	}
	for i, e := range fars {
		if i == 0 {
			continue
		}
		resources.waitUntil("the messages that had to wait", func() bool { return e.received == nears[i].sent }, asleep)
	}
	must(t, fars[0].Start(fars[0]))
	resources.waitUntil("the messages that came before Start", func() bool { return fars[0].received == nears[0].sent }, asleep)
	asleep.waitUntil("the loop to arm", asleep.loop.Arm)
	for _, e := range append(append(nears, fars...), near, far) {
		must(t, e.failure)
	}
}

func TestPeerThatIgnoresItsWindow(t *testing.T) {
	a, b := newNode(t, uct.Config{}, nil), newNode(t, uct.Config{}, nil)
	b.connect(a) // so that b polls
	near, far := a.connect(b)
	near.credits = 3 * b.resources.setup.Receives
	a.waitUntil("the flood", func() bool { near.fill(8); return near.credits == 0 && near.tail-near.head < signalEvery }, b)
	if len(far.early) > 2*b.resources.window {
		t.Errorf("%d messages were kept", len(far.early))
	}
	must(t, far.Start(far))
	b.waitUntil("the failure", func() bool { return far.failure != nil })
	if !errors.Is(far.failure, status.ErrProtocol) {
		t.Errorf("got %v", far.failure)
	}
}

func TestRefusedAccessIsExplainedAndEndsOneEndpoint(t *testing.T) {
	a, b := newNode(t, uct.Config{}, nil), newNode(t, uct.Config{}, nil)
	near, far := a.connect(b)
	other, _ := a.connect(b)
	must(t, far.Start(far))
	target := b.register(memory.HostSpan(make([]byte, 907924)), uct.RemoteRead).(*region)
	target.Revoke()
	_, err := a.read(near, target.AppendKey(nil))
	for _, expected := range []string{
		"remote access error", "RDMA read of 907924 bytes", a.domain.name, "lkey", "; check that",
		fmt.Sprintf("remote %#x rkey %#x", target.key.Address, target.key.RKey), fmt.Sprintf("queue pair %#x", far.connectionID.qp),
	} {
		if !errors.Is(err, status.ErrAccess) || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected a mention of %q", err, expected)
		}
	}
	a.waitUntil("both ends to fail", func() bool { return near.failure != nil && far.failure != nil }, b)
	_, err = a.read(other, b.register(memory.HostSpan(make([]byte, 8)), uct.RemoteRead).AppendKey(nil))
	must(t, errors.Join(err, other.failure))
}

// Closing under traffic must give every receive buffer and all of the budget back.
func TestChurn(t *testing.T) {
	a, b := newNode(t, uct.Config{}, nil), newNode(t, uct.Config{}, nil)
	for round := range 2*maxClosed + 5 {
		near, far := a.connect(b)
		if round%3 != 1 {
			must(t, far.Start(far))
		}
		near.fill(200)
		must(t, errors.Join(far.Close(), near.Close()))
		a.loop.Progress()
		b.loop.Progress()
	}
	if h := a.resources; h.budget != h.fullBudget || len(h.segments.free) != h.segments.total || len(h.closed) > 2*maxClosed {
		t.Errorf("budget %d of %d, segments %d of %d, %d queue pairs left", h.budget, h.fullBudget, len(h.segments.free), h.segments.total, len(h.closed))
	}
	near, _ := a.connect(b)
	b.waitUntil("a poll to find nothing", b.loop.Arm)
	near.credits = b.resources.setup.Receives - len(b.resources.freeSlots)
	a.waitUntil("every receive buffer to take a message", func() bool { near.fill(8); return near.credits == 0 })
	must(t, a.do(near.Flush))
}

// faulty is a driver whose writes land a word short.
type (
	faulty       struct{ Verbs }
	faultyQueues struct{ Queues }
	faultySender struct{ Sender }
)

func (f faulty) Open(setup *Setup) (Queues, error) {
	queues, err := f.Verbs.Open(setup)
	return faultyQueues{queues}, err
}

func (f faultyQueues) NewSender() (Sender, error) {
	sender, err := f.Queues.NewSender()
	return faultySender{sender}, err
}

func (f faultySender) Write(w Work, from Buffer, to Target) error {
	from.Length -= 8
	return f.Sender.Write(w, from, to)
}

func TestSelfTestFailsOnBothSides(t *testing.T) {
	a, b := newNode(t, uct.Config{}, nil), newNode(t, uct.Config{}, nil)
	a.domain.driver = faulty{}
	dialed, accepted := ucttest.IPv4.Pair(t)
	errs := make(chan error)
	for n, channel := range map[node]*uct.Channel{a: uct.NewChannel(dialed, true), b: uct.NewChannel(accepted, false)} {
		go func() {
			_, err := uct.Connect(t.Context(), n.iface, channel)
			errs <- errors.Join(err, channel.Err())
		}()
	}
	for range 2 {
		if err := <-errs; err == nil || !strings.Contains(err.Error(), "the self-test failed: the wrong bytes arrived") {
			t.Errorf("got %v", err)
		}
	}
}

// deviceMemory fakes a GPU whose memory the adapter can also pin by its address, as with a peer-memory module.
type deviceMemory struct{ exported []int }

func (*deviceMemory) Types() []memory.Type { return []memory.Type{memory.Device} }

func (d *deviceMemory) ExportDMABuf(memory.Span) (int, uint64, error) {
	fd, err := unix.MemfdCreate("no dma-buf", unix.MFD_CLOEXEC)
	d.exported = append(d.exported, fd)
	return fd, 0, err
}

func TestDeviceMemoryFallsBackToItsAddress(t *testing.T) {
	gpu := new(deviceMemory)
	a, b := newNode(t, uct.Config{}, nil), newNode(t, uct.Config{}, gpu)
	near, _ := a.connect(b)
	pages, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must(t, err)
	span := memory.SpanAt(memory.Device, 0, memory.HostSpan(pages).Address(), copy(pages, "on the device"))
	packed := b.register(span, uct.RemoteRead).AppendKey(nil)
	if _, err := unix.FcntlInt(uintptr(gpu.exported[0]), unix.F_GETFD, 0); err == nil {
		t.Error("the dma-buf was left open")
	}
	if got, err := a.read(near, packed); err != nil || string(got) != "on the device" {
		t.Errorf("read %q, %v", got, err)
	}
	must(t, unix.Munmap(pages))
	if _, err := b.domain.Register(span, 0); !errors.Is(err, status.ErrUnsupported) || !strings.Contains(err.Error(), "peer-memory module") {
		t.Errorf("with neither way: %v", err)
	}
	if _, err := a.domain.Register(span, 0); !errors.Is(err, status.ErrUnsupported) {
		t.Errorf("without an exporter: %v", err)
	}
}

// Two endpoints flip bits of one word, so that most guesses are wrong.
func TestEmulatedAtomicsUnderContention(t *testing.T) {
	a, b := newNode(t, uct.Config{}, nil), newNode(t, uct.Config{}, nil)
	word := make([]byte, 8)
	packed := b.register(memory.HostSpan(word), uct.RemoteAtomic).AppendKey(nil)
	var ends []*end
	for half := range 2 {
		near, _ := a.connect(b)
		ends = append(ends, near)
		defer func() { must(t, near.failure) }()
		remote, err := near.Import(packed)
		must(t, err)
		for bit := range 32 {
			if err := remote.Atomic(uct.Atomic{Op: uct.Xor, Width: 8, Operand: 1 << (32*half + bit)}, 0, nil, new(outcome)); !errors.Is(err, uct.ErrPending) {
				t.Fatal(err)
			}
		}
	}
	must(t, errors.Join(a.do(ends[0].Flush), a.do(ends[1].Flush)))
	if !bytes.Equal(word, bytes.Repeat([]byte{0xff}, 8)) {
		t.Errorf("after the flushes the word is %x", word)
	}
}
