package sched

import (
	"time"

	"github.com/gocx-project/gocx/ucs/poll"
)

// BackgroundDelay is how long the application may go without polling before the background goroutine takes over.
const BackgroundDelay = time.Millisecond

type backgroundState struct {
	interrupt     chan struct{}
	lastPollCount uint // when the goroutine last checked
	suspended     bool // it waits for the application's leader to step down
}

// runBackground advances a shared worker while the application does not poll.
// While it does, this goroutine only checks on a timer: were it armed, every
// message would wake it to compete with the goroutine that waits for the message.
func (s *Scheduler) runBackground() {
	b := &s.background
	var spinner poll.Spinner
	timer := time.NewTimer(BackgroundDelay)
	defer timer.Stop()
	s.Lock()
	for !s.closed {
		if s.pollCount == b.lastPollCount && s.leader == noLeader {
			s.leadInBackground(&spinner)
			continue
		}
		// The application is busy, or else in one long wait, whose end interrupts this goroutine.
		b.suspended = s.pollCount == b.lastPollCount
		if b.suspended {
			timer.Stop()
		} else {
			b.lastPollCount = s.pollCount
			timer.Reset(BackgroundDelay)
		}
		if len(b.interrupt) > 0 {
			<-b.interrupt
		}
		s.Unlock()
		select {
		case <-timer.C:
		case <-b.interrupt:
		}
		s.Lock()
		b.suspended = false
	}
	s.Unlock()
}

// resumeBackground says that the application will not poll for a while.
func (s *Scheduler) resumeBackground() {
	if s.background.lastPollCount != s.pollCount {
		s.background.lastPollCount = s.pollCount
		s.interruptBackground()
	}
}

// leadInBackground returns when the application has polled, or the worker has closed.
func (s *Scheduler) leadInBackground(spinner *poll.Spinner) {
	spinner.BeginWait()
	for s.pollCount == s.background.lastPollCount && s.leader != applicationLeader && !s.closed {
		s.leader = backgroundLeader
		work := s.spin(spinner)
		if s.callbacks.isDue() {
			s.leader = noLeader
			s.Dispatch()
		} else {
			s.pause(spinner, work, s.background.interrupt)
		}
	}
	if s.leader == backgroundLeader {
		s.leader = noLeader
	}
	if !s.followers.Empty() && s.leader == noLeader {
		s.signal(s.followers.First())
	}
}

func (s *Scheduler) interruptBackground() {
	select {
	case s.background.interrupt <- struct{}{}:
	default:
	}
}
