package simulation

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/gocx-project/gocx/ucp"
)

// An rmaState puts a fence between any two of its accesses that conflict, so its
// regions must act as if each access were done when it was started.
type rmaState struct {
	targets []*target // the last is open
	flushes []*op     // and whatever else reports a refused put
	fences  int
}

// A target is a region of the peer's that one side uses: a counter, and then slots.
type target struct {
	region     *ucp.Region
	key        *ucp.Key // nil if the endpoint had ended
	memory     []byte   // once the region is closed, a copy of what it held then
	registered bool
	revoked    bool
	slots      []*regionSlot
	adds       []*atomicAdd
	fetched    map[uint64]bool
}

type regionSlot struct {
	offset     int
	data       []byte
	writer     *op
	usedBefore int // the number of the fence that follows its last use
}

type atomicAdd struct {
	op
	fences int // before it
}

// A batch may have a notice, whose header carries its number.
type batch struct {
	op
	onNotice func()
	noticed  bool
}

func (s *side) newTarget() {
	t, length := &target{registered: !s.oneIn(3), fetched: map[uint64]bool{}}, 8
	for _, size := range []int{1, 8, 200, 2040, 2100, 5000, s.pickSize(), pick(s.simulation, s.sizes...)} {
		t.slots, length = append(t.slots, &regionSlot{offset: length, data: zeros[:size]}), length+size
	}
	open := func(config ucp.RegionConfig) (*ucp.Region, error) {
		if t.registered {
			return s.peer.context.Register(ucp.Bytes(s.allocate(length)), config)
		}
		return s.peer.context.Allocate(length, config)
	}
	var err error
	onDevice := s.transport == simRDMA && t.registered && s.oneIn(2)
	if t.region, err = open(ucp.RegionConfig{Access: ucp.RemoteAll, DeviceAtomics: onDevice}); errors.Is(err, ucp.ErrUnsupported) {
		t.region, err = open(ucp.RegionConfig{Access: ucp.RemoteAll})
	}
	must(err)
	if t.key, err = s.ep.Import(t.region.Key()); err != nil && !isAny(err, s.allowedErrors()) {
		must(err)
	}
	t.memory, s.targets = t.region.Bytes(), append(s.targets, t)
}

var zeros = make([]byte, len(randomBytes))

// pickTarget returns the open region, or at times the one before; or nil if there is no key for it.
func (s *side) pickTarget() *target {
	if len(s.targets) == 0 {
		s.newTarget()
	}
	if t := s.targets[max(len(s.targets)-pick(s.simulation, 1, 1, 1, 1, 1, 2), 0)]; t.key != nil {
		return t
	}
	return nil
}

// replaceRegion closes a region of this side's while the peer uses it.
func (s *side) replaceRegion() {
	if user := s.peer; len(user.targets) > 0 && !user.isBlocked() {
		s.recordEvent("close region", s.id)
		s.closeTargetRegion(user.targets[len(user.targets)-1])
		user.newTarget()
	}
}

func (sim *simulation) closeTargetRegion(t *target) {
	if t.revoked {
		return
	}
	memory := t.memory
	if t.revoked, t.memory = true, slices.Clone(memory); bytes.IndexByte(memory[8:], poison) >= 0 {
		failf("a put delivered bytes from memory that had been returned to its owner")
	}
	if must(t.region.Close()); t.registered {
		t.memory = slices.Clone(memory) // an adapter finishes the atomic that it has begun
		sim.poisonMemory(memory)
	}
}

func (t *target) counter() uint64 { return binary.NativeEndian.Uint64(t.memory) }

// expectRMAOutcome is expect for an operation that any of the sides' closed regions may fail.
func (o *op) expectRMAOutcome(sides ...*side) {
	outcomes := []error{nil}
	for _, s := range sides {
		if len(s.targets) > 1 {
			outcomes = append(outcomes, ucp.ErrAccess)
		}
		if o.err != nil {
			outcomes = append(outcomes, s.allowedErrors()...)
		}
		if s.peer.closed { // a direct lane can end before the FIN is read
			outcomes = append(outcomes, ucp.ErrPeerLost)
		}
	}
	o.expectOutcome(outcomes...)
}

