// Package top is the command gocx top, which shows the user's live gocx processes.
package top

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/tools/gocx/internal/help"
	"github.com/gocx-project/gocx/ucs/config"
	"github.com/gocx-project/gocx/ucs/status"
)

const usage = `Usage: gocx top [PID] [flags]

Shows your processes that use gocx, or one's peers, queues and last events. On a
terminal it refreshes until Ctrl-C; otherwise it prints once.

`

type options struct {
	pid           int // 0 for all
	pending, json bool
	count         int // 0 for the default
	interval      time.Duration
}

// parseFlags returns nil once it has printed the help.
func parseFlags(args []string, stdout io.Writer) (*options, error) {
	o := &options{}
	flags := pflag.NewFlagSet("top", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.SetOutput(io.Discard)
	flags.BoolVarP(&o.pending, "pending", "p", false, "list each pending request, its age and what it waits for")
	flags.BoolVar(&o.json, "json", false, "print everything as one line of JSON, once unless --count is given")
	flags.IntVarP(&o.count, "count", "n", 0, "stop after this `number` of screens")
	interval := flags.StringP("interval", "d", "1s", "the `time` between screens, in seconds or with a unit")
	showHelp := flags.BoolP("help", "h", false, "show this help")
	err := flags.Parse(args)
	if err == nil && *showHelp {
		_, err = io.WriteString(stdout, usage+help.Flags(flags))
		return nil, err
	}
	if err == nil {
		err = o.validate(flags, *interval)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w (see gocx help top)", status.ErrInvalid, err)
	}
	return o, nil
}

func (o *options) validate(flags *pflag.FlagSet, interval string) (err error) {
	if o.interval, err = config.ParseDuration(interval); err != nil || o.interval < 10*time.Millisecond {
		return fmt.Errorf("--interval %q: expected a duration of at least 10ms", interval)
	}
	if flags.Changed("count") && o.count < 1 {
		return fmt.Errorf("--count %d: expected at least 1", o.count)
	}
	if flags.NArg() > 1 {
		return fmt.Errorf("unexpected argument %q: expected at most one process id", flags.Arg(1))
	}
	if flags.NArg() == 1 {
		if o.pid, err = strconv.Atoi(strings.TrimSpace(flags.Arg(0))); err != nil || o.pid < 1 {
			return fmt.Errorf("%q is not a process id", flags.Arg(0))
		}
	}
	return nil
}

// Main runs the command.
func Main(ctx context.Context, args []string, stdout, _ io.Writer) error {
	o, err := parseFlags(args, stdout)
	if o == nil {
		return err
	}
	live := !o.json && getWindowSize(stdout) != nil
	if o.count == 0 && live {
		o.count = math.MaxInt
	}
	for {
		processes, err := readProcesses(o.pid)
		if err != nil {
			return err
		}
		if o.json {
			err = json.NewEncoder(stdout).Encode(struct {
				Time      time.Time `json:"time"`
				Processes []process `json:"processes"`
			}{time.Now(), processes})
		} else {
			_, err = io.WriteString(stdout, fitToWindow(render(processes, o), getWindowSize(stdout)))
		}
		o.count--
		if err != nil || o.count <= 0 {
			return err
		}
		select {
		case <-ctx.Done(): // an interrupt is the normal exit
			return nil
		case <-time.After(o.interval):
		}
	}
}

// getWindowSize returns nil unless out is a terminal.
func getWindowSize(out io.Writer) *unix.Winsize {
	if file, ok := out.(*os.File); ok {
		if window, err := unix.IoctlGetWinsize(int(file.Fd()), unix.TIOCGWINSZ); err == nil {
			return window
		}
	}
	return nil
}

// fitToWindow truncates text to one screen of a terminal, and reports how many lines it omits. Long lines wrap.
func fitToWindow(text string, window *unix.Winsize) string {
	if window == nil {
		return text
	}
	const clearScreen = "\x1b[H\x1b[2J"
	shown, rows := 0, 0
	for line := range strings.Lines(text) {
		if window.Row > 0 && window.Col > 0 {
			rows += 1 + max(len(line)-2, 0)/int(window.Col)
			if rows > int(window.Row)-2 {
				return fmt.Sprintf("%s%s(%d more lines: pipe this into less)\n", clearScreen, text[:shown], strings.Count(text[shown:], "\n"))
			}
		}
		shown += len(line)
	}
	return clearScreen + text
}
