package sched

import (
	"context"
	"runtime"
	"sync/atomic"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/pool"
)

// Of the goroutines that wait on a worker, one is the leader: it polls, spins,
// and in the end arms the loop and parks. The others are followers: each sleeps until
// its own request completes or there is no leader. The background goroutine
// leads only while the application does not poll, and steps down at once when it does.
type role uint8

const (
	noLeader role = iota
	applicationLeader
	backgroundLeader
)

// How often the leader yields to let those who wait for the lock take it first.
const maxLockYields = 8

// IsApplicationWaiting reports whether an application's goroutine is the leader.
func (s *Scheduler) IsApplicationWaiting() bool { return s.leader == applicationLeader }

// RecordConcurrentSend tells a waiting leader that another goroutine sends, and so may need its core.
func (s *Scheduler) RecordConcurrentSend() {
	s.spinner.RecordConcurrentSend(s.loop.Now())
}

// Epoch returns a number that changes with each round of work. It needs no lock.
func (s *Scheduler) Epoch() uint64 { return atomic.LoadUint64(&s.epoch) }

// Wait reports whether the condition was met before ctx ended. It releases the lock while it sleeps or runs callbacks.
func (s *Scheduler) Wait(ctx context.Context, condition *Condition) bool {
	met := condition.isMet()
	for first := true; !met; first = false {
		switch {
		case s.callbacks.isDue() && (first || s.closed): // later ones wait for a poll
			s.Dispatch()
		case s.leader == applicationLeader || s.closed:
			s.follow(ctx, condition)
		default:
			met = s.takeLead(ctx, condition)
		}
		met = met || condition.isMet()
		if !met && ctx.Err() != nil {
			break
		}
	}
	if !s.followers.Empty() && s.leader != applicationLeader {
		s.signal(s.followers.First())
	}
	return met
}

// takeLead reports whether the condition is known to be met.
func (s *Scheduler) takeLead(ctx context.Context, condition *Condition) (met bool) {
	s.pollCount++
	if s.leader == backgroundLeader {
		s.parked = false
		s.interruptBackground()
	}
	s.leader = applicationLeader
	met = s.lead(ctx, condition)
	s.leader = noLeader
	if s.background.suspended {
		s.pollCount++ // the application may be straight back
		s.interruptBackground()
	}
	if s.callbacks.isDue() {
		s.Dispatch()
		return false // the lock was released
	}
	return met
}

// lead polls until callbacks are due, ctx ends, or it sees that the condition is met.
func (s *Scheduler) lead(ctx context.Context, condition *Condition) (met bool) {
	s.spinner.BeginWait()
	for {
		work := s.spin(&s.spinner)
		if s.callbacks.isDue() {
			return false
		}
		met = condition.isMet()
		if met || ctx.Err() != nil {
			return met
		}
		s.pause(&s.spinner, work, ctx.Done())
		met = condition.isMet()
		if met || s.closed {
			return met
		}
	}
}

// spin is a full round, and a burst if that finds nothing.
func (s *Scheduler) spin(spinner *poll.Spinner) (work int) {
	if s.callbacks.isOverloaded() {
		return 0
	}
	s.controlEvents = 0
	work = s.Progress()
	if work == 0 {
		work = s.pollBurst(spinner)
		if work != 0 {
			s.Notify()
		}
	}
	if work > s.controlEvents {
		spinner.RecordLoopWork(s.loop)
	}
	return work
}

// pause is the leader's step between two spins: nothing, a yield or a park.
func (s *Scheduler) pause(spinner *poll.Spinner, work int, interrupt <-chan struct{}) {
	action := poll.Spin
	if work == 0 {
		action = spinner.RecordIdle(s.loop.Now())
	}
	switch {
	case action == poll.Park:
		s.park(interrupt)
	case action == poll.Yield && !s.shared:
		spinner.YieldForLoop(s.loop)
	case action == poll.Yield:
		s.Unlock()
		start, end := poll.YieldCore()
		s.Lock()
		spinner.RecordYield(start, end)
	case s.lock.Contended() || s.followerSignaled && work == 0:
		s.yieldLock()
	}
}

func (s *Scheduler) yieldLock() {
	s.followerSignaled = false
	s.Unlock()
	runtime.Gosched()
	for yields := 0; s.lock.Contended() && yields < maxLockYields; yields++ {
		runtime.Gosched()
	}
	s.Lock()
}

func (s *Scheduler) park(interrupt <-chan struct{}) {
	// While the callback queue is overloaded nothing may be received, and Dispatch wakes the leader.
	if !s.callbacks.isOverloaded() && !s.loop.Arm() {
		if s.lock.Contended() { // a source that will not suspend must not starve the others
			s.yieldLock()
		}
		return
	}
	s.parks.Inc()
	parkedRole := s.leader
	s.parked = true
	s.wakePending = false
	if s.shared {
		s.lock.Unlock()
	}
	woken := false
	select {
	case <-s.loop.Ready():
		woken = true
	case <-interrupt:
	}
	s.Lock()
	if s.leader == parkedRole {
		s.parked = false
	} else if woken { // the wake-up was meant for the new leader
		s.loop.Wake()
	}
}

// follow sleeps until there is reason to check the condition or the leader again.
func (s *Scheduler) follow(ctx context.Context, condition *Condition) {
	waiter := pool.New(&s.waiters)
	if waiter.wake == nil {
		waiter.wake = make(chan struct{}, 1)
		waiter.link.Value = waiter
	}
	waiter.polling = condition.Future == nil && condition.Subscribe == nil
	if waiter.polling {
		s.pollingFollowers++
	}
	s.followers.Push(&waiter.link)
	condition.subscribe(waiter)
	s.Unlock()
	if done := ctx.Done(); done == nil {
		<-waiter.wake
	} else {
		select {
		case <-waiter.wake:
		case <-done:
		}
	}
	s.Lock()
	condition.subscribe(nil)
	s.removeFollower(waiter)
	if len(waiter.wake) > 0 {
		<-waiter.wake
	}
	s.waiters.Put(waiter)
}

func (s *Scheduler) removeFollower(waiter *Waiter) (wasFollowing bool) {
	wasFollowing = waiter.link.Queued()
	if wasFollowing && waiter.polling {
		s.pollingFollowers--
	}
	waiter.link.Remove()
	return wasFollowing
}

func (s *Scheduler) signal(waiter *Waiter) {
	if s.removeFollower(waiter) {
		waiter.wake <- struct{}{}
		s.followerSignaled = true
	}
}

// Notify starts a new epoch, and tells the waiters whose condition any work may meet.
func (s *Scheduler) Notify() {
	memory.StoreRelease(&s.epoch, s.epoch+1)
	if s.shared {
		s.notifyShared()
	}
}

func (s *Scheduler) notifyShared() {
	s.external.signal()
	s.wakePending = s.wakePending || s.leader == applicationLeader
	if s.pollingFollowers > 0 {
		for waiter := range s.followers.All() {
			if waiter.polling {
				s.signal(waiter)
			}
		}
	}
}
