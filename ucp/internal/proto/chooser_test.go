package proto

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// A timeline runs transfers on a fake clock.
type timeline struct {
	Chooser
	now time.Duration
}

// speeds is nanoseconds a byte.
type speeds map[Scheme]float64

// run returns the time that count transfers took, over that of the faster scheme alone.
func (l *timeline) run(count, size int, cost speeds) float64 {
	start := l.now
	for range count {
		l.transfer(size, cost[l.chooseScheme(size)])
	}
	return float64(l.now-start) / (float64(count*size) * min(cost[Copy], cost[Get]))
}

func (l *timeline) chooseScheme(size int) Scheme {
	scheme, _ := l.Choose(Auto, size, true)
	return scheme
}

func (l *timeline) transfer(size int, cost float64) {
	start := l.now
	l.now += time.Duration(cost * float64(size))
	l.Record(l.chooseScheme(size), size, start, l.now)
}

func TestChooserFollowsTheFasterScheme(t *testing.T) {
	var l timeline
	if scheme := l.chooseScheme(1 << 20); scheme != Copy {
		t.Errorf("began with %v", scheme)
	}
	for phase, cost := range []speeds{
		{Copy: 0.1, Get: 0.2},
		{Copy: 0.5, Get: 0.2},  // the scheme in use gets slower
		{Copy: 0.05, Get: 0.2}, // the other gets faster, which only a trial can show
		{Copy: 0.05, Get: 0.04},
	} {
		l.run(1000, 1<<20, cost)
		if ratio := l.run(5000, 1<<20, cost); ratio > 1.05 {
			t.Errorf("phase %d took %.2f times the best", phase, ratio)
		}
	}
}

func TestChooserIgnoresOneInterruption(t *testing.T) {
	var l timeline
	cost := speeds{Copy: 0.2, Get: 0.1}
	l.run(100, 1<<20, cost)
	l.transfer(1<<20, 100)
	if ratio := l.run(200, 1<<20, cost); ratio > 1.05 {
		t.Errorf("took %.2f times the best afterwards", ratio)
	}
}

func TestChooserLeavesOutTheWaitBehindOthers(t *testing.T) {
	var c Chooser
	const size = 1_000_000
	for i := range 4 { // all asked for at time 0
		c.Record(Copy, size, 0, time.Duration(i+1)*size/10)
	}
	if diff := cmp.Diff("from 256 KiB: copy at 10.0 GB/s\n", c.Format("")); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}

func TestChooserKeepsSizesApart(t *testing.T) {
	var l timeline
	l.run(150, 64<<10-1, speeds{Copy: 0.1, Get: 0.5})
	l.run(50, 64<<10, speeds{Copy: 0.5, Get: 0.25})
	l.run(50, 1<<40, speeds{Copy: 1, Get: 0.5})
	expected := "from 0 KiB: copy at 10.0 GB/s, get at 2.0\nfrom 64 KiB: get at 4.0 GB/s, copy at 2.0\nfrom 16384 KiB: get at 2.0 GB/s, copy at 1.0\n"
	if diff := cmp.Diff(expected, l.Format("")); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}

func TestChooserMeasuresOnlyGetsByTheCPU(t *testing.T) {
	for _, test := range []struct {
		setting, expected Scheme
		isCPUGet          bool
	}{{Auto, Get, false}, {Get, Get, true}, {Copy, Copy, true}, {Copy, Copy, false}} {
		if scheme, timed := new(Chooser).Choose(test.setting, 1<<20, test.isCPUGet); scheme != test.expected || timed {
			t.Errorf("%+v: chose %v, timed=%v", test, scheme, timed)
		}
	}
}
