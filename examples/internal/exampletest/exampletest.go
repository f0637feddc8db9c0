// Package exampletest runs an example as a real process. The test binary is the
// program, so nothing more is built, and the race detector covers it.
package exampletest

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gocx-project/gocx/ucs/leaktest"
)

const (
	asProgram = "AS_GOCX_EXAMPLE"
	timeout   = 2 * time.Minute
)

// Main is an example's TestMain. It runs main in a process that [Command] describes, and in that one's children.
func Main(m *testing.M, main func()) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	leaktest.Main(m)
}

// Command returns the example as a command that ends with the test. It uses only
// loopback, and only the given settings, which are separated by spaces.
func Command(t *testing.T, settings string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "/proc/self/exe", args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "GOCX_") || strings.HasPrefix(v, "UCX_") })
	cmd.Env = append(cmd.Env, asProgram+"=1", "GOCX_NET_DEVICES=lo", "GORACE=atexit_sleep_ms=0")
	cmd.Env = append(cmd.Env, strings.Fields(settings)...)
	cmd.WaitDelay = timeout
	return cmd
}

// Output runs a command that must succeed, and returns all that it printed.
func Output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v:\n%s", cmd.Args[1:], err, output)
	}
	return string(output)
}

// Fails runs a command that must fail with one line, which contains cause.
func Fails(t *testing.T, cmd *exec.Cmd, cause string) {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err == nil || strings.Count(string(output), "\n") != 1 || !strings.Contains(string(output), cause) {
		t.Errorf("%v: got %v and %q, want a failure and one line with %q", cmd.Args[1:], err, output, cause)
	}
}

// Serve starts a command whose first line is "listening on ADDRESS". The
// function waits for it to succeed, and returns the rest of what it printed.
func Serve(t *testing.T, cmd *exec.Cmd) (address string, rest func() string) {
	t.Helper()
	pipe, err := cmd.StdoutPipe()
	if cmd.Stderr = cmd.Stdout; err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	output := bufio.NewReader(pipe)
	first, _ := output.ReadString('\n')
	address, listening := strings.CutPrefix(strings.TrimSpace(first), "listening on ")
	if !listening {
		t.Fatalf("the server began with %q", first)
	}
	return address, func() string {
		t.Helper()
		var said strings.Builder
		_, readErr := output.WriteTo(&said)
		if err := cmd.Wait(); err != nil || readErr != nil {
			t.Fatalf("the server ended with %v, and reading its output with %v:\n%s", err, readErr, &said)
		}
		return said.String()
	}
}
