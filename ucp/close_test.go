package ucp

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
)

var closeSetups = combineSetups([]transportConfig{overShm, overCMA, overTCP, overTLS, overSim, overFaultySim}, byCost)

func (f *fixture) nextDisconnect() disconnect {
	f.Helper()
	f.waitUntil("a disconnect", func() bool { return len(f.disconnects) > 0 })
	return <-f.disconnects
}

func TestSlowReceiverGetsAllThatWasSentBeforeAClose(t *testing.T) {
	runParallel(t, closeSetups, func(f *fixture) {
		const count = 1000
		for i := range count {
			startSend(f.ab, Tag(i), getPayload(i, 500))
		}
		f.withPeersPolling(f.a, func() { f.requireNoError(f.a.Close()) })
		end := f.nextDisconnect()
		f.requireErrorIs(end.err, ErrPeerClosed)
		f.requireEqual("endpoint", end.ep, f.ba)
		for i := range count {
			f.requireReceived(startRecv(f.ba, AnyTag, 500), f.ba, Tag(i), getPayload(i, 500))
		}
		f.requireFailure(&startRecv(f.ba, AnyTag, 500).Request, ErrPeerClosed)
		f.requireFailure(startSend(f.ba, 1, nil), ErrPeerClosed)
		f.requireEqual("failures and further disconnects", getCounter(f.b, "endpoint_failures")+len(f.disconnects), 0)
	})
}

func TestCloseFinishesTransfersInProgress(t *testing.T) {
	runParallel(t, combineSetups(allTransports[1:], allProtocols...), func(f *fixture) {
		var sends []*Request
		var recvRequests []*recvRequest
		for i, size := range protocolSizes {
			send, receive := f.startTransfer(true, Tag(i), getPayload(i, size), make([]byte, size))
			sends, recvRequests = append(sends, send), append(recvRequests, receive)
		}
		f.withPeersPolling(f.a, func() { f.requireNoError(f.ab.Close()) })
		f.requireSuccess(sends...)
		for i, size := range protocolSizes {
			f.requireReceived(recvRequests[i], f.ba, Tag(i), getPayload(i, size))
		}
	})
}

func TestCloseFailsItsOwnReceivesOnly(t *testing.T) {
	runParallel(t, closeSetups, func(f *fixture) {
		cb, bc := f.dialPair(f.newWorker("c"), f.b)
		var rendezvous *Request
		f.waitForUnexpected(f.b, 2, func() { _, rendezvous = startSend(f.ab, 1, nil), startSend(f.ab, 1, getPayload(1, rendezvousSize)) })
		fromPeer, anySource := startRecv(f.ba, Match{Tag: 2}, 8), startRecv(f.b, Match{Tag: 2}, 8)
		f.withPeersPolling(f.b, func() { f.requireNoError(f.ba.Close()) })
		f.requireNoError(f.ba.Close())
		f.requireFailure(&fromPeer.Request, ErrClosed)
		f.requireFailure(rendezvous, ErrPeerClosed)
		f.requireErrorIs(f.ba.Err(), ErrClosed)
		f.requireFailure(startSend(f.ba, 1, nil), ErrClosed)
		f.requireFailure(startActiveMessage(f.ba, 1, nil, nil), ErrClosed)
		f.requireFailure(&startRecv(f.ba, AnyTag, 0).Request, ErrClosed)

		dropped := startRecv(f.b, Match{Tag: 1}, 8)
		f.requireSuccess(startSend(cb, 2, getPayload(2, 8)))
		f.requireReceived(anySource, bc, 2, getPayload(2, 8))
		f.requireEqual("a dropped message received", dropped.Done(), false)
		f.requireEqual("disconnected", f.nextDisconnect().ep, f.ab)
		f.requireEqual("further disconnects", len(f.disconnects), 0)
	})
}

func TestCloseDropsAPartiallyReceivedMessage(t *testing.T) {
	f := newFixture(t, setup{transport: overShm, protocol: forceEager, singleOwner: true})
	f.progress()
	send := startSend(f.ab, 1, getPayload(1, 400<<10)) // more than the ring holds
	f.b.Progress()
	f.requireEqual("begun", getCounter(f.b, "unexpected_messages"), 1)
	f.requireNoError(f.ba.Close())
	f.requireFailure(send, nil, ErrPeerClosed)
	f.requireEqual("received from a closed endpoint", startRecv(f.b, AnyTag, 0).Done(), false)
}

