package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/gocx-project/gocx/ucp"
)

// A flood is Count small sends, of which Window may be in progress.
type flood struct{ Endpoint, Count, Window int }

var sendFlood = defineVoidCommand(func(n *node, f flood) error {
	requests := make([]ucp.Request, f.Window)
	for i := range f.Count + f.Window {
		r, tag := &requests[i%f.Window], ucp.Tag(i)
		if _, err := r.Wait(n.ctx); err != nil {
			return fmt.Errorf("send %d: %w", i-f.Window, err)
		}
		if i < f.Count {
			n.endpoints[f.Endpoint].StartSend(r, tag, ucp.Bytes(getPayload(tag)[:floodSize]))
		}
	}
	return nil
})

// receiveFlood keeps receives posted, so that a burst of RTS records is answered in one write.
var receiveFlood = defineVoidCommand(func(n *node, s series) error {
	var requests [rtsWindow]ucp.Request
	var buffers [rtsWindow][floodSize]byte
	for i := range s.Count + rtsWindow {
		r, b := &requests[i%rtsWindow], buffers[i%rtsWindow][:]
		info, err := r.Wait(n.ctx)
		if err == nil && i >= rtsWindow {
			err = verify(b, s.Tag+ucp.Tag(i-rtsWindow), info)
		}
		if err != nil {
			return err
		}
		if i < s.Count {
			n.endpoints[s.Endpoint].StartRecv(r, ucp.AnyTag, ucp.Bytes(b))
		}
	}
	return nil
})

const (
	floodSize = 8
	// What a waiting message may cost its receiver, the matcher's index included.
	bytesPerHeader = 512
	// The most RTS records that a peer may have in flight.
	rtsWindow = 256
)

// checkFlood has count messages sent to a receiver that posts nothing, until the sender
// waits. Then it receives them all.
func checkFlood(from, to connectionEnd, count, credit, budget int) {
	t := from.t
	base := measureUsage.run(to.peer, none{})
	sent := sendFlood.start(from.peer, flood{from.id, count, budget + budget/8 + 2*rtsWindow})
	for deadline := time.Now().Add(to.timeout); getCounter.run(to.peer, "header_budget_stalls") == 0; {
		if waitInWorker.run(to.peer, 10*time.Millisecond); time.Now().After(deadline) {
			t.Fatal("the sender was never made to wait")
		}
	}
	waitInWorker.run(to.peer, 50*time.Millisecond)
	waiting, held := int(getCounter.run(to.peer, "unexpected_messages")), measureUsage.run(to.peer, none{}).Heap-base.Heap
	t.Logf("%d messages wait in %d bytes", waiting, held)
	eager := credit / 256
	if limit := eager + budget + rtsWindow; waiting < budget || waiting > limit {
		t.Errorf("expected from %d to %d messages", budget, limit)
	}
	if limit := waiting*bytesPerHeader + 256<<10; held > limit {
		t.Errorf("expected at most %d bytes", limit)
	}

	// Any message within the budget can be had first.
	last := waiting - 1
	requireNoError(t, to.startReceive(ucp.Tag(last), floodSize).wait())
	receiveFlood.run(to.peer, to.series(last, floodSize))
	receiveFlood.run(to.peer, series{to.id, ucp.Tag(waiting), floodSize, count - waiting})
	sent.get()
	requireEqual(t, "warnings", 1, to.consumeOutputWith("GOCX_HEADER_BUDGET"))
}

func TestFloodedReceiverStaysBounded(t *testing.T) {
	eachLaneAndKind(t, func(t *testing.T, l lane, kind workerKind) {
		from, to := newPair(t, l, kind, withEnv("GOCX_EAGER_CREDIT=64K", "GOCX_HEADER_BUDGET=1000"))
		checkFlood(from, to, 10_000, 64<<10, 1000)
	})
}
