package cudaipc

import (
	"errors"
	"sync"

	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

// A poolCache has the imported pools of one peer.
type poolCache struct {
	mu    sync.Mutex
	pools map[poolKey]*importedPool
}

type poolKey struct {
	id     uint64
	device int
}

type importedPool struct {
	handle   driver.Pool
	refCount int // guarded by poolCache.mu
	// pointers has the export data of the imported allocations. The driver does not promise to count repeated imports.
	pointers sync.Map
}

func (pool *importedPool) importPointer(handle driver.IPCHandle) (driver.Pointer, error) {
	if _, imported := pool.pointers.LoadOrStore(handle, nil); imported {
		return 0, driver.AlreadyMapped
	}
	base, err := pool.handle.ImportPointer(handle)
	if err != nil {
		pool.pointers.Delete(handle)
	}
	return base, err
}

func (pool *importedPool) freePointer(handle driver.IPCHandle, base driver.Pointer) error {
	defer pool.pointers.Delete(handle)
	return driver.Free(base)
}

// acquire references the pool of key. If there is none it inserts imported, unless that is nil too.
func (c *poolCache) acquire(key poolKey, imported *importedPool) *importedPool {
	c.mu.Lock()
	defer c.mu.Unlock()
	pool := c.pools[key]
	if pool == nil && imported != nil {
		if c.pools == nil {
			c.pools = map[poolKey]*importedPool{}
		}
		pool = imported
		c.pools[key] = pool
	}
	if pool != nil {
		pool.refCount++
	}
	return pool
}

// release destroys the pool with its last reference.
func (c *poolCache) release(key poolKey) error {
	c.mu.Lock()
	pool := c.pools[key]
	pool.refCount--
	isLast := pool.refCount == 0
	if isLast {
		delete(c.pools, key)
	}
	c.mu.Unlock()
	if !isLast {
		return nil
	}
	return pool.handle.Destroy()
}

func (p *peer) importFromPool(info *exportInfo, device int, requests *client) (view, error) {
	key := poolKey{info.poolID, device}
	pool := p.pools.acquire(key, nil)
	if pool == nil {
		imported, err := p.importPool(info, device, requests)
		if err != nil {
			return view{}, err
		}
		if pool = p.pools.acquire(key, imported); pool != imported { // another endpoint was first
			p.system.ReleaseInBackground(device, imported.handle.Destroy)
		}
	}
	var base driver.Pointer
	err := p.retryWhileMapped(device, func() (err error) {
		base, err = pool.importPointer(info.handle)
		return err
	})
	if err != nil {
		p.system.ReleaseInBackground(device, func() error { return p.pools.release(key) })
	}
	return view{base, func() error { return errors.Join(pool.freePointer(info.handle, base), p.pools.release(key)) }}, err
}

func (p *peer) importPool(info *exportInfo, device int, requests *client) (*importedPool, error) {
	fd, _, err := requests.requestDescriptor(info.key, 0)
	if err != nil {
		return nil, err
	}
	defer closeAll(fd)
	pool := new(importedPool)
	return pool, p.system.Do(device, func() (err error) {
		if pool.handle, err = driver.ImportPool(fd); err != nil {
			return err
		}
		if err = pool.handle.GrantAccess(p.system.Devices[device]); err != nil {
			p.system.ReleaseInBackground(device, pool.handle.Destroy)
		}
		return err
	})
}
