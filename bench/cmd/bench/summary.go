package main

import (
	"fmt"
	"math"
)

// ratioCap keeps one extreme cell from dominating a mean.
const ratioCap = 8

// A cellGroup is a set of cells whose ratios are averaged.
type cellGroup struct {
	name     string
	contains func(cell) bool
}

var cellGroups = []cellGroup{
	{"Grid", cell.inGrid},
	{"Grid, same host", func(c cell) bool { return c.inGrid() && c.transport == sameHost }},
	{"Grid, TCP", func(c cell) bool { return c.inGrid() && c.transport == overTCP }},
	{"Random sizes", cell.isRandom},
	{"Features", cell.isFeature},
	{"All", func(cell) bool { return true }},
}

// A groupMean is the geometric mean of a group's capped ratios.
type groupMean struct {
	near, far, both           float64
	measuredCount, totalCount int // of cells
}

// computeMean weights a cell's two states equally in both, if the cell has a ratio in each.
func (g cellGroup) computeMean(results []cellResult, other role) (mean groupMean) {
	var nearRatios, farRatios, cellRatios []float64
	for _, r := range results {
		if !g.contains(r.cell) {
			continue
		}
		nearRatio := min(r.rows[near].ratio(other), ratioCap)
		farRatio := min(r.rows[far].ratio(other), ratioCap)
		nearRatios = append(nearRatios, nearRatio)
		farRatios = append(farRatios, farRatio)
		cellRatios = append(cellRatios, geometricMean(nearRatio, farRatio))
	}
	return groupMean{
		near:          geometricMean(nearRatios...),
		far:           geometricMean(farRatios...),
		both:          geometricMean(cellRatios...),
		measuredCount: len(withoutNaN(cellRatios)),
		totalCount:    len(cellRatios),
	}
}

func (r report) formatSummary() string {
	var lines [][]string
	for _, other := range []role{ucx, ucxBest, baseline} {
		for _, group := range cellGroups {
			mean := group.computeMean(r.results, other)
			if math.IsNaN(mean.both) {
				continue
			}
			lines = append(lines, []string{
				group.name, other.String(), formatNumber(mean.near, 3), formatNumber(mean.far, 3), formatNumber(mean.both, 3),
				fmt.Sprintf("%d of %d", mean.measuredCount, mean.totalCount),
			})
		}
	}
	note := fmt.Sprintf("Geometric means, with each ratio capped at %d. *Both* weights near and far equally.", ratioCap)
	return formatTable("Summary", note, []string{"Cells", "Against", "Near", "Far", "Both", "Measured"}, lines)
}
