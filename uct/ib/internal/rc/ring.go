package rc

import (
	"slices"

	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

type operationKind uint8

const (
	opSend operationKind = iota
	opWrite
	opRead
	opAtomic
	opProbe
	opReceive
)

var operationNames = [...]string{"a send", "an RDMA write", "an RDMA read", "an atomic", "a flush or keepalive", "a receive"}

// An operation is an outstanding work request.
type operation struct {
	local    Buffer // only the length, if it went inline
	target   Target
	segment  *segment
	transfer *transfer
	kind     operationKind
}

const (
	signalEvery = 16
	// Ring slots that are reserved for credits and flushes.
	controlSlots = 2
)

func (e *endpoint) awaitsCompletion() bool { return e.signaled > e.head }

func (e *endpoint) canPostControl() bool {
	return e.err == nil && e.tail-e.head < uint64(len(e.ring)) && e.resources.budget > 0
}

// canPost reserves the last quarter of the budget for endpoints with nothing in flight, since stopped
// peers can hold their share indefinitely.
func (e *endpoint) canPost() bool {
	h := e.resources
	return e.err == nil && e.tail-e.head+controlSlots < uint64(len(e.ring)) && (4*h.budget > h.fullBudget || h.budget > 0 && !e.awaitsCompletion())
}

// beginRequest takes the next slot of the ring. Unsignaled work requests stay there until a later one is
// signaled, so they may take only half of the budget.
func (e *endpoint) beginRequest(kind operationKind, local Buffer, target Target, signal bool) (*operation, Work) {
	h := e.resources
	o, w := &e.ring[e.tail&uint64(len(e.ring)-1)], Work{ID: uint16(e.tail)}
	o.kind = kind
	o.local = local
	o.target = target
	e.tail++
	h.budget--
	if signal || e.tail-e.signaled >= uint64(min(signalEvery, len(e.ring)/4)) || 2*h.budget < h.fullBudget {
		w.Signal = true
		e.signaled = e.tail
	}
	return o, w
}

// checkPost takes the outcome of posting. A refused work request ends with the endpoint.
func (e *endpoint) checkPost(err error) {
	if err != nil {
		e.fail(e.connectionID.newLostError("the adapter refused a work request: " + err.Error()))
	}
}

// probe posts a write of nothing, which needs no key and no receive buffer.
func (e *endpoint) probe() {
	_, w := e.beginRequest(opProbe, Buffer{}, Target{}, true)
	e.checkPost(e.sender.Write(w, Buffer{}, Target{}))
}

// retireRequests ends the work requests up to the completed one.
func (e *endpoint) retireRequests(c *Completion) {
	before := uint64(c.ID - uint16(e.head))
	if before >= e.tail-e.head { // of a closed endpoint
		return
	}
	for range before { // not signaled, so nobody waits for them
		e.finishRequest(nil)
	}
	var err error
	e.peerActive = true
	if c.Status != verbs.StatusOK {
		e.failBy(c, &e.ring[e.head&uint64(len(e.ring)-1)])
		err = e.err
		e.operationFailed = true
	}
	e.finishRequest(err)
	if len(e.flushes) > 0 && err == nil {
		e.completeFlushes()
	}
}

// failBy prefers a completion's diagnosis to a disconnect, which the same fault may have caused earlier.
func (e *endpoint) failBy(c *Completion, o *operation) {
	if e.err == nil || !e.failureReported && c.Status != verbs.StatusFlushed && !e.diagnosed {
		cause := e.connectionID.describeFailure(c, o)
		e.fail(cause)
		e.err = cause
		e.diagnosed = c.Status != verbs.StatusFlushed
		if c.Status == verbs.StatusRemoteAccess {
			e.deniedTarget = o.target
			e.accessErr = cause
		}
	}
}

// finishRequest ends the oldest work request.
func (e *endpoint) finishRequest(err error) {
	o := &e.ring[e.head&uint64(len(e.ring)-1)]
	e.head++
	e.resources.budget++
	if o.segment != nil {
		e.resources.segments.put(o.segment)
		o.segment = nil
	}
	if t := o.transfer; t != nil {
		o.transfer = nil
		e.finishTransfer(t, o.kind, err)
	}
}

// A flush waits for the work requests before upTo.
type flush struct {
	upTo uint64
	done uct.Completion
}

func (e *endpoint) Flush(done uct.Completion) error {
	switch {
	case e.failureReported:
		return e.err
	case e.head == e.tail && e.err == nil:
		return nil
	}
	e.flushes = append(e.flushes, flush{e.tail, done})
	e.sendControl()
	return uct.ErrPending
}

// completeFlushes leaves them to fail with the endpoint once an operation has failed.
func (e *endpoint) completeFlushes() {
	for len(e.flushes) > 0 && e.flushes[0].upTo <= e.head && !e.operationFailed && !e.isRetrying(e.flushes[0].upTo) {
		e.endFlush(nil)
	}
}

// isRetrying reports whether an atomic that was first posted before upTo is still trying.
func (e *endpoint) isRetrying(upTo uint64) bool {
	for at := e.head; e.retried > 0 && at != e.tail; at++ {
		if t := e.ring[at&uint64(len(e.ring)-1)].transfer; t != nil && t.firstRequest < upTo {
			return true
		}
	}
	return false
}

func (e *endpoint) endFlush(err error) {
	done := e.flushes[0].done
	e.flushes = slices.Delete(e.flushes, 0, 1)
	done.Complete(err)
}

func (e *endpoint) endFlushes(err error) {
	for len(e.flushes) > 0 {
		e.endFlush(err)
	}
}

func (e *endpoint) needsProbe() bool {
	return len(e.flushes) > 0 && e.flushes[len(e.flushes)-1].upTo > e.signaled
}

func (e *endpoint) needsControl() bool { return e.needsCreditReturn() || e.needsProbe() }

// sendControl posts the credits and the signaled work request that others wait for, now or when the ring has a free slot.
func (e *endpoint) sendControl() {
	if e.needsCreditReturn() && e.canPostControl() {
		_, w := e.beginRequest(opSend, Buffer{}, Target{}, false)
		e.checkPost(e.sender.Send(w, e.takeImmediate(creditsOnly), Buffer{}))
	}
	if e.needsProbe() && e.canPostControl() {
		e.probe()
	}
	if e.needsControl() {
		e.schedule(false)
	}
}
