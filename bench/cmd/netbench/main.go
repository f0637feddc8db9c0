// Command netbench compares ucpnet with a Unix socket between two processes, bare
// and under gRPC, and prints a Markdown table.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// A cell is one benchmark case.
type cell struct {
	name, title string
	grpc        bool
	callers     int
	size        int
	oneWay      bool
}

var cells = []cell{
	{name: "lat", title: "Latency, 8 B", size: 8},
	{name: "bw64k", title: "Bandwidth, writes of 64 KiB", size: 64 << 10, oneWay: true},
	{name: "bw1m", title: "Bandwidth, writes of 1 MiB", size: 1 << 20, oneWay: true},
	{name: "grpc1", title: "gRPC, 64 B, 1 caller", grpc: true, callers: 1, size: 64},
	{name: "grpc64", title: "gRPC, 64 B, 64 callers", grpc: true, callers: 64, size: 64},
}

// format shows a rate of round trips, writes or calls in the cell's unit.
func (c cell) format(rate float64) string {
	switch {
	case c.grpc:
		return fmt.Sprintf("%.0f calls/s", rate)
	case c.oneWay:
		return fmt.Sprintf("%.1f GB/s", rate*float64(c.size)/1e9)
	}
	return fmt.Sprintf("%.2f µs", 1e6/rate/2)
}

func findCell(name string) (cell, error) {
	name = strings.ToLower(strings.TrimSpace(name))
	if i := slices.IndexFunc(cells, func(c cell) bool { return c.name == name }); i >= 0 {
		return cells[i], nil
	}
	return cell{}, fmt.Errorf("no cell is called %q; there are %s", name, strings.Join(cellNames(), ", "))
}

func cellNames() (names []string) {
	for _, c := range cells {
		names = append(names, c.name)
	}
	return names
}

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "netbench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	if role := os.Getenv(serverVariable); role != "" {
		return serve(role)
	}
	flags := pflag.NewFlagSet("netbench", pflag.ContinueOnError)
	names := flags.StringSlice("cells", cellNames(), "the cells to run")
	rounds := flags.Int("rounds", 7, "samples of each implementation in each cell")
	duration := flags.Duration("sample", 400*time.Millisecond, "the duration of a sample")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if *rounds < 1 || *duration <= 0 || flags.NArg() > 0 {
		return errors.New("--rounds and --sample must be positive, and there are no other arguments")
	}
	var selected []cell
	for _, name := range *names {
		c, err := findCell(name)
		if err != nil {
			return err
		}
		selected = append(selected, c)
	}
	_, err := fmt.Fprintf(out, "## ucpnet against a Unix socket\n\nTwo unpinned processes on %d CPUs; medians of %d alternating samples of %v.\n\n"+
		"| Workload | Unix socket | ucpnet | Ratio | Range |\n|---|--:|--:|--:|--:|\n", runtime.NumCPU(), *rounds, *duration)
	for _, c := range selected {
		if err == nil {
			err = compare(ctx, c, *rounds, *duration, out)
		}
	}
	return err
}

// compare prints a cell's row. The ratio is the median over pairs of consecutive samples, which saw the same machine.
func compare(ctx context.Context, c cell, rounds int, duration time.Duration, out io.Writer) error {
	var rates [len(implementations)][]float64
	var ratios []float64
	for round := range rounds {
		for step := range implementations {
			index := (step + round) % len(implementations)
			rate, err := takeSample(ctx, c, index, duration)
			if err != nil {
				return fmt.Errorf("%s on %s: %w", c.name, implementations[index].name, err)
			}
			rates[index] = append(rates[index], rate)
		}
		ratios = append(ratios, rates[1][round]/rates[0][round])
	}
	_, err := fmt.Fprintf(out, "| %s | %s | %s | %.2f | %.2f to %.2f |\n", c.title,
		c.format(median(rates[0])), c.format(median(rates[1])), median(ratios), slices.Min(ratios), slices.Max(ratios))
	return err
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
