package main

import (
	"fmt"
	"slices"
	"strings"
)

type table struct{ strings.Builder }

func (t *table) addRow(cells ...string) { t.WriteString("| " + strings.Join(cells, " | ") + " |\n") }

func formatReport(results []*result, o options) string {
	var t table
	fmt.Fprintf(&t.Builder, "## %d endpoints on one worker\n\nPinned processes. A slowdown is the median over %d pairs of consecutive samples of %v.\n\n"+
		"| What | Transport | Measured |\n|---|---|---|\n", o.endpoints, o.rounds, o.sample)
	for _, r := range results {
		t.addSlowdown("8 B latency beside idle peers", r, func(s Timing) float64 { return s.Latency })
		t.addSlowdown("8 B stream beside idle peers", r, func(s Timing) float64 { return s.Gap })
	}
	defaults := slices.DeleteFunc(slices.Clone(results), func(r *result) bool { return r.singleOwner })
	for _, r := range defaults {
		t.addRow("An idle endpoint's memory after 64 MiB", r.String(), formatKiB(r.idle.memory()))
	}
	for _, r := range results {
		t.addConnectTimes("Dial", r.setup, r.dials)
		t.addConnectTimes("Connect", r.setup, r.connects)
	}
	t.WriteString("\n| For each endpoint | Heap | Stacks | Page tables | Shared pages | Address space | Descriptors | Mappings | Goroutines |\n" +
		"|---|--:|--:|--:|--:|--:|--:|--:|--:|\n")
	for _, r := range defaults {
		t.addUsage(r.transport+", new", r.fresh)
		t.addUsage(r.transport+", idle after 64 MiB", r.idle)
	}
	t.WriteString("\n")
	for _, r := range defaults {
		fmt.Fprintf(&t.Builder, "With all its peers idle on %s, the worker uses %.2f%% of a core.\n", r.transport, 100*r.idleCPUFraction)
	}
	return t.String()
}

func (t *table) addSlowdown(label string, r *result, cost func(Timing) float64) {
	var withoutIdlePeers, changes []float64
	for i := range r.withoutIdlePeers {
		withoutIdlePeers = append(withoutIdlePeers, cost(r.withoutIdlePeers[i]))
		changes = append(changes, cost(r.withIdlePeers[i])/cost(r.withoutIdlePeers[i])-1)
	}
	change := quantile(changes, 0.5)
	t.addRow(label, r.String(), fmt.Sprintf("%+.1f%% on %.0f ns (quartiles %+.0f%%, %+.0f%%)", 100*change, quantile(withoutIdlePeers, 0.5),
		100*quantile(changes, 0.25), 100*quantile(changes, 0.75)))
}

func (t *table) addConnectTimes(label string, s setup, times []float64) {
	median := quantile(times, 0.5)
	t.addRow(label, s.String(), fmt.Sprintf("%.0f µs (99th percentile %.0f)", median/1e3, quantile(times, 0.99)/1e3))
}

func (t *table) addUsage(label string, c Usage) {
	count := func(n float64) string { return fmt.Sprintf("%.1f", n) }
	t.addRow(label, formatKiB(c.Heap), formatKiB(c.Stacks), formatKiB(c.PageTables), formatKiB(c.Shared), formatKiB(c.AddressSpace), count(c.Descriptors), count(c.Mappings), count(c.Goroutines))
}

func formatKiB(bytes float64) string { return fmt.Sprintf("%.1f KiB", bytes/1024) }

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)))]
}
