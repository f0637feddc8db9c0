package sys_test

import (
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
)

func expectErrorKind(t *testing.T, err, kind error) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got %v, expected %v", err, kind)
	}
}

// newFDChecker returns a function that checks a new descriptor and closes it at the test's end.
func newFDChecker(t *testing.T) func(int, error) int {
	return func(fd int, err error) int {
		t.Helper()
		expectErrorKind(t, err, nil)
		t.Cleanup(func() { expectErrorKind(t, unix.Close(fd), nil) })
		return fd
	}
}

// socketPair's sockets block, so that it is the calls that must not.
func socketPair(t *testing.T) (a, b int) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	return newFDChecker(t)(pair[0], err), newFDChecker(t)(pair[1], err)
}

func TestSocketCalls(t *testing.T) {
	a, b := socketPair(t)
	first, rest := make([]byte, 2), make([]byte, 8)
	_, err := sys.Recv(b, first)
	expectErrorKind(t, err, unix.EAGAIN)

	var counts []int
	count := func(n int, err error) {
		t.Helper()
		expectErrorKind(t, err, nil)
		counts = append(counts, n)
	}
	count(sys.Send(a, []byte("abc")))
	count(sys.SendVector(a, []unix.Iovec{sys.Iovec([]byte("de")), sys.Iovec(nil), sys.Iovec([]byte("f"))}))
	count(sys.Recv(b, first[:1]))
	count(sys.RecvVector(b, []unix.Iovec{sys.Iovec(first[1:]), sys.Iovec(rest)}))
	if diff := cmp.Diff([]int{3, 3, 1, 5}, counts) + cmp.Diff("abcdef", string(first)+string(rest[:4])); diff != "" {
		t.Error(diff)
	}

	for err = nil; err == nil; {
		_, err = sys.Send(a, make([]byte, 64<<10))
	}
	expectErrorKind(t, err, unix.EAGAIN)
	expectErrorKind(t, unix.Shutdown(b, unix.SHUT_RDWR), nil)
	_, err = sys.SendVector(a, []unix.Iovec{sys.Iovec(first)})
	expectErrorKind(t, err, unix.EPIPE)
}

func TestReadyEvents(t *testing.T) {
	a, b := socketPair(t)
	epoll, events := newFDChecker(t)(unix.EpollCreate1(0)), make([]unix.EpollEvent, 4)
	expected := []unix.EpollEvent{{Events: unix.EPOLLIN, Fd: 77}}
	expectErrorKind(t, unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, b, &expected[0]), nil)
	if got := sys.ReadyEvents(epoll, events); len(got) != 0 {
		t.Errorf("an idle socket has %v", got)
	}
	_, err := sys.Send(a, []byte{1})
	expectErrorKind(t, err, nil)
	if got := sys.ReadyEvents(epoll, events); !slices.Equal(got, expected) {
		t.Errorf("got %v, expected %v", got, expected)
	}
}

func TestDupOutlivesItsConn(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	peer, conn := newFDChecker(t)(pair[0], err), os.NewFile(uintptr(pair[1]), "socket")
	expectErrorKind(t, sys.Control(conn, func(int) error { return io.EOF }), io.EOF)
	dup := newFDChecker(t)(sys.Dup(conn))
	expectErrorKind(t, conn.Close(), nil)
	if _, err = sys.Dup(conn); err == nil {
		t.Error("a closed socket was duplicated")
	}
	if flags, _ := unix.FcntlInt(uintptr(dup), unix.F_GETFD, 0); flags != unix.FD_CLOEXEC {
		t.Error("a child would inherit the descriptor")
	}
	_, sending := sys.Send(dup, []byte{1})
	_, receiving := sys.Recv(peer, make([]byte, 1))
	expectErrorKind(t, errors.Join(sending, receiving), nil)
}

func TestSharedFile(t *testing.T) {
	const size = 10000
	keep := newFDChecker(t)
	fd := keep(sys.NewSharedFile("test", size))
	expectErrorKind(t, unix.Ftruncate(fd, size-1), unix.EPERM)
	expectErrorKind(t, unix.Ftruncate(fd, size+1), unix.EPERM)
	one, err := sys.MapSharedFile(fd, size)
	expectErrorKind(t, err, nil)
	other, err := sys.MapSharedFile(fd, size)
	expectErrorKind(t, err, nil)
	one[size-1] = 7
	if other[size-1] != 7 {
		t.Error("two mappings do not share their pages")
	}
	expectErrorKind(t, errors.Join(unix.Munmap(one), unix.Munmap(other)), nil)

	unsealed := keep(unix.MemfdCreate("test", unix.MFD_ALLOW_SEALING))
	expectErrorKind(t, unix.Ftruncate(unsealed, size), nil)
	socket, _ := socketPair(t)
	for _, wrong := range []int{unsealed, socket, keep(sys.NewSharedFile("test", size+1)), -1} {
		_, err := sys.MapSharedFile(wrong, size)
		expectErrorKind(t, err, status.ErrProtocol)
	}
}

func TestAnnotateFDLimit(t *testing.T) {
	for errno, setting := range map[unix.Errno]string{unix.EMFILE: "ulimit -n", unix.ENFILE: "fs.file-max"} {
		err := sys.AnnotateFDLimit(sys.AnnotateFDLimit(&net.OpError{Op: "dial", Err: errno}))
		if !errors.Is(err, status.ErrLimit) || !errors.Is(err, errno) || strings.Count(err.Error(), setting) != 1 {
			t.Errorf("got %v, expected %s named once", err, setting)
		}
	}
	expectErrorKind(t, sys.AnnotateFDLimit(nil), nil)
	if err := sys.AnnotateFDLimit(unix.EPERM); err.Error() != unix.EPERM.Error() {
		t.Errorf("another error became %v", err)
	}
}

func TestGlobalMembarrier(t *testing.T) {
	if !sys.GlobalMembarrier() {
		t.Skip("membarrier is not available")
	}
	sys.RegisterMembarrier()
	for deadline := time.Now().Add(time.Minute); !sys.MembarrierRegistered(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the registration never took effect")
		}
	}
}

func TestMeasureMinTimeIgnoresASlowRun(t *testing.T) {
	const slow = 200 * time.Millisecond
	pause := slow
	got := time.Duration(sys.MeasureMinTime(func() {
		time.Sleep(pause)
		pause = time.Millisecond
	}))
	if got < time.Millisecond || got >= slow {
		t.Errorf("got %v", got)
	}
}
