package simulation

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/gocx-project/gocx/ucp"
)

const (
	readyHandler ucp.HandlerID = iota + 1
	lateHandler                // is set and unset at random
	noticeHandler
)

func encodeNumber(number int, rest []byte) []byte {
	return append(binary.LittleEndian.AppendUint32(nil, uint32(number)), rest...)
}

func decodeNumber(header []byte) int { return int(binary.LittleEndian.Uint32(header)) }

func (s *side) sendActive() {
	size := s.pickSize()
	if s.oneIn(12) {
		size += ucp.MaxInlineData
	}
	m, id := s.newMessage(size), pick(s.simulation, readyHandler, readyHandler, lateHandler)
	m.header = encodeNumber(m.number, getPayload(m.number, pick(s.simulation, 0, 0, 30, ucp.MaxHeader-4)))
	s.active[id] = append(s.active[id], m)
	b, header := s.newSource(m.data), slices.Clone(m.header)
	s.ep.StartSendMessage(s.beginOp(&m.op, "active message", s, m.checkSent, b), id, header, b.Buffer)
	clear(header)
	s.checkAtEnd(func() {
		if m.err == nil && !m.handled && s.mustDeliver() {
			failf("%v completed, and was never handled", &m.op)
		}
	})
}

func (n *node) toggleHandler() {
	n.recordEvent("handler", n.index)
	if n.lateHandlerUnset = !n.lateHandlerUnset; n.lateHandlerUnset {
		n.worker.SetHandler(lateHandler, nil)
	} else {
		n.worker.SetHandler(lateHandler, n.handle)
	}
}

func (n *node) handle(got *ucp.Message) {
	m := n.messages[decodeNumber(got.Header)-1]
	n.recordEvent("handled", m.started)
	m.checkHandled(got)
	fetch := func(from *ucp.Message) {
		r := &receive{from: m.side.peer, message: m}
		from.StartFetch(n.beginReceive(r, n.pickCapacity(m)))
	}
	switch n.random.IntN(5) {
	case 0, 1:
		fetch(got)
	case 2:
		kept := got.Keep()
		n.deferredReceives = append(n.deferredReceives, pick(n.simulation, kept.Discard, func() { fetch(kept) }))
	case 3:
		if !n.draining {
			pick(n.simulation, (*side).sendActive, (*side).write, (*side).startAtomic)(m.side.peer)
		}
	}
}

func (m *message) checkHandled(got *ucp.Message) {
	var inline []byte
	if len(m.data) <= ucp.MaxInlineData {
		inline = m.data
	}
	if got.Endpoint != m.side.peer.ep || got.Length != len(m.data) || !bytes.Equal(got.Header, m.header) || !bytes.Equal(got.Data, inline) {
		failf("the handler of %v got something else", &m.op)
	}
	queue := m.side.active[got.ID]
	i := slices.Index(queue, m)
	if i < 0 {
		failf("%v was handled twice, or after a later one", &m.op)
	}
	for _, earlier := range queue[:i] {
		if !earlier.canceled {
			failf("%v was handled before the earlier %v", &m.op, &earlier.op)
		}
	}
	m.side.active[got.ID], m.handled = queue[i+1:], true
}
