package main

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// A fakeRunner returns preset times, and cancels the run after limit pairs.
type fakeRunner struct {
	result func(implementation) (float64, error)
	limit  int
	stop   context.CancelFunc

	current implementation
	pairs   map[string]int
	passes  []int
}

func (m *fakeRunner) startPair(_ context.Context, c implementation, iterations int) (float64, error) {
	m.current, m.passes = c, nil
	m.pairs[c.key()]++
	if m.limit--; m.limit == 0 {
		m.stop()
	}
	return m.runPass(iterations)
}

func (m *fakeRunner) runPass(iterations int) (float64, error) {
	m.passes = append(m.passes, iterations)
	return m.result(m.current)
}

func (m *fakeRunner) endPair() error { return nil }

func (m *fakeRunner) run(t *testing.T, cells ...cell) []measuredCell {
	var ctx context.Context
	ctx, m.stop = context.WithCancel(t.Context())
	m.pairs = map[string]int{}
	results := (&record{Series: map[string]*series{}}).attachSeries(cells...)
	s := sampler{runner: m, probe: func() float64 { return nearLine }, sampleTime: 30 * time.Millisecond, log: io.Discard}
	if err := s.run(ctx, results, time.Hour); !errors.Is(err, context.Canceled) {
		t.Fatalf("the run ended with %v", err)
	}
	return results
}

func TestAPairIsWarmedUpAndFillsTheSampleTime(t *testing.T) {
	m := fakeRunner{limit: 1, result: func(implementation) (float64, error) { return 100, nil }}
	m.run(t, cell{sameHost, "lat", 8, ""})
	if diff := cmp.Diff([]int{1, 18_750, 150_000}, m.passes[:3]); diff != "" {
		t.Error(diff)
	}
}

func TestASlowSettingIsPruned(t *testing.T) {
	m := fakeRunner{limit: 60, result: func(impl implementation) (float64, error) {
		if impl.arguments == putRendezvous {
			return 9000, nil
		}
		return 1000, nil
	}}
	m.run(t, cell{sameHost, "bw", miB, ""})
	if pruned, fastest := m.pairs["ucx_side shm/bw/1048576 "+putRendezvous], m.pairs["ucx_side shm/bw/1048576 "+alwaysEager]; pruned != 1 || fastest < 5 {
		t.Errorf("pairs: %v", m.pairs)
	}
}

func TestACellNearATieGetsMoreSamples(t *testing.T) {
	nearTie, clearWin := cell{overTCP, "am_lat", 8, ""}, cell{overTCP, "am_bw", 8, ""}
	m := fakeRunner{limit: 100, result: func(impl implementation) (float64, error) {
		if impl.role == ucx && impl.cell == clearWin {
			return 9000, nil
		}
		return 1000, nil
	}}
	m.run(t, nearTie, clearWin)
	if more, fewer := m.pairs["gocxside tcp/am_lat/8"], m.pairs["gocxside tcp/am_bw/8"]; fewer == 0 || more < 2*fewer {
		t.Errorf("pairs: %v", m.pairs)
	}
}

func TestAFailureEndsOnlyItsCell(t *testing.T) {
	broken, working := cell{sameHost, "lat", 8, ""}, cell{sameHost, "bw", 8, ""}
	m := fakeRunner{limit: 20, result: func(impl implementation) (float64, error) {
		if impl.role == gocx && impl.cell == broken {
			return 0, errors.New("broken")
		}
		return 1000, nil
	}}
	results := m.run(t, broken, working)
	if results[0].measurements[gocx].Failure != "broken" || m.pairs["gocxside shm/lat/8"] != 1 || !results[1].resultRowIn(nearAndFar, near).hasRatio() {
		t.Errorf("pairs: %v", m.pairs)
	}
}

func TestTheCellThatLacksTheCurrentStateGoesNext(t *testing.T) {
	results := []measuredCell{
		newMeasuredCell(cell{sameHost, "lat", 8, ""}, func(implementation) []sample { return stableSamples(nearLine, 1, 1, 1) }),
		newMeasuredCell(cell{sameHost, "bw", 8, ""}, func(implementation) []sample { return stableSamples(farLine, 1) }),
	}
	for s, expected := range map[state]measuredCell{far: results[0], near: results[1]} {
		if actual := selectNextRound(results, nearAndFar, s); !slices.Equal(actual, expected.measurements) {
			t.Errorf("%v: actual %v, expected %v", s, actual, expected.cell)
		}
	}
}