func TestCloseAtItsDeadlineCountsUnfinishedSends(t *testing.T) {
	runParallel(t, closeSetups, func(f *fixture) {
		var sends []*Request
		f.waitForUnexpected(f.b, 4, func() {
			sends = append(sends, startSend(f.ab, 0, getPayload(0, 8)))
			for range 3 {
				sends = append(sends, startSend(f.ab, 1, getPayload(1, rendezvousSize)))
			}
		})
		f.requireSuccess(sends[0])
		shortCtx, stop := context.WithTimeout(f.ctx, 5*time.Millisecond)
		defer stop()
		err := f.ab.Shutdown(shortCtx)
		f.requireErrorIs(err, ErrClosed)
		unsent, _ := errors.AsType[*UnsentError](err)
		f.requireEqual("unsent", unsent.Sends, 3)
		f.assertContains(err.Error(), "3 unfinished sends")
		f.requireErrorIs(f.nextDisconnect().err, ErrPeerClosed, ErrPeerLost)
		f.requireReceived(startRecv(f.b, AnyTag, 8), f.ba, 0, getPayload(0, 8))
		for _, send := range sends[1:] {
			f.requireFailure(send, ErrClosed)
			f.requireEqual("info", f.requireFailure(&startRecv(f.b, AnyTag, 8).Request, ErrPeerClosed, ErrPeerLost), Info{1, rendezvousSize, f.ba})
		}
	})
}

func TestCloseTimeoutBoundsACloseToAPeerThatReadsNothing(t *testing.T) {
	all := withConfig(keepSingleOwner(combineSetups(peerTransports, forceEager)), func(c *Config) { c.CloseTimeout = 20 * time.Millisecond })
	runParallel(t, all, func(f *fixture) {
		var sends []*Request
		for range 400 { // more than the sockets hold
			sends = append(sends, startActiveMessage(f.ab, 1, nil, getPayload(1, MaxInlineData)))
		}
		unsent, _ := errors.AsType[*UnsentError](f.ab.Close())
		failed := 0
		for _, send := range sends {
			f.requireEqual("done", send.Done(), true)
			if _, err := send.Result(); err != nil {
				f.requireErrorIs(err, ErrClosed, ErrPeerLost)
				failed++
			}
		}
		f.requireEqual("some failed", failed > 0, true)
		f.requireEqual("unsent", unsent.Sends, failed)
		f.b.SetHandler(1, func(*Message) {})
		f.waitUntil("the peer's end", func() bool { return f.ba.Err() != nil }) // its own close would have as little time
	})
}

func TestContextCloseFailsIfACompletedSendMayBeLost(t *testing.T) {
	f := newFixture(t, setup{transport: overTCP, singleOwner: true})
	c, err := Open(Config{Logger: zap.NewNop(), Transports: "tcp", NetDevices: "lo", CloseTimeout: 20 * time.Millisecond})
	f.requireNoError(err)
	w, err := c.NewWorker(WorkerConfig{})
	f.requireNoError(err)
	ep, _ := f.dialPair(w, f.b)
	for range 1000 { // more than the sockets hold
		startActiveMessage(ep, 1, nil, getPayload(1, MaxInlineData))
	}
	err = c.Close()
	f.requireErrorIs(err, ErrClosed)
	f.assertContains(err.Error(), "the peer had not received all of the completed ones")
	f.b.SetHandler(1, func(*Message) {})
}

func TestBothEndsCloseAtOnceWithSendsQueued(t *testing.T) {
	runParallel(t, combineSetups(allTransports[1:], byCost, forceRendezvousCopy), func(f *fixture) {
		var calls [2][12]int
		var closed sync.WaitGroup
		for side, ep := range []*Endpoint{f.ab, f.ba} {
			closed.Go(func() {
				for i := range calls[side] {
					request := &Request{OnComplete: func(*Request) { calls[side][i]++ }}
					if data := Bytes(getPayload(i, protocolSizes[i%6])); i < 6 {
						ep.StartSend(request, 1, data)
					} else {
						ep.StartSendMessage(request, 1, nil, data)
					}
				}
				if err := ep.Shutdown(f.ctx); err != nil && !errors.Is(err, ErrClosed) {
					f.Error(err)
				}
			})
		}
		closed.Wait()
		f.requireNoError(f.ctx.Err())
		f.requireNoError(f.context.Close())
		f.waitUntil("the callbacks", func() bool { return testCallbacksIdle(f.a) && testCallbacksIdle(f.b) })
		for _, side := range calls {
			f.requireEqual("callbacks", side, [12]int{1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1})
		}
		f.logs.TakeAll()
	})
}

func TestWorkerCloseEndsEveryWait(t *testing.T) {
	runParallel(t, keepSharedWorkers(combineSetups(peerTransports, byCost)), func(f *fixture) {
		l, err := f.b.Listen(f.transport.listenAddress)
		f.requireNoError(err)
		waits := []func() error{
			func() error { _, err := f.b.Recv(f.ctx, AnyTag, nil); return err },
			func() error { _, err := f.ba.Recv(f.ctx, AnyTag, nil); return err },
			func() error { _, err := startRecv(f.b, AnyTag, 0).Wait(context.Background()); return err },
			func() error { _, err := l.Accept(f.ctx); return err },
			func() error { return f.b.WaitUntil(f.ctx, func() bool { return false }) },
		}
		errs := make(chan error)
		for _, wait := range waits {
			go func() { errs <- wait() }()
		}
		time.Sleep(2 * time.Millisecond)
		var closed sync.WaitGroup
		for range 3 {
			closed.Go(func() {
				if err := f.b.Close(); err != nil {
					f.Error(err)
				}
			})
		}
		for range waits {
			f.requireErrorIs(<-errs, ErrClosed)
		}
		closed.Wait()
	})
}

