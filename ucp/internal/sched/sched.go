// Package sched decides which goroutine runs a worker, and when. It holds the worker's lock, the
// progress loop, the leader and its followers, the task queue and the callback queue. It knows no protocol.
//
// Methods need the lock unless they say otherwise. A single-owner worker runs the
// same code, and its lock does nothing.
package sched

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/stats"
)

// A Scheduler runs one worker.
type Scheduler struct {
	shared bool // takes the lock
	closed bool
	parked bool // the leader has armed the loop and sleeps
	// wakePending says that there is work for a parked leader which the loop does not know of.
	wakePending bool
	hasDeferred bool      // runDeferred may have something to do
	lock        poll.Lock // the leader keeps it while it spins, and watches whether others wait
	loop        *poll.Loop
	runDeferred func() (work int, more bool)
	parks       *stats.Counter

	onCallbackPanic func()

	leader           role
	followerSignaled bool // a follower was made runnable, and may need this core
	pollCount        uint // by the application
	controlEvents    int  // work in this poll that promises no more, and is not worth spinning for
	spinner          poll.Spinner
	followers        pool.Queue[*Waiter]
	pollingFollowers int // followers whose condition any work may meet
	waiters          pool.List[*Waiter]
	epoch            uint64 // counts rounds of work; written with the lock, read without

	background backgroundState
	callbacks  callbackQueue
	external   externalLoop
	tasks      taskQueue
}

// Config describes a worker to its [Scheduler].
type Config struct {
	Shared bool
	Loop   *poll.Loop
	// RunDeferred does the work that could not be done inside a poll of the transports, after each
	// poll from [Scheduler.Defer] on until it reports that there is no more.
	RunDeferred func() (work int, more bool)
	// OnCallbackPanic does, with the lock, what a Runner would have done after the user's function.
	OnCallbackPanic func()
	Parks           *stats.Counter
}

// Init comes before any other call.
func (s *Scheduler) Init(config Config) {
	s.shared = config.Shared
	s.loop = config.Loop
	s.runDeferred = config.RunDeferred
	s.onCallbackPanic = config.OnCallbackPanic
	s.parks = config.Parks
	s.lock.Init()
	s.register()
	s.background.interrupt = make(chan struct{}, 1)
}

// Start starts a shared worker's background goroutine.
func (s *Scheduler) Start() {
	if s.shared {
		go s.runBackground()
	}
}

// Close ends all polling. The caller closes the loop, and then calls [Scheduler.Dispatch] for the last callbacks.
func (s *Scheduler) Close() {
	s.closeEventFD()
	s.closed = true
	s.wakePending = true
	s.interruptBackground()
}

// IsShared reports whether the worker takes its lock. It needs no lock.
func (s *Scheduler) IsShared() bool { return s.shared }

// IsClosed reports whether Close was called.
func (s *Scheduler) IsClosed() bool { return s.closed }

// Loop returns the loop that drives the worker's transports.
func (s *Scheduler) Loop() *poll.Loop { return s.loop }

// Lock takes the worker's lock.
func (s *Scheduler) Lock() {
	if s.shared {
		s.lockShared()
	}
}

func (s *Scheduler) lockShared() {
	if !s.lock.TryLock() {
		s.lock.Lock()
	}
}

// Unlock releases the worker's lock, and wakes a parked leader if the caller has left it something to do.
func (s *Scheduler) Unlock() {
	if s.shared {
		s.unlockShared()
	}
}

func (s *Scheduler) unlockShared() {
	if s.parked && (s.wakePending || !s.loop.AllSuspended()) {
		s.parked = false
		s.loop.Wake()
	}
	s.lock.Unlock()
}

// Defer says that Config.RunDeferred has new work.
func (s *Scheduler) Defer() {
	s.hasDeferred = true
	s.wakePending = true
}

// CountControlEvent says that a record of this poll unblocked nothing, so that the leader does not spin for it.
func (s *Scheduler) CountControlEvent() { s.controlEvents++ }

// Trim frees the memory that was not needed since the previous call.
func (s *Scheduler) Trim() {
	s.waiters.Trim()
	s.callbacks.trim()
}

// A taskQueue carries work from control goroutines to whoever polls the worker.
type taskQueue struct {
	mu       sync.Mutex
	tasks    []func()
	nonEmpty atomic.Bool
}

// Post has task run at the next poll, with the lock. Any goroutine may call it, without the lock.
func (s *Scheduler) Post(task func()) {
	q := &s.tasks
	q.mu.Lock()
	q.tasks = append(q.tasks, task)
	q.nonEmpty.Store(true)
	q.mu.Unlock()
	s.loop.Wake()
}

// PostAfter is Post after a delay.
func (s *Scheduler) PostAfter(delay time.Duration, task func()) {
	time.AfterFunc(delay, func() { s.Post(task) })
}

// RunTasks runs the posted tasks outside a poll.
func (s *Scheduler) RunTasks() {
	s.runTasks()
	s.wakePending = true
}

func (s *Scheduler) runTasks() (count int) {
	q := &s.tasks
	if !q.nonEmpty.Load() {
		return 0
	}
	q.mu.Lock()
	tasks := q.tasks
	q.tasks = nil
	q.nonEmpty.Store(false)
	q.mu.Unlock()
	for _, task := range tasks {
		task()
	}
	return len(tasks)
}
