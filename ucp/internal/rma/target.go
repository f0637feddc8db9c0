package rma

import (
	"encoding/binary"
	"errors"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/stats"
	"github.com/gocx-project/gocx/ucp/internal/transfer"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// targetState is the target's side of the puts, gets and atomics that come by messages.
// It checks each against the region itself, whatever the peer's key said.
type targetState struct {
	lastRegion *datatype.RegionView // saves the registry's lock while a peer keeps to one region
	refused    bool                 // a put or atomic, since the last Flush record
	active     int                  // replies and puts in progress
}

// findRegion returns the region with that token, if it grants the right.
func (p *Peer) findRegion(token uint64, right uct.Access) (*datatype.RegionView, error) {
	view := p.target.lastRegion
	if view == nil || view.Region.Token() != token {
		if view = p.engine.registry.find(token); view == nil {
			return nil, region.ErrRevoked
		}
		p.target.lastRegion = view
	}
	if view.Region.Access()&right == 0 {
		return nil, transfer.ErrRefused
	}
	return view, nil
}

// findTarget returns the part of a region that the peer may access.
func (p *Peer) findTarget(token uint64, right uct.Access, offset, length uint64) (datatype.Buffer, error) {
	view, err := p.findRegion(token, right)
	if err != nil {
		return datatype.Buffer{}, err
	}
	if size := uint64(view.Region.Span().Len()); offset > size || length > size-offset {
		return datatype.Buffer{}, transfer.ErrRefused
	}
	return view.SliceForPeer(int(offset), int(length)), nil
}

// An unconfirmedPut owns an eager put, whose failure the next flush reports.
type unconfirmedPut targetState

func (t *unconfirmedPut) onSubRequestComplete(err error) {
	t.active--
	t.refused = t.refused || err != nil && !errors.Is(err, status.ErrWithdrawn)
}

// A confirmedAccess owns a reply or a rendezvous put, whose failure the peer hears of at once.
type confirmedAccess targetState

func (t *confirmedAccess) onSubRequestComplete(error) { t.active-- }

// newTargetRequest counts another access of the peer's, and returns its request.
func (p *Peer) newTargetRequest(owner subRequestOwner) (*request.Request, error) {
	if p.target.active >= wire.RMAWindow { // the peer does not count puts that only wait for a device
		p.engine.transfers.Staging.Synchronize()
	}
	p.target.active++
	if p.target.active > 2*wire.RMAWindow {
		return nil, wire.NewProtocolError("too many RMA requests at once: count=%d", uint64(p.target.active))
	}
	return &p.newSubRequest(owner, nil).request, nil
}

// OnPut takes a Put record.
func (p *Peer) OnPut(token uint64, payload []byte) error {
	if len(payload) < wire.OffsetSize {
		return wire.NewProtocolError("truncated put: payload_length=%d", uint64(len(payload)))
	}
	data := payload[wire.OffsetSize:]
	target, err := p.findTarget(token, uct.RemoteWrite, binary.LittleEndian.Uint64(payload), uint64(len(data)))
	if target.IsOnDevice() {
		return p.putOnDevice(target, data)
	}
	if err == nil {
		err = target.Unpack(0, data)
	}
	p.target.refused = p.target.refused || err != nil
	return nil
}

// putOnDevice serves a Put record, which is in progress until its copy has ended.
func (p *Peer) putOnDevice(target datatype.Buffer, data []byte) error {
	r, err := p.newTargetRequest((*unconfirmedPut)(&p.target))
	if err != nil {
		return err
	}
	if err = p.engine.transfers.Staging.Attach(r, target); err == nil {
		err = r.Buffer.Unpack(0, data)
	}
	p.engine.requests.Complete(r, request.Info{}, err)
	return nil
}

var (
	putRecvPolicy       = transfer.RecvPolicy{AllowsGet: true, ConfirmsDelivery: true, SnapshotOp: "peer's put"}
	vectorPutRecvPolicy = transfer.RecvPolicy{AllowsGet: true, ConfirmsDelivery: true, KeepsHeader: true, IsVector: true, SnapshotOp: "peer's put"}
)

// A putReceiver receives a put that is no single record.
type putReceiver Peer

func (r *putReceiver) Accept(message *transfer.Recv, classHeader []byte) error {
	p := (*Peer)(r)
	target, err := p.findTarget(message.Label(), uct.RemoteWrite, binary.LittleEndian.Uint64(classHeader), uint64(message.Len()))
	return p.receivePut(message, target, err)
}

// A vectorPutReceiver receives a vector put. Its buffer is the whole region, within which the transport checks each segment.
type vectorPutReceiver Peer

func (r *vectorPutReceiver) Accept(message *transfer.Recv, _ []byte) error {
	p := (*Peer)(r)
	var target datatype.Buffer
	view, err := p.findRegion(message.Label(), uct.RemoteWrite)
	if err == nil && view.Region.Span().Len() == 0 {
		err = transfer.ErrRefused
	} else if err == nil {
		target = view.SliceForPeer(0, view.Region.Span().Len())
	}
	return p.receivePut(message, target, err)
}

// receivePut receives a message into target, or drops its data if there is a targetErr.
func (p *Peer) receivePut(message *transfer.Recv, target datatype.Buffer, targetErr error) error {
	var owner subRequestOwner = (*unconfirmedPut)(&p.target)
	if message.IsRendezvous() {
		owner = (*confirmedAccess)(&p.target)
	}
	r, err := p.newTargetRequest(owner)
	if err != nil {
		return err
	}
	if targetErr == nil {
		targetErr = p.engine.transfers.Staging.Attach(r, target)
	}
	message.Deliver(r, targetErr)
	return nil
}

// OnAtomic takes an Atomic record.
func (p *Peer) OnAtomic(token uint64, payload []byte) error {
	op, offset, fetch, err := wire.ParseAtomic(payload)
	if err != nil {
		return err
	}
	var previous uint64
	target, err := p.findTarget(token, uct.RemoteAtomic, uint64(offset), uint64(op.Width))
	if err == nil {
		previous, err = applyAtomic(op, target)
	}
	switch {
	case !fetch:
		p.target.refused = p.target.refused || err != nil
		return nil
	case err != nil:
		return p.sendShortReply(wire.StatusDenied, nil)
	}
	return p.sendShortReply(wire.StatusOK, binary.LittleEndian.AppendUint64(p.engine.transfers.Lanes.Scratch[:0], previous))
}

// applyAtomic fails if the region is closed or its bytes fault.
func applyAtomic(op uct.Atomic, target datatype.Buffer) (previous uint64, err error) {
	if err = target.BeginAccess(); err != nil {
		return 0, err
	}
	defer target.EndAccess()
	if memory.InHeapRange(target.Data()) {
		return op.Apply(target.Data())
	}
	if fault := memory.CatchFaults(func() { previous, err = op.Apply(target.Data()) }); fault != nil {
		return 0, fault
	}
	return previous, err
}

// OnFlush takes a Flush record.
func (p *Peer) OnFlush() error {
	if p.target.active > 0 { // puts may be on their way to a device
		p.engine.transfers.Staging.Synchronize()
	}
	result := uint64(wire.StatusOK)
	if p.target.refused {
		result = wire.StatusDenied
	}
	p.target.refused = false
	return p.sendShortReply(result, nil)
}

// OnGet takes a Get record.
func (p *Peer) OnGet(token, offset, length uint64) error {
	target, err := p.findTarget(token, uct.RemoteRead, offset, length)
	if err != nil {
		return p.sendShortReply(wire.StatusDenied, nil)
	}
	if !p.canReplyNow() || !target.IsContiguous() || p.transfers.GetTable(proto.GetReply, false).Choose(target.Len(), 0) != proto.Eager {
		return p.queueReply(wire.StatusOK, nil, target)
	}
	if err = target.BeginAccess(); err == nil {
		err = p.conn.Messages.Send(wire.Reply, wire.StatusOK, target.Data())
		target.EndAccess()
	}
	switch err {
	case nil:
		return nil
	case uct.ErrFull: //nolint:errorlint // never wrapped
		return p.queueReply(wire.StatusOK, nil, target)
	}
	return p.sendShortReply(wire.StatusDenied, nil)
}

func (p *Peer) canReplyNow() bool {
	return !p.transfers.HasQueued(wire.ClassGetReply) && !p.conn.HasSentFIN()
}

// sendShortReply answers the oldest request with a few bytes, which it copies.
func (p *Peer) sendShortReply(result uint64, data []byte) error {
	if p.canReplyNow() && p.conn.Messages.Send(wire.Reply, result, data) == nil {
		return nil
	}
	return p.queueReply(result, data, datatype.Buffer{})
}

var replyPolicy = transfer.SendPolicy{
	Class: wire.ClassGetReply, Operation: proto.GetReply, SingleKind: wire.Reply, DeniesOnFailure: true,
	ErrorOp: "send", SnapshotOp: "peer's get", WaitReason: stats.WaitReply,
}

// queueReply has a reply sent after this poll: a copy of data, or else the bytes of source.
func (p *Peer) queueReply(result uint64, data []byte, source datatype.Buffer) error {
	if p.conn.HasSentFIN() {
		return nil
	}
	r, err := p.newTargetRequest((*confirmedAccess)(&p.target))
	if err != nil {
		return err
	}
	if p.engine.transfers.Staging.Attach(r, source) != nil {
		p.engine.requests.Detach(r)
		result = wire.StatusDenied
	}
	if s := p.transfers.NewAttachedSend(r, &replyPolicy, result); s.SetHeader(data) {
		s.Defer()
	}
	return nil
}
