package poll

import (
	"testing"
	"time"
)

// A waiter drives a Spinner by a clock of its own.
type waiter struct {
	Spinner
	now time.Duration
}

// waitStats describes one wait.
type waitStats struct {
	spins, yields int
	parked        bool
}

const pollTime = 100 * time.Nanosecond

// wait polls until work comes: after so long, or with the first yield if that
// takes long enough for the peer to have run in it.
func (w *waiter) wait(after, yieldTime time.Duration) (s waitStats) {
	w.BeginWait()
	for end := w.now + after; w.now < end; {
		switch w.RecordIdle(w.now) {
		case Spin:
			s.spins++
			w.now += pollTime
		case Yield:
			s.yields++
			w.RecordYield(w.now, w.now+yieldTime)
			w.now += yieldTime
			if yieldTime > uncontendedYield {
				end = w.now
			}
		case Park:
			s.parked, w.now = true, end
		}
	}
	w.RecordWork(w.now)
	return s
}

func TestFastRepliesNeedOnlySpinning(t *testing.T) {
	var w waiter
	for range 100 {
		if s := w.wait(yieldInterval/2, pollTime); s.yields > 0 || s.parked {
			t.Fatalf("got %+v", s)
		}
	}
}

func TestSpinDurationFollowsTheWorkInterval(t *testing.T) {
	var w waiter
	if !w.wait(maxSpinDuration/2, pollTime).parked {
		t.Error("a new spinner is patient")
	}
	if w.wait(maxSpinDuration/2, pollTime).parked {
		t.Error("it parks although spinning would have paid")
	}
	var s waitStats
	for range 20 {
		s = w.wait(time.Second, pollTime)
	}
	if spent := time.Duration(s.spins+s.yields) * pollTime; !s.parked || spent > 2*minSpinDuration {
		t.Errorf("with rare work it spends %v a wait", spent)
	}
}

func TestSharedCoreYieldsAtOnceUntilThePeerMoves(t *testing.T) {
	var w waiter
	w.wait(time.Second, 3*uncontendedYield)
	probes := 0
	for range 2 * waitsPerProbe {
		if w.wait(time.Second, 3*uncontendedYield).spins > 0 {
			probes++
		}
	}
	if probes != 2 {
		t.Errorf("%d of %d waits spun, expected 2", probes, 2*waitsPerProbe)
	}
	for range waitsPerProbe + probesToUnshare {
		w.wait(yieldInterval/4, pollTime)
	}
	if s := w.wait(yieldInterval/4, pollTime); s.yields > 0 {
		t.Errorf("with the peer on another core: %+v", s)
	}
}

func TestNoYieldToACPUBoundThread(t *testing.T) {
	var w waiter
	w.wait(time.Second, 2*longYieldThreshold)
	if s := w.wait(minSpinDuration, pollTime); s.yields > 0 || !s.parked {
		t.Errorf("beside a CPU-bound thread: %+v", s)
	}
	w.now += maxYieldBackoff
	if s := w.wait(minSpinDuration, pollTime); s.yields == 0 {
		t.Errorf("after the pause: %+v", s)
	}
}

func TestYieldsToConcurrentSendersUntilLongYieldsPersist(t *testing.T) {
	var w waiter
	yields := func(gap time.Duration) (count int) {
		for ; count < 100; count++ {
			w.now += gap
			w.RecordConcurrentSend(w.now)
			if w.wait(time.Second, 2*longYieldThreshold).yields == 0 {
				break
			}
		}
		return count
	}
	if got := yields(3 * longYieldThreshold); got != 100 {
		t.Errorf("it stopped after %d occasional long yields", got)
	}
	if got := yields(0); got < 2 || got > int(longYieldBudget/longYieldThreshold) {
		t.Errorf("it stopped after %d long yields in a row", got)
	}
	w.now = w.backoffUntil // as if it had been busy meanwhile
	if got := yields(0); got != 1 {
		t.Errorf("it made %d long yields to a thread that is still CPU-bound", got)
	}
}

