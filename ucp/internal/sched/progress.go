package sched

import "github.com/gocx-project/gocx/ucs/poll"

// Of calls that find their message already there, only one in this many reads the clock and asks the kernel.
const fullRoundInterval = 32

// Poll is the round of a call that does not wait. While no source is suspended, most need not be full rounds.
func (s *Scheduler) Poll() (work int) {
	s.pollCount++
	switch {
	case s.closed:
	case s.pollCount%fullRoundInterval == 0 || s.loop.HasSuspended() || s.tasks.nonEmpty.Load() || s.callbacks.isOverloaded():
		work = s.Progress()
	default:
		work = s.pollActive()
		if work > 0 {
			s.Notify()
		}
	}
	return work
}

// pollActive is the fast round: it polls only the sources that are not suspended.
func (s *Scheduler) pollActive() int {
	work := s.loop.Poll()
	if s.hasDeferred {
		work += s.progressDeferred()
	}
	return work
}

// Progress is the full round. It runs no callback.
func (s *Scheduler) Progress() (work int) {
	if s.callbacks.isOverloaded() {
		return 0
	}
	work = s.runTasks() + s.loop.Progress()
	if s.hasDeferred {
		work += s.progressDeferred()
	}
	if work > 0 {
		s.Notify()
	}
	return work
}

func (s *Scheduler) progressDeferred() (work int) {
	work, s.hasDeferred = s.runDeferred()
	return work
}

// PollBriefly polls until there is work, for a waiter whose message has likely arrived or is about to.
// It runs no callback, and mostly leaves the clock and the kernel to the wait that follows if it finds none.
func (s *Scheduler) PollBriefly() {
	s.pollCount++
	switch {
	case s.leader != noLeader || s.HasCallbacks() || s.closed:
	case s.pollCount%fullRoundInterval == 0:
		s.Progress()
	case s.pollActive() != 0 || s.pollBurst(&s.spinner) != 0:
		s.Notify()
	}
}

// PollAndDispatch is PollBriefly, followed by the callbacks that are due.
func (s *Scheduler) PollAndDispatch() {
	s.PollBriefly()
	if s.HasCallbacks() {
		s.Dispatch()
	}
}

// pollBurst polls until there is work, for a fraction of a microsecond at most.
func (s *Scheduler) pollBurst(spinner *poll.Spinner) (work int) {
	if !spinner.ShouldSpin() {
		return 0
	}
	for left := s.loop.BurstSize(); left > 0 && work == 0 && !s.lock.Contended(); left-- {
		work = s.pollActive()
	}
	return work
}
