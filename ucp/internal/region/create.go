package region

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// Config has the fields of ucp.RegionConfig, which documents them and converts to this type.
type Config struct {
	Access        uct.Access
	DeviceAtomics bool
	Memory        memory.Type
	Device        int
}

const allAccess = uct.RemoteRead | uct.RemoteWrite | uct.RemoteAtomic

// NewLengthError returns the error for something that is longer than its limit.
func NewLengthError(subject string, length, limit int) error {
	return fmt.Errorf("%w: %s of %d bytes exceeds the limit of %d", status.ErrInvalid, subject, uint(length), limit)
}

// CheckFitsInMemory refuses a size that would get the process killed once it is touched.
func CheckFitsInMemory(size int) error {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return nil
	}
	if total := (info.Totalram + info.Totalswap) * uint64(info.Unit); uint64(size) > total {
		return fmt.Errorf("%w: %d bytes exceed this machine's memory of %d", status.ErrLimit, size, total)
	}
	return nil
}

// MemoryTypes lists the types of memory that the domains can move and allocate.
func (m *Manager) MemoryTypes() []memory.Type {
	types := []memory.Type{memory.Host}
	if len(m.Accelerators) > 0 {
		types = append(types, memory.Pinned)
	}
	for _, d := range m.Accelerators {
		types = append(types, d.Attr.Copies...)
	}
	return types
}

// NewMemoryTypeError returns the error for a type of memory that no domain supports.
func (m *Manager) NewMemoryTypeError(memoryType memory.Type) error {
	err := fmt.Errorf("%w: no open transport supports %s memory, only %v; see Config.Components", status.ErrUnsupported, memoryType, m.MemoryTypes())
	if len(m.Unavailable) > 0 {
		err = fmt.Errorf("%w (%s)", err, m.DescribeUnavailable())
	}
	return err
}

// DescribeUnavailable returns Unavailable as one line.
func (m *Manager) DescribeUnavailable() string {
	var reasons []string
	for _, rejection := range m.Unavailable {
		reasons = append(reasons, rejection.Transport+": "+rejection.Reason)
	}
	return strings.Join(reasons, "; ")
}

func (m *Manager) newRegion(config Config) *Region {
	var token [8]byte
	rand.Read(token[:])
	r := &Region{manager: m, token: binary.LittleEndian.Uint64(token[:]), access: config.Access, registrations: make([]uct.Region, len(m.Domains))}
	r.refs.Store(1)
	return r
}

// Allocate returns a region of size zeroed bytes, outside Go's heap.
func (m *Manager) Allocate(size int, config Config) (*Region, error) {
	if uint(size) > wire.MaxLength {
		return nil, NewLengthError("a region", size, wire.MaxLength)
	}
	r := m.newRegion(config)
	r.allocated = true
	allocate := r.allocateOnDevice
	if config.Memory.OnHost() {
		allocate = r.allocateOnHost
	}
	if err := allocate(size, config); err != nil {
		return nil, err
	}
	err := r.register(config)
	if err == nil && config.Memory == memory.Pinned {
		err = r.pin(config.Device)
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	if r.ownsHostMemory() {
		m.addAllocated(r)
	}
	return r, nil
}

func (r *Region) allocateOnHost(size int, config Config) error {
	if err := CheckFitsInMemory(size); err != nil || size == 0 {
		return err
	}
	domains := r.manager.Domains
	if index := slices.IndexFunc(domains, func(d *Domain) bool { return d.Attr.Caps.Has(uct.CapMappable) }); index >= 0 {
		// Peers may always read it as the source of a message that they were sent.
		registration, err := domains[index].Transport.Allocate(size, memory.Host, config.Access|uct.RemoteRead)
		if err != nil {
			return err
		}
		r.allocation, r.registrations[index] = registration, registration
		r.span = registration.Span()
		return nil
	}
	pages, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return fmt.Errorf("%w: mapping %d bytes: %w", status.ErrLimit, size, err)
	}
	r.span = memory.HostSpan(pages)
	r.freeMemory = func() error { return unix.Munmap(pages) }
	return nil
}

func (r *Region) allocateOnDevice(size int, config Config) (err error) {
	m := r.manager
	index := slices.IndexFunc(m.Accelerators, func(d *Domain) bool { return d.Copies(config.Memory) })
	if index < 0 {
		return m.NewMemoryTypeError(config.Memory)
	}
	if size > 0 {
		r.accelerator = m.Accelerators[index]
		r.span, r.freeMemory, err = r.accelerator.Accelerator.AllocateOn(config.Memory, config.Device, size)
		if errors.Is(err, status.ErrLimit) { // closed regions may not have been freed yet
			m.waitForReleases()
			r.span, r.freeMemory, err = r.accelerator.Accelerator.AllocateOn(config.Memory, config.Device, size)
		}
	}
	return err
}

func (r *Region) pin(device int) (err error) {
	m := r.manager
	if len(m.Accelerators) == 0 {
		return m.NewMemoryTypeError(memory.Pinned)
	}
	r.pinned = true
	if r.span.Len() > 0 {
		r.unpin, err = m.Accelerators[0].Accelerator.Pin(r.span.Bytes(), device)
	}
	return err
}

// A Source is the application's own memory.
type Source struct {
	Span        memory.Span
	Accelerator *Domain // drives the memory, if it is a device's
	// Parent is the region that contains the memory, or nil. The new region takes over one reference to it.
	Parent *Region
}

// Register returns a region of the application's own memory.
func (m *Manager) Register(source Source, config Config) (*Region, error) {
	r := m.newRegion(config)
	r.span, r.accelerator, r.parent = source.Span, source.Accelerator, source.Parent
	if source.Span.Type() == memory.Pinned { // which is host memory to a transport
		r.span, r.pinned = memory.HostSpan(source.Span.Bytes()), true
	}
	if err := r.register(config); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// register registers the memory with every domain and builds the key. A domain that
// cannot take it is left out, and its peers' accesses go through messages.
func (r *Region) register(config Config) error {
	if r.accelerator != nil && !config.DeviceAtomics {
		r.access &^= uct.RemoteAtomic // the CPU cannot apply them
	}
	key := wire.RegionKey{Token: r.token, Length: r.span.Len(), Access: r.access, OnDevice: r.accelerator != nil}
	for i, d := range r.manager.Domains {
		if r.ownsHostMemory() && d.cache != nil {
			d.cache.AddOwned(r.span)
		}
		if r.registrations[i] == nil && r.span.Len() > 0 && d.Registers(r.span.Type()) {
			r.registrations[i] = d.registerRegion(r.span, r.access, r.manager.Log)
		}
		if r.registrations[i] == nil || !d.HasPortableKeys() {
			continue
		}
		key.Transports = append(key.Transports, wire.TransportKey{Name: d.getKeyName(), Key: r.registrations[i].AppendKey(nil)})
		if config.DeviceAtomics && d.Attr.Caps.Has(uct.CapDeviceAtomics) {
			key.AtomicDomain = cmp.Or(key.AtomicDomain, d.getKeyName())
		}
	}
	switch {
	case config.Access&^allAccess != 0:
		return fmt.Errorf("%w: RegionConfig.Access is %#x, which has unknown access rights", status.ErrInvalid, config.Access)
	case config.DeviceAtomics && key.AtomicDomain == "":
		return fmt.Errorf("%w: RegionConfig.DeviceAtomics is set, but no open transport has a device that applies atomics", status.ErrUnsupported)
	case config.DeviceAtomics:
		r.access &^= uct.RemoteAtomic // the CPU, which serves messages, must not apply them too
	}
	r.key = key.Encode()
	return nil
}
