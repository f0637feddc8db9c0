package engine

import (
	"errors"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

// Costs are measured once, on the first GPU whose context is used.
type Costs struct {
	uct.DeviceCosts // ToDevice and FromDevice, by a copy engine and with pinned memory

	DeviceToDevice uct.Cost
	Inspect        float64          // nanoseconds for one [driver.Inspect]
	GDR            *uct.DeviceCosts // by the CPU; nil without gdrcopy
}

// MeasuredCosts returns nil until the costs are measured, and for ever if that fails. It never blocks.
func (s *System) MeasuredCosts() *Costs { return s.calibration.costs.Load() }

const (
	calibrationTimeout = time.Second
	// Each result is the least of this many samples, which excludes the delays that other work causes.
	sampleCount = 8

	shortCopySize    = 8
	hostCopySize     = 2 << 20
	deviceCopySize   = 4 << 20
	mappedCopySize   = 4 << 10
	shortCallRepeats = 16 // in one sample of a call that is not much longer than a read of the clock
)

var errCalibrationTimeout = errors.New("the calibration timed out")

type calibration struct {
	once  sync.Once
	costs atomic.Pointer[Costs]

	// The calibrating goroutine owns these, and then the system's last Close. They are
	// freed only then, since a free waits for kernels and may block other calls meanwhile.
	context      driver.Context
	deadline     time.Duration
	stream       driver.Stream
	start, end   driver.Event // with timestamps
	polled       driver.Event
	host         []byte
	device       driver.Pointer // twice deviceCopySize
	releaseFuncs []func() error
}

func (s *System) startCalibration(context driver.Context) {
	s.calibration.once.Do(func() {
		s.calibration.context = context
		if context.Do(s.calibration.createEvents) != nil {
			return // the estimates stay in use
		}
		s.Ref()
		go func() {
			_ = context.Do(s.calibration.run) // likewise
			_ = s.Close()                     // there is no caller to tell
		}()
	})
}

func (c *calibration) run() (err error) {
	if err := c.allocate(); err != nil {
		return err
	}
	c.deadline = sys.Now() + calibrationTimeout
	costs := new(Costs)
	costs.Inspect, err = measureCall(func() error {
		_, err := driver.Inspect(c.device)
		return err
	})
	if err != nil {
		return err
	}
	host := driver.HostPointer(c.host)
	if costs.ToDevice, err = c.measureCopy(c.device, host, hostCopySize); err != nil {
		return err
	}
	if costs.FromDevice, err = c.measureCopy(host, c.device, hostCopySize); err != nil {
		return err
	}
	if costs.DeviceToDevice, err = c.measureCopy(c.device+deviceCopySize, c.device, deviceCopySize); err != nil {
		return err
	}
	costs.GDR, _ = c.measureGDR() // most machines have no gdrcopy
	c.costs.Store(costs)
	return nil
}

func (c *calibration) createEvents() (err error) {
	for _, event := range []*driver.Event{&c.start, &c.end} {
		if *event, err = driver.NewTimingEvent(); err != nil {
			return err
		}
		c.releaseFuncs = append(c.releaseFuncs, event.Destroy)
	}
	if c.polled, err = driver.NewEvent(); err != nil {
		return err
	}
	c.releaseFuncs = append(c.releaseFuncs, c.polled.Destroy)
	return nil
}

func (c *calibration) allocate() (err error) {
	if c.host, err = driver.AllocHost(hostCopySize); err != nil {
		return err
	}
	c.releaseFuncs = append(c.releaseFuncs, func() error { return driver.FreeHost(c.host) })
	if c.device, err = driver.Alloc(2 * deviceCopySize); err != nil {
		return err
	}
	c.releaseFuncs = append(c.releaseFuncs, func() error { return driver.Free(c.device) })
	if c.stream, err = driver.NewStream(); err != nil {
		return err
	}
	c.releaseFuncs = append(c.releaseFuncs, c.stream.Destroy)
	return nil
}

// release waits for the running kernels. The context is current.
func (c *calibration) release() error {
	if c.stream != 0 {
		if err := c.stream.Synchronize(); err != nil { // a copy that timed out may still use the memory
			return err
		}
	}
	var errs []error
	for _, release := range c.releaseFuncs {
		errs = append(errs, release())
	}
	return errors.Join(errs...)
}

func (c *calibration) waitForEvent(event driver.Event) error {
	for start := sys.Now(); ; {
		done, err := event.Done()
		switch now := sys.Now(); {
		case done || err != nil:
			return err
		case now > c.deadline:
			return errCalibrationTimeout
		case now-start > synchronizeSpinDuration:
			runtime.Gosched()
		}
	}
}

// measureCopy times a short copy as a queue does it, and a copy of size bytes by the GPU's clock.
func (c *calibration) measureCopy(dst, src driver.Pointer, size uint64) (uct.Cost, error) {
	const unmeasured = time.Duration(math.MaxInt64)
	submission, completion, long := unmeasured, unmeasured, unmeasured
	for range sampleCount {
		start := sys.Now()
		err := c.context.Do(func() error {
			_, err := driver.Inspect(c.device)
			return errors.Join(err, c.stream.Copy(dst, src, shortCopySize), c.stream.Record(c.polled))
		})
		submission = min(submission, sys.Now()-start)
		if err := errors.Join(err, c.waitForEvent(c.polled)); err != nil {
			return uct.Cost{}, err
		}
		completion = min(completion, sys.Now()-start)

		err = errors.Join(c.stream.Record(c.start), c.stream.Copy(dst, src, size), c.stream.Record(c.end))
		if err := errors.Join(err, c.waitForEvent(c.end)); err != nil {
			return uct.Cost{}, err
		}
		elapsed, err := c.end.Since(c.start)
		if err != nil {
			return uct.Cost{}, err
		}
		long = min(long, elapsed)
	}
	return uct.Cost{Latency: float64(completion - submission), Overhead: float64(submission), PerByte: float64(long) / float64(size)}, nil
}

// measureCall returns the nanoseconds that one call takes.
func measureCall(call func() error) (float64, error) {
	least := math.Inf(1)
	for range sampleCount {
		start := sys.Now()
		for range shortCallRepeats {
			if err := call(); err != nil {
				return 0, err
			}
		}
		least = min(least, float64(sys.Now()-start)/shortCallRepeats)
	}
	return least, nil
}

// measureGDR drops the errors of closing, which change no result.
func (c *calibration) measureGDR() (*uct.DeviceCosts, error) {
	gdr, err := driver.OpenGDR()
	if err != nil {
		return nil, err
	}
	defer func() { _ = gdr.Close() }()
	window, err := gdr.Map(c.device, mappedCopySize)
	if err != nil {
		return nil, err
	}
	defer func() { _ = window.Close() }()
	costs := new(uct.DeviceCosts)
	if costs.ToDevice, err = c.measureMappedCopy(func(host []byte) error { return window.Write(c.device, host) }); err != nil {
		return nil, err
	}
	if costs.FromDevice, err = c.measureMappedCopy(func(host []byte) error { return window.Read(host, c.device) }); err != nil {
		return nil, err
	}
	return costs, nil
}

// measureMappedCopy includes the Inspect that gdr_copy makes for each copy.
func (c *calibration) measureMappedCopy(copyBytes func(host []byte) error) (uct.Cost, error) {
	short, err := measureCall(func() error {
		_, err := driver.Inspect(c.device)
		return errors.Join(err, copyBytes(c.host[:shortCopySize]))
	})
	if err != nil {
		return uct.Cost{}, err
	}
	long, err := measureCall(func() error { return copyBytes(c.host[:mappedCopySize]) })
	return uct.Cost{Overhead: short, PerByte: long / mappedCopySize}, err
}
