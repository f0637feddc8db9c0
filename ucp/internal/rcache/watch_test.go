package rcache

import (
	"math"
	"testing"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// A scriptedWatch reports what its test tells it to.
type scriptedWatch struct {
	uct.Domain
	startErr       error
	uncovered      bool
	reports        [][2]uint64
	starts, closes int
}

func (w *scriptedWatch) WatchMemory() (memory.Watch, error) {
	w.starts++
	return w, w.startErr
}

func (w *scriptedWatch) Drain(changed func(start, end uint64)) {
	for _, report := range w.reports {
		changed(report[0], report[1])
	}
	w.reports = nil
}

func (w *scriptedWatch) Covers(_, _ uint64) bool { return !w.uncovered }

func (w *scriptedWatch) Close() error {
	w.closes++
	return nil
}

func (w *scriptedWatch) report(b []byte) {
	start := memory.HostSpan(b).Address()
	w.reports = append(w.reports, [2]uint64{start, start + uint64(len(b))})
}

func newScriptedFixture(t *testing.T) (*fixture, *scriptedWatch) {
	r := newFixture(t, largeLimits)
	w := &scriptedWatch{Domain: r.nic}
	r.Cache = New(w, largeLimits, new(Counters))
	return r, w
}

func TestWatchStartsWithForeignMemoryAndEndsWithTheCache(t *testing.T) {
	r, w := newScriptedFixture(t)
	r.use(make([]byte, 100), 0)
	r.equal("starts for Go's heap", w.starts, 0)
	page := mapPage(r, nil)
	r.equal("hits", []bool{r.use(page, 0), r.use(page, 0), r.use(page, uct.RemoteRead)}, []bool{false, true, false})
	r.equal("allocations of a hit", testing.AllocsPerRun(100, func() {
		e, _ := r.Acquire(memory.HostSpan(page), 0)
		e.Release()
	}), 0.0)
	r.Close()
	r.Close()
	r.equal("starts and closes", []int{w.starts, w.closes}, []int{1, 1})
}

func TestReportDropsOnlyTheWatchedEntriesThatItTouches(t *testing.T) {
	r, w := newScriptedFixture(t)
	page, heap := mapPage(r, nil), make([]byte, 100)
	idle, busy, beside := page[:100], page[100:200], page[200:300]
	r.use(idle, 0)
	r.use(beside, 0)
	r.use(heap, 0)
	held := r.acquire(busy, 0)
	w.report(page[99:200])
	r.equal("hit beside the report", r.use(beside, 0), true)
	r.expect(3, counts{"hits": 1, "misses": 4, "invalidations": 2})
	held.Release()
	r.expect(2, counts{"hits": 1, "misses": 4, "invalidations": 2})

	w.reports = [][2]uint64{{0, math.MaxUint64}}
	r.Trim()
	r.equal("hit on Go's heap", r.use(heap, 0), true)
	r.expect(1, counts{"hits": 2, "misses": 4, "invalidations": 3})
}

func TestMemoryThatChangesWhileItIsRegisteredIsNotKept(t *testing.T) {
	r, w := newScriptedFixture(t)
	page := mapPage(r, nil)
	finish := startStalledAcquire(r, page)
	w.report(page)
	r.Trim() // takes the report before the entry is in the index
	e, err := finish()
	r.must(err)
	e.Release()
	r.expect(0, counts{"misses": 1, "uncached": 1})
}

func TestWithoutAWatchMemoryIsRegisteredForEachUse(t *testing.T) {
	for name, test := range map[string]struct {
		startErr error
		starts   int
	}{"no privilege": {status.ErrUnsupported, 1}, "no descriptors": {status.ErrLimit, 3}, "not covered": {nil, 1}} {
		t.Run(name, func(t *testing.T) {
			r, w := newScriptedFixture(t)
			w.startErr, w.uncovered = test.startErr, test.startErr == nil
			r.equal("stale bytes", remapAndCheck(newPeer(r), cacheRegistrar(r)), false)
			r.expect(1, counts{"misses": 3, "uncached": 3}) // the one region is the peer's
			r.equal("starts", w.starts, test.starts)
		})
	}
}
