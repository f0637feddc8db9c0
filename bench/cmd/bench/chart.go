package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
)

// A chart is one SVG file, with a column of panels for each state.
type chart struct {
	name, caption string
	panels        []panel
}

type panel struct {
	title, unit string
	lines       []curve
}

// A curve has a point for each size of a plain lat or bw cell.
type curve struct {
	name, transport, workload string
	value                     func(tableRow) float64
}

var transportNames = map[string]string{sameHost: "Same host", overTCP: "TCP"}

func ratioChart(name, caption string, against role) chart {
	p := panel{title: caption, unit: "times as fast"}
	for _, transport := range bothTransports {
		for i, kind := range []string{"latency", "stream"} {
			p.lines = append(p.lines, curve{transportNames[transport] + ", " + kind, transport, latAndBW[i], func(r tableRow) float64 { return r.ratio(against) }})
		}
	}
	return chart{name, caption, []panel{p}}
}

func timeChart(transport string) chart {
	where := transportNames[transport]
	latency, stream := panel{title: where + " latency", unit: "µs"}, panel{title: where + " stream", unit: "GB/s"}
	for _, column := range []role{gocx, ucx, ucxBest, floor, fabric} { // libfabric is last, so that its absence changes no color
		latency.lines = append(latency.lines, curve{column.String(), transport, "lat", func(r tableRow) float64 { return r.resultRow[column].ns / 1000 }})
		stream.lines = append(stream.lines, curve{column.String(), transport, "bw", func(r tableRow) float64 { return float64(r.cell.size) / r.resultRow[column].ns }})
	}
	return chart{transport, where + ": latency and stream by size", []panel{latency, stream}}
}

var charts = []chart{
	ratioChart("headline", "gocx against UCX's defaults", ucx),
	ratioChart("best", "gocx against UCX's best settings", ucxBest),
	timeChart(sameHost),
	timeChart(overTCP),
}

// chartPoints returns the chart in the columns that the plot program reads.
func (r report) chartPoints(c chart) (points [][]string) {
	for _, p := range c.panels {
		for _, s := range bothStates {
			for _, l := range p.lines {
				rows := r.selectRows(func(x tableRow) bool {
					return x.state == s && x.cell.isPlain() && x.cell.transport == l.transport && x.cell.workload == l.workload && !math.IsNaN(l.value(x))
				})
				slices.SortFunc(rows, func(a, b tableRow) int { return cmp.Compare(a.cell.size, b.cell.size) })
				for _, x := range rows {
					points = append(points, []string{p.title, "CPUs " + s.String(), p.unit, l.name, strconv.Itoa(x.cell.size), fmt.Sprintf("%.4g", l.value(x))})
				}
			}
		}
	}
	return points
}
