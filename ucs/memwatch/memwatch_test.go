package memwatch

import (
	"errors"
	"math"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
)

type ranges [][2]uint64

func (r *ranges) add(start, end uint64) { *r = append(*r, [2]uint64{start, end}) }

var everything = ranges{{0, math.MaxUint64}}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mapPages(t testing.TB, fd, flags int) (b []byte, start, end uint64) {
	b, err := unix.Mmap(fd, 0, int(pageSize), unix.PROT_READ|unix.PROT_WRITE, flags)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Munmap(b)) })
	start = memory.HostSpan(b).Address()
	return b, start, start + pageSize
}

func TestWithoutThePrivilegeTheErrorNamesIt(t *testing.T) {
	runtime.LockOSThread() // for good, so that the thread ends with the test
	must(t, unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]))
	_, err := Watcher{}.WatchMemory()
	if !errors.Is(err, status.ErrUnsupported) || !strings.Contains(err.Error(), "BPF") {
		t.Errorf("got %v", err)
	}
}

func TestRangesOfCalls(t *testing.T) {
	const huge, heapEnd = 2 << 20, 1 << 40
	p := pageSize
	at, to := 1<<30+p, 1<<31+p
	type args = [callArgs]uint64
	for name, test := range map[string]struct {
		call
		expected ranges
	}{
		"part of a page":  {call{unix.SYS_MUNMAP, args{at, 1}}, ranges{{at, at + p}}},
		"no length":       {call{unix.SYS_MUNMAP, args{at, 0}}, nil},
		"absurd length":   {call{unix.SYS_MUNMAP, args{at, math.MaxUint64}}, ranges{{at, math.MaxUint64}}},
		"tagged pointer":  {call{unix.SYS_MUNMAP, args{at | 5<<56, p}}, ranges{{at, at + p}}},
		"anonymous mmap":  {call{unix.SYS_MMAP, args{huge, 1, 0, unix.MAP_ANONYMOUS}}, ranges{{huge, huge + p}}},
		"huge mmap":       {call{unix.SYS_MMAP, args{huge, 1, 0, unix.MAP_ANONYMOUS | unix.MAP_HUGETLB}}, ranges{{huge, 2 * huge}}},
		"mremap":          {call{unix.SYS_MREMAP, args{at, p, 2 * p, unix.MREMAP_MAYMOVE, to}}, ranges{{at, at + p}}},
		"fixed mremap":    {call{unix.SYS_MREMAP, args{at, p, 2 * p, unix.MREMAP_FIXED, to}}, ranges{{at, at + p}, {to, to + 2*p}}},
		"brk down":        {call{unix.SYS_BRK, args{at}}, ranges{{at, heapEnd}}},
		"brk up":          {call{unix.SYS_BRK, args{heapEnd + p}}, nil},
		"brk query":       {call{unix.SYS_BRK, args{}}, nil},
		"shmat":           {call{unix.SYS_SHMAT, args{1, at}}, nil},
		"shmat over":      {call{unix.SYS_SHMAT, args{1, at, shmRemap}}, ranges{{at, math.MaxUint64}}},
		"harmless advice": {call{unix.SYS_MADVISE, args{at, p, unix.MADV_DONTFORK}}, nil},
		"unknown advice":  {call{unix.SYS_MADVISE, args{at, p, 999}}, ranges{{at, at + p}}},
		"process_madvise": {call{unix.SYS_PROCESS_MADVISE, args{3, at, 1, unix.MADV_DONTNEED}}, everything},
	} {
		var got ranges
		test.reportRanges(heapEnd, got.add)
		if diff := cmp.Diff(test.expected, got); diff != "" {
			t.Errorf("%s (-expected +got):\n%s", name, diff)
		}
	}
}

func TestUnfinishedReportMeansEverything(t *testing.T) {
	w := newWatch(&probe{ring: new(ring)})
	w.ring.head.Store(1)
	w.ring.slots[0].state.Store(1)
	var got ranges
	w.Drain(got.add)
	w.Drain(got.add)
	if diff := cmp.Diff(everything, got); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyPrivateAnonymousMemoryIsCovered(t *testing.T) {
	file, err := os.CreateTemp(t.TempDir(), "")
	must(t, err)
	defer func() { must(t, file.Close()) }()
	for name, test := range map[string]struct {
		fd, flags int
		expected  bool
	}{
		"private":      {-1, unix.MAP_PRIVATE | unix.MAP_ANONYMOUS, true},
		"shared":       {-1, unix.MAP_SHARED | unix.MAP_ANONYMOUS, false},
		"private file": {int(file.Fd()), unix.MAP_PRIVATE, false},
		"shared file":  {int(file.Fd()), unix.MAP_SHARED, false},
	} {
		if _, start, end := mapPages(t, test.fd, test.flags); isPrivateRange(start, end) != test.expected {
			t.Errorf("%s memory is covered: %v", name, !test.expected)
		}
	}
}

const someMaps = `1000-2000 rw-p 00000000 00:00 0    [heap]
2000-3000 rw-p 00000000 00:10 77   /anon_hugepage (deleted)
4000-5000 rw-p 00000000 00:00 0
5000-6000 rw-p 00000000 08:01 12   /lib/a b.so
7000-8000 rw-p 00000000 00:00 0
`

func TestARangeIsCoveredThroughoutOrNotAtAll(t *testing.T) {
	for r, expected := range map[[2]uint64]bool{
		{0x1800, 0x3000}: true, {0x4000, 0x5000}: true,
		{0x0fff, 0x2000}: false, {0x2000, 0x4001}: false, {0x4000, 0x5001}: false, {0x7000, 0x8001}: false,
	} {
		if isPrivateRangeIn(strings.NewReader(someMaps), r[0], r[1]) != expected {
			t.Errorf("%#x is covered: %v", r, !expected)
		}
	}
}

func FuzzMaps(f *testing.F) {
	f.Add(someMaps, uint64(0x1000), uint64(0x3000))
	f.Fuzz(func(t *testing.T, maps string, start, end uint64) {
		if isPrivateRangeIn(strings.NewReader(maps), start, end) && !isPrivateRangeIn(strings.NewReader(maps), start, start+1) {
			t.Error("a range is covered, and its first byte is not")
		}
	})
}
