package rc

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

// A region is up to two registrations of the same memory. Only deregistration invalidates a key, and
// that must not affect local operations, so those have their own registration. If there are remote
// rights, it is made on first use.
type region struct {
	domain *domain
	key    key
	span   memory.Span
	local  atomic.Pointer[registration]

	mu      sync.Mutex
	remote  *verbs.MR // nil once revoked
	failure error     // of revoking
}

type registration struct {
	*verbs.MR
	readOnly bool
}

func (d *domain) Register(span memory.Span, access uct.Access) (uct.Region, error) {
	if !d.canRegister(span.Type()) {
		return d.NoMemory.Register(span, access)
	}
	r := &region{domain: d, span: span, key: key{domain: d.id, Target: Target{Address: span.Address()}, length: span.Len(), access: access}}
	var err error
	switch {
	case span.Len() == 0: // verbs has no such region, and no operation will need one
	case access == 0:
		_, err = r.registerLocal()
	default:
		var made registration
		r.key.Address = d.aliasAddress(span.Address())
		if made, err = d.register(span, r.key.Address, d.accessFlags(access)); err == nil {
			r.remote = made.MR
			r.key.RKey = made.RKey
		}
	}
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.regions[r] = struct{}{}
	return r, nil
}

// aliasAddress returns the address that peers use for address. The mlx5 driver reuses a freed key unchanged,
// so with real addresses a closed region's key would reach the next region in the same memory. The low
// bits are kept, for huge pages.
func (d *domain) aliasAddress(address uint64) uint64 {
	const mellanox, keptBits, generations = 0x02c9, 40, 1 << 22
	if d.device.VendorID != mellanox {
		return address
	}
	return address + d.aliases.Add(1)%generations<<keptBits
}

func (d *domain) canRegister(kind memory.Type) bool {
	if kind.OnHost() {
		kind = memory.Host
	}
	return slices.Contains(d.domainAttr.Registers, kind)
}

func (d *domain) accessFlags(access uct.Access) (flags verbs.Access) {
	if access&uct.RemoteRead != 0 {
		flags |= verbs.RemoteRead
	}
	if access&uct.RemoteWrite != 0 {
		flags |= verbs.RemoteWrite
	}
	if access&uct.RemoteAtomic != 0 && d.device.AtomicCap != verbs.AtomicNone {
		flags |= verbs.RemoteAtomic
	}
	return flags
}

// register pins for writing where it can: a page that is pinned only for reading
// may be the shared page of zeros, which the owner's first store would replace.
func (d *domain) register(span memory.Span, address uint64, remote verbs.Access) (registration, error) {
	mr, err := d.pin(span, address, remote|verbs.LocalWrite)
	if errors.Is(err, status.ErrBadAddress) && remote&^verbs.RemoteRead == 0 && memory.CheckReadable(span.Bytes()) == nil {
		mr, err = d.pin(span, address, remote)
		return registration{mr, true}, err
	}
	return registration{mr, false}, err
}

// pin registers span, which work requests then call address.
func (d *domain) pin(span memory.Span, address uint64, access verbs.Access) (mr *verbs.MR, err error) {
	var exportErr error
	if !span.Type().OnHost() {
		if mr, exportErr = d.pinDMABuf(span, address, access); exportErr == nil {
			return mr, nil
		}
	}
	if mr, err = d.pd.Register(span.Address(), span.Len(), address, access); err == nil {
		return mr, nil
	}
	what := fmt.Sprintf("registering %d bytes of %s memory at %#x with %s", span.Len(), span.Type(), span.Address(), d.name)
	switch {
	case exportErr != nil:
		return nil, fmt.Errorf("%w: %s: as a dma-buf: %w; by its address, which takes a peer-memory module: %w", status.ErrUnsupported, what, exportErr, err)
	case errors.Is(err, unix.EFAULT):
		return nil, fmt.Errorf("%w: %s: it is unmapped, read-only or cannot be pinned", status.ErrBadAddress, what)
	}
	return nil, explainResourceError(what, err)
}

func (d *domain) pinDMABuf(span memory.Span, address uint64, access verbs.Access) (*verbs.MR, error) {
	fd, offset, err := d.exporter.ExportDMABuf(span)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(fd) }() // the registration holds the buffer
	return d.pd.RegisterDMABuf(fd, offset, address, span.Len(), access)
}

func (r *region) registerLocal() (*registration, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.local.Load() == nil {
		made, err := r.domain.register(r.span, r.span.Address(), 0)
		if err != nil {
			return nil, err
		}
		r.local.Store(&made)
	}
	return r.local.Load(), nil
}

// buffer describes local, which is not empty, to the device.
func (d *domain) buffer(local memory.Span, within uct.Region, written bool) (Buffer, error) {
	r, _ := within.(*region)
	if r == nil || r.domain != d || local.Len() > r.span.Len() || local.Address()-r.span.Address() > uint64(r.span.Len()-local.Len()) {
		return Buffer{}, fmt.Errorf("%w: the local buffer is not in a region of %s", status.ErrInvalid, d.name)
	}
	made := r.local.Load()
	if made == nil {
		var err error
		if made, err = r.registerLocal(); errors.Is(err, status.ErrBadAddress) {
			return Buffer{}, err
		} else if err != nil {
			return Buffer{}, fmt.Errorf("%w: %w", status.ErrUnreachable, err)
		}
	}
	if written && made.readOnly {
		return Buffer{}, explainNotWritable(local)
	}
	return Buffer{Address: local.Address(), Length: uint32(local.Len()), LKey: made.LKey}, nil
}

// explainNotWritable tells a bad buffer from one that only the CPU may write: the
// kernel will not pin a shared mapping of a file on disk for writing.
func explainNotWritable(local memory.Span) error {
	if memory.CheckWritable(local.Bytes()) != nil {
		return fmt.Errorf("%w: the buffer at %#x is read-only", status.ErrBadAddress, local.Address())
	}
	return fmt.Errorf("%w: the buffer at %#x cannot be pinned for writing, as a shared mapping of a file cannot", status.ErrUnreachable, local.Address())
}

func (r *region) Span() memory.Span         { return r.span }
func (r *region) AppendKey(b []byte) []byte { return r.key.append(b) }

func (r *region) Revoke() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.remote != nil {
		r.failure = r.remote.Close()
		if r.failure == nil {
			r.remote = nil
		}
	}
}

// Close keeps the memory alive permanently if the device may still reach it.
func (r *region) Close() error {
	r.Revoke()
	err := r.failure
	if local := r.local.Swap(nil); local != nil {
		err = errors.Join(err, local.Close())
	}
	if err != nil {
		return fmt.Errorf("deregistering memory from %s: %w", r.domain.name, err)
	}
	r.domain.mu.Lock()
	defer r.domain.mu.Unlock()
	delete(r.domain.regions, r)
	return nil
}
