// Package cudaipc is the transport that has a GPU copy between the memory of two
// processes of one user. It puts and gets on registered GPU memory, and has no messages.
//
// An owner describes its regions in a table of shared memory (regions.go), so a key
// is only a slot and a generation. Each region lies in an export: the memory that a
// peer maps as a unit (export.go, exporter.go). The peer maps it in the background at first use
// (open.go), and caches the mapping until the owner announces a free (mappings.go).
// Virtual memory and pools are shared as descriptors, on request (server.go).
package cudaipc

import (
	"errors"
	"sync/atomic"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/cuda"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
	"github.com/gocx-project/gocx/uct/cuda/internal/engine"
	"github.com/gocx-project/gocx/uct/internal/direct"
)

// Component is the "cuda_ipc" transport.
type Component struct{}

// Name returns "cuda_ipc".
func (Component) Name() string { return "cuda_ipc" }

// Open returns one domain for all GPUs. It touches a GPU only when that is first used.
func (Component) Open(config uct.Config) ([]uct.Domain, error) {
	if config.NoDirect {
		return nil, direct.ErrDisabled
	}
	system, err := engine.Open()
	if err != nil {
		return nil, err
	}
	d := &domain{system: system}
	if err := d.createTables(); err != nil {
		return nil, &uct.UnusableError{Cause: errors.Join(err, system.Close()), Remedy: "raise ulimit -n"}
	}
	return []uct.Domain{d}, nil
}

// The costs are estimates for one GPU or NVLink, used until a GPU's context exists and they can be measured.
var attr = uct.Attr{
	Caps:         uct.CapPut | uct.CapGet | uct.CapLatePut | uct.CapSettle | uct.CapVectorGet | uct.CapCalibrates,
	Reach:        uct.Host,
	MaxTransfer:  1 << 30,
	MaxKey:       keySize,
	Registers:    []memory.Type{cuda.Memory},
	Transfer:     uct.Cost{Latency: 4000, Overhead: 2000, PerByte: 0.004},
	Registration: uct.Cost{Overhead: 400},
}

type domain struct {
	uct.NoMemory
	system   *engine.System
	exporter *exporter
	regions  regionTable
	costs    atomic.Pointer[uct.DeviceCosts]
}

func (d *domain) createTables() (err error) {
	if d.exporter, err = openExporter(d.system); err != nil {
		return err
	}
	if err := d.regions.create(); err != nil {
		return errors.Join(err, d.exporter.unref())
	}
	return nil
}

// queues belongs to the process, since one domain may be reading another's region.
var queues engine.Group

func (*domain) Settle() { queues.Settle() }

func (*domain) Attr() uct.Attr          { return attr }
func (d *domain) Devices() []uct.Device { return d.system.List() }

// MeasuredCosts implements [uct.Calibrator]. A transfer is measured within one GPU, since a peer's may not be known yet.
func (d *domain) MeasuredCosts() *uct.DeviceCosts {
	if costs := d.costs.Load(); costs != nil {
		return costs
	}
	if measured := d.system.MeasuredCosts(); measured != nil {
		d.costs.CompareAndSwap(nil, &uct.DeviceCosts{Transfer: measured.DeviceToDevice, Registration: uct.Cost{Overhead: measured.Inspect}})
	}
	return d.costs.Load()
}

func (d *domain) Close() error {
	return errors.Join(d.regions.close(), d.exporter.unref(), d.system.Close())
}

func (d *domain) Open(loop *uct.Loop) (uct.Interface, error) { return iface{d, loop}, nil }

// Register takes one driver call for each allocation or chunk in span, if it has been registered before.
func (d *domain) Register(span memory.Span, access uct.Access) (uct.Region, error) {
	if span.Type() != cuda.Memory {
		return d.NoMemory.Register(span, access)
	}
	info := regionInfo{address: span.Address(), length: uint64(span.Len()), access: uint64(access)}
	if span.Len() == 0 {
		return d.regions.add(span, &info, nil)
	}
	exported, err := d.exporter.acquire(span)
	if err != nil {
		return nil, err
	}
	info.export = exported.exportInfo
	r, err := d.regions.add(span, &info, exported)
	if err != nil {
		exported.release()
	}
	return r, err
}

// findDevice returns this process's ordinal for a GPU, or 0 if the GPU is not visible.
func (d *domain) findDevice(gpu driver.UUID) int {
	for _, device := range d.system.Devices {
		if device.UUID == gpu {
			return device.Ordinal
		}
	}
	return 0
}
