package cma

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

type call struct {
	number uintptr
	name   string
}

var (
	readCall  = call{unix.SYS_PROCESS_VM_READV, "process_vm_readv"}
	writeCall = call{unix.SYS_PROCESS_VM_WRITEV, "process_vm_writev"}
)

// errFault says that a copy met a bad address on one side or the other.
var errFault = errors.New("fault")

// copy returns how many bytes it moved, and an error unless that is all of them.
// The call is short, so it does not tell Go's scheduler that it runs.
func (e *endpoint) copy(c call, local []unix.Iovec, peer []unix.RemoteIovec) (int, error) {
	n, _, errno := unix.RawSyscall6(c.number, uintptr(e.pid),
		uintptr(unsafe.Pointer(&local[0])), uintptr(len(local)),
		uintptr(unsafe.Pointer(&peer[0])), uintptr(len(peer)), 0)
	if errno != 0 {
		return 0, explainErrno(c, e.pid, errno)
	}
	var total int
	for _, part := range peer {
		total += part.Len
	}
	if int(n) != total {
		return int(n), errFault
	}
	return total, nil
}

func explainErrno(c call, pid int, errno unix.Errno) error {
	switch errno {
	case unix.EFAULT:
		return errFault
	case unix.ESRCH:
		return fmt.Errorf("%w: process %d has ended", status.ErrPeerLost, pid)
	case unix.ENOMEM:
		return fmt.Errorf("%w: %s: %w", status.ErrLimit, c.name, errno)
	}
	// A seccomp filter can answer with any number.
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // absent without Yama
	cause, remedy := explainDenial(errno, allowedOnSelf(c), strings.TrimSpace(string(scope)))
	return &uct.UnusableError{
		Cause:  fmt.Errorf("%w: %s on process %d: %w: %s", status.ErrUnsupported, c.name, pid, errno, cause),
		Remedy: remedy,
	}
}

// allowedOnSelf reports whether the call works on this process, where ptrace's rules do not apply.
func allowedOnSelf(c call) bool {
	_, _, errno := unix.RawSyscall6(c.number, uintptr(os.Getpid()), 0, 0, 0, 0, 0)
	return errno == 0
}

const seccompRemedy = "allow process_vm_readv and process_vm_writev in the seccomp profile"

// explainDenial names what refused a copy, and what would allow it.
func explainDenial(errno unix.Errno, allowedOnSelf bool, yamaScope string) (cause, remedy string) {
	switch {
	case errno == unix.ENOSYS:
		return "the kernel lacks the call, or a seccomp filter hides it",
			"use a kernel with CONFIG_CROSS_MEMORY_ATTACH, and " + seccompRemedy
	case !allowedOnSelf:
		return "a seccomp filter forbids the call", seccompRemedy
	case yamaScope != "" && yamaScope != "0":
		return "Yama restricts ptrace, with kernel.yama.ptrace_scope=" + yamaScope,
			"shared memory works without it; cma needs kernel.yama.ptrace_scope=0"
	}
	return "the peer is not dumpable, has other credentials, or a security module protects it",
		"run both processes with the same user, group and capabilities"
}
