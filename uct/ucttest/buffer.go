package ucttest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// A buffer is local memory, with a region if the transport needs one.
type buffer struct {
	bytes  []byte
	region uct.Region
	err    error // why there is none: a transport that pins finds a bad address early
}

func (b buffer) span() memory.Span { return memory.HostSpan(b.bytes) }

func (b buffer) slice(offset, length int) buffer {
	return buffer{b.bytes[offset:][:length], b.region, b.err}
}

// buffer prepares b for operations on s, until the check ends.
func (p *pair) buffer(s *side, b []byte) buffer {
	if !p.attr.Caps.Has(uct.CapLocalRegion) {
		return buffer{bytes: b}
	}
	region, err := s.domain.Register(memory.HostSpan(b), 0)
	if errors.Is(err, status.ErrBadAddress) {
		return buffer{bytes: b, err: err}
	}
	must(p, err)
	s.closers = append(s.closers, region.Close)
	return buffer{b, region, nil}
}

// pattern returns bytes that depend on the seed and their position, none of them zero.
func pattern(seed uint64, size int) []byte {
	b := make([]byte, size+8)
	random := rand.NewPCG(seed, 1)
	for at := 0; at < size; at += 8 {
		binary.LittleEndian.PutUint64(b[at:], random.Uint64()|0x0101010101010101)
	}
	return b[:size:size]
}

// sizesUpTo returns the small sizes, and those around each power of two and the limit.
func sizesUpTo(limit int) []int {
	var sizes []int
	for size := range 70 {
		sizes = append(sizes, size)
	}
	for size := 128; size < limit; size *= 2 {
		sizes = append(sizes, size-1, size, size+1)
	}
	return slices.DeleteFunc(append(sizes, limit-1, limit), func(size int) bool { return size > limit })
}

// expectBytes names the first difference; a diff of megabytes would say less.
func expectBytes(t testing.TB, what string, got, expected []byte) {
	if bytes.Equal(got, expected) {
		return
	}
	at := 0
	for at < min(len(got), len(expected)) && got[at] == expected[at] {
		at++
	}
	t.Helper()
	t.Fatalf("%s: got %d bytes, expected %d; from offset %d got %.8x, expected %.8x", what, len(got), len(expected), at, got[at:], expected[at:])
}

// mapGuarded returns size bytes, of which those from offset good on have only the given protection.
func mapGuarded(t testing.TB, size, good, protection int) []byte {
	page := os.Getpagesize()
	edge := (good + page - 1) / page * page
	pages, err := unix.Mmap(-1, 0, edge+size+page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Munmap(pages)) })
	must(t, unix.Mprotect(pages[edge:], protection))
	return pages[edge-good:][:size:size]
}

func deviceSpan(t testing.TB, size int) memory.Span {
	return memory.DeviceSpan(unsafe.Pointer(&mapGuarded(t, size, 0, unix.PROT_NONE)[0]), size)
}
