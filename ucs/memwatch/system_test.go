//go:build system

package memwatch

import (
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
)

func openWatch(t testing.TB) memory.Watch {
	w, err := Watcher{}.WatchMemory()
	must(t, err)
	t.Cleanup(func() { must(t, w.Close()) })
	return w
}

// drainOverlapping drains w, and leaves out what the runtime has done elsewhere.
func drainOverlapping(w memory.Watch, start, end uint64) (got ranges) {
	w.Drain(got.add)
	return slices.DeleteFunc(got, func(r [2]uint64) bool { return r[1] <= start || end <= r[0] })
}

func waitUntil(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

// unused is an address that nothing maps, aligned to a page and to no more.
var unused = uintptr(0x20_0000_0000 + pageSize)

func TestSystemEachCallReachesEachWatch(t *testing.T) {
	const anonymous = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
	watches, at, p := []memory.Watch{openWatch(t), openWatch(t)}, unused, uintptr(pageSize)
	first, third := [2]uint64{uint64(at), uint64(at + p)}, [2]uint64{uint64(at + 2*p), uint64(at + 3*p)}
	for _, step := range []struct {
		name     string
		call     [6]uintptr
		expected ranges
	}{
		{"mmap", [6]uintptr{unix.SYS_MMAP, at, p, unix.PROT_READ, anonymous | unix.MAP_FIXED_NOREPLACE}, nil},
		{"MAP_FIXED", [6]uintptr{unix.SYS_MMAP, at, p, unix.PROT_READ, anonymous | unix.MAP_FIXED}, ranges{first}},
		{"mprotect", [6]uintptr{unix.SYS_MPROTECT, at, p}, ranges{first}},
		{"MADV_DONTNEED", [6]uintptr{unix.SYS_MADVISE, at, p, unix.MADV_DONTNEED}, ranges{first}},
		{"MADV_DONTFORK", [6]uintptr{unix.SYS_MADVISE, at, p, unix.MADV_DONTFORK}, nil},
		{"mremap", [6]uintptr{unix.SYS_MREMAP, at, p, p, unix.MREMAP_MAYMOVE | unix.MREMAP_FIXED, at + 2*p}, ranges{first, third}},
		{"munmap", [6]uintptr{unix.SYS_MUNMAP, at + 2*p, p}, ranges{third}},
		{"process_madvise", [6]uintptr{unix.SYS_PROCESS_MADVISE, ^uintptr(0), 0, 0, unix.MADV_DONTNEED}, everything},
		{"shmat", [6]uintptr{unix.SYS_SHMAT, ^uintptr(0), at, shmRemap}, ranges{{first[0], everything[0][1]}}},
	} {
		c := step.call
		_, _, _ = unix.Syscall6(c[0], c[1], c[2], c[3], c[4], c[5], 0) // a report does not depend on the outcome
		for _, w := range watches {
			if diff := cmp.Diff(step.expected, drainOverlapping(w, first[0], third[1])); diff != "" {
				t.Errorf("%s (-expected +got):\n%s", step.name, diff)
			}
		}
	}
}

func TestSystemShrinkingTheHeapIsReported(t *testing.T) {
	w := openWatch(t)
	brk := func(to uint64) uint64 {
		now, _, _ := unix.RawSyscall(unix.SYS_BRK, uintptr(to), 0, 0)
		return uint64(now)
	}
	start := brk(0)
	end := brk(start + 4*pageSize)
	waitUntil(t, "the heap to be covered", func() bool { return w.Covers(start, end) })
	drainOverlapping(w, start, end)
	brk(start)
	if got := drainOverlapping(w, end-1, end); len(got) != 1 || got[0][0] != start {
		t.Errorf("a shrink from %#x to %#x is reported as %#x", end, start, got)
	}
}

func unmapUnused() { _, _, _ = unix.Syscall(unix.SYS_MUNMAP, unused, uintptr(pageSize), 0) }

func TestSystemOverflowMeansEverythingOnce(t *testing.T) {
	w := openWatch(t)
	for range ringSlots + 1 {
		unmapUnused()
	}
	got := drainOverlapping(w, 0, 1)
	unmapUnused()
	got = append(got, drainOverlapping(w, uint64(unused), uint64(unused+1))...)
	if diff := cmp.Diff(ranges{everything[0], {uint64(unused), uint64(unused) + pageSize}}, got); diff != "" {
		t.Error(diff)
	}
}

// MADV_POPULATE_WRITE blocks until the page's userfaultfd is serviced.
func TestSystemACallInProgressIsReportedAndStopsCovering(t *testing.T) {
	const uffdioAPI, uffdioRegister, version, missing = 0xc018aa3f, 0xc020aa00, 0xaa, 1
	w := openWatch(t)
	page, start, end := mapPages(t, -1, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC, 0, 0)
	for _, request := range [][5]uint64{{uffdioAPI, version}, {uffdioRegister, start, pageSize, missing}} {
		if errno == 0 {
			_, _, errno = unix.Syscall(unix.SYS_IOCTL, fd, uintptr(request[0]), uintptr(unsafe.Pointer(&request[1])))
		}
	}
	if errno != 0 {
		t.Fatalf("userfaultfd: %v", errno)
	}
	returned := make(chan error)
	go func() { returned <- unix.Madvise(page, unix.MADV_POPULATE_WRITE) }()
	waitUntil(t, "the report", func() bool { return len(drainOverlapping(w, start, end)) > 0 })
	if w.Covers(start, end) {
		t.Error("memory is covered while a call is in progress")
	}
	must(t, unix.Close(int(fd)))
	must(t, <-returned)
	waitUntil(t, "the memory to be covered", func() bool { return w.Covers(start, end) })
}

// The child unmaps the same address, and has a watch of its own.
func TestSystemChildrenSeeOnlyTheirOwnCalls(t *testing.T) {
	w := openWatch(t)
	for name, flags := range map[string]uintptr{"this pid namespace": 0, "another": unix.CLONE_NEWPID} {
		child := exec.Command("/proc/self/exe", "-test.run=^TestSystemEachCallReachesEachWatch$")
		child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: flags}
		if out, err := child.CombinedOutput(); err != nil {
			t.Errorf("in %s: %v\n%s", name, err, out)
		}
		if got := drainOverlapping(w, uint64(unused), uint64(unused+1)); len(got) > 0 {
			t.Errorf("the parent of a child in %s was told %#x", name, got)
		}
	}
}

func TestSystemLastCloseLeavesNothing(t *testing.T) {
	descriptors := func() int {
		w := openWatch(t)
		must(t, w.Close())
		entries, err := os.ReadDir("/proc/self/fd")
		must(t, err)
		return len(entries)
	}
	if first, second := descriptors(), descriptors(); first != second {
		t.Errorf("%d descriptors became %d", first, second)
	}
}

// A call that is not watched takes the same path in every process.
func BenchmarkSystemCalls(b *testing.B) {
	for _, state := range []string{"off", "on"} {
		if state == "on" {
			openWatch(b)
		}
		for name, call := range map[string]func(){"getppid": func() { _, _, _ = unix.RawSyscall(unix.SYS_GETPPID, 0, 0, 0) }, "munmap": unmapUnused} {
			b.Run(name+"/"+state, func(b *testing.B) {
				for b.Loop() {
					call()
				}
			})
		}
	}
}
