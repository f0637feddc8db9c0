package main

import (
	"math"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

const nearLine, farLine = 55, 260

var (
	nan           = math.NaN()
	nearAndFar    = stateCenters{nearLine, farLine}
	approximately = cmp.Options{cmpopts.EquateApprox(1e-9, 0), cmpopts.EquateNaNs(), cmp.AllowUnexported(result{}, groupMean{})}
)

func stableSamples(probe float64, ns ...float64) (samples []sample) {
	for _, v := range ns {
		samples = append(samples, sample{NS: v, Before: probe, After: probe})
	}
	return samples
}

// newMeasuredCell gives each implementation the samples that samplesFor returns.
func newMeasuredCell(c cell, samplesFor func(implementation) []sample) measuredCell {
	r := (&record{Series: map[string]*series{}}).attachSeries(c)[0]
	for _, e := range r.measurements {
		e.Samples = samplesFor(e.implementation)
	}
	return r
}

func TestMedianAndGeometricMean(t *testing.T) {
	actual := []float64{
		median(nil), median([]float64{9, 1, 2}), median([]float64{4, 1, 100, 2}),
		geometricMean(), geometricMean(2, nan, 8), geometricMean(0.25, 4, 1),
	}
	if diff := cmp.Diff([]float64{nan, 2, 3, nan, 4, 1}, actual, approximately); diff != "" {
		t.Error(diff)
	}
}

func TestFindStateCenters(t *testing.T) {
	for name, test := range map[string]struct {
		probes   []float64
		expected stateCenters
	}{
		"none":            {nil, stateCenters{nan, nan}},
		"one with jitter": {[]float64{50, 55, 60, 52, 58}, stateCenters{55, nan}},
		"only far":        {[]float64{250, 260, 270}, stateCenters{nan, 260}},
		"two":             {[]float64{260, 55, 250, 54, 270, 56, 265, 255}, nearAndFar},
		"one core too":    {[]float64{30, 30, 31, 60, 60, 60, 61}, stateCenters{60, nan}},
		"stray probes":    {[]float64{55, 54, 56, 900, 20000, 910}, stateCenters{55, nan}},
		"rare noise":      {append(slices.Repeat([]float64{55}, 1000), 900, 901, 902), stateCenters{55, nan}},
		"caught moving":   {[]float64{55, 55, 55, 130, 260, 260, 260, 5000}, nearAndFar},
	} {
		if diff := cmp.Diff(test.expected, findStateCenters(test.probes), approximately); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestOnlySteadySamplesAreCompared(t *testing.T) {
	o := newMeasuredCell(cell{sameHost, "lat", 8, ""}, func(impl implementation) []sample {
		if impl.role == gocx {
			return append(stableSamples(nearLine+5, 35), sample{NS: 1, Before: farLine, After: nearLine})
		}
		return slices.Concat(stableSamples(nearLine, 60, 70, 9000), stableSamples(farLine, 300), stableSamples(30, 1), stableSamples(130, 1))
	}).summarize(nearAndFar)
	actual := []float64{o.rows[near][gocx].ns, o.rows[near][ucx].ns, o.rows[far][gocx].ns, o.rows[far][ucx].ns, o.rows[near].ratio(ucx)}
	if diff := cmp.Diff([]float64{35, 70, nan, 300, 2}, actual, approximately); diff != "" {
		t.Error(diff)
	}
}

func TestTheBestIsTheFastestOfAllSettings(t *testing.T) {
	for name, test := range map[string]struct {
		ns                map[string][]float64
		expected          float64
		expectedArguments string
	}{
		"a setting":    {map[string][]float64{"": {90}, alwaysEager: {40}, putRendezvous: {70}}, 40, alwaysEager},
		"the defaults": {map[string][]float64{"": {30}, alwaysEager: {40}, putRendezvous: {70}}, 30, ""},
		"one untried":  {map[string][]float64{"": {90}, putRendezvous: {70}}, nan, ""},
	} {
		best := newMeasuredCell(cell{sameHost, "bw", miB, ""}, func(impl implementation) []sample {
			return stableSamples(nearLine, test.ns[impl.arguments]...)
		}).resultRowIn(nearAndFar, near)[ucxBest]
		if !cmp.Equal(test.expected, best.ns, approximately) || best.arguments != test.expectedArguments {
			t.Errorf("%s: actual %+v", name, best)
		}
	}
}
