package debug_test

import (
	"os"
	"syscall"
	"testing"

	"github.com/gocx-project/gocx/ucs/debug/internal/monitor"
)

// newClosedSocket returns a socket whose peer has closed, as a monitor's is after the application's exit.
func newClosedSocket(t *testing.T) *os.File {
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_SEQPACKET|syscall.SOCK_CLOEXEC, 0)
	must(t, err)
	must(t, syscall.Close(ends[0]))
	socket := os.NewFile(uintptr(ends[1]), "socket")
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func TestOnlyTheMonitorSocketMakesAMonitor(t *testing.T) {
	socket := newClosedSocket(t)
	variable := monitor.SocketVariable + "=" + monitor.SocketID(int(socket.Fd()))
	for _, c := range []struct {
		name           string
		descriptor3    *os.File
		hasMonitorName bool
		expectedOutput string // "ready" if the application runs
		expectedCode   int
	}{
		{name: "variable only", expectedOutput: "ready\n"},
		{name: "another socket", descriptor3: newClosedSocket(t), expectedOutput: "ready\n"},
		{name: "monitor of an exited application", descriptor3: socket, hasMonitorName: true},
		{name: "monitor without its socket", hasMonitorName: true, expectedCode: 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := newCrasher(t, "pure", "exit", variable, "REPORTS=")
			p.ExtraFiles = []*os.File{c.descriptor3}
			if c.hasMonitorName {
				p.Args[0] = monitor.Name
			}
			output, _ := p.Output()
			if code := p.ProcessState.ExitCode(); string(output) != c.expectedOutput || code != c.expectedCode {
				t.Errorf("got output %q and exit code %d, expected %q and %d", output, code, c.expectedOutput, c.expectedCode)
			}
		})
	}
}

func TestInheritedMonitorVariableDoesNotDisableReports(t *testing.T) {
	p := newCrasher(t, "pure", "nil", monitor.SocketVariable+"=1").start()
	_, report := p.finish()
	expectReport(t, report, p.prefix("-"), events...)
}
