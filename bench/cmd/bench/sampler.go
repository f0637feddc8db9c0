package main

import (
	"context"
	"fmt"
	"io"
	"time"
)

const (
	minIterations = 3
	// A pair with a long setup time provides up to this many samples.
	maxPasses = 3
	// Cells with no ratio get this much time beyond the budget.
	extraTime = 30 * time.Second
	// While the state is unknown, sleeping lets the hypervisor move the CPUs.
	probeRetryDelay  = 20 * time.Millisecond
	progressInterval = 30 * time.Second
)

// A runner runs one pair of ranks at a time. Times are in nanoseconds per trip. An error ends the pair.
type runner interface {
	startPair(ctx context.Context, c implementation, iterations int) (ns float64, err error)
	runPass(iterations int) (ns float64, err error)
	endPair() error
}

// A sampler schedules and takes the samples of all cells.
type sampler struct {
	runner     runner
	probe      func() float64
	sampleTime time.Duration
	log        io.Writer
	verbose    bool

	probes         []float64
	centers        stateCenters
	clusteredCount int // the number of probes from which centers was computed
}

func (s *sampler) run(ctx context.Context, cells []measuredCell, budget time.Duration) error {
	start, progressAt := time.Now(), time.Duration(0)
	for len(s.probes) < minStateProbes {
		s.takeProbe()
	}
	for elapsed := time.Duration(0); elapsed < budget+extraTime && ctx.Err() == nil; elapsed = time.Since(start) {
		if elapsed >= progressAt {
			progressAt += progressInterval
			_, _ = fmt.Fprintf(s.log, "bench: %v of %v\n", elapsed.Round(time.Second), budget.Round(time.Second))
		}
		current, pending, deadline := s.currentState(), cells, budget
		if elapsed >= budget {
			pending, deadline = findCellsWithoutRatio(cells, s.centers), budget+extraTime
		}
		if current == unknownState && len(pending) > 0 {
			time.Sleep(probeRetryDelay)
			s.takeProbe()
			continue
		}
		next := selectNextRound(pending, s.centers, current)
		if len(next) == 0 {
			break
		}
		for _, m := range next {
			// A failure ends only its implementation.
			if err := s.samplePair(ctx, m); err != nil && ctx.Err() == nil {
				m.Failure = err.Error()
			}
			if s.currentState() != current || time.Since(start) >= deadline || ctx.Err() != nil {
				break
			}
		}
	}
	return context.Cause(ctx)
}

func (s *sampler) takeProbe() float64 {
	s.probes = append(s.probes, s.probe())
	if len(s.probes) > s.clusteredCount+s.clusteredCount/32 {
		s.centers, s.clusteredCount = findStateCenters(s.probes), len(s.probes)
	}
	return s.probes[len(s.probes)-1]
}

// currentState returns the state of the latest probe.
func (s *sampler) currentState() state { return s.centers.classify(s.probes[len(s.probes)-1]) }

// samplePair starts a pair of ranks, warms it up, and times a pass or a few.
func (s *sampler) samplePair(ctx context.Context, m measurement) error {
	start := time.Now()
	ns, err := s.warmUp(ctx, m)
	if err != nil {
		return err
	}
	setupTime, before := time.Since(start), s.takeProbe()
	for kept := 0; kept == 0 || kept < maxPasses && time.Since(start) < setupTime*3/2; {
		n := countIterations(m.cell, s.sampleTime, ns)
		if ns, err = s.runner.runPass(n); err != nil {
			return err
		}
		x := sample{NS: ns, Before: before, After: s.takeProbe(), Repeat: kept > 0}
		if before = x.After; countIterations(m.cell, s.sampleTime, ns) > 3*n {
			continue // a stall in the last pass made this one too short
		}
		m.Samples = append(m.Samples, x)
		kept++
		if s.verbose {
			_, _ = fmt.Fprintf(s.log, "%12.1f ns  %8d iterations  line %3.0f, %3.0f ns  setup %3d ms  %s\n",
				ns, n, x.Before, x.After, setupTime.Milliseconds(), m.key())
		}
	}
	return s.runner.endPair()
}

// warmUp runs growing passes until one lasts about an eighth of a sample, and returns its time.
// The first pass includes connection setup and page faults, so it is reliable only for large messages.
func (s *sampler) warmUp(ctx context.Context, m measurement) (ns float64, err error) {
	n := 1
	if m.cell.isDeep() {
		n = deepEntries
	}
	ns, err = s.runner.startPair(ctx, m.implementation, n)
	for isReliable := m.cell.tripBytes() > 8*miB || m.cell.isDeep(); err == nil && !isReliable; {
		n = countIterations(m.cell, s.sampleTime/8, ns)
		ns, err = s.runner.runPass(n)
		isReliable = countIterations(m.cell, s.sampleTime/8, ns) <= 2*n
	}
	return ns, err
}

// countIterations returns the number of iterations that take duration, at ns per trip.
func countIterations(c cell, duration time.Duration, ns float64) int {
	minimum := minIterations
	switch {
	case c.isDeep():
		return deepEntries
	case c.hasOption(oneCore):
		minimum = 10 // the barrier, too, may cost a time slice
	case c.workload == "threads":
		minimum = 1024 // amortizes starting and ending the threads
	}
	return max(minimum, int(float64(duration.Nanoseconds())/ns)/c.tripCount())
}
