package memory_test

import (
	"bytes"
	"errors"
	"math"
	"os"
	"runtime/debug"
	"testing"
	"unsafe"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
)

var pageSize = os.Getpagesize()

// mapThreePages returns a mapping whose page at index has only the given protection.
func mapThreePages(t *testing.T, index, protection int) []byte {
	pages, err := unix.Mmap(-1, 0, 3*pageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	expectErrorKind(t, err, nil)
	t.Cleanup(func() { expectErrorKind(t, unix.Munmap(pages), nil) })
	expectErrorKind(t, unix.Mprotect(pages[index*pageSize:][:pageSize], protection), nil)
	return pages
}

func expectErrorKind(t *testing.T, err, kind error) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got %v, expected %v", err, kind)
	}
}

func TestFaultsAreErrors(t *testing.T) {
	heap := make([]byte, 3*pageSize)
	for index := range 3 {
		// These reach one byte into the first and last page.
		hole := mapThreePages(t, index, unix.PROT_NONE)[pageSize-1 : 2*pageSize+1]
		readOnly := mapThreePages(t, index, unix.PROT_READ)[pageSize-1 : 2*pageSize+1]
		expectErrorKind(t, memory.CheckReadable(hole), status.ErrBadAddress)
		expectErrorKind(t, memory.Copy(heap, hole), status.ErrBadAddress)
		expectErrorKind(t, memory.Copy(hole, heap), status.ErrBadAddress)
		expectErrorKind(t, memory.CheckReadable(readOnly), nil)
		expectErrorKind(t, memory.Copy(heap, readOnly), nil)
		expectErrorKind(t, memory.Copy(readOnly, heap), status.ErrBadAddress)
		expectErrorKind(t, memory.Clear(readOnly), status.ErrBadAddress)
	}
	if debug.SetPanicOnFault(false) {
		t.Error("the goroutine was left to panic on faults")
	}
}

func TestTruncatedFileIsAnError(t *testing.T) {
	fd, err := unix.MemfdCreate("empty", unix.MFD_CLOEXEC)
	expectErrorKind(t, err, nil)
	pages, err := unix.Mmap(fd, 0, pageSize, unix.PROT_READ, unix.MAP_SHARED)
	expectErrorKind(t, err, nil)
	expectErrorKind(t, memory.CheckReadable(pages), status.ErrBadAddress)
	expectErrorKind(t, errors.Join(unix.Munmap(pages), unix.Close(fd)), nil)
}

func TestCopyAndClear(t *testing.T) {
	b := []byte("abcdef")
	expectErrorKind(t, memory.Copy(b[:2], []byte("XYZ")), nil)
	expectErrorKind(t, memory.Clear(b[4:]), nil)
	expectErrorKind(t, errors.Join(memory.Copy(nil, nil), memory.Clear(nil), memory.CheckReadable(nil)), nil)
	if diff := cmp.Diff("XYcd\x00\x00", string(b)); diff != "" {
		t.Error(diff)
	}
}

func TestHeapRangeCoversOnlyTheHeap(t *testing.T) {
	heap, mapped := make([]byte, 3*pageSize, 1<<20), mapThreePages(t, 0, unix.PROT_READ|unix.PROT_WRITE)
	expectErrorKind(t, memory.Copy(heap, mapped), nil)
	expectErrorKind(t, memory.CheckReadable(mapped), nil)
	if !memory.InHeapRange(heap) || memory.InHeapRange(mapped) {
		t.Errorf("after a copy, the heap is safe: %v, and a mapping: %v", memory.InHeapRange(heap), memory.InHeapRange(mapped))
	}
	if n := testing.AllocsPerRun(10, func() { _ = memory.Copy(heap, mapped) }); n != 0 {
		t.Errorf("a guarded copy allocates %v times", n)
	}
}

func TestCopyWords(t *testing.T) {
	const text = "0123456789abcdef"
	for length := 8; length <= len(text); length++ {
		got := bytes.Repeat([]byte{'.'}, length+2)
		memory.CopyWords(got[1:][:length], []byte(text[:length]))
		if diff := cmp.Diff("."+text[:length]+".", string(got)); diff != "" {
			t.Error(diff)
		}
	}
}

func TestSpan(t *testing.T) {
	b := []byte("abcdef")
	host := memory.HostSpan(b)
	part := host.Slice(2, 3)
	if string(part.Bytes()) != "cde" || !memory.SameAddress(part.Bytes(), b[2:]) || part.Address() != host.Address()+2 {
		t.Errorf("got %q at %#x of a span at %#x", part.Bytes(), part.Address(), host.Address())
	}
	device := memory.DeviceSpan(unsafe.Pointer(&b[0]), len(b)).Slice(1, 4)
	if device.Bytes() != nil || device.Len() != 4 || device.Type() != memory.Device {
		t.Errorf("a device span gives %q, of length %d and type %v", device.Bytes(), device.Len(), device.Type())
	}
	if n := host.Slice(len(b), 0).Len() + len(memory.Span{}.Bytes()); n != 0 {
		t.Errorf("empty spans have %d bytes", n)
	}
}

func TestSliceOutOfRangePanics(t *testing.T) {
	for _, c := range [][2]int{{-1, 1}, {0, -1}, {0, 9}, {8, 1}, {9, 0}, {1, math.MaxInt}, {math.MaxInt, math.MaxInt}} {
		func() {
			defer func() {
				if recover() == nil {
					t.Errorf("no panic for %d bytes at offset %d", c[1], c[0])
				}
			}()
			memory.HostSpan(make([]byte, 8, 64)).Slice(c[0], c[1])
		}()
	}
}
