package rma

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// Kind is the kind of an operation.
type Kind uint8

// The kinds.
const (
	Put Kind = iota
	Get
	AtomicPost // needs no reply
	AtomicFetch
	flush
)

// String names the operation in errors.
func (k Kind) String() string { return [...]string{"put", "get", "atomic", "atomic", "flush"}[k] }

// The length is a power of two so that indexing needs no bounds check.
var rightByKind = [8]uct.Access{Put: uct.RemoteWrite, Get: uct.RemoteRead, AtomicPost: uct.RemoteAtomic, AtomicFetch: uct.RemoteAtomic}

func (k Kind) getRight() uct.Access { return rightByKind[k%8] }

func (k Kind) isAtomic() bool { return k == AtomicPost || k == AtomicFetch }

// A Piece is one transfer of a batch. It has the layout of ucp.Piece.
type Piece struct {
	Local  datatype.Buffer
	Key    *Key
	Offset int
}

// isInRun reports whether the piece shares its key and its buffer's layout with first.
func (p *Piece) isInRun(first *Piece) bool {
	return p.Key == first.Key && p.Local.HasSameLayout(first.Local)
}

// A Notice is the active message that follows a batch.
type Notice struct {
	ID     uint16
	Header []byte
}

// An operation is one call's worth of RMA. One that is canceled with a flush on its
// way stays on without a request, so that later flushes and fences wait for
// that too, and what it finds out is not lost.
type operation struct {
	link      pool.Link[*operation]
	peer      *Peer
	request   *request.Request
	kind      Kind
	pieces    []Piece
	single    [1]Piece
	runCount  int // runs of pieces whose buffer and key are referenced; see refRun
	atomic    uct.Atomic
	notice    Notice
	hasNotice bool
	length    int

	cursor
	fenced      bool // waits for what came before it
	blocked     bool // its sub-requests, if any are left, wait for its buffers' device streams
	isBatch     bool // completes only when it has taken effect
	flushIssued bool
	subRequests pool.Queue[*subRequest]
	err         error
	flushErr    error // what its flushes found; see Peer.flushErr
	split       splitState
	vector      vectorState
}

func (p *Peer) newOperation(r *request.Request, kind Kind) *operation {
	p.conn.EnsureStarted()
	o := pool.New(&p.engine.operations)
	o.link.Value, o.peer = o, p
	o.request, o.kind = r, kind
	r.Begin(o)
	return o
}

// StartTransfer starts a put or get that the fast paths have not finished.
func (k *Key) StartTransfer(r *request.Request, kind Kind, offset int, buffer datatype.Buffer) {
	o := k.peer.newOperation(r, kind)
	o.single[0] = Piece{buffer, k, offset}
	o.pieces = o.single[:]
	o.start(nil)
}

// StartAtomic starts an atomic that TryAtomic has not finished.
func (k *Key) StartAtomic(r *request.Request, kind Kind, offset int, op uct.Atomic) {
	o := k.peer.newOperation(r, kind)
	o.single[0] = Piece{Key: k, Offset: offset}
	o.pieces, o.atomic = o.single[:], op
	r.Fetched = 0
	o.start(k.checkAtomic(offset, op))
}

func (k *Key) checkAtomic(offset int, op uct.Atomic) error {
	switch {
	case op.Op > uct.CompareSwap:
		return fmt.Errorf("%w: Atomic.Op is %d, which is no atomic operation", status.ErrInvalid, op.Op)
	case !isWellFormed(op, 0):
		return fmt.Errorf("%w: Atomic.Width is %d; it must be 4 or 8", status.ErrInvalid, op.Width)
	case !isWellFormed(op, offset):
		return fmt.Errorf("%w: an atomic on %d bytes at offset %d is misaligned", status.ErrAccess, op.Width, offset)
	case !k.closed && k.getAtomicPath(op.Width) == nil && k.atomicErr != nil:
		return k.atomicErr
	}
	return nil
}

