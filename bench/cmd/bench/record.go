package main

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
)

// A record holds everything that a run has measured. Reports are generated from it alone.
type record struct {
	Environment     string             `json:"Setting"` // the machine and the versions
	Seed            uint64             // of the random cells
	AgainstBaseline bool               `json:",omitempty"`
	Series          map[string]*series // by implementation key
}

// A series is the samples of one implementation.
type series struct {
	Samples []sample
	Failure string `json:",omitempty"`
}

// A sample is one timed pass and the probes before and after it, in nanoseconds.
type sample struct {
	NS, Before, After float64
	Repeat            bool `json:",omitempty"` // taken by the same pair of processes as the previous sample
}

func (r *record) save(path string) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o666)
}

func loadRecord(path string) (*record, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	r := new(record)
	if err := json.Unmarshal(text, r); err != nil {
		return nil, fmt.Errorf("%s is not a run's %s: %w", path, samplesFile, err)
	}
	for key, s := range r.Series {
		if s == nil || slices.ContainsFunc(s.Samples, func(x sample) bool { return min(x.NS, x.Before, x.After) <= 0 }) {
			return nil, fmt.Errorf("%s: the samples of %q are not positive times", path, key)
		}
	}
	if len(r.Series) == 0 {
		return nil, fmt.Errorf("%s holds no samples", path)
	}
	return r, nil
}

func (r *record) listProbes() (ns []float64) {
	for _, s := range r.Series {
		for _, x := range s.Samples {
			ns = append(ns, x.Before, x.After)
		}
	}
	return ns
}

// A measurement is an implementation with its samples.
type measurement struct {
	implementation
	*series
}

// resultIn returns the result of the samples that began and ended in state s.
func (m measurement) resultIn(centers stateCenters, s state) result {
	var times []float64
	for _, x := range m.Samples {
		if centers.classify(x.Before) == s && centers.classify(x.After) == s {
			times = append(times, x.NS*m.scale)
		}
	}
	r := computeResult(times)
	r.arguments = m.arguments
	return r
}

// A measuredCell is a cell with a measurement for each of its implementations.
type measuredCell struct {
	cell         cell
	measurements []measurement
}

// attachSeries returns the cells with their series in r, and adds an empty series for each implementation that has none.
func (r *record) attachSeries(cells ...cell) (measured []measuredCell) {
	for _, c := range cells {
		next := measuredCell{cell: c}
		for _, impl := range listImplementations(c, r.AgainstBaseline) {
			if r.Series[impl.key()] == nil {
				r.Series[impl.key()] = new(series)
			}
			next.measurements = append(next.measurements, measurement{impl, r.Series[impl.key()]})
		}
		measured = append(measured, next)
	}
	return measured
}

// A resultRow is a cell's result for each role, in one state.
type resultRow [roleCount]result

func (c measuredCell) resultRowIn(centers stateCenters, s state) (row resultRow) {
	for column := range row {
		row[column] = computeResult(nil)
	}
	keepFastest := func(column role, r result) {
		if r.sampleCount > 0 && (row[column].sampleCount == 0 || r.ns < row[column].ns) {
			row[column] = r
		}
	}
	hasUntriedSetting := false
	for _, m := range c.measurements {
		r := m.resultIn(centers, s)
		if m.Failure == "" {
			keepFastest(m.role, r)
			hasUntriedSetting = hasUntriedSetting || m.role == ucxBest && r.sampleCount == 0
		}
	}
	keepFastest(ucxBest, row[ucx])
	if hasUntriedSetting {
		row[ucxBest] = computeResult(nil) // the best of a subset would favor gocx
	}
	return row
}

// ratio returns the time of other divided by that of gocx, or NaN.
func (r resultRow) ratio(other role) float64 { return r[other].ns / r[gocx].ns }

// margin returns about two standard errors of ratio(other), as a fraction.
func (r resultRow) margin(other role) float64 { return math.Hypot(r[gocx].margin, r[other].margin) }

// mainRatio returns the ratio against UCX's defaults or against the baseline. A run has only one of the two.
func (r resultRow) mainRatio() float64 { return geometricMean(r.ratio(ucx), r.ratio(baseline)) }

func (r resultRow) hasRatio() bool { return !math.IsNaN(r.mainRatio()) }

// A cellResult is a cell's result row in each state.
type cellResult struct {
	cell cell
	rows [unknownState]resultRow
}

func (c measuredCell) summarize(centers stateCenters) cellResult {
	return cellResult{c.cell, [...]resultRow{c.resultRowIn(centers, near), c.resultRowIn(centers, far)}}
}
