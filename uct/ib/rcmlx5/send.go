package rcmlx5

import (
	"encoding/binary"
	"math/bits"
	"unsafe"

	"github.com/gocx-project/gocx/uct/ib/internal/rc"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

// A work queue entry (WQE) is a row of big-endian segments that starts on a block of the send ring:
//
//	control  [target  [operands]]  [buffer | length and inline data]
//
// Only inline data can reach past the first block, and so round the ring's end.
type (
	segment [2]uint64
	block   [4]segment
)

const (
	segmentSize = uint32(unsafe.Sizeof(segment{}))
	blockSize   = uint32(unsafe.Sizeof(block{}))
)

const (
	opWrite       = 0x08
	opSendImm     = 0x0b
	opRead        = 0x10
	opCompareSwap = 0x11
	opFetchAdd    = 0x12

	flagSignal = 2 << 2
	flagInline = 1 << 31

	sendRecord = 1 // of a queue pair's two doorbell records
)

// Both of gocx's architectures are little-endian.
func swap32(v uint32) uint32 { return bits.ReverseBytes32(v) }
func swap64(v uint64) uint64 { return bits.ReverseBytes64(v) }

// packPair returns the word that holds first and then second.
func packPair(first, second uint32) uint64 { return swap64(uint64(first)<<32 | uint64(second)) }

func bufferSegment(b rc.Buffer) segment {
	return segment{packPair(b.Length, b.LKey), swap64(b.Address)}
}
func targetSegment(t rc.Target) segment { return segment{swap64(t.Address), packPair(t.RKey, 0)} }

type sender struct {
	ring []block
	// ids has the Work.ID of the entry that starts at each block.
	ids    []uint16
	mask   uint32
	number uint32
	// posted counts blocks, and wraps as the device's counter does.
	posted uint16

	record   *uint32
	register unsafe.Pointer
	// half is the size of one of the register's buffers, or 0 for plain doorbells.
	half   uint32
	queues *queues
	qp     *verbs.QP
	inline int
}

func newSender(q *queues, qp *verbs.QP, inline int, d *directQP) *sender {
	s := &sender{
		ring: unsafe.Slice(d.ring, d.blocks), ids: make([]uint16, d.blocks), mask: d.blocks - 1, number: qp.Number,
		record: &d.records[sendRecord], register: d.register, queues: q, qp: qp, inline: inline,
	}
	// On a shared register, two entries could interleave. A doorbell is one store.
	if q.threadDomain != nil {
		s.half = d.registerSize
	}
	return s
}

func (s *sender) QP() *verbs.QP { return s.qp }
func (s *sender) Inline() int   { return s.inline }

func (s *sender) Close() error {
	s.queues.senders.remove(s) // first, since the number may be given out again at once
	return s.qp.Close()
}

func (s *sender) next() *block { return &s.ring[uint32(s.posted)&s.mask] }

// post writes the control segment of the next entry, whose others are filled, and hands it to the device.
func (s *sender) post(w rc.Work, opcode, segments, imm uint32) {
	var flags uint32
	if w.Signal {
		flags = flagSignal
	}
	index := uint32(s.posted) & s.mask
	first := packPair(uint32(s.posted)<<8|opcode, s.number<<8|segments)
	s.ring[index][0] = segment{first, packPair(flags, imm)}
	s.ids[index] = w.ID

	blocks := (segments*segmentSize + blockSize - 1) / blockSize
	s.posted += uint16(blocks)
	register := unsafe.Add(s.register, s.queues.buffer)
	s.queues.buffer ^= s.half
	if segments > 1 && blocks*blockSize <= s.half {
		ringBlueFlame(s.record, swap32(uint32(s.posted)), register, &s.ring[0], index, s.mask, blocks)
	} else {
		ringDoorbell(s.record, swap32(uint32(s.posted)), register, first)
	}
}

// postBuffer is post for an entry that ends in a buffer, after filled segments.
func (s *sender) postBuffer(w rc.Work, opcode, filled, imm uint32, b rc.Buffer) {
	if b.Length > 0 { // to the device, a length of 0 is 2 GiB
		s.next()[filled] = bufferSegment(b)
		filled++
	}
	s.post(w, opcode, filled, imm)
}

// putInline copies data to offset in the next entry, and returns the entry's length in segments.
func (s *sender) putInline(offset uint32, data []byte) uint32 {
	ring := unsafe.Slice((*byte)(unsafe.Pointer(&s.ring[0])), len(s.ring)*int(blockSize))
	if n := copy(ring[uint32(s.posted)&s.mask*blockSize+offset:], data); n < len(data) {
		copy(ring, data[n:])
	}
	return (offset + uint32(len(data)) + segmentSize - 1) / segmentSize
}

func (b *block) bytes() *[blockSize]byte { return (*[blockSize]byte)(unsafe.Pointer(b)) }

func (s *sender) SendInline(w rc.Work, imm uint32, header uint64, payload []byte) error {
	const lengthAt, headerAt, payloadAt = segmentSize, segmentSize + 4, segmentSize + 12
	entry := s.next().bytes()
	binary.BigEndian.PutUint32(entry[lengthAt:], flagInline|(payloadAt-headerAt+uint32(len(payload))))
	binary.LittleEndian.PutUint64(entry[headerAt:], header)
	s.post(w, opSendImm, s.putInline(payloadAt, payload), imm)
	return nil
}

func (s *sender) Send(w rc.Work, imm uint32, from rc.Buffer) error {
	s.postBuffer(w, opSendImm, 1, imm, from)
	return nil
}

func (s *sender) WriteInline(w rc.Work, from []byte, to rc.Target) error {
	const lengthAt, dataAt = 2 * segmentSize, 2*segmentSize + 4
	if len(from) == 0 {
		return s.Write(w, rc.Buffer{}, to)
	}
	entry := s.next()
	entry[1] = targetSegment(to)
	binary.BigEndian.PutUint32(entry.bytes()[lengthAt:], flagInline|uint32(len(from)))
	s.post(w, opWrite, s.putInline(dataAt, from), 0)
	return nil
}

func (s *sender) Write(w rc.Work, from rc.Buffer, to rc.Target) error {
	s.next()[1] = targetSegment(to)
	s.postBuffer(w, opWrite, 2, 0, from)
	return nil
}

func (s *sender) Read(w rc.Work, into rc.Buffer, from rc.Target) error {
	s.next()[1] = targetSegment(from)
	s.postBuffer(w, opRead, 2, 0, into)
	return nil
}

func (s *sender) FetchAdd(w rc.Work, old rc.Buffer, at rc.Target, operand uint64) error {
	entry := s.next()
	entry[1], entry[2][0] = targetSegment(at), swap64(operand)
	s.postBuffer(w, opFetchAdd, 3, 0, old)
	return nil
}

func (s *sender) CompareSwap(w rc.Work, old rc.Buffer, at rc.Target, compare, swap uint64) error {
	entry := s.next()
	entry[1], entry[2] = targetSegment(at), segment{swap64(swap), swap64(compare)}
	s.postBuffer(w, opCompareSwap, 3, 0, old)
	return nil
}

// destination returns the buffer of a completed read or atomic, whose entry is
// still in the ring and ends with it.
func (s *sender) destination(index uint32) []byte {
	entry := &s.ring[index]
	last := uint8(swap64(entry[0][0])) - 1
	if last < 2 || int(last) >= len(entry) {
		return nil
	}
	// If this is Go's memory, its region has it pinned.
	address := swap64(entry[last][1])
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), swap32(uint32(entry[last][0])))
}
