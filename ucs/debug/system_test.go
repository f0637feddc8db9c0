//go:build system

package debug_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/debug/internal/monitor"
)

// privilegedCrasher returns one that an ordinary user starts, from a copy that grant has given privileges.
func privilegedCrasher(t *testing.T, grant func(path string) error) *crasher {
	const user = 54321
	p := newCrasher(t, "pure", "nil")
	program, err := os.ReadFile(p.Path)
	must(t, err)
	p.Path = filepath.Join(p.Dir, "privileged")
	must(t, os.WriteFile(p.Path, program, 0o750))
	must(t, os.Chown(p.Path, user, user+1))
	must(t, grant(p.Path))
	must(t, os.Chmod(filepath.Dir(p.Dir), 0o711))
	p.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
	return p
}

func setGroupID(path string) error { return os.Chmod(path, 0o750|os.ModeSetgid) }

func TestSystemSetIDProgramIsRefusedAMonitor(t *testing.T) {
	p := privilegedCrasher(t, setGroupID)
	_ = p.Run()
	if !strings.Contains(p.printed(), "set-group-ID") {
		t.Errorf("it ended with %q, and printed:\n%s", p.ProcessState, p.printed())
	}
}

// That is what a set-id program starts after it has dropped its privileges.
func TestSystemSetIDMonitorDoesNotRunTheApplication(t *testing.T) {
	p := privilegedCrasher(t, setGroupID)
	socket := newClosedSocket(t)
	p.ExtraFiles = []*os.File{socket}
	p.Env = []string{monitor.SocketVariable + "=" + monitor.SocketID(int(socket.Fd()))}
	if out, _ := p.Output(); len(out) > 0 || p.ProcessState.ExitCode() != 1 {
		t.Errorf("it ended with %q, and printed %q", p.ProcessState, out)
	}
}

func TestSystemMonitorDropsFileCapabilities(t *testing.T) {
	p := privilegedCrasher(t, func(path string) error {
		const revision2, effective = 0x02000000, 1
		rights, _ := binary.Append(nil, binary.LittleEndian, [5]uint32{revision2 | effective, 1 << unix.CAP_LEASE, 0, 0, 0})
		return unix.Setxattr(path, "security.capability", rights, 0)
	}).start()
	status := func(pid int) string {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		must(t, err)
		return string(text)
	}
	const none = "CapPrm:\t0000000000000000"
	monitorPID := p.monitor()
	waitUntil(t, "the monitor to take its name", func() bool { return strings.Contains(status(monitorPID), "gocx-monitor") })
	if its, monitors := status(p.Process.Pid), status(monitorPID); strings.Contains(its, none) || !strings.Contains(monitors, none) {
		t.Errorf("the process has:\n%s\nand its monitor:\n%s", its, monitors)
	}
	_, report := p.finish()
	expectReport(t, report, p.prefix("-"), `faulting frame: the application: main.storeThroughNil .*`)
}
