package tag

import (
	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/stats"
	"github.com/gocx-project/gocx/ucp/internal/transfer"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
)

var sendPolicy = transfer.SendPolicy{
	Class: wire.ClassTag, Operation: proto.TagSend, OperationWithoutCredit: proto.TagSendWithoutCredit, SingleKind: wire.Eager,
	IsTagged: true, IsUserMessage: true, ErrorOp: "send", SnapshotOp: "send", WaitReason: stats.WaitPeerReceive,
}

var syncSendPolicy = func() transfer.SendPolicy {
	policy := sendPolicy
	policy.Operation, policy.AwaitsMatch = proto.TagSendSync, true
	return policy
}()

// CanSendFast reports whether a message of that length may be written as one Eager record now, with nothing else to do but OnSentFast.
func (p *Peer) CanSendFast(length int) bool {
	return p.conn.FitsFastPath(wire.ClassTag, length) && p.eagerCredit.Covers(wire.GetEagerCost(length))
}

// OnSentFast follows the Eager record of a fast path.
func (p *Peer) OnSentFast(length int) {
	p.eagerCredit.Debit(wire.GetEagerCost(length))
	p.conn.Stats.CountSend(length)
}

// StartSend starts a send that the fast path for plain bytes has not finished.
func (p *Peer) StartSend(r *request.Request, tag uint64, buffer datatype.Buffer) {
	length := buffer.Len()
	if !buffer.IsPlain() && !r.NeedsNotification() && p.CanSendFast(length) && length < p.regionFastPathLimit {
		info := request.Info{Tag: tag, Length: length, Conn: p.conn}
		switch err := p.sendDatatypeFast(tag, buffer); err {
		case nil:
			p.OnSentFast(length)
			r.SetSuccess(info)
			return
		case uct.ErrFull: //nolint:errorlint // never wrapped
		default:
			p.engine.transfers.Requests.CompleteOp(r, sendPolicy.ErrorOp, info, err)
			return
		}
	}
	p.startTransfer(r, &sendPolicy, tag, buffer)
}

// sendDatatypeFast writes a short buffer that has a layout. It returns uct.ErrFull if it has done nothing.
func (p *Peer) sendDatatypeFast(tag uint64, buffer datatype.Buffer) error {
	engine, owner := p.engine.transfers, buffer.Region()
	if buffer.Err() != nil || buffer.IsOnDevice() || owner != nil && !engine.Requests.Refs.Cache(owner) {
		return uct.ErrFull
	}
	if data := buffer.Data(); owner != nil && owner.IsAllocated() && datatype.IsWords(len(data)) {
		memory.CopyWords(engine.Lanes.Scratch, data) // from there the transport need not catch faults
		return p.conn.Messages.Send(wire.Eager, tag, engine.Lanes.Scratch[:len(data)])
	}
	return p.conn.WriteRecord(wire.Eager, tag, nil, buffer)
}

// StartSendSync starts a send that completes only once a receive has matched it.
func (p *Peer) StartSendSync(r *request.Request, tag uint64, buffer datatype.Buffer) {
	p.startTransfer(r, &syncSendPolicy, tag, buffer)
}

func (p *Peer) startTransfer(r *request.Request, policy *transfer.SendPolicy, tag uint64, buffer datatype.Buffer) {
	length := buffer.Len()
	lacksCredit := length <= p.eagerCredit.Limit()/2 && !p.eagerCredit.Covers(wire.GetEagerCost(length))
	if lacksCredit && p.conn.IsOpen() && !p.transfers.HasQueued(wire.ClassTag) {
		p.engine.transfers.Lanes.Sched.Progress() // a sender that never waits has not yet seen its credit come back
	}
	if s := p.transfers.NewSend(r, policy, tag, buffer); s != nil {
		s.Start()
	}
}
