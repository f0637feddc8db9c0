// Package cudacopy is the transport that has a GPU's copy engines move bytes
// between host memory and its own. It finds the type of a pointer, allocates and
// pins, so every other use of CUDA memory needs it. It has no endpoints.
package cudacopy

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/cuda"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
	"github.com/gocx-project/gocx/uct/cuda/internal/engine"
	"github.com/gocx-project/gocx/uct/internal/direct"
)

// Component is the "cuda_copy" transport.
type Component struct{}

// Name returns "cuda_copy".
func (Component) Name() string { return "cuda_copy" }

// Open returns one domain for all GPUs. It touches a GPU only when that is first used.
func (Component) Open(uct.Config) ([]uct.Domain, error) {
	system, err := engine.Open()
	if err != nil {
		return nil, err
	}
	return []uct.Domain{&domain{system: system}}, nil
}

// The costs are estimates for PCIe 4, which apply until a context is used and they can be measured.
var attr = uct.Attr{
	Caps:        uct.CapCopy | uct.CapAccelerator | uct.CapSettle | uct.CapCalibrates,
	Reach:       uct.Process,
	MaxTransfer: math.MaxInt,
	Copies:      []memory.Type{cuda.Memory, cuda.Managed},
	ToDevice:    uct.Cost{Latency: 5000, Overhead: 2000, PerByte: 0.04},
	FromDevice:  uct.Cost{Latency: 5000, Overhead: 2000, PerByte: 0.04},
}

type domain struct {
	uct.NoMemory
	engine.Group
	system *engine.System
}

var _ uct.Accelerator = (*domain)(nil)

func (*domain) Attr() uct.Attr          { return attr }
func (d *domain) Devices() []uct.Device { return d.system.List() }
func (d *domain) Close() error          { return d.system.Close() }

// MeasuredCosts implements [uct.Calibrator].
func (d *domain) MeasuredCosts() *uct.DeviceCosts {
	if costs := d.system.MeasuredCosts(); costs != nil {
		return &costs.DeviceCosts
	}
	return nil
}

func (d *domain) Open(loop *uct.Loop) (uct.Interface, error) {
	return &copier{queue: d.system.NewQueue(&d.Group, loop)}, nil
}

var types = [...]memory.Type{driver.Pinned: memory.Pinned, driver.OnDevice: cuda.Memory, driver.Managed: cuda.Managed}

// Locate also has the application's cudaMemcpy and cudaMemset finish before they return.
// Otherwise they may still be writing when a transfer, which follows no stream, reads.
func (d *domain) Locate(address uint64, length int) (memory.Span, error) {
	found, err := driver.Inspect(driver.Pointer(address))
	switch {
	case err != nil:
		return memory.Span{}, err
	case found.Kind == driver.Pageable:
		return memory.Span{}, fmt.Errorf("%w: the CUDA driver has no memory at %#x", status.ErrBadAddress, address)
	case length < 0 || uint64(length) > found.Size-(address-uint64(found.Base)):
		return memory.Span{}, fmt.Errorf("%w: %d bytes at %#x run past the end of an allocation of %d at %#x",
			status.ErrBadAddress, length, address, found.Size, found.Base)
	case found.Kind == driver.OnDevice && found.Context == 0 && !found.Pooled:
		err = d.checkMapped(found.Device, address, length)
	}
	if err == nil && found.Kind != driver.Pinned {
		err = d.system.SyncMemops(&found)
	}
	return memory.SpanAt(types[found.Kind], found.Device, address, length), err
}

// checkMapped looks for holes in virtual memory, whose allocation is only a range of addresses.
func (d *domain) checkMapped(device int, address uint64, length int) error {
	return d.system.Do(device, func() error {
		for at := address; at < address+uint64(length); {
			base, size, err := driver.MappedRange(driver.Pointer(at))
			if err != nil {
				return fmt.Errorf("%w: nothing is mapped at %#x, within %d bytes at %#x: %w", status.ErrBadAddress, at, length, address, err)
			}
			at = uint64(base) + size
		}
		return nil
	})
}

func (d *domain) AllocateOn(kind memory.Type, device, size int) (memory.Span, func() error, error) {
	switch {
	case !slices.Contains(attr.Copies, kind):
		return memory.Span{}, nil, fmt.Errorf("%w: cuda_copy does not allocate %s memory", status.ErrUnsupported, kind)
	case size <= 0:
		return memory.Span{}, nil, fmt.Errorf("%w: an allocation of %d bytes", status.ErrInvalid, size)
	}
	var p driver.Pointer
	err := d.system.Do(device, func() (err error) {
		p, err = allocate(kind, uint64(size))
		if err == nil {
			d.system.SyncMemopsOfNew(device, p)
		}
		return err
	})
	if err != nil {
		return memory.Span{}, nil, fmt.Errorf("allocating %d bytes of %s memory on GPU %d: %w", size, kind, device, err)
	}
	return memory.SpanAt(kind, device, uint64(p), size), d.newReleaseFunc(device, func() error { return driver.Free(p) }), nil
}

// newReleaseFunc returns a function that calls release in the device's context, which lasts until then.
// That function waits for the context's running kernels.
func (d *domain) newReleaseFunc(device int, release func() error) func() error {
	d.system.Ref()
	return func() error { return errors.Join(d.system.Do(device, release), d.system.Close()) }
}

func allocate(kind memory.Type, size uint64) (driver.Pointer, error) {
	alloc := driver.Alloc
	if kind == cuda.Managed {
		// The driver would grant more, and then thrash or have the process killed.
		free, err := driver.FreeMemory()
		if err != nil {
			return 0, err
		}
		if size > free {
			return 0, fmt.Errorf("%w: only %d are free", status.ErrLimit, free)
		}
		alloc = driver.AllocManaged
	}
	p, err := alloc(size)
	if err != nil {
		return 0, err
	}
	return p, zeroOrFree(p, size)
}

// zeroOrFree avoids the default stream, where it would wait for the application's kernels.
func zeroOrFree(p driver.Pointer, size uint64) error {
	stream, err := driver.NewStream()
	if err != nil {
		return errors.Join(err, driver.Free(p))
	}
	defer func() { _ = stream.Destroy() }() // it goes with its context otherwise
	if err := stream.Fill(p, 0, size); err != nil {
		return errors.Join(err, driver.Free(p))
	}
	// If this is refused the fill may still run, so the memory is not freed for reuse.
	return stream.Synchronize()
}

func (d *domain) Pin(pages []byte, device int) (func() error, error) {
	if err := d.system.Do(device, func() error { return driver.RegisterHost(pages) }); err != nil {
		return nil, fmt.Errorf("pinning %d bytes: %w", len(pages), err)
	}
	return d.newReleaseFunc(device, func() error { return driver.UnregisterHost(pages) }), nil
}

type copier struct {
	direct.Unconnected
	queue *engine.Queue
}

var _ uct.Copier = (*copier)(nil)

func (c *copier) Copy(dst, src memory.Span, done uct.Completion) error {
	device, err := direct.CheckCopy(&attr, dst, src)
	if err != nil || dst.Len() == 0 {
		return err
	}
	return c.queue.Start(engine.Copy{Dst: dst, Src: src, Device: device.Device(), Done: done})
}

func (c *copier) After(stream uct.Stream, device int, done uct.Completion) error {
	return c.queue.After(stream, device, done)
}

func (c *copier) Drain() { c.queue.Drain() }

func (c *copier) Close() error {
	c.queue.Drain()
	c.queue.Close()
	return nil
}
