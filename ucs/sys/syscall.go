// Package sys holds the system calls that x/sys lacks, or makes too slow for a polling loop.
//
// The calls in this file never block and bypass Go's scheduler. Callers keep each
// one short, since a garbage collection waits for it.
package sys

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

func toResult(n uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// Recv reads from a socket without waiting.
func Recv(fd int, b []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd),
		uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)), unix.MSG_DONTWAIT, 0, 0)
	return toResult(n, errno)
}

// Send writes to a socket without waiting or raising SIGPIPE.
func Send(fd int, b []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd),
		uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
	return toResult(n, errno)
}

// Iovec describes b to the kernel.
func Iovec(b []byte) unix.Iovec {
	return unix.Iovec{Base: unsafe.SliceData(b), Len: uint64(len(b))}
}

// RecvVector is [Recv] into several buffers.
func RecvVector(fd int, parts []unix.Iovec) (int, error) {
	return callWithMsghdr(unix.SYS_RECVMSG, fd, parts, unix.MSG_DONTWAIT)
}

// SendVector is [Send] from several buffers.
func SendVector(fd int, parts []unix.Iovec) (int, error) {
	return callWithMsghdr(unix.SYS_SENDMSG, fd, parts, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

func callWithMsghdr(call uintptr, fd int, parts []unix.Iovec, flags uintptr) (int, error) {
	header := unix.Msghdr{Iov: &parts[0], Iovlen: uint64(len(parts))}
	n, _, errno := unix.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(&header)), flags)
	return toResult(n, errno)
}

// ReadyEvents returns the leading part of events, filled with what an epoll set has now.
func ReadyEvents(epoll int, events []unix.EpollEvent) []unix.EpollEvent {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll),
		uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	if errno != 0 { // only a signal: the next call reports the events
		return nil
	}
	return events[:n]
}

// Yield calls sched_yield.
func Yield() { _, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
