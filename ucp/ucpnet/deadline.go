package ucpnet

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// A deadline gives the calls in one direction a context. That stays the same until
// it ends, so moving the deadline reaches a call that waits, and allocates nothing.
type deadline struct {
	current atomic.Pointer[deadlineContext]

	mu     sync.Mutex
	at     time.Time // zero for none
	timer  *time.Timer
	closed bool
}

// A deadlineContext lasts until a deadline passes or the connection closes.
type deadlineContext struct {
	ctx context.Context
	end context.CancelFunc
}

func (d *deadline) renew() {
	ctx, end := context.WithCancel(context.Background())
	d.current.Store(&deadlineContext{ctx, end})
}

func (d *deadline) context() context.Context { return d.current.Load().ctx }

// set returns false after close.
func (d *deadline) set(at time.Time) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return false
	}
	d.at = at
	if !d.schedule() && d.context().Err() != nil {
		d.renew()
	}
	return true
}

// schedule ends the context if the deadline has passed, and otherwise sets the timer.
func (d *deadline) schedule() (passed bool) {
	if d.timer != nil {
		d.timer.Stop()
	}
	if d.at.IsZero() {
		return false
	}
	left := time.Until(d.at)
	switch {
	case left <= 0:
		d.current.Load().end()
	case d.timer == nil:
		d.timer = time.AfterFunc(left, d.check)
	default:
		d.timer.Reset(left)
	}
	return left <= 0
}

// check looks at the time again, since the deadline may have moved as the timer fired.
func (d *deadline) check() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.schedule()
}

// close ends the context permanently.
func (d *deadline) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed, d.at = true, time.Unix(1, 0)
	d.schedule()
}
