// Gpubench measures gocx between two processes on one GPU, beside UCX and beside bare CUDA copies in one process.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/pflag"

	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

type benchmark struct {
	gocx, kvcache, ucx string
	memory             string
	rounds             int
	smoke              bool
	cases              []testCase
}

// samples has the measurements of one implementation, by the name of the case.
type samples map[string][]float64

func main() {
	log.SetFlags(0)
	log.SetPrefix("gpubench: ")
	var b benchmark
	pflag.StringVar(&b.gocx, "gocx", "gocx", "the gocx `program`")
	pflag.StringVar(&b.kvcache, "kvcache", "kvcache", "the `program` of examples/kvcache, which runs the batches")
	pflag.StringVar(&b.ucx, "ucx", "", "the `program` ucx_perftest, built with CUDA; without it, UCX is not run")
	pflag.StringVar(&b.memory, "memory", "cuda", "the `type` for both perftests' -m")
	pflag.IntVar(&b.rounds, "rounds", 3, "samples of each implementation, of which the median is shown")
	pflag.BoolVar(&b.smoke, "smoke", false, "only show that each implementation runs, and print no results")
	selected := pflag.StringSlice("only", groups, "the `groups` of cases to run")
	timeout := pflag.Duration("timeout", 2*time.Minute, "the limit for the whole run")
	pflag.Parse()
	if b.rounds < 1 || pflag.NArg() > 0 {
		log.Fatal("it takes no arguments, and --rounds must be at least 1; see --help")
	}
	for _, group := range *selected {
		if !slices.Contains(groups, group) {
			log.Fatalf("--only has %q; the groups are %s", group, strings.Join(groups, ", "))
		}
	}
	b.cases = listCases(*selected)
	if b.smoke {
		b.rounds = 1
		for i := range b.cases {
			b.cases[i].iterations = 2
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), *timeout)
	err := b.run(ctx)
	cancel()
	if err != nil {
		log.Fatal(err)
	}
}

// openFirstGPU hides the other GPUs, since a perftest's client would take the second, and the bare copy stays on one.
func openFirstGPU() (driver.Device, error) {
	first := "0"
	if visible, isSet := os.LookupEnv("CUDA_VISIBLE_DEVICES"); isSet {
		first, _, _ = strings.Cut(visible, ",")
	}
	if err := os.Setenv("CUDA_VISIBLE_DEVICES", first); err != nil {
		return driver.Device{}, err
	}
	if err := driver.Init(); err != nil {
		return driver.Device{}, fmt.Errorf("%w; %s", err, driver.Remedy(err))
	}
	devices, err := driver.Devices()
	if err != nil {
		return driver.Device{}, err
	}
	return devices[0], nil
}

// run alternates the implementations. It prints what was measured even after a failure.
func (b *benchmark) run(ctx context.Context) error {
	device, err := openFirstGPU()
	if err != nil {
		return err
	}
	version, err := driver.Version()
	if err != nil {
		return err
	}
	fmt.Printf("%s, CUDA %s, %s memory, two processes\n\n", device.Name, version, b.memory)

	gocx, ucx, bare := samples{}, samples{}, samples{}
	for round := 0; round < b.rounds && err == nil; round++ {
		err = errors.Join(b.runGocx(ctx, gocx), b.runKVCache(ctx, gocx), runBareCopies(device, b.cases, b.countPieces(), bare))
		if b.ucx == "" {
			continue
		}
		if ucxErr := b.runUCX(ctx, ucx); ucxErr != nil { // it only costs cases their baseline
			log.Print(ucxErr)
			b.ucx = ""
		}
	}
	return errors.Join(err, b.printResults(os.Stdout, gocx, ucx, bare))
}

func (b *benchmark) countPieces() int {
	if b.smoke {
		return 100
	}
	return pieceCount
}

func (b *benchmark) printResults(w io.Writer, gocx, ucx, bare samples) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "\tunit\tgocx\tUCX\tratio\tbare copy\tratio") // Flush reports errors
	for _, c := range b.cases {
		columns := []string{c.name, c.metric.unit, b.formatMedian(gocx[c.name])}
		for _, baseline := range []samples{ucx, bare} {
			columns = append(columns, b.formatMedian(baseline[c.name]), b.formatRatio(gocx[c.name], baseline[c.name]))
		}
		_, _ = fmt.Fprintln(table, strings.Join(columns, "\t"))
	}
	if err := table.Flush(); err != nil || !slices.ContainsFunc(b.cases, isBatch) {
		return err
	}
	_, err := fmt.Fprintf(w, "\nFor batches, UCX repeats ucp_get or ucp_put_bw of one piece with %d in flight, and the bare copy is contiguous.\n", ucxWindow)
	return err
}

func isBatch(c testCase) bool { return c.group == batchGroup }

func (b *benchmark) formatMedian(values []float64) string {
	switch {
	case len(values) == 0:
		return "-"
	case b.smoke:
		return "ran"
	}
	return fmt.Sprintf("%.4g", median(values))
}

func (b *benchmark) formatRatio(values, baseline []float64) string {
	if b.smoke || len(values) == 0 || len(baseline) == 0 {
		return "-"
	}
	return fmt.Sprintf("%.2f", median(values)/median(baseline))
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
