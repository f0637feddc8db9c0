// Package rcache keeps memory registrations for reuse.
//
// A device keeps the pages that it registered, while their address can be remapped to other pages: by
// munmap and mmap, or when Go's runtime releases freed pages and reuses them. So the cache keeps only
// Go heap memory, which it pins, the spans given to [Cache.AddOwned], and what a [memory.Watch]
// covers, if the domain offers one. Any other memory is registered for one use.
package rcache

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/stats"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
)

// maxIdle bounds how long an entry keeps an object alive that its program has dropped.
const maxIdle = 5 * time.Second

// Limits bound the cached entries, idle or in use.
type Limits struct {
	// With either at zero nothing is cached.
	Bytes, Entries int
	// HeapOnly keeps the cache from starting the domain's watch.
	HeapOnly bool
}

// Counters count what caches do. Several caches may share them.
type Counters struct {
	Hits          stats.Counter `stat:"hits" help:"Buffers that were registered already."`
	Misses        stats.Counter `stat:"misses" help:"Buffers that had to be registered."`
	Evictions     stats.Counter `stat:"evictions" help:"Idle registrations evicted for capacity, for age or after a failure."`
	Uncached      stats.Counter `stat:"uncached" help:"Registrations made for one use: outside Go's heap and unwatched, or past the limits."`
	Invalidations stats.Counter `stat:"invalidations" help:"Registrations dropped because their memory may have been unmapped or changed."`
	Failures      stats.Counter `stat:"failures" help:"Attempts to register or deregister that failed, retries included."`
}

// A Cache holds registrations of one domain. It is safe for concurrent use.
type Cache struct {
	domain   uct.Domain
	limits   Limits
	counters *Counters
	now      func() time.Duration

	// The domain is slow, so it is called without mu. Close waits for those
	// calls, each of which is counted under mu while the cache is open.
	calls sync.WaitGroup

	watchMu sync.Mutex     // taken before mu
	watcher memory.Watcher // nil if there is none, or it has refused permanently

	mu        sync.Mutex
	index     index
	idle      pool.Queue[*Entry] // least recently used first
	busy      pool.Queue[*Entry] // uncached ones too
	total     usage              // of cached entries, and those being registered
	idleUsage usage              // the idle part of total
	owned     []extent           // sorted; see AddOwned
	closed    bool
	watchState
}

type usage struct{ bytes, entries int }

func (u *usage) add(e *Entry)    { u.bytes, u.entries = u.bytes+e.length(), u.entries+1 }
func (u *usage) remove(e *Entry) { u.bytes, u.entries = u.bytes-e.length(), u.entries-1 }

func (u usage) fits(e *Entry, limits Limits) bool {
	return u.entries < limits.Entries && e.length() <= limits.Bytes-u.bytes
}

var errClosed = fmt.Errorf("%w: the registration cache", status.ErrClosed)

// New returns an empty cache, which must be closed before domain is.
func New(domain uct.Domain, limits Limits, counters *Counters) *Cache {
	c := &Cache{domain: domain, limits: limits, counters: counters, now: sys.Now}
	if !limits.HeapOnly {
		c.watcher, _ = domain.(memory.Watcher)
	}
	return c
}

// Acquire returns a registration of span, to be released once. With no access
// rights its region may be larger than span. With any, it has exactly that range
// and those rights, so that its key reaches nothing else.
func (c *Cache) Acquire(span memory.Span, access uct.Access) (*Entry, error) {
	requested := extentOf(span, access)
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return nil, errClosed
	}
	c.drainWatch()
	var hit *Entry
	if span.Type() == memory.Host {
		hit = c.findAndRef(requested)
	}
	if stale := c.takeStale(); hit == nil || len(stale) > 0 {
		c.calls.Add(1)
		defer c.calls.Done()
		c.mu.Unlock()
		deregisterAll(stale)
	} else {
		c.mu.Unlock()
	}
	if hit != nil {
		c.counters.Hits.Inc()
		return hit, nil
	}
	c.counters.Misses.Inc()
	return c.registerMiss(span, requested)
}

// findAndRef returns one more reference to a cached entry that serves requested, if there is one.
func (c *Cache) findAndRef(requested extent) *Entry {
	e := c.index.find(requested)
	if e == nil {
		return nil
	}
	e.refs++
	if e.refs == 1 {
		c.idleUsage.remove(e)
		e.link.Remove()
		c.busy.Push(&e.link)
	}
	return e
}

