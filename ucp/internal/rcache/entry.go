package rcache

import (
	"runtime"
	"sync"
	"time"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/uct"
)

// An Entry is a registration, which several users may hold at once.
type Entry struct {
	cache *Cache
	extent
	region uct.Region
	pinner *runtime.Pinner // nil outside Go's heap

	// The cache's lock guards the rest.
	refs      int
	cached    bool // counts against the limits, and once published is in the index
	watched   bool // covered by the watch or an owned span, and not invalidated since
	idleSince time.Duration
	link      pool.Link[*Entry]
	node
}

// Region returns the registered memory, valid until Release. The cache closes
// it. Its key outlives Release; to revoke it, call [Entry.Invalidate] first.
func (e *Entry) Region() uct.Region { return e.region }

// Invalidate removes the entry from the cache. Its last Release deregisters it.
func (e *Entry) Invalidate() {
	e.cache.mu.Lock()
	defer e.cache.mu.Unlock()
	e.cache.removeFromIndex(e)
}

// Release ends one use, whose operations must have completed.
func (e *Entry) Release() {
	if e.unref() {
		defer e.cache.calls.Done()
		e.deregister()
	}
}

// unref drops a reference, and reports whether the caller must now deregister the entry.
func (e *Entry) unref() (last bool) {
	c := e.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.refs == 0 {
		panic("rcache: an entry was released more often than acquired")
	}
	e.refs--
	if e.refs > 0 || c.closed {
		return false
	}
	e.link.Remove()
	if !e.cached {
		c.calls.Add(1)
		return true
	}
	e.idleSince = c.now()
	c.idleUsage.add(e)
	c.idle.Push(&e.link)
	return false
}

// pinners keeps each Pinner in use reachable. The runtime ends the process when
// it collects one, as it would if a cache were dropped without Close.
var pinners sync.Map

// pin reports whether span is on Go's heap, where it then stays until unpin.
func (e *Entry) pin(span memory.Span) bool {
	b := span.Bytes()
	if !memory.OnHeap(b) {
		return false
	}
	e.pinner = new(runtime.Pinner)
	e.pinner.Pin(&b[0])
	pinners.Store(e.pinner, nil)
	return true
}

func (e *Entry) unpin() {
	if e.pinner != nil {
		e.pinner.Unpin()
		pinners.Delete(e.pinner)
		e.pinner = nil
	}
}

func (e *Entry) register(span memory.Span) (err error) {
	if e.region, err = e.cache.domain.Register(span, e.access); err != nil {
		e.cache.counters.Failures.Inc()
	}
	return err
}

// deregister leaves the memory pinned permanently if the device may still reach it.
func (e *Entry) deregister() {
	if err := e.region.Close(); err != nil {
		e.cache.counters.Failures.Inc()
		return
	}
	e.unpin()
}
