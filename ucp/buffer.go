package ucp

import (
	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/memory"
)

// MaxLength is the longest message.
const MaxLength = wire.MaxLength

// A Buffer describes the memory of an operation. It is a small value that can be
// used any number of times; the zero Buffer is empty. A message is only its bytes
// in order, so the two sides need not describe theirs alike.
// It owns nothing: the memory is gocx's only during an operation, and goroutines may share the value.
//
// A constructor that is given bad arguments returns a Buffer that fails each operation with [ErrInvalid].
type Buffer struct {
	core datatype.Buffer
}

// Bytes describes b.
func Bytes(b []byte) Buffer { return Buffer{datatype.Bytes(b)} }

// Slice describes the memory of s, without a copy. T must hold no pointers.
func Slice[T any](s []T) Buffer { return Buffer{datatype.Elements(s)} }

// Vector describes the parts one after another, as an iovec does. It copies the list, not the bytes.
func Vector(parts ...[]byte) Buffer { return Buffer{datatype.Vector(parts)} }

// Strided describes count blocks of size bytes in contiguous memory, whose starts are stride bytes apart.
func Strided(within Buffer, count, size, stride int) Buffer {
	return Buffer{datatype.Strided(within.core, count, size, stride)}
}

// A Packer turns an application's own structure into bytes and back, piece by piece.
// Its methods run inside the worker, so they must be quick and must not call gocx.
// Within one operation offsets rise without gaps; an error or a panic fails the operation.
type Packer interface {
	// Len returns the packed length, or for a receive the most that it can take.
	Len() int
	// Pack fills dst with the packed bytes from offset.
	Pack(dst []byte, offset int) error
	// Unpack takes the packed bytes from offset. It must not keep src.
	Unpack(src []byte, offset int) error
}

// Packed describes what p packs and unpacks. It asks for the length once, now.
func Packed(p Packer) Buffer { return Buffer{datatype.Packed(p)} }

// Len returns the length in bytes.
func (b Buffer) Len() int { return b.core.Len() }

// Slice describes length bytes from offset of contiguous memory, on the host or a device.
func (b Buffer) Slice(offset, length int) Buffer { return Buffer{b.core.Slice(offset, length)} }

// Err returns the error with which each operation on an invalid Buffer fails, and nil for any other.
func (b Buffer) Err() error { return b.core.Err() }

// Type returns the type of the memory. An empty buffer's is the host's.
func (b Buffer) Type() memory.Type { return b.core.Span().Type() }

// Device returns the number of the device that holds the memory, as its driver counts them; 0 for host memory.
func (b Buffer) Device() int { return b.core.Span().Device() }

// Address returns the address of contiguous memory, to hand to a kernel or a driver.
func (b Buffer) Address() uintptr { return uintptr(b.core.Span().Address()) }
