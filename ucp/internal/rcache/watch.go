package rcache

import (
	"errors"
	"slices"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
)

// watchState is the part of a cache that keeps memory outside Go's heap. The cache's lock guards it.
type watchState struct {
	watch       memory.Watch            // nil until such memory is met; set under starting too
	onChange    func(start, end uint64) // invalidate, bound once so that a hit allocates nothing
	registering []*Entry                // being registered, so not yet in the index
	stale       []*Entry                // idle when they were invalidated, and still registered
}

// startWatch returns the cache's watch, or nil if it cannot have one.
func (c *Cache) startWatch() memory.Watch {
	c.watchMu.Lock()
	defer c.watchMu.Unlock()
	if c.watch != nil || c.watcher == nil {
		return c.watch
	}
	watch, err := c.watcher.WatchMemory()
	if err != nil {
		if !errors.Is(err, status.ErrLimit) {
			c.watcher = nil
		}
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watch = watch
	c.onChange = c.invalidate
	return watch
}

func (c *Cache) stopWatch() {
	c.watchMu.Lock()
	defer c.watchMu.Unlock()
	if c.watch != nil {
		_ = c.watch.Close() // nothing depends on it any more
		c.mu.Lock()
		defer c.mu.Unlock()
		c.watch = nil
	}
}

// startWatching reports whether changes to e's memory will be reported from now on.
func (c *Cache) startWatching(e *Entry, span memory.Span) bool {
	if span.Type() != memory.Host || e.length() == 0 || !(usage{}).fits(e, c.limits) {
		return false
	}
	watch := c.startWatch()
	if watch == nil {
		return false
	}
	c.mu.Lock()
	c.drainWatch()
	e.watched = true
	c.registering = append(c.registering, e)
	c.mu.Unlock()
	return watch.Covers(e.start, e.end)
}

// endRegistration ends a registration. If its memory has changed meanwhile, it serves the one use.
func (c *Cache) endRegistration(e *Entry) {
	c.drainWatch()
	if i := slices.Index(c.registering, e); i >= 0 {
		c.registering = slices.Delete(c.registering, i, i+1)
		if !e.watched {
			c.unreserve(e)
		}
	}
}

// drainWatch must precede every search of the index.
func (c *Cache) drainWatch() {
	if c.watch != nil && !c.closed {
		c.watch.Drain(c.onChange)
	}
}

func (c *Cache) invalidate(start, end uint64) {
	for _, e := range c.registering {
		if e.start < end && start < e.end {
			e.watched = false
		}
	}
	for _, e := range c.index.root.appendOverlapping(nil, start, end) {
		if !e.watched { // pinned in Go's heap
			continue
		}
		c.counters.Invalidations.Inc()
		c.removeFromIndex(e)
		if e.refs == 0 {
			e.link.Remove()
			c.idleUsage.remove(e)
			c.stale = append(c.stale, e)
		}
	}
}

// takeStale returns entries for the caller to deregister.
func (c *Cache) takeStale() (taken []*Entry) {
	taken = c.stale
	c.stale = nil
	return taken
}
