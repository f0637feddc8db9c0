package rma

import (
	"errors"
	"fmt"

	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucp/internal/transfer"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

const (
	// Quantum is how much of an endpoint's RMA one poll moves, before it lets messages through.
	Quantum = 1 << 20
	// pieceOverhead is what a step counts for in a quantum besides its bytes.
	pieceOverhead = 1 << 10
)

// A stepResult is the outcome of trying to issue some of an operation.
type stepResult uint8

const (
	progressed       stepResult = iota
	laneFull                    // retry at each poll
	awaitsSubRequest            // retry when one completes
)

func (p *Peer) scheduleIssue() {
	if !p.activeLink.Queued() && !p.conn.HasEnded() {
		p.engine.active.Push(&p.activeLink)
		p.engine.sched.Defer()
	}
}

// issue moves the queue on, and completes what it can. It returns how many steps that was.
func (p *Peer) issue() (work int) {
	result := progressed
	for budget := Quantum; result == progressed && !p.conn.HasEnded() && !p.queued.Empty(); {
		switch o := p.queued.First(); {
		case o.isIssued():
			o.markIssued()
			o.tryComplete()
		case budget <= 0:
			result = laneFull
		default:
			var bytes int
			bytes, result = o.step()
			budget -= bytes + pieceOverhead
		}
		if result == progressed {
			work++
		}
	}
	if result == laneFull {
		p.scheduleIssue()
	} else {
		p.activeLink.Remove()
	}
	return work
}

func (o *operation) isIssued() bool {
	hasMore := o.hasPieces() || o.fenced || o.split.active || o.vector.needsCheck
	// A batch that has failed still flushes, or the next would report its puts.
	return (o.err != nil || !hasMore) && (o.flushIssued || !o.needsFlush())
}

// step issues the next part of the operation at the head of the queue.
func (o *operation) step() (bytes int, result stepResult) {
	p := o.peer
	o.blocked = o.blocked && !o.subRequests.Empty()
	if o.blocked {
		return 0, awaitsSubRequest
	}
	if o.err != nil {
		o.seek(len(o.pieces))
	}
	if !o.hasPieces() && o.vector.needsCheck {
		return 0, o.checkVectorPuts()
	}
	var direct *path
	if o.hasPieces() {
		direct = o.selectPath(o.getPiece())
	}
	if o.fenced || p.fenceOpen && direct != nil {
		if result = o.passFence(direct != nil || o.isBatch || p.targetsDevice); result != progressed {
			return 0, result
		}
	}
	var err error
	switch {
	case o.split.active && (!o.hasPieces() || o.canSplitPiece(direct)):
		bytes, err = o.stepSplit(direct)
	case !o.hasPieces() && o.needsFlush():
		result = o.issueFlush()
		o.flushIssued = result == progressed
		return 0, result
	case !o.hasPieces():
		return 0, progressed
	case direct != nil:
		bytes, err = o.issueDirect(direct)
	case p.windowUsed >= wire.RMAWindow:
		return 0, awaitsSubRequest
	case !p.isLaneInOrder() && !o.joinsPutQueue():
		return 0, laneFull
	default:
		bytes, err = o.issueByMessage()
	}
	if err == uct.ErrFull { //nolint:errorlint // never wrapped
		return 0, laneFull
	}
	o.fail(err)
	return bytes, progressed
}

// isLaneInOrder reports whether a record sent now would follow every earlier put, Cancel and request.
func (p *Peer) isLaneInOrder() bool {
	return !p.transfers.HasQueued(wire.ClassPut) && !p.transfers.IsSendingEager() && !p.conn.HasQueuedControl()
}

// joinsPutQueue reports whether the next piece goes through the queue of puts, and so keeps
// its position without waiting for those to leave the device.
func (o *operation) joinsPutQueue() bool { return o.kind == Put && o.merged.Local.IsOnDevice() }

// selectPath returns the direct path for a piece, or nil to go by messages.
func (o *operation) selectPath(piece *Piece) *path {
	k := piece.Key
	switch {
	case o.byMessage:
		return nil
	case o.kind.isAtomic() && k.atomicErr != nil:
		return k.getAtomicPath(o.atomic.Width) // messages would go to the CPU
	case o.kind.isAtomic():
		return k.getAtomicPath(o.atomic.Width).ifUsable()
	case piece.Local.IsOnDevice():
		return k.selectDevicePath(o.kind, piece.Local.Device())
	case k.mapping != nil:
		return k.mapping
	case !piece.Local.IsContiguous():
		return nil
	case o.kind == Put:
		return k.put.ifUsable()
	case piece.Local.Len() < k.minGetLength:
		return nil
	}
	return k.get.ifUsable()
}

// issueDirect moves the next bytes without the target's CPU.
func (o *operation) issueDirect(direct *path) (bytes int, err error) {
	piece := &o.merged
	isMapped := direct == piece.Key.mapping && !o.kind.isAtomic()
	switch {
	case isMapped && o.isBatch && o.offset == 0 && piece.Local.IsContiguous() && piece.Local.Len() <= Quantum:
		return o.copyMappedRun()
	case o.kind == Get && o.canUseVector() && direct.lane.Has(uct.CapVectorGet):
		if bytes, issued, err := o.issueVectorGet(direct); issued {
			return bytes, err
		}
	}
	bytes = min(piece.Local.Len()-o.offset, piece.Local.Quantum(Quantum), direct.lane.Attr.MaxTransfer)
	if isMapped {
		err = o.copyMappedRange(bytes)
	} else if bytes > 0 || o.kind.isAtomic() {
		sub := o.newSubRequest()
		err = sub.trackPending(o.startOnLane(sub, direct, bytes))
		if err != nil && o.fallBackOnMessages(direct.lane, err) {
			return 0, nil
		}
		if err == nil && (o.kind == Put || o.kind == AtomicPost) && direct != piece.Key.mapping {
			o.peer.dirtyLanes |= 1 << direct.lane.Index
		}
	}
	if err != nil {
		return 0, err
	}
	o.offset += bytes
	if o.offset == piece.Local.Len() {
		o.advancePiece()
	}
	return bytes, nil
}

var errLocalUnregistered = fmt.Errorf("%w: the local buffer could not be registered", status.ErrUnsupported)

func (o *operation) startOnLane(sub *subRequest, direct *path, bytes int) (err error) {
	piece := &o.merged
	if o.kind == AtomicPost {
		return direct.remote.Atomic(o.atomic, piece.Offset, nil, sub)
	}
	if o.kind == AtomicFetch {
		return direct.remote.Atomic(o.atomic, piece.Offset, &o.request.Fetched, sub)
	}
	local, offset := piece.Local.Slice(o.offset, bytes), piece.Offset+o.offset
	if sub.localHandle, err = direct.lane.RegisterLocal(local.TransportSpan(), local.Region()); err != nil {
		return errLocalUnregistered
	}
	if o.kind == Put {
		return direct.remote.Put(local.TransportSpan(), sub.localHandle.Registration, offset, sub)
	}
	sub.kind = Get
	sub.retry = getRetry{lane: direct.lane, token: piece.Key.token, offset: offset, local: local}
	return direct.remote.Get(local.TransportSpan(), sub.localHandle.Registration, offset, sub)
}

// fallBackOnMessages reports whether a lane's failure is one that messages do not share, and if so restarts the piece by them.
func (o *operation) fallBackOnMessages(l *lane.Lane, err error) bool {
	switch {
	case err == errLocalUnregistered: //nolint:errorlint // never wrapped
	case errors.Is(err, status.ErrUnsupported) && (!o.kind.isAtomic() || o.merged.Key.atomicErr == nil):
		l.DisableRMA(err)
	case errors.Is(err, status.ErrUnreachable) && !o.kind.isAtomic():
		l.RecordStagingFallback(err)
	default:
		return false
	}
	o.byMessage, o.offset = true, 0
	return true
}

// issueByMessage starts a whole piece. It is no longer than a message can be, and travels as one.
func (o *operation) issueByMessage() (bytes int, err error) {
	p, piece := o.peer, o.merged
	length := piece.Local.Len()
	switch {
	case o.kind == Get:
		err = p.conn.TrySendControl(newGetRecord(piece.Key.token, piece.Offset, length))
	case o.kind.isAtomic():
		err = p.writeAtomicRecord(piece.Key, piece.Offset, o.atomic, o.kind == AtomicFetch)
	case o.canUseVector() && o.tryVectorPut():
		return proto.MaxEager, nil
	case !piece.Local.IsOnDevice() && p.transfers.ChooseProtocol(proto.Put, piece.Local, wire.OffsetSize) == proto.Eager:
		err = p.writePutRecord(piece.Key, piece.Offset, piece.Local)
	default:
		o.advancePiece()
		o.startPutMessage(piece)
		return min(length, proto.MaxEager), nil
	}
	if err != nil {
		return 0, err
	}
	o.advancePiece()
	if o.kind == Get || o.kind == AtomicFetch {
		o.newSubRequest().awaitReply(piece.Local, o.kind)
		return 0, nil
	}
	if !o.isBatch && p.conn.Coalesces() { // a batch ends in a flush
		sub := o.newSubRequest()
		sub.hasNoBuffer = true
		err = sub.trackPending(p.conn.Messages.Push(sub))
	}
	return length, err
}

func newGetRecord(token uint64, offset, length int) lane.Control {
	return lane.Control{Kind: wire.Get, Header: token, Payload: wire.ControlPayload{First: uint64(offset), Second: uint64(length)}}
}

// An RTR would show only that the target has begun, and a put must be known to have taken effect.
var putPolicy = transfer.SendPolicy{Class: wire.ClassPut, Operation: proto.Put, SingleKind: wire.Put, AwaitsDelivery: true, ErrorOp: "put"}

func (o *operation) startPutMessage(piece Piece) {
	p, sub := o.peer, o.newSubRequest()
	sub.joinWindow()
	p.markUnflushedRecord()
	p.engine.transfers.Staging.Borrow(&sub.request, piece.Local)
	if s := p.transfers.NewAttachedSend(&sub.request, &putPolicy, piece.Key.token); s.SetHeader(p.encodeOffset(piece.Offset)) {
		s.Start()
	}
}