// StartBatch starts the puts or gets of pieces, followed by the notice unless that is nil.
func (p *Peer) StartBatch(r *request.Request, kind Kind, pieces []Piece, notice *Notice) {
	o := p.newOperation(r, kind)
	o.pieces, o.isBatch = pieces, true
	var err error
	if notice != nil {
		o.notice, o.hasNotice = *notice, true
		if len(notice.Header) > wire.MaxUserHeader {
			err = region.NewLengthError("a header", len(notice.Header), wire.MaxUserHeader)
		}
	}
	o.start(err)
}

// start checks the operation and queues it, unless err already rules it out.
func (o *operation) start(err error) {
	p := o.peer
	p.conn.BeginSend()
	if o.err = cmp.Or(p.conn.CheckUsable(), err); o.err == nil {
		o.err = o.refPieces()
	}
	if o.err != nil {
		o.finish()
		return
	}
	o.fenced, p.fenced = p.fenced, false
	o.split.active = o.canSplit()
	p.queued.Push(&o.link)
	p.markDirty()
	if o.blocked {
		o.waitForStreams()
	}
	p.issue()
}

func (o *operation) refPieces() (err error) {
	for index := 0; index < len(o.pieces); {
		if index, err = o.refRun(index); err != nil && o.isBatch {
			return fmt.Errorf("piece %d: %w", index, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// refRun checks the pieces from start that share a key and a layout, and references those once for all of them. It returns the run's end.
func (o *operation) refRun(start int) (end int, err error) {
	first, right := &o.pieces[start], o.kind.getRight()
	k := first.Key
	if k == nil || k.peer != o.peer {
		return start, fmt.Errorf("%w: the key was not imported on this endpoint", status.ErrInvalid)
	}
	total := 0
	for end = start; end < len(o.pieces) && o.pieces[end].isInRun(first); end++ {
		length := o.pieces[end].Local.Len() + o.atomic.Width
		if !k.allowsAccess(right, o.pieces[end].Offset, length) {
			break
		}
		total += length
	}
	if end == start {
		return start, cmp.Or(first.Local.Check(), k.checkAccess(right, first.Offset, first.Local.Len()+o.atomic.Width))
	}
	if err := first.Local.Ref(); err != nil {
		return start, err
	}
	k.refs++
	o.runCount++
	o.length += total
	o.blocked = o.blocked || first.Local.IsOnDevice() && first.Local.Device().WaitsForStream
	return end, nil
}

func (o *operation) unrefRuns() {
	for i := 0; o.runCount > 0; i++ {
		if piece := &o.pieces[i]; i == 0 || !piece.isInRun(&o.pieces[i-1]) {
			piece.Key.unref()
			piece.Local.Unref()
			o.runCount--
		}
	}
}

// waitForStreams gives the operation a sub-request for each device stream that its pieces wait for.
func (o *operation) waitForStreams() {
	var last *datatype.DeviceMemory
	for i := range o.pieces {
		local := o.pieces[i].Local
		device := local.Device()
		if device == nil || !device.WaitsForStream || last != nil && last.Stream == device.Stream && last.Span.Device() == device.Span.Device() {
			continue
		}
		last = device
		transfers, r := o.peer.engine.transfers, &o.newSubRequest().request
		r.Borrow(local)
		transfers.Staging.Interpose(r).WaitForStream()
		transfers.Requests.Complete(r, request.Info{}, nil)
	}
}

func (o *operation) fail(err error) {
	if o.err == nil {
		o.err = err
	}
}

func (o *operation) needsFlush() bool {
	return o.kind == flush || o.isBatch && o.kind == Put || o.request == nil
}

func (o *operation) onSubRequestComplete(err error) {
	o.split.receivedReply = true
	o.fail(err)
	if o.link.In(&o.peer.issued) {
		o.tryComplete()
	} else {
		o.peer.scheduleIssue()
	}
}

// tryComplete completes the operation if nothing is left to wait for, and then any flushes that waited for it.
func (o *operation) tryComplete() {
	p := o.peer
	for o.link.In(&p.issued) && o.subRequests.Empty() {
		isOldest := p.issued.First() == o
		if o.needsFlush() && !isOldest {
			return
		}
		// Flush errors pass on in the order of the queue, so no flush takes a later one's.
		p.flushErr = cmp.Or(p.flushErr, o.flushErr)
		o.flushErr = nil
		if p.conn.HasEnded() && (o.needsFlush() || o.hasNotice) {
			o.fail(p.conn.Err()) // what it waited for may have failed
		}
		if o.needsFlush() && o.request != nil {
			o.reportFlushErr()
		}
		if o.hasNotice && o.err == nil {
			o.sendNotice()
			return
		}
		o.finish()
		if !isOldest || p.issued.Empty() {
			return
		}
		o = p.issued.First()
	}
}

func (o *operation) reportFlushErr() {
	if flushErr := o.peer.flushErr; o.err == nil {
		o.err = flushErr
	} else if errors.Is(flushErr, status.ErrAccess) && !errors.Is(o.err, status.ErrAccess) {
		o.err = errors.Join(o.err, flushErr)
	}
	o.peer.flushErr = nil
}

func (o *operation) sendNotice() {
	p, notice := o.peer, o.notice
	o.hasNotice = false
	o.isBatch = false // it has taken effect, whatever later flushes find
	if s := p.transfers.NewAttachedSend(&o.newSubRequest().request, p.engine.noticePolicy, uint64(notice.ID)); s.SetHeader(notice.Header) {
		s.Defer()
	}
}

// finish completes the request, if there still is one, and frees the operation.
func (o *operation) finish() {
	p := o.peer
	if o.request != nil {
		o.completeRequest()
	}
	o.link.Remove()
	*o = operation{}
	p.engine.operations.Put(o)
	if !p.queued.Empty() {
		p.scheduleIssue()
	} else if p.isIdle() && p.flushErr == nil {
		p.fenced, p.fenceOpen = false, false
		p.dirtyLink.Remove()
	}
}

// completeRequest releases all that is the caller's.
func (o *operation) completeRequest() {
	conn, r := o.peer.conn, o.request
	o.unrefRuns()
	conn.EndSend(o.err != nil && o.link.Queued())
	if o.err == nil {
		conn.Stats.CountRMA(o.length)
	}
	o.request = nil
	o.pieces, o.single, o.cursor = nil, [1]Piece{}, cursor{}
	o.notice, o.hasNotice = Notice{}, false
	// A worker's flush joins the errors of its sub-requests, so these too name their peer.
	o.peer.engine.requests.Complete(r, request.Info{Length: o.length, Conn: conn}, lane.WrapError(o.kind.String(), conn, o.err))
}

// IsCommitted implements request.Operation.
func (o *operation) IsCommitted() bool {
	for sub := range o.subRequests.All() {
		if sub.isCommitted() {
			return true
		}
	}
	return false
}

// Cancel implements request.Operation.
func (o *operation) Cancel(cause error) {
	p := o.peer
	o.fail(cause)
	if o.IsCommitted() {
		p.conn.Abort(o.kind.String())
		return
	}
	if o.fenced { // what comes after it still waits for what came before
		p.moveFenceAfter(o)
	}
	for sub := range o.subRequests.All() {
		if sub.kind != flush {
			sub.abandon(cause)
		}
	}
	if o.subRequests.Empty() && o.flushErr == nil {
		o.finish()
	} else {
		o.completeRequest()
		o.markIssued()
	}
	if !p.issued.Empty() {
		p.issued.First().tryComplete()
	}
	p.issue()
}

func (o *operation) markIssued() {
	if !o.link.In(&o.peer.issued) {
		o.link.Remove()
		o.peer.issued.Push(&o.link)
	}
}
