package shm

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
)

// A ring carries records from one writer to one reader. Positions count bytes
// without wrapping; a record starts at its position modulo ringSize, and runs on into
// the slack behind the ring instead of wrapping.
//
//	word 0   sequence number (32 bits), id (8), ack bit (see fastbox), payload length (23)
//	word 1   header
//	payload  next, or on the next cache line if it is long
//
// Word 0 is stored last and is all that the reader polls, so a message costs no cache line but its
// own. A consumed record is not cleared: its sequence number is stale. Old payload could equal the
// next sequence number, so the writer checks for that before it publishes the preceding record.
const (
	ringSize   = 256 << 10
	maxPayload = 32 << 10
	ringSpan   = ringSize + 64<<10 // with slack, in whole pages of any size

	lineSize    = 64
	slotSize    = 32
	headerSize  = 16
	slotPayload = slotSize - headerSize
	alignedFrom = 256 // payloads from this length start on a cache line

	idShift     = 24
	lengthWidth = idShift - 1
	lengthMask  = 1<<lengthWidth - 1

	// After a record shorter than prefetchBelow, the writer prefetches lines from this far ahead.
	prefetchDistance = 512
	prefetchBelow    = 1024

	// The reader publishes its position in steps of this. A blocked writer has more than a step
	// outstanding, so it is always woken.
	releaseStep = ringSize / 8
)

// control is the shared state of one ring besides its records. Fields that
// change at different times are two cache lines apart, as lines are fetched in pairs.
type control struct {
	consumed             atomic.Uint64 // the reader's position
	writerBlocked        atomic.Uint64 // set by a writer that sleeps, cleared by the reader that wakes it
	_                    [2*lineSize - 16]byte
	reader               atomic.Uint64 // a readerState
	membarrierRegistered atomic.Uint64 // set once the writer's process has registered for membarrier
	_                    [2*lineSize - 16]byte
}

// ringControls views the start of a mapping as the controls of its two rings.
func ringControls(pages []byte) *[2]control { return (*[2]control)(unsafe.Pointer(&pages[0])) }

type ring struct {
	base    unsafe.Pointer // ringSpan bytes
	control *control
}

func newRing(span []byte, c *control) ring {
	return ring{unsafe.Pointer(&span[:ringSpan][0]), c}
}

func (r *ring) span() []byte { return unsafe.Slice((*byte)(r.base), ringSpan) }

// A slot is the start of a record, and all of a short one.
type slot struct {
	word, header uint64
	payload      [slotPayload]byte
}

func (r *ring) slot(position uint64) *slot {
	return (*slot)(unsafe.Add(r.base, position&(ringSize-slotSize)))
}

// payload returns length bytes, offset into the record at position.
func (r *ring) payload(position, offset, length uint64) []byte {
	return (*[maxPayload]byte)(unsafe.Add(r.base, position&(ringSize-slotSize)+offset))[:length:length]
}

// A sequence number is a position's low half with flags in its lowest bits: the phase bit, and
// validBit, so that it is never zero, which is what a new or trimmed page holds. It repeats every 4
// GiB, by when a slot has been rewritten or counts as old payload.
const validBit = 1

// recordLayout returns where a record's payload starts and where the next record does, both from position.
func recordLayout(position, length uint64) (offset, size uint64) {
	if length < alignedFrom {
		return headerSize, (headerSize + length + slotSize - 1) &^ (slotSize - 1)
	}
	offset = lineSize - position%lineSize
	return offset, offset + (length+lineSize-1)&^(lineSize-1)
}

type writer struct {
	ring
	head  uint64 // where the next record goes
	flags uint64 // the bits of word 0 that do not depend on the record
	limit uint64 // how far head may go, as of the last load of consumed
	// Slots before this position may hold old payload in place of an old sequence number.
	payloadUntil uint64
	prefetched   uint64 // how far lines have been prefetched for writing
}

// currentLimit keeps one slot free for the next sequence number.
func (w *writer) currentLimit() uint64 {
	return min(w.control.consumed.Load(), w.head) + ringSize - slotSize
}

// reserve returns the buffer for a payload, or false if the ring is full.
func (w *writer) reserve(length uint64) ([]byte, bool) {
	offset, size := recordLayout(w.head, length)
	if w.head+size > w.limit {
		w.limit = w.currentLimit()
		if w.head+size > w.limit {
			return nil, false
		}
	}
	if size > slotSize { // even if the buffer is abandoned
		w.payloadUntil = max(w.payloadUntil, w.head+size+ringSize)
	}
	return w.payload(w.head, offset, length), true
}

// commit publishes the record whose payload is in place.
func (w *writer) commit(id uint8, header, length uint64) {
	_, size := recordLayout(w.head, length)
	next := w.head + size
	if word := &w.slot(next).word; next < w.payloadUntil && uint32(*word>>32)|phaseBit == uint32(next)|validBit|phaseBit {
		*word = 0
	}
	w.publish(id, header, length, next)
	if length < prefetchBelow {
		w.prefetch()
	}
}

// prefetch takes ownership of the lines of the next records, beyond those that the reader polls.
func (w *writer) prefetch() {
	from := max(w.prefetched, (w.head+prefetchDistance)&^(memory.PrefetchSize-1))
	for w.prefetched = from; w.prefetched <= min(w.head+prefetchDistance+3*memory.PrefetchSize, w.limit-memory.PrefetchSize); w.prefetched += memory.PrefetchSize {
		memory.PrefetchForWrite((*[memory.PrefetchSize]byte)(w.payload(w.prefetched, 0, memory.PrefetchSize)))
	}
}

func (w *writer) publish(id uint8, header, length, next uint64) {
	slot := w.slot(w.head)
	slot.header = header
	memory.StoreRelease(&slot.word, w.word(id, length))
	w.head = next
}

func (w *writer) word(id uint8, length uint64) uint64 {
	return w.head<<32 | w.flags | uint64(id)<<idShift | length
}

// slotFree reports whether a one-slot record can be published with no other check.
func (w *writer) slotFree() bool { return w.head+slotSize <= w.limit && w.head >= w.payloadUntil }

type reader struct {
	ring
	tail     uint64 // where the next record is
	flags    uint32 // of its sequence number
	released uint64 // the tail that the writer was last told
}

// peek returns word 0 of the next record, and whether there is one.
func (r *reader) peek() (word uint64, ok bool) {
	word = atomic.LoadUint64(&r.slot(r.tail).word)
	return word, uint32(word>>32) == uint32(r.tail)|r.flags
}

// release hands consumed records back, and reports whether the writer must be woken.
func (r *reader) release() (wake bool) {
	r.released = r.tail
	r.control.consumed.Swap(r.tail)
	return r.control.writerBlocked.Load() != 0 && r.control.writerBlocked.Swap(0) != 0
}

func recordTooLongError(length, limit uint64) error {
	return fmt.Errorf("%w: a record of %d bytes in shared memory, where the limit is %d", status.ErrProtocol, length, limit)
}
