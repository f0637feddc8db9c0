package top

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
)

// expectOutput waits for one output with a line for each pattern, in which a space stands for any number.
func (p target) expectOutput(args []string, patterns ...string) {
	p.t.Helper()
	waitUntil(p.t, func() error {
		out, err := run(p.t, args...)
		for _, pattern := range patterns {
			if !regexp.MustCompile("(?m)"+strings.ReplaceAll(pattern, " ", " +")).MatchString(out) || strings.Contains(out, "\x1b") {
				return errors.Join(err, fmt.Errorf("no line matches %q, or there is a terminal control, in:\n%s", pattern, out))
			}
		}
		return err
	})
}

var stuckRequests = []string{
	`^ [1-9]\S*s receive 0x20 ignoring 0xf 16 a matching message other\\x1b\[2J, pid`,
	`^ [1-9]\S*s send 0x7 8388608 the peer to receive it other`,
	`Unexpected messages \(no matching receive\):\n.*\n 0x7 8388608 main, pid`,
}

func TestHungProcessShowsWaitReasons(t *testing.T) {
	t.Parallel()
	for role, kind := range map[string]string{"default": "default", "blocked": "single owner"} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			p := start(t, newCommand(t, role))
			p.expectOutput([]string{p.pid, "--pending"}, append(stuckRequests, `rank 5, worker main \(`+kind+`\): waiting in a call`, `probe 0x9 - a matching message any`)...)
			p.expectOutput(nil, `^`+p.pid+` 5 \S+ main waiting 1 shm 0 0B 0 0B 3 \S+ 0 0$`)

			must(t, p.Process.Signal(syscall.SIGSTOP))
			p.expectOutput([]string{"--pending", p.pid}, append(stuckRequests, `worker main .*: stopped by a signal`, `sent an RTS of 8388608 bytes with tag 0x7`)...)
		})
	}
}

func TestOwnerThatIsNotPollingIsReported(t *testing.T) {
	t.Parallel()
	p := start(t, newCommand(t, "not polling"))
	p.expectOutput([]string{p.pid, "--pending"}, append(stuckRequests, `worker main \(single owner\): not polling. Its owner is not in a gocx call`)...)
	p.expectOutput(nil, `^`+p.pid+` 5 \S+ main not polling 1 shm`)
	p.expectOutput([]string{p.pid, "--json"}, `"name":"main","state":"away","picture_age_seconds":`)
}

func TestBarrierIsListed(t *testing.T) {
	t.Parallel()
	cmd := newCommand(t, "barrier")
	cmd.Env = append(cmd.Env, "GOCX_NET_DEVICES=lo", "GOCX_JOB_ROOT="+t.TempDir()+"/root")
	p := start(t, cmd)
	p.expectOutput([]string{p.pid, "--pending"}, `^ \S+ barrier - - the other ranks rank 0 \(bootstrap\)`)
}

func TestCallsThatConnectAreListed(t *testing.T) {
	t.Parallel()
	p := start(t, newCommand(t, "connecting"))
	const dial = `dial - - connection handshake 127.0.0.1:\d+$`
	p.expectOutput([]string{p.pid, "--pending"},
		`worker main .*\n(.+\n)* \S+ `+dial, `^ \S+ accept - - incoming connection any, at 127.0.0.1:\d+$`,
		`worker default .*: waiting in a call\n.*\n \S+ `+dial,
		`worker redialer .*\n No request is pending.\n\n.*\n.*dial.*/proc/self/nobody`)
}

func TestBusyProcessShowsItsRatesAndLeavesNothing(t *testing.T) {
	t.Parallel()
	p := start(t, newCommand(t, "busy"))
	p.expectOutput([]string{p.pid}, `worker main .*: active`, `^ shm [1-9]\S* [1-9]\S*B 0 0B [1-9]\S* 0 0 \S+ 0 0 0B \S+B 256 4.19MB other`, `EAGER-CREDIT RTS-CREDIT STREAM-CREDIT PEER$`, `connected .*"shm"`)
	out, err := run(t, p.pid, "--json", "-n", "2", "-d", "10ms")
	must(t, err)
	var got struct{ Processes []process }
	lines := strings.Split(strings.TrimSpace(out), "\n")
	must(t, json.Unmarshal([]byte(lines[len(lines)-1]), &got))
	if total := got.Processes[0].Workers[0].Total; len(lines) != 2 || total.Sent == 0 || total.SentBytes != 100*total.Sent || *got.Processes[0].Rank != 5 {
		t.Errorf("printed:\n%s", out)
	}

	must(t, p.Process.Kill())
	_, _ = p.Process.Wait()
	if _, err := run(t, p.pid); !errors.Is(err, syscall.ESRCH) {
		t.Errorf("after its death: %v", err)
	}
}

func TestUsageErrorsNameTheCause(t *testing.T) {
	for args, expected := range map[string]string{
		"x": "not a process id", "0": "not a process id", "1 2": "one process id", "-n 0": "at least 1", "-d soon": "--interval", "-d 0": "--interval", "--pendin": "unknown flag",
	} {
		if out, err := run(t, strings.Fields(args)...); !errors.Is(err, status.ErrInvalid) || !strings.Contains(err.Error(), expected) || out != "" {
			t.Errorf("%s: got %v and %q", args, err, out)
		}
	}
	if _, err := run(t, strconv.Itoa(os.Getpid())); err == nil || !strings.Contains(err.Error(), "no open gocx worker") {
		t.Errorf("a process without gocx: %v", err)
	}
}

func TestTerminalIsRefreshedUntilInterrupted(t *testing.T) {
	t.Parallel()
	p := start(t, newCommand(t, "default"))
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	defer func() { _ = master.Close() }()
	fd := int(master.Fd())
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	must(t, errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0), unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 6, Col: 200})))
	terminal, err := os.OpenFile(fmt.Sprintf("/dev/pts/%d", number), os.O_WRONLY|unix.O_NOCTTY, 0)
	must(t, err)

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	ended := make(chan error, 1)
	go func() {
		ended <- errors.Join(Main(ctx, []string{p.pid, "-d", "10ms"}, terminal, io.Discard), terminal.Close())
	}()
	text := ""
	for piece := make([]byte, 4096); err == nil; {
		var n int
		n, err = master.Read(piece)
		text += string(piece[:max(n, 0)])
		if strings.Count(text, "\x1b[2J") > 2 {
			interrupt()
		}
	}
	must(t, <-ended)
	if screens := strings.Split(text, "\x1b[2J"); len(screens) < 4 || strings.Count(screens[1], "\n") > 5 || !strings.Contains(screens[1], "more lines") {
		t.Errorf("printed %q", text)
	}
}

func TestNumbersAreScaled(t *testing.T) {
	for n, expected := range map[uint64]string{0: "0", 999: "999", 1000: "1k", 999_499: "999k", 999_500: "1M", 4 << 20: "4.19M", 1<<64 - 1: "18.4E"} {
		if got := formatScaled(n); got != expected {
			t.Errorf("%d: got %q, expected %q", n, got, expected)
		}
	}
}
