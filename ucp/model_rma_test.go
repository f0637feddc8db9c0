package ucp

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gocx-project/gocx/uct/ucttest"
)

// To replay a failure: go test ./ucp -run 'TestRMAModel/seed=1234$' -seeds 2000
func TestRMAModel(t *testing.T) {
	for seed := range *modelSeeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			m := newRMAModel(t, seed)
			for range 200 {
				m.step(pick(m.random, m.sides...))
				m.collect()
			}
			m.finish()
		})
	}
}

// An rmaModel has two workers access each other's regions. It puts a fence
// between any two accesses that conflict, so memory must act as if each were done when it was started.
type rmaModel struct {
	model
	random         *rand.Rand
	sides          []*rmaSide
	accesses       []*modelRMAOperation
	noticeReceived map[uint32]bool // by access
}

// An rmaSide is an initiator, and its peer's region: a counter and then slots.
type rmaSide struct {
	ep      *Endpoint
	region  *Region
	keys    []*Key // direct, by messages, and dead
	slots   []*regionSlot
	fences  int
	fetched map[uint64]bool
	// unreported is the refused puts that the next flush or batch of puts is to report.
	unreported []*modelRMAOperation
}

type regionSlot struct {
	offset, size int
	writer       *modelRMAOperation
	content      []byte
	usedBefore   int // the number of the fence that follows its last use
}

type modelKind int

const (
	modelPut modelKind = iota
	modelGet
	modelAtomic
	modelFetch
	modelFlush
)

type modelRMAOperation struct {
	modelOperation
	side    *rmaSide
	kind    modelKind
	batch   bool
	reads   []regionSlot // as they were when the get started
	refused []*modelRMAOperation
}

func newRMAModel(t *testing.T, seed int) *rmaModel {
	random := rand.New(rand.NewPCG(uint64(seed), 1))
	m := &rmaModel{random: random, noticeReceived: map[uint32]bool{}}
	network := newSimTransport("sim", ucttest.NetworkConfig{
		Seed: uint64(seed), Holds: random.IntN(2) == 0, Recalls: random.IntN(2) == 0, LatePuts: random.IntN(4) == 0,
		MaxDelay: pick(random, 1, 3, 8), QueueDepth: pick(random, 1, 4, 64),
		FullRate: pick(random, 0, 0.3), RegisterFailRate: pick(random, 0, 0.3), GetUnsupportedRate: pick(random, 0, 0, 0.05),
	})
	m.fixture = newFixture(t, setup{
		transport:   pick(random, network, network, network, overShm, overCMA),
		protocol:    protocolConfig{threshold: pick(random, "0", "100", "8k", "inf"), scheme: pick(random, "am", "get_zcopy")},
		singleOwner: true,
		configure:   func(c *Config) { c.CacheMaxRegions = pick(random, "0", "3", "100") },
	})
	for _, ep := range []*Endpoint{m.ab, m.ba} {
		s, length := &rmaSide{ep: ep, fetched: map[uint64]bool{}}, 8
		for _, size := range []int{1, 8, 200, 2040, 2100, 5000, 20 << 10, 70 << 10} {
			s.slots = append(s.slots, &regionSlot{offset: length, size: size, content: make([]byte, size)})
			length += size
		}
		s.region = m.newRegion(pick(random, allocated, registered), length, RegionConfig{Access: RemoteAll})
		s.keys = []*Key{m.importKey(ep, s.region), m.importEmulatedKeyOn(ep, s.region), m.importRevokedKey(ep)}
		ep.Worker().SetHandler(noticeID, func(notice *Message) { m.noticeReceived[binary.LittleEndian.Uint32(notice.Header)] = true })
		m.sides = append(m.sides, s)
	}
	return m
}

func (m *rmaModel) newRMAOperation(s *rmaSide, kind modelKind) (*modelRMAOperation, *Request) {
	a := &modelRMAOperation{side: s, kind: kind}
	m.accesses = append(m.accesses, a)
	return a, m.track(&a.modelOperation, m.random.IntN(3) == 0)
}

func (m *rmaModel) key(s *rmaSide) *Key { return pick(m.random, s.keys[0], s.keys[0], s.keys[1]) }

func (m *rmaModel) step(s *rmaSide) {
	switch n := m.random.IntN(100); {
	case n < 30:
		m.transfer(s, pick(m.random, modelPut, modelGet), false)
	case n < 38:
		m.transfer(s, pick(m.random, modelPut, modelGet), true)
	case n < 43:
		_, request := m.newRMAOperation(s, modelAtomic)
		m.key(s).StartApply(request, 0, addOne)
	case n < 48:
		_, request := m.newRMAOperation(s, modelFetch)
		m.key(s).StartFetch(request, 0, addOne)
	case n < 55:
		m.startFlush(s)
	case n < 57:
		a, request := m.newRMAOperation(s, modelPut) // an atomic never uses rendezvous, so only a flush can report it
		s.unreported = append(s.unreported, a)
		s.keys[2].StartApply(request, 0, addOne)
	case n < 64 && len(m.accesses) > 0:
		a := m.accesses[len(m.accesses)-1-m.random.IntN(min(len(m.accesses), 8))]
		if testIsInProgress(&a.request) && !testIsCommitted(&a.request) {
			a.canceled = true
			a.request.Cancel()
		}
	default:
		for range 1 + m.random.IntN(8) {
			s.ep.Worker().Progress()
		}
	}
}

