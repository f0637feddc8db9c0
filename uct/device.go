package uct

import (
	"github.com/gocx-project/gocx/ucs/memory"
)

// An Accelerator is the domain that manages one vendor's devices, whose memory
// types are in [Attr.Copies]. It has [CapAccelerator], [CapCopy] and [CapSettle],
// and its copiers take any length and can follow a stream.
type Accelerator interface {
	Domain
	Settler
	// Locate finds the type and device of length bytes at address, which may be
	// pinned host memory. Unless the driver knows all of them, it fails with [status.ErrBadAddress].
	Locate(address uint64, length int) (memory.Span, error)
	// AllocateOn returns size bytes, at least one, of zeroed memory on a device.
	AllocateOn(kind memory.Type, device, size int) (span memory.Span, free func() error, err error)
	// Pin lets every device copy to and from pages without the CPU's help. They
	// lie outside Go's heap and stay mapped until unpin. The driver's work is done on the device named.
	// Pin and unpin may wait for the device's running kernels, so no loop calls them.
	Pin(pages []byte, device int) (unpin func() error, err error)
}

// A Settler is a domain that can synchronize with a device which performs its operations asynchronously.
type Settler interface {
	// Settle blocks until no operation that was started in the domain will touch
	// memory again. Their completions still come at a poll. Any goroutine may call it.
	Settle()
}

// A Calibrator is a domain whose costs can be measured only once a device is in use.
// Until then, those in its [Attr] are estimates.
type Calibrator interface {
	// MeasuredCosts returns nil until the costs are measured, and then always the same
	// pointer. It never blocks and calls no driver. Any goroutine may call it.
	MeasuredCosts() *DeviceCosts
}

// DeviceCosts replaces the fields of [Attr] that have the same names.
type DeviceCosts struct {
	Transfer, Registration Cost
	ToDevice, FromDevice   Cost
}

// A Segment is one range of a vector operation.
type Segment struct {
	LocalOffset, RemoteOffset, Length int
}

// MaxSegments is the most segments in one vector operation.
const MaxSegments = 4096

// A VectorRemote reads many ranges of a region in one operation.
type VectorRemote interface {
	Remote
	// GetVector is [Remote.Get] for each segment, in no order and with one completion.
	// Local is device memory, and only the segments' ranges of it are written; where two of
	// them overlap, each byte comes from one of the two. There are 1 to [MaxSegments] segments, none
	// empty, of at most [Attr.MaxTransfer] bytes in all. One that is out of range on either
	// side fails the call before anything is copied. It does not keep segments.
	GetVector(local memory.Span, segments []Segment, done Completion) error
}

// A Stream is a driver's handle of a queue of work on a device, such as a CUstream.
type Stream uintptr

// A Copier moves bytes between host memory and a device's, within this process.
// Each operation returns nil when it is complete, [ErrPending] or a failure;
// never [ErrFull]. Operations are not ordered against each other.
type Copier interface {
	Interface
	// Copy copies between spans of one length, of which at least one is device
	// memory; a copier that is no accelerator's may refuse two. It is complete when
	// work that the device starts afterwards sees the result. Host memory must
	// not fault, and unless it is pinned the copy may block.
	Copy(dst, src memory.Span, done Completion) error
	// After completes when the work that is now in stream, on that device, has ended.
	After(stream Stream, device int, done Completion) error
	// Drain blocks until every pending Copy has ended, and calls their completions.
	// It may be called from a poll, but not from one of them. Close drains too,
	// and completes what waits for a stream with [status.ErrClosed].
	Drain()
}
