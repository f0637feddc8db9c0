package transfer

import "github.com/gocx-project/gocx/ucp/internal/wire"

// Protocol proto.RendezvousInline: an RTS that contains the data, then ATS at the match.
// It serves very short messages without eager credit. The send still lasts until its
// receive: a blocking sender must not run on through the receiver's header budget.

func (s *Send) startRendezvousInline() (sent int, err error) {
	return s.sendRTS(&wire.MessageHeader{InlinePayload: true}, s.buffer.Len())
}

func (r *Recv) receiveInline() {
	r.err = r.request.Buffer.Unpack(0, r.GetStoredData())
	r.acknowledge()
}
