package e2e

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// usage is what a process holds.
type usage struct {
	Heap        int // live bytes
	Shared      int // bytes of the rings' files that are in memory, whoever touched them
	Rings       int // mappings
	Goroutines  int
	Descriptors int
	Ports       int // listening sockets
}

var measureUsage = defineCommand(func(*node, none) (u usage, err error) {
	if err := errors.Join(u.countRings(), u.countDescriptors()); err != nil {
		return u, err
	}
	runtime.GC()
	runtime.GC() // a sync.Pool keeps its contents for one more cycle
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	u.Heap, u.Goroutines = int(stats.HeapAlloc), runtime.NumGoroutine()
	return u, nil
})

func (u *usage) countRings() error {
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(maps)) {
		if !strings.Contains(line, "/memfd:") {
			continue
		}
		var first, last uintptr
		if _, err := fmt.Sscanf(line, "%x-%x", &first, &last); err != nil {
			return err
		}
		resident, err := residentBytes(first, last-first)
		if err != nil {
			return err
		}
		u.Rings, u.Shared = u.Rings+1, u.Shared+resident
	}
	return nil
}

func residentBytes(address, length uintptr) (resident int, err error) {
	pages := make([]byte, int(length)/os.Getpagesize())
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, address, length, uintptr(unsafe.Pointer(&pages[0])))
	if errno != 0 && errno != unix.ENOMEM { // which says that it was unmapped meanwhile
		return 0, errno
	}
	for _, page := range pages {
		resident += int(page&1) * os.Getpagesize()
	}
	return resident, nil
}

func (u *usage) countDescriptors() error {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if listens, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); listens == 1 {
			u.Ports++
		}
	}
	u.Descriptors = len(entries)
	return err
}

func (u usage) memory() int { return u.Heap + u.Shared }

// A baseline is what a peer held at some time.
type baseline struct {
	*peer
	usage
}

func measureBaselines(peers ...*peer) (list []baseline) {
	for _, p := range peers {
		list = append(list, baseline{p, measureUsage.run(p, none{})})
	}
	return list
}

// waitForUsage waits until every peer holds little enough. It has them poll, since a
// single-owner worker gives memory back only inside its calls.
func waitForUsage(bases []baseline, isAcceptable func(base, now usage) bool) {
	t := bases[0].t
	t.Helper()
	waitUntil(t, func() (err error) {
		for _, base := range bases {
			waitInWorker.run(base.peer, 100*time.Millisecond)
			if now := measureUsage.run(base.peer, none{}); !isAcceptable(base.usage, now) {
				err = errors.Join(err, fmt.Errorf("process %d holds %+v, and had %+v", base.pid(), now, base.usage))
			}
		}
		return err
	})
}

func hasNoMemoryGrowth(base, now usage) bool { return now.memory() <= base.memory()+64<<10 }

func hasNoGrowth(base, now usage) bool {
	return hasNoMemoryGrowth(base, now) && now.Rings <= base.Rings && now.Goroutines <= base.Goroutines && now.Descriptors <= base.Descriptors
}

var cpuTime = defineCommand(func(*node, none) (time.Duration, error) {
	var spent unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &spent)
	return time.Duration(spent.Nano()), err
})

// assertCPUShare checks the processor time that the peer uses while during runs.
func assertCPUShare(p *peer, what string, limit float64, during func()) {
	p.t.Helper()
	began, before := time.Now(), cpuTime.run(p, none{})
	during()
	used, elapsed := cpuTime.run(p, none{})-before, time.Since(began)
	if p.t.Logf("%s: %v of processor time in %v", what, used, elapsed); used.Seconds() > limit*elapsed.Seconds() {
		p.t.Errorf("that is over %v%% of a core", 100*limit)
	}
}
