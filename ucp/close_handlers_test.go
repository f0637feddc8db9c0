package ucp

import (
	"context"
	"sync/atomic"
	"testing"
	"time"
)

var workerClosers = map[string]func(*fixture) error{
	"worker":  func(f *fixture) error { return f.b.Close() },
	"context": func(f *fixture) error { return f.context.Close() },
}

// runWithEachCloser runs a check with each way to close b, whose handlers its background goroutine runs.
func runWithEachCloser(t *testing.T, timeout time.Duration, check func(f *fixture, closeTarget func() error)) {
	for name, closeTarget := range workerClosers {
		t.Run(name, func(t *testing.T) {
			all := withConfig(keepSharedWorkers(combineSetups([]transportConfig{overShm}, byCost)), func(c *Config) { c.CloseTimeout = timeout })
			runParallel(t, all, func(f *fixture) { check(f, func() error { return closeTarget(f) }) })
		})
	}
}

// enterHandler returns once b's handler has begun to run f.
func (f *fixture) enterHandler(action func()) {
	var entered atomic.Bool
	f.b.SetHandler(1, func(*Message) {
		entered.Store(true)
		action()
	})
	startActiveMessage(f.ab, 1, nil, nil)
	f.waitUntil("the handler", entered.Load)
}

func TestCloseWaitsForAHandlerOnAnotherGoroutine(t *testing.T) {
	runWithEachCloser(t, time.Hour, func(f *fixture, closeTarget func() error) {
		region := f.newRegion(allocated, 8, RegionConfig{})
		var handled, calledBack atomic.Bool
		f.b.StartRecv(&Request{OnComplete: func(*Request) { calledBack.Store(true) }}, AnyTag, Buffer{})
		f.enterHandler(func() {
			_ = f.b.WaitUntil(f.ctx, func() bool { return false }) // ends when the worker has closed
			time.Sleep(5 * time.Millisecond)                       // only makes a Close that does not wait lose the race
			handled.Store(region.Bytes() != nil)
		})
		f.requireNoError(closeTarget())
		f.requireEqual("the handler had returned, with its region open", handled.Load(), true)
		f.requireEqual("the last callback had run", calledBack.Load(), true)
	})
}

func TestCloseTimesOutOnABlockedHandler(t *testing.T) {
	runWithEachCloser(t, 20*time.Millisecond, func(f *fixture, closeTarget func() error) {
		stuck, release := context.WithCancel(f.ctx)
		defer release()
		f.enterHandler(func() { <-stuck.Done() })
		f.requireNoError(closeTarget())
		f.requireNoError(stuck.Err())
	})
}

func TestHandlerThatClosesDoesNotWaitForItself(t *testing.T) {
	runWithEachCloser(t, time.Hour, func(f *fixture, closeTarget func() error) {
		closed := make(chan error, 1)
		var deep func(frames int)
		deep = func(frames int) {
			if frames > 0 {
				deep(frames - 1)
			} else {
				closed <- closeTarget()
			}
		}
		f.enterHandler(func() { deep(200) })
		f.waitUntil("the close", func() bool { return len(closed) > 0 })
		f.requireNoError(<-closed)
	})
}

func TestCallbackOfAnotherContextDoesNotWaitForAHandler(t *testing.T) {
	runWithEachCloser(t, time.Hour, func(f *fixture, closeTarget func() error) {
		blocked, release := context.WithCancel(f.ctx)
		defer release()
		f.enterHandler(func() { <-blocked.Done() })

		closed := make(chan error, 1)
		recv := Request{OnComplete: func(*Request) { closed <- closeTarget() }}
		f.newSecondContext(overShm).newWorker("other").StartRecv(&recv, AnyTag, Buffer{})
		recv.Cancel()
		f.requireNoError(<-closed)
		f.requireNoError(blocked.Err())
	})
}
