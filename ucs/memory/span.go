// Package memory describes memory types and ranges, and accesses untrusted memory:
// callers' buffers, which may be unmapped, and pages shared with a peer.
package memory

import (
	"fmt"
	"sync/atomic"
	"unique"
	"unsafe"
)

// Type names a kind of memory. A component that drives a device names its own, such as "cuda".
type Type string

// The vendor-neutral types.
const (
	Host   Type = ""       // the CPU can read and write it
	Pinned Type = "pinned" // host memory that a device can access by DMA
	Device Type = "device" // only a transport can access it
)

// String returns the type's name.
func (t Type) String() string {
	if t == Host {
		return "host"
	}
	return string(t)
}

// OnHost reports whether the CPU may access memory of this type.
func (t Type) OnHost() bool { return t == Host || t == Pinned }

type location struct {
	kind   Type
	device int
}

// A Span is a range of memory of any type. It keeps Go memory alive.
type Span struct {
	base     unsafe.Pointer
	length   int
	location unique.Handle[location] // zero for host memory; one word, so that a Span is passed in registers
}

// HostSpan describes b.
func HostSpan(b []byte) Span { return Span{base: unsafe.Pointer(unsafe.SliceData(b)), length: len(b)} }

var pinned = unique.Make(location{kind: Pinned})

// PinnedSpan describes b, which is pinned.
func PinnedSpan(b []byte) Span { return Span{unsafe.Pointer(unsafe.SliceData(b)), len(b), pinned} }

// DeviceSpan describes length bytes of [Device] memory at base.
func DeviceSpan(base unsafe.Pointer, length int) Span {
	return Span{base, length, unique.Make(location{kind: Device})}
}

// SpanAt describes length bytes at an address that a driver has validated, on the device with that ordinal.
//
//go:nocheckptr
func SpanAt(kind Type, device int, address uint64, length int) Span {
	s := Span{base: unsafe.Add(nil, address), length: length}
	if kind != Host {
		s.location = unique.Make(location{kind, device})
	}
	return s
}

func (s Span) getLocation() location {
	if s.location == (unique.Handle[location]{}) {
		return location{}
	}
	return s.location.Value()
}

// Len returns the length in bytes.
func (s Span) Len() int { return s.length }

// Type returns the kind of memory.
func (s Span) Type() Type { return s.getLocation().kind }

// Device returns the driver's ordinal of the device that holds the memory.
func (s Span) Device() int { return s.getLocation().device }

// Address returns the first byte's address, to name the memory to a peer or device.
func (s Span) Address() uint64 { return uint64(uintptr(s.base)) }

// Bytes returns host memory, pinned or not, as a slice, and nil for any other type.
func (s Span) Bytes() []byte {
	if !s.Type().OnHost() {
		return nil
	}
	return unsafe.Slice((*byte)(s.base), s.length)
}

// Slice returns length bytes from offset. Like a slice expression, it panics out of range.
func (s Span) Slice(offset, length int) Span {
	if offset < 0 || length < 0 || length > s.length-offset {
		panic(fmt.Sprintf("memory: %d bytes at offset %d of a span of %d", length, offset, s.length))
	}
	if length == 0 {
		offset = 0 // a pointer past the end would keep a neighbour alive
	}
	return Span{unsafe.Add(s.base, offset), length, s.location}
}

// AtomicWords views b, which must be aligned to 8 bytes, as words that another process may read.
func AtomicWords(b []byte) []atomic.Uint64 {
	return unsafe.Slice((*atomic.Uint64)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/8)
}

// PrefetchSize is the number of bytes that one [PrefetchForWrite] covers.
const PrefetchSize = 256
