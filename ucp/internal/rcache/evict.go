package rcache

// EvictIdle frees capacity for a registration that does not go through the cache.
func (c *Cache) EvictIdle() {
	c.mu.Lock()
	idle := c.takeIdle(func(*Entry) bool { return true })
	if len(idle) > 0 {
		c.calls.Add(1)
		defer c.calls.Done()
	}
	c.mu.Unlock()
	c.evict(idle)
}
