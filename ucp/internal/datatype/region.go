package datatype

import (
	"fmt"

	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucs/status"
)

// A RegionView makes buffers of a region's memory without allocating.
type RegionView struct {
	Region *region.Region

	local, peer Layout
	device      DeviceMemory
	data        []byte
}

// NewRegionView returns the view of r.
func NewRegionView(r *region.Region) *RegionView {
	v := &RegionView{Region: r}
	v.local = Layout{region: r, pinned: r.IsPinned()}
	v.peer = Layout{region: r, forPeer: true}
	if span := r.Span(); r.Accelerator() == nil {
		v.data = span.Bytes()
		v.local.hostRegion = r
	} else {
		v.data = newDeviceRange(span.Address(), span.Len())
		v.device = DeviceMemory{Span: span, Accelerator: r.Accelerator()}
		v.local.device, v.peer.device = &v.device, &v.device
	}
	return v
}

// Slice returns a range of the region for this side's use.
func (v *RegionView) Slice(offset, length int) Buffer {
	if size := v.Region.Span().Len(); offset < 0 || length < 0 || offset > size || length > size-offset {
		return Invalid(fmt.Errorf("%w: %d bytes at offset %d are outside a region of %d", status.ErrInvalid, length, offset, size))
	}
	return Buffer{v.data, &v.local}.Slice(offset, length)
}

// SliceForPeer returns a range within the region for a peer's access.
func (v *RegionView) SliceForPeer(offset, length int) Buffer {
	if v.peer.device == nil {
		return Buffer{v.data[offset:][:length], &v.peer}
	}
	return Buffer{v.data, &v.peer}.Slice(offset, length)
}

// Region returns the region that the buffer was sliced from, or nil.
func (b Buffer) Region() *region.Region {
	if b.layout == nil {
		return nil
	}
	return b.layout.region
}

// HostRegion returns the region if the buffer is a contiguous slice of it in host memory, for this side's use; else nil.
func (b Buffer) HostRegion() *region.Region {
	if b.layout == nil {
		return nil
	}
	return b.layout.hostRegion
}

// IsInCachedRegion reports whether the buffer has a HostRegion, and that is the one in the cache.
func (b Buffer) IsInCachedRegion(cache *region.RefCache) bool {
	return b.layout != nil && b.layout.hostRegion != nil && b.layout.hostRegion == cache.Region()
}

// Ref checks the buffer, and keeps its region's memory valid until Unref.
func (b Buffer) Ref() error {
	if err := b.Check(); err != nil {
		return err
	}
	if r := b.Region(); r != nil && !r.Ref() {
		return region.ErrClosed
	}
	return nil
}

// RefAsSource is Ref for memory that is to become a region of its own, which takes over the reference.
func (b Buffer) RefAsSource() (region.Source, error) {
	if b.Err() == nil && !b.IsContiguous() && !b.IsOnDevice() {
		return region.Source{}, fmt.Errorf("%w: a region must be contiguous", status.ErrInvalid)
	}
	source := region.Source{Span: b.Span(), Parent: b.Region()}
	if b.IsOnDevice() {
		source.Accelerator = b.Device().Accelerator
	}
	return source, b.Ref()
}

// Unref undoes Ref.
func (b Buffer) Unref() {
	if r := b.Region(); r != nil {
		r.Unref()
	}
}

// RevocableRegion returns the region whose Close must stop this access, which is a peer's; or nil.
func (b Buffer) RevocableRegion() *region.Region {
	if b.layout == nil || !b.layout.forPeer {
		return nil
	}
	return b.layout.region
}

// BeginAccess keeps a revocable buffer's region from closing until EndAccess, or fails if it has closed.
func (b Buffer) BeginAccess() error {
	if r := b.RevocableRegion(); r != nil {
		return r.BeginAccess()
	}
	return nil
}

// EndAccess ends what BeginAccess started.
func (b Buffer) EndAccess() {
	if r := b.RevocableRegion(); r != nil {
		r.EndAccess()
	}
}
