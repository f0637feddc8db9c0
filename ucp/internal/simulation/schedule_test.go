package simulation

import (
	"context"
	"iter"
	"slices"
	"testing/synctest"
	"time"
)

// A blockingCall lets a node make a call that blocks while the others go on, in an order
// that the seed decides. The call is a coroutine, and yields at each poll of
// its worker's loop, where the blockingCall is a source.
type blockingCall struct {
	resume func()
	stop   func()
	yield  func(struct{}) bool
	tasks  []func() // for the next poll
	// suspended is set while the call has yielded. It then holds a default worker's lock.
	suspended bool
}

// Poll claims work during a call, so that the worker never parks.
func (t *blockingCall) Poll() (work int) {
	for ; len(t.tasks) > 0; work++ {
		task := t.tasks[0]
		t.tasks = t.tasks[1:]
		task()
	}
	if t.yield == nil {
		return work
	}
	t.suspended = true
	resumed := t.yield(struct{}{})
	t.suspended = false
	if !resumed {
		failf("the seed was abandoned")
	}
	return 1
}

func (*blockingCall) Arm() bool { return false }
func (*blockingCall) Notify()   {}
func (*blockingCall) Trim()     {}

func (t *blockingCall) isBlocked() bool { return t.resume != nil }

// startBlockingCall starts a call. Its context ends after limit, unless that is 0.
func (n *node) startBlockingCall(limit time.Duration, call func(context.Context)) {
	var failure error
	next, stop := iter.Pull(func(yield func(struct{}) bool) {
		ctx, cancel := context.Background(), func() {}
		if limit > 0 {
			ctx, cancel = context.WithTimeout(ctx, limit)
		}
		defer cancel()
		n.yield = yield
		failure = catchViolation(func() { call(ctx) })
		n.yield, n.resume, n.stop = nil, nil, nil
	})
	n.stop, n.resume = stop, func() {
		if next(); failure != nil {
			panic(violation{failure})
		}
	}
	n.pollOnce()
}

// pickTimeout returns a limit for block.
func (sim *simulation) pickTimeout() time.Duration {
	return pick(sim, time.Microsecond, time.Millisecond, 20*time.Millisecond)
}

// pollOnce polls the node once, and returns the work done. A blocked node always has some.
func (n *node) pollOnce() (work int) {
	if work = 1; n.isBlocked() {
		n.resume()
	} else {
		work = n.worker.Progress()
	}
	n.collectCompleted()
	return work
}

// advanceClock moves the clock, and lets the timers that fall due run.
func (sim *simulation) advanceClock(d time.Duration) {
	sim.recordEvent("time passes", int(d))
	time.Sleep(d)
	synctest.Wait()
}

// runUntil lets every node poll and receive what has arrived, until done.
func (sim *simulation) runUntil(description string, done func() bool) {
	const maxRounds = 20000 // rounds
	for round := 1; !done(); round++ {
		if round == maxRounds {
			failf("%s hangs, with these pending: %v", description, sim.pending)
		}
		if sim.runRound() > 0 {
			sim.idleRounds = 0
		} else if sim.idleRounds++; sim.idleRounds == 1 {
			sim.advanceClock(time.Millisecond) // the kernel is asked about peers by the clock
		}
		if round%8 == 0 {
			sim.advanceClock(time.Duration(round) * 20 * time.Microsecond)
		}
	}
}

func (sim *simulation) runRound() (work int) {
	started := sim.serial
	for _, n := range sim.nodes {
		if work += n.pollOnce(); !n.isBlocked() {
			n.receiveEverything()
		}
	}
	return work + sim.serial - started
}

// runUntilIdle runs until no node makes progress.
func (sim *simulation) runUntilIdle() {
	const requiredIdleRounds = 32 // rounds; only some look at the clock and at the kernel
	sim.idleRounds = 0
	sim.runUntil("becoming idle", func() bool { return sim.idleRounds == requiredIdleRounds })
}

func (sim *simulation) waitForBlockingCalls() {
	sim.runUntil("a call", func() bool { return !slices.ContainsFunc(sim.nodes, (*node).isBlocked) })
}

func (sim *simulation) abandonCalls() {
	for _, n := range sim.nodes {
		if n.isBlocked() {
			n.stop()
		}
	}
}
