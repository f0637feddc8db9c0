// Package direct holds what is common to the transports that reach a region
// with the CPU or the kernel, and no help from its owner.
package direct

import (
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
)

// MaxTransfer keeps one put or get to some tens of microseconds, for which it
// blocks its loop and any collection.
const MaxTransfer = 1 << 20

// The failures that a key can cause.
var (
	ErrBadKey  = fmt.Errorf("%w: not a key of this transport", status.ErrAccess)
	ErrRevoked = fmt.Errorf("%w: the region was closed or revoked, or the key is not this peer's", status.ErrAccess)
)

// ErrDisabled is why a transport that has only direct access is unusable under [uct.Config.NoDirect].
var ErrDisabled error = &uct.UnusableError{
	Cause:  errors.New("direct access to peers' memory is turned off"),
	Remedy: "unset GOCX_DIRECT and Config.NoDirect",
}

// CheckHost refuses memory that the CPU cannot touch.
func CheckHost(kind memory.Type) error {
	if kind != memory.Host {
		return fmt.Errorf("%w: this transport does not reach %s memory", status.ErrUnsupported, kind)
	}
	return nil
}

// CheckTransfer returns the error of a put or get between local and offset in a region of size bytes
// with the granted rights.
func CheckTransfer(granted, required uct.Access, size, offset int, local memory.Span) error {
	if err := CheckHost(local.Type()); err != nil {
		return err
	}
	if err := uct.CheckLength(local.Len(), MaxTransfer); err != nil {
		return err
	}
	return uct.CheckAccess(granted, required, size, offset, local.Len())
}

// CheckAllocation refuses a size that the machine could never back. The kernel
// would grant it, and kill the process once it was used.
func CheckAllocation(size int) error {
	if size < 0 {
		return fmt.Errorf("%w: a region of %d bytes", status.ErrInvalid, size)
	}
	var machine unix.Sysinfo_t
	if err := unix.Sysinfo(&machine); err != nil {
		return fmt.Errorf("sysinfo: %w", err)
	}
	if limit := (machine.Totalram + machine.Totalswap) * uint64(machine.Unit); uint64(size) > limit {
		return fmt.Errorf("%w: a region of %d bytes, on a machine with %d of memory and swap", status.ErrLimit, size, limit)
	}
	return nil
}

// Apply runs op on the word at the start of target and stores the previous
// value in *old unless old is nil. A target that faults is an access error.
func Apply(op uct.Atomic, target []byte, old *uint64) error {
	previous, err := applyGuarded(op, target)
	if err == nil && old != nil {
		*old = previous
	}
	return err
}

func applyGuarded(op uct.Atomic, target []byte) (old uint64, err error) {
	if memory.InHeapRange(target) {
		return op.Apply(target)
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if fault := recover(); fault != nil {
			err = RegionFaultError(fmt.Sprint(fault))
		}
	}()
	return op.Apply(target)
}

// RegionFaultError returns the error for a region whose memory faults.
func RegionFaultError(detail string) error {
	return fmt.Errorf("%w: the region's memory is unmapped or protected (%s)", status.ErrAccess, detail)
}

// A Fence orders its user's memory accesses. The zero value is ready.
type Fence struct{ word uint64 }

// Loads keeps later loads behind earlier ones: arm64 never moves an acquiring
// load above a releasing store, and amd64 keeps loads in order by itself.
func (f *Fence) Loads() {
	memory.StoreRelease(&f.word, 0)
	atomic.LoadUint64(&f.word)
}

// Revoke clears a region's generation word, before any of the caller's later writes to the region. On
// arm64 the load enforces that order.
func Revoke(generation *uint64) {
	atomic.StoreUint64(generation, 0)
	atomic.LoadUint64(generation)
}

// Overhead returns the nanoseconds of one call of f, which may be too quick to time alone.
func Overhead(f func()) float64 {
	const calls = 4
	return sys.MeasureMinTime(func() {
		for range calls {
			f()
		}
	}) / calls
}

// Measure returns the cost of move, which copies between equally long buffers.
func Measure(move func(dst, src []byte)) uct.Cost {
	const small, large = 8, 32 << 10
	buffer := make([]byte, 2*large)
	dst, src := buffer[:large], buffer[large:]
	overhead := Overhead(func() { move(dst[:small], src[:small]) })
	whole := sys.MeasureMinTime(func() { move(dst, src) })
	// A disturbance in the first figure must not make bytes look free.
	return uct.Cost{Overhead: overhead, PerByte: max(whole-overhead, whole/4) / large}
}
