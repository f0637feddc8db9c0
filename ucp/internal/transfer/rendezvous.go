package transfer

import (
	"cmp"
	"fmt"

	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucp/internal/staging"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
)

// This file is what the rendezvous protocols share: RTS, ATS and the receiver's choice.
//
// Only the receiver ever writes to its buffer. A sender that cancels revokes its key or
// clears its validation word, which fails a get that ends later, so neither side waits for the other to cancel.

// ErrRefused is the error of a remote access that the target has denied.
var ErrRefused = fmt.Errorf("%w: the key is wrong or revoked, or the peer's memory is unmapped or misaligned", status.ErrAccess)

// sendRTS sends the header, whose Tail may have a key, and inlineLength bytes of the data.
func (s *Send) sendRTS(header *wire.MessageHeader, inlineLength int) (sent int, err error) {
	p, length := s.peer, s.buffer.Len()
	header.ID, header.ClassHeader = p.getNextID(), s.header
	if err := s.sendMessageHeader(header, inlineLength); err != nil {
		return 0, err
	}
	s.assignID()
	s.awaitsATS = s.policy.AwaitsDelivery                                        // otherwise an RTR is proof enough of the match
	if queue := &s.getClass().queue; queue.Empty() || !queue.First().isReady() { // or else the next one flushes for both
		p.conn.FlushCoalesced()
	}
	format := "sent an RTS of %d bytes to "
	if s.policy.IsTagged {
		format = "sent an RTS of %d bytes with tag %x to "
	}
	p.engine.Lanes.Stats.RecordRTS(format, p.conn.PeerName(), length, s.label)
	return 0, nil
}

// OnRTS takes an RTS record.
func (p *Peer) OnRTS(label uint64, payload []byte) error {
	var header wire.MessageHeader
	if err := header.Parse(payload); err != nil {
		return err
	}
	if header.ID <= p.lastReceivedID {
		return wire.NewProtocolError("RTS out of order: message_id=%d previous=%d", header.ID, p.lastReceivedID)
	}
	p.lastReceivedID = header.ID
	r := p.newRecv(header.Class, label, header.Length)
	r.id, r.sequential, r.inlinePayload = header.ID, header.Sequential, header.InlinePayload
	if r.policy.KeepsHeader {
		r.store(header.ClassHeader, len(header.Tail))
	} else {
		r.store(nil, len(header.Tail))
	}
	copy(r.GetStoredData(), header.Tail)
	if p.inbound == nil {
		p.inbound = map[uint64]*Recv{}
	}
	p.inbound[r.id] = r
	p.conn.PendingRTS = len(p.inbound)
	return p.classes[header.Class].Receiver.Accept(r, header.ClassHeader)
}

// startRendezvous starts to bring in the data of a message that has its receive.
func (r *Recv) startRendezvous() {
	r.expected = min(r.length, r.request.Buffer.Len())
	switch {
	case r.expected == 0 || r.err != nil:
		r.acknowledge()
	case r.request.IsBlocked(): // see Resume
	case r.inlinePayload:
		r.receiveInline()
	case r.policy.IsVector:
		r.startVectorGet()
	case !r.tryGet():
		r.sendRTR()
	}
}

// Resume implements request.Resumer.
func (r *Recv) Resume() {
	if r.IsRendezvous() {
		r.startRendezvous()
	}
}

// recordTime tells the chooser how long the scheme that it chose took.
func (r *Recv) recordTime() {
	if r.timedScheme != proto.Auto {
		r.peer.chooser.Record(r.timedScheme, r.expected, r.startedAt, sys.Now())
	}
}

// acknowledge sends the ATS that lets the sender go, and completes the receive.
func (r *Recv) acknowledge() {
	result := uint64(wire.StatusOK)
	if r.policy.ConfirmsDelivery {
		if pipeline := staging.GetPipeline(r.request); pipeline != nil {
			r.err = cmp.Or(r.err, pipeline.Synchronize())
		}
		if r.err != nil {
			result = wire.StatusDenied
		}
	}
	r.peer.conn.SendControl(wire.ATS, r.id, result)
	r.recordTime()
	r.complete(nil)
}

// OnATS takes an ATS record.
func (p *Peer) OnATS(id, result uint64) error {
	switch s := p.outbound[id]; {
	case s == nil: // canceled meanwhile
	case s.link.In(&p.sendingEager) && result == wire.StatusOK: // matched, with data still to send
		s.awaitsATS = false
	case s.link.Queued():
		return wire.NewProtocolError("ATS for a message that is being sent: message_id=%d", id)
	case result == wire.StatusOK:
		s.finish(nil)
	case result == wire.StatusDenied:
		s.finish(ErrRefused)
	case result == wire.StatusUnreachable && s.protocol == proto.RendezvousVector:
		s.finish(ErrVectorUnreachable)
	default:
		s.finish(fmt.Errorf("%w before it received the message", status.ErrPeerClosed))
	}
	return nil
}