func (c *Cache) registerMiss(span memory.Span, requested extent) (*Entry, error) {
	e := &Entry{cache: c, extent: requested, refs: 1}
	e.link.Value = e
	if e.pin(span) || c.trackOwned(e, span) || c.startWatching(e, span) {
		c.evict(c.reserve(e))
	}
	err := e.register(span)
	// A host without GPUDirect refuses every device buffer, which must not empty the cache each time.
	if err != nil && (span.Type().OnHost() || errors.Is(err, status.ErrLimit)) {
		c.mu.Lock()
		idle := c.takeIdle(func(*Entry) bool { return true })
		c.mu.Unlock()
		c.evict(idle)
		err = e.register(span)
	}
	if err != nil {
		c.mu.Lock()
		c.endRegistration(e)
		c.unreserve(e)
		c.mu.Unlock()
		e.unpin()
		return nil, err
	}
	used, err := c.publish(e)
	if used != e {
		e.deregister()
	}
	return used, err
}

// reserve reserves capacity for e, unless the entries in use leave none, and returns those that must go for it.
func (c *Cache) reserve(e *Entry) (victims []*Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if inUse := (usage{c.total.bytes - c.idleUsage.bytes, c.total.entries - c.idleUsage.entries}); !inUse.fits(e, c.limits) {
		return nil
	}
	victims = c.takeIdle(func(*Entry) bool { return !c.total.fits(e, c.limits) })
	e.cached = true
	c.total.add(e)
	return victims
}

// publish returns e, or an entry that another worker has made for the same memory meanwhile.
func (c *Cache) publish(e *Entry) (*Entry, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, errClosed
	}
	c.endRegistration(e)
	if !e.cached {
		c.counters.Uncached.Inc()
	} else if existing := c.findAndRef(e.extent); existing != nil {
		c.unreserve(e)
		return existing, nil
	} else {
		c.index.insert(e)
	}
	c.busy.Push(&e.link)
	return e, nil
}

func (c *Cache) unreserve(e *Entry) {
	if e.cached {
		e.cached = false
		c.total.remove(e)
	}
}

// removeFromIndex keeps a published entry from being found again.
func (c *Cache) removeFromIndex(e *Entry) {
	if e.cached {
		c.index.remove(e)
		c.unreserve(e)
	}
}

// takeIdle takes out idle entries, oldest first, while shouldTake returns true.
func (c *Cache) takeIdle(shouldTake func(*Entry) bool) (taken []*Entry) {
	for !c.idle.Empty() && shouldTake(c.idle.First()) {
		e := c.idle.First()
		e.link.Remove()
		c.idleUsage.remove(e)
		c.removeFromIndex(e)
		taken = append(taken, e)
	}
	return taken
}

func (c *Cache) evict(taken []*Entry) {
	for _, e := range taken {
		c.counters.Evictions.Inc()
		e.deregister()
	}
}

func deregisterAll(entries []*Entry) {
	for _, e := range entries {
		e.deregister()
	}
}

// Trim evicts the entries that have been idle for some seconds, however often it
// is called, and releases the pages of those whose memory has gone.
func (c *Cache) Trim() {
	c.mu.Lock()
	c.drainWatch()
	stale := c.takeStale()
	oldest := c.now() - maxIdle
	aged := c.takeIdle(func(e *Entry) bool { return e.idleSince <= oldest })
	if len(aged)+len(stale) > 0 {
		c.calls.Add(1)
		defer c.calls.Done()
	}
	c.mu.Unlock()
	deregisterAll(stale)
	c.evict(aged)
}

// Close deregisters everything, the entries in use too, whose Release then does
// nothing. No operation may still use their regions. It is idempotent.
func (c *Cache) Close() {
	c.mu.Lock()
	c.closed = true
	all := append(c.takeStale(), c.takeIdle(func(*Entry) bool { return true })...)
	for e := range c.busy.All() {
		e.link.Remove()
		c.removeFromIndex(e)
		all = append(all, e)
	}
	c.mu.Unlock()
	deregisterAll(all)
	c.calls.Wait()
	c.stopWatch()
}
