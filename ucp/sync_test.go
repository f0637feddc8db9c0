package ucp

import (
	"context"
	"testing"
	"time"
)

func startSyncSend(ep *Endpoint, tag Tag, data []byte) *Request {
	request := new(Request)
	ep.StartSendSync(request, tag, Bytes(data))
	return request
}

// hasUnexpected returns whether w has a message that m accepts.
func (f *fixture) hasUnexpected(w *Worker, m Match) bool {
	_, found, err := w.TryProbe(nil, m)
	f.requireNoError(err)
	return found
}

// newShortContext returns a context that ends during a call that has to wait.
func (f *fixture) newShortContext() context.Context {
	ctx, stop := context.WithTimeout(f.ctx, 3*time.Millisecond)
	f.Cleanup(stop)
	return ctx
}

// closeEndpoint closes ep while its peer makes progress.
func (f *fixture) closeEndpoint(ep *Endpoint) {
	f.Helper()
	f.withPeersPolling(ep.Worker(), func() { f.requireNoError(ep.Close()) })
}

// simulateCrash drops ep's lanes with no FIN, as the death of its process would.
func (*fixture) simulateCrash(ep *Endpoint) { testAbortEndpoint(ep) }

func TestSyncSendWaitsForItsMatch(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		var sends []*Request
		f.waitForUnexpected(f.b, len(protocolSizes), func() {
			for i, size := range protocolSizes {
				sends = append(sends, startSyncSend(f.ab, Tag(i), getPayload(i, size)))
			}
		})
		f.requireEqual("probed", f.hasUnexpected(f.b, AnyTag), true)
		f.waitForIdle()
		for i := len(sends) - 1; i >= 0; i-- {
			f.requireEqual("complete before the match", sends[i].Done(), false)
			f.requireReceived(startRecv(f.b, Match{Tag: Tag(i)}, protocolSizes[i]+1), f.ba, Tag(i), getPayload(i, protocolSizes[i]))
			info, err := f.waitRequest(sends[i])
			f.requireNoError(err)
			f.requireEqual("info", info, Info{Tag(i), protocolSizes[i], f.ab})
		}
	})
}

func TestSyncSendToAWaitingReceive(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		for i, size := range protocolSizes {
			whole, short := startRecv(f.b, AnyTag, size), startRecv(f.b, AnyTag, size/2)
			f.withPeersPolling(f.a, func() {
				f.requireNoError(f.ab.SendSync(f.ctx, 1, getPayload(i, size)))
				f.requireNoError(f.ab.SendSync(f.ctx, 2, getPayload(i, size+1)))
			})
			f.requireReceived(whole, f.ba, 1, getPayload(i, size))
			f.requireEqual("info", f.requireFailure(&short.Request, ErrTruncated), Info{2, size + 1, f.ba})
			f.requireBytes(short.data, getPayload(i, size/2))
		}
	})
}

func TestSyncSendsAreOrderedWithOtherSends(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		var sends []*Request
		for i, size := range protocolSizes {
			sends = append(sends, startSyncSend(f.ab, 1, getPayload(i, size)), startSend(f.ab, 1, getPayload(i, 8)))
		}
		for i, size := range protocolSizes {
			f.requireReceived(startRecv(f.b, AnyTag, size), f.ba, 1, getPayload(i, size))
			f.requireReceived(startRecv(f.b, AnyTag, 8), f.ba, 1, getPayload(i, 8))
		}
		f.requireSuccess(sends...)
	})
}

func TestCanceledSyncSendIsWithdrawn(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		for i, size := range protocolSizes {
			var send *Request
			f.waitForUnexpected(f.b, 1, func() { send = startSyncSend(f.ab, 1, getPayload(i, size)) })
			f.withPeersPolling(f.a, send.Cancel)
			f.requireFailure(send, ErrCanceled)
			f.waitUntil("the cancel record", func() bool { return !f.hasUnexpected(f.b, AnyTag) })
			f.requireDelivery(f.ab, f.ba)
		}
		f.withPeersPolling(f.a, func() { f.requireErrorIs(f.ab.SendSync(f.newShortContext(), 1, nil), context.DeadlineExceeded) })
		marker := startSend(f.ab, 2, nil)
		f.requireReceived(startRecv(f.b, Match{Tag: 2}, 0), f.ba, 2, nil)
		f.requireSuccess(marker)
		f.requireEqual("left after a deadline", f.hasUnexpected(f.b, AnyTag), false)
	})
}

func TestSyncSendFailsWithItsPeer(t *testing.T) {
	check := func(end func(*fixture, *Endpoint), expected error) func(*testing.T) {
		return func(t *testing.T) {
			runParallel(t, combineSetups(peerTransports, forceEager, forceRendezvousCopy, forceRendezvousGet), func(f *fixture) {
				var sends []*Request
				f.waitForUnexpected(f.b, len(protocolSizes), func() {
					for i, size := range protocolSizes {
						sends = append(sends, startSyncSend(f.ab, 1, getPayload(i, size)))
					}
				})
				end(f, f.ba)
				for _, send := range sends {
					f.requireFailure(send, expected)
				}
				f.requireNoError(f.b.Close())
				f.logs.TakeAll() // of the messages that nobody received
			})
		}
	}
	t.Run("close", check((*fixture).closeEndpoint, ErrPeerClosed))
	t.Run("crash", check((*fixture).simulateCrash, ErrPeerLost))
}

func TestCloseWaitsForASyncSend(t *testing.T) {
	runParallel(t, keepSharedWorkers(combineSetups(peerTransports, forceEager, forceRendezvousCopy)), func(f *fixture) {
		var send *Request
		f.waitForUnexpected(f.b, 1, func() { send = startSyncSend(f.ab, 1, getPayload(1, 8)) })
		closed := make(chan error, 1)
		go func() { closed <- f.ab.Close() }()
		f.waitForIdle()
		f.requireEqual("closes that ended before the match", len(closed), 0)
		f.requireReceived(startRecv(f.b, AnyTag, 8), f.ba, 1, getPayload(1, 8))
		f.requireNoError(<-closed)
		f.requireSuccess(send)
	})
}
