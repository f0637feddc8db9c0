package e2e

import (
	"encoding/json"
	"errors"
	"flag"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/leaktest"
)

const peerVariable = "GOCX_TEST_PEER"

func TestMain(m *testing.M) {
	if os.Getenv(peerVariable) != "" {
		unix.CloseOnExec(3)
		if err := serveCommands(os.Stdin, os.NewFile(3, "replies")); err != nil {
			log.Fatal(err)
		}
		return
	}
	// The parallel tests mostly wait, so their number need not follow the cores.
	if err := flag.Set("test.parallel", "16"); err != nil {
		log.Fatal(err)
	}
	leaktest.Main(m)
}

// A peer is a process that runs commands. The end of its test kills it.
type peer struct {
	t              *testing.T
	cmd            *exec.Cmd
	timeout        time.Duration // for each command
	calls          *json.Encoder
	replies        *json.Decoder
	replyPipe      *os.File
	output         string // a path
	pendingReplies int    // replies that are outstanding
	stopped        bool
	consumedOutput int // bytes of output that the test has taken
}

// An option adjusts a peer before it starts.
type option func(*peer)

func withEnv(variables ...string) option {
	return func(p *peer) { p.cmd.Env = append(p.cmd.Env, variables...) }
}

// withWrapper starts the peer through a program that executes its arguments, such as taskset.
func withWrapper(program string, args ...string) option {
	return func(p *peer) {
		self, err := os.Executable()
		requireNoError(p.t, err)
		p.cmd.Path, err = exec.LookPath(program)
		requireNoError(p.t, err)
		p.cmd.Args = slices.Concat([]string{program}, args, []string{self})
	}
}

// spawn starts a peer that has not opened ucp, with none of the user's settings.
func spawn(t *testing.T, options ...option) *peer {
	t.Helper()
	p := &peer{t: t, cmd: exec.Command("/proc/self/exe"), timeout: time.Minute, output: filepath.Join(t.TempDir(), "output")}
	calls, err := p.cmd.StdinPipe()
	requireNoError(t, err)
	replies, theirReplies, err := os.Pipe()
	requireNoError(t, err)
	output, err := os.Create(p.output)
	requireNoError(t, err)
	p.calls, p.replies, p.replyPipe = json.NewEncoder(calls), json.NewDecoder(replies), replies
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.ExtraFiles = output, output, []*os.File{theirReplies}
	p.cmd.Env = []string{peerVariable + "=1", "PATH=" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0"}
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL} // a stopped peer cannot see its pipe close
	for _, apply := range options {
		apply(p)
	}
	requireNoError(t, errors.Join(p.cmd.Start(), theirReplies.Close(), output.Close()))
	t.Cleanup(func() {
		p.kill()
		requireNoError(t, replies.Close())
		p.assertNoOutput()
	})
	return p
}

func (p *peer) assertNoOutput() {
	if text := p.takeOutput(); text != "" {
		p.t.Errorf("process %d printed:\n%s", p.pid(), text)
	}
}

func (p *peer) pid() int { return p.cmd.Process.Pid }

// takeOutput returns what the peer has printed since the last call, which then does not fail the test.
func (p *peer) takeOutput() string {
	all, err := os.ReadFile(p.output)
	requireNoError(p.t, err)
	text := string(all[p.consumedOutput:])
	p.consumedOutput = len(all)
	return text
}

// kill returns when the process is gone, which it may have been already.
func (p *peer) kill() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

// dumpStacks ends the process, leaving its goroutines in its output.
func (p *peer) dumpStacks() {
	_ = p.cmd.Process.Signal(unix.SIGQUIT)
	_ = p.cmd.Process.Signal(unix.SIGCONT)
	_ = p.cmd.Wait()
}

// stop returns when every thread of the process has stopped.
func (p *peer) stop() {
	p.t.Helper()
	requireNoError(p.t, p.cmd.Process.Signal(unix.SIGSTOP))
	p.stopped = true
	err := error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, p.pid(), new(unix.Siginfo), unix.WSTOPPED, nil)
	}
	requireNoError(p.t, err)
}

func (p *peer) resume() {
	p.t.Helper()
	requireNoError(p.t, p.cmd.Process.Signal(unix.SIGCONT))
	p.stopped = false
}

// waitUntil repeats check until it returns nil.
func waitUntil(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(15 * time.Second)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(time.Millisecond)
	}
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func requireEqual[T any](t *testing.T, what string, expected, got T) {
	t.Helper()
	if diff := cmp.Diff(expected, got); diff != "" {
		t.Fatalf("%s (-expected +got):\n%s", what, diff)
	}
}

// requireErrorIs accepts any of the kinds. A nil one stands for success.
func requireErrorIs(t *testing.T, what string, err error, kinds ...error) {
	t.Helper()
	if !slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) }) {
		t.Fatalf("%s: got %v, expected one of %v", what, err, kinds)
	}
}

func requireContains(t *testing.T, text, substring string) {
	t.Helper()
	if !strings.Contains(text, substring) {
		t.Fatalf("%q is not in:\n%s", substring, text)
	}
}

func requireWithin(t *testing.T, what string, since time.Time, limit time.Duration) {
	t.Helper()
	if took := time.Since(since); took > limit {
		t.Fatalf("%s took %v, expected at most %v", what, took, limit)
	}
}
