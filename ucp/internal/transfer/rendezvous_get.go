package transfer

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucp/internal/staging"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
)

// Protocol proto.RendezvousGet: an RTS with a key, the receiver's gets, one more for the validation word
// if the key has one, then ATS. A receiver that cannot use the key, or measures copying to be faster, sends an RTR.

func (s *Send) startRendezvousGet() (sent int, err error) {
	switch conn := s.peer.conn; {
	case s.registration.isValid() || s.buffer.Len() == 0:
	case s.buffer.IsOnDevice():
		s.registerDevice()
	case s.register(conn.GetLane) == nil:
		s.registerOnRails()
	}
	return s.sendRTSWithKey()
}

// registerDevice leaves the send without a registration if no lane takes the memory, which is then staged.
func (s *Send) registerDevice() {
	if staging.GetPipeline(s.request).Err() != nil {
		return
	}
	memoryType := s.buffer.Span().Type()
	s.peer.conn.SelectLane(func(l *lane.Lane) bool {
		if !canExportDevice(l, memoryType) {
			return false
		}
		err := s.register(l)
		if err != nil {
			l.RecordStagingFallback(err)
		}
		return err == nil
	})
}

// A getState is the receiver's side: it starts a get at each poll, and then reads the validation word.
type getState struct {
	recv         *Recv
	lane         *lane.Lane
	key          lane.RemoteKey
	sourceOffset int
	localHandle  region.Handle
	pending      int
	err          error
	rails        []railKey // by rail index; empty for a single lane

	validationKey    lane.RemoteKey
	validationSlot   int
	generation       uint64
	validationWord   []byte // kept for the next use of the state
	validationHandle region.Handle
	validationRead   bool
}

const (
	// GetQuantum is how much one poll gets from host memory, before it lets short messages through.
	GetQuantum = 1 << 20
	// A device takes this many gets in one poll, since they then share a call of its driver.
	maxDeviceGetsPerPoll = 64
)

// parseKey returns the lane of the key in the RTS if a get through it can write the receive's buffer, and otherwise nil.
func (r *Recv) parseKey(key *wire.RendezvousKey) *lane.Lane {
	lanes, buffer := r.peer.conn.Lanes, r.request.Buffer
	if !r.policy.AllowsGet || !key.Parse(r.GetStoredData()) || int(key.Lane) >= len(lanes) {
		return nil
	}
	l, isRevocable := &lanes[key.Lane], buffer.RevocableRegion() != nil
	if !l.Has(uct.CapGet) || l.RMAErr() != nil {
		return nil
	}
	// A get that nothing can wait for could outlast a put's Cancel, or the closing of its region.
	if isRevocable && !l.Has(uct.CapSyncTransfer) && !l.Has(uct.CapSettle) {
		return nil
	}
	if buffer.IsContiguous() {
		return l
	}
	if !buffer.IsOnDevice() || staging.GetPipeline(r.request).Err() != nil {
		return nil
	}
	// A copy out of a mapping is undone later, when a put's target may no longer be touched.
	if l.AcceptsLocal(buffer.Device()) || l.Has(uct.CapMappable) && len(key.ValidationKey) > 0 && !isRevocable {
		return l
	}
	return nil
}

// tryGet starts to get the data if the RTS has a usable key and the receiver's cost table prefers that.
func (r *Recv) tryGet() bool {
	var key wire.RendezvousKey
	l := r.parseKey(&key)
	if l == nil {
		return false
	}
	isCPUGet := l.Has(uct.CapSyncTransfer) && !l.Has(uct.CapMappable) && !r.request.Buffer.IsOnDevice()
	scheme, timed := r.peer.chooser.Choose(r.peer.engine.Settings.Scheme, r.expected, isCPUGet)
	if timed {
		r.timedScheme, r.startedAt = scheme, sys.Now()
	}
	return scheme == proto.Get && r.startGet(l, &key)
}

func (r *Recv) startGet(l *lane.Lane, key *wire.RendezvousKey) bool {
	engine := r.peer.engine
	g := pool.New(&engine.getStates)
	g.recv, g.lane, g.sourceOffset = r, l, key.Offset
	if g.open(key) != nil {
		g.free()
		return false
	}
	r.get = g
	r.queueGet()
	return true
}

func (r *Recv) queueGet() {
	r.peer.engine.gets.Push(&r.Link)
	r.peer.engine.Lanes.Sched.Defer()
}

func (g *getState) open(key *wire.RendezvousKey) (err error) {
	l, buffer := g.lane, g.recv.request.Buffer
	destination := buffer.TransportSpan().Slice(0, g.recv.expected)
	if g.localHandle, err = l.RegisterLocal(destination, buffer.Region()); err != nil {
		if buffer.IsOnDevice() {
			l.RecordStagingFallback(fmt.Errorf("a receive's buffer could not be registered: %w", err))
		}
		return err
	}
	if g.key, err = l.ImportKey(key.Key); err != nil || len(key.ValidationKey) == 0 {
		return err
	}
	if g.validationWord == nil {
		g.validationWord = make([]byte, validationWordSize)
	}
	g.validationSlot, g.generation = int(key.Slot), key.Generation
	if g.validationHandle, err = l.RegisterLocal(memory.HostSpan(g.validationWord), nil); err != nil {
		return err
	}
	if g.validationKey, err = l.ImportKey(key.ValidationKey); err == nil && len(key.Rails) > 0 {
		g.openRails(key.Rails, destination, buffer.Region())
	}
	return err
}

