package sched

import (
	"sync/atomic"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/pool"
)

// A Future is the part of a request that goroutines wait on. The zero value is done.
type Future struct {
	// state is written with the lock and read without. Zero is stored last, and hands the request back to its owner.
	state  uint64
	waiter *Waiter // sleeps until then
}

// IsDone reports whether the state is zero. It needs no lock.
func (f *Future) IsDone() bool { return atomic.LoadUint64(&f.state) == 0 }

// IsPending is the opposite of IsDone, for a caller with no inlining budget left for the negation.
func (f *Future) IsPending() bool { return atomic.LoadUint64(&f.state) != 0 }

// State returns the last state that was set.
func (f *Future) State() uint64 { return f.state }

// SetState publishes a state after all earlier writes. With zero it wakes nobody; see [Scheduler.Resolve].
func (f *Future) SetState(state uint64) { memory.StoreRelease(&f.state, state) }

// HasWaiter reports whether a follower sleeps on the future.
func (f *Future) HasWaiter() bool { return f.waiter != nil }

// SetWaiter names the follower to signal when the future is done; nil for none.
func (f *Future) SetWaiter(waiter *Waiter) {
	if !f.IsDone() {
		f.waiter = waiter
	}
}

// A Waiter is a sleeping follower.
type Waiter struct {
	link    pool.Link[*Waiter]
	wake    chan struct{}
	polling bool // any work may meet its condition
}

// Resolve makes the future done, and wakes those who wait. The future must not be touched afterwards.
func (s *Scheduler) Resolve(f *Future) {
	waiter := f.waiter
	f.waiter = nil
	f.SetState(0)
	s.Notify()
	if waiter != nil {
		s.signal(waiter)
	}
}

// A Condition is what a wait ends on: Future, or else Check.
type Condition struct {
	Future *Future
	// Check runs with the lock.
	Check func() bool
	// Subscribe, if set, calls SetWaiter on each future that Check depends on.
	// Without it, a follower is woken after every round of work.
	Subscribe func(*Waiter)
}

func (c *Condition) isMet() bool {
	if c.Future != nil {
		return c.Future.IsDone()
	}
	return c.Check()
}

func (c *Condition) subscribe(waiter *Waiter) {
	if c.Future != nil {
		c.Future.SetWaiter(waiter)
	} else if c.Subscribe != nil {
		c.Subscribe(waiter)
	}
}
