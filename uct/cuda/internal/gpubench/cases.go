package main

import (
	"fmt"
	"slices"
)

// A testCase is one row of the results.
type testCase struct {
	group      string
	name       string
	test       string // the perftests' -t
	size       int
	iterations int
	hostSender bool
	gocxFlags  []string
	metric     metric
}

// A metric is a column of both perftests' CSV, and its conversion to the printed unit.
type metric struct {
	column, unit string
	scale        float64
}

var (
	bandwidth   = metric{"overall_bw", "GB/s", (1 << 20) / 1e9}
	messageRate = metric{"overall_mr", "k msg/s", 1e-3}
	latency     = metric{"50.0_percentile_lat", "µs", 1}
)

const (
	largeSize, smallSize = 64 << 20, 4 << 10
	// A batch is this many pieces of smallSize.
	pieceCount = 100_000
)

const batchGroup = "batch"

var groups = []string{"sweep", "small", "host", batchGroup}

// sweepSizes includes sizes that are not powers of two, and some that are not multiples of 16.
var sweepSizes = []int{64, 1000, 4 << 10, 12_345, 45 << 10, 256 << 10, 1_000_003, 4 << 20, 21_000_000, largeSize}

// listCases returns the cases of the selected groups. Batches come last, since UCX stops at a test that it cannot run.
func listCases(selected []string) []testCase {
	var cases []testCase
	for _, size := range sweepSizes {
		cases = append(cases, testCase{
			group: "sweep", name: fmt.Sprintf("device to device, %d bytes", size), test: "tag_bw",
			size: size, iterations: min(64<<30/size, 10_000), metric: bandwidth,
		})
	}
	batchName := fmt.Sprintf(" batch, %d scattered pieces of 4 KiB", pieceCount)
	cases = append(cases, []testCase{
		{group: "small", name: "message rate, 4 KiB", test: "tag_bw", size: smallSize, iterations: 30_000, metric: messageRate},
		{group: "small", name: "latency, 4 KiB", test: "tag_lat", size: smallSize, iterations: 2000, metric: latency},
		{group: "host", name: "host region to device, 64 MiB", test: "tag_bw", size: largeSize, iterations: 50, hostSender: true,
			gocxFlags: []string{"-z"}, metric: bandwidth},
		{group: "host", name: "host slice to device, 64 MiB", test: "tag_bw", size: largeSize, iterations: 30, hostSender: true, metric: bandwidth},
		{group: batchGroup, name: "get" + batchName, test: "ucp_get", size: smallSize, iterations: 20_000, metric: bandwidth},
		{group: batchGroup, name: "put" + batchName, test: "ucp_put_bw", size: smallSize, iterations: 20_000, metric: bandwidth},
	}...)
	return slices.DeleteFunc(cases, func(c testCase) bool { return !slices.Contains(selected, c.group) })
}

func (c testCase) warmupCount() int { return c.iterations/10 + 1 }
