package transfer

import (
	"cmp"

	"github.com/gocx-project/gocx/ucp/internal/staging"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
)

// Protocol proto.RendezvousMap: rendezvous by get, with the key of the allocated region that contains
// the buffer. The receiver keeps the region mapped, so its get is one plain copy.

func (s *Send) startRendezvousMap() (sent int, err error) {
	if !s.registration.isValid() && s.buffer.Len() > 0 {
		if owner := s.peer.findMappableRegion(s.buffer); owner != nil && s.useRegionKey(s.peer.conn.MapLane, owner) {
			_ = s.ensureRevocable() // without a key the receiver sends an RTR
		}
	}
	return s.sendRTSWithKey()
}

// copyMappedToDevice has the device copy up to length bytes out of the sender's region, and returns how many.
func (g *getState) copyMappedToDevice(pipeline *staging.Pipeline, offset, length int) (started int, err error) {
	source := g.key.Remote
	if err := cmp.Or(source.Err(), uct.CheckAccess(uct.RemoteRead, uct.RemoteRead, len(source.Mapped()), g.sourceOffset+offset, length)); err != nil {
		return length, err
	}
	span := g.lane.PinMapping(&g.key, g.recv.request.Buffer.Device())
	if span.Type() != memory.Pinned {
		length = min(length, staging.MaxUnpinnedCopy)
	}
	return length, pipeline.CopyFrom(span.Slice(g.sourceOffset+offset, length), offset, g)
}
