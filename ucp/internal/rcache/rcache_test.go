package rcache

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"time"
	"weak"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

func TestLocalUseTakesAnyEntryThatContainsIt(t *testing.T) {
	r, b := newFixture(t, largeLimits), make([]byte, 1000)
	r.use(b[100:500], uct.RemoteRead)
	r.equal("hits", []bool{r.use(b[100:500], 0), r.use(b[499:500], 0), r.use(b[99:500], 0), r.use(b[100:501], 0), r.use(b[99:100], 0)},
		[]bool{true, true, false, false, true})
	r.expect(3, counts{"hits": 3, "misses": 3})
}

func TestRemoteUseGetsExactlyItsRangeAndRights(t *testing.T) {
	r, b := newFixture(t, largeLimits), make([]byte, 1000)
	r.use(b, 0)
	r.use(b, uct.RemoteRead|uct.RemoteWrite)
	r.equal("hits", []bool{r.use(b, uct.RemoteRead), r.use(b[1:], uct.RemoteRead), r.use(b[:999], uct.RemoteRead), r.use(b[1:], uct.RemoteRead)},
		[]bool{false, false, false, true})
	r.equal("the region is the span", r.acquire(b[10:20], uct.RemoteRead).Region().Span() == memory.HostSpan(b[10:20]), true)
}

func TestHitsDoNotAllocate(t *testing.T) {
	r, all := newFixture(t, largeLimits), buffers(100, 64)
	r.equal("allocations", testing.AllocsPerRun(10, func() {
		for i, b := range all {
			e, err := r.Acquire(memory.HostSpan(b), uct.Access(i%2))
			if err != nil {
				t.Fatal(err)
			}
			e.Release()
		}
		r.Trim()
	}), 0.0)
}

func TestLeastRecentlyUsedGoesFirst(t *testing.T) {
	for _, limits := range []Limits{{Bytes: 399, Entries: 100}, {Bytes: 300, Entries: 100}, {Bytes: 1 << 20, Entries: 3}} {
		r, b := newFixture(t, limits), buffers(4, 100)
		var hits []bool
		for _, i := range []int{0, 1, 2, 0, 3, 0, 2, 3, 1} {
			hits = append(hits, r.use(b[i], 0))
		}
		r.equal("hits", hits, []bool{false, false, false, true, false, true, true, true, false})
		r.expect(3, counts{"hits": 4, "misses": 5, "evictions": 2})
	}
}

func TestWhatCannotFitEvictsNothing(t *testing.T) {
	r, b := newFixture(t, Limits{Bytes: 300, Entries: 3}), buffers(2, 100)
	held := r.acquire(b[0], 0)
	r.use(b[1], 0)
	large := r.acquire(make([]byte, 201), 0)
	r.expect(3, counts{"misses": 3, "uncached": 1})
	large.Release()
	held.Release()
	r.expect(2, counts{"misses": 3, "uncached": 1})
	r.use(make([]byte, 300), 0)
	r.expect(1, counts{"misses": 4, "uncached": 1, "evictions": 2})
}

func TestZeroLimitsCacheNothing(t *testing.T) {
	r, b := newFixture(t, Limits{}), make([]byte, 100)
	r.use(b, 0)
	r.use(b, 0)
	r.expect(0, counts{"misses": 2, "uncached": 2})
}

var global [64]byte

func TestOnlyTheHeapIsCached(t *testing.T) {
	r := newFixture(t, largeLimits)
	device, err := r.nic.Allocate(64, memory.Device, 0)
	r.must(err)
	for _, span := range []memory.Span{memory.HostSpan(global[:]), memory.HostSpan(mapPage(r, nil)), device.Span(), {}} {
		for range 2 {
			e, err := r.Acquire(span, uct.RemoteRead)
			r.must(err)
			e.Release()
		}
	}
	r.must(device.Close())
	r.expect(0, counts{"misses": 8, "uncached": 8})
}

