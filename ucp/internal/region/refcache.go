package region

// A RefCache holds one reference to a worker's most recently used region, and counts the
// worker's further references to it without atomic operations. The zero value is empty.
//
// Drop a reference that RefCached took through the same cache, whatever it holds by then.
type RefCache struct {
	region   *Region
	refs     int64
	disabled bool
}

// Region returns the cached region, or nil.
func (c *RefCache) Region() *Region { return c.region }

// Cache makes r the cached region, and reports whether it is open.
func (c *RefCache) Cache(r *Region) bool {
	if c.region != r {
		c.replace(r)
	}
	return c.region != nil && !r.IsClosed()
}

func (c *RefCache) replace(r *Region) {
	c.Flush()
	if !c.disabled && r.Ref() {
		c.region = r
	}
}

// RefCached adds a reference to the cached region.
func (c *RefCache) RefCached() { c.refs++ }

// UnrefCached drops a reference to the cached region.
func (c *RefCache) UnrefCached() { c.refs-- }

// Unref drops a reference to any region.
func (c *RefCache) Unref(r *Region) {
	if c.region == r {
		c.refs--
	} else {
		r.Unref()
	}
}

// Flush empties the cache, so that a closed region can be freed.
func (c *RefCache) Flush() {
	if c.region != nil {
		c.region.refs.Add(c.refs)
		c.region.Unref()
		c.region, c.refs = nil, 0
	}
}

// Close flushes the cache for the last time: it then caches nothing.
func (c *RefCache) Close() {
	c.Flush()
	c.disabled = true
}
