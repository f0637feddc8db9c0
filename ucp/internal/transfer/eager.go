package transfer

// Protocol proto.Eager: one record of the class's own kind, which the class receives itself.

func (s *Send) startEager() (sent int, err error) {
	header := s.label
	if s.policy.PackHeader != nil {
		header = s.policy.PackHeader(s.label, len(s.header))
	}
	source := s.buffer.RevocableRegion()
	if source != nil {
		if err = source.BeginAccess(); err != nil {
			return 0, err
		}
	}
	err = s.peer.conn.WriteRecord(s.policy.SingleKind, header, s.header, s.buffer)
	if source != nil {
		source.EndAccess()
	}
	if err != nil {
		return 0, err
	}
	s.accountStart()
	s.finished = true
	return s.buffer.Len(), s.awaitTransmission()
}