func TestTrimGoesByIdleTime(t *testing.T) {
	r, b := newFixture(t, largeLimits), buffers(3, 100)
	held := r.acquire(b[0], 0)
	r.use(b[0], 0)
	r.use(b[1], 0)
	r.clock += time.Second
	r.use(b[2], 0)
	for range 100 { // as many workers would
		r.Trim()
	}
	r.expect(3, counts{"hits": 1, "misses": 3})
	r.clock = maxIdle
	r.Trim()
	r.expect(2, counts{"hits": 1, "misses": 3, "evictions": 1})
	r.clock += time.Hour
	held.Release()
	r.Trim()
	r.equal("the entry that was held is kept", r.use(b[0], 0), true)
	r.expect(1, counts{"hits": 2, "misses": 3, "evictions": 2})
}

func TestFailureEvictsAndRetriesOnce(t *testing.T) {
	r, b := newFixture(t, Limits{Bytes: 400, Entries: 4}), buffers(5, 100)
	r.nic.registering = func() error {
		if r.network.Live().Regions == 3 {
			return status.ErrLimit
		}
		return nil
	}
	r.acquire(b[0], 0)
	r.use(b[1], 0)
	r.use(b[2], 0)
	r.acquire(b[3], 0)
	r.expect(2, counts{"misses": 4, "evictions": 2, "failures": 1})

	r.acquire(b[1], 0)
	refused := weak.Make(&b[4][0])
	_, err := r.Acquire(memory.HostSpan(b[4]), 0)
	r.equal("the domain's error", errors.Is(err, status.ErrLimit), true)
	b[4] = nil
	r.equal("the refused buffer is let go", collected(refused), true)

	r.nic.registering = nil
	r.use(b[2], 0) // in the capacity that the failure freed
	r.expect(4, counts{"misses": 7, "evictions": 2, "failures": 3})
}

func TestRefusedDeviceMemoryEvictsOnlyAtALimit(t *testing.T) {
	r, b := newFixture(t, largeLimits), make([]byte, 100)
	for startErr, kept := range map[error]bool{status.ErrUnsupported: true, status.ErrLimit: false} {
		r.use(b, 0)
		r.nic.registering = func() error { return startErr }
		_, err := r.Acquire(memory.SpanAt(memory.Device, 0, 1<<40, 100), 0)
		r.equal("the domain's error", errors.Is(err, startErr), true)
		r.nic.registering = nil
		r.equal("a hit after "+startErr.Error(), r.use(b, 0), kept)
	}
}

func TestInvalidatedEntryEndsWithItsLastUser(t *testing.T) {
	r, b := newFixture(t, Limits{Bytes: 100, Entries: 1}), make([]byte, 100)
	first, second := r.acquire(b, uct.RemoteRead), r.acquire(b, uct.RemoteRead)
	first.Invalidate()
	second.Invalidate()
	first.Release()
	r.equal("hits", []bool{r.use(b, uct.RemoteRead), r.use(b, uct.RemoteRead)}, []bool{false, true})
	r.expect(2, counts{"hits": 2, "misses": 2})
	second.Release()
	r.expect(1, counts{"hits": 2, "misses": 2})
}

func collected(object weak.Pointer[byte]) bool {
	runtime.GC()
	return object.Value() == nil
}

// useAndDrop leaves the cache with the only reference to an object.
func useAndDrop(r *fixture) weak.Pointer[byte] {
	b := make([]byte, 100)
	r.use(b, 0)
	return weak.Make(&b[0])
}

func TestMemoryIsPinnedUntilItIsDeregistered(t *testing.T) {
	for _, failure := range []error{nil, status.ErrInvalid} {
		r := newFixture(t, largeLimits)
		var object weak.Pointer[byte]
		var gone []bool
		r.nic.closing = func() error {
			gone = append(gone, collected(object))
			return failure
		}
		object = useAndDrop(r)
		r.clock += maxIdle
		r.Trim()
		r.equal("collected during and after deregistration", append(gone, collected(object)), []bool{false, failure == nil})
	}
}

func TestDroppedCacheKeepsItsPins(t *testing.T) {
	r := newFixture(t, largeLimits)
	b := make([]byte, 100)
	e, err := New(r.nic, largeLimits, new(Counters)).Acquire(memory.HostSpan(b), 0)
	r.must(err)
	region, object := e.Region(), weak.Make(&b[0])
	for range 3 { // a Pinner's finalizer would run by then
		r.equal("collected", collected(object), false)
	}
	r.must(region.Close())
}

