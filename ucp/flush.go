package ucp

import (
	"context"

	"github.com/gocx-project/gocx/ucp/internal/request"
)

// Fence orders the endpoint's puts, gets and atomics: those started after it take
// effect after those started before. It does not wait.
func (ep *Endpoint) Fence() {
	ep.worker.sched.Lock()
	ep.rma.Fence()
	ep.worker.sched.Unlock()
}

// Fence is [Endpoint.Fence] on each of the worker's endpoints.
func (w *Worker) Fence() {
	w.sched.Lock()
	w.rma.Fence()
	w.sched.Unlock()
}

// Flush returns when the endpoint's earlier puts, gets and atomics have taken
// effect. It fails with [ErrAccess] if the peer has refused one since the last flush.
// Sends need no flush: a completed one arrives by itself.
func (ep *Endpoint) Flush(ctx context.Context) error {
	if ctx.Err() != nil {
		return wrapError("flush", ep, newCanceledError(ctx))
	}
	w := ep.worker
	w.sched.Lock()
	if ep.rma.TryFlush() {
		w.sched.Unlock()
		return nil
	}
	r := w.takeRequest()
	ep.rma.StartFlush(&r.core)
	_, _, err := w.finishBlocking(ctx, r)
	return err
}

// StartFlush is the non-blocking form of [Endpoint.Flush].
func (ep *Endpoint) StartFlush(r *Request) {
	w := ep.worker
	r.mustBeComplete()
	w.sched.Lock()
	if r.OnComplete == nil && ep.rma.TryFlush() {
		r.succeed(0, 0, ep)
		w.sched.Unlock()
		return
	}
	ep.rma.StartFlush(w.bind(r))
	w.endStart()
}

// Flush is [Endpoint.Flush] on each of the worker's endpoints. It reports once
// the failure of one that had anything to flush.
func (w *Worker) Flush(ctx context.Context) error {
	_, err := w.block(ctx, "flush", nil, w.startFlush)
	return err
}

// StartFlush is the non-blocking form of [Worker.Flush].
func (w *Worker) StartFlush(r *Request) {
	r.mustBeComplete()
	w.sched.Lock()
	w.startFlush(w.bind(r))
	w.endStart()
}

func (w *Worker) startFlush(r *request.Request) {
	if w.closing {
		w.requests.Reject(r, "flush", nil, request.ErrWorkerClosed)
	} else {
		w.rma.StartFlush(r)
	}
}
