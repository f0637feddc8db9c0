package rcache

import (
	"testing"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
)

func TestOwnedMemoryIsCachedWithoutAWatch(t *testing.T) {
	r := newFixture(t, largeLimits)
	page := mapPage(r, nil)
	r.AddOwned(memory.HostSpan(page[300:400]))
	r.AddOwned(memory.HostSpan(page[100:200]))
	for _, test := range []struct {
		start, end int
		cached     bool
	}{{100, 200, true}, {150, 160, true}, {300, 301, true}, {0, 50, false}, {99, 200, false}, {100, 201, false}, {150, 350, false}, {400, 401, false}} {
		r.use(page[test.start:test.end], uct.RemoteRead)
		if hit := r.use(page[test.start:test.end], uct.RemoteRead); hit != test.cached {
			t.Errorf("second use of [%d, %d): hit = %v, expected %v", test.start, test.end, hit, test.cached)
		}
	}
}

func TestRemoveOwnedInvalidatesOnlyItsEntries(t *testing.T) {
	r := newFixture(t, largeLimits)
	page := mapPage(r, nil)
	removed, kept := page[:200], page[200:400]
	r.AddOwned(memory.HostSpan(removed))
	r.AddOwned(memory.HostSpan(kept))
	r.use(removed[:100], 0)
	r.use(kept, 0)
	held := r.acquire(removed[100:], 0)
	r.RemoveOwned(memory.HostSpan(removed))
	r.expect(2, counts{"misses": 3, "invalidations": 2})
	held.Release()
	r.equal("hits", []bool{r.use(kept, 0), r.use(removed[:100], 0)}, []bool{true, false})
	r.expect(1, counts{"hits": 1, "misses": 4, "invalidations": 2, "uncached": 1})
}

func TestRemoveOwnedDuringARegistration(t *testing.T) {
	r := newFixture(t, largeLimits)
	page := mapPage(r, nil)
	r.AddOwned(memory.HostSpan(page))
	finish := startStalledAcquire(r, page)
	r.RemoveOwned(memory.HostSpan(page))
	e, err := finish()
	r.must(err)
	e.Release()
	r.expect(0, counts{"misses": 1, "uncached": 1})
}
