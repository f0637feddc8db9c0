package sys

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// Control runs f on conn's descriptor, which is valid only during the call.
func Control(conn syscall.Conn, f func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var inner error
	err = raw.Control(func(fd uintptr) { inner = f(int(fd)) })
	return errors.Join(err, inner)
}

// Dup returns a descriptor of the caller's own for conn's socket. Once conn is
// closed, Go's netpoller no longer wakes for it.
func Dup(conn syscall.Conn) (dup int, err error) {
	err = Control(conn, func(fd int) (err error) {
		dup, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		return err
	})
	return dup, AnnotateFDLimit(err)
}
