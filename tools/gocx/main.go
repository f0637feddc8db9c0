// Gocx reports this machine's transports, measures their performance, and inspects running programs.
//
// Run "gocx help" for its commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/gocx-project/gocx/tools/gocx/internal/info"
	"github.com/gocx-project/gocx/tools/gocx/internal/perftest"
	"github.com/gocx-project/gocx/tools/gocx/internal/top"
	"github.com/gocx-project/gocx/tools/gocx/internal/trace"
	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/config"
	"github.com/gocx-project/gocx/ucs/debug"
	"github.com/gocx-project/gocx/ucs/status"
)

const (
	exitFailed      = 1
	exitUsage       = 2 // a bad command, flag or setting
	exitInterrupted = 130
)

type command struct {
	name, summary string
	run           func(ctx context.Context, args []string, stdout, stderr io.Writer) error
}

var commands = []command{
	{"info", "show transports, devices, settings and protocols (ucx_info's flags)", info.Main},
	{"perftest", "measure latency and bandwidth (ucx_perftest's flags)", perftest.Main},
	{"top", "show your running gocx processes: peers, rates, queues and stuck requests", top.Main},
	{"trace", "show a process's retransmits, resets, round trips and waits for a CPU", trace.Main},
	{"version", "print the version", printVersion},
}

func main() {
	enableCrashReports()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	code := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	debug.Disable()
	os.Exit(code)
}

// enableCrashReports turns reports on unless HANDLE_ERRORS is set, in which case ucp.Open applies it.
func enableCrashReports() {
	settings, _ := ucp.Config{}.Settings() // the command reports an invalid setting
	for _, s := range settings {
		if s.Name == "GOCX_HANDLE_ERRORS" && s.Source == config.Default {
			_ = debug.Enable(debug.Options{}) // on failure Go's own traceback is printed
		}
	}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	if len(args) == 0 {
		printUsage(stderr)
		return exitUsage
	}
	name := args[0]
	args = args[1:]
	switch name {
	case "help", "-h", "--help":
		if len(args) == 0 || args[0] == "help" {
			printUsage(stdout)
			return 0
		}
		name = args[0]
		args = []string{"--help"}
	case "-v", "--version":
		name = "version"
	}
	var names []string
	for _, c := range commands {
		if c.name == name {
			return reportError(ctx, stderr, name, c.run(ctx, args, stdout, stderr))
		}
		names = append(names, c.name)
	}
	_, _ = fmt.Fprintf(stderr, "gocx: unknown command %q; the nearest is %q (see gocx help)\n", name, config.ClosestMatch(name, names))
	return exitUsage
}

// reportError prints a command's error as one line, and returns the exit code.
func reportError(ctx context.Context, stderr io.Writer, name string, err error) int {
	if err == nil {
		return 0
	}
	_, _ = fmt.Fprintf(stderr, "gocx %s: %s\n", name, status.Printable(strings.TrimPrefix(err.Error(), "gocx: ")))
	switch {
	case ctx.Err() != nil:
		return exitInterrupted
	case errors.Is(err, status.ErrInvalid), errors.Is(err, status.ErrUnsupported):
		return exitUsage
	}
	return exitFailed
}

func printUsage(out io.Writer) {
	text := "Usage: gocx COMMAND [flags]\n\nCommands:\n"
	for _, c := range commands {
		text += fmt.Sprintf("  %-10s%s\n", c.name, c.summary)
	}
	_, _ = io.WriteString(out, text+`
Examples:
  gocx perftest --pair   latency and bandwidth between two processes on this host
  gocx info -d           the transports that work here, and why the others do not
  gocx top --pending     what each of your gocx processes is waiting for
  gocx help COMMAND      a command's flags
`)
}

func printVersion(_ context.Context, args []string, stdout, _ io.Writer) error {
	if len(args) > 0 && args[0] != "--help" && args[0] != "-h" {
		return fmt.Errorf("%w: %q: this command takes no arguments", status.ErrInvalid, args[0])
	}
	_, err := fmt.Fprintln(stdout, "gocx", info.ReadVersion())
	return err
}
