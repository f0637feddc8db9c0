package shm

import (
	"sync/atomic"
	"unsafe"

	"github.com/gocx-project/gocx/ucs/memory"
)

// The fastbox is one cache line with a slot for each direction. A core that has
// just read a record from it holds the line, so its reply takes one cache-line
// transfer where a ring takes two. That only helps ping-pong traffic, so a writer
// uses it for a short record after one that it had to wait for.
//
// A fastbox record has the sequence number of the ring's head, which does not
// advance, and flips the phase bit in the sequence numbers of all that follow. So
// the reader sees no later record until it has consumed this one. Each record in
// the other direction has its writer's receive phase in the ack bit, which shows
// when the slot is free again.
type fastbox struct {
	in, out *slot
	enabled bool // the next short record uses the fastbox
	// Another core may take the line at any time, so records are assembled and read in these.
	txPayload, received [slotPayload]byte
}

const (
	phaseBit = 2                // of a sequence number
	ackBit   = 1 << lengthWidth // of word 0
)

// fastboxSlots views the line, which follows the controls.
func fastboxSlots(pages []byte) *[2]slot {
	return (*[2]slot)(unsafe.Pointer(&pages[unsafe.Sizeof([2]control{})]))
}

// publishFastbox publishes the record whose payload is in place.
func (e *endpoint) publishFastbox(id uint8, header, length uint64) {
	x := &e.fastbox
	x.enabled = false
	e.tx.flags ^= phaseBit << 32
	x.out.header = header
	memory.StoreRelease(&x.out.word, e.tx.word(id, length))
}

// peekFastbox is the fastbox's [reader.peek].
func (e *endpoint) peekFastbox() (word uint64, ok bool) {
	word = atomic.LoadUint64(&e.fastbox.in.word)
	return word, uint32(word>>32) == uint32(e.rx.tail)|e.rx.flags^phaseBit
}

func (e *endpoint) receiveFastbox(word uint64) int {
	x, length := &e.fastbox, word&lengthMask
	header := x.in.header
	x.received = x.in.payload
	if length > slotPayload {
		return e.fail(recordTooLongError(length, slotPayload))
	}
	e.rx.flags ^= phaseBit
	e.tx.flags ^= ackBit
	e.updateFastbox(word)
	e.receiver.Receive(uint8(word>>idShift), header, x.received[:length:length])
	e.countSlots(1)
	e.wasIdle = false
	return 1
}

// updateFastbox enables the fastbox if the record with this word shows that its slot is free.
func (e *endpoint) updateFastbox(word uint64) {
	e.fastbox.enabled = (word&ackBit != 0) == (e.tx.flags&(phaseBit<<32) != 0)
}
