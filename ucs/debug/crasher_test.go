package debug_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gocx-project/gocx/ucs/leaktest"
)

const testTimeout = time.Minute

// builds holds testdata/crasher as "pure" Go, and with C code as "foreign".
var builds string

func TestMain(m *testing.M) {
	var err error
	if builds, err = os.MkdirTemp("", "gocx-crash"); err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(builds) }()
	leaktest.Main(m)
}

var buildOnce = sync.OnceValue(func() error {
	if err := exec.Command(os.Args[0], "-test.run=^$").Run(); errors.Is(err, syscall.ENOEXEC) {
		return err
	}
	root, err := filepath.Abs("../..")
	if err != nil {
		return err
	}
	early, workspace := filepath.Join(builds, "aaa"), filepath.Join(builds, "go.work")
	run := func(words ...string) error {
		cmd := exec.Command(words[0], words[1:]...)
		cmd.Env = append(os.Environ(), "GOWORK="+workspace, "GOFLAGS=-buildvcs=false")
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%v: %w\n%s", words, err, out)
		}
		return nil
	}
	return errors.Join(
		os.CopyFS(early, os.DirFS("testdata/aaa")),
		os.WriteFile(filepath.Join(early, "go.mod"), []byte("module aaa\ngo 1.27\n"), 0o600),
		run("go", "work", "init", root, early),
		// With the C resolver of package net linked in, Go would detect no deadlock.
		run("go", "build", "-ldflags=-w", "-tags=netgo", "-o", builds+"/pure", "./testdata/crasher"),
		run("cc", "-shared", "-fPIC", "-s", "-o", builds+"/libfault.so", "testdata/fault.c"),
		run("env", "LIBRARY_PATH="+builds, "go", "build", "-ldflags=-w", "-tags=foreign", "-o", builds+"/foreign", "./testdata/crasher"),
	)
})

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A crasher is a child process that dies when its input is closed.
type crasher struct {
	*exec.Cmd
	t     *testing.T
	input io.Closer
}

// newCrasher returns one with reports on, whose standard error is a file: unlike
// with a pipe, nothing then waits for a writer that comes late.
func newCrasher(t *testing.T, build, scenario string, variables ...string) *crasher {
	t.Helper()
	err := buildOnce()
	if errors.Is(err, syscall.ENOEXEC) {
		t.Skip("an emulated test cannot start a program")
	}
	must(t, err)
	ctx, stop := context.WithTimeout(t.Context(), testTimeout)
	c := &crasher{Cmd: exec.CommandContext(ctx, filepath.Join(builds, build), scenario), t: t}
	c.Dir, c.Env = t.TempDir(), append([]string{"REPORTS=on", "LD_LIBRARY_PATH=" + builds}, variables...)
	log, err := os.Create(filepath.Join(c.Dir, "stderr"))
	must(t, err)
	c.Stderr = log
	t.Cleanup(func() {
		stop()
		_, _ = c.Wait(), log.Close()
	})
	return c
}

func (c *crasher) start() *crasher {
	c.t.Helper()
	output, err := c.StdoutPipe()
	must(c.t, err)
	c.input, err = c.StdinPipe()
	must(c.t, errors.Join(err, c.Start()))
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		c.t.Fatalf("%v: %s", err, c.printed())
	}
	return c
}

// finish returns how the process ended, and what it had printed by then.
func (c *crasher) finish() (status, printed string) {
	_, _ = c.input.Close(), c.Wait()
	return c.ProcessState.String(), c.printed()
}

func (c *crasher) printed() string {
	text, err := os.ReadFile(filepath.Join(c.Dir, "stderr"))
	must(c.t, err)
	return string(text)
}

func (c *crasher) prefix(rank string) string {
	host, err := os.Hostname()
	must(c.t, err)
	return fmt.Sprintf("[%s:%d rank %s] ", host, c.Process.Pid, rank)
}

// monitor returns the id of the process's only child.
func (c *crasher) monitor() int {
	paths, err := filepath.Glob("/proc/[0-9]*")
	must(c.t, err)
	for _, path := range paths {
		pid, _ := strconv.Atoi(filepath.Base(path))
		if _, parent := processState(pid); parent == c.Process.Pid {
			return pid
		}
	}
	c.t.Fatal("no monitor")
	return 0
}

// processState gives a process that is gone as a zombie.
func processState(pid int) (state string, parent int) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	_, fields, _ := strings.CutLast(string(stat), ")")
	if _, err := fmt.Sscan(fields, &state, &parent); err != nil {
		return "Z", 0
	}
	return state, parent
}

func waitUntil(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

func awaitState(t *testing.T, pid int, expected string) {
	t.Helper()
	waitUntil(t, "state "+expected, func() bool {
		state, _ := processState(pid)
		return state == expected
	})
}

// expectReport checks that each line has the prefix, and that each pattern matches a whole line's rest.
func expectReport(t *testing.T, report, prefix string, patterns ...string) {
	t.Helper()
	for line := range strings.Lines(report) {
		if !strings.HasPrefix(line, prefix) || !strings.HasSuffix(line, "\n") || len(line) > 4096 {
			t.Fatalf("the line %q is not whole, or lacks %q, in:\n%.4000s", line, prefix, report)
		}
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)^" + regexp.QuoteMeta(prefix) + pattern + "$").MatchString(report) {
			t.Errorf("no line matches %q in:\n%s", pattern, report)
		}
	}
}