func (g *getState) free() {
	engine := g.recv.peer.engine
	g.key.Close()
	g.validationKey.Close()
	g.localHandle.Release()
	g.validationHandle.Release()
	g.closeRails()
	*g = getState{validationWord: g.validationWord, rails: g.rails[:0]}
	engine.getStates.Put(g)
}

func (e *Engine) progressGets() (work int) {
	for work < maxDeviceGetsPerPoll && !e.gets.Empty() {
		r := e.gets.First()
		isOnDevice := r.request.Buffer.IsOnDevice()
		if !r.stepGet() {
			break
		}
		work++
		if !isOnDevice {
			break
		}
	}
	return work
}

// stepGet starts the next get of the worker's oldest message, and reports whether its lane had space.
func (r *Recv) stepGet() bool {
	g, gets := r.get, &r.peer.engine.gets
	if r.peer.conn.HasEnded() {
		r.Link.Remove()
		return true
	}
	var length int
	var err error
	readsValidationWord := r.received == r.expected
	if readsValidationWord {
		err = g.validationKey.Remote.Get(memory.HostSpan(g.validationWord), g.validationHandle.Registration, validationWordSize*g.validationSlot, g)
	} else {
		length, err = g.getNextRange()
	}
	if err == uct.ErrFull { //nolint:errorlint // never wrapped
		r.Link.Remove()
		gets.Push(&r.Link) // other peers' lanes may have space
		return false
	}
	g.validationRead = readsValidationWord
	r.received += length
	if r.received == r.expected {
		r.Link.Remove()
	} else if r.getLinkIfLong() != nil {
		deprioritizeLong(gets, (*Recv).getLinkIfLong)
	}
	g.pending++
	if err != uct.ErrPending { //nolint:errorlint // never wrapped
		g.Complete(err)
	}
	return true
}

func (r *Recv) getLinkIfLong() *pool.Link[*Recv] {
	if r.expected-r.received > GetQuantum {
		return &r.Link
	}
	return nil
}

// getNextRange starts a get from the first byte that has none, and returns its length.
func (g *getState) getNextRange() (length int, err error) {
	r, buffer := g.recv, g.recv.request.Buffer
	length = min(r.expected-r.received, buffer.Quantum(GetQuantum), g.lane.Attr.MaxTransfer)
	if err := buffer.BeginAccess(); err != nil {
		r.err = err
		return length, err
	}
	defer buffer.EndAccess()
	if target := buffer.RevocableRegion(); target != nil && g.lane.Has(uct.CapSettle) {
		target.MarkDeviceWrite()
	}
	switch {
	case r.policy.IsVector:
		return r.expected, g.getVector()
	case buffer.IsOnDevice() && g.key.IsMapped():
		return g.copyMappedToDevice(staging.GetPipeline(r.request), r.received, length)
	case len(g.rails) > 0:
		return g.getOnRail(length)
	}
	return length, g.key.Remote.Get(buffer.TransportSpan().Slice(r.received, length), g.localHandle.Registration, g.sourceOffset+r.received, g)
}

// Complete implements uct.Completion.
func (g *getState) Complete(err error) {
	r := g.recv
	g.pending--
	if err != nil && g.err == nil {
		g.err = err
		r.Link.Remove()
	}
	switch {
	case g.pending > 0 || r.Link.Queued():
	case g.validationKey.IsValid() && !g.validationRead && g.err == nil && r.err == nil && !r.peer.conn.HasEnded():
		r.queueGet()
	default:
		r.endGet()
	}
}

// stopGet starts no more gets. The last completion completes the receive.
func (r *Recv) stopGet() {
	r.Link.Remove()
	if r.get.pending == 0 {
		r.endGet()
	} else if r.policy.ConfirmsDelivery { // the initiator may flush next
		r.get.lane.Domain.Synchronize()
	}
}

// isSourceValid reports whether the send was still in progress after its last byte was read. An exclusive key is checked by its transport.
func (g *getState) isSourceValid() bool {
	return !g.validationKey.IsValid() || g.validationRead && g.err == nil && binary.NativeEndian.Uint64(g.validationWord) == g.generation
}

// clearReceived undoes the gets from a buffer that the sender may have reused meanwhile.
func (r *Recv) clearReceived() {
	if buffer := r.request.Buffer; buffer.IsOnDevice() {
		staging.GetPipeline(r.request).Clear(r.received)
	} else if buffer.BeginAccess() == nil {
		_ = memory.Clear(buffer.Data()[:r.received]) // a fault was the get's too
		buffer.EndAccess()
	}
}

func (r *Recv) endGet() {
	conn, l, err := r.peer.conn, r.get.lane, r.get.err
	if !r.get.isSourceValid() {
		r.clearReceived()
		err = cmp.Or(err, region.ErrRevoked)
	}
	r.get.free()
	r.get = nil
	switch {
	case r.lost:
		r.complete(nil)
	case conn.HasEnded() && (err != nil || r.received < r.expected):
		r.complete(conn.Err())
	case err == nil || r.err != nil || errors.Is(err, status.ErrBadAddress):
		r.err = cmp.Or(r.err, err)
		r.peer.engine.Lanes.Stats.Counters.RendezvousGets.IncSingleWriter()
		r.acknowledge()
	case r.policy.IsVector:
		if errors.Is(err, status.ErrUnreachable) {
			l.RecordStagingFallback(err)
		}
		r.rejectVector()
	default:
		// The sender knows best why: it will send the data, or cancel, or is gone.
		if errors.Is(err, status.ErrUnsupported) {
			l.DisableRMA(err)
		} else if errors.Is(err, status.ErrUnreachable) {
			l.RecordStagingFallback(err)
		}
		r.timedScheme = proto.Auto
		r.sendRTR()
	}
}
