package transfer

import (
	"encoding/binary"

	"github.com/gocx-project/gocx/ucp/internal/wire"
)

// Protocol proto.EagerMulti: EagerFirst, then Data records with ID 0, before those of any other eager message.
// Data that fits goes into EagerFirst itself. If the sender awaits the match, the receiver reports that with ATS.

func (s *Send) startEagerMulti() (sent int, err error) {
	p, length := s.peer, s.buffer.Len()
	header := wire.MessageHeader{ClassHeader: s.header}
	if s.policy.AwaitsMatch {
		header.ClassHeader = binary.LittleEndian.AppendUint64(p.engine.Lanes.Scratch[:0], p.getNextID())
	}
	if length <= wire.MaxTail {
		sent = length
	}
	if err = s.sendMessageHeader(&header, sent); err != nil {
		return 0, err
	}
	if s.policy.AwaitsMatch {
		s.awaitsATS = true
		s.assignID()
	}
	s.offset, s.end = sent, length
	if s.offset < s.end {
		p.sendingEager.Push(&s.link)
		return sent, nil
	}
	s.finished = !s.awaitsATS
	return sent, s.awaitTransmission()
}

// OnEagerFirst takes an EagerFirst record.
func (p *Peer) OnEagerFirst(label uint64, payload []byte) error {
	var header wire.MessageHeader
	if err := header.Parse(payload); err != nil {
		return err
	}
	if header.ID != 0 || p.receivingEager != nil {
		return wire.NewProtocolError("first fragment out of order: message_id=%d", header.ID)
	}
	r := p.newRecv(header.Class, label, header.Length)
	p.receivingEager = r
	if r.policy.KeepsHeader {
		r.store(header.ClassHeader, header.Length)
	}
	if err := p.classes[header.Class].Receiver.Accept(r, header.ClassHeader); err != nil || len(header.Tail) != header.Length {
		return err
	}
	return p.OnData(0, header.Tail)
}

func (r *Recv) onEagerAssembled() {
	r.peer.receivingEager = nil
	if r.request != nil {
		r.complete(nil)
	} else {
		r.holder.OnAssembled(r)
	}
}

// deliverEager follows the match of an eager message, of which a part or all may have been stored.
func (r *Recv) deliverEager() {
	if r.received > 0 {
		r.err = r.request.Buffer.Unpack(0, r.GetStoredData()[:r.received])
	}
	if r.IsAssembled() {
		r.complete(nil)
	}
}
