package poll

import (
	"runtime"
	"time"

	"github.com/gocx-project/gocx/ucs/sys"
)

// An IdleAction is what a waiter should do after an empty poll.
type IdleAction uint8

// The actions that a [Spinner] returns.
const (
	Spin  IdleAction = iota // poll again
	Yield                   // call Spinner.Yield, holding no lock, then poll again
	Park                    // arm and block
)

const (
	// The spin time between two yields.
	yieldInterval = 4 * time.Microsecond
	// The bounds of the spin duration, which is the time from the last work to parking.
	minSpinDuration = 20 * time.Microsecond
	maxSpinDuration = 500 * time.Microsecond
	// A yield that takes longer than this has switched to another thread.
	uncontendedYield = 800 * time.Nanosecond
	// A yield that takes longer than this may have switched to a CPU-bound thread. Yielding to
	// one costs a time slice, whereas a parked waiter preempts it on wake-up.
	longYieldThreshold = 700 * time.Microsecond
	// With concurrent senders, a waiter must keep yielding to them, through garbage collections and
	// batches of work, until long yields have taken this much more time than everything else.
	longYieldBudget = 10 * time.Millisecond
	// Yielding is then disabled for a backoff, which grows between these bounds while yields stay long.
	minYieldBackoff = 2 * time.Millisecond
	maxYieldBackoff = 100 * time.Millisecond
	// While other threads use the core, a waiter that holds no lock calls runtime.Gosched only this
	// often. Gosched wakes a second thread, which costs more than sched_yield.
	goschedInterval  = 500 * time.Microsecond
	yieldsPerGosched = 16
	// On a shared core, one wait in this many still spins, to probe whether the peer has migrated.
	waitsPerProbe = 32
	// This many consecutive probes must succeed. One can succeed by chance when only some peers are on other cores.
	probesToUnshare = 8
	// During a yield backoff, after this many consecutive parks, only one wait in this many spins.
	maxFailedSpins = 8
)

// A Spinner adapts a waiter's spin duration to how its earlier waits ended. It spins while
// spinning finds work, yields at once when the peer shares this core, and parks early when
// messages are rare. It has one user at a time; the zero value is ready.
type Spinner struct {
	idle            bool          // no work since idleSince
	yielded         bool          // since idleSince
	switched        bool          // the last step was a yield that switched threads
	sharedCore      bool          // work tends to arrive only after such a yield
	waitCount       uint8         // counts towards the next probe
	probeSuccesses  uint8         // consecutive waits that ended without a yield
	parkCount       uint8         // consecutive, during a yield backoff
	idleSince       time.Duration // all times are by sys.Now
	yieldAt         time.Duration
	goschedAt       time.Duration // earliest time of the next runtime.Gosched
	backoffUntil    time.Duration
	backoff         time.Duration // the length of the latest backoff
	concurrentUntil time.Duration
	yieldDebtUntil  time.Duration // ahead of the clock by the excess of long yields over all other time
	spinDuration    time.Duration
}

// BeginWait starts a wait.
func (s *Spinner) BeginWait() { s.idle = false }

// RecordConcurrentSend records that at about time now, another goroutine sent a message whose reply the waiter may need.
func (s *Spinner) RecordConcurrentSend(now time.Duration) { s.concurrentUntil = now + maxYieldBackoff }

// ShouldSpin reports whether polling without yielding is likely to find work.
func (s *Spinner) ShouldSpin() bool { return !s.sharedCore }

// RecordWork records that a poll at about time now found work.
func (s *Spinner) RecordWork(now time.Duration) {
	if !s.idle {
		return
	}
	s.idle = false
	s.probeSuccesses++
	if s.yielded {
		s.probeSuccesses = 0
	} else {
		s.parkCount = 0
	}
	s.sharedCore = s.switched || s.sharedCore && s.probeSuccesses < probesToUnshare
	if waited := now - s.idleSince; waited > maxSpinDuration {
		s.spinDuration /= 2
	} else if waited > s.spinDuration/2 {
		s.spinDuration = min(4*waited, maxSpinDuration)
	}
}

