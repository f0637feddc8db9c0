package simulation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/gocx-project/gocx/ucp"
)

// An op is a request, and its outcome.
type op struct {
	request    ucp.Request
	name       string
	node       *node
	side       *side // nil if it is the worker's, and not yet known to concern one
	buffers    []*buffer
	onComplete func() // checks the outcome, while the buffers still hold it
	canceled   bool

	started, canceledAt, completed int // by simulation.serial; 0 until then
	info                           ucp.Info
	err                            error
}

func (o *op) String() string {
	return fmt.Sprintf("%s %d on node %d (%v)", o.name, o.started, o.node.index, o.err)
}

// beginOp returns the request to start o with.
func (n *node) beginOp(o *op, description string, s *side, onComplete func(), buffers ...*buffer) *ucp.Request {
	n.serial++
	o.name, o.node, o.side, o.onComplete, o.buffers, o.started = description, n, s, onComplete, buffers, n.serial
	event := []int{o.started, n.index, -1}
	if s != nil {
		event[2] = s.id
	}
	for _, b := range buffers {
		event = append(event, b.Len())
	}
	n.recordEvent(description, event...)
	if n.pending = append(n.pending, o); n.oneIn(3) {
		o.request.OnComplete = func(*ucp.Request) { n.completeOp(o) }
	}
	return &o.request
}

// collectCompleted ends the operations that have completed, but for those that a callback must.
func (sim *simulation) collectCompleted() {
	sim.pending = slices.DeleteFunc(sim.pending, func(o *op) bool {
		if o.request.OnComplete == nil && o.request.Done() {
			sim.completeOp(o)
		}
		return o.completed != 0
	})
}

var errorKinds = []error{nil, ucp.ErrCanceled, ucp.ErrTruncated, ucp.ErrWithdrawn, ucp.ErrAccess, ucp.ErrPeerClosed, ucp.ErrPeerLost, ucp.ErrClosed, io.EOF}

func getErrorKind(err error) int {
	return slices.IndexFunc(errorKinds, func(kind error) bool { return errors.Is(err, kind) })
}

func (sim *simulation) completeOp(o *op) {
	if o.completed != 0 || !o.request.Done() {
		failf("the callback of %v ran twice, or too soon", o)
	}
	sim.serial++
	o.completed = sim.serial
	o.info, o.err = o.request.Result()
	if sim.recordEvent("ends: number, length, kind", o.started, o.info.Length, getErrorKind(o.err)); *tracing && o.err != nil {
		fmt.Println(" ", o.err)
	}
	o.onComplete()
	for _, b := range o.buffers {
		sim.poisonBuffer(b, o)
	}
	sim.checkAtEnd(func() {
		if info, err := o.request.Result(); info != o.info || err != o.err { //nolint:errorlint // compares identity
			failf("%v completed again, with %v", o, err)
		}
	})
}

func (sim *simulation) checkAtEnd(check func()) { sim.finalChecks = append(sim.finalChecks, check) }

// expectOutcome requires one of the outcomes, or an error that a cancel, a close or an injected fault explains.
func (o *op) expectOutcome(outcomes ...error) {
	if o.canceled {
		outcomes = append(outcomes, ucp.ErrCanceled)
	}
	if o.node.shutDown {
		outcomes = append(outcomes, ucp.ErrClosed)
	}
	if o.side != nil && o.err != nil {
		outcomes = append(outcomes, o.side.allowedErrors()...)
	}
	if !isAny(o.err, outcomes) {
		failf("%v, expected one of: %v", o, outcomes)
	}
	if s := o.side; s != nil && o.started <= s.closedAt && errors.Is(o.err, ucp.ErrClosed) && !o.waitsForPeer() {
		s.checkAtEnd(func() {
			if !s.closeTimedOut && !s.broken && !s.peer.closed && (o.name != "write" || !s.writeClosed) {
				failf("%v was in progress, and a close did not wait for it", o)
			}
		})
	}
}

// waitsForPeer reports whether the operation may rightly never complete.
func (o *op) waitsForPeer() bool {
	return o.name == "read" || o.name == "receive"
}

func isAny(err error, kinds []error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

// cancel picks an operation that is likely to be under way.
func (s *side) cancel() {
	var own []*op
	for _, o := range slices.Backward(s.pending) {
		if o.node == s.node && len(own) < 8 {
			own = append(own, o)
		}
	}
	if len(own) > 0 {
		s.cancelOp(pick(s.simulation, own...))
	}
}

// cancelOp cancels at once, or by the deadline of a wait.
func (n *node) cancelOp(o *op) {
	n.recordEvent("cancel", o.started)
	waits := n.oneIn(3) && o.request.OnComplete == nil
	o.canceled, o.canceledAt, n.canceling = true, n.serial+1, o
	n.startBlockingCall(n.pickTimeout(), func(ctx context.Context) {
		if waits {
			_, _ = o.request.Wait(ctx) // collect looks at the outcome
		} else {
			o.request.Cancel()
		}
		if !o.request.Done() {
			failf("%v is in progress after it was canceled", o)
		}
		for _, s := range n.localSides {
			s.detectAbort()
		}
		n.canceling = nil
	})
}