func TestClosedWorkerRefusesEverything(t *testing.T) {
	runParallel(t, combineSetups([]transportConfig{overShm}, byCost), func(f *fixture) {
		address, err := f.a.Address()
		f.requireNoError(err)
		next := f.keepMessages(f.b, 1)
		send := startActiveMessage(f.ab, 1, nil, getPayload(1, rendezvousSize))
		kept := next()
		f.requireNoError(f.b.Close())
		_, listenErr := f.b.Listen(f.transport.listenAddress)
		_, dialErr := f.b.Dial(f.ctx, "127.0.0.1:1")
		_, connectErr := f.b.Connect(f.ctx, address)
		_, addressErr := f.b.Address()
		_, recvErr := f.b.Recv(f.ctx, AnyTag, nil)
		_, fetchErr := startFetch(kept, 8).Wait(f.ctx)
		for _, err := range []error{listenErr, dialErr, connectErr, addressErr, recvErr, fetchErr, f.ba.Send(f.ctx, 1, nil), f.ba.SendMessage(f.ctx, 1, nil, nil)} {
			f.requireErrorIs(err, ErrClosed)
		}
		f.requireEqual("progress", f.b.Progress(), 0)
		f.requireNoError(errors.Join(f.ba.Close(), f.b.Close()))
		f.requireFailure(send, ErrPeerClosed)
	})
}

func TestContextCloseReportsOpenResources(t *testing.T) {
	runParallel(t, closeSetups, func(f *fixture) {
		_, err := f.b.Listen(f.transport.listenAddress)
		f.requireNoError(err)
		var send *Request
		f.waitForUnexpected(f.b, 2, func() { _, send = startSend(f.ab, 1, nil), startSend(f.ab, 1, getPayload(1, rendezvousSize)) })
		receive := startRecv(f.b, Match{Tag: 2}, 8)
		f.requireNoError(f.context.Close())
		f.requireNoError(f.context.Close())
		f.requireFailure(send, ErrPeerClosed)
		f.requireFailure(&receive.Request, ErrClosed)
		_, err = f.context.NewWorker(WorkerConfig{})
		f.requireErrorIs(err, ErrClosed)

		reports := f.logs.FilterField(zap.String("worker", "b")).All()
		f.requireEqual("reports", len(reports), 1)
		f.requireEqual("report", reports[0].ContextMap(), map[string]any{
			"worker": "b", "endpoints": int64(1), "keys": int64(0), "waiting_receives": int64(1), "unreceived_messages": int64(2),
		})
		f.logs.TakeAll()
	})
}

func TestLostLinkFailsEveryRequestOnce(t *testing.T) {
	runParallel(t, combineSetups([]transportConfig{overSim, overFaultySim}, allProtocols...), func(f *fixture) {
		var rendezvous *Request
		f.waitForUnexpected(f.b, 2, func() {
			_, rendezvous = startSend(f.ab, 1, getPayload(1, 8)), startSend(f.ab, 2, getPayload(2, rendezvousSize))
		})
		send, moving := f.startTransfer(true, 3, getPayload(3, rendezvousSize), make([]byte, rendezvousSize))
		fromPeer, anySource := startRecv(f.ba, Match{Tag: 4}, 8), startRecv(f.b, Match{Tag: 4}, 8)
		for range 30 {
			f.progress()
		}
		f.network.Cut()
		f.requireFailure(rendezvous, ErrPeerLost)
		f.requireFailure(send, nil, ErrPeerLost)
		f.requireFailure(&fromPeer.Request, ErrPeerLost)
		moving.Cancel() // in case its message had not matched
		f.requireFailure(&moving.Request, nil, ErrPeerLost, ErrCanceled)
		f.requireFailure(&startRecv(f.b, Match{Tag: 1}, 8).Request, nil, ErrPeerLost)
		f.requireEqual("info", f.requireFailure(&startRecv(f.b, Match{Tag: 2}, 8).Request, ErrPeerLost), Info{2, rendezvousSize, f.ba})

		first, second := f.nextDisconnect(), f.nextDisconnect()
		f.requireErrorIs(first.err, ErrPeerLost)
		f.requireErrorIs(second.err, ErrPeerLost)
		f.assertContains(first.err.Error(), first.ep.String())
		f.requireEqual("failures", getCounter(f.a, "endpoint_failures")+getCounter(f.b, "endpoint_failures"), 2)

		ab, ba := f.dialPair(f.a, f.b)
		send = startSend(ab, 4, getPayload(4, 8))
		f.requireReceived(anySource, ba, 4, getPayload(4, 8))
		f.requireSuccess(send)
		f.requireEqual("further disconnects", len(f.disconnects), 0)
	})
}
