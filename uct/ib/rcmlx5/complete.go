package rcmlx5

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct/ib/internal/rc"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

// A completionEntry is struct mlx5_cqe64, and struct mlx5_err_cqe after a failure.
// Its words are big-endian. In a ring of 128-byte entries it is the second half of each.
type completionEntry struct {
	scattered        [32]byte
	_, imm, _        uint32
	length           uint32
	_                [6]byte
	vendor, syndrome uint8
	qp               uint32 // under an opcode
	// last is the work queue entry (WQE)'s 16-bit counter, a signature, and a byte of kind and
	// flags. The device writes it last.
	last atomic.Uint32
}

const (
	kindSend          = 0
	kindFirstReceive  = 1
	kindLastReceive   = 4
	kindSendFailed    = 13
	kindReceiveFailed = 14
	kindUnwritten     = 15

	// flagOwner flips with each pass round the ring.
	flagOwner = 1
	// A short payload may be in the entry, and then is not in its buffer.
	flagScattered32 = 4
	flagScattered64 = 8

	numberMask = 1<<24 - 1

	consumedRecord, armRecord = 0, 1
	armRegister               = 0x20
)

type completionRing struct {
	first    unsafe.Pointer
	size     uintptr
	count    uint32
	consumed uint32
	records  *[2]uint32
	// events numbers the requests for an event, of which the device ignores stale ones.
	events   uint32
	number   uint32
	register unsafe.Pointer
}

func newCompletionRing(d *directCQ) completionRing {
	return completionRing{
		first: unsafe.Add(d.ring, uintptr(d.size)-unsafe.Sizeof(completionEntry{})), size: uintptr(d.size), count: d.count,
		records: d.records, number: d.number, register: unsafe.Add(d.page, armRegister),
	}
}

func (q *queues) Poll(into []rc.Completion) (n int, err error) {
	r := &q.completions
	consumed := r.consumed
	for n < len(into) {
		entry := (*completionEntry)(unsafe.Add(r.first, uintptr(consumed&(r.count-1))*r.size))
		last := swap32(entry.last.Load())
		counter, flags := uint16(last>>16), uint8(last)
		kind := flags >> 4
		if kind == kindUnwritten || (flags&flagOwner != 0) != (consumed&r.count != 0) {
			break
		}
		acquire()
		consumed++

		c := &into[n]
		*c = rc.Completion{QP: swap32(entry.qp) & numberMask}
		if kind == kindSend || kind == kindSendFailed {
			s := q.senders.find(c.QP)
			if s == nil {
				continue // closed: libmlx5 would have taken these out of the ring
			}
			index := uint32(counter) & s.mask
			c.ID = s.ids[index]
			if data := entry.payload(flags); data != nil {
				copy(s.destination(index), data)
			}
		} else if isReceive(kind) && int(counter) < len(q.receives.slots) {
			c.ID, c.IsReceive, c.Imm, c.Length = q.receives.free(counter), true, swap32(entry.imm), swap32(entry.length)
			if data := entry.payload(flags); data != nil {
				copy(q.setup.Slot(c.ID), data[:min(uint32(len(data)), c.Length)])
			}
		} else {
			err = fmt.Errorf("%w: a completion of kind %d for entry %d of queue pair %#x", status.ErrProtocol, kind, counter, c.QP)
			break
		}
		if kind >= kindSendFailed {
			c.Status, c.Vendor = statusOf(entry.syndrome), uint32(entry.vendor)
		}
		n++
	}
	if consumed != r.consumed {
		r.consumed = consumed
		publish(&r.records[consumedRecord], swap32(consumed&numberMask))
	}
	return n, err
}

// A peer can also consume a receive with a write or an invalidating send. The shared code validates what arrived.
func isReceive(kind uint8) bool {
	return kind >= kindFirstReceive && kind <= kindLastReceive || kind == kindReceiveFailed
}

// payload returns the buffer in which an entry carries its payload, or nil.
func (entry *completionEntry) payload(flags uint8) []byte {
	switch {
	case flags&(flagScattered32|flagScattered64) == 0 || flags>>4 >= kindSendFailed:
		return nil
	case flags&flagScattered32 != 0:
		return entry.scattered[:]
	default:
		return (*[64]byte)(unsafe.Add(unsafe.Pointer(entry), -64))[:]
	}
}

// statuses translates syndromes.
var statuses = map[uint8]verbs.WCStatus{
	0x01: verbs.StatusLocalLength,
	0x02: verbs.StatusLocalOperation,
	0x04: verbs.StatusLocalProtection,
	0x05: verbs.StatusFlushed,
	0x06: verbs.StatusWindowBind,
	0x10: verbs.StatusBadResponse,
	0x11: verbs.StatusLocalAccess,
	0x12: verbs.StatusRemoteInvalid,
	0x13: verbs.StatusRemoteAccess,
	0x14: verbs.StatusRemoteOperation,
	0x15: verbs.StatusRetries,
	0x16: verbs.StatusRNRRetries,
	0x22: verbs.StatusRemoteAborted,
}

func statusOf(syndrome uint8) verbs.WCStatus {
	if s, known := statuses[syndrome]; known {
		return s
	}
	return verbs.StatusGeneral
}

func (q *queues) Arm() error {
	r := &q.completions
	request := r.events&3<<28 | r.consumed&numberMask
	ringDoorbell(&r.records[armRecord], swap32(request), r.register, packPair(request, r.number))
	return nil
}

func (q *queues) Notified() { q.completions.events++ }
