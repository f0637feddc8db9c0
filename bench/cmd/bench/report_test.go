package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var smallStream = cell{sameHost, "bw", 8, ""}

// newTestRecord gives every implementation 6000 ns, and makes gocx faster by the cell's ratios.
func newTestRecord(ratios func(cell) (near, far float64)) *record {
	r := &record{Environment: "A fake machine.", Seed: 7, Series: map[string]*series{}}
	for _, each := range r.attachSeries(allCells(r.Seed)...) {
		for _, e := range each.measurements {
			inNear, inFar := 1.0, 1.0
			if e.role == gocx {
				inNear, inFar = ratios(each.cell)
			}
			e.Samples = append(stableSamples(nearLine, 6000/inNear), stableSamples(farLine, 6000/inFar)...)
		}
	}
	return r
}

func mixedRatios(c cell) (near, far float64) {
	switch {
	case c == smallStream:
		return 1.5, 6
	case c == cell{overTCP, "am_bw", 8, ""}:
		return 0.5, 3
	case c.transport == overTCP:
		return 12, 12
	}
	return 4, 4
}

func anyCell(cell) bool { return true }

func TestSummaryCapsRatiosAndWeightsStatesEqually(t *testing.T) {
	summary := removePadding(newReport(newTestRecord(mixedRatios), anyCell).formatSummary())
	for _, expected := range []string{
		"| Grid | UCX | 5.462 | 5.739 | 5.599 | 28 of 28 |",
		"| Grid, TCP | UCX best | 8.000 | 8.000 | 8.000 | 14 of 14 |",
	} {
		if !strings.Contains(summary, expected) {
			t.Errorf("no row %q in:%s", expected, summary)
		}
	}
}

func TestAPartialRunCountsOnlyMeasuredCells(t *testing.T) {
	r := newReport(newTestRecord(mixedRatios), func(c cell) bool { return c == smallStream })
	actual := cellGroups[0].computeMean(r.results, ucx)
	if diff := cmp.Diff(groupMean{1.5, 6, 3, 1, 28}, actual, approximately); diff != "" {
		t.Error(diff)
	}
}

func TestABaselineRunReportsOnlyTheTwoBuilds(t *testing.T) {
	rec := &record{AgainstBaseline: true, Series: map[string]*series{}}
	measurements := rec.attachSeries(smallStream)[0].measurements
	if len(measurements) != 2 {
		t.Fatalf("%d implementations, expected gocx and the baseline", len(measurements))
	}
	measurements[0].Samples = stableSamples(nearLine, 20, 20)
	measurements[1].Samples = stableSamples(nearLine, 25)
	r := newReport(rec, anyCell)
	text := removePadding(r.formatBaseline() + r.formatSummary())
	for _, expected := range []string{
		"| shm/bw/8 | near | 20.0 | 25.0 | 1.250 | - | 2, 1 |",
		"| Grid | Baseline | 1.250 | - | 1.250 | 1 of 28 |",
	} {
		if !strings.Contains(text, expected) {
			t.Errorf("no row %q in:%s", expected, text)
		}
	}
	if ucxTables := r.formatCells() + r.formatLosses(); ucxTables != "" {
		t.Errorf("unexpected tables:%s", ucxTables)
	}
}

func TestALossInOneStateIsListed(t *testing.T) {
	expected := `
## Where gocx loses to UCX's defaults

The worst come first.

| Cell        | State |  gocx |  UCX | UCX best | libfabric | Floor | Ratio |  ±% | To best | Samples | Best settings |
| ----------- | ----- | ----: | ---: | -------: | --------: | ----: | ----: | --: | ------: | ------: | ------------- |
| tcp/am_bw/8 | near  | 12000 | 6000 |     6000 |         - |  6000 |  0.50 |   - |    0.50 |    1, 1 |               |
`
	if diff := cmp.Diff(expected, newReport(newTestRecord(mixedRatios), anyCell).formatLosses()); diff != "" {
		t.Error(diff)
	}
}

func TestSavedSamplesCanBeCompared(t *testing.T) {
	path, isSelected := filepath.Join(t.TempDir(), samplesFile), func(c cell) bool { return c == smallStream }
	if err := newTestRecord(func(cell) (near, far float64) { return 3, 3 }).save(path); err != nil {
		t.Fatal(err)
	}
	earlier, err := loadRecord(path)
	if err != nil {
		t.Fatal(err)
	}
	actual := removePadding(newReport(newTestRecord(mixedRatios), isSelected).formatChanges(newReport(earlier, isSelected)))
	if expected := "| shm/bw/8 | near | 2000 | 4000 | 0.50 | - | 1.00 |\n| shm/bw/8 | far | 2000 | 1000 | 2.00 | - | 1.00 |\n"; !strings.HasSuffix(actual, expected) {
		t.Error(actual)
	}
}

func TestOtherFilesAreRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), samplesFile)
	for _, text := range []string{"", "# Figures", "{}", `{"Series":{"a":null}}`, `{"Series":{"a":{"Samples":[{"NS":-1}]}}}`} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := loadRecord(path); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("%q: actual %v", text, err)
		}
	}
}

func TestAChartHasItsPointsInOrderOfSize(t *testing.T) {
	r := newReport(newTestRecord(mixedRatios), func(c cell) bool { return c.transport == sameHost && c.workload == "bw" && c.size <= 4*kiB })
	var actual []string
	for _, p := range r.chartPoints(charts[0])[:5] {
		actual = append(actual, strings.Join([]string{p[1], p[4], p[5]}, " "))
	}
	if diff := cmp.Diff([]string{"CPUs near 8 1.5", "CPUs near 256 4", "CPUs near 1024 4", "CPUs near 4096 4", "CPUs far 8 6"}, actual); diff != "" {
		t.Error(diff)
	}
}
