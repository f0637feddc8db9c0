package cudaipc

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/internal/direct"
)

// A regionInfo describes a region to peers, in its owner's addresses.
type regionInfo struct {
	export                  exportInfo
	address, length, access uint64
}

func (r *regionInfo) isWithinExport() bool {
	offset := r.address - r.export.base
	return r.length == 0 || offset < r.export.size && r.length <= r.export.size-offset && r.length <= math.MaxInt
}

type regionSlot struct {
	generation uint64 // atomic and random; zero while info is invalid
	// localCopies counts the copies of the owner's own process, which have no mapping to keep the memory alive.
	localCopies atomic.Int64
	info        regionInfo
}

func (s *regionSlot) acquire() *regionSlot {
	s.localCopies.Add(1)
	return s
}

func (s *regionSlot) Release() { s.localCopies.Add(-1) }

const (
	maxRegions = 16 << 10
	// A key is a slot's index and its generation.
	keySize = 4 + 8
)

// regionSlots is the shared memory in which a domain describes its regions.
type regionSlots [maxRegions]regionSlot

// A key names a region of a table.
type key struct {
	index      uint32
	generation uint64
}

func (k key) append(b []byte) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint32(b, k.index), k.generation)
}

func parseKey(b []byte) (k key, err error) {
	if len(b) == keySize {
		k = key{binary.LittleEndian.Uint32(b), binary.LittleEndian.Uint64(b[4:])}
	}
	if k.index >= maxRegions || k.generation == 0 {
		return key{}, direct.ErrBadKey
	}
	return k, nil
}

func (s *regionSlots) isValid(k key) bool {
	return atomic.LoadUint64(&s[k.index].generation) == k.generation
}

// read copies a region's description, which its owner may be replacing.
func (s *regionSlots) read(k key) (regionInfo, error) {
	if s.isValid(k) {
		var fence direct.Fence
		info := s[k.index].info
		fence.Loads()
		if s.isValid(k) && info.isWithinExport() {
			return info, nil
		}
	}
	return regionInfo{}, direct.ErrRevoked
}

// A regionTable is the owner's side of the slots. Its pages take memory only once they are used.
type regionTable struct {
	slots *regionSlots
	fd    int

	mu        sync.Mutex
	slotsUsed uint32
	free      []*region
}

func (t *regionTable) create() (err error) {
	t.slots, t.fd, err = createShared[regionSlots]("gocx-cuda-regions")
	return err
}

func (t *regionTable) close() error { return errors.Join(unmapShared(t.slots), unix.Close(t.fd)) }

// add publishes a region. On success, the region releases exported, which is nil for an empty span.
func (t *regionTable) add(span memory.Span, info *regionInfo, exported *export) (uct.Region, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var r *region
	switch last := len(t.free) - 1; {
	case last >= 0:
		r, t.free = t.free[last], t.free[:last]
	case t.slotsUsed == maxRegions:
		return nil, fmt.Errorf("%w: %d regions of GPU memory are open; close some, or register whole pools", status.ErrLimit, maxRegions)
	default:
		r = &region{table: t, key: key{index: t.slotsUsed}}
		t.slotsUsed++
	}
	r.span = span
	r.export = exported
	r.key.generation = rand.Uint64() | 1
	slot := &t.slots[r.key.index]
	slot.info = *info
	atomic.StoreUint64(&slot.generation, r.key.generation)
	return r, nil
}

type region struct {
	table  *regionTable
	key    key
	span   memory.Span
	export *export
}

func (r *region) Span() memory.Span         { return r.span }
func (r *region) AppendKey(b []byte) []byte { return r.key.append(b) }

// Revoke lets the owner free the memory.
func (r *region) Revoke() {
	slot := &r.table.slots[r.key.index]
	direct.Revoke(&slot.generation)
	if slot.localCopies.Load() > 0 {
		queues.Settle()
	}
}

func (r *region) Close() error {
	r.Revoke()
	if r.export != nil {
		r.export.release()
		r.export = nil
	}
	r.table.mu.Lock()
	defer r.table.mu.Unlock()
	r.table.free = append(r.table.free, r)
	return nil
}
