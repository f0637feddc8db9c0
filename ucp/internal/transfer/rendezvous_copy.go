package transfer

import "github.com/gocx-project/gocx/ucp/internal/wire"

// Protocol proto.RendezvousCopy: RTS, RTR, then Data records with the message's ID. An ATS follows
// only if the sender awaits delivery. With several rails, RailRTR and RailData take their place: see rail_recv.go.
// Every rendezvous with a key falls back on this when the receiver does not get the data itself.

func (s *Send) startRendezvousCopy() (sent int, err error) {
	return s.sendRTS(&wire.MessageHeader{}, 0)
}

func (r *Recv) sendRTR() {
	r.received = 0
	if !r.tryStripe() {
		r.peer.awaitingData.Push(&r.Link)
		r.peer.conn.SendControl(wire.RTR, r.id, uint64(r.expected))
	}
}

func (s *Send) acceptsRTR() bool { return protocols[s.protocol].acceptsRTR && s.end == 0 }

// OnRTR takes an RTR record.
func (p *Peer) OnRTR(id, length uint64) error {
	s := p.outbound[id]
	switch {
	case s == nil: // canceled meanwhile
		return nil
	case !s.acceptsRTR() || length == 0 || length > uint64(s.buffer.Len()):
		return wire.NewProtocolError("invalid RTR: message_id=%d length=%d", id, length)
	}
	s.RevokeKey()
	s.end = int(length)
	p.requested.Push(&s.link)
	p.conn.JoinBacklog()
	return nil
}

func (r *Recv) onRequestedDataArrived() {
	if r.policy.ConfirmsDelivery {
		r.acknowledge()
		return
	}
	r.recordTime()
	r.complete(nil)
}
