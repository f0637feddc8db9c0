package datatype

import (
	"errors"
	"fmt"

	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// DeviceMemory is the device memory that buffers are sliced from. It is never empty.
type DeviceMemory struct {
	Span        memory.Span
	Accelerator *region.Domain
	// Operations wait for the work that is in Stream at their start, if WaitsForStream is set.
	Stream         uct.Stream
	WaitsForStream bool
}

// DeviceQuantum is the longest single copy of device memory: a GPU needs tens of megabytes to reach its speed.
const DeviceQuantum = 64 << 20

var pinnedLayout = Layout{pinned: true}

func newDeviceRange(address uint64, length int) []byte {
	return memory.SpanAt(memory.Host, 0, address, length).Bytes()[:0]
}

// newDeviceLayout makes one allocation for the two.
func newDeviceLayout(layout Layout, device DeviceMemory) *Layout {
	both := &struct {
		layout Layout
		device DeviceMemory
	}{layout, device}
	both.layout.device = &both.device
	return &both.layout
}

// Locate describes length bytes at an address that a device's driver knows.
func Locate(regions *region.Manager, address uint64, length int) Buffer {
	switch {
	case uint(length) > wire.MaxLength:
		return Invalid(region.NewLengthError("a buffer", length, wire.MaxLength))
	case length == 0:
		return Buffer{}
	case len(regions.Accelerators) == 0:
		return Invalid(regions.NewMemoryTypeError(memory.Device))
	}
	var errs []error
	for _, d := range regions.Accelerators {
		span, err := d.Accelerator.Locate(address, length)
		switch {
		case err != nil:
			errs = append(errs, err)
		case span.Type().OnHost():
			return Buffer{span.Bytes(), &pinnedLayout}
		default:
			return Buffer{newDeviceRange(span.Address(), span.Len()), newDeviceLayout(Layout{}, DeviceMemory{Span: span, Accelerator: d})}
		}
	}
	return Invalid(errors.Join(errs...))
}

// After describes the same device memory, for operations that wait for stream.
func (b Buffer) After(stream uct.Stream) Buffer {
	switch {
	case b.IsOnDevice():
		device := *b.layout.device
		device.Stream, device.WaitsForStream = stream, true
		return Buffer{b.data, newDeviceLayout(*b.layout, device)}
	case b.Len() == 0:
		return b
	}
	return Invalid(fmt.Errorf("%w: only device memory can wait for a stream, and this is %s memory", status.ErrInvalid, b.Span().Type()))
}

// IsOnDevice reports whether the CPU cannot touch the memory.
func (b Buffer) IsOnDevice() bool { return b.layout != nil && b.layout.device != nil }

// Device returns the device memory that contains the buffer, or nil.
func (b Buffer) Device() *DeviceMemory {
	if b.layout == nil {
		return nil
	}
	return b.layout.device
}

// DeviceOffset returns where a buffer on a device starts within Device().Span.
func (b Buffer) DeviceOffset() int {
	return int(memory.HostSpan(b.data).Address() - b.layout.device.Span.Address())
}

// WholeDevice returns all of Device().Span, with the buffer's layout.
func (b Buffer) WholeDevice() Buffer {
	return Buffer{newDeviceRange(b.layout.device.Span.Address(), b.layout.device.Span.Len()), b.layout}
}

// WithShape describes the same device memory as something that shape packs and unpacks. It fills in layout, which the result uses.
func (b Buffer) WithShape(layout *Layout, shape Shape) Buffer {
	*layout = *b.layout
	layout.shape = shape
	return Buffer{b.data, layout}
}

// Quantum returns how much of the buffer one operation of a lane may move, where that is hostQuantum for host memory.
func (b Buffer) Quantum(hostQuantum int) int {
	if b.IsOnDevice() {
		return DeviceQuantum
	}
	return hostQuantum
}
