package transfer

import (
	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/pool"
)

// On the message lane, control records go first, and then the rest of a multi-fragment eager
// message. Each class has a queue that keeps its own order, and there is one more for data that
// an RTR has requested. When the lane is short of space, these queues take turns.
const queueCount = int(wire.ClassCount) + 1

// SendQuantum is how much of one endpoint's data is sent before other endpoints have their turn.
const SendQuantum = 256 << 10

func (p *Peer) getQueue(index int) *pool.Queue[*Send] {
	if index == int(wire.ClassCount) {
		return &p.requested
	}
	return &p.classes[index].queue
}

// HasQueued reports whether a send of that class has yet to start.
func (p *Peer) HasQueued(class wire.Class) bool { return !p.classes[class].queue.Empty() }

// IsSendingEager reports whether the fragments of an eager message are being sent.
func (p *Peer) IsSendingEager() bool { return !p.sendingEager.Empty() }

// Start queues the send behind the others of its class, and sends what it can. It must not be called inside a poll.
func (s *Send) Start() {
	p, queue := s.peer, &s.getClass().queue
	s.prefetch()
	isFirst := queue.Empty() && !p.conn.IsBacklogged() && p.conn.IsOpen()
	queue.Push(&s.link)
	if isFirst && s.isReady() {
		s.step()
		if queue.Empty() && p.sendingEager.Empty() {
			return
		}
	}
	if _, drained := p.ProgressSends(); drained && p.conn.IsOpen() {
		p.LeaveBacklog()
	}
}

// Defer queues the send for after the current poll.
func (s *Send) Defer() {
	s.prefetch()
	s.getClass().queue.Push(&s.link)
	s.peer.conn.JoinBacklog()
}

// ProgressSends sends what the lane and the peer's credit allow. It returns how many steps that
// was, and whether nothing is left that waits for the lane. If something is, the connection is in the backlog.
func (p *Peer) ProgressSends() (work int, drained bool) {
	conn := p.conn
	if conn.HasEnded() {
		return 0, false
	}
	if conn.HasQueuedControl() {
		work = conn.ProgressControl()
		if conn.HasQueuedControl() {
			return work, false
		}
	}
	sentLongMessage := false
	for budget := SendQuantum; ; work++ {
		s := p.findNextSend()
		if s == nil {
			return work, !conn.HasQueuedControl()
		}
		sent, full := 0, false
		if budget > 0 {
			sent, full = s.step()
		}
		if full && !conn.IsBacklogged() {
			p.engine.Lanes.Stats.RecordTransfer("the lane was full, with %d in progress to ", conn.PeerName(), conn.ActiveSends(), 0)
		}
		if full || budget <= 0 {
			p.endQuantum(work > 0, sentLongMessage)
			return work, false
		}
		budget -= sent + wire.EagerOverhead
		sentLongMessage = sentLongMessage || s.link.In(&p.requested) && s.getLinkIfLong() != nil
	}
}

func (p *Peer) endQuantum(sentAny, sentLongMessage bool) {
	if sentLongMessage {
		deprioritizeLong(&p.requested, (*Send).getLinkIfLong)
	}
	if sentAny {
		p.firstQueue = (p.firstQueue + 1) % queueCount
	}
	p.conn.JoinBacklog()
}

// Device memory keeps its position, so that one message at a time takes bounce buffers.
func (s *Send) getLinkIfLong() *pool.Link[*Send] {
	if s.end > proto.MaxEager || s.buffer.IsOnDevice() {
		return &s.link
	}
	return nil
}

// deprioritizeLong moves the entries for which getLinkIfLong is not nil to the back of the queue, in their order.
// Long transfers move one after another, so that the first ends soonest. After each
// quantum of one, the short ones that have queued behind it meanwhile go first.
func deprioritizeLong[T any](queue *pool.Queue[T], getLinkIfLong func(T) *pool.Link[T]) {
	var firstMoved *pool.Link[T]
	for entry := range queue.All() {
		link := getLinkIfLong(entry)
		if link == nil {
			continue
		}
		if link == firstMoved {
			return
		}
		link.Remove()
		queue.Push(link)
		if firstMoved == nil {
			firstMoved = link
		}
	}
}

func (p *Peer) findNextSend() *Send {
	switch {
	case p.conn.HasEnded():
		return nil
	case !p.sendingEager.Empty():
		return p.sendingEager.First()
	case p.conn.HasQueuedControl(): // the Cancel of an eager message may be among them
		return nil
	}
	for i := range queueCount {
		if queue := p.getQueue((i + p.firstQueue) % queueCount); !queue.Empty() && queue.First().isReady() {
			return queue.First()
		}
	}
	return nil
}

// LeaveBacklog follows a ProgressSends that has drained the queues.
func (p *Peer) LeaveBacklog() {
	p.firstQueue = 0
	p.conn.LeaveBacklog()
	p.updateFastPaths()
}

// updateFastPaths opens the fast path of each class that has no send waiting for credit or for a device.
func (p *Peer) updateFastPaths() {
	p.conn.DisableFastPaths()
	if !p.conn.CanUseFastPaths() {
		return
	}
	for i := range p.classes {
		if class := &p.classes[i]; class.queue.Empty() {
			p.conn.FastPathLimit[i] = class.fastPathLimit
		}
	}
}

// OnCreditReceived follows the restoring of a class's credit.
func (p *Peer) OnCreditReceived(class wire.Class) {
	if p.HasQueued(class) {
		p.conn.JoinBacklog()
	} else {
		p.engine.Lanes.Sched.CountControlEvent()
	}
}

func (p *Peer) failSends() {
	failAll := func(queue *pool.Queue[*Send]) {
		for !queue.Empty() {
			queue.First().finish(p.conn.Err())
		}
	}
	for _, s := range sortByID(p.outbound) {
		s.finish(p.conn.Err())
	}
	for i := range queueCount {
		failAll(p.getQueue(i))
	}
	failAll(&p.sendingEager)
	p.outbound = nil
}
