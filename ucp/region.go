package ucp

import (
	"slices"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
)

// Access is what a peer that holds a region's key may do.
type Access = uct.Access

// The access rights.
const (
	RemoteRead   = uct.RemoteRead
	RemoteWrite  = uct.RemoteWrite
	RemoteAtomic = uct.RemoteAtomic
	RemoteAll    = RemoteRead | RemoteWrite | RemoteAtomic
)

// RegionConfig configures a [Region]. The zero value gives peers no access.
type RegionConfig struct {
	Access Access
	// DeviceAtomics has a network adapter apply the region's atomics, which is
	// faster across a network. They are then not atomic against the CPU's, and
	// are refused to a peer that cannot reach that adapter. By default the CPU applies them.
	DeviceAtomics bool
	// Memory is the type that Allocate allocates, one of [Context.MemoryTypes], and
	// Device the number of the device. Device memory takes no atomics but an adapter's.
	Memory memory.Type
	Device int
}

// A Region is memory that peers can reach by its key, through any worker of its
// context. It is safe for concurrent use.
type Region struct {
	context *Context
	view    *datatype.RegionView
}

// Allocate returns a region of size zeroed bytes, outside Go's heap. A peer on
// this host maps it, so that a put, a get or a long message from it is one plain copy.
func (c *Context) Allocate(size int, config RegionConfig) (*Region, error) {
	core, err := c.regions.Allocate(size, region.Config(config))
	if err != nil {
		return nil, wrapError("allocate", nil, err)
	}
	return c.publishRegion("allocate", core)
}

// Register returns a region of the application's own contiguous memory, which
// must stay mapped until the region is closed. The memory stays the application's,
// but peers that hold the key may read or write it at any moment until then.
func (c *Context) Register(buffer Buffer, config RegionConfig) (*Region, error) {
	source, err := buffer.core.RefAsSource()
	if err != nil {
		return nil, wrapError("register", nil, err)
	}
	core, err := c.regions.Register(source, region.Config(config))
	if err != nil {
		return nil, wrapError("register", nil, err)
	}
	return c.publishRegion("register", core)
}

// publishRegion lets peers reach the region by its token.
func (c *Context) publishRegion(op string, core *region.Region) (*Region, error) {
	view := datatype.NewRegionView(core)
	if err := c.registry.Add(view); err != nil {
		return nil, wrapError(op, nil, err)
	}
	return &Region{c, view}, nil
}

// Len returns the length in bytes.
func (r *Region) Len() int { return r.view.Region.Span().Len() }

// Bytes returns the memory, or nil if it is a device's or the region is closed. An allocated
// region's slice must not be touched after Close.
func (r *Region) Bytes() []byte {
	if r.view.Region.IsClosed() {
		return nil
	}
	return r.view.Region.Span().Bytes()
}

// Slice describes length bytes from offset. Unlike a slice of [Region.Bytes] it
// is safe against Close: operations under way keep the memory, and later ones fail.
func (r *Region) Slice(offset, length int) Buffer { return Buffer{r.view.Slice(offset, length)} }

// Key returns a new copy of the bytes that a peer passes to [Endpoint.Import].
// Whoever has them has the region's rights.
func (r *Region) Key() []byte { return slices.Clone(r.view.Region.Key()) }

// Close revokes the key: peers' later accesses fail with [ErrAccess], and none
// writes to registered memory once Close has returned. Allocated memory is freed
// when this side's operations on it have completed, or a second later if a worker
// has just used it for something short. Device and pinned memory is freed in the background,
// since a driver waits for running kernels to do that. Repeating it does nothing.
func (r *Region) Close() error {
	r.context.registry.Remove(r.view)
	return wrapError("close", nil, r.view.Region.Close())
}
