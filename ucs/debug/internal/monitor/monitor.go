// Package monitor is the process that composes a crash report. It is the
// application's executable, started again and taken over by this package's initialiser.
//
// Go initialises the first package, by import path, whose imports are ready. So
// this one runs before os does, and with that before whatever imports os, for as
// long as it needs only what os needs itself: not strings, fmt or debug/elf.
// TestMonitorRunsNothingOfTheApplication holds it to that.
package monitor

import (
	"strconv"
	"syscall"
	"unsafe"

	"github.com/gocx-project/gocx/ucs/debug/internal/bare"
)

// Name is the monitor's argv[0] and process name.
const Name = "gocx-monitor"

// The monitor's environment.
const (
	// SocketVariable holds the [SocketID] of the monitor's socket. A process is a monitor only if it
	// has that socket, so a variable that was merely inherited or exported has no effect.
	SocketVariable = "_GOCX_MONITOR"
	// PrefixVariable holds the prefix of each line.
	PrefixVariable = "_GOCX_MONITOR_PREFIX"
	// ModulesVariable lists, with spaces, the modules whose paths look like the standard library's.
	ModulesVariable = "_GOCX_MONITOR_MODULES"
)

// The monitor's descriptors, after /dev/null for the standard three.
const (
	socket  = 3
	process = "/proc/self/fd/4" // the application's directory in /proc
)

// Each packet on the socket is one of these bytes followed by text. The application sends a
// line of the runtime's output, and prints the replies until Done or Stop.
const (
	Alive    = iota // the runtime has not confirmed a crash
	Dying           // the runtime has confirmed a crash
	Freezing        // as Dying, and the process requests a stop for a debugger

	Print // a whole line
	Done
	Stop // Done, and wait for a debugger now
)

// MaxLine is the maximum length of an atomic write to a pipe (PIPE_BUF).
const MaxLine = 4096

// SocketID returns the inode number of a socket as text, or "" if fd is not a socket.
// Unlike the peer's process id, it can still be checked after the application has exited.
func SocketID(fd int) string {
	var stat syscall.Stat_t
	if syscall.Fstat(fd, &stat) != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFSOCK {
		return ""
	}
	return strconv.FormatUint(stat.Ino, 10)
}

func init() {
	socketID, _ := syscall.Getenv(SocketVariable)
	if socketID == "" {
		return
	}
	// The application must never run in a process that was started as a monitor: it would start another.
	if socketID != SocketID(socket) {
		if hasMonitorName() { // a C constructor has closed or replaced the socket
			syscall.Exit(1)
		}
		return
	}
	// Any user can start a monitor, which must not read files with the executable's privileges.
	if IsSetID() || gainedPrivileges() && !dropCapabilities() {
		syscall.Exit(1)
	}
	detach()
	prefix, _ := syscall.Getenv(PrefixVariable)
	modules, _ := syscall.Getenv(ModulesVariable)
	serve(&report{process: process, prefix: prefix, modules: modules})
	syscall.Exit(0)
}

func hasMonitorName() bool {
	const terminated = Name + "\x00"
	argument, _ := bare.ReadFile("/proc/self/cmdline", len(terminated))
	return string(argument) == terminated
}

// detach closes the descriptors that the application inherited without close-on-exec, such as a launcher's PMI socket.
func detach() {
	names, _ := bare.ReadDirNames("/proc/self/fd")
	for _, name := range names {
		fd, _ := strconv.Atoi(name)
		flags, _, _ := syscall.RawSyscall(syscall.SYS_FCNTL, uintptr(fd), syscall.F_GETFD, 0)
		if fd > socket+1 && flags == 0 { // the others are this runtime's
			_ = syscall.Close(fd)
		}
	}
	_ = syscall.Chdir("/")
	name := []byte(Name + "\x00")
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_NAME, uintptr(unsafe.Pointer(&name[0])), 0)
}

// serve returns when the application has ended.
func serve(r *report) {
	send := func(kind byte, text string) {
		_ = syscall.Sendto(socket, append([]byte{kind}, text...), syscall.MSG_NOSIGNAL, nil) // the next read fails too
	}
	r.write = func(line string) { send(Print, line) }
	for packet := make([]byte, 1+MaxLine); ; {
		n, _ := syscall.Read(socket, packet)
		if n <= 0 {
			return
		}
		if r.handleLine(packet[0], string(packet[1:n])) {
			send(Stop, "")
		} else {
			send(Done, "")
		}
	}
}
