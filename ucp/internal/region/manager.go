// Package region is a context's registered memory: its domains, its regions with
// their keys and reference counts, and the memory handles of single operations.
// Everything but [RefCache] is safe for concurrent use.
package region

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/gocx-project/gocx/ucp/internal/rcache"
	"github.com/gocx-project/gocx/ucp/internal/wireup"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
)

// A Manager holds a context's domains. Its exported fields do not change once the context is open.
type Manager struct {
	Log         *zap.Logger
	CacheLimits rcache.Limits

	Domains      []*Domain
	Accelerators []*Domain // those among them that drive devices
	// Unavailable says why each other transport has no domain.
	Unavailable   []wireup.Rejection
	CacheCounters rcache.Counters

	mu           sync.RWMutex
	allocated    []*Region // the open regions of allocated host memory, by address
	hasAllocated atomic.Bool

	releasesMu  sync.Mutex
	lastRelease chan struct{} // is closed when all background releases so far have returned
}

// AddDomain takes over an opened transport. After an error it is still the caller's.
func (m *Manager) AddDomain(transport uct.Domain, name string) (*Domain, error) {
	d, err := newDomain(transport, name, len(m.Domains))
	if err != nil {
		return nil, err
	}
	if d.CachesRegistrations() {
		d.cache = rcache.New(transport, m.CacheLimits, &m.CacheCounters)
	}
	if d.Accelerator != nil {
		m.Accelerators = append(m.Accelerators, d)
	}
	m.Domains = append(m.Domains, d)
	return d, nil
}

// IsCacheEnabled reports whether the settings let the registration caches keep anything.
func (m *Manager) IsCacheEnabled() bool { return m.CacheLimits.Bytes > 0 && m.CacheLimits.Entries > 0 }

// CountCalibratedDomains returns how many domains have measured their costs. It only grows.
func (m *Manager) CountCalibratedDomains() (count int) {
	for _, d := range m.Domains {
		if d.Costs() != &d.estimates {
			count++
		}
	}
	return count
}

// Trim evicts idle registrations.
func (m *Manager) Trim() {
	for _, d := range m.Domains {
		if d.cache != nil {
			d.cache.Trim()
		}
	}
}

// ReleaseInBackground frees or unpins memory on another goroutine, in the order requested. A driver makes such a call
// wait for the application's running kernels, which may in turn wait for a worker, so no worker may make it.
func (m *Manager) ReleaseInBackground(release func() error) {
	done := make(chan struct{})
	m.releasesMu.Lock()
	defer m.releasesMu.Unlock()
	previous := m.lastRelease
	m.lastRelease = done
	go func() {
		defer close(done)
		if previous != nil {
			<-previous
		}
		if err := release(); err != nil {
			m.Log.Warn("releasing device or pinned memory", zap.Error(err))
		}
	}()
}

// waitForReleases returns when the background releases that have been requested so far have returned.
func (m *Manager) waitForReleases() {
	m.releasesMu.Lock()
	last := m.lastRelease
	m.releasesMu.Unlock()
	if last != nil {
		<-last
	}
}

// Close closes the domains, whose workers and regions must be closed.
func (m *Manager) Close() (err error) {
	m.waitForReleases()
	for _, d := range m.Domains {
		if d.cache != nil {
			d.cache.Close()
		}
		err = errors.Join(err, d.Transport.Close())
	}
	return err
}

func getAddress(b []byte) uint64 { return memory.HostSpan(b).Address() }

func (m *Manager) searchAllocated(address uint64) (index int, found bool) {
	return slices.BinarySearchFunc(m.allocated, address, func(r *Region, address uint64) int { return cmp.Compare(r.span.Address(), address) })
}

func (m *Manager) addAllocated(r *Region) {
	m.mu.Lock()
	defer m.mu.Unlock()
	index, _ := m.searchAllocated(r.span.Address())
	m.allocated = slices.Insert(m.allocated, index, r)
	m.hasAllocated.Store(true)
}

func (m *Manager) removeAllocated(r *Region) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if index, found := m.searchAllocated(r.span.Address()); found && m.allocated[index] == r {
		m.allocated = slices.Delete(m.allocated, index, index+1)
		m.hasAllocated.Store(len(m.allocated) > 0)
	}
}

// FindAllocated returns the allocated region that contains all of b, or nil.
func (m *Manager) FindAllocated(b []byte) *Region {
	if !m.hasAllocated.Load() || memory.InHeapRange(b) {
		return nil
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	index, found := m.searchAllocated(getAddress(b))
	if !found {
		index--
	}
	if index < 0 {
		return nil
	}
	if r := m.allocated[index]; getAddress(b)+uint64(len(b)) <= r.span.Address()+uint64(r.span.Len()) {
		return r
	}
	return nil
}
