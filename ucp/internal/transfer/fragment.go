package transfer

import (
	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
)

// This file moves the data of any protocol through a message lane, a fragment at a time.

// sendNextFragment sends a Data record of a multi-fragment eager message, or of one that an RTR has requested.
func (s *Send) sendNextFragment() (sent int, err error) {
	var id uint64
	if s.protocol.IsRendezvous() {
		id = s.id
	}
	sent, err = s.sendRange(s.peer.conn.MessageLane(), wire.Data, id, s.offset, s.end, s)
	if err = s.trackPending(err); err != nil {
		return 0, err
	}
	s.offset += sent
	if s.offset == s.end {
		s.link.Remove()
		s.finished = !s.awaitsATS
	}
	return sent, nil
}

// sendRange sends a leading part of the buffer's range on l, in place if it can.
// It returns the part's length with nil or uct.ErrPending.
func (s *Send) sendRange(l *lane.Lane, kind uint8, header uint64, offset, end int, done uct.Completion) (int, error) {
	if err := s.buffer.BeginAccess(); err != nil {
		return 0, err
	}
	defer s.buffer.EndAccess()
	// No transport may keep registered memory, which is its owner's again the
	// moment that its region closes, nor a bounce buffer, which is reused.
	revocable := s.buffer.RevocableRegion()
	mustDetach := revocable != nil && !revocable.IsAllocated() || s.buffer.IsOnDevice()
	run := s.buffer.GetRun(offset, end)
	if len(run) == 0 || mustDetach && !l.Has(uct.CapRecall) || !s.prepareZeroCopy(l) {
		return s.sendPacked(l, kind, header, offset, end, done)
	}
	run = run[:min(len(run), l.Attr.MaxZeroCopy)]
	if s.buffer.IsOnDevice() {
		return len(run), sendBounceBuffer(l.Endpoint, kind, header, run, offset+len(run) == end, done)
	}
	err := l.Endpoint.SendZeroCopy(kind, header, run, s.localHandle.Registration, done)
	if mustDetach && err == uct.ErrPending && l.Endpoint.Recall(done) { //nolint:errorlint // never wrapped
		err = nil
	}
	return len(run), err
}

func sendBounceBuffer(endpoint uct.Endpoint, kind uint8, header uint64, run []byte, isLast bool, done uct.Completion) error {
	err := endpoint.SendZeroCopy(kind, header, run, nil, lane.IgnoredCompletion{})
	if err != uct.ErrPending { //nolint:errorlint // never wrapped
		return err
	}
	endpoint.Recall(lane.IgnoredCompletion{})
	if isLast {
		return endpoint.Push(done)
	}
	return nil
}

func (s *Send) sendPacked(l *lane.Lane, kind uint8, header uint64, offset, end int, done uct.Completion) (int, error) {
	payload, err := l.Endpoint.Reserve(min(end-offset, l.Attr.MaxBuffered))
	if err == nil && len(payload) > 0 {
		err = s.pack(l, payload, offset)
	}
	if err != nil {
		return 0, err
	}
	l.Endpoint.Commit(kind, header)
	if offset+len(payload) == end {
		err = l.Endpoint.Push(done)
	}
	return len(payload), err
}

// pack fills a reserved payload. Short stores into memory that another core has read
// each wait for their cache line, so a long fragment is packed here and moved in one copy.
func (s *Send) pack(l *lane.Lane, payload []byte, offset int) error {
	if len(payload) < datatype.MinRun || s.buffer.IsContiguous() || s.buffer.IsOnDevice() || !l.Has(uct.CapSharedRing) {
		return s.buffer.Pack(payload, offset)
	}
	buffers := &s.peer.engine.buffers
	packed := buffers.Get(len(payload))
	err := s.buffer.Pack(packed, offset)
	if err == nil {
		memory.CopyERMS(payload, packed)
	}
	buffers.Put(packed)
	return err
}

// prepareZeroCopy reports whether l can take the buffer without a copy, and registers it if that needs it.
func (s *Send) prepareZeroCopy(l *lane.Lane) bool {
	if !l.Has(uct.CapLocalRegion) || l.Has(uct.CapCopiesSends) {
		return true
	}
	if l.Domain != s.peer.conn.MessageLane().Domain || !s.buffer.IsContiguous() {
		return false
	}
	if !s.localHandle.IsValid() && s.offset == 0 {
		s.localHandle, _ = l.RegisterLocal(s.buffer.TransportSpan(), s.buffer.Region()) // without it the data is copied
	}
	return s.localHandle.IsValid()
}

// findDataReceiver returns the message that a Data record with that ID continues, or nil.
func (p *Peer) findDataReceiver(id uint64) *Recv {
	if id == 0 {
		return p.receivingEager
	}
	if !p.awaitingData.Empty() && p.awaitingData.First().id == id {
		return p.awaitingData.First()
	}
	if r := p.inbound[id]; r != nil && r.Link.In(&p.awaitingData) {
		return r
	}
	return nil
}

// PlaceData returns where a transport may write the payload of the next Data record with that ID, or nil.
func (p *Peer) PlaceData(id uint64) []byte {
	switch r := p.findDataReceiver(id); {
	case r == nil:
		return nil
	case r.request == nil:
		return r.stored[r.headerLength+r.received:]
	case r.err != nil: // the data is dropped
		return nil
	default:
		return p.engine.Requests.Place(r.request, r.received, r.expected)
	}
}

// OnData takes a Data record.
func (p *Peer) OnData(id uint64, data []byte) error {
	r := p.findDataReceiver(id)
	if r == nil {
		return newFragmentError(id, len(data), 0)
	}
	if len(data) > r.expected-r.received {
		return newFragmentError(id, len(data), r.expected-r.received)
	}
	if r.request == nil {
		_ = datatype.Bytes(r.stored).Unpack(r.headerLength+r.received, data) // the engine's own memory cannot fault
	} else if r.err == nil {
		r.err = r.request.Buffer.Unpack(r.received, data)
	}
	r.received += len(data)
	switch {
	case r.received < r.expected:
	case id == 0:
		r.onEagerAssembled()
	default:
		r.onRequestedDataArrived()
	}
	return nil
}

func newFragmentError(id uint64, length, remaining int) error {
	return wire.NewProtocolError("unexpected data fragment: message_id=%d length=%d remaining=%d", id, uint64(length), uint64(remaining))
}
