package main

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// A report is a record with the results that are computed from it.
type report struct {
	*record
	centers stateCenters
	results []cellResult // of all cells; those that were not selected are NaN
}

func newReport(r *record, isSelected func(cell) bool) report {
	rep := report{record: r, centers: findStateCenters(r.listProbes())}
	empty := &record{Series: map[string]*series{}}
	clone := &record{AgainstBaseline: r.AgainstBaseline, Series: maps.Clone(r.Series)}
	for _, c := range allCells(r.Seed) {
		source := empty
		if isSelected(c) {
			source = clone
		}
		rep.results = append(rep.results, source.attachSeries(c)[0].summarize(rep.centers))
	}
	return rep
}

func (r report) formatIntroduction() string {
	var latencies []string
	for _, s := range bothStates {
		if !math.IsNaN(r.centers[s]) {
			latencies = append(latencies, fmt.Sprintf("%.0f ns (*%s*)", r.centers[s], s))
		}
	}
	return fmt.Sprintf("%s\nThe cache line latency between the CPUs was %s. The seed of the random cells was %d.\n"+
		"Times are medians in ns per message, operation or batch. A ratio is the other implementation's time over gocx's: above 1, gocx is faster.\n",
		r.Environment, cmp.Or(strings.Join(latencies, " or "), "not stable"), r.Seed)
}

// A tableRow is the result row of a cell in one state.
type tableRow struct {
	cell  cell
	state state
	resultRow
}

// selectRows returns the rows that have a ratio and satisfy keep.
func (r report) selectRows(keep func(tableRow) bool) (rows []tableRow) {
	for _, each := range r.results {
		for _, s := range bothStates {
			row := tableRow{each.cell, s, each.rows[s]}
			if row.hasRatio() && keep(row) {
				rows = append(rows, row)
			}
		}
	}
	return rows
}

func (r tableRow) hasUCX() bool      { return r.resultRow[ucx].sampleCount > 0 }
func (r tableRow) hasBaseline() bool { return r.resultRow[baseline].sampleCount > 0 }

func (r tableRow) formatSampleCounts(other role) string {
	return fmt.Sprintf("%d, %d", r.resultRow[gocx].sampleCount, r.resultRow[other].sampleCount)
}

var settingAbbreviations = strings.NewReplacer(segmentSettings("256k"), "SEG_SIZE=256k", "UCX_", "")

func formatCellTable(title, note string, rows []tableRow) string {
	columns := []role{gocx, ucx, ucxBest, fabric, floor}
	header := []string{"Cell", "State"}
	for _, column := range columns {
		header = append(header, column.String())
	}
	header = append(header, "Ratio", "±%", "To best", "Samples", "Best settings")
	var lines [][]string
	for _, r := range rows {
		line := []string{r.cell.String(), r.state.String()}
		for _, column := range columns {
			line = append(line, formatNanoseconds(r.resultRow[column].ns))
		}
		lines = append(lines, append(line, formatNumber(r.ratio(ucx), 2), formatNumber(100*r.margin(ucx), 0), formatNumber(r.ratio(ucxBest), 2),
			r.formatSampleCounts(ucx), settingAbbreviations.Replace(r.resultRow[ucxBest].arguments)))
	}
	return formatTable(title, note, header, lines)
}

func (r report) formatCells() string {
	section := func(title, note string, contains func(cell) bool) string {
		return formatCellTable(title, note, r.selectRows(func(x tableRow) bool { return x.hasUCX() && contains(x.cell) }))
	}
	return section("The grid", "*Ratio* is against UCX's defaults, and *±%* is about two of its standard errors. *Samples* are gocx's and UCX's.", cell.inGrid) +
		section("Random sizes and alignments", "", cell.isRandom) +
		section("Other sizes, workers and patterns", "", func(c cell) bool { return !c.inGrid() && !c.isRandom() && !c.isFeature() }) +
		section("Features", "", cell.isFeature)
}

