package region

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// A Region is memory that is registered with every domain that can take it.
type Region struct {
	allocated bool // the memory is the region's own, and lasts until the last reference is gone
	pinned    bool
	closed    atomic.Bool
	// refs counts the operations on the region, and 1 until it is closed.
	refs atomic.Int64
	// accessLock is read-locked during a peer's access, which Close must wait for.
	accessLock sync.RWMutex

	manager     *Manager
	span        memory.Span
	accelerator *Domain // nil for host memory
	token       uint64
	access      uct.Access
	key         []byte

	registrations []uct.Region // by domain index; nil where there is none
	allocation    uct.Region   // the one among them that owns the memory, if any does
	freeMemory    func() error // if none does
	unpin         func() error
	parent        *Region
	deviceWrote   atomic.Bool // a device has written to host memory for a peer
}

// The errors of a region that is closed, for this side and for a peer.
var (
	ErrClosed  = fmt.Errorf("region %w", status.ErrClosed)
	ErrRevoked = fmt.Errorf("%w: the key is wrong, or its region was closed", status.ErrAccess)
)

// Span returns the memory. Pinned memory has the host's type here.
func (r *Region) Span() memory.Span { return r.span }

// Accelerator returns the domain that drives the memory; nil for host memory.
func (r *Region) Accelerator() *Domain { return r.accelerator }

// Token returns the random number by which peers name the region in messages.
func (r *Region) Token() uint64 { return r.token }

// Access returns what peers may do by messages.
func (r *Region) Access() uct.Access { return r.access }

// Key returns the encoded key, which must not be changed.
func (r *Region) Key() []byte { return r.key }

// IsAllocated reports whether the memory stays valid, and so cannot fault, for as long as a reference is held.
func (r *Region) IsAllocated() bool { return r.allocated }

// IsPinned reports whether devices can reach the region's host memory.
func (r *Region) IsPinned() bool { return r.pinned }

// IsClosed reports whether Close was called.
func (r *Region) IsClosed() bool { return r.closed.Load() }

// ownsHostMemory reports whether the region controls when its host memory is unmapped.
// Registration caches may then keep the keys that sends from parts of it need.
func (r *Region) ownsHostMemory() bool {
	return r.allocated && r.accelerator == nil && r.span.Len() > 0
}

// GetHandle returns the region's own registration with a domain, which is invalid if there is none. The region may be nil.
func (r *Region) GetHandle(d *Domain) Handle {
	if r == nil {
		return Handle{}
	}
	return Handle{Registration: r.registrations[d.Index]}
}

// HasReusableReadKey reports whether the region, which may be nil, has a key for
// reading that saves a slow registration with the domain.
func (r *Region) HasReusableReadKey(d *Domain) bool {
	return r != nil && d.CachesRegistrations() && r.access&uct.RemoteRead != 0 && r.registrations[d.Index] != nil
}

// Close revokes the key and drops the region's own reference. Repeating it does nothing.
func (r *Region) Close() error {
	r.accessLock.Lock()
	wasClosed := r.closed.Swap(true)
	r.accessLock.Unlock()
	if wasClosed {
		return nil
	}
	if r.ownsHostMemory() {
		r.manager.removeAllocated(r)
	}
	for _, registration := range r.registrations {
		if registration != nil {
			registration.Revoke()
		}
	}
	if r.accelerator != nil || r.deviceWrote.Load() { // copies that were started for peers must end first
		for _, d := range r.manager.Domains {
			d.Synchronize()
		}
	}
	return r.release()
}

// Ref adds a reference, unless the region is closed.
func (r *Region) Ref() bool {
	for refs := r.refs.Load(); refs > 0 && !r.closed.Load(); refs = r.refs.Load() {
		if r.refs.CompareAndSwap(refs, refs+1) {
			return true
		}
	}
	return false
}

// Unref drops a reference, and frees the region with the last. It never waits for a device.
func (r *Region) Unref() {
	_ = r.release() // Close has returned, so there is no caller to report to
}

func (r *Region) release() error {
	switch {
	case r.refs.Add(-1) > 0:
		return nil
	case r.allocated && r.accelerator != nil || r.unpin != nil:
		r.manager.ReleaseInBackground(r.free)
		return nil
	}
	return r.free()
}

func (r *Region) free() (err error) {
	if r.unpin != nil {
		err = r.unpin()
	}
	for i, d := range r.manager.Domains {
		if r.ownsHostMemory() && d.cache != nil {
			d.cache.RemoveOwned(r.span)
		}
		if registration := r.registrations[i]; registration != nil && registration != r.allocation {
			err = errors.Join(err, registration.Close())
		}
	}
	switch {
	case r.allocation != nil:
		err = errors.Join(err, r.allocation.Close())
	case r.freeMemory != nil:
		err = errors.Join(err, r.freeMemory())
	case r.parent != nil:
		r.parent.Unref()
	}
	return err
}

// BeginAccess starts a short access on a peer's behalf, which Close waits for. It fails if the region is closed.
func (r *Region) BeginAccess() error {
	r.accessLock.RLock()
	if r.closed.Load() {
		r.accessLock.RUnlock()
		return ErrRevoked
	}
	return nil
}

// EndAccess ends what BeginAccess started.
func (r *Region) EndAccess() { r.accessLock.RUnlock() }

// MarkDeviceWrite says that a device is about to write to the region for a peer, so that Close waits for it.
func (r *Region) MarkDeviceWrite() { r.deviceWrote.Store(true) }
