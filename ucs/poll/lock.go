package poll

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/gocx-project/gocx/ucs/memory"
)

// A Lock is a mutex for a loop's owners. Its holder can detect contention.
//
// Uncontended, it costs one atomic operation where a sync.Mutex costs two: it is
// released by a plain store, so Unlock is not a fence. Contended, all callers go
// through a sync.Mutex and get its fairness.
type Lock struct {
	state       uint64
	waiterCount atomic.Int32
	queue       sync.Mutex // only its holder waits on state
	released    chan struct{}
	retryTimer  *time.Timer
}

const (
	unlocked = iota
	heldUncontended
	heldWithQueue
)

const (
	lockSpins = 2000
	// Unlock has no fence, so it can miss a waiter that has not yet observed the release. lockSpins
	// outlasts the store buffer in practice, but only this timeout guarantees progress.
	lockRetryTimeout = time.Millisecond
)

// Init must precede any other call.
func (l *Lock) Init() {
	l.released, l.retryTimer = make(chan struct{}, 1), time.NewTimer(time.Hour)
	l.retryTimer.Stop()
}

// TryLock acquires the lock if it is free and has no waiters.
func (l *Lock) TryLock() bool {
	return l.waiterCount.Load() == 0 && atomic.CompareAndSwapUint64(&l.state, unlocked, heldUncontended)
}

// Lock acquires the lock. On a hot path, call TryLock first.
func (l *Lock) Lock() {
	l.waiterCount.Add(1)
	l.queue.Lock()
	for spins := 0; atomic.LoadUint64(&l.state) != unlocked || !atomic.CompareAndSwapUint64(&l.state, unlocked, heldWithQueue); spins++ {
		if spins >= lockSpins {
			l.waitForRelease()
		}
	}
	l.waiterCount.Add(-1)
}

func (l *Lock) waitForRelease() {
	l.retryTimer.Reset(lockRetryTimeout)
	select {
	case <-l.released:
	case <-l.retryTimer.C:
	}
}

// Contended reports whether any goroutine waits for the lock.
func (l *Lock) Contended() bool { return l.waiterCount.Load() != 0 }

// Unlock releases the lock.
func (l *Lock) Unlock() {
	state := atomic.LoadUint64(&l.state)
	// On a line of its own, the inlined store would add a NOP to this hot path.
	if memory.StoreRelease(&l.state, unlocked); state != heldUncontended || l.Contended() {
		l.unlockSlow(state)
	}
}

func (l *Lock) unlockSlow(state uint64) {
	if state != heldUncontended {
		l.queue.Unlock() // also detects the release of an unlocked Lock
		return
	}
	select {
	case l.released <- struct{}{}:
	default:
	}
}
