package debug

import (
	"syscall"
	"unsafe"

	"github.com/gocx-project/gocx/ucs/debug/internal/bare"
	"github.com/gocx-project/gocx/ucs/debug/internal/monitor"
)

// The runtime writes a traceback to standard error a word at a time, which interleaves
// those of ranks that share a pipe, and SetCrashOutput only adds a copy. So this hook
// intercepts the runtime's writes, sends each line to the monitor, and prints the reply.
// That also blocks the process until its report is complete.
//
// It runs in signal handlers and without a goroutine: it must not allocate,
// lock, grow the stack, store a pointer or be instrumented.

// overrideWrite replaces the runtime's own write, but not package syscall's.
// The runtime promises to keep it: see go.dev/issue/67401.
//
//go:linkname overrideWrite runtime.overrideWrite
var overrideWrite func(fd uintptr, p unsafe.Pointer, n int32) int32

// hook is guarded by the runtime's print lock.
var hook struct {
	socket       uintptr
	freeze       bool
	disconnected bool // the monitor has exited, so the runtime's text is written unchanged
	dying        bool
	// tentativeLines counts the lines that are still treated as crash output, before the runtime has confirmed a crash.
	tentativeLines int
	printed        uintptr // the address of the last text for standard error

	length int
	line   [1 + monitor.MaxLine]byte
	reply  [1 + monitor.MaxLine]byte
}

const stderr = 2

// The runtime prints one of these before it starts to copy to the crash output.
var crashPrefixes = [...]string{"panic: ", "fatal error: ", "runtime: ", "unexpected fault address ", "SIG"}

//go:nosplit
//go:norace
//go:nocheckptr
func interceptWrite(fd uintptr, p unsafe.Pointer, n int32) int32 {
	if fd != stderr {
		// The same text again is the copy for SetCrashOutput. The only other write is
		// of 8 bytes from a stack, to wake the netpoller, and could by chance have that address.
		if uintptr(p) == hook.printed && n != 8 {
			hook.dying = true
		}
		return int32(rawSyscall(syscall.SYS_WRITE, fd, uintptr(p), uintptr(n), 0))
	}
	hook.printed = uintptr(p)
	text := unsafe.String((*byte)(p), n)
	for i := 0; hook.length == 0 && i < len(crashPrefixes); i++ {
		if bare.HasPrefix(text, crashPrefixes[i]) {
			hook.tentativeLines = 2 // this line, and the first of the traceback
		}
	}
	for intercepting := hook.dying || hook.tentativeLines > 0; intercepting && len(text) > 0 && !hook.disconnected; {
		length := min(hook.length+1, monitor.MaxLine)
		hook.length, hook.line[length] = length, text[0]
		if text[0] == '\n' || length == monitor.MaxLine {
			flushLine()
		}
		text = text[1:]
	}
	if len(text) > 0 {
		rawSyscall(syscall.SYS_WRITE, fd, uintptr(unsafe.Pointer(unsafe.StringData(text))), uintptr(len(text)), 0)
	}
	return n
}

//go:nosplit
//go:norace
//go:nocheckptr
func flushLine() {
	line, reply, length := uintptr(unsafe.Pointer(&hook.line)), uintptr(unsafe.Pointer(&hook.reply)), uintptr(hook.length)
	hook.length, hook.tentativeLines, hook.line[0] = 0, hook.tentativeLines-1, monitor.Alive
	if hook.dying && hook.freeze {
		hook.line[0] = monitor.Freezing
	} else if hook.dying {
		hook.line[0] = monitor.Dying
	}
	for n := rawSyscall(syscall.SYS_SENDTO, hook.socket, line, 1+length, syscall.MSG_NOSIGNAL); n > 0; {
		n = rawSyscall(syscall.SYS_READ, hook.socket, reply, uintptr(len(hook.reply)), 0)
		switch {
		case n <= 0:
		case hook.reply[0] == monitor.Print:
			rawSyscall(syscall.SYS_WRITE, stderr, reply+1, uintptr(n-1), 0)
		case hook.reply[0] == monitor.Stop:
			// Sent to the process instead, it might let this thread run on for a moment.
			pid := rawSyscall(syscall.SYS_GETPID, 0, 0, 0, 0)
			rawSyscall(syscall.SYS_TGKILL, uintptr(pid), uintptr(rawSyscall(syscall.SYS_GETTID, 0, 0, 0, 0)), uintptr(syscall.SIGSTOP), 0)
			return
		default:
			return
		}
	}
	hook.disconnected = true
	rawSyscall(syscall.SYS_WRITE, stderr, line+1, length, 0)
}

// rawSyscall returns a failure as the runtime expects it: the negative of errno.
//
//go:nosplit
//go:norace
//go:nocheckptr
func rawSyscall(number, a, b, c, d uintptr) int {
	for {
		result, _, errno := syscall.RawSyscall6(number, a, b, c, d, 0, 0)
		if errno == 0 {
			return int(result)
		} else if errno != syscall.EINTR {
			return -int(errno)
		}
	}
}
