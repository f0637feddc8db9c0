package gdrcopy

import (
	"sync"
	"time"

	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
	"github.com/gocx-project/gocx/uct/cuda/internal/engine"
)

const (
	// Windows take BAR1 space, of which some GPUs have only 256 MiB. Those in use may exceed maxWindows.
	windowSize, maxWindows = 1 << 20, 64
	// idleTimeout bounds how long an unused window pins memory that its owner may have freed.
	idleTimeout = 2 * time.Second
	// retryInterval is how long a failure to map is cached.
	retryInterval = time.Second
)

// A windowKey is the part of an allocation that lies in one aligned range of windowSize.
type windowKey struct {
	allocation uint64 // never reused, as addresses are
	start, end driver.Pointer
}

// A window is a mapping for the CPU, or else the reason why there is none.
type window struct {
	*driver.Window
	key    windowKey
	device int
	err    error

	refs     int
	lastUsed time.Duration // or when it failed
	link     pool.Link[*window]
}

// A windowCache is safe for concurrent use.
type windowCache struct {
	system *engine.System
	gdr    *driver.GDR

	mu      sync.Mutex
	windows map[windowKey]*window
	idle    pool.Queue[*window] // least recently used first
}

// acquire returns the window that contains p, which stays mapped until release.
func (c *windowCache) acquire(allocation *driver.Allocation, p driver.Pointer) (*window, error) {
	aligned := p &^ (windowSize - 1)
	key := windowKey{allocation.ID, max(aligned, allocation.Base), min(aligned+windowSize, allocation.Base+driver.Pointer(allocation.Size))}
	c.mu.Lock()
	defer c.mu.Unlock()
	w := c.windows[key]
	if w != nil && w.err != nil && sys.Now()-w.lastUsed > retryInterval {
		c.evict(w)
		w = nil
	}
	if w == nil {
		w = c.add(key, allocation)
	}
	if w.err != nil {
		return nil, w.err
	}
	w.refs++
	w.link.Remove()
	return w, nil
}

func (c *windowCache) release(w *window) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w.refs--
	if w.refs == 0 {
		w.lastUsed = sys.Now()
		c.idle.Push(&w.link)
	}
}

// add first evicts the windows of freed allocations that had these addresses.
// If mapping fails, BAR1 may be full, so it evicts every idle window and tries once more.
func (c *windowCache) add(key windowKey, allocation *driver.Allocation) *window {
	end := allocation.Base + driver.Pointer(allocation.Size)
	c.evictIdle(func(old *window) bool {
		freed := old.key.allocation != allocation.ID && old.key.start < end && allocation.Base < old.key.end
		return freed || len(c.windows) >= maxWindows
	})
	w := &window{key: key, device: allocation.Device, lastUsed: sys.Now()}
	w.err = c.mapWindow(w)
	if w.err != nil && c.evictIdle(func(old *window) bool { return old.err == nil }) > 0 {
		w.err = c.mapWindow(w)
	}
	c.windows[key] = w
	w.link.Value = w
	c.idle.Push(&w.link)
	return w
}

// mapWindow relies on the SYNC_MEMOPS that cuda_copy set when it located or allocated the memory.
func (c *windowCache) mapWindow(w *window) error {
	return c.system.Do(w.device, func() (err error) {
		w.Window, err = c.gdr.Map(w.key.start, uint64(w.key.end-w.key.start))
		return err
	})
}

// trim evicts the windows that have been unused for at least idleDuration.
func (c *windowCache) trim(idleDuration time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := sys.Now()
	c.evictIdle(func(w *window) bool { return now-w.lastUsed >= idleDuration })
}

// evictIdle calls shouldEvict for the least recently used window first.
func (c *windowCache) evictIdle(shouldEvict func(*window) bool) (count int) {
	for w := range c.idle.All() {
		if shouldEvict(w) {
			c.evict(w)
			count++
		}
	}
	return count
}

func (c *windowCache) evict(w *window) {
	w.link.Remove()
	delete(c.windows, w.key)
	if w.err == nil {
		_ = c.system.Do(w.device, w.Close) // a failure is usual once the allocation has been freed
	}
}
