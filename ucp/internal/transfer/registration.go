package transfer

import (
	"fmt"
	"math/rand/v2"
	"sync/atomic"

	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
)

// A sendRegistration lets the peer get a send's buffer. The zero value is none.
type sendRegistration struct {
	lane   *lane.Lane
	handle region.Handle
	owner  *region.Region // referenced, if the key is the region's own
	offset int            // of the buffer, within what the key names
	// A key that outlives the send comes with a validation word; see wire.RendezvousKey.
	validationWord *atomic.Uint64
	validationSlot uint16
	rails          []railHandle
}

func (x *sendRegistration) isValid() bool { return x.lane != nil }

// register makes the buffer readable through l. After an error the send has no registration.
func (s *Send) register(l *lane.Lane) error {
	owner := s.buffer.Region()
	if owner == nil && l.Domain.CachesRegistrations() && !s.buffer.IsOnDevice() {
		owner = s.peer.engine.Lanes.Regions.FindAllocated(s.buffer.Data())
	}
	if !owner.HasReusableReadKey(l.Domain) || !s.useRegionKey(l, owner) {
		handle, err := l.Register(s.buffer.TransportSpan(), uct.RemoteRead)
		if err != nil {
			return err
		}
		s.registration = sendRegistration{lane: l, handle: handle}
	}
	return s.ensureRevocable()
}

// useRegionKey registers the buffer by the key of the region that contains it. It reports false if that is closed.
func (s *Send) useRegionKey(l *lane.Lane, owner *region.Region) bool {
	if !owner.Ref() {
		return false
	}
	offset := int(s.buffer.TransportSpan().Address() - owner.Span().Address())
	s.registration = sendRegistration{lane: l, handle: owner.GetHandle(l.Domain), owner: owner, offset: offset}
	return true
}

// ValidationSlotCount is the number of a worker's validation words.
const ValidationSlotCount = 4096

var errNoValidationSlot = fmt.Errorf("no rendezvous validation slot is available (limit %d)", ValidationSlotCount)

// ensureRevocable adds a validation word to a key that will outlive the send, or else drops the registration.
func (s *Send) ensureRevocable() error {
	x, engine := &s.registration, s.peer.engine
	if x.handle.IsExclusive() || engine.validation.acquire(engine.Lanes.Regions, x) {
		return nil
	}
	s.RevokeKey()
	return errNoValidationSlot
}

// sendRTSWithKey sends the RTS, with a key if the send has a registration.
func (s *Send) sendRTSWithKey() (sent int, err error) {
	x, engine := &s.registration, s.peer.engine
	var header wire.MessageHeader
	if x.isValid() {
		scratch := engine.Lanes.Scratch
		key := wire.RendezvousKey{Lane: uint8(x.lane.Index), Offset: x.offset}
		if x.validationWord != nil {
			key.ValidationKey = engine.validation.keys[x.lane.Domain.Index]
			key.Slot, key.Generation = x.validationSlot, x.validationWord.Load()
		}
		key.Rails = x.appendRailKeys(scratch[len(scratch)/2:][:0]) // clear of the key that is encoded next
		header.Tail = x.handle.Registration.AppendKey(key.Append(scratch[:0]))
	}
	return s.sendRTS(&header, 0)
}

// RevokeKey ends the send's registration, if it has one: a get that has not ended by now will fail.
func (s *Send) RevokeKey() {
	x, engine := &s.registration, s.peer.engine
	if !x.isValid() {
		return
	}
	if x.validationWord != nil {
		x.validationWord.Store(0)
		engine.validation.freeSlots = append(engine.validation.freeSlots, x.validationSlot)
	}
	x.releaseRails(engine)
	x.handle.Release()
	if x.owner != nil {
		x.owner.Unref()
	}
	*x = sendRegistration{}
}

// A validationTable has words that peers can read, each of which validates one send.
type validationTable struct {
	region         *region.Region // allocated at the first need
	words          []atomic.Uint64
	keys           [][]byte // by domain index
	freeSlots      []uint16
	lastGeneration uint64
}

// acquire gives x a word, and reports whether there was one that its lane can read.
func (t *validationTable) acquire(regions *region.Manager, x *sendRegistration) bool {
	if t.region == nil && !t.open(regions) || len(t.freeSlots) == 0 || t.keys[x.lane.Domain.Index] == nil {
		return false
	}
	last := len(t.freeSlots) - 1
	x.validationSlot = t.freeSlots[last]
	t.freeSlots = t.freeSlots[:last]
	t.lastGeneration++
	x.validationWord = &t.words[x.validationSlot]
	x.validationWord.Store(t.lastGeneration)
	return true
}

func (t *validationTable) open(regions *region.Manager) bool {
	words, err := regions.Allocate(validationWordSize*ValidationSlotCount, region.Config{Access: uct.RemoteRead})
	if err != nil {
		return false
	}
	*t = validationTable{region: words, words: memory.AtomicWords(words.Span().Bytes()), keys: make([][]byte, len(regions.Domains)), lastGeneration: rand.Uint64() >> 1}
	for i, d := range regions.Domains {
		if handle := words.GetHandle(d); handle.IsValid() {
			t.keys[i] = handle.Registration.AppendKey(nil)
		}
	}
	for slot := ValidationSlotCount - 1; slot >= 0; slot-- {
		t.freeSlots = append(t.freeSlots, uint16(slot))
	}
	return true
}

const validationWordSize = 8

func (t *validationTable) close() {
	if t.region != nil {
		_ = t.region.Close() // nothing of the application's is in it
	}
}
