package uct

import (
	"fmt"
	"strings"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
)

// A Domain is the scope in which memory is registered and keys are valid.
type Domain interface {
	// Attr describes the domain and all of its interfaces. It never changes.
	Attr() Attr
	// Devices lists the devices, the unusable ones too.
	Devices() []Device
	// Register makes span reachable through the region's key. It keeps Go memory alive until then.
	Register(span memory.Span, access Access) (Region, error)
	// Allocate returns a region of new, zeroed memory, which its Close frees.
	Allocate(size int, kind memory.Type, access Access) (Region, error)
	// Open returns an interface whose endpoints are driven by loop.
	Open(loop *Loop) (Interface, error)
	// Close frees the domain. Its interfaces and regions must be closed first.
	Close() error
}

// Access is what a peer that holds a region's key may do.
type Access uint8

// The access rights. With none, a region serves only as a local buffer.
const (
	RemoteRead Access = 1 << iota
	RemoteWrite
	RemoteAtomic
)

// format names the rights, as in "RemoteRead|RemoteWrite".
func (a Access) format() string {
	var names []string
	for bit, name := range []string{"RemoteRead", "RemoteWrite", "RemoteAtomic"} {
		if a&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, "|")
}

// A Region is registered memory.
type Region interface {
	// Span returns the memory.
	Span() memory.Span
	// AppendKey appends the key that a peer passes to [Endpoint.Import].
	AppendKey(b []byte) []byte
	// Revoke invalidates the key: a Get that ends later fails, and so does any other
	// access that starts later. The memory and its use as a local region stay
	// valid until Close. It is idempotent, and may overlap any call but Close.
	//
	// A put or atomic that has started may still take effect if the transport has
	// [CapLatePut], or if the peer has the region mapped.
	Revoke()
	// Close revokes the key and frees the region. Nothing is written to the owner's
	// memory afterwards, except with [CapLatePut]. The Region may be recycled, so do not use it again.
	Close() error
}

// A Remote is a peer's region. Each operation returns nil when it is complete,
// [ErrPending], [ErrFull] or a failure. One out of range, without the right, or
// on a revoked region fails with [status.ErrAccess] and leaves the target as it was.
//
// A put or get that fails at once with [status.ErrUnreachable] has done nothing:
// this transport cannot reach that one region, but may reach others.
//
// Operations are not ordered against each other or against messages until
// [Endpoint.Flush] completes. The region is nil unless the transport has [CapLocalRegion].
type Remote interface {
	// Len returns the region's length.
	Len() int
	// Mapped returns the region's memory if it is mapped into this process, and
	// otherwise nil. It stays valid until Close, even after the endpoint has closed
	// or the peer has died. Access through it is not checked, not for rights
	// either: what was read is the region's only if Err returns nil afterwards.
	Mapped() []byte
	// Err returns nil unless the key is known to be revoked, and then an error that
	// wraps [status.ErrAccess]. It is cheap, so a transport may know only once an
	// operation has failed. For a mapped region it is exact, and ordered after earlier loads.
	Err() error
	// Put writes local to offset. Completion means that local may be reused.
	Put(local memory.Span, region Region, offset int, done Completion) error
	// Get reads from offset into local. It succeeds only if the region was still
	// registered after the last byte was read; if not, local holds nothing of it.
	Get(local memory.Span, region Region, offset int, done Completion) error
	// Atomic applies op at offset, which must be aligned to its width, and
	// stores the previous value in *old unless old is nil.
	Atomic(op Atomic, offset int, old *uint64, done Completion) error
	// Close frees the key, which must have nothing pending, before or after the
	// endpoint's Close. The Remote may be recycled, so do not use it again.
	Close() error
}

// CheckAccess returns the error of an operation that needs the required rights to length bytes at
// offset, in a region of size bytes with the granted rights.
func CheckAccess(granted, required Access, size, offset, length int) error {
	if granted&required != required {
		return fmt.Errorf("%w: the key lacks %s", status.ErrAccess, (required &^ granted).format())
	}
	if offset < 0 || length < 0 || offset > size || length > size-offset {
		return fmt.Errorf("%w: %d bytes at offset %d are outside the region of %d bytes", status.ErrAccess, length, offset, size)
	}
	return nil
}

// NoMemory is embedded by a domain that neither registers nor allocates, or overrides one of the two.
type NoMemory struct{}

// Register fails with [status.ErrUnsupported].
func (NoMemory) Register(span memory.Span, _ Access) (Region, error) {
	return nil, fmt.Errorf("%w: this transport does not register %s memory", status.ErrUnsupported, span.Type())
}

// Allocate fails with [status.ErrUnsupported].
func (NoMemory) Allocate(_ int, kind memory.Type, _ Access) (Region, error) {
	return nil, fmt.Errorf("%w: this transport does not allocate %s memory", status.ErrUnsupported, kind)
}
