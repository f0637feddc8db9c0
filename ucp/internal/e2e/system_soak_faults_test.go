//go:build system

package e2e

import (
	"slices"
	"time"
)

// A fault injects itself, and returns how long it lasts and how to end it.
type fault func() (lasts time.Duration, undo func())

// A faultSchedule has one fault after another. Those of different schedules overlap.
type faultSchedule struct {
	inject fault
	gap    time.Duration // the most between two
	due    time.Time
	undo   func()
}

// injectFaults injects faults for that long, and leaves none in force.
func (s *soak) injectFaults(d time.Duration) {
	lines := []*faultSchedule{
		{inject: s.killOne, gap: 3 * time.Second},
		{inject: s.stopOne, gap: 4 * time.Second},
		{inject: s.cutLink, gap: min(d/4, 30*time.Second)},
		{inject: s.collectAllReports, gap: time.Second},
	}
	for _, line := range lines {
		line.due = s.pickBusyTime(line.gap)
	}
	for end := time.Now().Add(d); ; {
		line := slices.MinFunc(lines, func(a, b *faultSchedule) int { return a.due.Compare(b.due) })
		if line.due.After(end) {
			time.Sleep(time.Until(end))
			break
		}
		time.Sleep(time.Until(line.due))
		if line.undo != nil {
			line.undo()
			line.undo, line.due = nil, s.pickBusyTime(line.gap)
		} else {
			var lasts time.Duration
			lasts, line.undo = line.inject()
			line.due = time.Now().Add(lasts)
		}
	}
	for _, line := range lines {
		if line.undo != nil {
			line.undo()
		}
	}
}

func (s *soak) pickDuration(d time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(d) + 1))
}

// pickBusyTime draws a time, about that soon, at which the ranks are at work.
func (s *soak) pickBusyTime(within time.Duration) time.Time {
	at := time.Now().Add(s.pickDuration(within))
	return at.Add(time.Second - time.Duration(at.Nanosecond()) + s.pickDuration(s.duty))
}

func (s *soak) collectAllReports() (time.Duration, func()) {
	for _, l := range s.ranks {
		s.collectReport(l)
	}
	return 0, func() {}
}

// pickLiveRank draws a rank that is alive.
func (s *soak) pickLiveRank(includeLongLived bool) *rankProcess {
	for {
		if l := s.ranks[s.random.IntN(soakRanks)]; l.killed.IsZero() && (includeLongLived || !isLongLived(l.rank)) {
			return l
		}
	}
}

func (s *soak) killOne() (time.Duration, func()) {
	l := s.pickLiveRank(false)
	s.collectReport(l)
	l.killed = time.Now()
	l.kill()
	s.totals["kills"]++
	return s.pickDuration(500 * time.Millisecond), func() { s.startRank(l.rank, false) }
}

// stopOne sometimes stops a rank for longer than a dead link takes to fail.
func (s *soak) stopOne() (time.Duration, func()) {
	l := s.pickLiveRank(true)
	l.stop()
	s.totals["stops"]++
	return s.pickDuration([]time.Duration{100 * time.Millisecond, time.Second, deadLinkTimeout + time.Second}[s.random.IntN(3)]), func() {
		if l.killed.IsZero() {
			l.resume()
		}
	}
}

// cutLink alternates between cuts that may end connections, and short ones that must not.
func (s *soak) cutLink() (time.Duration, func()) {
	lasts := s.pickDuration(400 * time.Millisecond)
	if len(s.outages)%2 == 0 {
		lasts = deadLinkTimeout - 2*time.Second + s.pickDuration(3*time.Second)
	}
	s.outages = append(s.outages, outage{began: time.Now()})
	s.link.cut()
	s.totals["cuts"]++
	return lasts, func() {
		s.link.reconnect()
		s.outages[len(s.outages)-1].ended = time.Now()
	}
}
