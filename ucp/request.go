package ucp

import (
	"context"
	"fmt"
	"time"
	"unsafe"

	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/sched"
)

// Info describes a completed operation.
type Info struct {
	// Tag is the message's tag.
	Tag Tag
	// Length is the message's true length, even if a receive's buffer was shorter.
	Length int
	// Endpoint is where the message came from or went, or the result of connecting.
	Endpoint *Endpoint
}

// A Request tracks one non-blocking operation. It is the caller's: declare it
// anywhere, and use it again once it has completed, so that nothing is allocated.
// The zero value is complete. It must not be copied.
//
// One goroutine at a time may wait for a request. Starting one that has not completed panics.
type Request struct {
	// OnComplete, if set, is called once for each operation, as handlers are: see
	// [Worker.SetHandler]. It may start the request again. Set it while the request is complete.
	OnComplete func(*Request)

	_      noCopy
	core   request.Request
	worker *Worker // is written only when an operation starts: after that the owner reads it without the lock
}

// noCopy makes go vet report copies.
type noCopy struct{}

func (*noCopy) Lock()   {}
func (*noCopy) Unlock() {}

// Done reports whether the request has completed. Any goroutine may call it; it makes no progress.
func (r *Request) Done() bool { return r.core.Future.IsDone() }

// Result returns the outcome of a completed request.
func (r *Request) Result() (Info, error) {
	if !r.Done() {
		return Info{}, wrapError("result", nil, fmt.Errorf("%w: the request has not completed", ErrInvalid))
	}
	return toInfo(r.core.Info), r.core.Err
}

// Test reports whether the request has completed, after making progress once if it had not.
func (r *Request) Test() bool {
	if !r.Done() {
		r.worker.Progress()
	}
	return r.Done()
}

// Wait returns the request's outcome. If ctx ends first it cancels the request,
// so the buffer is always the caller's again when Wait returns.
func (r *Request) Wait(ctx context.Context) (Info, error) {
	if r.core.Future.IsPending() {
		r.lockAndWait(ctx)
	}
	return *(*Info)(unsafe.Pointer(&r.core.Info)), r.core.Err // toInfo would keep this method from being inlined
}

func (r *Request) lockAndWait(ctx context.Context) {
	w := r.worker
	w.sched.Lock()
	w.waitRequest(ctx, &r.core)
	w.sched.Unlock()
}

func (w *Worker) waitRequest(ctx context.Context, r *request.Request) {
	w.sched.PollAndDispatch()
	if r.Future.IsDone() {
		return
	}
	done := sched.Condition{Future: &r.Future}
	if !w.sched.Wait(ctx, &done) {
		w.cancelRequest(r, newCanceledError(ctx))
		w.sched.Wait(context.Background(), &done) // for its callback
	}
}

// Cancel ends the request with [ErrCanceled], unless it completes first; either
// way, the buffer is the caller's again when Cancel returns.
//
// A receive that has not matched, and a send that the transport does not hold, are
// canceled at once. A send that is canceled late may still have been received, whole.
// Any other operation gets 50 ms to finish, and then ends its endpoint,
// since a message must not vanish unnoticed.
// On a default worker any goroutine may call it while another waits.
func (r *Request) Cancel() {
	if r.Done() {
		return
	}
	w := r.worker
	w.sched.Lock()
	w.cancelRequest(&r.core, ErrCanceled)
	w.sched.Dispatch()
	w.sched.Unlock()
}

// cancelGracePeriod is how long a committed operation may take to finish when it is canceled.
const cancelGracePeriod = 50 * time.Millisecond

func (w *Worker) cancelRequest(r *request.Request, cause error) {
	if operation := r.Operation(); operation != nil && operation.IsCommitted() {
		ctx, stop := context.WithTimeout(context.Background(), cancelGracePeriod)
		w.sched.Wait(ctx, &sched.Condition{Check: func() bool { return r.Operation() != operation || !operation.IsCommitted() }})
		stop()
	}
	if r.IsPosted() {
		w.tag.CancelPosted(r, cause)
	} else if operation := r.Operation(); operation != nil {
		operation.Cancel(cause)
	}
}

// WaitAny waits until one of the requests has completed, and returns the lowest
// index of such a one. It skips nil entries, so clear each that it returns. The
// requests must be of one worker. If ctx ends first, they all stay in progress.
func WaitAny(ctx context.Context, requests ...*Request) (int, error) {
	if index := findDone(requests); index >= 0 {
		return index, nil
	}
	w, err := findCommonWorker(requests)
	if err != nil {
		return -1, wrapError("wait", nil, err)
	}
	w.sched.Lock()
	w.sched.Wait(ctx, &sched.Condition{
		Check: func() bool { return findDone(requests) >= 0 },
		Subscribe: func(waiter *sched.Waiter) {
			for _, r := range requests {
				if r != nil {
					r.core.Future.SetWaiter(waiter)
				}
			}
		},
	})
	index := findDone(requests) // before a callback can start it again
	w.sched.Unlock()
	if index < 0 {
		return -1, wrapError("wait", nil, newCanceledError(ctx))
	}
	return index, nil
}

func findDone(requests []*Request) int {
	for i, r := range requests {
		if r != nil && r.Done() {
			return i
		}
	}
	return -1
}

func findCommonWorker(requests []*Request) (w *Worker, err error) {
	for _, r := range requests {
		if r == nil {
			continue
		}
		if w != nil && r.worker != w {
			return nil, fmt.Errorf("%w: the requests belong to different workers", ErrInvalid)
		}
		w = r.worker
	}
	if w == nil {
		return nil, fmt.Errorf("%w: no request to wait for", ErrInvalid)
	}
	return w, nil
}

// A completionRunner calls [Request.OnComplete].
type completionRunner Request

func (c *completionRunner) Run(*sched.Callback) {
	r, w, onComplete := (*Request)(c), c.worker, c.OnComplete
	w.requests.Release(&r.core)
	w.sched.Unlock()
	onComplete(r)
	w.sched.Lock()
}
