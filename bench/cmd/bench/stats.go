package main

import (
	"math"
	"slices"
)

const (
	// A cache line latency above this, in nanoseconds, means that the CPUs share no last-level cache.
	farThreshold = 150
	// A probe belongs to a state if it is within this factor of the state's center.
	stateSpread = 1.4
	// A cluster with fewer probes is noise.
	minStateProbes = 3
	minStateShare  = 0.01
)

// A state is the distance between the two CPUs, which a hypervisor may change at any time.
type state int

const (
	near state = iota
	far
	unknownState
)

var bothStates = []state{near, far}

func (s state) String() string { return [...]string{"near", "far", "unknown"}[s] }

// stateCenters holds the median probe latency of each state, or NaN if the state did not occur.
type stateCenters [unknownState]float64

// findStateCenters takes the densest cluster of probes on each side of farThreshold.
// Other clusters, such as that of two hardware threads of one core, are discarded.
func findStateCenters(probes []float64) (c stateCenters) {
	sorted := slices.Sorted(slices.Values(probes))
	split, _ := slices.BinarySearch(sorted, farThreshold)
	for s, side := range [][]float64{near: sorted[:split], far: sorted[split:]} {
		c[s] = math.NaN()
		if cluster := findDensestCluster(side); len(cluster) >= minStateProbes && float64(len(cluster)) >= minStateShare*float64(len(probes)) {
			c[s] = median(cluster)
		}
	}
	return c
}

// findDensestCluster returns the longest run of sorted whose ends are within stateSpread.
func findDensestCluster(sorted []float64) (best []float64) {
	low := 0
	for high, p := range sorted {
		for !isWithinFactor(p, sorted[low], stateSpread) {
			low++
		}
		if high-low >= len(best) {
			best = sorted[low : high+1]
		}
	}
	return best
}

func isWithinFactor(a, b, factor float64) bool { return a <= b*factor && b <= a*factor }

func (c stateCenters) classify(probe float64) state {
	for _, s := range bothStates {
		if isWithinFactor(probe, c[s], stateSpread) {
			return s
		}
	}
	return unknownState
}

// A result is the median of one implementation's samples in one state, or NaN if there are none.
type result struct {
	ns          float64
	sampleCount int
	margin      float64 // about two standard errors, as a fraction of ns; NaN with fewer than three samples
	arguments   string  // of the implementation
}

func computeResult(ns []float64) result {
	f := result{ns: median(ns), sampleCount: len(ns), margin: math.NaN()}
	if len(ns) >= 3 {
		var deviations []float64
		for _, v := range ns {
			deviations = append(deviations, math.Abs(math.Log(v/f.ns)))
		}
		// For normal noise, a median's standard error is 1.86 median deviations over the root of the count.
		f.margin = 2 * 1.86 * median(deviations) / math.Sqrt(float64(len(ns)))
	}
	return f
}

// median returns NaN for no values, as does geometricMean.
func median(values []float64) float64 {
	n := len(values)
	if n == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(n-1)/2] + sorted[n/2]) / 2
}

func withoutNaN(values []float64) []float64 {
	return slices.DeleteFunc(slices.Clone(values), math.IsNaN)
}

// geometricMean ignores NaN values.
func geometricMean(values ...float64) float64 {
	var sum float64
	values = withoutNaN(values)
	for _, v := range values {
		sum += math.Log(v)
	}
	return math.Exp(sum / float64(len(values)))
}
