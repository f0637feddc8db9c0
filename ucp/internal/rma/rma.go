// Package rma is remote memory access: keys, puts, gets, atomics, batches, fences and flushes at their
// initiator, and the serving of those that come by messages at their target. Methods need the worker's lock.
package rma

import (
	"cmp"
	"sync/atomic"

	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/sched"
	"github.com/gocx-project/gocx/ucp/internal/stats"
	"github.com/gocx-project/gocx/ucp/internal/transfer"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/debug/statseg"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/uct"
)

// An Engine is the RMA of one worker.
type Engine struct {
	sched     *sched.Scheduler
	requests  *request.Engine
	transfers *transfer.Engine

	barrier          atomic.Uint64 // adding to it is a full memory barrier
	loadFencePending bool          // a barrier is due before the next load from a mapping
	unpolledCount    int           // fast-path operations since the last poll on their behalf

	registry     *Registry
	noticePolicy *transfer.SendPolicy
	active       pool.Queue[*Peer] // have operations to issue
	dirty        pool.Queue[*Peer] // have operations that may not have taken effect
	keys         pool.Queue[*Key]
	segments     []uct.Segment // for building one vector
	vectorHeader []byte

	operations    pool.List[*operation]
	subRequests   pool.List[*subRequest]
	workerFlushes pool.List[*workerFlush]
}

// Init comes before any other call. A batch's notice is a message of noticePolicy.
func (e *Engine) Init(transfers *transfer.Engine, registry *Registry, noticePolicy *transfer.SendPolicy) {
	e.transfers, e.requests, e.sched = transfers, transfers.Requests, transfers.Lanes.Sched
	e.registry, e.noticePolicy = registry, noticePolicy
}

// Progress issues the operations that wait for a lane, and returns how many steps that was.
func (e *Engine) Progress() (work int) {
	for p := range e.active.All() {
		work += p.issue()
	}
	return work
}

// HasWork reports whether Progress has something to do.
func (e *Engine) HasWork() bool { return !e.active.Empty() }

// Trim frees the memory that was not needed since the previous call.
func (e *Engine) Trim() {
	e.operations.Trim()
	e.subRequests.Trim()
	e.workerFlushes.Trim()
}

// A Peer is the RMA of one endpoint. Its operations are issued in order,
// so only the first in the queue moves; they complete in any order.
type Peer struct {
	conn   *lane.Conn
	engine *Engine
	queued pool.Queue[*operation] // not yet wholly issued
	fenced bool                   // the next operation is behind a fence
	// fenceOpen says that operations from before a fence may still be on the message
	// lane. Later ones can follow them there, but not take another path.
	fenceOpen bool

	transfers *transfer.Peer
	issued    pool.Queue[*operation] // wait for their sub-requests, oldest first
	// awaitingReply has the sub-requests that wait for a Reply, in the order that they will get it.
	awaitingReply pool.Queue[*subRequest]
	windowUsed    int // awaited replies, and puts that are not yet all sent or acknowledged

	hasUnflushedRecords bool   // puts or atomics have gone by messages since the last Flush record
	dirtyLanes          uint32 // lanes that have carried puts or atomics since their last flush
	flushErr            error  // for the next flush to report
	// targetsDevice says that a key to device memory was imported. The message lane
	// keeps puts in order, but their copies to the device may pass each other.
	targetsDevice bool

	keys                  pool.Queue[*Key]
	activeLink, dirtyLink pool.Link[*Peer]
	target                targetState
}

// Init follows that of transfers. It needs no lock.
func (p *Peer) Init(engine *Engine, transfers *transfer.Peer) {
	p.engine, p.transfers, p.conn = engine, transfers, transfers.Conn()
	p.activeLink.Value, p.dirtyLink.Value = p, p
	transfers.Register(wire.ClassPut, transfer.Class{FastOperation: proto.Put, HasFastPath: true, Receiver: (*putReceiver)(p), RecvPolicy: &putRecvPolicy})
	transfers.Register(wire.ClassPutVector, transfer.Class{Receiver: (*vectorPutReceiver)(p), RecvPolicy: &vectorPutRecvPolicy})
	transfers.Register(wire.ClassGetReply, transfer.Class{Receiver: (*replyReceiver)(p), RecvPolicy: &replyRecvPolicy})
}

func (p *Peer) markDirty() {
	if !p.dirtyLink.Queued() {
		p.engine.dirty.Push(&p.dirtyLink)
	}
}

// ClearDirty is for a close, which takes over from flushes. It reports whether an operation may not have taken effect.
func (p *Peer) ClearDirty() (wasDirty bool) {
	wasDirty = p.dirtyLink.Queued()
	p.dirtyLink.Remove()
	return wasDirty
}

func (p *Peer) markUnflushedRecord() {
	p.hasUnflushedRecords = true
	p.markDirty()
}

// isIdle reports whether every operation that was issued has taken effect.
func (p *Peer) isIdle() bool {
	return p.issued.Empty() && !p.hasUnflushedRecords && p.dirtyLanes == 0 && p.awaitingReply.Empty()
}

// Fail follows the failing of the endpoint's transfers, which some sub-requests are.
func (p *Peer) Fail() {
	cause := p.conn.Err()
	p.activeLink.Remove()
	for sub := range p.awaitingReply.All() {
		sub.OnSubRequestComplete(cause)
	}
	for _, queue := range []*pool.Queue[*operation]{&p.issued, &p.queued} {
		for !queue.Empty() {
			o := queue.First()
			if !o.needsFlush() || o.request == nil { // its flush was a fence's, or was canceled: the next one reports
				p.flushErr = cmp.Or(p.flushErr, o.flushErr)
			}
			o.fail(cause)
			o.finish()
		}
	}
	if p.conn.IsClosedLocally() || p.isIdle() && p.flushErr == nil {
		p.dirtyLink.Remove()
	}
}

// Trim lets go of the region that the peer last accessed.
func (p *Peer) Trim() { p.target.lastRegion = nil }

// SnapshotOperations lists the operations in progress, and returns how many it found.
func (p *Peer) SnapshotOperations(snapshot *stats.Snapshot) (count int) {
	for _, queue := range [...]*pool.Queue[*operation]{&p.issued, &p.queued} {
		for o := range queue.All() {
			entry := statseg.Request{Op: o.kind.String(), Length: o.length, WaitReason: stats.WaitReply}
			switch {
			case !snapshot.Reserve():
				return count
			case o.request == nil:
				continue
			case o.blocked:
				entry.WaitReason = stats.WaitDevice
			case queue == &p.queued && queue.First() == o && p.activeLink.Queued():
				entry.WaitReason = stats.WaitLane
			case o.subRequests.Empty():
				entry.WaitReason = stats.WaitEarlier
			}
			o.request.AddToSnapshot(snapshot, p.conn, entry)
			count++
		}
	}
	return count
}
