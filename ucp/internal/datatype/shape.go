package datatype

import (
	"fmt"
	"slices"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
)

// A Shape presents scattered memory as one run of bytes. It has no state of its
// own, so operations may share it. Callers keep within Len; a fault is an error.
type Shape interface {
	Len() int
	// Load fills dst with the bytes from offset.
	Load(dst []byte, offset int) error
	// Store writes src at offset. It leaves alone a src that Run returned.
	Store(src []byte, offset int) error
	// Run returns the contiguous memory from offset, if there is any.
	Run(offset int) []byte
	// Sequential reports whether offsets must rise without gaps.
	Sequential() bool
}

// move copies between packed bytes and the user's, in the direction that store gives.
func move(packed, user []byte, store bool) int {
	if !store {
		return copy(packed, user)
	}
	if memory.SameAddress(packed, user) {
		return min(len(packed), len(user))
	}
	return copy(user, packed)
}

type vector struct {
	parts  [][]byte // none is empty
	ends   []int
	inHeap bool
}

// newVector returns the shape of parts one after another.
func newVector(parts [][]byte) (Shape, error) {
	v := &vector{parts: make([][]byte, 0, len(parts)), ends: make([]int, 0, len(parts)), inHeap: true}
	for _, part := range parts {
		if len(part) == 0 {
			continue
		}
		end := v.Len() + len(part)
		if end < v.Len() {
			return nil, fmt.Errorf("%w: the lengths of a vector's parts overflow", status.ErrInvalid)
		}
		v.parts, v.ends, v.inHeap = append(v.parts, part), append(v.ends, end), v.inHeap && memory.ProbeHeapRange(part)
	}
	return v, nil
}

func (v *vector) Len() int {
	if len(v.ends) == 0 {
		return 0
	}
	return v.ends[len(v.ends)-1]
}

func (*vector) Sequential() bool { return false }

// find returns the index of the part with offset in it, and the rest of that part.
func (v *vector) find(offset int) (int, []byte) {
	i := 0
	if offset > 0 {
		i, _ = slices.BinarySearch(v.ends, offset+1)
	}
	if i == len(v.parts) {
		return i, nil
	}
	return i, v.parts[i][len(v.parts[i])-(v.ends[i]-offset):]
}

func (v *vector) Run(offset int) []byte {
	_, rest := v.find(offset)
	return rest
}

func (v *vector) Load(dst []byte, offset int) error  { return v.moveCatchingFaults(dst, offset, false) }
func (v *vector) Store(src []byte, offset int) error { return v.moveCatchingFaults(src, offset, true) }

func (v *vector) moveCatchingFaults(packed []byte, offset int, store bool) error {
	if v.inHeap {
		v.move(packed, offset, store)
		return nil
	}
	return memory.CatchFaults(func() { v.move(packed, offset, store) })
}

func (v *vector) move(packed []byte, offset int, store bool) {
	i := 0
	if offset > 0 {
		var rest []byte
		i, rest = v.find(offset)
		packed, i = packed[move(packed, rest, store):], i+1
	}
	for ; len(packed) > 0; i++ {
		switch part := v.parts[i]; {
		case uint(len(part)-8) > 8 || len(packed) < len(part):
			packed = packed[move(packed, part, store):]
		case store:
			memory.CopyWords(part, packed[:len(part)])
			packed = packed[len(part):]
		default:
			memory.CopyWords(packed, part)
			packed = packed[len(part):]
		}
	}
}

type strided struct {
	data                []byte
	count, size, stride int
}

// newStrided returns the shape of count blocks of size bytes in data, whose starts are stride apart.
func newStrided(data []byte, count, size, stride int) (Shape, error) {
	if count < 0 || size < 0 || stride < size {
		return nil, fmt.Errorf("%w: %d blocks of %d bytes with a stride of %d", status.ErrInvalid, count, size, stride)
	}
	if count == 0 || size == 0 {
		return newVector(nil)
	}
	if size > len(data) || count-1 > (len(data)-size)/stride {
		return nil, fmt.Errorf("%w: %d blocks of %d bytes with a stride of %d do not fit in %d", status.ErrInvalid, count, size, stride, len(data))
	}
	memory.ProbeHeapRange(data)
	return &strided{data, count, size, stride}, nil
}

func (s *strided) Len() int       { return s.count * s.size }
func (*strided) Sequential() bool { return false }

func (s *strided) Run(offset int) []byte {
	if offset >= s.Len() {
		return nil
	}
	return s.data[offset/s.size*s.stride:][offset%s.size : s.size]
}

func (s *strided) Load(dst []byte, offset int) error  { return s.moveCatchingFaults(dst, offset, false) }
func (s *strided) Store(src []byte, offset int) error { return s.moveCatchingFaults(src, offset, true) }

func (s *strided) moveCatchingFaults(packed []byte, offset int, store bool) error {
	if memory.InHeapRange(s.data) {
		s.move(packed, offset, store)
		return nil
	}
	return memory.CatchFaults(func() { s.move(packed, offset, store) })
}

func (s *strided) move(packed []byte, offset int, store bool) {
	at := 0
	if offset > 0 {
		packed = packed[move(packed, s.Run(offset), store):]
		at = (offset/s.size + 1) * s.stride
	}
	if len(packed) == 0 {
		return
	}
	whole, blocks := len(packed)/s.size, s.data[at:]
	if !store {
		memory.CopyBlocks(packed, s.size, blocks, s.stride, s.size, whole)
	} else if !memory.SameAddress(packed, blocks) {
		memory.CopyBlocks(blocks, s.stride, packed, s.size, s.size, whole)
	}
	if rest := packed[whole*s.size:]; len(rest) > 0 {
		move(rest, blocks[whole*s.stride:][:s.size], store)
	}
}

// A Packer is the application-defined datatype.
type Packer interface {
	Len() int
	Pack(dst []byte, offset int) error
	Unpack(src []byte, offset int) error
}

type packed struct {
	packer Packer
	length int
}

// newPacked returns the shape that p defines.
func newPacked(p Packer) (Shape, error) {
	if p == nil {
		return nil, fmt.Errorf("%w: a nil Packer", status.ErrInvalid)
	}
	return &packed{p, p.Len()}, nil
}

func (p *packed) Len() int       { return p.length }
func (*packed) Sequential() bool { return true }
func (*packed) Run(int) []byte   { return nil }

func (p *packed) Load(dst []byte, offset int) (err error) {
	defer recoverPanic("Pack", &err)
	return p.packer.Pack(dst, offset)
}

func (p *packed) Store(src []byte, offset int) (err error) {
	defer recoverPanic("Unpack", &err)
	return p.packer.Unpack(src, offset)
}

// recoverPanic keeps a panic from unwinding through a worker that is half-way through a poll.
func recoverPanic(method string, err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%w: %s panicked: %v", status.ErrInvalid, method, cause)
	} else if *err != nil {
		*err = fmt.Errorf("%s: %w", method, *err)
	}
}
