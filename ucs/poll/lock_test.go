package poll

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestLockExcludes(t *testing.T) {
	const rounds = 20_000
	for _, goroutines := range []int{2, 16} {
		var l Lock
		l.Init()
		var all sync.WaitGroup
		count := 0
		for range goroutines {
			all.Go(func() {
				for round := range rounds {
					if !l.TryLock() {
						l.Lock()
					}
					seen := count
					if round%100 == 0 {
						runtime.Gosched()
					}
					count = seen + 1
					l.Unlock()
				}
			})
		}
		all.Wait()
		if count != goroutines*rounds || l.Contended() || !l.TryLock() {
			t.Errorf("%d goroutines counted to %d, and left the lock in state %d", goroutines, count, l.state)
		}
	}
}

func TestUnlockWakesAWaiterAtOnceWithoutBarging(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l Lock
		l.Init()
		if !l.TryLock() || l.Contended() {
			t.Fatal("a new lock is in use")
		}
		start, done := time.Now(), make(chan struct{})
		go func() {
			l.Lock()
			close(done)
		}()
		synctest.Wait()
		if !l.Contended() {
			t.Error("the holder does not see the waiter")
		}
		l.Unlock()
		if l.TryLock() {
			t.Fatal("the waiter was passed")
		}
		<-done
		if time.Since(start) != 0 {
			t.Error("the waiter slept until its timer")
		}
	})
}
