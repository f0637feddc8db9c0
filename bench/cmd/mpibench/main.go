// Mpibench times examples/alltoallv and examples/halo against the same programs in C on
// Open MPI with UCX, and prints a Markdown table. bench/README.md has the method.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/gocx-project/gocx/bench/internal/cpus"
)

// A workload is a program and the flag that sizes it.
type workload struct{ name, program, flag, value string }

var workloads = []workload{
	{"alltoallv, parts to 256 B", "alltoallv", "--words", "32"},
	{"alltoallv, parts to 16 KiB", "alltoallv", "--words", "2048"},
	{"halo, 32 by 32 cells", "halo", "--tile", "32"},
}

// A scale is a rank count, and the fraction of the total time that each workload gets at it.
type scale struct {
	ranks        int
	timeFraction float64
	duration     time.Duration // of one run
}

var scales = []scale{
	{2, 0.06, 100 * time.Millisecond},
	{8, 0.08, 150 * time.Millisecond},
	{64, 0, 400 * time.Millisecond},
}

// A sample is the microseconds a step of two runs, one right after the other.
type sample struct{ mpi, gocx float64 }

func (s sample) ratio() float64 { return s.mpi / s.gocx }

func main() {
	log.SetFlags(0)
	mpirun := pflag.String("mpirun", "mpirun", "Open MPI's launcher")
	limit := pflag.Duration("time", 55*time.Second, "the most time to take; cells not measured by then have 0 pairs")
	rankCounts := pflag.IntSlice("ranks", []int{2, 8, 64}, "which of these to run")
	pflag.Parse()
	for _, ranks := range *rankCounts {
		if !slices.ContainsFunc(scales, func(s scale) bool { return s.ranks == ranks }) {
			log.Fatalf("mpibench: --ranks takes 2, 8 and 64, not %d", ranks)
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *mpirun, *limit, *rankCounts)
	stop()
	if err != nil {
		log.Fatal("mpibench: ", err)
	}
}

func run(ctx context.Context, mpirun string, limit time.Duration, rankCounts []int) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	self, err := os.Executable()
	if err != nil {
		return err
	}
	l := launcher{mpirun: mpirun, programs: filepath.Dir(self)}
	if l.cpus, err = cpus.Pair(false); err != nil {
		return err
	}
	versions, err := l.checkUCX(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("## alltoallv and halo against MPI\n\nMicroseconds a step on 2 CPUs, against %s. Ratio is MPI's time over gocx's, in the median pair of runs.\n\n", versions)
	fmt.Print("| Workload | Ranks | MPI | gocx | Ratio | Range | Pairs |\n|---|--:|--:|--:|--:|--:|--:|\n")
	for _, s := range scales {
		if !slices.Contains(rankCounts, s.ranks) {
			continue
		}
		for _, w := range workloads {
			samples, err := l.measure(ctx, w, s, time.Duration(s.timeFraction*float64(limit)))
			if err != nil && ctx.Err() == nil {
				return err
			}
			fmt.Println(formatRow(w, s, samples))
		}
	}
	return nil
}

// measure takes one sample, and more while budget lasts. The two sides alternate in going first.
func (l launcher) measure(ctx context.Context, w workload, s scale, budget time.Duration) (samples []sample, err error) {
	for start := time.Now(); len(samples) == 0 || time.Since(start) < budget; {
		var next sample
		for step := range 2 {
			if (step+len(samples))%2 == 0 {
				next.mpi, err = l.measureStep(ctx, w, s, mpiSuffix)
			} else {
				next.gocx, err = l.measureStep(ctx, w, s, "")
			}
			if err != nil {
				return samples, err
			}
		}
		samples = append(samples, next)
	}
	return samples, nil
}

// formatRow reports the median sample, or of two the one with the lower ratio.
func formatRow(w workload, s scale, samples []sample) string {
	cells := []string{w.name, fmt.Sprint(s.ranks), "-", "-", "-", "-", "0"}
	if len(samples) > 0 {
		slices.SortFunc(samples, func(a, b sample) int { return cmp.Compare(a.ratio(), b.ratio()) })
		middle := samples[(len(samples)-1)/2]
		cells = append(cells[:2], fmt.Sprintf("%.2f", middle.mpi), fmt.Sprintf("%.2f", middle.gocx), fmt.Sprintf("%.2f", middle.ratio()),
			fmt.Sprintf("%.2f to %.2f", samples[0].ratio(), samples[len(samples)-1].ratio()), fmt.Sprint(len(samples)))
	}
	return "| " + strings.Join(cells, " | ") + " |"
}
