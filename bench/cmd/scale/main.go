// Command scale measures what many endpoints cost one worker, and prints Markdown tables.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/pflag"

	"github.com/gocx-project/gocx/ucs/config"
)

type options struct {
	endpoints, rounds int
	sample, idle      time.Duration
}

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "scale:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	if os.Getenv(nodeVariable) != "" {
		return serveParent()
	}
	var o options
	flags := pflag.NewFlagSet("scale", pflag.ContinueOnError)
	transports := flags.StringSlice("transports", []string{"shm", "tcp"}, "the transports to measure")
	flags.IntVar(&o.endpoints, "endpoints", 1000, "idle endpoints on the worker")
	flags.IntVar(&o.rounds, "rounds", 31, "samples with and without them")
	flags.DurationVar(&o.sample, "sample", 15*time.Millisecond, "the length of a sample")
	flags.DurationVar(&o.idle, "idle", 3500*time.Millisecond, "how long endpoints are idle before their memory is counted")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if o.endpoints < 4 || o.rounds < 1 || o.sample <= 0 || o.idle <= 0 || flags.NArg() > 0 {
		return errors.New("--endpoints must be 4 or more, --rounds, --sample and --idle must be positive, and there are no other arguments")
	}
	for i, name := range *transports {
		var err error
		if (*transports)[i], err = config.ParseChoice(name, "shm", "tcp"); err != nil {
			return fmt.Errorf("--transports: %w", err)
		}
	}
	var results []*result
	for _, transport := range *transports {
		for _, singleOwner := range []bool{false, true} {
			s := setup{transport, singleOwner}
			r, err := measure(ctx, s, o)
			if err != nil {
				return fmt.Errorf("%v: %w", s, err)
			}
			results = append(results, r)
		}
	}
	_, err := io.WriteString(out, formatReport(results, o))
	return err
}
