package ucp

import (
	"context"

	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/sched"
)

// Progress polls the worker once without blocking, runs the handlers and
// callbacks that are due, and returns how much it did. A single-owner worker
// needs it, or a wait, to move data.
func (w *Worker) Progress() int {
	w.sched.Lock()
	work := w.sched.Poll() + w.sched.Dispatch()
	w.sched.Unlock()
	return work
}

// runDeferred does, after a poll of the transports, what could not be done inside it.
func (w *Worker) runDeferred() (work int, more bool) {
	w.requests.EndPlacement()
	if w.staging.HasWork() {
		work = w.staging.Progress()
	}
	for conn := range w.lanes.Backlog().All() {
		work += toEndpoint(conn).progressSends()
	}
	if w.transfers.HasWork() {
		work += w.transfers.Progress()
	}
	if w.rma.HasWork() {
		work += w.rma.Progress()
	}
	work += w.stream.Progress()
	work += w.lanes.TearDownEnded()
	return work, !w.lanes.Backlog().Empty() || w.transfers.HasWork() || w.rma.HasWork() || w.staging.HasWork()
}

func (ep *Endpoint) progressSends() int {
	work, drained := ep.transfers.ProgressSends()
	if drained && (ep.conn.State() != lane.Closing || ep.advanceClose()) {
		ep.transfers.LeaveBacklog()
	}
	return work
}

// WaitUntil makes progress until done returns true or ctx ends. It calls done,
// without the lock, at first and then whenever the worker has done something, so
// done should look at what handlers and callbacks change, or at requests.
func (w *Worker) WaitUntil(ctx context.Context, done func() bool) error {
	s := &w.sched
	for {
		epoch := s.Epoch()
		if done() {
			return nil
		}
		s.Lock()
		if s.Epoch() == epoch {
			s.PollAndDispatch()
		}
		changed := s.Epoch() != epoch || s.Wait(ctx, &sched.Condition{Check: func() bool { return s.IsClosed() || s.Epoch() != epoch }})
		closed := s.IsClosed()
		s.Unlock()
		switch {
		case changed && !closed && ctx.Err() == nil:
		case done():
			return nil
		case closed:
			return wrapError("wait", nil, request.ErrWorkerClosed)
		default:
			return wrapError("wait", nil, newCanceledError(ctx))
		}
	}
}

// Descriptor returns a file descriptor for epoll or poll, which becomes readable
// when the armed worker needs attention. Never read or close it. The loop is:
//
//	for {
//		for w.Progress() > 0 {
//		}
//		// look at requests, and start operations: some are complete at once
//		if w.Arm() {
//			// wait until the descriptor, or another of the runtime's, is readable
//		}
//	}
//
// On a default worker, which moves data by itself, it tells that something has happened.
// An idle single-owner worker's is readable once a second, so that it gives memory back.
// Closing the worker closes the descriptor, so end the loop first.
func (w *Worker) Descriptor() (int, error) {
	w.sched.Lock()
	defer w.sched.Unlock()
	if w.closing {
		return -1, wrapError("descriptor", nil, request.ErrWorkerClosed)
	}
	fd, err := w.sched.Descriptor()
	return fd, wrapError("descriptor", nil, err)
}

// Arm returns true if it is now safe to wait for [Worker.Descriptor], and false
// if there is something to look at first.
func (w *Worker) Arm() bool {
	w.sched.Lock()
	defer w.sched.Unlock()
	return w.sched.Arm()
}

// Signal makes the descriptor readable, or the next Arm return false. Any goroutine may call it, on either kind of worker.
func (w *Worker) Signal() { w.sched.Signal() }
