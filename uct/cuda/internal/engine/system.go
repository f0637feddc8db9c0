// Package engine runs copies on GPUs for the CUDA transports: it holds the
// contexts, gathers copies into batches, and tells a loop when they have ended.
package engine

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

// A System is the process's GPUs. It is safe for concurrent use.
type System struct {
	Devices []driver.Device

	users       int   // guarded by shared
	gpus        []gpu // by ordinal
	calibration calibration
}

// A gpu is what the process keeps for one device.
type gpu struct {
	hostPointers bool // it has [driver.HostPointers]

	retainMu sync.Mutex
	context  atomic.Uintptr // a [driver.Context]; zero until needed

	releases releaseQueue
	memops   memopsState
}

var shared struct {
	sync.Mutex
	system *System
}

// Open returns the system, to be closed once. It makes no context. Its error is an [*uct.UnusableError].
func Open() (*System, error) {
	shared.Lock()
	defer shared.Unlock()
	if shared.system == nil {
		devices, err := usableDevices()
		if err != nil {
			return nil, &uct.UnusableError{Cause: err, Remedy: driver.Remedy(err)}
		}
		shared.system = &System{Devices: devices, gpus: make([]gpu, len(devices))}
		for i, device := range devices {
			shared.system.gpus[i].hostPointers = device.Has(driver.HostPointers)
		}
	}
	shared.system.users++
	return shared.system, nil
}

func usableDevices() ([]driver.Device, error) {
	if err := driver.Init(); err != nil {
		return nil, err
	}
	devices, err := driver.Devices()
	if err == nil && len(devices) == 0 {
		err = driver.NoDevice
	}
	return devices, err
}

// Ref adds a user, who calls Close too.
func (s *System) Ref() {
	shared.Lock()
	defer shared.Unlock()
	s.users++
}

// unref reports whether it removed the last user.
func (s *System) unref() bool {
	shared.Lock()
	defer shared.Unlock()
	s.users--
	if s.users == 0 {
		shared.system = nil
	}
	return s.users == 0
}

// Close ends one use. The last releases the contexts, in the background if memory must be freed first.
func (s *System) Close() error {
	switch {
	case !s.unref():
		return nil
	case len(s.calibration.releaseFuncs) == 0:
		return s.releaseContexts()
	}
	go func() {
		// There is no caller to tell, and what is not freed goes with its context.
		_ = s.calibration.context.Do(s.calibration.release)
		_ = s.releaseContexts()
	}()
	return nil
}

func (s *System) releaseContexts() (err error) {
	for i := range s.gpus {
		if s.gpus[i].context.Load() != 0 {
			err = errors.Join(err, s.Devices[i].Release())
		}
	}
	return err
}

func (s *System) checkDevice(device int) error {
	if device < 0 || device >= len(s.Devices) {
		return fmt.Errorf("%w: there is no GPU %d; this process sees %d", status.ErrInvalid, device, len(s.Devices))
	}
	return nil
}

// Context returns a device's primary context.
func (s *System) Context(device int) (driver.Context, error) {
	if err := s.checkDevice(device); err != nil {
		return 0, err
	}
	g := &s.gpus[device]
	if context := g.context.Load(); context != 0 {
		return driver.Context(context), nil
	}
	g.retainMu.Lock()
	defer g.retainMu.Unlock()
	if g.context.Load() == 0 {
		context, err := s.Devices[device].Retain()
		if err != nil {
			return 0, err
		}
		g.context.Store(uintptr(context))
		s.startCalibration(context)
	}
	return driver.Context(g.context.Load()), nil
}

// Do runs f with a device's context current.
func (s *System) Do(device int, f func() error) error {
	context, err := s.Context(device)
	if err != nil {
		return err
	}
	return context.Do(f)
}

// List describes the devices as [uct.Domain.Devices] does.
func (s *System) List() (devices []uct.Device) {
	for _, d := range s.Devices {
		devices = append(devices, uct.Device{Name: "cuda" + strconv.Itoa(d.Ordinal)})
	}
	return devices
}

// A Group is the queues of one domain. The zero value is empty.
type Group struct {
	mu     sync.Mutex
	queues map[*Queue]struct{}
}

// Settle implements [uct.Settler].
func (g *Group) Settle() {
	g.mu.Lock()
	queues := slices.Collect(maps.Keys(g.queues))
	g.mu.Unlock()
	for _, q := range queues {
		q.synchronize()
	}
}

func (g *Group) add(q *Queue) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.queues == nil {
		g.queues = map[*Queue]struct{}{}
	}
	g.queues[q] = struct{}{}
}

func (g *Group) remove(q *Queue) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.queues, q)
}
