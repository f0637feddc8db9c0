package transfer

import (
	"slices"

	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
)

// Rendezvous by get over several rails: the RTS has a key for each rail, and each
// chunk is a get. One validation word covers them all.

// A railHandle is the sender's registration with an extra rail.
type railHandle struct {
	index  uint8
	handle region.Handle
}

func (r *rail) canGet() bool { return r.err == nil && r.lane.Has(uct.CapGet) }

// registerOnRails leaves out a rail that cannot take the memory.
func (s *Send) registerOnRails() {
	p, x := s.peer, &s.registration
	if len(p.rails.rails) == 0 || x.lane != p.conn.MessageLane() || x.validationWord == nil || s.buffer.Len() < MinMultiRailLength {
		return
	}
	x.rails, _ = p.engine.railHandles.Get()
	for _, r := range p.rails.rails[1:] {
		if !r.canGet() {
			continue
		}
		handle := x.owner.GetHandle(r.lane.Domain)
		if x.owner == nil {
			handle, _ = r.lane.Register(s.buffer.TransportSpan(), uct.RemoteRead)
		}
		if handle.IsValid() {
			x.rails = append(x.rails, railHandle{uint8(r.index), handle})
		}
	}
}

func (x *sendRegistration) appendRailKeys(b []byte) []byte {
	for _, r := range x.rails {
		b = wire.AppendRailKey(b, r.index, r.handle.Registration)
	}
	return b
}

func (x *sendRegistration) releaseRails(engine *Engine) {
	if x.rails == nil {
		return
	}
	for i := range x.rails {
		x.rails[i].handle.Release()
	}
	engine.railHandles.Put(x.rails[:0])
}

// A railKey is the receiver's means of getting a message through an extra rail. The zero value is none.
type railKey struct {
	remote      uct.Remote
	localHandle region.Handle
}

// openRails leaves out a rail that cannot open its key or take the destination.
func (g *getState) openRails(keys []byte, destination memory.Span, owner *region.Region) {
	rails := g.recv.peer.rails.rails
	g.rails = slices.Grow(g.rails, len(rails))[:len(rails)]
	for index, key := range wire.RailKeys(keys) {
		if index == 0 || index >= len(rails) || g.rails[index].remote != nil || !rails[index].canGet() {
			continue
		}
		l := rails[index].lane
		handle, err := l.RegisterLocal(destination, owner)
		if err != nil {
			continue
		}
		if remote, err := l.Endpoint.Import(key); err == nil {
			g.rails[index] = railKey{remote, handle}
		} else {
			handle.Release()
		}
	}
}

func (g *getState) closeRails() {
	for i := range g.rails {
		if key := &g.rails[i]; key.remote != nil {
			_ = key.remote.Close() // nothing is pending, so an error loses nothing
			key.localHandle.Release()
		}
	}
	clear(g.rails)
}

// canUseRail lets one get exceed the window. RailRTRs refill that as soon as a chunk
// arrives, and would otherwise keep out every get for as long as the peer sends.
func (g *getState) canUseRail(r *rail) bool {
	hasKey := r.index == 0 || g.rails[r.index].remote != nil
	return hasKey && (r.hasWindowSpace() || r.pendingGets == 0)
}

// getOnRail starts a get of at most maxLength bytes on the rail that the scheduler selects, and returns its length.
func (g *getState) getOnRail(maxLength int) (length int, err error) {
	recv := g.recv
	r := recv.peer.rails.selectRail(g.canUseRail)
	if r == nil {
		return 0, uct.ErrFull
	}
	key := g.rails[r.index]
	if r.index == 0 {
		key = railKey{g.key.Remote, g.localHandle}
	}
	c := r.newChunk(recv, recv.received)
	length = min(c.end-c.offset, maxLength, r.lane.Attr.MaxTransfer)
	c.end = c.offset + length
	r.beginChunk(c)
	r.pendingGets++
	destination := recv.request.Buffer.TransportSpan().Slice(c.offset, length)
	err = key.remote.Get(destination, key.localHandle.Registration, g.sourceOffset+c.offset, c)
	if err != uct.ErrPending { //nolint:errorlint // never wrapped
		c.endGet(err)
	}
	return length, err
}

func (c *recvChunk) endGet(err error) {
	c.rail.pendingGets--
	if err != nil {
		c.free()
		return
	}
	c.rail.receivedBytes += c.end - c.offset
	c.rail.endChunk(c)
}

// Complete implements uct.Completion, for a chunk that is a get.
func (c *recvChunk) Complete(err error) {
	p, g := c.recv.peer, c.recv.get
	c.endGet(err)
	g.Complete(err)
	p.requestChunks() // the window is shared
}
