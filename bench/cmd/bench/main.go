// Command bench runs the same workloads on gocx, UCX, libfabric and plain C, or on two builds of gocx, and prints
// the comparison in Markdown. The side programs and plot must be in its own directory, where the Makefile builds them.
package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/pflag"
)

// Without --time, each cell has timePerCell, up to a total of maxRunTime.
const (
	timePerCell = 3 * time.Second
	maxRunTime  = 7*time.Minute + 15*time.Second
)

var (
	pattern      = pflag.StringP("cells", "c", "", "only the cells whose names match this `regexp`, such as shm/bw/4096$")
	gridOnly     = pflag.Bool("grid", false, "only the cells of the grid")
	baselinePath = pflag.String("baseline", "", "compare gocx with the gocxside `binary` of another build, instead of with the other libraries")
	budget       = pflag.DurationP("time", "t", 0, "time for the whole run (default "+timePerCell.String()+" a cell, at most "+maxRunTime.String()+")")
	sampleTime   = pflag.Duration("sample", 15*time.Millisecond, "target duration of one sample")
	seed         = pflag.Uint64("seed", 0, "seed of the random sizes and alignments (default: a new one)")
	list         = pflag.BoolP("list", "l", false, "print the names of the cells, and run nothing")
	verbose      = pflag.BoolP("verbose", "v", false, "print every sample on standard error")
	noNamespace  = pflag.Bool("no-namespace", false, "stay on loopback by NET_DEVICES=lo, not in a network namespace")
	out          = pflag.StringP("out", "o", "", "`directory` for the samples, the report and the plots (default: runs/TIME beside this program)")
	docs         = pflag.String("docs", "", "write the report and the plots into this `directory` too")
	load         = pflag.String("load", "", "report on the samples in this `file`, and run nothing")
	against      = pflag.String("against", "", "end with a comparison to the samples in this `file`")
)

func main() {
	pflag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	var child *exec.ExitError
	switch {
	case errors.Is(err, errNoLoopback):
		os.Exit(exitNoLoopback)
	case errors.As(err, &child) && child.Exited():
		os.Exit(child.ExitCode()) // the child has printed the error
	case err != nil:
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// A job is the parsed command line.
type job struct {
	directory  string // of the programs
	isSelected func(cell) bool
	cells      []cell
	record     *record
	earlier    *record // or nil
}

func run(ctx context.Context) error {
	j, err := parseJob()
	switch {
	case err != nil:
		return err
	case *list:
		for _, c := range j.cells {
			fmt.Println(c)
		}
		return nil
	case *load != "":
		return j.printReport()
	case insideNamespace():
		if err := enableLoopback(); err != nil {
			return err
		}
	case !*noNamespace:
		ran, err := rerunInNamespace(ctx, j.record.Seed)
		if ran {
			return err
		}
		fmt.Fprintf(os.Stderr, "bench: no network namespace (%v): using NET_DEVICES=lo\n", err)
	}
	return j.measure(ctx)
}

func parseJob() (j job, err error) {
	if pflag.NArg() > 0 {
		return j, fmt.Errorf("unexpected argument %q: choose cells with --cells", pflag.Arg(0))
	}
	if *budget < 0 || *sampleTime <= 0 {
		return j, errors.New("--time and --sample must be positive")
	}
	filter, err := regexp.Compile(*pattern)
	if err != nil {
		return j, fmt.Errorf("--cells: %w", err)
	}
	self, err := os.Executable()
	if err != nil {
		return j, err
	}
	if !pflag.CommandLine.Changed("seed") {
		*seed = rand.Uint64N(1_000_000)
	}
	j = job{directory: filepath.Dir(self), record: &record{Seed: *seed, Series: map[string]*series{}}}
	if *baselinePath != "" {
		if *baselinePath, err = exec.LookPath(*baselinePath); err != nil {
			return j, fmt.Errorf("--baseline: %w", err)
		}
		j.record.AgainstBaseline = true
	}
	if *load != "" {
		if j.record, err = loadRecord(*load); err != nil {
			return j, err
		}
	}
	if *against != "" {
		if j.earlier, err = loadRecord(*against); err != nil {
			return j, err
		}
	}
	j.isSelected = func(c cell) bool { return filter.MatchString(c.String()) && (c.inGrid() || !*gridOnly) }
	j.cells = slices.DeleteFunc(allCells(j.record.Seed), func(c cell) bool { return !j.isSelected(c) })
	if len(j.cells) == 0 {
		return j, fmt.Errorf("no cell matches %q: --list names them", *pattern)
	}
	return j, nil
}

// measure reports its results even if the run is interrupted or some implementations fail.
func (j job) measure(ctx context.Context) error {
	sides := &programs{directory: j.directory, baselinePath: *baselinePath, loopbackOnly: !insideNamespace(), servers: map[string]*server{}}
	defer sides.close()
	probe, pair, err := newProbe()
	if err != nil {
		return err
	}
	if j.record.Environment, err = describeEnvironment(sides, pair); err != nil {
		return err
	}
	if *budget == 0 {
		*budget = min(time.Duration(len(j.cells))*timePerCell, maxRunTime)
	}
	if *out == "" {
		*out = filepath.Join(j.directory, "runs", time.Now().Format("20060102-150405"))
	}
	if err := os.MkdirAll(*out, 0o777); err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "bench: %d cells, seed %d\n", len(j.cells), j.record.Seed)
	s := sampler{runner: sides, probe: probe, sampleTime: *sampleTime, log: os.Stderr, verbose: *verbose}
	err = s.run(ctx, j.record.attachSeries(j.cells...), *budget)
	samples := filepath.Join(*out, samplesFile)
	err = errors.Join(err, j.record.save(samples), j.printReport())
	fmt.Fprintf(os.Stderr, "bench: the samples are in %s, beside %s and %s/\n", samples, reportFile, plotDirectory)
	return err
}

// printReport prints the summary last, so that it stays visible in a terminal.
func (j job) printReport() (err error) {
	r := newReport(j.record, j.isSelected)
	fmt.Print(r.formatIntroduction(), r.formatCells(), r.formatLosses(), r.formatBaseline(), r.formatSummary(), r.formatFailures())
	if j.earlier != nil {
		fmt.Print(r.formatChanges(newReport(j.earlier, j.isSelected)))
	}
	for _, directory := range []string{*out, *docs} {
		if directory != "" {
			err = errors.Join(err, r.publish(directory, filepath.Join(j.directory, "plot")))
		}
	}
	if r.formatFailures() != "" {
		err = errors.Join(err, errors.New("some implementations failed: see Failures"))
	}
	return err
}