func (s *side) fence() {
	s.recordEvent("fence", s.id)
	pick(s.simulation, s.ep.Fence, s.worker.Fence)()
	s.fences++
}

// startRMA starts a put or get, alone or in a batch.
func (s *side) startRMA() {
	t := s.pickTarget()
	if t == nil {
		return
	}
	slots, batched := slices.Clone(t.slots), s.oneIn(4)
	s.random.Shuffle(len(slots), func(i, j int) { slots[i], slots[j] = slots[j], slots[i] })
	if slots = slots[:1]; batched {
		slots = slots[:s.random.IntN(cap(slots)/2)]
	}
	if slices.ContainsFunc(slots, func(slot *regionSlot) bool { return slot.usedBefore > s.fences }) {
		s.fence()
	}
	for _, slot := range slots {
		slot.usedBefore = s.fences + 1
	}
	pick(s.simulation, s.put, s.get)(t, slots, batched)
}

func (s *side) put(t *target, slots []*regionSlot, batched bool) {
	b := &batch{}
	var buffers []*buffer
	for i, slot := range slots {
		slot.writer, slot.data = &b.op, getPayload(8*s.serial+i, len(slot.data))
		buffers = append(buffers, s.newSource(slot.data))
	}
	request := s.beginOp(&b.op, "put", s, func() {
		if b.expectRMAOutcome(s); batched && b.err == nil {
			s.checkRemoteCompletion(&b.op)
		}
	}, buffers...)
	if !batched {
		t.key.StartPut(request, slots[0].offset, buffers[0].Buffer)
		return
	}
	b.onNotice, s.flushes = func() { s.checkRemoteCompletion(&b.op) }, append(s.flushes, &b.op)
	s.ep.StartPutBatch(request, t.pieces(slots, buffers), s.newNotice(b))
}

func (s *side) get(t *target, slots []*regionSlot, batched bool) {
	b := &batch{}
	var buffers []*buffer
	var slotsAtStart []regionSlot
	for _, slot := range slots {
		buffers, slotsAtStart = append(buffers, s.newBuffer(len(slot.data))), append(slotsAtStart, *slot)
	}
	request := s.beginOp(&b.op, "get", s, func() {
		b.expectRMAOutcome(s)
		for i, slot := range slotsAtStart {
			if b.err == nil && !buffers[i].startsWith(slot.data) {
				s.checkAtEnd(func() {
					if slot.writer == nil || slot.writer.err == nil {
						failf("%v got other data than that of %v", &b.op, slot.writer)
					}
				})
			}
		}
	}, buffers...)
	if !batched {
		t.key.StartGet(request, slots[0].offset, buffers[0].Buffer)
		return
	}
	b.onNotice = func() {}
	s.ep.StartGetBatch(request, t.pieces(slots, buffers), s.newNotice(b))
}

func (t *target) pieces(slots []*regionSlot, buffers []*buffer) (pieces []ucp.Piece) {
	for i, slot := range slots {
		pieces = append(pieces, ucp.Piece{Local: buffers[i].Buffer, Key: t.key, Offset: slot.offset})
	}
	return pieces
}

func (s *side) newNotice(b *batch) *ucp.Notice {
	if s.oneIn(3) {
		return nil
	}
	s.batches = append(s.batches, b)
	s.checkAtEnd(func() {
		if b.err == nil && !b.noticed && s.mustDeliver() || b.noticed && errors.Is(b.err, ucp.ErrAccess) && !b.canceled {
			failf("%v delivered its notice: %v", &b.op, b.noticed)
		}
	})
	return &ucp.Notice{ID: noticeHandler, Header: encodeNumber(len(s.batches)-1, nil)}
}

