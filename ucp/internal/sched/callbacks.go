package sched

import (
	"slices"
	"sync/atomic"

	"github.com/gocx-project/gocx/ucs/memory"
)

// A Callback is a pending call of the user's code: a handler, a request's
// OnComplete or OnDisconnect. Callbacks run outside the lock and outside any poll, so
// that they may call back in. They queue in order, and one goroutine at a time runs them.
type Callback struct {
	Runner Runner
	Header uint64 // for the Runner
	Data   []byte // for the Runner
	// Weight is what the callback counts towards the queue's bounds, in bytes.
	Weight int
}

// A Runner makes one kind of callback.
type Runner interface {
	// Run is called with the lock, and releases it around the user's function.
	Run(callback *Callback)
}

type callbackQueue struct {
	queued       []Callback
	queuedBytes  int
	arena        []byte     // holds the Data of callbacks in queued
	running      []Callback // the rest of the batch that is being dispatched
	runningArena []byte
	spare        []Callback
	// dispatcher is the goroutine that runs a batch, or 0. It is written with the lock, and read without.
	dispatcher    uint64
	usedSinceTrim bool
	panicked      atomic.Bool
}

const (
	// A poll ends its batch when this much waits for handlers, while it is still in the CPU's cache.
	maxBatchBytes = 64 << 10
	// MaxCallbackBytes is how much may wait for a slow handler before nothing more is received.
	MaxCallbackBytes = 4 << 20
)

func (q *callbackQueue) isDue() bool { return len(q.queued) > 0 && q.dispatcher == 0 }

func (q *callbackQueue) isOverloaded() bool { return q.queuedBytes > MaxCallbackBytes }

// HasCallbacks reports whether a callback is queued.
func (s *Scheduler) HasCallbacks() bool { return len(s.callbacks.queued) > 0 }

// CallbackBytes returns the weight of the callbacks that have not started.
func (s *Scheduler) CallbackBytes() int { return s.callbacks.queuedBytes }

// IsBatchFull reports whether the current poll should stop receiving, so that the queued handlers run.
func (s *Scheduler) IsBatchFull() bool { return s.callbacks.queuedBytes >= maxBatchBytes }

// IsDispatching reports whether some goroutine is running callbacks.
func (s *Scheduler) IsDispatching() bool { return s.callbacks.dispatcher != 0 }

// HasCallbackPanicked reports whether a callback has ever panicked. It needs no lock.
func (s *Scheduler) HasCallbackPanicked() bool { return s.callbacks.panicked.Load() }

// QueueCallback appends a callback of that weight, for the caller to fill in at once.
func (s *Scheduler) QueueCallback(weight int) *Callback {
	q := &s.callbacks
	q.queued = append(q.queued, Callback{Weight: weight})
	q.queuedBytes += weight
	s.wakePending = true
	return &q.queued[len(q.queued)-1]
}

// AllocateData returns size bytes for the Data of the next callback. They are valid until it has run.
func (s *Scheduler) AllocateData(size int) []byte {
	q := &s.callbacks
	start, end := len(q.arena), len(q.arena)+size
	q.arena = slices.Grow(q.arena, size)[:end]
	return q.arena[start:end:end]
}

// RequeueCallbacks puts callbacks that own their Data in front of all that have not run.
func (s *Scheduler) RequeueCallbacks(older []Callback) {
	q := &s.callbacks
	for i := range older {
		q.queuedBytes += older[i].Weight
	}
	q.requeue(older)
	s.wakePending = true
}

func (q *callbackQueue) requeue(older []Callback) {
	q.queued = slices.Concat(older, q.running, q.queued)
	q.running = nil
	q.runningArena = nil // the callbacks that were running point into it, so it must not be reused
}

// Dispatch runs the callbacks that are due, unless another call is doing so, and returns their number.
// A callback's panic leaves the worker unlocked, so no caller of Dispatch or Wait may defer its Unlock.
func (s *Scheduler) Dispatch() (count int) {
	for s.callbacks.isDue() {
		count += s.dispatchBatch()
		if !s.closed {
			break // later callbacks are for whoever polls next: they must not starve that poll, nor keep this caller
		}
	}
	return count
}

func (s *Scheduler) dispatchBatch() int {
	q := &s.callbacks
	batch := q.queued
	q.running, q.queued, q.spare = batch, q.spare, nil
	q.runningArena, q.arena = q.arena, q.runningArena[:0]
	q.usedSinceTrim = true
	memory.StoreRelease(&q.dispatcher, getGoroutineID())
	returned := false
	defer func() {
		if !returned { // a callback panicked: the worker stays usable, and unlocked
			q.panicked.Store(true)
			s.Lock()
			s.onCallbackPanic()
			q.requeue(nil)
			s.endBatch()
			s.Unlock()
		}
	}()
	for len(q.running) > 0 {
		callback := &q.running[0]
		q.running = q.running[1:]
		q.queuedBytes -= callback.Weight
		callback.Runner.Run(callback)
	}
	returned = true
	clear(batch)
	q.spare = batch[:0]
	s.endBatch()
	return len(batch)
}

func (s *Scheduler) endBatch() {
	q := &s.callbacks
	q.running = nil
	memory.StoreRelease(&q.dispatcher, 0)
	s.wakePending = s.wakePending || len(q.queued) > 0 || s.leader == backgroundLeader
	s.Notify()
}

func (q *callbackQueue) trim() {
	if !q.usedSinceTrim && len(q.queued) == 0 && q.dispatcher == 0 {
		q.queued, q.spare = nil, nil
		q.arena, q.runningArena = nil, nil
	}
	q.usedSinceTrim = false
}
