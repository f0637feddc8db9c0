package rc

import (
	"slices"

	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

// pollBatch is how many completions one poll asks for.
const pollBatch = 16

// Poll implements poll.Source. Every message is delivered or copied at once, so
// no peer keeps receive buffers from the others.
func (h *resources) Poll() (work int) {
	emptied := false
	if h.next == len(h.polled) {
		h.polled = h.polled[:0]
		h.next = 0
		emptied = h.pollCQ() < pollBatch
		if len(h.polled) == 0 && len(h.pending) == 0 {
			return 0
		}
	}
	more := true
	for ; more && h.next < len(h.polled) && work < 4*pollBatch; work++ {
		c := &h.polled[h.next]
		h.next++
		more = h.handleCompletion(c)
	}
	if 4*len(h.freeSlots) >= min(h.window, 4*pollBatch) {
		h.failAll(h.repostReceives())
	}
	if more && len(h.pending) > 0 {
		work += h.progressPending(emptied)
	}
	return work
}

// pollCQ appends one batch to polled.
func (h *resources) pollCQ() int {
	if h.broken != nil {
		return 0
	}
	had := len(h.polled)
	h.polled = slices.Grow(h.polled, pollBatch)
	n, err := h.queues.Poll(h.polled[had : had+pollBatch])
	h.polled = h.polled[:had+n]
	h.total = h.total + uint64(n)
	if err != nil {
		h.failAll(err)
	}
	return n
}

// drainCQ moves what is in the completion queue to polled, for a later poll. It is not for use within one.
func (h *resources) drainCQ() {
	h.polled = slices.Delete(h.polled, 0, h.next)
	h.next = 0
	for taken := 0; taken < h.setup.Completions && h.pollCQ() > 0; {
		taken += pollBatch
	}
	if h.entry != nil && len(h.polled) > 0 {
		h.entry.Activate()
	}
}

func (h *resources) repostReceives() error {
	slots := h.freeSlots
	h.freeSlots = h.freeSlots[:0]
	if len(slots) == 0 {
		return nil
	}
	return h.queues.Receive(slots)
}

// failAll fails every endpoint, if the shared queues have an error.
func (h *resources) failAll(err error) {
	if err != nil && h.broken == nil {
		h.broken = err
		for _, e := range h.byQP {
			e.failWithResources()
		}
	}
}

// handleCompletion returns false if a receiver accepts no more in this poll.
func (h *resources) handleCompletion(c *Completion) (more bool) {
	e := h.last
	if e == nil || e.connectionID.qp != c.QP {
		e = h.byQP[c.QP]
		h.last = e
	}
	if !c.IsReceive {
		if e != nil {
			e.retireRequests(c)
		}
		return true
	}
	h.freeSlots = append(h.freeSlots, c.ID)
	if e == nil {
		h.queueForUnstarted(c)
		return true
	}
	return e.receive(c)
}

// queueForUnstarted takes a message for an endpoint that is not started.
func (h *resources) queueForUnstarted(c *Completion) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if e := h.unstarted[c.QP]; e != nil {
		e.queueMessage(c)
	}
}

// contents returns what a receive brought.
func (h *resources) contents(c *Completion) []byte {
	if c.Status != verbs.StatusOK {
		return nil
	}
	return h.setup.Slot(c.ID)[:min(c.Length, slotSize)]
}

func (h *resources) progressPending(emptied bool) (work int) {
	h.urgent = false
	for i := 0; i < len(h.pending); i++ { // callbacks may append
		did, more := h.pending[i].progress(emptied)
		work += did
		if !more {
			h.urgent = true
			break
		}
	}
	h.pending = slices.DeleteFunc(h.pending, func(e *endpoint) bool {
		e.scheduled = e.hasPendingWork()
		return !e.scheduled
	})
	h.urgent = h.urgent && len(h.pending) > 0
	return work
}

// Arm implements poll.Source.
func (h *resources) Arm() bool {
	if h.urgent || h.next < len(h.polled) {
		return false
	}
	if !h.armed && h.broken == nil {
		h.armed = true
		h.failAll(h.queues.Arm())
	}
	h.polled = h.polled[:0]
	h.next = 0
	return h.pollCQ() == 0 && !h.urgent
}

// Notify implements poll.Source.
func (h *resources) Notify() {
	for _, event := range sys.ReadyEvents(h.epoll, h.events[:]) {
		switch event.Fd {
		case channelID:
			h.armed = false
			if h.setup.Channel.TakeEvent(&h.scratch) {
				h.queues.Notified()
			}
		case wakeID:
			h.handleWakeup()
		default:
			if e := h.byQP[uint32(event.Fd)]; e != nil {
				e.fail(e.connectionID.newLostError("it closed the connection, or its process ended"))
			}
		}
	}
}

// Trim implements poll.Source.
func (h *resources) Trim() {
	h.reapClosed(0)
	h.transfers.Trim()
	h.remotes.Trim()
	h.segments.growFailed = false
	now := sys.Now()
	for _, e := range h.byQP {
		e.trim(now)
	}
}
