package rcmlx5

import (
	"math/bits"
	"unsafe"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct/ib/internal/rc"
)

// A receiveEntry is an entry of a shared receive queue, for one buffer.
type receiveEntry struct {
	_, next uint16
	_       [3]uint32
	buffer  segment
}

// A receiveList is a shared receive queue. Its entries form one linked list:
// those posted, which the device takes in order, and from head on the free ones.
// The device follows an entry's link as it takes it, so the tail is never posted.
type receiveList struct {
	entries unsafe.Pointer
	stride  uintptr
	// slots has the slot that each entry was posted with.
	slots      []uint16
	record     *uint32
	head, tail uint16
	posted     uint16
}

// libmlx5 has linked the entries from 0 to the tail.
func newReceiveList(d *directSRQ) receiveList {
	return receiveList{
		entries: d.ring, stride: uintptr(d.stride), slots: make([]uint16, d.tail+1),
		record: d.record, head: uint16(d.head), tail: uint16(d.tail),
	}
}

func (l *receiveList) entry(index uint16) *receiveEntry {
	return (*receiveEntry)(unsafe.Add(l.entries, uintptr(index)*l.stride))
}

// free takes back a completed entry, and returns its slot.
func (l *receiveList) free(index uint16) uint16 {
	l.entry(l.tail).next = bits.ReverseBytes16(index)
	l.tail = index
	return l.slots[index]
}

func (q *queues) Receive(slots []uint16) error {
	l := &q.receives
	for _, slot := range slots {
		buffer := q.setup.Slot(slot)
		entry := l.entry(l.head)
		entry.buffer = bufferSegment(rc.Buffer{Address: memory.HostSpan(buffer).Address(), Length: uint32(len(buffer)), LKey: q.setup.LKey})
		l.slots[l.head] = slot
		l.head = bits.ReverseBytes16(entry.next)
	}
	l.posted += uint16(len(slots))
	publish(l.record, swap32(uint32(l.posted)))
	return nil
}
