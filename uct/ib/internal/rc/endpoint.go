package rc

import (
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
)

// An endpoint is one queue pair. This file has its life cycle and failure; ring.go has its work
// requests, message.go and remote.go what they carry.
type endpoint struct {
	resources *resources
	sender    Sender
	receiver  uct.Receiver
	inline    int

	// Work requests count from 0; ring holds those from head up to tail.
	ring       []operation
	head, tail uint64
	signaled   uint64 // tail, as of the last signaled one
	retried    int    // of those in the ring, atomics that were posted again
	flushes    []flush

	credits        int // messages that the peer can still receive
	pendingCredits int // credits not yet returned to the peer
	reserved       *segment
	reservedSize   int       // of reserved, which the caller is filling
	early          []message // received before Start; until then resources.mu guards them

	err             error  // once set, nothing is posted
	failAt          uint64 // the value of resources.total by which all that preceded err has been polled
	dropReceives    bool   // nothing more is delivered
	failureReported bool   // the receiver has been told of err
	scheduled       bool   // in resources.pending

	operationFailed bool   // some operation has not taken effect
	diagnosed       bool   // err is what a completion said
	deniedTarget    Target // where the peer's adapter refused an access
	accessErr       error

	peerActive   bool // the peer's adapter has responded since the last trim
	peerActiveAt time.Duration

	socket            int
	peer              portAttrs
	connectionID      connectionID
	closed, destroyed bool
}

func (e *endpoint) Start(receiver uct.Receiver) error {
	if err := e.resources.startEndpoint(e); err != nil {
		return err
	}
	e.receiver = receiver
	e.peerActive = true
	if e.resources.broken != nil {
		e.failWithResources()
	}
	if len(e.early) > 0 {
		e.schedule(true)
	}
	return nil
}

// schedule queues the endpoint for progress: at the next poll if urgent, else after the next completion.
func (e *endpoint) schedule(urgent bool) {
	h := e.resources
	if !e.scheduled {
		e.scheduled = true
		h.pending = append(h.pending, e)
	}
	if urgent {
		h.urgent = true
		h.entry.Activate()
	}
}

func (e *endpoint) hasPendingWork() bool {
	return !e.failureReported && (len(e.early) > 0 || e.err != nil || e.needsControl())
}

// progress does the work that no completion of this endpoint triggers. emptied reports that this poll
// has handled all that was in the completion queue.
func (e *endpoint) progress(emptied bool) (work int, more bool) {
	for len(e.early) > 0 {
		m := &e.early[0]
		e.early = e.early[1:]
		work = work + 1
		if !e.deliver(&m.Completion, m.contents) {
			return work, false
		}
	}
	e.early = nil
	h := e.resources
	switch {
	case e.failureReported:
	case e.err == nil:
		e.sendControl()
	case e.failAt == 0: // messages may have arrived since this poll read the queue
		e.failAt = h.total + uint64(h.setup.Completions)
		h.urgent = true
	case emptied || h.total-uint64(len(h.polled)-h.next) >= e.failAt:
		e.failureReported = true
		e.dropReceives = true
		e.endFlushes(e.err)
		e.receiver.Fail(e.err)
		work++
	default:
		h.urgent = true
	}
	return work, true
}

// fail stops the queue pair and disconnects. The receiver's Fail follows the last message.
func (e *endpoint) fail(err error) {
	if e.err == nil {
		e.err = err
		_ = e.disconnect() // then no completion comes, and Close ends the operations
		e.schedule(true)
	}
}

func (e *endpoint) failWithResources() {
	e.fail(e.connectionID.newLostError(fmt.Sprint("the adapter's shared queues failed: ", e.resources.broken)))
}

func (e *endpoint) disconnect() error {
	if e.socket >= 0 {
		// Another lane may keep the socket open, and so in the set. It is not there before Start.
		_ = unix.EpollCtl(e.resources.epoll, unix.EPOLL_CTL_DEL, e.socket, nil)
		defer func(socket int) { _ = unix.Close(socket) }(e.socket)
		e.socket = -1
	}
	return e.sender.QP().Break()
}

// trim probes a silent peer. Its adapter answers, so a stopped process passes.
func (e *endpoint) trim(now time.Duration) {
	e.unreserve()
	switch {
	case e.peerActive:
		e.peerActive = false
		e.peerActiveAt = now
	case now-e.peerActiveAt >= e.resources.domain.keepalive && !e.awaitsCompletion() && e.canPostControl():
		e.probe()
	}
}

var errClosed = fmt.Errorf("the endpoint was %w", status.ErrClosed)

func (e *endpoint) Close() error {
	if e.closed {
		return nil
	}
	e.closed = true
	stopped := e.disconnect() == nil
	if e.receiver != nil { // else this need not be the loop's owner
		e.err = errClosed
		e.dropReceives = true
		e.failureReported = true
		e.early = nil
		e.resources.drainCQ()
		if e.awaitsCompletion() && (!stopped || !e.awaitLastCompletion()) {
			e.resources.destroyQP(e)
		}
		e.unreserve()
		for e.head != e.tail {
			e.finishRequest(errClosed)
		}
		e.endFlushes(errClosed)
	}
	return e.resources.deferDestroy(e)
}

// awaitLastCompletion reports whether the device has released the callers' buffers before the timeout.
func (e *endpoint) awaitLastCompletion() bool {
	const timeout = 100 * time.Millisecond
	isLast := func(c Completion) bool {
		return c.QP == e.connectionID.qp && !c.IsReceive && c.ID == uint16(e.signaled-1)
	}
	for deadline := sys.Now() + timeout; !slices.ContainsFunc(e.resources.polled, isLast); e.resources.drainCQ() {
		if sys.Now() > deadline {
			return false
		}
		time.Sleep(10 * time.Microsecond)
	}
	return true
}

func (e *endpoint) destroy() error {
	if e.destroyed {
		return nil
	}
	e.destroyed = true
	return e.sender.Close()
}