func (r report) formatLosses() string {
	section := func(title string, ratio func(tableRow) float64, keep func(tableRow) bool) string {
		rows := r.selectRows(func(x tableRow) bool { return keep(x) && ratio(x) < 1 })
		slices.SortStableFunc(rows, func(a, b tableRow) int { return cmp.Compare(ratio(a), ratio(b)) })
		return formatCellTable(title, "The worst come first.", rows)
	}
	toDefaults := func(x tableRow) float64 { return x.ratio(ucx) }
	toFastest := func(x tableRow) float64 {
		return slices.Min(withoutNaN([]float64{x.ratio(ucx), x.ratio(ucxBest), x.ratio(fabric)}))
	}
	return section("Where gocx loses to UCX's defaults", toDefaults, tableRow.hasUCX) +
		section("Where it loses only to UCX's best settings or to libfabric", toFastest, func(x tableRow) bool { return toDefaults(x) >= 1 })
}

func (r report) formatBaseline() string {
	var lines [][]string
	for _, x := range r.selectRows(tableRow.hasBaseline) {
		lines = append(lines, []string{
			x.cell.String(), x.state.String(), formatNanoseconds(x.resultRow[gocx].ns), formatNanoseconds(x.resultRow[baseline].ns),
			formatNumber(x.ratio(baseline), 3), formatNumber(100*x.margin(baseline), 0), x.formatSampleCounts(baseline),
		})
	}
	return formatTable("Against the baseline", "*±%* is about two standard errors of the ratio.",
		[]string{"Cell", "State", "gocx", "Baseline", "Ratio", "±%", "Samples"}, lines)
}

func (r report) formatFailures() string {
	var rows [][]string
	for _, key := range slices.Sorted(maps.Keys(r.Series)) {
		if failure := r.Series[key].Failure; failure != "" {
			rows = append(rows, []string{key, strings.NewReplacer("|", `\|`, "\n", ": ").Replace(failure)})
		}
	}
	return formatTable("Failures", "", []string{"Implementation", "Failure"}, rows)
}

// formatChanges compares gocx's times with those of an earlier run. UCX's change shows the drift of the machine itself.
func (r report) formatChanges(earlier report) string {
	type change struct {
		speedup float64
		line    []string
	}
	var changes []change
	var gocxSpeedups, ucxSpeedups []float64
	for _, current := range r.selectRows(func(tableRow) bool { return true }) {
		for _, previous := range earlier.selectRows(func(x tableRow) bool { return x.cell == current.cell && x.state == current.state }) {
			before, after := previous.resultRow[gocx], current.resultRow[gocx]
			gocxSpeedup := before.ns / after.ns
			ucxSpeedup := previous.resultRow[ucx].ns / current.resultRow[ucx].ns
			gocxSpeedups = append(gocxSpeedups, gocxSpeedup)
			ucxSpeedups = append(ucxSpeedups, ucxSpeedup)
			changes = append(changes, change{gocxSpeedup, []string{
				current.cell.String(), current.state.String(), formatNanoseconds(before.ns), formatNanoseconds(after.ns),
				formatNumber(gocxSpeedup, 2), formatNumber(100*math.Hypot(before.margin, after.margin), 0), formatNumber(ucxSpeedup, 2),
			}})
		}
	}
	if len(changes) == 0 {
		return "\nThe two runs have no cell in the same state.\n"
	}
	slices.SortStableFunc(changes, func(a, b change) int { return cmp.Compare(a.speedup, b.speedup) })
	var lines [][]string
	for _, c := range changes {
		lines = append(lines, c.line)
	}
	note := fmt.Sprintf("Above 1, this run is faster. The geometric mean is %.2f for gocx and %.2f for UCX.",
		geometricMean(gocxSpeedups...), geometricMean(ucxSpeedups...))
	return formatTable("Against the earlier run", note, []string{"Cell", "State", "gocx before", "gocx now", "Speedup", "±%", "UCX's speedup"}, lines)
}
