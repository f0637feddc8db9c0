package transfer

import (
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/uct"
)

// A sendChunk is a range of a message that a RailRTR has requested on one rail.
type sendChunk struct {
	link        pool.Link[*sendChunk]
	rail        *rail
	send        *Send
	serial      uint64
	offset, end int
	pending     int // operations that the rail's transport has not completed
}

// OnRailRTR takes a RailRTR record.
func (p *Peer) OnRailRTR(id uint64, payload wire.ControlPayload) error {
	offset, length, serial := payload.First, payload.Second, payload.Third
	index := int(uint8(serial))
	if index >= len(p.rails.rails) {
		return newRailIndexError(uint64(index))
	}
	s, r := p.outbound[id], p.rails.rails[index]
	if s == nil || r.err != nil { // canceled, or the peer will hear of the rail and request the chunk again
		return nil
	}
	// The queue may exceed the window: the chunks of a message that its receiver gave up may still be in it.
	size := uint64(s.buffer.Len())
	if !s.acceptsRTR() || s.buffer.IsSequential() || length == 0 || offset > size || length > size-offset || r.queuedCount >= wire.RMAWindow {
		return wire.NewProtocolError("invalid RTR: message_id=%d offset=%d length=%d", id, offset, length)
	}
	s.RevokeKey()
	c := pool.New(&p.engine.sendChunks)
	*c = sendChunk{rail: r, send: s, serial: serial, offset: int(offset), end: int(offset + length)}
	c.link.Value = c
	r.queued.Push(&c.link)
	r.queuedCount++
	s.queuedChunks++
	p.scheduleRails()
	return nil
}

func (p *Peer) scheduleRails() {
	if !p.rails.link.Queued() && !p.conn.HasEnded() {
		p.engine.railPeers.Push(&p.rails.link)
		p.engine.Lanes.Sched.Defer()
	}
}

// progressRails sends the queued chunks, closes the rails that have failed, and returns how many steps that was.
func (p *Peer) progressRails() (work int) {
	hasQueued := false
	for _, r := range p.rails.rails {
		if r.err != nil && !r.lane.IsClosed() {
			r.close()
			work++
		}
		for budget := SendQuantum; budget > 0 && !r.queued.Empty() && !p.conn.HasEnded(); work++ {
			sent, full := r.queued.First().step()
			if full {
				break
			}
			budget -= sent
		}
		hasQueued = hasQueued || !r.queued.Empty()
	}
	if !hasQueued {
		p.rails.link.Remove()
	}
	return work
}

func (r *rail) close() {
	for c := range r.queued.All() {
		c.dequeue()
	}
	_ = r.lane.Close() // it has failed already
}

func (c *sendChunk) step() (sent int, full bool) {
	s := c.send
	sent, err := s.sendRange(c.rail.lane, wire.RailData, c.serial, c.offset, c.end, c)
	switch err {
	case uct.ErrFull: //nolint:errorlint // never wrapped
		return 0, true
	case uct.ErrPending: //nolint:errorlint // never wrapped
		c.pending++
		s.pendingOnRails++
	case nil:
	default:
		s.abort(wire.StatusFaulted, err)
		return sent, false
	}
	c.offset += sent
	if c.offset == c.end {
		c.dequeue()
	}
	return sent, false
}

func (c *sendChunk) dequeue() {
	c.link.Remove()
	c.rail.queuedCount--
	c.send.queuedChunks--
	if c.pending == 0 {
		c.free()
	} else {
		c.rail.inFlight.Push(&c.link)
	}
}

func (c *sendChunk) free() {
	engine := c.rail.peer.engine
	c.link.Remove()
	*c = sendChunk{}
	engine.sendChunks.Put(c)
}

// Complete implements uct.Completion. A failure is the rail's, which reports it by itself.
func (c *sendChunk) Complete(error) {
	s := c.send
	c.pending--
	if c.pending == 0 && c.link.In(&c.rail.inFlight) {
		c.free()
	}
	s.pendingOnRails--
	if s.finished {
		s.finish(nil)
	}
}

// dropChunks sends no more of the message, and takes its memory back from the
// rails that can give it: a stalled one would keep it until it is found dead.
func (s *Send) dropChunks() {
	for _, r := range s.peer.rails.rails {
		for c := range r.queued.All() {
			if c.send == s {
				c.dequeue()
			}
		}
		for c := range r.inFlight.All() {
			if c.send == s && r.lane.Has(uct.CapRecall) && r.lane.Endpoint.Recall(c) {
				s.pendingOnRails -= c.pending
				c.free()
			}
		}
	}
}