func (m *rmaModel) startFlush(s *rmaSide) {
	a, request := m.newRMAOperation(s, modelFlush)
	a.refused, s.unreported = s.unreported, nil
	pick[flusher](m.random, s.ep, s.ep.Worker()).StartFlush(request)
}

func (m *rmaModel) transfer(s *rmaSide, kind modelKind, batch bool) {
	a, request := m.newRMAOperation(s, kind)
	slots := slices.Clone(s.slots)
	m.random.Shuffle(len(slots), func(i, j int) { slots[i], slots[j] = slots[j], slots[i] })
	if a.batch = batch; batch {
		slots = slots[:m.random.IntN(len(slots))]
	} else {
		slots = slots[:1]
	}
	if slices.ContainsFunc(slots, func(slot *regionSlot) bool { return slot.usedBefore > s.fences }) {
		pick(m.random, s.ep.Fence, s.ep.Worker().Fence)()
		s.fences++
	}
	for i, slot := range slots {
		if slot.usedBefore = s.fences + 1; kind == modelPut {
			slot.writer, slot.content = a, getPayload(8*len(m.accesses)+i, slot.size)
			a.buffer = append(a.buffer, slot.content...)
		} else {
			a.reads, a.buffer = append(a.reads, *slot), append(a.buffer, make([]byte, slot.size)...)
		}
	}
	var pieces []Piece
	rest := a.buffer
	for _, slot := range slots {
		local := rest[:slot.size]
		buffer := pick(m.random, Bytes(local), Bytes(local), Vector(local[:slot.size/3], local[slot.size/3:]))
		pieces, rest = append(pieces, Piece{buffer, m.key(s), slot.offset}), rest[slot.size:]
	}
	switch notice := (&Notice{noticeID, binary.LittleEndian.AppendUint32(nil, uint32(len(m.accesses)-1))}); {
	case batch && kind == modelPut:
		a.refused, s.unreported = s.unreported, nil
		s.ep.StartPutBatch(request, pieces, notice)
	case batch:
		s.ep.StartGetBatch(request, pieces, notice)
	case kind == modelPut:
		pieces[0].Key.StartPut(request, pieces[0].Offset, pieces[0].Local)
	default:
		pieces[0].Key.StartGet(request, pieces[0].Offset, pieces[0].Local)
	}
}

// checkSlot compares unless the last writer was canceled, which leaves the contents undefined.
func (m *rmaModel) checkSlot(s *regionSlot, got []byte) {
	if s.writer == nil || !s.writer.canceled {
		m.requireBytes(got[:s.size], s.content)
	}
}

func (m *rmaModel) finish() {
	for _, s := range m.sides {
		m.startFlush(s)
	}
	m.waitUntil("every access", func() bool { m.collect(); return len(m.active) == 0 })
	m.waitForRMAIdle()
	m.waitUntil("every notice", func() bool {
		return !slices.ContainsFunc(m.accesses, func(a *modelRMAOperation) bool {
			return a.batch && a.err == nil && !m.noticeReceived[uint32(slices.Index(m.accesses, a))]
		})
	})
	for _, s := range m.sides {
		m.checkSide(s)
		m.requireEqual("references", []int{testKeyReferences(s.keys[0]), testKeyReferences(s.keys[1]), testRegionReferences(s.region)}, []int{0, 0, 1})
		for _, key := range s.keys {
			m.requireNoError(key.Close())
		}
		m.requireNoError(s.region.Close())
	}
	if m.network != nil {
		m.requireOnlyCachedRegistrations()
	}
}

func (m *rmaModel) checkSide(s *rmaSide) {
	var minCount, maxCount uint64
	var refused []*modelRMAOperation // that a canceled flush has passed on
	for number, a := range m.accesses {
		if a.side != s {
			continue
		}
		m.checkOperation(&a.modelOperation)
		var expected error
		if a.kind == modelFlush || a.batch && a.kind == modelPut {
			if refused = append(refused, a.refused...); slices.ContainsFunc(refused, func(put *modelRMAOperation) bool { return put.err == nil }) {
				expected = ErrAccess
			}
			if !a.canceled && slices.ContainsFunc(refused, func(put *modelRMAOperation) bool { return put.canceled }) && a.err != nil {
				expected = ErrAccess // it had been sent before it was canceled
			}
			if !a.canceled {
				refused = nil
			}
		}
		if a.canceled {
			expected = ErrCanceled
		}
		if m.requireErrorIs(a.err, expected); a.err != nil && !a.canceled && m.noticeReceived[uint32(number)] {
			m.Fatalf("batch %d was noticed, and failed with %v", number, a.err)
		}
		for got := a.got; a.err == nil && len(a.reads) > 0; a.reads = a.reads[1:] {
			m.checkSlot(&a.reads[0], got)
			got = got[a.reads[0].size:]
		}
		if a.kind == modelAtomic || a.kind == modelFetch {
			if maxCount++; a.err == nil {
				minCount++
			}
		}
		if old := a.request.Fetched(); a.kind == modelFetch && a.err == nil {
			m.requireEqual("fetched twice", s.fetched[old], false)
			s.fetched[old] = true
		}
	}
	for _, slot := range s.slots {
		m.checkSlot(slot, s.region.Bytes()[slot.offset:])
	}
	if count := loadWord(s.region.Bytes(), 0); count < minCount || count > maxCount {
		m.Fatalf("the counter is %d, expected %d to %d", count, minCount, maxCount)
	}
}
