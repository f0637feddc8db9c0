package tag

import (
	"encoding/binary"

	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/transfer"
	"github.com/gocx-project/gocx/ucp/internal/wire"
)

// PeekPosted returns the oldest receive if it accepts the message, and if finding that out costs nothing; else nil.
func (e *Engine) PeekPosted(tag, source uint64) *request.Request {
	if next := e.posted.Next(); next != nil && next.Matches(tag, source) {
		return next.Value
	}
	return nil
}

// PopPosted removes the receive that PeekPosted has just returned.
func (e *Engine) PopPosted(r *request.Request) {
	e.posted.Pop(&r.Match)
	r.ConnLink.Remove()
}

// HasPosted reports whether any receive waits.
func (e *Engine) HasPosted() bool { return !e.posted.Empty() }

// takePosted returns the oldest receive that accepts a message, or nil.
func (e *Engine) takePosted(tag, source uint64) *request.Request {
	if r := e.PeekPosted(tag, source); r != nil {
		e.PopPosted(r)
		return r
	}
	if e.posted.Empty() {
		return nil
	}
	receive := e.posted.Take(tag, source)
	if receive == nil {
		return nil
	}
	receive.Value.ConnLink.Remove()
	return receive.Value
}

// YieldsBatches reports whether the peer's batch should end after each message, while other peers are active.
func (p *Peer) YieldsBatches() bool { return p.yieldsBatches }

// OnEager takes an Eager record. It reports whether the batch should end, because the oldest
// receive waits for another active peer: reading on here would run ever further ahead of it.
func (p *Peer) OnEager(tag uint64, data []byte) (yields bool, err error) {
	e := p.engine
	yields = e.PeekPosted(tag, p.conn.ID) == nil && e.transfers.Lanes.Sched.Loop().HasMultipleActive()
	if yields && e.posted.Next() != nil {
		p.yieldsBatches = true
	}
	if r := e.takePosted(tag, p.conn.ID); r != nil {
		p.DeliverEager(r, tag, data)
		return yields, nil
	}
	if err := p.checkEagerCredit(len(data)); err != nil {
		return false, err
	}
	if p.conn.IsClosedLocally() {
		p.releaseEager(len(data))
		return yields, nil
	}
	message := p.transfers.NewAssembledRecv(wire.ClassTag, tag, data)
	message.Hold(p)
	return yields, p.addUnexpected(message)
}

// DeliverEager completes a receive, whatever its buffer and whoever waits, with the data of an Eager record.
func (p *Peer) DeliverEager(r *request.Request, tag uint64, data []byte) {
	p.engine.transfers.Requests.CompleteReceive(r, request.Info{Tag: tag, Length: len(data), Conn: p.conn}, r.Buffer.Unpack(0, data))
	p.releaseEager(len(data))
}

// Accept implements transfer.Receiver.
func (p *Peer) Accept(message *transfer.Recv, classHeader []byte) error {
	message.Hold(p)
	if len(classHeader) > 0 {
		message.SyncID = binary.LittleEndian.Uint64(classHeader)
	}
	if r := p.engine.takePosted(message.Label(), p.conn.ID); r != nil {
		if message.IsRendezvous() {
			p.releaseRTS(1)
		}
		p.deliver(message, r)
		return nil
	}
	if !message.IsRendezvous() {
		if err := p.checkEagerCredit(message.Len()); err != nil {
			return err
		}
		message.ReserveData()
	}
	err := p.addUnexpected(message)
	if err == nil && message.IsRendezvous() && p.conn.IsClosedLocally() {
		message.Discard()
	}
	return err
}

func (p *Peer) deliver(message *transfer.Recv, r *request.Request) {
	if message.IsRendezvous() { // an eager message is counted with its credit
		p.conn.Stats.CountReceive(message.Len())
	}
	message.Deliver(r, nil)
}

func getHolder(message *transfer.Recv) *Peer { return message.Holder().(*Peer) }

func (p *Peer) addUnexpected(message *transfer.Recv) error {
	p.engine.unexpected.Push(&message.Match)
	p.unexpected.Push(&message.Link)
	p.unexpectedCount++
	p.engine.transfers.Lanes.Stats.Counters.UnexpectedMessages.IncSingleWriter()
	if message.IsRendezvous() {
		return p.chargeHeaderBudget()
	}
	p.unexpectedBytes += wire.GetEagerCost(message.Len())
	return nil
}

func (p *Peer) removeUnexpected(message *transfer.Recv) {
	p.engine.unexpected.Remove(&message.Match)
	message.Link.Remove()
	p.unexpectedCount--
	if message.IsRendezvous() {
		p.refundHeaderBudget()
	} else {
		p.unexpectedBytes -= wire.GetEagerCost(message.Len())
	}
}

// OnAssembled implements transfer.Holder.
func (p *Peer) OnAssembled(message *transfer.Recv) {
	if p.conn.IsClosedLocally() && message.ClaimID() == 0 {
		message.Discard()
	}
}

// OnFree implements transfer.Holder.
func (p *Peer) OnFree(message *transfer.Recv) {
	if message.Link.In(&p.unexpected) {
		p.removeUnexpected(message)
	}
	if !message.IsRendezvous() {
		p.releaseEager(message.Len())
	}
}

// OnCancel takes a Cancel record that names no message in transfer. Few synchronous eager messages are canceled, so their IDs have no index.
func (p *Peer) OnCancel(id uint64) {
	if id == 0 {
		return
	}
	for message := range p.unexpected.All() {
		if message.SyncID == id {
			message.Free()
			return
		}
	}
}
