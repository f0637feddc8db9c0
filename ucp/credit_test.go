package ucp

import (
	"slices"
	"testing"

	"github.com/gocx-project/gocx/ucp/internal/wire"
)

const (
	smallCredit = 64 << 10
	smallBudget = 500
	// eagerCount is how many messages of 8 bytes the small credit takes.
	eagerCount = smallCredit / (8 + wire.EagerOverhead)
)

func withSmallLimits(c *Config) { c.EagerCredit, c.HeaderBudget = smallCredit, smallBudget }

func startBurst(ep *Endpoint, count int) (sends []*Request) {
	for i := range count {
		sends = append(sends, startSend(ep, Tag(i), getPayload(i, 8)))
	}
	return sends
}

func TestLastTagFirstWithinTheBudget(t *testing.T) {
	runParallel(t, withConfig(combineSetups(allTransports, forceEager), withSmallLimits), func(f *fixture) {
		const count = eagerCount + smallBudget
		sends := startBurst(f.ab, count)
		f.requireReceived(startRecv(f.b, Match{Tag: count - 1}, 8), f.ba, count-1, getPayload(count-1, 8))
		recvRequests := make([]*recvRequest, count-1)
		for i := range slices.Backward(recvRequests) {
			recvRequests[i] = startRecv(f.b, Match{Tag: Tag(i)}, 8)
		}
		for i, receive := range recvRequests {
			f.requireReceived(receive, f.ba, Tag(i), getPayload(i, 8))
		}
		f.requireSuccess(sends...)
	})
}

func TestShortMessagesPastTheCreditNeedNoRoundTrip(t *testing.T) {
	runParallel(t, withConfig(keepSingleOwner(combineSetups(peerTransports, byCost)), withSmallLimits), func(f *fixture) {
		const count = eagerCount + wire.MaxInlinePayload + 1
		var sends []*Request
		f.waitForUnexpected(f.b, count, func() {
			sends = startBurst(f.ab, eagerCount)
			for size := range wire.MaxInlinePayload + 1 {
				sends = append(sends, startSend(f.ab, Tag(eagerCount+size), getPayload(size, size)))
			}
		})
		f.requireEqual("the last send done", sends[count-1].Done(), false)
		var recvRequests []*recvRequest
		for size := range wire.MaxInlinePayload {
			recvRequests = append(recvRequests, startRecv(f.b, Match{Tag: Tag(eagerCount + size)}, wire.MaxInlinePayload))
			f.requireEqual("received with no poll", recvRequests[size].Done(), true)
		}
		for size, receive := range recvRequests {
			f.requireReceived(receive, f.ba, Tag(eagerCount+size), getPayload(size, size))
		}
		short := startRecv(f.b, Match{Tag: count - 1}, 8)
		f.requireEqual("the true length", f.requireFailure(&short.Request, ErrTruncated).Length, wire.MaxInlinePayload)
		f.requireBytes(short.data[:8], getPayload(wire.MaxInlinePayload, 8))
		f.requireSuccess(sends...)
	})
}

func TestSenderWaitsBeyondTheBudget(t *testing.T) {
	runParallel(t, withConfig(combineSetups(allTransports, forceEager), withSmallLimits), func(f *fixture) {
		const bound = eagerCount + smallBudget + wire.RTSWindow
		for round := 1; round <= 2; round++ {
			before, stalls := getCounter(f.b, "unexpected_messages"), getCounter(f.b, "header_budget_stalls")
			sends := startBurst(f.ab, bound+300)
			f.waitUntil("a stall", func() bool { return getCounter(f.b, "header_budget_stalls") > stalls })
			f.waitForIdle()
			if held := getCounter(f.b, "unexpected_messages") - before; held > bound || round == 1 && held < bound {
				f.Fatalf("the receiver holds %d messages, expected %d", held, bound)
			}
			f.requireEqual("the last send done", sends[len(sends)-1].Done(), false)
			var recvRequests []*recvRequest
			for range sends {
				recvRequests = append(recvRequests, startRecv(f.b, AnyTag, 8))
			}
			for i, receive := range recvRequests {
				f.requireReceived(receive, f.ba, Tag(i), getPayload(i, 8))
			}
			f.requireSuccess(sends...)
		}
		warnings := f.logs.TakeAll()
		f.requireEqual("warnings", len(warnings), 1)
		f.assertContains(warnings[0].Message, "GOCX_HEADER_BUDGET")
	})
}

func TestOnePeerCannotExhaustAnothersRTSWindow(t *testing.T) {
	runParallel(t, withConfig(combineSetups(peerTransports, forceRendezvousCopy), withSmallLimits), func(f *fixture) {
		const count = smallBudget + 2*wire.RTSWindow
		cb, bc := f.dialPair(f.newWorker("c"), f.b)
		blockedSends := startBurst(f.ab, count)
		f.waitUntil("a stall", func() bool { return f.logs.Len() > 0 })
		sends := startBurst(cb, 2*wire.RTSWindow)
		for i := range sends {
			f.requireReceived(startRecv(bc, AnyTag, 8), bc, Tag(i), getPayload(i, 8))
		}
		f.requireSuccess(sends...)

		// Canceling returns the header budget.
		for _, send := range slices.Backward(blockedSends) {
			send.Cancel()
			f.requireFailure(send, ErrCanceled)
		}
		send, receive := f.startTransfer(true, count, nil, nil)
		f.requireSuccess(send, &receive.Request)
		f.assertContains(f.b.Explain(), "of which 0 in use")
		f.logs.TakeAll()
	})
}

func TestCreditIsReturnedToASenderThatNeverWaits(t *testing.T) {
	runParallel(t, withConfig(keepSingleOwner(combineSetups([]transportConfig{overShm}, forceEager)), withSmallLimits), func(f *fixture) {
		for i := range 10 * eagerCount {
			f.requireNoError(f.ab.Send(f.ctx, Tag(i), getPayload(i, 8)))
			_, err := f.b.Recv(f.ctx, Match{Tag: Tag(i)}, make([]byte, 8))
			f.requireNoError(err)
		}
		f.requireEqual("rendezvous sends", getCounter(f.a, "rendezvous_sends"), 0)
	})
}

func TestSlowHandlerAppliesBackPressure(t *testing.T) {
	runParallel(t, keepSharedWorkers(combineSetups([]transportConfig{overShm, overSim}, byCost)), func(f *fixture) {
		const count = 3 * limitCallbackQueueBytes / MaxInlineData
		release, handled := make(chan struct{}), make(chan struct{}, count)
		f.b.SetHandler(1, func(*Message) { handled <- struct{}{}; <-release })
		var sends []*Request
		for range count {
			sends = append(sends, startActiveMessage(f.ab, 1, nil, getPayload(1, MaxInlineData)))
		}
		<-handled // on the background goroutine, since nobody else has polled b
		f.waitUntil("the limit", func() bool {
			f.waitForIdle()
			return f.b.Gauges().UnhandledBytes > limitCallbackQueueBytes
		})
		f.waitForIdle()
		f.requireEqual("the last send done", sends[count-1].Done(), false)
		close(release)
		f.requireSuccess(sends...)
		f.waitUntil("every message", func() bool { return len(handled) == count-1 })
	})
}
