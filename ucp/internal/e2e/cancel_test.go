package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/gocx-project/gocx/ucp"
)

// cancelAndOverwrite cancels the request, which must not need its stopped peer, and overwrites the buffer.
func cancelAndOverwrite(r request) error {
	r.t.Helper()
	began := time.Now()
	cancel.run(r.peer, r.id)
	requireWithin(r.t, "canceling", began, time.Second)
	requireEqual(r.t, "complete after Cancel", true, r.done())
	err := r.wait()
	overwrite.run(r.peer, r.id)
	return err
}

func TestCanceledSendDeliversNoLaterByte(t *testing.T) {
	eachLaneAndKind(t, func(t *testing.T, l lane, kind workerKind) {
		eachStep(t, []step{rtsSent, unmatched, matched, midTransfer}, func(t *testing.T, s step) {
			from, to := l.join(l.start(t, kind), l.start(t, singleOwner))
			x := advanceTransfer(from, to, l.largeSize(), s)
			to.stop()
			requireErrorIs(t, "the send", cancelAndOverwrite(x.send), ucp.ErrCanceled)
			to.resume()

			// The receive matches before the cancel record arrives.
			if s < matched {
				x.startReceive()
			}
			pollUntil("the receive ends", x.receive.done, to.peer, from.peer)
			if l != cma { // a direct read copies first, and then finds that it may not deliver
				requireEqual(t, "overwritten bytes at the receiver", 0, countPoison.run(to.peer, x.receive.id))
			}
			// Half a TCP frame cannot be withdrawn.
			if l.isSocket() && s >= matched && endpointError.tryRun(from.peer, from.id) != nil {
				requireErrorIs(t, "the receive", x.receive.wait(), ucp.ErrPeerLost)
				return
			}
			requireErrorIs(t, "the receive", x.receive.wait(), ucp.ErrWithdrawn)
			exchangeMessages(from, to)
		})
	})
}

// fillLane sends the shortest records until the lane has no room for one.
var fillLane = defineVoidCommand(func(n *node, id int) error {
	for r := new(ucp.Request); r.Done(); {
		if _, err := r.Result(); err != nil {
			return err
		}
		n.endpoints[id].StartSend(r, 0, ucp.Bytes(nil))
	}
	return nil
})

// With the cancel record stuck behind a full ring, only the revoked key can stop the read.
func TestCanceledSendIsNotReadBeforeItsCancelRecordArrives(t *testing.T) {
	eachKind(t, func(t *testing.T, kind workerKind) {
		eachStep(t, []step{rtsSent, unmatched, matched, midTransfer}, func(t *testing.T, s step) {
			from, to := cma.join(cma.start(t, kind), cma.start(t, singleOwner))
			x := advanceTransfer(from, to, cma.largeSize(), s)
			to.stop()
			fillLane.run(from.peer, from.id)
			requireErrorIs(t, "the send", cancelAndOverwrite(x.send), ucp.ErrCanceled)
			from.stop()
			to.resume()
			if s < matched {
				x.startReceive()
			}
			waitInWorker.run(to.peer, 20*time.Millisecond)
			from.resume()
			pollUntil("the receive ends", x.receive.done, to.peer, from.peer)
			requireErrorIs(t, "the receive", x.receive.wait(), ucp.ErrWithdrawn)
		})
	})
}

func TestCanceledReceiveIsNotWrittenLater(t *testing.T) {
	eachLaneAndKind(t, func(t *testing.T, l lane, kind workerKind) {
		eachStep(t, []step{posted, matched, midTransfer}, func(t *testing.T, s step) {
			from, to := l.join(l.start(t, singleOwner), l.start(t, kind))
			x := advanceTransfer(from, to, l.largeSize(), s)
			from.stop()
			canceled := x.receive
			err := cancelAndOverwrite(canceled)
			from.resume()

			switch {
			case s == posted:
				requireErrorIs(t, "the receive", err, ucp.ErrCanceled)
				x.startSend()
				x.startReceive()
				requireNoError(t, errors.Join(waitForBoth(x.send, x.receive)))
			case l == cma && err == nil: // a direct read needs nothing of the sender, and was quick enough
				requireNoError(t, x.send.wait())
			default:
				requireErrorIs(t, "the receive", err, ucp.ErrCanceled)
				requireErrorIs(t, "the send", x.send.wait(), ucp.ErrPeerLost)
			}
			waitInWorker.run(to.peer, 5*time.Millisecond)
			requireEqual(t, "bytes left as the application wrote them", x.size, countPoison.run(to.peer, canceled.id))
		})
	})
}

// sendAndCancel cancels each send at a random moment, and overwrites its buffer at once.
var sendAndCancel = defineVoidCommand(func(n *node, s series) error {
	ep, b, random := n.endpoints[s.Endpoint], make([]byte, s.Size), rand.New(rand.NewPCG(1, 2))
	var r ucp.Request
	for tag := range ucp.Tag(s.Count) {
		// Each round waits for the receiver, so that the cancellation meets a running copy.
		if _, err := ep.Recv(n.ctx, ucp.AnyTag, nil); err != nil {
			return err
		}
		ep.StartSend(&r, tag, ucp.Bytes(fill(b, tag)))
		for deadline := time.Now().Add(time.Microsecond << random.IntN(12)); time.Now().Before(deadline); {
			r.Test()
		}
		r.Cancel()
		clear(b)
		if _, err := r.Result(); err != nil && !errors.Is(err, ucp.ErrCanceled) {
			return err
		}
	}
	return nil
})

var receiveUnlessWithdrawn = defineVoidCommand(func(n *node, s series) error {
	ep, b := n.endpoints[s.Endpoint], make([]byte, s.Size)
	var r ucp.Request
	for tag := range ucp.Tag(s.Count) {
		ep.StartRecv(&r, ucp.AnyTag, ucp.Bytes(b))
		if err := ep.Send(n.ctx, tag, nil); err != nil {
			return err
		}
		info, err := r.Wait(n.ctx)
		if err == nil {
			err = verify(b, tag, info)
		}
		if err != nil && !errors.Is(err, ucp.ErrWithdrawn) {
			return fmt.Errorf("round %d: %w", tag, err)
		}
	}
	return nil
})

// A stop lands between system calls. This reaches the moments inside one.
func TestCancelRacesWithARunningReceiver(t *testing.T) {
	for _, l := range []lane{shm, cma} {
		t.Run(string(l), func(t *testing.T) {
			const rounds, size = 200, 1 << 20
			from, to := newPair(t, l, singleOwner)
			received := receiveUnlessWithdrawn.start(to.peer, to.series(rounds, size))
			sendAndCancel.start(from.peer, from.series(rounds, size))
			send.start(from.peer, from.series(1, size)) // keeps it polling, for the last cancel record
			received.get()
			receive.run(to.peer, to.series(1, size))
		})
	}
}
