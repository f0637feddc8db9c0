package wireup

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/gocx-project/gocx/ucs/status"
)

func assertSameLink(t *testing.T, expected, got *Link) {
	t.Helper()
	if expected != got {
		t.Fatal("got a second link to the same peer")
	}
}

// newWorkersByID returns two workers, the one with the lower id first.
func newWorkersByID(t *testing.T) (low, high *worker) {
	low, high = newWorker(t, "tcp"), newWorker(t, "tcp")
	if low.self.id > high.self.id {
		return high, low
	}
	return low, high
}

func TestOneLinkForEachPair(t *testing.T) {
	a, b := newWorker(t, "shm tcp"), newWorker(t, "shm tcp")
	atA := a.mustConnect(b.mustAddress())
	atB := b.awaitLinks(1) // without a call on b
	assertSameLink(t, atA, a.mustConnect(b.mustAddress()))
	assertSameLink(t, atB, b.mustConnect(a.mustAddress()))
	exchangeMessages(a, atA, b, atB)
	assertEqual(t, "handshakes done", 2, a.counters.Done.Load()+b.counters.Done.Load())
}

func TestConnectToSelf(t *testing.T) {
	w := newWorker(t, "shm self tcp")
	address := w.mustAddress()
	before := openDescriptors(t)
	link := w.mustConnect(address)
	assertEqual(t, "new descriptors", 0, openDescriptors(t)-before)
	assertEqual(t, "lanes", []string{"self"}, laneNames(link))
	assertSameLink(t, link, w.mustConnect(address))
	in := w.start(link)
	in.sendText("echo")
	in.expect("echo")
	w.awaitLinks(1)

	without := newWorker(t, "tcp", withUnavailable("self", "not in TLS"))
	_, err := without.Connect(testContext(t), without.mustAddress())
	assertError(t, err, status.ErrUnreachable, "self: not in TLS", "tcp: it does not connect a worker to itself")
}

func TestSimultaneousConnects(t *testing.T) {
	for _, transports := range []string{"shm cma tcp", "tcp"} {
		t.Run(transports, func(t *testing.T) {
			a, b := newWorker(t, transports), newWorker(t, transports)
			ofA, ofB, ctx := a.mustAddress(), b.mustAddress(), testContext(t)
			for range 300 {
				calls := []<-chan outcome{a.startConnect(ctx, ofB), b.startConnect(ctx, ofA), a.startConnect(ctx, ofB), b.startConnect(ctx, ofA)}
				atA, atB := awaitSuccess(t, calls[0]), awaitSuccess(t, calls[1])
				assertSameLink(t, atA, awaitSuccess(t, calls[2]))
				assertSameLink(t, atB, awaitSuccess(t, calls[3]))
				assertSameLink(t, atA, a.awaitLinks(1))
				assertSameLink(t, atB, b.awaitLinks(1))
				exchangeMessages(a, atA, b, atB)
				a.closeAllLinks()
				b.closeAllLinks()
			}
			assertEqual(t, "warnings", 0, a.logs.Len()+b.logs.Len())
		})
	}
}

func TestAllToAll(t *testing.T) {
	const ranks = 8
	var workers []*worker
	for range ranks {
		workers = append(workers, newWorker(t, "self shm cma tcp"))
	}
	var calls [ranks][ranks]<-chan outcome
	for i, w := range workers {
		for j, peer := range workers {
			calls[i][j] = w.startConnect(testContext(t), peer.mustAddress())
		}
	}
	for i, w := range workers {
		awaitSuccess(t, calls[i][i])
		for j, peer := range workers[:i] {
			exchangeMessages(w, awaitSuccess(t, calls[i][j]), peer, awaitSuccess(t, calls[j][i]))
		}
	}
	for _, w := range workers {
		w.awaitLinks(ranks)
	}
}