func TestCloseEndsEntriesInUse(t *testing.T) {
	r := newFixture(t, Limits{Bytes: 200, Entries: 2})
	idle := useAndDrop(r)
	cached, uncached := r.acquire(make([]byte, 100), 0), r.acquire(make([]byte, 300), 0)
	r.Close()
	r.expect(0, counts{"misses": 3, "uncached": 1})
	cached.Invalidate()
	cached.Release()
	uncached.Release()
	r.Trim()
	_, err := r.Acquire(memory.HostSpan(make([]byte, 1)), 0)
	r.equal("closed", errors.Is(err, status.ErrClosed), true)
	r.equal("the idle buffer is let go", collected(idle), true)
}

func TestReleasingTwicePanics(t *testing.T) {
	r := newFixture(t, largeLimits)
	e := r.acquire(make([]byte, 1), 0)
	e.Release()
	defer func() { r.equal("panicked", recover() != nil, true) }()
	e.Release()
}

// startStalledAcquire starts an Acquire that stays inside the domain until the returned function is called.
func startStalledAcquire(r *fixture, b []byte) (finish func() (*Entry, error)) {
	entered, resume := make(chan struct{}), make(chan struct{})
	r.nic.registering = func() error {
		r.nic.registering = nil
		close(entered)
		<-resume
		return nil
	}
	var acquiring sync.WaitGroup
	var e *Entry
	var err error
	acquiring.Go(func() { e, err = r.Acquire(memory.HostSpan(b), uct.RemoteRead) })
	<-entered
	return func() (*Entry, error) {
		close(resume)
		acquiring.Wait()
		return e, err
	}
}

func TestRacingMissesShareOneEntry(t *testing.T) {
	r, b := newFixture(t, Limits{Bytes: 200, Entries: 2}), buffers(2, 100)
	finish := startStalledAcquire(r, b[0])
	quick := r.acquire(b[0], uct.RemoteRead)
	slow, err := finish()
	r.must(err)
	r.equal("one entry", slow == quick, true)
	r.use(b[1], 0)
	r.expect(2, counts{"misses": 3})
}

func TestCloseWaitsForARegistration(t *testing.T) {
	r := newFixture(t, largeLimits)
	finish, closed := startStalledAcquire(r, make([]byte, 100)), make(chan struct{})
	go func() {
		r.Close()
		close(closed)
	}()
	for {
		e, err := r.Acquire(memory.Span{}, 0)
		if err != nil {
			break
		}
		e.Release()
		runtime.Gosched()
	}
	select {
	case <-closed:
		t.Error("Close returned while the domain was in a call")
	case <-time.After(10 * time.Millisecond):
	}
	_, err := finish()
	<-closed
	r.equal("closed", errors.Is(err, status.ErrClosed), true)
}

// The simulator panics on a region that is closed twice, or revoked once closed.
func TestWorkersShareACache(t *testing.T) {
	const workers, rounds = 8, 1000
	limits := Limits{Bytes: 1500, Entries: 12}
	r, all := newFixture(t, limits), buffers(8, 256)
	start := time.Now()
	r.now = func() time.Duration { return time.Since(start) * 10_000 }
	var running sync.WaitGroup
	for seed := range uint64(workers) {
		running.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range rounds {
				span := memory.HostSpan(all[random.IntN(len(all))][random.IntN(3)*64:][:64+random.IntN(2)*64])
				e, err := r.Acquire(span, uct.Access(random.IntN(2)))
				if err != nil {
					t.Error(err)
					return
				}
				runtime.Gosched()
				if have := e.Region().Span(); have.Address() > span.Address() || have.Address()+uint64(have.Len()) < span.Address()+uint64(span.Len()) {
					t.Errorf("got %v for %v", have, span)
				}
				if random.IntN(10) == 0 {
					e.Invalidate()
					e.Region().Revoke()
				}
				e.Release()
				r.Trim()
			}
		})
	}
	running.Wait()
	r.equal("acquisitions", r.counters.Hits.Load()+r.counters.Misses.Load(), uint64(workers*rounds))
	r.equal("open regions", r.network.Live().Regions, r.total.entries)
	if r.total != r.idleUsage || r.total.bytes > limits.Bytes || r.total.entries > limits.Entries {
		t.Errorf("at rest the cache holds %+v, of which %+v is idle", r.total, r.idleUsage)
	}
}
