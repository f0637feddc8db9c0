package memory_test

import (
	"testing"
	"unsafe"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
)

var (
	zeroedGlobal [64]byte
	filledGlobal = []byte("laid out by the linker")
)

func TestOnHeap(t *testing.T) {
	mapping := func(protection int) []byte {
		pages, err := unix.Mmap(-1, 0, 4096, protection, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = unix.Munmap(pages) })
		return pages
	}
	var local [32]byte
	large := make([]byte, 1<<20)
	for name, c := range map[string]struct {
		b        []byte
		expected bool
	}{
		"a tiny object":           {make([]byte, 1), true},
		"a large object":          {large, true},
		"its last byte":           {large[len(large)-1:], true},
		"a local, which escapes":  {local[:], true},
		"nil":                     {nil, false},
		"an empty slice":          {large[:0], false},
		"a zeroed global":         {zeroedGlobal[:], false},
		"a filled global":         {filledGlobal, false},
		"a constant":              {unsafe.Slice(unsafe.StringData("constant"), 8), false},
		"a mapping":               {mapping(unix.PROT_READ | unix.PROT_WRITE), false},
		"an inaccessible mapping": {mapping(unix.PROT_NONE), false},
	} {
		if diff := cmp.Diff(c.expected, memory.OnHeap(c.b)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}