// RecordLoopWork is [Spinner.RecordWork] for the owner of l. With one peer, a single
// wait without a yield shows that the peer is on another core. Requiring more would
// prolong the yields, which wake threads that delay both sides.
func (s *Spinner) RecordLoopWork(l *Loop) {
	s.RecordWork(l.now)
	if s.probeSuccesses > 0 && !l.HasMultipleActive() {
		s.sharedCore = false
	}
}

// RecordIdle records that a poll at time now found no work, and returns the next action.
func (s *Spinner) RecordIdle(now time.Duration) IdleAction {
	if !s.idle {
		s.idle, s.yielded, s.idleSince, s.yieldAt = true, false, now, now+yieldInterval
		s.waitCount++
		if s.sharedCore && s.probeSuccesses == 0 && s.waitCount%waitsPerProbe != 0 {
			s.yieldAt = now
		}
	}
	s.switched = false
	switch {
	case now < s.yieldAt:
		return Spin
	case now < s.backoffUntil && !s.sharedCore && now-s.idleSince <= minSpinDuration && (s.parkCount < maxFailedSpins || s.waitCount%maxFailedSpins == 0):
		return Spin
	case now < s.backoffUntil: // spinning without yielding would starve the other waiters
		s.yielded, s.parkCount = true, min(s.parkCount+1, maxFailedSpins)
		return Park
	case now-s.idleSince > max(s.spinDuration, minSpinDuration):
		return Park
	}
	return Yield
}

// Yield lets other goroutines and other threads on this core run.
func (s *Spinner) Yield() { s.YieldForLoop(nil) }

// YieldForLoop is [Spinner.Yield] for the owner of l. With many active sources it tolerates longer yields:
// those are likely the peers' time slices, and parking would cost each peer a wake-up.
func (s *Spinner) YieldForLoop(l *Loop) {
	var start time.Duration
	if l != nil && s.sharedCore { // no poll burst has run since the loop's last clock read
		start = l.now
	} else {
		start = sys.Now()
	}
	goschedEnd := start
	if start >= s.goschedAt {
		runtime.Gosched()
		goschedEnd = sys.Now()
	}
	sys.Yield()
	end := sys.Now()
	if start >= s.goschedAt && end-goschedEnd > uncontendedYield {
		s.goschedAt = end + max(goschedInterval, yieldsPerGosched*(end-goschedEnd))
	}
	sources := 1
	if l != nil && end-start > longYieldThreshold {
		sources = l.countRecentlyActive()
	}
	s.recordYield(start, end, sources)
}

// YieldCore is the first half of [Spinner.Yield], for a caller whose spinner is
// under a lock. It returns when it started and ended.
func YieldCore() (start, end time.Duration) {
	start = sys.Now()
	runtime.Gosched()
	sys.Yield()
	return start, sys.Now()
}

// RecordYield is the second half of [Spinner.Yield].
func (s *Spinner) RecordYield(start, end time.Duration) { s.recordYield(start, end, 1) }

func (s *Spinner) recordYield(start, end time.Duration, sources int) {
	s.yielded, s.switched, s.yieldAt = true, end-start > uncontendedYield, end
	if !s.switched && !s.sharedCore {
		s.yieldAt += yieldInterval
	}
	if end-start <= longYieldThreshold*time.Duration(max(1, sources/2)) {
		// spinDuration limits wasted CPU time, and other threads used most of this yield.
		s.idleSince += max(end-start-yieldInterval, 0)
		return
	}
	s.yieldDebtUntil = max(s.yieldDebtUntil, start) + 2*(end-start)
	if start >= s.concurrentUntil || s.yieldDebtUntil-end > longYieldBudget {
		s.backoff *= 4
		if start-s.backoffUntil > longYieldBudget {
			s.backoff = 0
		}
		s.backoff = min(max(s.backoff, minYieldBackoff), maxYieldBackoff)
		s.backoffUntil = end + s.backoff
		s.yieldDebtUntil = s.backoffUntil + longYieldBudget + 2*longYieldThreshold // one long yield soon after the backoff renews it
	}
}