// dialUpToHello returns from's handshake with to, just before its request.
func dialUpToHello(t *testing.T, from, to *worker) *handshake {
	t.Helper()
	address, err := decodeAddress(to.mustAddress())
	must(t, err)
	h, err := from.findPeer(testContext(t), address)
	must(t, err)
	t.Cleanup(func() { _ = h.conn.Close() })
	return h
}

// simulateRequestTo has w believe that it has sent a request to peer.
func simulateRequestTo(t *testing.T, w, peer *worker) (*pair[*Link], uint64) {
	t.Helper()
	p, _ := w.pairs.addWaiter(t.Context(), peer.self.id)
	attempt, err := w.pairs.beginRequest(p)
	must(t, err)
	return p, attempt
}

func TestDelayedLoserOfSimultaneousOpenKeepsLink(t *testing.T) {
	low, high := newWorkersByID(t)
	delayed := dialUpToHello(t, high, low)
	_, attempt := simulateRequestTo(t, high, low)
	link := low.mustConnect(high.mustAddress())

	_, err := delayed.request(testContext(t), attempt)
	assertError(t, err, errPeerClosed)
	assertSameLink(t, link, low.mustConnect(high.mustAddress()))
	exchangeMessages(low, link, high, high.awaitLinks(1))
}

func TestHeldRequestIsGrantedIfWinnerFails(t *testing.T) {
	low, high := newWorkersByID(t)
	p, _ := simulateRequestTo(t, low, high)
	result := high.startConnect(testContext(t), low.mustAddress())
	waitUntil(t, "the higher id's request", func() bool {
		stage, _ := high.stageWith(low)
		return stage == stageRequesting
	})
	assertEqual(t, "the lower id's attempt is kept", true, low.pairs.becomeBuilder(p))
	low.completePair(p, nil, errPeerClosed)
	exchangeMessages(high, awaitSuccess(t, result), low, low.awaitLinks(1))
}

func TestOneWayReachability(t *testing.T) {
	low, high := newWorkersByID(t)
	for _, ends := range [][2]*worker{{low, high}, {high, low}} {
		stuck, free := ends[0], ends[1]
		firewalled := free.addressWith(func(a *workerAddress) { a.ports = ports(listenWithoutAccept(t)) })
		result := stuck.startConnect(testContext(t), firewalled)
		waitUntil(t, "the attempt", func() bool {
			_, started := stuck.stageWith(free)
			return started
		})
		exchangeMessages(free, free.mustConnect(stuck.mustAddress()), stuck, awaitSuccess(t, result))
		stuck.closeAllLinks()
		free.closeAllLinks()
	}
}

func TestOwnAttemptFollowsPeersFailure(t *testing.T) {
	a, b := newWorker(t, "tcp"), newWorker(t, "tcp")
	abandoned := dialUpToHello(t, b, a)
	_, err := abandoned.request(testContext(t), 1)
	must(t, err)
	result := a.startConnect(testContext(t), b.mustAddress())
	waitUntil(t, "Connect to wait for the peer's attempt", func() bool { return waiters(a, b) == 1 })
	must(t, abandoned.conn.Close())
	exchangeMessages(a, awaitSuccess(t, result), b, b.awaitLinks(1))
}

func waiters(w, peer *worker) int {
	w.pairs.mu.Lock()
	defer w.pairs.mu.Unlock()
	if p := w.pairs.byPeer[peer.self.id]; p != nil {
		return p.waiters
	}
	return 0
}

func TestReconnectBeforePeerNotices(t *testing.T) {
	for _, firstBy := range []string{"the same side", "the other side"} {
		t.Run(firstBy, func(t *testing.T) {
			a, b := newWorker(t, "shm"), newWorker(t, "shm")
			if firstBy == "the other side" {
				b.mustConnect(a.mustAddress())
			}
			a.mustConnect(b.mustAddress())
			old := b.awaitLinks(1)
			a.closeAllLinks()

			atA, atB := a.mustConnect(b.mustAddress()), b.awaitLinks(2)
			old.Release() // must not take the new link with it
			old.Release()
			assertSameLink(t, atB, b.mustConnect(a.mustAddress()))
			exchangeMessages(a, atA, b, atB)
		})
	}
}

