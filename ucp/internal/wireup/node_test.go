package wireup

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/gocx-project/gocx/ucs/status"
)

func TestNewOpensNothing(t *testing.T) {
	goroutines, descriptors := goleak.IgnoreCurrent(), openDescriptors(t)
	n := New(Config[int]{})
	goleak.VerifyNone(t, goroutines)
	assertEqual(t, "descriptors", descriptors, openDescriptors(t))
	n.Close()
}

func TestCloseEndsEveryCall(t *testing.T) {
	gate := newConnectGate()
	w, slow := newWorker(t, "tcp"), newWorker(t, "tcp", hook("tcp", gate.pass))
	ctx, own, stopped := testContext(t), w.mustAddress(), listenWithoutAccept(t)
	l, slowListener, slowAddress := w.mustListen(anyPort, ""), slow.mustListen(anyPort, ""), slow.mustAddress()
	unanswered := (&workerAddress{id: 1, loopback: loopbackID(), ports: ports(stopped)}).encode()
	calls := []func() (*Link, error){
		func() (*Link, error) { return l.Accept(ctx) },
		func() (*Link, error) { return w.Dial(ctx, stopped.Addr().String(), nil, nil) },
		func() (*Link, error) { return w.Connect(ctx, unanswered) },
		func() (*Link, error) { return w.Dial(ctx, slowListener.Addr().String(), nil, nil) },
		func() (*Link, error) { return w.Connect(ctx, slowAddress) },
	}
	var results []<-chan outcome
	for _, call := range calls {
		results = append(results, inBackground(call))
	}
	silent := rawDial(t, l.Addr())
	<-gate.dialUpToHello
	<-gate.dialUpToHello

	w.Close()
	w.Close()
	readUntilClose(t, silent)
	for i, result := range results {
		assertError(t, (<-result).err, status.ErrClosed)
		_, err := calls[i]()
		assertError(t, err, status.ErrClosed)
	}
	_, err := w.Address()
	assertError(t, err, status.ErrClosed)
	_, err = w.Listen(anyPort, nil, nil)
	assertError(t, err, status.ErrClosed)
	_, err = w.Connect(ctx, own)
	assertError(t, err, status.ErrClosed)
	must(t, l.Close())
	assertEqual(t, "links and warnings", 0, len(w.links())+w.logs.Len())
}

// Close and cancellation land at every step of the handshakes in turn.
func TestInterruptedHandshakesLeaveNothing(t *testing.T) {
	descriptors := openDescriptors(t)
	for step := range 60 {
		t.Run("", func(t *testing.T) {
			a, b := newWorker(t, "shm cma tcp"), newWorker(t, "shm cma tcp")
			ofA, ofB, l := a.mustAddress(), b.mustAddress(), b.mustListen(anyPort, "")
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var calls sync.WaitGroup
			calls.Go(func() { _, _ = a.Connect(ctx, ofB) })
			calls.Go(func() { _, _ = b.Connect(ctx, ofA) })
			calls.Go(func() { _, _ = a.Dial(ctx, l.Addr().String(), nil, nil) })
			calls.Go(func() { _, _ = l.Accept(ctx) })
			for start := time.Now(); time.Since(start) < time.Duration(step*step)*time.Microsecond; {
				runtime.Gosched() // sleeping is too coarse
			}
			if step%2 == 0 {
				cancel()
			}
			b.Close()
			created := len(b.links())
			calls.Wait()
			assertEqual(t, "links created after Close", created, len(b.links()))
		})
	}
	assertEqual(t, "descriptors", descriptors, openDescriptors(t))
}

func TestNothingIsKeptAfterRelease(t *testing.T) {
	server := newWorker(t, "shm cma tcp")
	address := server.mustAddress()
	descriptors := openDescriptors(t)
	for range 50 {
		t.Run("", func(t *testing.T) {
			newWorker(t, "shm cma tcp").mustConnect(address)
			server.awaitLinks(1)
			server.closeAllLinks()
		})
	}
	waitUntil(t, "the limiter to empty", func() bool { return len(server.handshakeLimiter.slots) == 0 })
	assertEqual(t, "descriptors", descriptors, openDescriptors(t))
	server.Close()
	assertEqual(t, "pairs and pending handshakes", 0, len(server.pairs.byPeer)+server.handshakeLimiter.unauthenticated.Len())
}
