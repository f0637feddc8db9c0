package simulation

import (
	"context"
	"errors"
	"slices"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucp/internal/wire"
)

// A message is a tagged or active one. Its tag or header carries its number.
type message struct {
	op
	number  int
	data    []byte
	tag     ucp.Tag
	header  []byte
	receive *receive
	handled bool
}

type receive struct {
	op
	match      ucp.Match
	from       *side // nil for any
	matchOrder int   // when it was posted, or claimed its message
	message    *message
}

const numberShift = 32

func (s *side) newMessage(size int) *message {
	m := &message{number: len(s.messages) + 1}
	m.data, s.messages = getPayload(m.number, size), append(s.messages, m)
	return m
}

func (s *side) sendTagged() {
	if s.floodsLeft == 0 || !s.oneIn(5) {
		s.send(s.pickSize())
		return
	}
	s.floodsLeft--
	for range wire.RTSWindow + pick(s.simulation, 50, 300) { // past the RTS window, or the credit and then that
		s.send(s.random.IntN(200))
	}
}

func (s *side) send(size int) {
	m := s.newMessage(size)
	m.tag, s.tagged = ucp.Tag(m.number<<numberShift|s.random.IntN(8)), append(s.tagged, m)
	b := s.newSource(m.data)
	if !s.oneIn(5) {
		s.ep.StartSend(s.beginOp(&m.op, "send", s, m.checkSent, b), m.tag, b.Buffer)
		return
	}
	s.ep.StartSendSync(s.beginOp(&m.op, "synchronous send", s, m.checkSent, b), m.tag, b.Buffer)
	s.checkAtEnd(func() {
		if m.err == nil && (m.receive == nil || m.receive.started > m.completed) {
			failf("%v completed before a receive had matched it", &m.op)
		}
	})
}

func (m *message) checkSent() {
	if m.expectOutcome(nil); m.err == nil && m.info != (ucp.Info{Tag: m.tag, Length: len(m.data), Endpoint: m.side.ep}) {
		failf("%v reports %+v", &m.op, m.info)
	}
}

func (s *side) newReceive() *receive {
	return &receive{
		match: ucp.Match{Tag: ucp.Tag(s.random.IntN(8)), Ignore: ^pick[ucp.Tag](s.simulation, 7, 3, 4, 1, 0)},
		from:  pick(s.simulation, nil, s),
	}
}

func (r *receive) source() *ucp.Endpoint {
	if r.from == nil {
		return nil
	}
	return r.from.ep
}

func (r *receive) accepts(m *message) bool {
	return (r.match.Tag^m.tag)&^r.match.Ignore == 0 && m.side.peer.node == r.node && (r.from == nil || r.from == m.side.peer)
}

func (s *side) receive() {
	r := s.newReceive()
	request, b := s.beginReceive(r, max(s.pickSize(), s.pickSize()))
	if r.matchOrder, s.receives = r.started, append(s.receives, r); r.from == nil {
		s.worker.StartRecv(request, r.match, b)
	} else {
		s.ep.StartRecv(request, r.match, b)
	}
}

func (n *node) beginReceive(r *receive, size int) (*ucp.Request, ucp.Buffer) {
	b := n.newBuffer(size)
	return n.beginOp(&r.op, "receive", r.from, r.check, b), b.Buffer
}

// identify returns the tagged message that info describes, and that r may have.
func (r *receive) identify(info ucp.Info) *message {
	m := r.node.messages[info.Tag>>numberShift-1]
	if info != (ucp.Info{Tag: m.tag, Length: len(m.data), Endpoint: m.side.peer.ep}) || !r.accepts(m) {
		failf("%+v from %v matched %v, as %+v", r.match, r.source(), &m.op, info)
	}
	if m.receive != nil && m.receive != r {
		failf("%v was matched twice", &m.op)
	}
	return m
}

