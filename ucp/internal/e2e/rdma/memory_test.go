//go:build rdma

package rdma_test

import (
	"bytes"
	"errors"
	"runtime/debug"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ib/rcverbs"
)

// countingComponent is rc_verbs with its registrations counted. If naive, it keeps them by address, and never closes them early.
type countingComponent struct {
	rcverbs.Component
	naive bool
	large *atomic.Int32
}

const size = 256 << 10

func (s countingComponent) option(c *ucp.Config) { c.Components = []uct.Component{s} }

func (s countingComponent) Open(config uct.Config) ([]uct.Domain, error) {
	domains, err := s.Component.Open(config)
	if err == nil {
		domains[0] = &countingDomain{domains[0], s, map[uint64]uct.Region{}}
	}
	return domains, err
}

type countingDomain struct {
	uct.Domain
	countingComponent countingComponent
	kept              map[uint64]uct.Region
}

type unclosedRegion struct{ uct.Region }

func (unclosedRegion) Close() error { return nil }

func (d *countingDomain) Register(span memory.Span, access uct.Access) (uct.Region, error) {
	if span.Len() < size {
		return d.Domain.Register(span, access)
	}
	if d.countingComponent.large.Add(1); !d.countingComponent.naive {
		return d.Domain.Register(span, access)
	}
	if d.kept[span.Address()] == nil {
		region, err := d.Domain.Register(span, access)
		if err != nil {
			return nil, err
		}
		d.kept[span.Address()] = region
	}
	return unclosedRegion{d.kept[span.Address()]}, nil
}

func (d *countingDomain) Close() (err error) {
	for _, region := range d.kept {
		err = errors.Join(err, region.Close())
	}
	return errors.Join(err, d.Domain.Close())
}

func TestSlicesAreReadDirectlyAndRegisteredOnce(t *testing.T) {
	spy := countingComponent{large: new(atomic.Int32)}
	a, b := open(t, spy.option, func(c *ucp.Config) { c.RendezvousThreshold = "auto" }), open(t)
	ab, ba := connect(t, a, b)
	data := make([]byte, 4*size)
	for range 5 {
		transferAndVerify(t, ab, ba, fillRandom(data))
	}
	if reads, made := getCounter(b.worker.Counters(), "direct_reads"), spy.large.Load(); reads != 5 || made != 1 {
		t.Errorf("%d direct reads and %d registrations, expected 5 and 1\n%s", reads, made, ab.Explain())
	}
}

func TestReadableRegionIsNotRegisteredAgain(t *testing.T) {
	spy := countingComponent{large: new(atomic.Int32)}
	a, b := open(t, spy.option), open(t)
	ab, ba := connect(t, a, b)
	region, err := a.Register(ucp.Bytes(newRandomBytes(3*size)), ucp.RegionConfig{Access: ucp.RemoteRead})
	requireNoError(t, err)
	for _, offset := range []int{0, 777, 2 * size} {
		if !bytes.Equal(transfer(t, ab, ba, region.Slice(offset, size)), region.Bytes()[offset:][:size]) {
			t.Errorf("the slice at %d arrived changed", offset)
		}
	}
	if reads, made := getCounter(b.worker.Counters(), "direct_reads"), spy.large.Load(); reads != 3 || made != 1 {
		t.Errorf("%d direct reads and %d registrations, expected 3 and 1", reads, made)
	}
}

// Package rc's tests show that this reads old pages when a registration does not own its memory.
func TestFreedHeapMemoryIsNeverStale(t *testing.T) {
	ab, ba := connect(t, open(t, func(c *ucp.Config) { c.CacheMaxRegions = "2" }), open(t))
	seen, reused := map[uint64]bool{}, 0
	for round := 0; reused < 3; round++ {
		if round == 100 {
			t.Fatal("the runtime does not reuse addresses")
		}
		debug.FreeOSMemory()
		data := newRandomBytes(size)
		if address := memory.HostSpan(data).Address(); seen[address] {
			reused++
		} else {
			seen[address] = true
		}
		transferAndVerify(t, ab, ba, data)
	}
}

func TestRemappedMemory(t *testing.T) {
	for name, c := range map[string]struct {
		options []option
		stale   bool
	}{
		"is never stale":                  {nil, false},
		"is stale with the guard removed": {[]option{countingComponent{naive: true, large: new(atomic.Int32)}.option}, true},
	} {
		t.Run(name, func(t *testing.T) {
			ab, ba := connect(t, open(t, c.options...), open(t))
			const protection, private = unix.PROT_READ | unix.PROT_WRITE, unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
			data, err := unix.Mmap(-1, 0, size, protection, private)
			requireNoError(t, err)
			defer func() { requireNoError(t, unix.Munmap(data)) }()
			transferAndVerify(t, ab, ba, fillRandom(data))
			start := unsafe.Pointer(&data[0])
			mapAgain := func() error {
				_, err := unix.MmapPtr(-1, 0, start, size, protection, private|unix.MAP_FIXED)
				return err
			}
			for how, replace := range map[string]func() error{
				"munmap":        func() error { return errors.Join(unix.MunmapPtr(start, size), mapAgain()) },
				"MAP_FIXED":     mapAgain,
				"MADV_DONTNEED": func() error { return unix.Madvise(data, unix.MADV_DONTNEED) },
			} {
				requireNoError(t, replace())
				if stale := !bytes.Equal(transfer(t, ab, ba, ucp.Bytes(fillRandom(data))), data); stale != c.stale {
					t.Errorf("after %s, stale is %v", how, stale)
				}
			}
		})
	}
}

func TestOneSidedOperationsNeedNoCallByTheTarget(t *testing.T) {
	a, b := open(t), open(t)
	var err error
	b.worker, err = b.NewWorker(ucp.WorkerConfig{SingleOwner: true})
	requireNoError(t, err)
	ab, _ := connect(t, a, b)
	region, err := b.Allocate(size, ucp.RegionConfig{Access: ucp.RemoteAll})
	requireNoError(t, err)
	key, err := ab.Import(region.Key())
	requireNoError(t, err)
	for _, length := range []int{8, 5000, size} {
		data, back := newRandomBytes(length), make([]byte, length)
		requireNoError(t, errors.Join(key.Put(newTestContext(t), 0, data), ab.Flush(newTestContext(t)), key.Get(newTestContext(t), 0, back)))
		if !bytes.Equal(back, data) || !bytes.HasPrefix(region.Bytes(), data) {
			t.Errorf("%d bytes did not get there and back", length)
		}
	}
	counters, err := b.Allocate(8, ucp.RegionConfig{Access: ucp.RemoteAtomic, DeviceAtomics: true})
	requireNoError(t, err)
	key, err = ab.Import(counters.Key())
	requireNoError(t, err)
	for expected := range uint64(3) {
		if old, err := key.Fetch(newTestContext(t), 0, ucp.Atomic{Op: ucp.Add, Width: 8, Operand: 1}); err != nil || old != expected {
			t.Errorf("fetched %d, %v; expected %d", old, err, expected)
		}
	}
	requireNoError(t, b.worker.Close())
}
