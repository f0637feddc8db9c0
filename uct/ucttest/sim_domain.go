package ucttest

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/internal/direct"
)

// A simulated key is the region's number and its length.
const keySize = 16

type domain struct {
	*component
	random *rand.Rand
}

func (d *domain) Attr() uct.Attr      { return d.attr }
func (*domain) Devices() []uct.Device { return []uct.Device{{Name: "sim0"}} }
func (*domain) Close() error          { return nil }

// A region is never recycled, so that a stale use shows.
type region struct {
	domain  *domain
	number  uint64
	address uint64
	length  int
	span    memory.Span
	access  uct.Access
	revoked bool
	closed  bool
	// contents is what the simulated hardware reaches: span itself, or the backing store of device memory.
	contents []byte
	// guardPages gives device memory its addresses. Touching it faults.
	guardPages []byte
	// pin, if set, replaces span and contents, which would keep Go memory alive.
	pin *pin
}

var errNoLockedMemory = fmt.Errorf("%w: a simulated lack of locked memory", status.ErrLimit)

func (d *domain) Register(span memory.Span, access uct.Access) (uct.Region, error) {
	if !slices.Contains(d.attr.Registers, span.Type()) {
		return uct.NoMemory{}.Register(span, access)
	}
	n := d.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if d.random.Float64() < n.config.RegisterFailRate {
		return nil, errNoLockedMemory
	}
	contents, err := n.contentsOf(span)
	if err != nil {
		return nil, err
	}
	r := &region{span: span, access: access, contents: contents}
	// Memory that faults has no pages to keep, and fails each operation.
	if n.config.KeepsPages && len(span.Bytes()) > 0 && memory.CheckReadable(contents) == nil {
		if r.pin, err = newPin(contents); err != nil {
			return nil, err
		}
	}
	return d.add(r), nil
}

func (d *domain) Allocate(size int, kind memory.Type, access uct.Access) (uct.Region, error) {
	if !slices.Contains(d.attr.Allocates, kind) {
		return uct.NoMemory{}.Allocate(size, kind, access)
	}
	return d.allocate(size, kind, access)
}

func (d *domain) allocate(size int, kind memory.Type, access uct.Access) (uct.Region, error) {
	if err := direct.CheckAllocation(size); err != nil {
		return nil, err
	}
	// Whole words align even the smallest region for atomics.
	r := &region{access: access, contents: make([]byte, size, size/8*8+8)}
	r.span = memory.HostSpan(r.contents)
	if kind == memory.Device {
		var err error
		if r.guardPages, err = unix.Mmap(-1, 0, size+1, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS); err != nil {
			return nil, fmt.Errorf("%w: mapping %d bytes: %w", status.ErrLimit, size, err)
		}
		r.span = memory.DeviceSpan(unsafe.Pointer(&r.guardPages[0]), size)
	}
	d.network.mu.Lock()
	defer d.network.mu.Unlock()
	return d.add(r), nil
}

func (d *domain) add(r *region) *region {
	r.domain, r.number = d, d.random.Uint64()
	r.address, r.length = r.span.Address(), r.span.Len()
	if r.pin != nil {
		r.span = memory.HostSpan(nil)
		r.contents = nil
	}
	d.network.regions[r.number] = r
	if r.guardPages != nil {
		d.network.devices[r] = true
	}
	return r
}

// local returns the contents of a local buffer, which must lie in a region of this domain.
func (d *domain) local(buffer memory.Span, localRegion uct.Region) (*region, []byte, error) {
	if buffer.Len() == 0 {
		return nil, nil, nil
	}
	if r, ours := localRegion.(*region); ours && r.domain == d && !r.closed {
		if contents, inside := r.part(buffer); inside {
			return r, contents, nil
		}
	}
	return nil, nil, fmt.Errorf("%w: the local buffer is not in an open region of this %s domain", status.ErrInvalid, d.name)
}

// part returns the contents of span, if that lies in the region.
func (r *region) part(span memory.Span) (contents []byte, inside bool) {
	offset := span.Address() - r.address
	if span.Type() != r.span.Type() || offset > uint64(r.length) || span.Len() > r.length-int(offset) {
		return nil, false
	}
	return r.bytesAt(int(offset), span.Len()), true
}

// bytesAt returns what the hardware finds in a range of the region.
func (r *region) bytesAt(offset, length int) []byte {
	if r.pin != nil {
		return r.pin.bytesAt(offset, length)
	}
	return r.contents[offset:][:length]
}

// checkOpen returns the failure of an operation whose local region r was closed under it.
func (r *region) checkOpen() error {
	if r != nil && r.closed {
		return fmt.Errorf("%w: a local region was closed while an operation used it", status.ErrAccess)
	}
	return nil
}

func (r *region) Span() memory.Span {
	if r.pin != nil {
		return memory.HostSpan(r.pin.bytesAt(0, r.length))
	}
	return r.span
}

func (r *region) AppendKey(b []byte) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(b, r.number), uint64(r.length))
}

func (r *region) Revoke() {
	n := r.domain.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if r.closed {
		panic("ucttest: a region was revoked after Close")
	}
	r.revoked = true
	n.atomics.flushRegion(r)
}

func (r *region) Close() error {
	n := r.domain.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if r.closed {
		panic("ucttest: a region was closed twice")
	}
	r.closed = true
	n.atomics.flushRegion(r)
	delete(n.regions, r.number)
	delete(n.devices, r)
	if r.pin != nil {
		r.pin.release()
	}
	if r.guardPages == nil {
		return nil
	}
	return unix.Munmap(r.guardPages)
}

func (n *Network) contentsOf(span memory.Span) ([]byte, error) {
	if span.Type().OnHost() {
		return span.Bytes(), nil
	}
	for r := range n.devices {
		if contents, inside := r.part(span); inside {
			return contents, nil
		}
	}
	return nil, fmt.Errorf("%w: %d bytes at %#x are not this network's device memory", status.ErrBadAddress, span.Len(), span.Address())
}

// Read returns a copy of span, which may be device memory from sim_rma's Allocate.
func (n *Network) Read(span memory.Span) ([]byte, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	contents, err := n.contentsOf(span)
	return slices.Clone(contents), err
}

// Write copies data to the start of span, which may be device memory from sim_rma's Allocate.
func (n *Network) Write(span memory.Span, data []byte) error {
	if err := uct.CheckLength(len(data), span.Len()); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	contents, err := n.contentsOf(span)
	copy(contents, data)
	return err
}
