//go:build system

package rcache

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/memwatch"
	"github.com/gocx-project/gocx/uct"
)

// An ignoringWatcher gives the kernel's watch, with its reports ignored.
type ignoringWatcher struct{}

type ignoringWatch struct{ memory.Watch }

func (ignoringWatcher) WatchMemory() (memory.Watch, error) {
	watch, err := memwatch.Watcher{}.WatchMemory()
	return ignoringWatch{watch}, err
}

func (ignoringWatch) Drain(func(start, end uint64)) {}

var page = uintptr(os.Getpagesize())

// An area is addresses far below those that the kernel hands out, so that nothing else takes them while they are unmapped.
type area struct {
	*peer
	base unsafe.Pointer
	size uintptr
}

func newArea(t *testing.T, watcher memory.Watcher, number int) area {
	r := newFixture(t, largeLimits)
	r.watcher = watcher
	return newAreaOf(r, number)
}

func newAreaOf(r *fixture, number int) area {
	a := area{newPeer(r), unsafe.Add(nil, 0x20_0000_0000+number<<30), 64 * page}
	r.must(a.mapAgain(unix.MAP_FIXED_NOREPLACE))
	r.Cleanup(a.unmap)
	return a
}

func (a area) bytes() []byte { return unsafe.Slice((*byte)(a.base), page) }
func (a area) unmap()        { a.must(unix.MunmapPtr(a.base, a.size)) }

func (a area) mapAgain(flags int) error {
	_, err := unix.MmapPtr(-1, 0, a.base, a.size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE|flags)
	return err
}

// warm gets the area cached, which waits for a moment when the runtime is in no watched call.
func (a area) warm() {
	for tries := 0; !a.use(a.bytes(), uct.RemoteRead); tries++ {
		if tries == 10_000 {
			_, err := memwatch.Watcher{}.WatchMemory()
			a.Fatalf("the memory is never cached; starting a watch gives %v", err)
		}
	}
}

func unmapAndMap(a area) {
	a.unmap()
	a.must(a.mapAgain(unix.MAP_FIXED_NOREPLACE))
}

// Each change puts other pages at the area's address.
var changes = map[string]func(area){
	"munmap":    unmapAndMap,
	"MAP_FIXED": func(a area) { a.must(a.mapAgain(unix.MAP_FIXED)) },
	"mremap away": func(a area) {
		moved, err := unix.MremapPtr(a.base, page, unsafe.Add(a.base, page), page, unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED)
		a.must(err)
		a.must(unix.MunmapPtr(moved, a.size-page))
		a.must(a.mapAgain(unix.MAP_FIXED_NOREPLACE))
	},
	"mremap over": func(a area) {
		_, err := unix.MremapPtr(unsafe.Add(a.base, a.size-page), page, a.base, page, unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED|unix.MREMAP_DONTUNMAP)
		a.must(err)
	},
	"MADV_DONTNEED": func(a area) {
		// The simulator holds pages by locking them, which forbids this advice. munlock is not watched.
		a.must(errors.Join(unix.Munlock(a.bytes()), unix.Madvise(a.bytes(), unix.MADV_DONTNEED)))
	},
	"overflow": func(a area) {
		unmapAndMap(a)
		for range 5000 {
			a.must(unix.MunmapPtr(unsafe.Add(a.base, a.size), page))
		}
	},
	"another thread": func(a area) {
		// The address is taken again as soon as it is free, while munmap may still be returning pages.
		done := make(chan error)
		go func() { done <- unix.MunmapPtr(a.base, a.size) }()
		for a.mapAgain(unix.MAP_FIXED_NOREPLACE) != nil {
			runtime.Gosched()
		}
		a.Cleanup(func() { a.must(<-done) })
	},
}

func TestSystemChangedMemoryNeverShowsOldPages(t *testing.T) {
	for name, change := range changes {
		for watcher, expectedStale := range map[memory.Watcher]bool{memwatch.Watcher{}: false, ignoringWatcher{}: true} {
			t.Run(name+map[bool]string{true: ", reports ignored"}[expectedStale], func(t *testing.T) {
				a := newArea(t, watcher, 0)
				for mark := range byte(3) {
					a.warm()
					change(a)
					a.equal("stale bytes", a.seesStale(cacheRegistrar(a.fixture), a.bytes(), mark+1), expectedStale)
				}
			})
		}
	}
}

func TestSystemThreadsRemapUnderOneCache(t *testing.T) {
	r := newFixture(t, largeLimits)
	r.watcher = memwatch.Watcher{}
	var areas []area
	for number := range 4 {
		areas = append(areas, newAreaOf(r, number))
	}
	var running sync.WaitGroup
	for _, a := range areas {
		running.Go(func() {
			for round := range 60 {
				for range 3 {
					r.equal("stale bytes", a.seesStale(cacheRegistrar(r), a.bytes(), byte(round+1)), false)
				}
				unmapAndMap(a)
			}
		})
	}
	running.Wait()
	if r.counters.Hits.Load() == 0 || r.counters.Invalidations.Load() == 0 {
		t.Errorf("%d hits and %d invalidations show nothing", r.counters.Hits.Load(), r.counters.Invalidations.Load())
	}
}
