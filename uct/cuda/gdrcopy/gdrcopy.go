// Package gdrcopy is the transport that maps GPU memory for the CPU, through
// libgdrapi, so that a short copy takes no work of the GPU's. It has no endpoints.
package gdrcopy

import (
	"errors"
	"fmt"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/cuda"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
	"github.com/gocx-project/gocx/uct/cuda/internal/engine"
	"github.com/gocx-project/gocx/uct/internal/direct"
)

// Component is the "gdr_copy" transport.
type Component struct{}

// Name returns "gdr_copy".
func (Component) Name() string { return "gdr_copy" }

// Open returns one domain for all GPUs, if libgdrapi and its kernel side are there.
func (Component) Open(uct.Config) ([]uct.Domain, error) {
	system, err := engine.Open()
	if err != nil {
		return nil, err
	}
	gdr, err := driver.OpenGDR()
	if err != nil {
		return nil, &uct.UnusableError{
			Cause:  errors.Join(err, system.Close()),
			Remedy: "install gdrcopy's libgdrapi and load its gdrdrv module; without them short copies take some microseconds more",
		}
	}
	cache := &windowCache{system: system, gdr: gdr, windows: map[windowKey]*window{}}
	return []uct.Domain{&domain{system: system, gdr: gdr, cache: cache}}, nil
}

// The costs are estimates until they are measured. Stores to a GPU are combined and posted, while each load waits for its answer.
var attr = uct.Attr{
	Caps:        uct.CapCopy | uct.CapCalibrates,
	Reach:       uct.Process,
	MaxTransfer: 64 << 10,
	Copies:      []memory.Type{cuda.Memory},
	ToDevice:    uct.Cost{Overhead: 600, PerByte: 0.15},
	FromDevice:  uct.Cost{Overhead: 1500, PerByte: 2.5},
}

type domain struct {
	uct.NoMemory
	system *engine.System
	gdr    *driver.GDR
	cache  *windowCache
}

func (*domain) Attr() uct.Attr          { return attr }
func (d *domain) Devices() []uct.Device { return d.system.List() }

// MeasuredCosts implements [uct.Calibrator].
func (d *domain) MeasuredCosts() *uct.DeviceCosts {
	if costs := d.system.MeasuredCosts(); costs != nil {
		return costs.GDR
	}
	return nil
}

func (d *domain) Open(loop *uct.Loop) (uct.Interface, error) {
	return &copier{domain: d, loop: loop}, nil
}

func (d *domain) Close() error {
	d.cache.trim(0)
	return errors.Join(d.gdr.Close(), d.system.Close())
}

// A copier is complete when it returns. It joins its loop, once used, only to be trimmed.
type copier struct {
	direct.Unconnected
	domain *domain
	loop   *uct.Loop
	entry  *poll.Entry
}

var _ uct.Copier = (*copier)(nil)

var errUnpinnable = fmt.Errorf("%w: gdr_copy does not map virtual memory or a pool's", status.ErrUnsupported)

func (c *copier) Copy(dst, src memory.Span, _ uct.Completion) error {
	device, err := direct.CheckCopy(&attr, dst, src)
	if err != nil || dst.Len() == 0 {
		return err
	}
	if c.entry == nil {
		if c.entry, err = c.loop.Add(c, poll.Options{FD: -1}); err != nil {
			return err
		}
	}
	// Queried each time, since nothing else tells that the address has passed to another allocation.
	p := driver.Pointer(device.Address())
	allocation, err := driver.Inspect(p)
	if err != nil {
		return err
	}
	if allocation.Kind != driver.OnDevice || !engine.Contains(&allocation, device) {
		return engine.ErrNotAllocated(device)
	}
	if allocation.Context == 0 { // trying would evict every other window
		return errUnpinnable
	}
	if dst.Type().OnHost() {
		return c.copyThroughWindows(&allocation, p, dst.Bytes(), false)
	}
	return c.copyThroughWindows(&allocation, p, src.Bytes(), true)
}

func (c *copier) copyThroughWindows(allocation *driver.Allocation, p driver.Pointer, host []byte, write bool) error {
	for len(host) > 0 {
		w, err := c.domain.cache.acquire(allocation, p)
		if err != nil {
			return err
		}
		part := host[:min(len(host), int(w.key.end-p))]
		if write {
			err = w.Write(p, part)
		} else {
			err = w.Read(part, p)
		}
		c.domain.cache.release(w)
		if err != nil {
			return err
		}
		p += driver.Pointer(len(part))
		host = host[len(part):]
	}
	return nil
}

func (*copier) After(uct.Stream, int, uct.Completion) error {
	return fmt.Errorf("%w: gdr_copy does not follow streams", status.ErrUnsupported)
}

func (*copier) Drain()    {}
func (*copier) Poll() int { return 0 }
func (*copier) Arm() bool { return true }
func (*copier) Notify()   {}

func (c *copier) Trim() { c.domain.cache.trim(idleTimeout) }

func (c *copier) Close() error {
	if c.entry != nil {
		c.entry.Remove()
	}
	return nil
}
