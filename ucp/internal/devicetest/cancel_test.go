package devicetest

import (
	"bytes"
	"context"
	"errors"
	"testing"

	"github.com/gocx-project/gocx/ucp"
)

// pollCounts are the numbers of polls after which something is interrupted.
var pollCounts = []int{0, 1, 2, 3, 5, 9, 16, 30, 60}

// drainAndReconnect lets an operation that was interrupted finish, and connects again if it took the endpoint with it.
func (f *fixture) drainAndReconnect() {
	if f.pollBriefly(); f.ab.Err() != nil || f.ba.Err() != nil {
		f.waitUntil(func() bool { return f.ab.Err() != nil && f.ba.Err() != nil })
		f.connect()
	}
}

func TestNothingIsDeliveredFromACanceledSend(t *testing.T) {
	runWithManualProgress(t, func(f *fixture) {
		for _, to := range []location{onDevice, onHost} {
			for _, size := range []int{5000, 600_001} {
				source, destination := f.newZeroedBuffer(onDevice, size), f.newZeroedBuffer(to, size)
				for _, steps := range pollCounts {
					source.write(makePattern(1, size))
					destination.write(make([]byte, size))
					received, sent := f.receive(1, destination.Buffer), f.send(1, source.Buffer)
					f.progress(steps)
					if sent.Cancel(); !sent.Done() {
						f.Fatal("the send is in progress after Cancel")
					}
					source.write(bytes.Repeat([]byte{0xfe}, size)) // makePattern has no even bytes
					f.pollBriefly()
					received.Cancel()
					if _, err := received.Result(); err == nil {
						f.expectContents(destination, makePattern(1, size))
					} else if bytes.IndexByte(destination.read(), 0xfe) >= 0 {
						f.Fatalf("after %d polls, a receive that failed with %v holds what was written after the cancellation", steps, err)
					}
					f.drainAndReconnect()
				}
			}
		}
	})
}

// interrupt ends a request, after which its buffer must stay as the application leaves it.
func (f *fixture) interrupt(request *ucp.Request, destination testBuffer, end func()) {
	f.Helper()
	if end(); !request.Done() {
		f.Fatal("the request is still in progress")
	}
	if _, err := request.Result(); err == nil {
		f.expectContents(destination, makePattern(1, destination.Len()))
	}
	destination.write(makePattern(2, destination.Len()))
	f.pollBriefly()
	f.expectContents(destination, makePattern(2, destination.Len()))
}

func TestNothingWritesToACanceledReceive(t *testing.T) {
	runWithManualProgress(t, func(f *fixture) {
		for _, from := range []location{onDevice, inSharedRegion} {
			source, destination := f.newBuffer(from, makePattern(1, 300_000)), f.newZeroedBuffer(onDevice, 300_000)
			for _, steps := range []int{1, 2, 4, 16} {
				received, sent := f.receive(1, destination.Buffer), f.send(1, source.Buffer)
				f.progress(steps)
				f.interrupt(received, destination, received.Cancel)
				sent.Cancel()
				f.drainAndReconnect()
			}
		}
	})
}

func TestNothingWritesToACanceledGet(t *testing.T) {
	runWithManualProgress(t, func(f *fixture) {
		for _, size := range []int{1500, 600_001} {
			source, destination := f.newBuffer(onDevice, makePattern(1, size)), f.newZeroedBuffer(onDevice, size)
			for _, steps := range pollCounts {
				_, key := f.registerAndImport(source)
				getRequest := get(key, 0, destination.Buffer)
				f.progress(steps)
				f.interrupt(getRequest, destination, getRequest.Cancel)
				f.drainAndReconnect()
			}
		}
	})
}

func TestACanceledPutStopsReadingItsBuffer(t *testing.T) {
	runWithManualProgress(t, func(f *fixture) {
		source, target := f.newZeroedBuffer(onDevice, 600_001), f.newZeroedBuffer(onDevice, 600_001)
		for _, steps := range pollCounts {
			source.write(makePattern(1, source.Len()))
			_, key := f.registerAndImport(target)
			putRequest := put(key, 0, source.Buffer)
			f.progress(steps)
			putRequest.Cancel()
			source.write(bytes.Repeat([]byte{0xfe}, source.Len()))
			if _, err := f.wait(start(f.ab.StartFlush)); err == nil && bytes.IndexByte(target.read(), 0xfe) >= 0 {
				f.Fatalf("after %d polls, the target has what was written after the cancellation", steps)
			}
			f.drainAndReconnect()
		}
	})
}

// abort closes an endpoint without waiting for anything.
func abort(ep *ucp.Endpoint) {
	ctx, stop := context.WithCancel(context.Background())
	stop()
	_ = ep.Shutdown(ctx) // it reports what was under way
}

func TestClosingUnderATransfer(t *testing.T) {
	runWithManualProgress(t, func(f *fixture) {
		source, destination := f.newBuffer(onDevice, makePattern(1, longSize)), f.newZeroedBuffer(onDevice, longSize)
		for i, steps := range pollCounts {
			received, sent := f.receive(1, destination.Buffer), f.send(1, source.Buffer)
			f.progress(steps)
			if i%2 == 0 {
				f.interrupt(received, destination, func() { abort(f.ba) })
			} else {
				f.interrupt(received, destination, func() { abort(f.ab); f.waitUntil(received.Done) })
			}
			if _, err := f.wait(sent); err != nil {
				f.expectError(err, ucp.ErrClosed, ucp.ErrPeerClosed, ucp.ErrPeerLost)
			}
			f.drainAndReconnect()
		}
	})
}

func TestAGracefulCloseLosesNothing(t *testing.T) {
	for _, m := range configs {
		if m.loopback {
			continue
		}
		t.Run(m.name, func(t *testing.T) {
			f := newFixture(t, m, false)
			destination, target := f.newZeroedBuffer(onDevice, longSize), f.newZeroedBuffer(onDevice, 1500)
			_, key := f.registerAndImport(target)
			received, sent := f.receive(1, destination.Buffer), f.send(1, f.newBuffer(onDevice, makePattern(1, longSize)).Buffer)
			putRequest := put(key, 0, ucp.Bytes(makePattern(2, 1500)))
			f.must(f.a.Close())
			f.expectSuccess(sent, received, putRequest)
			f.waitUntil(func() bool { return errors.Is(f.ba.Err(), ucp.ErrPeerClosed) })
			f.must(f.b.Close())
			f.expectContents(destination, makePattern(1, longSize))
			f.expectContents(target, makePattern(2, 1500))
		})
	}
}
