package memory_test

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
)

func TestCopyNonTemporalCopiesExactlyItsBytes(t *testing.T) {
	source := make([]byte, 5000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(source) // it cannot fail
	for offset := range 65 {
		for _, length := range []int{0, 1, 4095, 4096, 4097, 4159, 4160} {
			got := make([]byte, len(source))
			expected := slices.Clone(got)
			copy(expected[offset:], source[3:][:length])
			memory.CopyNonTemporal(got[offset:], source[3:][:length])
			if !bytes.Equal(got, expected) {
				t.Fatalf("%d bytes at offset %d differ", length, offset)
			}
		}
	}
	hole := mapThreePages(t, 1, unix.PROT_NONE)
	expectErrorKind(t, memory.CatchFaults(func() { memory.CopyNonTemporal(hole, make([]byte, len(hole))) }), status.ErrBadAddress)
}

func TestPrefaultAvoidsMostFaultsOfAFirstWrite(t *testing.T) {
	const size = 4 << 20
	fd, err := sys.NewSharedFile("prefault", size)
	expectErrorKind(t, err, nil)
	defer func() { expectErrorKind(t, unix.Close(fd), nil) }()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	faults := func(prepare func([]byte)) int64 {
		pages, err := sys.MapSharedFile(fd, size)
		expectErrorKind(t, err, nil)
		var before, after unix.Rusage
		expectErrorKind(t, unix.Getrusage(unix.RUSAGE_THREAD, &before), nil)
		prepare(pages[1:])
		clear(pages[1:])
		expectErrorKind(t, unix.Getrusage(unix.RUSAGE_THREAD, &after), nil)
		expectErrorKind(t, unix.Munmap(pages), nil)
		return after.Minflt - before.Minflt
	}
	faults(func([]byte) {}) // the pages must exist
	const groups = size / (64 << 10)
	if got := faults(memory.Prefault); got > 8*groups {
		t.Errorf("%d faults for %d groups of pages", got, groups)
	}
}
