package direct

import (
	"context"
	"fmt"
	"slices"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// Unconnected is embedded by a [uct.Copier].
type Unconnected struct{}

// Connect fails with [status.ErrUnsupported].
func (Unconnected) Connect(context.Context, *uct.Channel) (uct.Endpoint, error) {
	return nil, fmt.Errorf("%w: this transport copies within a process, and has no endpoints", status.ErrUnsupported)
}

// CheckCopy returns the error of a copy by a copier with these attributes, or else its side in device memory.
func CheckCopy(attr *uct.Attr, dst, src memory.Span) (device memory.Span, err error) {
	if dst.Len() != src.Len() {
		return device, fmt.Errorf("%w: a copy of %d bytes into %d", status.ErrInvalid, src.Len(), dst.Len())
	}
	sides := 0
	for _, side := range [...]memory.Span{src, dst} {
		if slices.Contains(attr.Copies, side.Type()) {
			device, sides = side, sides+1
		} else if !side.Type().OnHost() {
			sides = -2 // whatever the other is
		}
	}
	if sides < 1 || sides == 2 && !attr.Caps.Has(uct.CapAccelerator) {
		return device, fmt.Errorf("%w: this transport does not copy from %s to %s memory", status.ErrUnsupported, src.Type(), dst.Type())
	}
	return device, uct.CheckLength(dst.Len(), attr.MaxTransfer)
}
