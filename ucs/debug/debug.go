// Package debug writes crash reports: the signal, the fault address and its
// mapping, the owner of the faulting frame, the backtrace, and each worker's
// latest events, with the host, process and rank on every line.
//
// It installs no signal handler. The runtime's traceback is passed through a monitor process, which adds the rest.
package debug

import (
	"cmp"
	"fmt"
	"os"
	"reflect"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/debug/internal/monitor"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
)

// Options adjusts [Enable]. The zero value works.
type Options struct {
	// Freeze stops the process after its report, for a debugger. After SIGCONT it exits.
	Freeze bool
}

// running is set while reports are on.
var running struct {
	sync.Mutex
	monitor *os.Process
	ended   chan struct{}
}

// Enable turns crash reports on. They go to standard error
// in place of Go's own text; the exit status and core dump do not change.
// A repeated call can only add Freeze.
//
// It starts a child process and a goroutine, which both sleep, and it calls
// [debug.SetTraceback] and [debug.SetCrashOutput]. Call that again afterwards for a raw copy of your own.
func Enable(options Options) error {
	running.Lock()
	defer running.Unlock()
	if running.monitor == nil {
		if err := startMonitor(); err != nil {
			return fmt.Errorf("starting the crash monitor: %w", sys.AnnotateFDLimit(err))
		}
	}
	hook.freeze = hook.freeze || options.Freeze
	return nil
}

// Disable turns reports off, and waits for the monitor to exit. Without it the monitor exits
// after the process, and is left for init to reap, which a container may lack.
func Disable() {
	running.Lock()
	defer running.Unlock()
	if running.monitor == nil {
		return
	}
	overrideWrite = nil
	_ = running.monitor.Kill() // it may have ended already
	_, _ = running.monitor.Wait()
	_ = unix.Close(int(hook.socket))
	_ = debug.SetCrashOutput(nil, debug.CrashOptions{})
	close(running.ended)
	running.monitor = nil
	hook.freeze = false
	hook.disconnected = false
}

func startMonitor() error {
	build, _ := debug.ReadBuildInfo()
	build = cmp.Or(build, &debug.BuildInfo{})
	if !isOwnExecutable(build) {
		return fmt.Errorf("%w: gocx is a library in another program, which would be run again", status.ErrUnsupported)
	}
	if monitor.IsSetID() {
		return fmt.Errorf("%w: the process is set-user-ID or set-group-ID, and a monitor must not have its privileges", status.ErrUnsupported)
	}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { _ = null.Close() }()
	// The copy is discarded. The runtime's write to it tells the stderr hook that the crash is fatal.
	if err := debug.SetCrashOutput(null, debug.CrashOptions{}); err != nil {
		return err
	}
	socket, err := spawnMonitor(null, build)
	if err != nil {
		return err
	}
	// The runtime prints no end marker. Only the start of a second stack shows where the first has ended.
	debug.SetTraceback("all")
	running.ended = make(chan struct{})
	go parkSecondGoroutine(running.ended)
	hook.socket = uintptr(socket)
	overrideWrite = interceptWrite
	return nil
}

func parkSecondGoroutine(ended <-chan struct{}) { <-ended }

// isOwnExecutable reports whether starting /proc/self/exe reaches package monitor before any application.
func isOwnExecutable(build *debug.BuildInfo) bool {
	executable, _ := os.Readlink("/proc/self/exe")
	return monitor.MappedFile(reflect.ValueOf(Enable).Pointer()) == executable &&
		!slices.Contains(build.Settings, debug.BuildSetting{Key: "-buildmode", Value: "c-archive"})
}

// spawnMonitor starts the monitor, and returns the socket whose closing ends it.
func spawnMonitor(null *os.File, build *debug.BuildInfo) (socket int, err error) {
	self, err := os.Open("/proc/self")
	if err != nil {
		return -1, err
	}
	defer func() { _ = self.Close() }()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	monitorEnd := os.NewFile(uintptr(ends[1]), "monitor")
	defer func() { _ = monitorEnd.Close() }()
	// A stopped monitor must not prevent the process from exiting.
	err = unix.SetsockoptTimeval(ends[0], unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 30})
	if err == nil {
		// The first of two variables with one name takes effect. The inherited ones are for the dynamic loader.
		settings := []string{
			monitor.SocketVariable + "=" + monitor.SocketID(ends[1]),
			monitor.PrefixVariable + "=" + formatPrefix(),
			monitor.ModulesVariable + "=" + listDotlessModules(build),
			"GOMAXPROCS=1",
		}
		running.monitor, err = os.StartProcess("/proc/self/exe", []string{monitor.Name}, &os.ProcAttr{
			Env:   append(settings, os.Environ()...),
			Files: []*os.File{null, null, null, monitorEnd, self},
			Sys:   &syscall.SysProcAttr{Setsid: true}, // so that it gets no signals from the terminal
		})
	}
	if err != nil {
		_ = unix.Close(ends[0])
		return -1, err
	}
	return ends[0], nil
}

func formatPrefix() string {
	host, _ := os.Hostname()
	rank := "-"
	if number, known := Rank(); known {
		rank = strconv.Itoa(number)
	}
	return fmt.Sprintf("[%s:%d rank %s]", status.Printable(host), os.Getpid(), rank)
}

func listDotlessModules(build *debug.BuildInfo) string {
	var paths []string
	for _, module := range append(build.Deps, &build.Main) {
		if host, _, inDirectory := strings.Cut(module.Path, "/"); !inDirectory || !strings.Contains(host, ".") {
			paths = append(paths, module.Path)
		}
	}
	return strings.Join(paths, " ")
}

// Launchers nest, so the innermost come first.
var rankVariables = []string{"GOCX_JOB_RANK", "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID", "JOB_COMPLETION_INDEX"}

// Rank returns the number that a launcher has given this process, if any has.
func Rank() (rank int, known bool) {
	for _, name := range rankVariables {
		if rank, err := strconv.Atoi(strings.TrimSpace(os.Getenv(name))); err == nil && rank >= 0 {
			return rank, true
		}
	}
	return 0, false
}
