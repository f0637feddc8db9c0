package sched

import (
	"sync/atomic"
	"time"

	"github.com/gocx-project/gocx/ucs/poll"
)

// externalLoop lets a runtime wait for a worker in an event loop of its own.
type externalLoop struct {
	// eventFD is a shared worker's descriptor. The loop's own would not do, since
	// the background goroutine consumes its events.
	eventFD      *poll.EventFD
	eventFDArmed bool
	lastArmAt    time.Duration
	lastArmEpoch uint64
	userSignal   atomic.Bool
}

// Descriptor returns the descriptor that becomes readable after Arm.
func (s *Scheduler) Descriptor() (fd int, err error) {
	if !s.shared {
		return s.loop.Descriptor()
	}
	if s.external.eventFD == nil {
		if s.external.eventFD, err = poll.NewEventFD(); err != nil {
			return -1, err
		}
	}
	return s.external.eventFD.FD(), nil
}

// Arm reports whether it is now safe to wait for the descriptor.
func (s *Scheduler) Arm() bool {
	x := &s.external
	switch {
	case s.closed:
		return false
	case !s.shared:
		return s.armLoop()
	case x.eventFD == nil:
		return false
	}
	x.eventFD.Clear()
	x.eventFDArmed = !s.consumeEvents()
	if x.eventFDArmed {
		s.resumeBackground()
	}
	return x.eventFDArmed
}

// A sleep costs tens of microseconds, so Arm first polls for armSpinDuration if its previous call was within shortSleep.
const (
	armSpinDuration = 4 * time.Microsecond
	shortSleep      = 100 * time.Microsecond
)

func (s *Scheduler) spinBeforeArm() (work int) {
	work = s.Progress()
	start := s.loop.Now()
	if start-s.external.lastArmAt < shortSleep {
		for work == 0 && s.loop.Now()-start < armSpinDuration {
			work = s.Progress()
		}
	}
	s.external.lastArmAt = start
	return work
}

func (s *Scheduler) armLoop() bool {
	// The spin retries the queues that wait for a lane, so that the lane knows to wake the loop for them.
	armed := s.spinBeforeArm() == 0 && !s.callbacks.isDue() && s.loop.ArmDescriptor() && !s.tasks.nonEmpty.Load()
	if s.consumeEvents() || !armed {
		return false
	}
	s.parks.Inc()
	return true
}

// consumeEvents reports whether there was work or a signal since the last call. The
// runtime may have missed it: starting one operation can complete another.
func (s *Scheduler) consumeEvents() bool {
	hadEvents := s.external.userSignal.Swap(false) || s.epoch != s.external.lastArmEpoch
	s.external.lastArmEpoch = s.epoch
	return hadEvents
}

// Signal makes the descriptor readable, or the next Arm return false. Any goroutine may call it, without the lock.
func (s *Scheduler) Signal() {
	s.external.userSignal.Store(true)
	if !s.shared {
		s.loop.Wake()
		return
	}
	s.Lock()
	defer s.Unlock()
	s.external.signal()
}

func (x *externalLoop) signal() {
	if x.eventFDArmed {
		x.eventFDArmed = false
		x.eventFD.Signal()
	}
}

func (s *Scheduler) closeEventFD() {
	if s.external.eventFD != nil {
		s.external.signal()
		s.external.eventFD.Close()
	}
}
