// Package request is the status, result and buffer of an operation. It is the only
// code that completes a request. Methods need the worker's lock unless they say otherwise.
package request

import (
	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/match"
	"github.com/gocx-project/gocx/ucp/internal/sched"
	"github.com/gocx-project/gocx/ucp/internal/stats"
	"github.com/gocx-project/gocx/ucs/debug/statseg"
	"github.com/gocx-project/gocx/ucs/pool"
)

// Info describes a completed operation. It has the layout of ucp.Info.
type Info struct {
	Tag    uint64
	Length int
	Conn   *lane.Conn
}

// A Request tracks one operation. The zero value is complete.
type Request struct {
	Future sched.Future
	// Info and Err are the result, once Future is done. Only this package writes them.
	Info Info
	Err  error
	// Buffer is the operation's memory, from Engine.Attach until completion.
	Buffer   datatype.Buffer
	callback sched.Runner
	// firstSeenAt is the timestamp of the first snapshot that listed the operation, so that starting one reads no clock.
	firstSeenAt int64

	// Match and ConnLink queue a posted receive: for matching, and with the others that name its endpoint.
	ConnLink pool.Link[*Request]
	Match    match.Receive[*Request]
	// Fetched is the previous value that a fetching atomic found.
	Fetched uint64

	operation Operation
	parent    Parent
	staging   Staging
	borrowed  bool // Buffer's region is referenced by the parent
}

// The states of a request.
const (
	complete   = iota
	posted     // a receive that nothing has matched
	inProgress // has an operation
	notifying  // has its result, and waits for its callback to run
)

// An Operation is the work behind a request.
type Operation interface {
	// Cancel completes the request with cause, or with a result that it has meanwhile.
	Cancel(cause error)
	// IsCommitted reports whether Cancel would have to end the endpoint.
	IsCommitted() bool
}

// A Resumer is an Operation that continues when its buffer's device stream no longer blocks it.
type Resumer interface {
	Resume()
}

// A Parent takes the result of a sub-request: one that the worker itself has started.
type Parent interface {
	OnSubRequestComplete(err error)
	Conn() *lane.Conn
}

// Staging moves a request's device memory through host memory.
type Staging interface {
	// Finish takes the place of Engine.Complete, which it calls when its copies have ended.
	Finish(info Info, err error)
	// IsBlocked reports whether the memory must not be touched yet, because its device stream has earlier work.
	IsBlocked() bool
	// Place returns where a transport may write the bytes from offset to end, or some of them; or nil.
	Place(offset, end int) []byte
	// Close stops all copies, and gives the request its own buffer back.
	Close()
}

// IsPosted reports whether the request is a receive that nothing has matched.
func (r *Request) IsPosted() bool { return r.Future.State() == posted }

// Operation returns the work behind a request that is in progress, and nil for any other.
func (r *Request) Operation() Operation { return r.operation }

// SetCallback has runner called after the next operation, in place of its release. The runner must call Engine.Release.
func (r *Request) SetCallback(runner sched.Runner) { r.callback = runner }

// SetParent makes the request a sub-request for good.
func (r *Request) SetParent(parent Parent) { r.parent = parent }

// Parent returns nil unless the request is a sub-request.
func (r *Request) Parent() Parent { return r.parent }

// Begin ties the request to an operation.
func (r *Request) Begin(operation Operation) {
	r.operation = operation
	r.firstSeenAt = 0
	r.Future.SetState(inProgress)
}

// Post makes the request a receive that waits for a match, from the connection with the ID source or from any if that is 0.
// Its buffer needs no reference, or has one already.
func (r *Request) Post(tag, ignore, source uint64, buffer datatype.Buffer) {
	r.Match.Pattern = match.Pattern{Tag: tag, Ignore: ignore, Source: source}
	r.Buffer = buffer
	if r.Match.Value != r { // a reused request saves the write barriers
		r.Match.Value, r.ConnLink.Value = r, r
	}
	r.firstSeenAt = 0
	r.Future.SetState(posted)
}

// SetSource names the only endpoint that a posted receive accepts messages from.
func (r *Request) SetSource(conn *lane.Conn) {
	if r.Info.Conn != conn {
		r.Info.Conn = conn
	}
}

// Source returns what SetSource set, or nil for a receive from any peer.
func (r *Request) Source() *lane.Conn {
	if r.Match.Source == 0 {
		return nil
	}
	return r.Info.Conn
}

// NeedsNotification reports whether the request must go through Engine.Complete, because a callback or a follower waits for it.
func (r *Request) NeedsNotification() bool { return r.callback != nil || r.Future.HasWaiter() }

// SetSuccess records the result of a fast path. For a request that has not begun, that is all there is to do.
// A reused request mostly has its pointers right already, and skipping them saves their write barriers.
func (r *Request) SetSuccess(info Info) {
	r.Info.Tag, r.Info.Length = info.Tag, info.Length
	if r.Info.Conn != info.Conn || r.Err != nil {
		r.Info.Conn, r.Err = info.Conn, nil
	}
}

// CompleteFast completes, after SetSuccess, a request that needs no notification and holds no reference.
func (r *Request) CompleteFast() { r.Future.SetState(complete) }

// ForgetOperation comes before CompleteFast if the request has an operation.
func (r *Request) ForgetOperation() { r.operation = nil }

// Reset drops the pointers of a completed request that goes back to a pool.
func (r *Request) Reset() {
	r.Info.Conn = nil
	r.Buffer = datatype.Buffer{}
}

// Borrow gives a sub-request a buffer that its parent has checked and references.
func (r *Request) Borrow(buffer datatype.Buffer) {
	r.Buffer, r.borrowed = buffer, true
}

// SetStaging interposes staging, and the buffer that stands for it. With nil it removes the staging.
func (r *Request) SetStaging(staging Staging, buffer datatype.Buffer) {
	r.staging, r.Buffer = staging, buffer
}

// Staging returns nil unless the buffer is device memory.
func (r *Request) Staging() Staging { return r.staging }

// IsBlocked reports whether the buffer must not be touched yet; see Staging.
func (r *Request) IsBlocked() bool { return r.staging != nil && r.staging.IsBlocked() }

// AddToSnapshot lists a pending request. The connection may be nil.
func (r *Request) AddToSnapshot(snapshot *stats.Snapshot, conn *lane.Conn, entry statseg.Request) {
	if r.firstSeenAt == 0 {
		r.firstSeenAt = snapshot.Timestamp
	}
	entry.FirstSeenAt = r.firstSeenAt
	entry.Peer = conn.PeerName()
	if r.IsBlocked() {
		entry.WaitReason = stats.WaitDevice
	}
	snapshot.AddRequest(&entry)
}
