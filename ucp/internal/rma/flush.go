package rma

import (
	"errors"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/pool"
)

// StartFlush starts a flush of the endpoint.
func (p *Peer) StartFlush(r *request.Request) {
	if p.TryFlush() {
		p.engine.requests.Complete(r, request.Info{Conn: p.conn}, nil)
		return
	}
	if p.conn.State() == lane.TornDown {
		p.dirtyLink.Remove() // what it lost is reported now
	}
	// A flush waits for all earlier operations anyway, and the fence is for those that follow.
	wasFenced := p.fenced
	p.fenced = false
	p.newOperation(r, flush).start(nil)
	if wasFenced {
		p.Fence()
	}
}

// issueFlush asks every lane that has carried a put or atomic to confirm it.
func (o *operation) issueFlush() stepResult {
	p := o.peer
	if p.hasUnflushedRecords || !p.awaitingReply.Empty() { // a canceled atomic may not have been applied yet
		if p.windowUsed >= wire.RMAWindow {
			return awaitsSubRequest
		}
		if !p.isLaneInOrder() || p.conn.TrySendControl(lane.Control{Kind: wire.Flush}) != nil {
			return laneFull
		}
		p.hasUnflushedRecords = false
		o.newSubRequest().awaitReply(datatype.Buffer{}, flush)
	}
	for i := range p.conn.Lanes {
		if p.dirtyLanes&(1<<i) == 0 {
			continue
		}
		sub := o.newSubRequest()
		sub.kind, sub.hasNoBuffer = flush, true
		if err := sub.trackPending(p.conn.Lanes[i].Endpoint.Flush(sub)); err != nil {
			p.OnLaneFlushFailed(err)
		}
	}
	p.dirtyLanes = 0
	p.engine.barrier.Add(1) // for stores into mapped regions
	return progressed
}

// OnLaneFlushFailed takes the error of a lane's flush. A lane does not say which put
// it lost, so no flush or batch that has begun can confirm its own.
func (p *Peer) OnLaneFlushFailed(err error) {
	for o := range p.issued.All() {
		if o.needsFlush() {
			o.flushErr = err
		}
	}
	if !p.queued.Empty() {
		p.queued.First().flushErr = err
	}
}

// A workerFlush has a sub-request for the flush of each dirty endpoint.
type workerFlush struct {
	engine      *Engine
	request     *request.Request
	subRequests pool.Queue[*subRequest]
	iterating   bool // over the endpoints or the sub-requests, so it must not complete yet
	err         error
}

// StartFlush starts a flush of every endpoint.
func (e *Engine) StartFlush(r *request.Request) {
	e.barrier.Add(1)
	f := pool.New(&e.workerFlushes)
	*f = workerFlush{engine: e, request: r, iterating: true}
	r.Begin(f)
	for p := range e.dirty.All() {
		if !p.conn.IsClosedLocally() {
			p.StartFlush(&p.newSubRequest(f, &f.subRequests).request)
		}
	}
	f.iterating = false
	f.onSubRequestComplete(nil)
}

func (f *workerFlush) onSubRequestComplete(err error) {
	if err != nil {
		f.err = errors.Join(f.err, err)
	}
	if f.iterating || !f.subRequests.Empty() {
		return
	}
	e, r, err := f.engine, f.request, f.err
	*f = workerFlush{}
	e.workerFlushes.Put(f)
	e.requests.Complete(r, request.Info{}, err)
}

// IsCommitted implements request.Operation.
func (*workerFlush) IsCommitted() bool { return false }

// Cancel implements request.Operation.
func (f *workerFlush) Cancel(cause error) {
	f.iterating = true
	for sub := range f.subRequests.All() {
		sub.abandon(cause)
	}
	f.iterating = false
	f.onSubRequestComplete(lane.WrapError("flush", nil, cause))
}
