// Package datatype describes the memory of an operation: contiguous bytes, a slice
// of a region, a vector, strided blocks, an application's packer, or device memory.
package datatype

import (
	"cmp"
	"fmt"

	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
)

// A Buffer is a small value that owns nothing. The zero value is empty.
type Buffer struct {
	// data is the bytes of contiguous host memory. For device memory its length is 0, so that no copy
	// can touch it, and its address and capacity give the range: slices then share one Layout.
	data   []byte
	layout *Layout // nil for plain bytes
}

// A Layout is what a Buffer has besides its address and length. It never changes.
type Layout struct {
	// hostRegion is set for contiguous host memory of a region, in this side's own use. It is all that the fast paths read.
	hostRegion *region.Region
	region     *region.Region // contains the memory
	shape      Shape          // nil if the bytes are contiguous
	length     int            // of a shape in host memory
	device     *DeviceMemory
	forPeer    bool // the access is a peer's, which closing the region cuts off
	pinned     bool
	err        error
}

// Bytes describes b.
func Bytes(b []byte) Buffer { return Buffer{data: b} }

// Invalid returns a buffer that fails each operation with err.
func Invalid(err error) Buffer { return Buffer{layout: &Layout{err: err}} }

func newShaped(shape Shape, err error) Buffer {
	if err != nil {
		return Invalid(err)
	}
	return Buffer{layout: &Layout{shape: shape, length: shape.Len()}}
}

// Vector describes the parts one after another.
func Vector(parts [][]byte) Buffer { return newShaped(newVector(parts)) }

// Packed describes what p packs and unpacks.
func Packed(p Packer) Buffer { return newShaped(newPacked(p)) }

// Strided describes count blocks of size bytes in contiguous memory, whose starts are stride bytes apart.
func Strided(within Buffer, count, size, stride int) Buffer {
	if !within.IsContiguous() {
		return Invalid(fmt.Errorf("%w: a strided buffer must lie within a contiguous one, in host memory", status.ErrInvalid))
	}
	b := newShaped(newStrided(within.data, count, size, stride))
	if within.layout != nil {
		b.layout.region = within.layout.region
		b.layout.err = cmp.Or(within.layout.err, b.layout.err)
	}
	return b
}

// Len returns the length in bytes.
func (b Buffer) Len() int {
	switch {
	case b.layout == nil:
		return len(b.data)
	case b.layout.device != nil:
		return cap(b.data)
	}
	return len(b.data) + b.layout.length // one of them is zero
}

// Data returns the bytes of a contiguous buffer in host memory; for any other it is empty.
func (b Buffer) Data() []byte { return b.data }

// IsPlain reports whether the buffer is only its Data: valid, contiguous and in no region.
func (b Buffer) IsPlain() bool { return b.layout == nil }

// DropLayout makes a contiguous buffer plain.
func (b *Buffer) DropLayout() { b.layout = nil }

// IsContiguous reports whether Data is the whole of the buffer.
func (b Buffer) IsContiguous() bool {
	return b.layout == nil || b.layout.shape == nil && b.layout.device == nil
}

// IsSequential reports whether the bytes can be reached only in order.
func (b Buffer) IsSequential() bool {
	return b.layout != nil && b.layout.shape != nil && b.layout.shape.Sequential()
}

// NeedsNoRef reports whether the buffer is valid, in host memory and in no region.
func (b Buffer) NeedsNoRef() bool {
	l := b.layout
	return (l == nil || l.region == nil && l.device == nil && l.err == nil && uint(l.length) <= wire.MaxLength) && uint(len(b.data)) <= wire.MaxLength
}

// HasSameLayout reports whether both are plain, or both were sliced from one buffer or region.
func (b Buffer) HasSameLayout(other Buffer) bool { return b.layout == other.layout }

// Err returns the error of an invalid buffer, and nil for any other.
func (b Buffer) Err() error {
	if b.layout == nil {
		return nil
	}
	return b.layout.err
}

// Check returns why no operation can use the buffer.
func (b Buffer) Check() error {
	if err := b.Err(); err != nil {
		return err
	}
	if uint(b.Len()) > wire.MaxLength {
		return region.NewLengthError("a buffer", b.Len(), wire.MaxLength)
	}
	return nil
}

// Slice describes length bytes from offset of contiguous memory, on the host or a device.
func (b Buffer) Slice(offset, length int) Buffer {
	switch {
	case b.Err() != nil:
		return b
	case offset < 0 || length < 0 || offset > b.Len() || length > b.Len()-offset:
		return Invalid(fmt.Errorf("%w: %d bytes at offset %d are outside a buffer of %d", status.ErrInvalid, length, offset, b.Len()))
	case length == b.Len():
		return b
	case b.IsContiguous():
		return Buffer{b.data[offset:][:length], b.layout}
	case !b.IsOnDevice():
		return Invalid(fmt.Errorf("%w: only a contiguous buffer can be sliced", status.ErrInvalid))
	case length == 0: // device memory is never empty
		return Buffer{layout: &Layout{region: b.layout.region, forPeer: b.layout.forPeer}}
	}
	return Buffer{b.data[offset : offset : offset+length], b.layout}
}

// Append returns one buffer for b and next, if next directly follows b in the same array, region or device buffer.
func (b Buffer) Append(next Buffer) (Buffer, bool) {
	length := b.Len() + next.Len()
	switch {
	case b.layout != next.layout || next.Span().Address() != b.Span().Address()+uint64(b.Len()):
	case b.IsOnDevice():
		return Buffer{newDeviceRange(b.Span().Address(), length), b.layout}, true
	case b.IsContiguous() && length <= cap(b.data):
		return Buffer{b.data[:length], b.layout}, true
	}
	return b, false
}

// Span returns contiguous memory of any type.
func (b Buffer) Span() memory.Span {
	if b.layout != nil && b.layout.pinned {
		return memory.PinnedSpan(b.data)
	}
	return b.TransportSpan()
}

// TransportSpan is Span for a lane or its domain, to which pinned memory is host memory.
func (b Buffer) TransportSpan() memory.Span {
	if b.IsOnDevice() {
		return b.layout.device.Span.Slice(b.DeviceOffset(), cap(b.data))
	}
	return memory.HostSpan(b.data)
}
