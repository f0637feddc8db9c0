package ucp

import (
	"context"

	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucs/pool"
)

// This file has the two frames that every operation's public methods are made of.
//
// A non-blocking call is mustBeComplete, the lock, a fast path if the request has no callback, else a call into
// its class's package with bind, and endStart. A blocking call is the lock, a fast path,
// and else takeRequest, that same call, and finishBlocking. Where speed matters less, block does those steps.

// mustBeComplete needs no lock.
func (r *Request) mustBeComplete() {
	if !r.Done() {
		panic("gocx: a Request was started again before it had completed")
	}
}

// bind prepares r for an operation that may complete later.
func (w *Worker) bind(r *Request) *request.Request {
	if r.worker != w {
		r.worker = w
	}
	if r.OnComplete != nil {
		r.core.SetCallback((*completionRunner)(r))
	}
	return &r.core
}

// endStart releases the lock of a non-blocking call.
func (w *Worker) endStart() {
	if w.sched.IsClosed() { // nobody polls any more
		w.sched.Dispatch()
	}
	w.sched.Unlock()
}

// succeed completes r after a fast path.
func (r *Request) succeed(tag Tag, length int, ep *Endpoint) {
	r.core.SetSuccess(request.Info{Tag: uint64(tag), Length: length, Conn: toConn(ep)})
}

// block starts an operation and waits for it, unless ctx has ended. It needs no lock.
func (w *Worker) block(ctx context.Context, op string, ep *Endpoint, start func(*request.Request)) (Info, error) {
	if ctx.Err() != nil {
		return Info{}, wrapError(op, ep, newCanceledError(ctx))
	}
	w.sched.Lock()
	r := w.takeRequest()
	start(&r.core)
	info, _, err := w.finishBlocking(ctx, r)
	return info, err
}

// takeRequest returns one of the worker's own requests, which has no callback and so needs no bind.
func (w *Worker) takeRequest() *Request { return pool.New(&w.blockingRequests) }

// finishBlocking waits for a request from takeRequest, gives it back, and releases the lock.
func (w *Worker) finishBlocking(ctx context.Context, r *Request) (info Info, fetched uint64, err error) {
	if !r.Done() {
		w.sched.PollBriefly()
		if !r.Done() || w.sched.HasCallbacks() {
			w.waitOrAbandon(ctx, r)
		}
	}
	info, fetched, err = toInfo(r.core.Info), r.core.Fetched, r.core.Err
	r.core.Reset()
	w.blockingRequests.Put(r)
	w.sched.Unlock()
	return info, fetched, err
}

// waitOrAbandon cancels r if a handler panics during the wait: the caller has no request to cancel.
func (w *Worker) waitOrAbandon(ctx context.Context, r *Request) {
	r.worker = w
	defer func() {
		if !r.Done() && w.sched.HasCallbackPanicked() { // any other panic may hold the lock
			r.Cancel()
		}
	}()
	w.waitRequest(ctx, &r.core)
}
