package ucp

import (
	"testing"
	"time"

	"github.com/gocx-project/gocx/uct"
)

// A stalledLane holds every buffer until it is recalled, as a socket on a dead link does.
type stalledLane struct {
	uct.Endpoint
	heldBuffers map[uct.Completion]bool
}

func (l *stalledLane) SendZeroCopy(_ uint8, _ uint64, _ []byte, _ uct.Region, done uct.Completion) error {
	l.heldBuffers[done] = true
	return uct.ErrPending
}

func (l *stalledLane) Recall(done uct.Completion) bool {
	delete(l.heldBuffers, done)
	return true
}

// stallRail makes one of the rails that ep sends on drop all data, and returns a function that restores it.
func (f railFixture) stallRail(ep *Endpoint) (lane *stalledLane, restore func()) {
	testWrapRail(ep, 1, func(inner uct.Endpoint) uct.Endpoint {
		lane = &stalledLane{inner, map[uct.Completion]bool{}}
		return lane
	})
	return lane, func() { testWrapRail(ep, 1, func(uct.Endpoint) uct.Endpoint { return lane.Endpoint }) }
}

// Nothing here ever reports the rail dead, so no transfer can be waiting for that.
func TestTransfersAvoidAStalledRail(t *testing.T) {
	for name, transfer := range railTransfers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newRailFixture(t, overShm, false)
			lane, _ := f.stallRail(f.ab)
			for i := range 3 {
				transfer(f, f.ab, f.ba, getPayload(i, 1<<20))()
			}
			f.waitUntil("the buffers", func() bool { return f.a.Gauges().Sends == 0 })
			f.requireEqual("buffers left with the rail, and failed rails", []int{len(lane.heldBuffers), getCounter(f.b, "failed_rails")}, []int{0, 0})
		})
	}
}

func TestStalledRailIsUsedAgainAfterItsBackoff(t *testing.T) {
	t.Parallel()
	f := newRailFixture(t, overShm, false)
	_, restore := f.stallRail(f.ab)
	railTransfers["tag"](f, f.ab, f.ba, getPayload(1, 1<<20))()
	restore()
	for testReceivedByRail(f.ba)[1] == 0 { // polls for the end of the backoff, until the fixture's timeout
		time.Sleep(limitRailBackoff / 10)
		railTransfers["tag"](f, f.ab, f.ba, getPayload(2, 1<<20))()
	}
}

func TestCancelRecallsItsBufferFromARail(t *testing.T) {
	f := newRailFixture(t, overShm, true)
	lane, _ := f.stallRail(f.ab)
	recv, send := startRecv(f.ba, AnyTag, 1<<20), startSend(f.ab, 1, getPayload(1, 1<<20))
	f.waitUntil("the rail to hold a chunk", func() bool { return len(lane.heldBuffers) > 0 })
	send.Cancel()
	f.requireFailure(send, ErrCanceled)
	f.requireEqual("buffers left with the rail", len(lane.heldBuffers), 0)
	f.requireFailure(&recv.Request, ErrWithdrawn)
	f.requireDelivery(f.ab, f.ba)
}
