package perftest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"testing"
	"time"

	"github.com/gocx-project/gocx/ucs/leaktest"
)

// TestMain lets the test binary act as gocx, so that --pair can start it too.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != "perftest" {
		for _, variable := range os.Environ() {
			if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "UCX_") || strings.HasPrefix(name, "GOCX_") {
				_ = os.Unsetenv(name)
			}
		}
		_ = os.Setenv("GOCX_NET_DEVICES", "lo")
		_ = os.Setenv("GORACE", "atexit_sleep_ms=0")
		leaktest.Main(m)
		return
	}
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt) //nolint:govet // the process ends here
	if err := Main(ctx, os.Args[2:], os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// forever is an iteration count that no test reaches.
const forever = " -w 0 -n 1000000000000"

type process struct {
	*exec.Cmd
	t      *testing.T
	stdout *bufio.Reader
	stderr strings.Builder
}

// prepare takes a command line, whose leading NAME=value words are variables.
func prepare(t *testing.T, line string) *process {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	words, env := strings.Fields(line), os.Environ()
	for len(words) > 0 && strings.Contains(words[0], "=") {
		words, env = words[1:], append(env, words[0])
	}
	p := &process{Cmd: exec.CommandContext(ctx, os.Args[0], append([]string{"perftest"}, words...)...), t: t}
	p.Env, p.Stderr = env, &p.stderr
	return p
}

func start(t *testing.T, line string) *process {
	t.Helper()
	p := prepare(t, line)
	stdout, err := p.StdoutPipe()
	if err == nil {
		err = p.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = p.Wait() })
	p.stdout = bufio.NewReader(stdout)
	return p
}

// startServer returns a server on loopback, and its port.
func startServer(t *testing.T, flags string) (server *process, port string) {
	t.Helper()
	if !strings.Contains(flags, "--bind") {
		flags += " --bind 127.0.0.1"
	}
	server = start(t, flags+" -p 0")
	line := server.waitForLine("Waiting for connection")
	_, port, _ = strings.CutLast(line, ":")
	return server, strings.TrimRight(port, ".\n")
}

// waitForLine returns the next line of output that has the phrase.
func (p *process) waitForLine(phrase string) string {
	p.t.Helper()
	for {
		line, err := p.stdout.ReadString('\n')
		if err != nil {
			_ = p.Wait()
			p.t.Fatalf("%v ended without printing %q: %s", p.Args[1:], phrase, &p.stderr)
		}
		if strings.Contains(line, phrase) {
			return line
		}
	}
}

// waitForExit waits for the process, and for any other that has its standard error.
func (p *process) waitForExit() (stdout, stderr string, code int) {
	rest, _ := io.ReadAll(p.stdout)
	_ = p.Wait()
	return string(rest), p.stderr.String(), p.ProcessState.ExitCode()
}

// expectSuccess allows only progress on standard error, which a loaded machine may cause.
func (p *process) expectSuccess() (stdout string) {
	p.t.Helper()
	stdout, stderr, code := p.waitForExit()
	if code != 0 || strings.Count(stderr, "\n") != strings.Count(stderr, " iterations in ") {
		p.t.Fatalf("%v: exit code %d: %s", p.Args[1:], code, stderr)
	}
	return stdout
}

func (p *process) expectFailure(phrase string) {
	p.t.Helper()
	if _, stderr, code := p.waitForExit(); code != 1 || strings.Count(stderr, "\n") != 1 || !strings.Contains(stderr, phrase) {
		p.t.Errorf("%v: got exit code %d and %q, expected 1 and one line with %q", p.Args[1:], code, stderr, phrase)
	}
}

func (p *process) signal(s os.Signal) {
	p.t.Helper()
	if err := p.Process.Signal(s); err != nil {
		p.t.Fatal(err)
	}
}

// child returns the second process of a pair.
func (p *process) child() (pid int) {
	p.t.Helper()
	entries, err := os.ReadDir("/proc")
	if err != nil {
		p.t.Fatal(err)
	}
	for _, entry := range entries {
		status, _ := os.ReadFile("/proc/" + entry.Name() + "/status")
		if strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", p.Process.Pid)) {
			if _, err := fmt.Sscan(entry.Name(), &pid); err == nil {
				return pid
			}
		}
	}
	p.t.Fatal("the pair has no second process")
	return 0
}
