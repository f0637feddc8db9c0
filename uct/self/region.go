package self

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/internal/direct"
)

// A key is the region's index in its domain and its serial.
const keySize = 16

type region struct {
	// An access holds mu for reading, so none outlasts Revoke or Close.
	mu sync.RWMutex
	registration
}

// A registration is one use of a recycled region.
type registration struct {
	domain *domain
	index  int
	serial uint64 // random; zero once closed
	span   memory.Span
	access uct.Access
	pages  []byte // from Allocate

	revoked bool
}

func (d *domain) Register(span memory.Span, access uct.Access) (uct.Region, error) {
	if err := direct.CheckHost(span.Type()); err != nil {
		return nil, err
	}
	return d.add(span, access, nil), nil
}

func (d *domain) Allocate(size int, kind memory.Type, access uct.Access) (uct.Region, error) {
	if err := direct.CheckHost(kind); err != nil {
		return nil, err
	}
	if err := direct.CheckAllocation(size); err != nil {
		return nil, err
	}
	// Unlike make, mmap reports a lack of memory.
	pages, err := unix.Mmap(-1, 0, max(size, 1), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("%w: mapping %d bytes: %w", status.ErrLimit, size, err)
	}
	return d.add(memory.HostSpan(pages[:size]), access, pages), nil
}

func (d *domain) add(span memory.Span, access uct.Access, pages []byte) *region {
	r, index := d.regions.Take()
	r.mu.Lock()
	r.registration = registration{domain: d, index: index, serial: rand.Uint64() | 1, span: span, access: access, pages: pages}
	r.mu.Unlock()
	return r
}

func (r *region) Span() memory.Span { return r.span }

func (r *region) AppendKey(b []byte) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(b, uint64(r.index)), r.serial)
}

func (r *region) Revoke() {
	r.mu.Lock()
	r.revoked = true
	r.mu.Unlock()
}

func (r *region) Close() error {
	r.mu.Lock()
	previous := r.registration
	r.registration = registration{}
	r.mu.Unlock()
	if previous.serial == 0 {
		return nil
	}
	previous.domain.regions.Release(previous.index)
	if previous.pages == nil {
		return nil
	}
	return unix.Munmap(previous.pages)
}

// lockIfValid keeps the region open until r.mu.RUnlock, if serial is still its own.
func (r *region) lockIfValid(serial uint64) bool {
	r.mu.RLock()
	if r.serial != serial || serial == 0 || r.revoked {
		r.mu.RUnlock()
		return false
	}
	return true
}

type remote struct {
	endpoint *endpoint // nil once closed
	region   *region
	serial   uint64
	length   int
}

func (e *endpoint) Import(key []byte) (uct.Remote, error) {
	if len(key) != keySize {
		return nil, direct.ErrBadKey
	}
	target, serial := e.domain.regions.At(binary.LittleEndian.Uint64(key)), binary.LittleEndian.Uint64(key[8:])
	if target == nil || !target.lockIfValid(serial) {
		return nil, direct.ErrRevoked
	}
	defer target.mu.RUnlock()
	r := e.freeRemotes.Take()
	*r = remote{e, target, serial, target.span.Len()}
	return r, nil
}

func (r *remote) Len() int { return r.length }

// Mapped is nil because the region's Close may unmap the memory.
func (*remote) Mapped() []byte { return nil }

func (r *remote) Err() error {
	if !r.region.lockIfValid(r.serial) {
		return direct.ErrRevoked
	}
	r.region.mu.RUnlock()
	return nil
}

func (r *remote) Put(local memory.Span, _ uct.Region, offset int, _ uct.Completion) error {
	if !r.region.lockIfValid(r.serial) {
		return direct.ErrRevoked
	}
	defer r.region.mu.RUnlock()
	if err := direct.CheckTransfer(r.region.access, uct.RemoteWrite, r.length, offset, local); err != nil {
		return err
	}
	if err := memory.CheckReadable(local.Bytes()); err != nil {
		return err
	}
	if err := copyGuarded(r.region.span.Slice(offset, local.Len()).Bytes(), local.Bytes()); err != nil {
		return direct.RegionFaultError(err.Error())
	}
	return nil
}

func (r *remote) Get(local memory.Span, _ uct.Region, offset int, _ uct.Completion) error {
	if !r.region.lockIfValid(r.serial) {
		return direct.ErrRevoked
	}
	defer r.region.mu.RUnlock()
	if err := direct.CheckTransfer(r.region.access, uct.RemoteRead, r.length, offset, local); err != nil {
		return err
	}
	source := r.region.span.Slice(offset, local.Len()).Bytes()
	if err := memory.CheckReadable(source); err != nil {
		return direct.RegionFaultError(err.Error())
	}
	return copyGuarded(local.Bytes(), source)
}

func (r *remote) Atomic(op uct.Atomic, offset int, old *uint64, _ uct.Completion) error {
	if !r.region.lockIfValid(r.serial) {
		return direct.ErrRevoked
	}
	defer r.region.mu.RUnlock()
	if err := uct.CheckAccess(r.region.access, uct.RemoteAtomic, r.length, offset, op.Width); err != nil {
		return err
	}
	return direct.Apply(op, r.region.span.Slice(offset, op.Width).Bytes(), old)
}

func (r *remote) Close() error {
	if e := r.endpoint; e != nil {
		r.endpoint = nil
		r.serial = 0
		e.freeRemotes.Release(r)
	}
	return nil
}
