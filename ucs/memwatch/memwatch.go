// Package memwatch reports this process's unmaps, remaps and page discards, so
// that a registration cache can hold memory outside Go's heap.
//
// An eBPF program records each such system call on entry, in a ring that the process
// maps, so a report is visible before the call's effect. The programs require CAP_BPF
// and CAP_PERFMON, and are loaded while a watch is open.
//
// Changes that no system call of this process's own threads makes are not seen:
// IORING_OP_MADVISE, and calls by a process that shares the address space.
package memwatch

import (
	"math"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
)

// Watcher is a [memory.Watcher], which a transport's domain passes on. Its zero value works.
type Watcher struct{}

// shared is the one probe of this process, since each costs every system call on the machine.
var shared struct {
	sync.Mutex
	probe   *probe
	watches int
}

// WatchMemory returns a new watch. Its error wraps status.ErrLimit if a later
// try may work, and otherwise status.ErrUnsupported.
func (Watcher) WatchMemory() (memory.Watch, error) {
	shared.Lock()
	defer shared.Unlock()
	if shared.watches == 0 {
		p, err := attachProbe()
		if err != nil {
			return nil, err
		}
		shared.probe = p
	}
	shared.watches++
	return newWatch(shared.probe), nil
}

type watch struct {
	*probe
	next uint64 // the first report that Drain has not read
	// heapEnd is the highest program break that Covers has seen. A call of brk names only the new one.
	heapEnd atomic.Uint64
	skipped atomic.Bool // the kernel has skipped a run of the program
}

func newWatch(p *probe) *watch { return &watch{probe: p, next: p.ring.head.Load()} }

func (w *watch) Drain(changed func(start, end uint64)) {
	if w.skipped.Load() {
		changed(0, math.MaxUint64)
		return
	}
	for head := w.ring.head.Load(); w.next != head; w.next++ {
		c, ok := w.ring.read(w.next)
		if !ok {
			w.next = head
			changed(0, math.MaxUint64)
			return
		}
		c.reportRanges(w.heapEnd.Load(), changed)
	}
}

func (w *watch) Covers(start, end uint64) bool {
	// The kernel skips a program that is already running on the CPU, which requires kernel preemption.
	// Detecting that needs a system call, so it is checked here and invalidates the watch.
	stats, err := w.enter.Stats()
	if err != nil {
		return false
	}
	if stats.RecursionMisses > 0 {
		w.skipped.Store(true)
		return false
	}
	brk, _, _ := unix.RawSyscall(unix.SYS_BRK, 0, 0, 0)
	for seen := w.heapEnd.Load(); seen < uint64(brk) && !w.heapEnd.CompareAndSwap(seen, uint64(brk)); {
		seen = w.heapEnd.Load()
	}
	// A call in progress may have been reported, but not have taken effect yet.
	return w.ring.inProgress.Load() == 0 && isPrivateRange(start, end)
}

func (w *watch) Close() error {
	shared.Lock()
	defer shared.Unlock()
	p := w.probe
	if p == nil {
		return nil
	}
	w.probe = nil
	shared.watches--
	if shared.watches > 0 {
		return nil
	}
	shared.probe = nil
	return p.close()
}
