package transfer

import (
	"errors"
	"fmt"

	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// Protocol proto.RendezvousVector: an RTS with a key and a class header of segments, one vector get, then ATS.
// The buffers on both sides are the device memory that the segments lie in. There is no RTR: a
// send whose segments cannot be read fails with ErrVectorUnreachable, and its class sends them otherwise.

// ErrVectorUnreachable is the error of a vector whose receiver could not read it.
var ErrVectorUnreachable = fmt.Errorf("%w: the target cannot get the segments from this side's memory", status.ErrUnreachable)

// SelectVectorLane returns the lane through which the peer could get segments of that type of memory, or nil.
func (p *Peer) SelectVectorLane(memoryType memory.Type) *lane.Lane {
	if p.engine.Settings.Scheme == proto.Copy {
		return nil
	}
	// A cached registration cannot be revoked, and clearing the segments after a failed validation would cost what the vector saves.
	return p.conn.SelectLane(func(l *lane.Lane) bool {
		return l.Has(uct.CapVectorGet) && !l.Domain.CachesRegistrations() && canExportDevice(l, memoryType)
	})
}

func (s *Send) startRendezvousVector() (sent int, err error) {
	if !s.registration.isValid() {
		l := s.peer.SelectVectorLane(s.buffer.Span().Type())
		if l == nil {
			return 0, ErrVectorUnreachable
		}
		if err := s.register(l); err != nil {
			l.RecordStagingFallback(err)
			return 0, ErrVectorUnreachable
		}
	}
	return s.sendRTSWithKey()
}

func (r *Recv) startVectorGet() {
	var key wire.RendezvousKey
	l := r.parseKey(&key)
	if l == nil || !l.Has(uct.CapVectorGet) || !r.request.Buffer.IsOnDevice() || len(key.ValidationKey) > 0 || !r.startGet(l, &key) {
		r.rejectVector()
	}
}

var errNoVectorRemote = errors.New("the transport's capabilities promise a uct.VectorRemote, which its key does not implement")

func (g *getState) getVector() error {
	r, engine := g.recv, g.recv.peer.engine
	source, isVector := g.key.Remote.(uct.VectorRemote)
	if !isVector {
		return errNoVectorRemote
	}
	engine.segments = wire.ParseSegments(engine.segments[:0], r.GetStoredHeader())
	return source.GetVector(r.request.Buffer.TransportSpan(), engine.segments, g)
}

func (r *Recv) rejectVector() {
	r.peer.conn.SendControl(wire.ATS, r.id, wire.StatusUnreachable)
	r.complete(ErrVectorUnreachable)
}
