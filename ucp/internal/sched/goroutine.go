package sched

import (
	"runtime"
	"sync"
	"sync/atomic"
	"weak"
)

// getGoroutineID returns the address of the calling goroutine's descriptor, which the
// runtime never moves. It is never 0, and no other goroutine has it while this one lives.
func getGoroutineID() uint64

// schedulers has a weak.Pointer to each Scheduler of the process, as a key. A closed
// worker stays until it is collected, since it still runs the callbacks of rejected operations.
var schedulers sync.Map

func (s *Scheduler) register() {
	key := weak.Make(s)
	schedulers.Store(key, nil)
	runtime.AddCleanup(s, func(key weak.Pointer[Scheduler]) { schedulers.Delete(key) }, key)
}

// IsInCallback reports whether the caller is a callback of any worker. It needs no lock.
func IsInCallback() bool {
	id := getGoroutineID()
	for key := range schedulers.Range {
		s := key.(weak.Pointer[Scheduler]).Value()
		if s != nil && atomic.LoadUint64(&s.callbacks.dispatcher) == id {
			return true
		}
	}
	return false
}
