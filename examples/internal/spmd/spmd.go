// Package spmd is what the parallel examples share: start-up, an allreduce and a timed loop.
package spmd

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/spf13/pflag"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucp/job"
)

// A Rank is one process of the program. One goroutine uses it, as one thread does an MPI rank.
type Rank struct {
	*job.Job
	summing
}

// A Step is one iteration of a program's loop on one rank. It verifies its own result.
type Step func(ctx context.Context) error

// Main parses the flags, joins the job and repeats the step that setUp returns.
// Rank 0 prints how long a step takes. Any failure ends the process.
func Main(name string, setUp func(context.Context, *Rank) (Step, error)) {
	log.SetFlags(0)
	limit := pflag.Duration("time", 200*time.Millisecond, "about how long to run")
	if pflag.Parse(); pflag.NArg() > 0 {
		log.Fatalf("%s takes only flags, not %q", name, pflag.Arg(0))
	}
	if err := run(context.Background(), name, *limit, setUp); err != nil {
		log.Fatalf("%s: %v", name, err)
	}
}

func run(ctx context.Context, name string, limit time.Duration, setUp func(context.Context, *Rank) (Step, error)) error {
	j, err := job.Join(ctx, job.Config{Worker: ucp.WorkerConfig{SingleOwner: true}})
	if err != nil {
		return err
	}
	r := &Rank{Job: j}
	step, err := setUp(ctx, r)
	if err != nil {
		return err
	}
	steps, seconds, err := r.repeat(ctx, step, limit)
	if err != nil {
		return err
	}
	if err := j.Finish(ctx); err != nil {
		return err
	}
	if j.Rank() == 0 {
		fmt.Printf("%s: %d ranks, %d steps, %.3f us a step, all correct\n", name, j.Size(), steps, 1e6*seconds/float64(steps))
	}
	return nil
}

// repeat runs batches of increasing length until one takes a third of limit, and returns its
// mean time over the ranks. The first batch, which connects, is a warm-up.
func (r *Rank) repeat(ctx context.Context, step Step, limit time.Duration) (steps int, seconds float64, err error) {
	for steps = 1; ; steps *= 2 {
		start := time.Now()
		for range steps {
			if err := step(ctx); err != nil {
				return 0, 0, err
			}
		}
		seconds, err = r.Sum(ctx, time.Since(start).Seconds()/float64(r.Size()))
		if err != nil || steps > 1 && 3*seconds >= limit.Seconds() {
			return steps, seconds, err
		}
	}
}

// WaitAll waits for each request, and returns the first failure.
func WaitAll(ctx context.Context, requests []ucp.Request) error {
	for i := range requests {
		if _, err := requests[i].Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}
