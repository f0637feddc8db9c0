package main

import (
	"math"
	"slices"
)

const (
	// An implementation is pruned once it is this much slower than the fastest of
	// its role: after its first pair of processes, and after later ones.
	firstPruneFactor, laterPruneFactor = 1.5, 1.1

	gridWeight = 2
	// A cell whose ratio is within tieFactor of 1 gets more samples, to decide which side is faster.
	tieWeight = 3
	tieFactor = 1.12
)

// A round is a cell's next samples: one for each implementation that is behind in the current state.
type round struct {
	measurements []measurement
	priority     float64 // the lowest runs first
}

// countPairs counts the pairs of processes that have run in state s. A pair during which
// the state changed counts half, so that a slow cell cannot use up the run on discarded samples.
func (m measurement) countPairs(centers stateCenters, s state) (count float64) {
	for _, x := range m.Samples {
		if x.Repeat || centers.classify(x.Before) != s {
			continue
		}
		count += 0.5
		if centers.classify(x.After) == s {
			count += 0.5
		}
	}
	return count
}

func (m measurement) isPruned(centers stateCenters, s state, row resultRow) bool {
	factor := laterPruneFactor
	if m.countPairs(centers, s) < 2 {
		factor = firstPruneFactor
	}
	return m.resultIn(centers, s).ns > factor*row[m.role].ns
}

// sampleRate returns the number of samples that m gets for each of gocx's.
func (m measurement) sampleRate(c cell) float64 {
	switch {
	case m.role.isRequired():
		return 1
	case m.role == ucxBest && c.inGrid():
		return 0.75
	}
	return 1.0 / 3
}

// weight returns the cell's relative share of rounds.
func (c measuredCell) weight(row resultRow) float64 {
	w := 1 / math.Sqrt(1+float64(c.cell.tripBytes())/(8*miB)) // large messages are slow to set up, and vary little
	if c.cell.inGrid() || c.cell.isRandom() {
		w *= gridWeight
	}
	if isWithinFactor(row.ratio(ucx), 1, tieFactor) {
		w *= tieWeight
	}
	return w
}

func (c measuredCell) planRound(centers stateCenters, s state) (next round) {
	row := c.resultRowIn(centers, s)
	progress := func(m measurement) float64 { return m.countPairs(centers, s) / m.sampleRate(c.cell) }
	minProgress := math.Inf(1)
	for _, m := range c.measurements {
		if m.Failure != "" && m.role.isRequired() {
			return round{}
		}
		if m.Failure == "" && !m.isPruned(centers, s, row) {
			next.measurements = append(next.measurements, m)
			minProgress = min(minProgress, progress(m))
		}
	}
	next.measurements = slices.DeleteFunc(next.measurements, func(m measurement) bool { return progress(m) >= minProgress+1 })
	if int(minProgress)%2 == 1 {
		slices.Reverse(next.measurements) // no implementation always runs first
	}
	// The offset orders cells with no samples by weight, which matters in a rare state.
	next.priority = (minProgress + 0.02) / c.weight(row)
	return next
}

// selectNextRound returns the measurements of the cell that is furthest behind, or none.
func selectNextRound(cells []measuredCell, centers stateCenters, s state) []measurement {
	best := round{priority: math.Inf(1)}
	for _, c := range cells {
		next := c.planRound(centers, s)
		if len(next.measurements) > 0 && next.priority < best.priority {
			best = next
		}
	}
	return best.measurements
}

// findCellsWithoutRatio returns the cells that have no ratio yet, each with only its two required implementations.
func findCellsWithoutRatio(cells []measuredCell, centers stateCenters) (remaining []measuredCell) {
	for _, c := range cells {
		rows := c.summarize(centers).rows
		if !rows[near].hasRatio() && !rows[far].hasRatio() {
			remaining = append(remaining, measuredCell{c.cell, c.measurements[:2]})
		}
	}
	return remaining
}
