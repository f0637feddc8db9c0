// Package trace is the command "gocx trace": the kernel's side of one process's
// TCP connections, and its waits for a CPU.
package trace

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/gocx-project/gocx/tools/gocx/internal/help"
	"github.com/gocx-project/gocx/ucs/config"
	"github.com/gocx-project/gocx/ucs/status"
)

const (
	maxDuration      = time.Hour
	exitPollInterval = 50 * time.Millisecond // the interval between checks for the process's exit
	rescanInterval   = time.Second           // the interval between scans for sockets that it has neither connected nor read
)

type options struct {
	pid        int
	duration   time.Duration
	json, help bool
}

// Main runs the command with the arguments that follow its name.
func Main(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	o, flags, err := parseFlags(args)
	if err != nil {
		return fmt.Errorf("%w: %w (see gocx trace -h)", status.ErrInvalid, err)
	}
	if o.help {
		_, err := io.WriteString(stdout, "Usage: gocx trace PID [flags]\n\n"+
			"Watches a process from the kernel: the retransmits, resets and round-trip time of each TCP\n"+
			"connection, and its waits for a CPU. It requires root, or CAP_BPF and CAP_PERFMON.\n\n"+help.Flags(flags))
		return err
	}
	t, err := attach(o.pid)
	if err != nil {
		return err
	}
	defer t.close()
	if !o.json {
		_, _ = fmt.Fprintf(stderr, "Tracing process %d for %v; Ctrl-C stops early.\n", o.pid, o.duration)
	}
	t.run(ctx, o.duration)
	r, err := t.readReport()
	if err != nil {
		return err
	}
	if !o.json {
		_, err = io.WriteString(stdout, r.formatText())
		return err
	}
	encoder := json.NewEncoder(stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

func parseFlags(args []string) (o options, flags *pflag.FlagSet, err error) {
	flags = pflag.NewFlagSet("trace", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.SetOutput(io.Discard)
	duration := flags.StringP("duration", "d", "10s", "the `time` to watch, in seconds or with a unit, up to 1h")
	flags.BoolVar(&o.json, "json", false, "print one JSON object")
	flags.BoolVarP(&o.help, "help", "h", false, "show this help")
	if err := flags.Parse(args); err != nil || o.help {
		return o, flags, err
	}
	if o.duration, err = config.ParseDuration(*duration); err != nil {
		return o, flags, fmt.Errorf("--duration %q: %w", *duration, err)
	}
	if o.duration <= 0 || o.duration > maxDuration {
		return o, flags, fmt.Errorf("--duration is %v, and must be above 0 and at most 1h", o.duration)
	}
	if flags.NArg() != 1 {
		return o, flags, errors.New("expected exactly one process id")
	}
	pid, err := strconv.ParseInt(strings.TrimSpace(flags.Arg(0)), 10, 32)
	if err != nil || pid <= 0 {
		return o, flags, fmt.Errorf("%q is not a process id", flags.Arg(0))
	}
	o.pid = int(pid)
	return o, flags, nil
}

// run returns when duration has elapsed, the process has exited, or ctx is done.
func (t *tracer) run(ctx context.Context, duration time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, duration)
	defer cancel()
	exitPoll, rescan := time.Tick(exitPollInterval), time.Tick(rescanInterval)
	for !t.process.hasExited() {
		select {
		case <-ctx.Done():
			return
		case <-exitPoll:
		case <-rescan:
			_ = t.trackSockets() // it succeeded before, so the process is exiting
		}
	}
}
