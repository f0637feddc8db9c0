package transfer

import "github.com/gocx-project/gocx/ucp/internal/wire"

// Protocol proto.Stream: Stream records, each within the class's credit, which the class receives itself.
// The send stays first in its queue until its last byte has gone.

func (s *Send) sendStreamBytes() (sent int, err error) {
	conn, window := s.peer.conn, s.getClass().ByteCredit
	end := min(s.buffer.Len(), s.offset+window.Available())
	sent, err = s.sendRange(conn.MessageLane(), wire.Stream, s.label, s.offset, end, s)
	if err = s.trackPending(err); err != nil {
		return 0, err
	}
	window.Debit(sent)
	conn.Stats.Traffic.SentBytes += uint64(sent)
	s.offset += sent
	if s.offset == s.buffer.Len() {
		s.link.Remove()
		s.finished = true
	}
	return sent, nil
}
