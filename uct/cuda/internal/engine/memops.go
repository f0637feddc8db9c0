package engine

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

// cudaMemcpy and cudaMemset may return before they have written, and a transfer follows no stream.
// SYNC_MEMOPS makes them wait. It is set on the primary context where the driver allows that,
// which covers every kind of memory and needs only one wait for the copies in flight.
type memopsState struct {
	mu      sync.Mutex  // held while the flag is checked, and during the wait
	drained atomic.Bool // the copies from before the flag was set have ended
}

// setContextFlag reports whether the flag is set. The device's context is current, and mu held.
// It checks every time, because cudaSetDeviceFlags and cuCtxSetFlags replace all flags.
func (m *memopsState) setContextFlag() bool {
	wasSet, err := driver.SyncContextMemops()
	if !wasSet {
		m.drained.Store(false)
	}
	return err == nil
}

// SyncMemops makes the application's synchronous copies to an allocation end before they return, and
// waits for those in flight. The first call for a device waits for the work in its default stream.
func (s *System) SyncMemops(allocation *driver.Allocation) error {
	primary, err := s.Context(allocation.Device)
	if err != nil {
		return err
	}
	m := &s.gpus[allocation.Device].memops
	inOtherContext := allocation.Context != 0 && allocation.Context != primary
	setOnAllocation := func() error { return driver.SyncMemops(allocation.Base) }
	switch {
	case allocation.Synced && (inOtherContext || m.drained.Load()):
		return nil
	case inOtherContext:
		return allocation.Context.Do(setOnAllocation)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return primary.Do(func() error {
		flagSet := m.setContextFlag()
		if m.drained.Load() || !flagSet && (allocation.Synced || setOnAllocation() == nil) {
			return nil
		}
		err := synchronizeDefaultStream()
		m.drained.Store(flagSet && err == nil)
		if err != nil && setOnAllocation() != nil {
			return fmt.Errorf("waiting for earlier cudaMemcpy calls on GPU %d: %w", allocation.Device, err)
		}
		return nil
	})
}

// SyncMemopsOfNew is [System.SyncMemops] for memory that was just allocated in the device's context,
// which is current. No copy to it is in flight. A driver that refuses both forms leaves it usable.
func (s *System) SyncMemopsOfNew(device int, base driver.Pointer) {
	m := &s.gpus[device].memops
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.setContextFlag() {
		_ = driver.SyncMemops(base)
	}
}

// synchronizeDefaultStream waits through an event, which also follows the per-thread default streams.
func synchronizeDefaultStream() error {
	const legacy driver.Stream = 0
	if err := checkNotCapturing(legacy); err != nil {
		return err
	}
	event, err := driver.NewBlockingEvent()
	if err != nil {
		return err
	}
	if err = legacy.Record(event); err == nil {
		err = event.Synchronize()
	}
	return errors.Join(err, event.Destroy())
}