func TestCancellationAffectsOnlyItsCaller(t *testing.T) {
	a, b := newWorker(t, "tcp"), newWorker(t, "tcp", func(s *setup) { s.handshakes = 1 })
	obstacle := dialUpToHello(t, a, b) // takes b's only slot, which keeps the attempt dialing
	ctx, cancel := context.WithCancel(t.Context())
	first := a.startConnect(ctx, b.mustAddress())
	waitUntil(t, "the first caller", func() bool { return waiters(a, b) == 1 })
	second := a.startConnect(testContext(t), b.mustAddress())
	waitUntil(t, "the second caller", func() bool { return waiters(a, b) == 2 })
	cancel()
	assertError(t, (<-first).err, context.Canceled)
	must(t, obstacle.conn.Close())
	exchangeMessages(a, awaitSuccess(t, second), b, b.awaitLinks(1))
}

func TestLastCallerCancelsAttemptBeforeRequest(t *testing.T) {
	a, b, stopped := newWorker(t, "tcp"), newWorker(t, "tcp"), listenWithoutAccept(t)
	ctx, cancel := context.WithCancel(t.Context())
	result := a.startConnect(ctx, b.addressWith(func(a *workerAddress) { a.ports = ports(stopped) }))
	conn, err := stopped.Accept()
	must(t, err)
	defer func() { _ = conn.Close() }()
	cancel()
	assertError(t, (<-result).err, status.ErrCanceled)
	readUntilClose(t, conn)
	a.mustConnect(b.mustAddress())
}

func TestRequestedLinkOutlivesItsCaller(t *testing.T) {
	gate := newConnectGate()
	a, b := newWorker(t, "tcp"), newWorker(t, "tcp", hook("tcp", gate.pass))
	ctx, cancel := context.WithCancel(t.Context())
	result := a.startConnect(ctx, b.mustAddress())
	<-gate.dialUpToHello
	cancel()
	assertError(t, (<-result).err, status.ErrCanceled)
	close(gate.opened)
	exchangeMessages(b, b.mustConnect(a.mustAddress()), a, a.awaitLinks(1))
	b.awaitLinks(1)
}

func TestFailureIsNotCached(t *testing.T) {
	var mended atomic.Bool
	a, b := newWorker(t, "tcp"), newWorker(t, "tcp", hook("tcp", func(context.Context) error {
		if mended.Load() {
			return nil
		}
		return errors.New("not yet")
	}))
	_, err := a.Connect(testContext(t), b.mustAddress())
	assertError(t, err, status.ErrUnreachable, "not yet")
	mended.Store(true)
	exchangeMessages(a, a.mustConnect(b.mustAddress()), b, b.awaitLinks(1))
}

// A link may end while it is being created; Connect still returns it, with whatever arrived.
func TestReleaseDuringNewEndpoint(t *testing.T) {
	a := newWorker(t, "tcp", func(s *setup) {
		recordLink := s.NewEndpoint
		s.NewEndpoint = func(link *Link) *Link {
			link.Release()
			return recordLink(link)
		}
	})
	b := newWorker(t, "tcp")
	a.mustConnect(b.mustAddress())
	assertSameLink(t, a.mustConnect(b.mustAddress()), a.awaitLinks(2))
}

func BenchmarkConnect(b *testing.B) {
	for _, transports := range []string{"shm cma tcp", "tcp"} {
		b.Run(transports, func(b *testing.B) {
			from, to := newWorker(b, transports), newWorker(b, transports)
			address := to.mustAddress()
			for b.Loop() {
				_, err := from.Connect(b.Context(), address)
				must(b, err)
				from.closeAllLinks()
				to.closeAllLinks()
			}
		})
	}
}