func TestOneSuccessfulProbeLeavesTheCoreShared(t *testing.T) {
	var w waiter
	w.wait(time.Second, 3*uncontendedYield)
	for w.wait(yieldInterval/4, 3*uncontendedYield).yields > 0 { //nolint:revive // until a probe succeeds
	}
	w.wait(time.Second, 3*uncontendedYield)
	if w.ShouldSpin() {
		t.Error("it takes the core for its own")
	}
}

// Ranks that spun without yielding would starve each other, and never recover.
func TestWaiterParksDuringYieldBackoff(t *testing.T) {
	w := waiter{spinDuration: maxSpinDuration}
	w.RecordYield(0, 2*longYieldThreshold)
	if s := w.wait(maxSpinDuration/2, pollTime); !s.parked || time.Duration(s.spins)*pollTime > 2*minSpinDuration {
		t.Errorf("got %+v", s)
	}
}

func TestBackoffGrowsOnlyWhileYieldsStayLong(t *testing.T) {
	var w waiter
	pauseAfter := func(gap time.Duration) time.Duration {
		w.now = w.backoffUntil + gap
		w.wait(time.Second, 2*longYieldThreshold)
		return w.backoffUntil - w.now
	}
	for i, expected := range []time.Duration{minYieldBackoff, 4 * minYieldBackoff, 16 * minYieldBackoff, maxYieldBackoff, maxYieldBackoff} {
		if got := pauseAfter(0); got != expected {
			t.Errorf("pause %d is %v, expected %v", i, got, expected)
		}
	}
	if got := pauseAfter(time.Second); got != minYieldBackoff {
		t.Errorf("after a quiet second it is %v", got)
	}
}

func TestYieldedTimeDoesNotCountAsSpinTime(t *testing.T) {
	var w waiter
	yields := 0
	for w.BeginWait(); yields < 100; w.now += pollTime {
		if advice := w.RecordIdle(w.now); advice == Park {
			break
		} else if advice == Yield {
			yields++
			w.RecordYield(w.now, w.now+2*minSpinDuration)
			w.now += 2 * minSpinDuration
		}
	}
	if yields < 2 || yields > int(minSpinDuration/yieldInterval) {
		t.Errorf("it parked after %d yields", yields)
	}
}

func TestLongYieldsAreExpectedAmongManyPeers(t *testing.T) {
	for sources, backsOff := range map[int]bool{1: true, 3: true, 16: false} {
		var w waiter
		w.recordYield(0, 4*longYieldThreshold, sources)
		if s := w.wait(minSpinDuration, pollTime); (s.yields == 0) != backsOff {
			t.Errorf("with %d sources: %+v", sources, s)
		}
	}
}

func TestSpinsThatEndInParksBecomeRare(t *testing.T) {
	w := waiter{backoffUntil: time.Hour}
	long := 0
	for range 3 * maxFailedSpins {
		if time.Duration(w.wait(maxSpinDuration, pollTime).spins)*pollTime >= minSpinDuration {
			long++
		}
	}
	if long != maxFailedSpins+2 {
		t.Errorf("%d waits spun to the end, expected %d", long, maxFailedSpins+2)
	}
}

func TestLongSuspendedSourcesAreNotCountedAsActive(t *testing.T) {
	const now = time.Minute
	l := Loop{now: now, entries: map[int32]*Entry{1: {state: polled}, 2: {resumedAt: now - time.Millisecond}, 3: {resumedAt: now - time.Second}}}
	if got := l.countRecentlyActive(); got != 2 {
		t.Errorf("got %d, expected 2", got)
	}
}

func TestOneWaitWithoutAYieldShowsThatASinglePeerMigrated(t *testing.T) {
	for peers, wantSpinning := range map[int]bool{1: true, 2: false} {
		var w waiter
		w.wait(time.Second, 3*uncontendedYield)
		w.BeginWait()
		w.RecordIdle(w.now)
		w.RecordLoopWork(&Loop{now: w.now, active: make([]*Entry, peers)})
		if w.ShouldSpin() != wantSpinning {
			t.Errorf("with %d peers, spinning is %v", peers, w.ShouldSpin())
		}
	}
}
