package engine

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gocx-project/gocx/uct"
)

// Freeing, unmapping and unregistering wait for the running kernels, and one of those may be waiting
// for a transfer. So such calls run on other goroutines than a worker's, with no lock held.

// A releaseQueue is drained by one goroutine, so that a long kernel blocks only one thread.
type releaseQueue struct {
	mu      sync.Mutex
	pending []func() error
	running bool
}

// ReleaseInBackground returns at once, and calls release later with the device's context current.
// The releases of one device run in order. An error is dropped, and release runs even if the context
// cannot be made current: what it fails to free goes with the context. The device must exist.
func (s *System) ReleaseInBackground(device int, release func() error) {
	r := &s.gpus[device].releases
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pending = append(r.pending, release)
	if !r.running {
		r.running = true
		s.Ref()
		go s.runReleases(device)
	}
}

func (s *System) runReleases(device int) {
	r := &s.gpus[device].releases
	for pending := r.takePending(); len(pending) > 0; pending = r.takePending() {
		for _, release := range pending {
			called := false
			_ = s.Do(device, func() error {
				called = true
				return release()
			})
			if !called {
				_ = release()
			}
		}
	}
	_ = s.Close() // there is no caller to tell
}

func (r *releaseQueue) takePending() []func() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	pending := r.pending
	r.pending = nil
	r.running = len(pending) > 0
	return pending
}

type backgroundCall struct {
	done     uct.Completion
	err      error
	returned atomic.Bool // publishes err
}

func (c *backgroundCall) hasReturned() bool { return c.returned.Load() }

// CallInBackground runs call on a goroutine of its own with the device's context current, and returns
// [uct.ErrPending]. Done, which may be nil, gets the result at a poll. Flush and Drain do not wait for it.
// Close completes it with ErrClosed while call goes on, so call itself must store what it creates.
func (q *Queue) CallInBackground(device int, call func() error, done uct.Completion) error {
	if err := q.activate(); err != nil {
		return err
	}
	c := &backgroundCall{done: done}
	q.calls = append(q.calls, c)
	q.system.Ref()
	go func() {
		c.err = q.system.Do(device, call)
		_ = q.system.Close() // there is no caller to tell
		c.returned.Store(true)
		q.eventFD.Signal()
	}()
	return uct.ErrPending
}

// pollCalls searches again after each completion, which may add calls or close the queue.
func (q *Queue) pollCalls() (completed int) {
	for {
		i := slices.IndexFunc(q.calls, (*backgroundCall).hasReturned)
		if i < 0 {
			return completed
		}
		c := q.calls[i]
		q.calls = slices.Delete(q.calls, i, i+1)
		if c.done != nil {
			c.done.Complete(c.err)
		}
		completed++
	}
}
