package rcache

import (
	"cmp"
	"slices"

	"github.com/gocx-project/gocx/ucs/memory"
)

// AddOwned declares that the caller keeps the host memory of span mapped until
// [Cache.RemoveOwned], so that registrations within it are cached without a watch.
// Owned spans must not overlap each other.
func (c *Cache) AddOwned(span memory.Span) {
	c.mu.Lock()
	defer c.mu.Unlock()
	i, _ := c.searchOwned(span.Address())
	c.owned = slices.Insert(c.owned, i, extentOf(span, 0))
}

// RemoveOwned undoes [Cache.AddOwned], and must precede the unmapping. It deregisters
// the idle entries within span; the last Release deregisters those in use.
func (c *Cache) RemoveOwned(span memory.Span) {
	c.mu.Lock()
	if i, found := c.searchOwned(span.Address()); found {
		c.invalidate(c.owned[i].start, c.owned[i].end)
		c.owned = slices.Delete(c.owned, i, i+1)
	}
	stale := c.takeStale()
	if len(stale) > 0 {
		c.calls.Add(1)
		defer c.calls.Done()
	}
	c.mu.Unlock()
	deregisterAll(stale)
}

func (c *Cache) searchOwned(start uint64) (index int, found bool) {
	return slices.BinarySearchFunc(c.owned, start, func(x extent, start uint64) int { return cmp.Compare(x.start, start) })
}

// trackOwned reports whether e lies within one owned span, whose removal will then invalidate it.
func (c *Cache) trackOwned(e *Entry, span memory.Span) bool {
	if span.Type() != memory.Host || e.length() == 0 {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	i, found := c.searchOwned(e.start)
	if !found {
		i--
	}
	if i < 0 || e.end > c.owned[i].end {
		return false
	}
	e.watched = true
	c.registering = append(c.registering, e)
	return true
}
