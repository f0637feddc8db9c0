package uct

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/gocx-project/gocx/ucs/status"
)

// AtomicOp is a kind of atomic operation.
type AtomicOp uint8

// The atomic operations.
const (
	Add AtomicOp = iota
	And
	Or
	Xor
	Swap
	CompareSwap
)

// Atomic is one atomic operation on a word in the machine's byte order.
type Atomic struct {
	Op      AtomicOp
	Width   int // 4 or 8 bytes
	Operand uint64
	Compare uint64 // CompareSwap stores Operand if the word equals this
}

// Apply runs the operation with the CPU on the word at the start of target, and
// returns the previous value. It is for transports whose target is mapped here.
func (a Atomic) Apply(target []byte) (old uint64, err error) {
	if a.Op > CompareSwap {
		return 0, fmt.Errorf("%w: Atomic.Op is %d; it must be from Add to CompareSwap", status.ErrInvalid, a.Op)
	}
	if a.Width != 4 && a.Width != 8 {
		return 0, fmt.Errorf("%w: Atomic.Width is %d; it must be 4 or 8", status.ErrInvalid, a.Width)
	}
	word := unsafe.Pointer(unsafe.SliceData(target))
	if len(target) < a.Width || uintptr(word)%uintptr(a.Width) != 0 {
		return 0, fmt.Errorf("%w: the target of an atomic must be aligned to its width of %d bytes", status.ErrAccess, a.Width)
	}
	if a.Width == 4 {
		return uint64(apply((*atomic.Uint32)(word), a.Op, uint32(a.Operand), uint32(a.Compare))), nil
	}
	return apply((*atomic.Uint64)(word), a.Op, a.Operand, a.Compare), nil
}

type atomicWord[T uint32 | uint64] interface {
	Load() T
	Add(delta T) T
	And(mask T) T
	Or(mask T) T
	Swap(value T) T
	CompareAndSwap(old, value T) bool
}

func apply[T uint32 | uint64](word atomicWord[T], op AtomicOp, operand, compare T) T {
	switch op {
	case Add:
		return word.Add(operand) - operand
	case And:
		return word.And(operand)
	case Or:
		return word.Or(operand)
	case Swap:
		return word.Swap(operand)
	case Xor, CompareSwap:
	}
	for {
		old, value := word.Load(), operand
		if op == Xor {
			value ^= old
		} else if old != compare {
			return old
		}
		if word.CompareAndSwap(old, value) {
			return old
		}
	}
}
