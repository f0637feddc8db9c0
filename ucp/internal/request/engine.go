package request

import (
	"fmt"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucp/internal/sched"
	"github.com/gocx-project/gocx/ucp/internal/stats"
	"github.com/gocx-project/gocx/ucs/status"
)

// An Engine attaches buffers to a worker's requests, and completes them.
type Engine struct {
	// Refs holds the region of the last short operation until the next trim or another region's turn.
	Refs region.RefCache

	sched *sched.Scheduler
	stats *stats.Recorder
	// placedRegion is being accessed, while a transport may write to it; see Place.
	placedRegion *region.Region
}

// ErrWorkerClosed is the error of an operation on a closed worker.
var ErrWorkerClosed = fmt.Errorf("worker %w", status.ErrClosed)

// Init comes before any other call.
func (e *Engine) Init(scheduler *sched.Scheduler, recorder *stats.Recorder) {
	e.sched, e.stats = scheduler, recorder
}

// Attach checks the buffer and gives it to r, with a reference to its region, until r completes.
// Device memory also needs staging: see staging.Engine.Attach.
func (e *Engine) Attach(r *Request, buffer datatype.Buffer) error {
	switch owner := buffer.HostRegion(); {
	case buffer.NeedsNoRef():
	case owner != nil && buffer.Len() <= datatype.MinRun && e.Refs.Cache(owner):
		e.Refs.RefCached()
	default:
		if err := buffer.Ref(); err != nil {
			return err
		}
	}
	r.Buffer = buffer
	return nil
}

// TryRefFast does, for a receive that is about to be posted, what Attach would, if that takes no check and no atomic operation.
func (e *Engine) TryRefFast(buffer datatype.Buffer) bool {
	if buffer.IsInCachedRegion(&e.Refs) && !buffer.HostRegion().IsClosed() {
		e.Refs.RefCached()
		return true
	}
	return buffer.NeedsNoRef()
}

// TryUnrefFast drops r's reference to its buffer's region if that takes no atomic operation, and
// if the memory cannot fault. It stays valid until the next trim.
func (e *Engine) TryUnrefFast(r *Request) bool {
	if !r.Buffer.IsInCachedRegion(&e.Refs) || !e.Refs.Region().IsAllocated() {
		return false
	}
	r.Buffer.DropLayout()
	e.Refs.UnrefCached()
	return true
}

// Detach takes the buffer away from a request that goes on. Nothing touches the buffer afterwards.
func (e *Engine) Detach(r *Request) {
	if r.staging != nil {
		r.staging.Close()
	}
	if owner := r.Buffer.Region(); owner != nil && !r.borrowed {
		e.Refs.Unref(owner)
	}
	r.Buffer, r.borrowed = datatype.Buffer{}, false
}

// Complete gives r its result. It must not be touched afterwards.
func (e *Engine) Complete(r *Request, info Info, err error) {
	if r.staging != nil {
		r.staging.Finish(info, err)
		return
	}
	e.Detach(r)
	r.Info, r.Err = info, err
	r.operation = nil
	if r.parent != nil {
		r.Future.SetState(complete)
		r.parent.OnSubRequestComplete(err)
		return
	}
	if err != nil {
		e.stats.RecordFailure(err)
	}
	if r.callback != nil {
		r.Future.SetState(notifying)
		e.sched.QueueCallback(0).Runner = r.callback
		return
	}
	e.sched.Resolve(&r.Future)
}

// CompleteOp is Complete, with an error that names the operation and the peer. A sub-request's is left to its parent.
func (e *Engine) CompleteOp(r *Request, op string, info Info, err error) {
	if err != nil && r.parent == nil {
		err = lane.WrapError(op, info.Conn, err)
	}
	e.Complete(r, info, err)
}

// CompleteReceive completes a receive of a message of info.Length bytes, which may not have fitted.
func (e *Engine) CompleteReceive(r *Request, info Info, err error) {
	if err == nil && info.Length > r.Buffer.Len() {
		err = fmt.Errorf("%w: %d bytes for a buffer of %d", status.ErrTruncated, info.Length, r.Buffer.Len())
	}
	e.CompleteOp(r, "receive", info, err)
}

// Reject completes r with an error before anything was done for it. The connection may be nil.
func (e *Engine) Reject(r *Request, op string, conn *lane.Conn, err error) {
	e.CompleteOp(r, op, Info{Conn: conn}, err)
}

// Release hands a request back to its owner, just before its callback is called.
func (e *Engine) Release(r *Request) {
	r.callback = nil
	e.sched.Resolve(&r.Future)
}

// Place returns where a transport may write r's bytes from offset to end, or some of them; or nil.
// A region that could be closed meanwhile is kept open until EndPlacement, at the end of the poll at the latest.
func (e *Engine) Place(r *Request, offset, end int) []byte {
	e.EndPlacement()
	buffer := r.Buffer
	if offset >= buffer.Len() {
		return nil
	}
	if r.staging != nil {
		return r.staging.Place(offset, end)
	}
	if target := buffer.RevocableRegion(); target != nil {
		if target.BeginAccess() != nil {
			return nil
		}
		e.placedRegion = target
		e.sched.Defer()
	}
	return buffer.GetRun(offset, min(end, buffer.Len()))
}

// EndPlacement says that the transport has finished writing to what Place returned.
func (e *Engine) EndPlacement() {
	if e.placedRegion != nil {
		e.placedRegion.EndAccess()
		e.placedRegion = nil
	}
}