// check holds whatever the protocol.
func (r *receive) check() {
	if r.message == nil && r.info.Tag != 0 {
		r.message = r.identify(r.info)
	}
	m, b := r.message, r.buffers[0]
	if m == nil {
		if r.expectOutcome(); !b.startsWith(nil) {
			failf("%v matched nothing, and was written to", &r.op)
		}
		return
	}
	m.receive, r.side = r, m.side.peer
	var delivered error
	if len(m.data) > b.Len() {
		delivered = ucp.ErrTruncated
	}
	switch {
	case errors.Is(r.err, delivered):
		if r.info.Length != len(m.data) || !b.startsWith(m.data[:min(len(m.data), b.Len())]) {
			failf("%v got wrong data from %v", &r.op, &m.op)
		}
	case m.canceled && errors.Is(r.err, ucp.ErrWithdrawn):
	default:
		if r.expectOutcome(); len(r.side.allowedErrors()) == 0 {
			failf("%v was dropped by %v, and its endpoint has not failed", &m.op, &r.op)
		}
	}
	if !errors.Is(r.err, delivered) {
		r.node.checkAtEnd(func() {
			if m.err == nil && m.side.mustDeliver() {
				failf("%v completed, and %v failed", &m.op, &r.op)
			}
		})
	}
}

func (s *side) probe() {
	r := s.newReceive()
	r.node = s.node
	if !s.oneIn(4) {
		if info, found, _ := s.worker.TryProbe(r.source(), r.match); found {
			s.claim(r, info)
		}
		return
	}
	s.startBlockingCall(s.pickTimeout(), func(ctx context.Context) {
		if info, err := s.worker.Probe(ctx, r.source(), r.match); err == nil {
			s.claim(r, info)
		}
	})
}

// claim takes the message that a probe has just described, and leaves it to be received later.
func (n *node) claim(r *receive, probed ucp.Info) {
	m := r.identify(probed)
	claim, found, _ := n.worker.TryClaim(r.source(), r.match)
	if !found || claim.Info != probed {
		failf("probed %+v, and claimed %+v", probed, claim.Info)
	}
	n.serial++
	n.recordEvent("claim", m.started)
	r.matchOrder, r.message, m.receive, n.receives = n.serial, m, r, append(n.receives, r)
	n.deferredReceives = append(n.deferredReceives, func() { claim.StartRecv(n.beginReceive(r, n.pickCapacity(m))) })
}

func (n *node) pickCapacity(m *message) int {
	return pick(n.simulation, len(m.data), len(m.data), len(m.data)+1, max(len(m.data)-1, 0), len(m.data)/2)
}

func (n *node) startDeferredReceives() {
	for len(n.deferredReceives) > 0 {
		take := n.deferredReceives[0]
		n.deferredReceives = n.deferredReceives[1:]
		take()
	}
}

func (n *node) receiveAll() {
	for {
		info, found, _ := n.worker.TryProbe(nil, ucp.AnyTag)
		if !found {
			return
		}
		n.claim(&receive{op: op{node: n}, match: ucp.AnyTag}, info)
	}
}

// checkMatching needs no view of the order of arrival: it checks the result against the rules of MPI.
func (sim *simulation) checkMatching() {
	for _, s := range sim.sides {
		for i, m := range s.tagged {
			if m.receive != nil {
				m.checkMessageOrder(s.tagged[:i])
				m.checkReceiveOrder(sim.receives)
			} else if m.err == nil && s.mustDeliver() {
				failf("%v completed, and was never received", &m.op)
			}
		}
	}
}

func (m *message) checkMessageOrder(earlier []*message) {
	r := m.receive
	if i := slices.IndexFunc(earlier, func(e *message) bool {
		if e.receive == nil {
			return !e.canceled && !m.side.peer.closed && r.accepts(e)
		}
		return e.receive.matchOrder > r.matchOrder && r.accepts(e)
	}); i >= 0 {
		failf("%v was matched before the earlier %v, by %v", &m.op, &earlier[i].op, &r.op)
	}
}

func (m *message) checkReceiveOrder(receives []*receive) {
	for _, r := range receives {
		if r.matchOrder >= m.receive.matchOrder {
			return
		}
		later := r.message != nil && r.message.side == m.side && r.message.number > m.number
		waited := r.message == nil && r.canceledAt > m.receive.completed
		if (later || waited) && r.accepts(m) {
			failf("%v skipped the earlier %v, and matched %v", &m.op, &r.op, &m.receive.op)
		}
	}
}
