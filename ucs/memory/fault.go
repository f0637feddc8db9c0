package memory

import (
	"fmt"
	"os"
	"runtime/debug"
	"sync/atomic"
	"unsafe"

	"github.com/gocx-project/gocx/ucs/status"
)

// Catching a fault costs as much as sending a small message, so buffers on Go's heap skip it. The
// heap grows contiguously and is never unmapped, so no address between two heap addresses can fault.
// The range starts at one object, and is extended to each buffer within maxHeapGap of it that was
// accessed without a fault. A buffer outside the range is only slower.
var heapLow, heapHigh atomic.Uintptr

const maxHeapGap = 1 << 30

var heapAnchor []byte

func init() {
	heapAnchor = make([]byte, 1)
	heapLow.Store(addressOf(heapAnchor))
	heapHigh.Store(addressOf(heapAnchor))
}

func addressOf(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// InHeapRange reports whether b lies in the known range of Go's heap, so that accessing it cannot fault.
func InHeapRange(b []byte) bool {
	start := uintptr(unsafe.Pointer(unsafe.SliceData(b)))
	return start >= heapLow.Load() && start+uintptr(len(b)) <= heapHigh.Load()
}

// ProbeHeapRange is [InHeapRange] for memory that will be used many times: it first
// asks the runtime, and extends the range if b is on the heap.
func ProbeHeapRange(b []byte) bool {
	if !InHeapRange(b) && isNearHeapRange(b) && OnHeap(b) {
		extendHeapRange(b)
	}
	return InHeapRange(b)
}

func isNearHeapRange(b []byte) bool {
	start := addressOf(b)
	return len(b) > 0 && start+maxHeapGap >= heapLow.Load() && start <= heapHigh.Load()+maxHeapGap
}

// extendHeapRange extends the range to b, which was just accessed without a fault.
// Either of two racing updates is valid, so one may be lost.
func extendHeapRange(b []byte) {
	start, low, high := addressOf(b), heapLow.Load(), heapHigh.Load()
	if !isNearHeapRange(b) {
		return
	}
	if start < low {
		heapLow.Store(start)
	}
	if end := start + uintptr(len(b)); end > high {
		heapHigh.Store(end)
	}
}

// Copy copies as the built-in does, but a fault in either buffer is an error
// that wraps [status.ErrBadAddress]. Part of dst may have been written by then.
func Copy(dst, src []byte) (err error) {
	defer catchFault(debug.SetPanicOnFault(true), &err)
	n := min(len(dst), len(src))
	if from, to := addressOf(src), addressOf(dst); max(from, to)-min(from, to) >= uintptr(n) {
		CopyERMS(dst, src)
	} else {
		copy(dst, src)
	}
	extendHeapRange(dst[:n])
	extendHeapRange(src[:n])
	return nil
}

// Clear zeroes b, with the errors of [Copy].
func Clear(b []byte) (err error) {
	defer catchFault(debug.SetPanicOnFault(true), &err)
	clear(b)
	return nil
}

// CatchFaults runs f, which touches memory that may fault, with the errors of [Copy].
func CatchFaults(f func()) (err error) {
	defer catchFault(debug.SetPanicOnFault(true), &err)
	f()
	return nil
}

// CheckReadable reads a byte from each page of b, with the errors of [Copy].
func CheckReadable(b []byte) (err error) {
	if len(b) == 0 || InHeapRange(b) {
		return nil
	}
	defer catchFault(debug.SetPanicOnFault(true), &err)
	for offset, page := 0, os.Getpagesize(); offset < len(b); offset += page {
		loadByte(&b[offset])
	}
	loadByte(&b[len(b)-1])
	extendHeapRange(b)
	return nil
}

// CheckWritable rewrites one byte of each page of b with its own value, with the errors of [Copy].
func CheckWritable(b []byte) (err error) {
	if len(b) == 0 || InHeapRange(b) {
		return nil
	}
	defer catchFault(debug.SetPanicOnFault(true), &err)
	for offset, page := 0, os.Getpagesize(); offset < len(b); offset += page {
		b[offset] = loadByte(&b[offset])
	}
	b[len(b)-1] = loadByte(&b[len(b)-1])
	return nil
}

//go:noinline
func loadByte(p *byte) byte { return *p }

func catchFault(previous bool, err *error) {
	debug.SetPanicOnFault(previous)
	switch fault := recover().(type) {
	case nil:
	case interface{ Addr() uintptr }:
		*err = fmt.Errorf("%w: fault at %#x", status.ErrBadAddress, fault.Addr())
	case error: // the runtime gives no address for the first page
		*err = fmt.Errorf("%w: %w", status.ErrBadAddress, fault)
	default:
		panic(fault)
	}
}

// SameAddress reports whether a and b start at one address.
func SameAddress(a, b []byte) bool { return unsafe.SliceData(a) == unsafe.SliceData(b) }

// CopyWords copies src, of 8 to 16 bytes, into dst, which must be as long. It
// checks neither, and saves the call that the built-in copy makes.
func CopyWords(dst, src []byte) {
	to, from, last := unsafe.Pointer(unsafe.SliceData(dst)), unsafe.Pointer(unsafe.SliceData(src)), len(src)-8
	*(*[8]byte)(to) = *(*[8]byte)(from)
	*(*[8]byte)(unsafe.Add(to, last)) = *(*[8]byte)(unsafe.Add(from, last))
}
