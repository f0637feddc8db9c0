package perftest

import (
	"context"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// runFakeLoop runs a loop whose iterations take the given times, and counts the clock reads.
func runFakeLoop(m *meter, takes func(i int) time.Duration) (rows []resultRow, clockReads int) {
	var now time.Duration
	m.now = func() time.Duration { clockReads++; return now }
	m.report = func(f resultRow) { rows = append(rows, f) }
	m.start()
	for i := range m.total {
		now += takes(i)
		m.tick()
	}
	m.stop()
	return append(rows, m.getRow()), clockReads
}

func TestPingPongTimesEveryTrip(t *testing.T) {
	for rank, expected := range map[float64]float64{50: 0.07, 98: 0.07, 99.5: 50} {
		m := newMeter(t.Context(), 1000, 8, rank)
		m.trips, m.minSampleTime = 2, 0
		rows, _ := runFakeLoop(m, func(i int) time.Duration {
			if i%100 == 50 {
				return 100 * time.Microsecond
			}
			return 140
		})
		if diff := cmp.Diff(expected, rows[0].PercentileLatency, cmpopts.EquateApprox(0.001, 0)); diff != "" {
			t.Errorf("percentile %v: %s", rank, diff)
		}
	}
}

func TestStreamRarelyReadsTheClock(t *testing.T) {
	rows, clockReads := runFakeLoop(newMeter(t.Context(), 1_000_000, 8, 50), func(int) time.Duration { return 10 })
	if clockReads > 1500 {
		t.Errorf("%d clock reads", clockReads)
	}
	expected := []resultRow{{1_000_000, 0.01, 0.01, 0.01, 0.01, 762.94, 762.94, 1e8, 1e8}}
	if diff := cmp.Diff(expected, rows, cmpopts.EquateApprox(0.001, 0)); diff != "" {
		t.Error(diff)
	}
}

func TestRowsGiveRecentAndOverallFigures(t *testing.T) {
	rows, _ := runFakeLoop(newMeter(t.Context(), 1500, 1<<20, 50), func(i int) time.Duration {
		return time.Duration(1+i/1000) * time.Millisecond
	})
	expected := []resultRow{{1000, 1, 1000, 1000, 1000, 1000, 1000, 1000, 1000}, {1500, 2, 1000, 2000, 1333.3, 500, 750, 500, 750}}
	if diff := cmp.Diff(expected, rows, cmpopts.EquateApprox(0.001, 0)); diff != "" {
		t.Error(diff)
	}
}

// Two threads that take turns on one core are together no faster than one.
func TestThreadsShareOneClock(t *testing.T) {
	var now time.Duration
	var meters []*meter
	for _, takes := range []time.Duration{time.Millisecond, 3 * time.Millisecond} {
		m := newMeter(t.Context(), 100, 1<<20, 99)
		m.now = func() time.Duration { return now }
		m.start()
		for range m.total {
			now += takes
			m.tick()
		}
		m.stop()
		meters = append(meters, m)
	}
	if diff := cmp.Diff(resultRow{100, 0.4, 3000, 2000, 2000, 500, 500, 500, 500}, combineThreads(meters), cmpopts.EquateApprox(0.001, 0)); diff != "" {
		t.Error(diff)
	}
}

func TestLoopThatNeverWaitsStillEnds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	m := newMeter(ctx, 10, 8, 50)
	m.report = func(resultRow) {}
	m.start()
	if m.tick() {
		t.Error("the meter goes on after its context has ended")
	}
}

func TestNumberFormatting(t *testing.T) {
	got := []string{
		withCommas("999"), withCommas("1234567.1234"), formatSize(0), formatSize(1000), formatSize(64 << 10),
		formatScaled(69.04, 1000, "ns", "µs"), formatScaled(2480, 1000, "ns", "µs"), formatScaled(7e6, 1000, "ns", "µs"),
	}
	if diff := cmp.Diff([]string{"999", "1,234,567.1234", "0 B", "1000 B", "64 KiB", "69.0 ns", "2.48 µs", "7000 µs"}, got); diff != "" {
		t.Error(diff)
	}
}
