package ucp

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

// waitUntil drives single-owner workers until done. It leaves the others to their background goroutines.
func (f *fixture) waitUntil(what string, done func() bool) {
	f.Helper()
	for !done() {
		if f.ctx.Err() != nil {
			f.Fatalf("timed out waiting for %s", what)
		}
		if !f.singleOwner {
			time.Sleep(20 * time.Microsecond)
		} else if f.progress() == 0 {
			runtime.Gosched()
		}
	}
}

func (f *fixture) progress() (work int) {
	for _, w := range f.workers {
		work += w.Progress()
	}
	return work
}

// waitForIdle polls until no record is in flight, for checks that something does not happen.
func (f *fixture) waitForIdle() {
	// Time alone is not enough: it could elapse while this thread is descheduled.
	for quiet, rounds := time.Now(), 0; time.Since(quiet) < 2*time.Millisecond || rounds < 100; runtime.Gosched() {
		if rounds++; f.progress() > 0 {
			quiet, rounds = time.Now(), 0
		}
	}
}

// withPeersPolling runs action, which blocks in w's calls, while other goroutines drive the other workers.
func (f *fixture) withPeersPolling(w *Worker, action func()) {
	for _, other := range f.workers {
		if other != w && f.singleOwner {
			ctx, stop := context.WithCancel(f.ctx)
			var poller sync.WaitGroup
			poller.Go(func() { _ = other.WaitUntil(ctx, func() bool { return false }) }) // returns only when canceled or closed
			defer poller.Wait()
			defer stop()
		}
	}
	action()
}

func (f *fixture) waitRequest(request *Request) (Info, error) {
	f.Helper()
	if f.singleOwner {
		f.waitUntil("a request", request.Done)
	}
	info, err := request.Wait(f.ctx)
	if f.ctx.Err() != nil {
		f.Fatalf("timed out waiting for a request: %v", err)
	}
	return info, err
}

// requireSuccess waits for requests that must not fail.
func (f *fixture) requireSuccess(requests ...*Request) {
	f.Helper()
	for _, request := range requests {
		_, err := f.waitRequest(request)
		f.requireNoError(err)
	}
}

// requireFailure waits for a request that must fail with one of the kinds.
func (f *fixture) requireFailure(request *Request, kinds ...error) Info {
	f.Helper()
	info, err := f.waitRequest(request)
	f.requireErrorIs(err, kinds...)
	return info
}

func startSend(ep *Endpoint, tag Tag, data []byte) *Request {
	request := new(Request)
	ep.StartSend(request, tag, Bytes(data))
	return request
}

func startActiveMessage(ep *Endpoint, id HandlerID, header, data []byte) *Request {
	request := new(Request)
	ep.StartSendMessage(request, id, header, Bytes(data))
	return request
}

// A recvRequest is a receive with its buffer.
type recvRequest struct {
	Request
	data []byte
}

// A recvScope is a worker or an endpoint.
type recvScope interface {
	StartRecv(*Request, Match, Buffer)
}

func startRecv(from recvScope, m Match, size int) *recvRequest {
	recv := &recvRequest{data: make([]byte, size)}
	from.StartRecv(&recv.Request, m, Bytes(recv.data))
	return recv
}

// requireReceived waits for a receive that must bring this message, and touch nothing behind it.
func (f *fixture) requireReceived(recv *recvRequest, from *Endpoint, tag Tag, data []byte) {
	f.Helper()
	info, err := f.waitRequest(&recv.Request)
	f.requireNoError(err)
	f.requireEqual("info", info, Info{tag, len(data), from})
	f.requireBytes(recv.data[:len(data)], data)
	f.requireBytes(recv.data[len(data):], make([]byte, len(recv.data)-len(data)))
}

// requireDelivery checks that a message gets from one end to the other.
func (f *fixture) requireDelivery(from, to *Endpoint) {
	f.Helper()
	const tag = 0x600d
	data := getPayload(tag, 100)
	send := startSend(from, tag, data)
	f.requireReceived(startRecv(to, AnyTag, len(data)), to, tag, data)
	f.requireSuccess(send)
}

// waitForUnexpected runs send, and waits until n more messages have come to w before their receives.
func (f *fixture) waitForUnexpected(w *Worker, n int, send func()) {
	f.Helper()
	expected := getCounter(w, "unexpected_messages") + n
	send()
	f.waitUntil("unexpected messages", func() bool { return getCounter(w, "unexpected_messages") >= expected })
}

func getCounter(w *Worker, name string) int {
	for _, sample := range w.Counters() {
		if sample.Name == name {
			return int(sample.Value)
		}
	}
	panic("no counter " + name)
}

func (f *fixture) requireNoError(err error) {
	if err != nil {
		f.Helper()
		f.Fatal(err)
	}
}

// requireErrorIs requires that err is an OpError of one of the kinds.
func (f *fixture) requireErrorIs(err error, kinds ...error) {
	f.Helper()
	if !slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) }) {
		f.Fatalf("got error %v, expected one of %q", err, kinds)
	}
	if _, named := errors.AsType[*OpError](err); err != nil && !named {
		f.Fatalf("%v is not an OpError", err)
	}
}

var sameEndpoint = cmp.Comparer(func(a, b *Endpoint) bool { return a == b })

func (f *fixture) requireEqual(what string, got, expected any) {
	if got, isInfo := got.(Info); isInfo && got == expected { // the frequent case, without reflection
		return
	}
	if diff := cmp.Diff(expected, got, sameEndpoint); diff != "" {
		f.Helper()
		f.Fatalf("%s (-expected +got):\n%s", what, diff)
	}
}

// requireBytes names the first difference; a diff of megabytes would say less.
func (f *fixture) requireBytes(got, expected []byte) {
	if bytes.Equal(got, expected) {
		return
	}
	at := 0
	for at < min(len(got), len(expected)) && got[at] == expected[at] {
		at++
	}
	f.Helper()
	f.Fatalf("got %d bytes, expected %d; from offset %d got %.8x, expected %.8x", len(got), len(expected), at, got[at:], expected[at:])
}

// randomBytes has no zero byte, and nothing may write to it.
var randomBytes = func() []byte {
	b, random := make([]byte, 4<<20), rand.NewPCG(1, 1)
	for at := 0; at < len(b); at += 8 {
		binary.LittleEndian.PutUint64(b[at:], random.Uint64()|0x0101010101010101)
	}
	return b
}()

// getPayload returns read-only bytes that differ by seed.
func getPayload(seed, size int) []byte { return randomBytes[seed*131%(1<<20):][:size:size] }

// mapProtected returns size bytes, whose second half has only the given protection.
func (f *fixture) mapProtected(size, protection int) []byte {
	page := os.Getpagesize()
	boundary := (size/2 + page) / page * page
	pages, err := unix.Mmap(-1, 0, boundary+size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	f.requireNoError(err)
	f.Cleanup(func() { f.requireNoError(unix.Munmap(pages)) })
	f.requireNoError(unix.Mprotect(pages[boundary:], protection))
	return pages[boundary-size/2:][:size:size]
}

// capturePanic returns what action panics with.
func capturePanic(action func()) (value any) {
	defer func() { value = recover() }()
	action()
	return nil
}
