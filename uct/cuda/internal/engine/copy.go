package engine

import (
	"fmt"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

// A Copy is one entry of a [Queue]. An empty one only marks a position in it.
type Copy struct {
	Dst, Src memory.Span
	Device   int // whose engine does the work
	Done     uct.Completion

	// ValidatedAddress is the address of the side, if any, that Key and Reference keep valid. The queue checks the others.
	ValidatedAddress uint64
	// Key, if set, is checked just before the copy starts.
	Key Key
	// Revalidate has Key checked again afterwards, and the bytes written zeroed if that fails.
	Revalidate bool
	// Reference, if set, is released when the copy has ended.
	Reference interface{ Release() }

	segments []uct.Segment // of a vector; owned by the queue
	size     int           // of all segments, or of Dst
	started  bool          // the driver may have been given some of it
	err      error
}

// A Key is the right to a copy. Err may be called from any goroutine.
type Key interface{ Err() error }

// ranges yields each contiguous copy as a [driver.Descriptor], except one onto itself.
func (c *Copy) ranges(yield func(driver.Descriptor) bool) {
	segments := c.segments
	if segments == nil {
		segments = []uct.Segment{{Length: c.size}}
	}
	dst, src := driver.Pointer(c.Dst.Address()), driver.Pointer(c.Src.Address())
	for _, s := range segments {
		d := driver.Descriptor{Dst: dst + driver.Pointer(s.LocalOffset), Src: src + driver.Pointer(s.RemoteOffset), Size: uint64(s.Length)}
		if d.Dst != d.Src && !yield(d) {
			return
		}
	}
}

// checkSelfOverlap refuses a range that partly overlaps its own source, which the driver leaves undefined.
func (c *Copy) checkSelfOverlap() error {
	if c.Dst.Address() >= c.Src.Address()+uint64(c.Src.Len()) || c.Src.Address() >= c.Dst.Address()+uint64(c.Dst.Len()) {
		return nil
	}
	for d := range c.ranges {
		if uint64(max(d.Dst, d.Src)-min(d.Dst, d.Src)) < d.Size {
			return fmt.Errorf("%w: a copy of %d bytes from %#x to %#x overlaps itself", status.ErrInvalid, d.Size, d.Src, d.Dst)
		}
	}
	return nil
}

// checkSegments returns the sum of their lengths.
func checkSegments(segments []uct.Segment, localSize, remoteSize int) (size int, err error) {
	if len(segments) == 0 || len(segments) > uct.MaxSegments {
		return 0, fmt.Errorf("%w: a vector has %d segments; it must have 1 to %d", status.ErrInvalid, len(segments), uct.MaxSegments)
	}
	for i, s := range segments {
		switch {
		case s.Length <= 0:
			return 0, fmt.Errorf("%w: segment %d has the length %d", status.ErrInvalid, i, s.Length)
		case s.LocalOffset < 0 || s.Length > localSize-s.LocalOffset:
			return 0, fmt.Errorf("%w: segment %d has %d bytes at local offset %d, in a buffer of %d", status.ErrInvalid, i, s.Length, s.LocalOffset, localSize)
		case s.RemoteOffset < 0 || s.Length > remoteSize-s.RemoteOffset:
			return 0, fmt.Errorf("segment %d: %w", i, uct.CheckAccess(uct.RemoteRead, uct.RemoteRead, remoteSize, s.RemoteOffset, s.Length))
		}
		size += s.Length
	}
	return size, nil
}

// Contains reports whether all of span lies in the allocation.
func Contains(allocation *driver.Allocation, span memory.Span) bool {
	offset := span.Address() - uint64(allocation.Base)
	return offset < allocation.Size && uint64(span.Len()) <= allocation.Size-offset
}

// ErrNotAllocated returns the error for a span that no allocation contains.
func ErrNotAllocated(span memory.Span) error {
	return fmt.Errorf("%w: %d bytes at %#x are not within one allocation of the CUDA driver's", status.ErrBadAddress, span.Len(), span.Address())
}