func (n *node) onNotice(m *ucp.Message) {
	b := n.batches[decodeNumber(m.Header)]
	if n.recordEvent("noticed", b.started); b.noticed {
		failf("%v delivered its notice twice", &b.op)
	}
	b.noticed = true
	b.onNotice()
}

func (s *side) startAtomic() {
	t := s.pickTarget()
	if t == nil {
		return
	}
	if s.oneIn(4) {
		s.fence()
	}
	a, one := &atomicAdd{fences: s.fences}, ucp.Atomic{Op: ucp.Add, Width: 8, Operand: 1}
	earlier := t.adds
	if t.adds = append(t.adds, a); s.oneIn(2) {
		t.key.StartApply(s.beginOp(&a.op, "add", s, func() { a.expectAtomic() }), 0, one)
		return
	}
	t.key.StartFetch(s.beginOp(&a.op, "fetch and add", s, func() {
		if a.expectAtomic(); a.err != nil {
			return
		}
		old := a.request.Fetched()
		if t.fetched[old] || old >= uint64(len(t.adds)) {
			failf("%v fetched %d, which another has, or %d additions cannot reach", &a.op, old, len(t.adds))
		}
		t.fetched[old] = true
		s.checkAtEnd(func() {
			if minCount := countSucceeded(earlier, func(e *atomicAdd) bool { return e.fences < a.fences }); old < minCount {
				failf("%v fetched %d, behind a fence that follows %d additions", &a.op, old, minCount)
			}
		})
	}), 0, one)
}

// expectAtomic allows for a key that needs an adapter which has stopped working.
func (a *atomicAdd) expectAtomic() {
	if !errors.Is(a.err, ucp.ErrUnsupported) || a.side.transport != simRDMA {
		a.expectRMAOutcome(a.side)
	}
}

func countSucceeded(adds []*atomicAdd, counts func(*atomicAdd) bool) (count uint64) {
	for _, a := range adds {
		if a.err == nil && counts(a) {
			count++
		}
	}
	return count
}

func (s *side) flush() {
	o, sides, scope := &op{}, []*side{s}, s
	start := s.ep.StartFlush
	if s.oneIn(3) {
		sides, scope, start = s.localSides, nil, s.worker.StartFlush
	}
	for _, covered := range sides {
		covered.flushes = append(covered.flushes, o)
	}
	start(s.beginOp(o, "flush", scope, func() {
		o.expectRMAOutcome(sides...)
		for _, covered := range sides {
			if o.err == nil && (scope != nil || !covered.closed) {
				covered.checkRemoteCompletion(o)
			}
		}
	}))
}

// checkRemoteCompletion requires that the puts and additions that flush covers are visible in the regions now.
func (s *side) checkRemoteCompletion(flush *op) {
	// A refusal or a failure is reported once, by the first flush behind it.
	reportedAfter := func(started int) bool {
		return slices.ContainsFunc(s.flushes, func(f *op) bool {
			return f.started > started && f.started < flush.started && f.err != nil && (!errors.Is(f.err, ucp.ErrCanceled) || errors.Is(f.err, ucp.ErrAccess) || errors.Is(f.err, ucp.ErrPeerLost) || s.broken)
		})
	}
	for _, t := range s.targets {
		for _, slot := range t.slots {
			if put := slot.writer; put != nil && put.started <= flush.started && !bytes.HasPrefix(t.memory[slot.offset:], slot.data) {
				s.checkAtEnd(func() {
					if (put.err == nil || put == flush) && !reportedAfter(put.started) {
						failf("%v had not taken effect at the end of %v", put, flush)
					}
				})
			}
		}
		count := t.counter()
		s.checkAtEnd(func() {
			minCount := countSucceeded(t.adds, func(a *atomicAdd) bool { return a.started < flush.started && !reportedAfter(a.started) })
			if count < minCount || count > uint64(len(t.adds)) {
				failf("the counter was %d at the end of %v, after %d additions and of %d in all", count, flush, minCount, len(t.adds))
			}
		})
	}
}
