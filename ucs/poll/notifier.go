package poll

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/sys"
)

// A notifier forwards a loop's events to a channel, so that a goroutine can select
// on them and on its context without allocating.
//
// It is an outer epoll set that holds the loop's set with EPOLLONESHOT. Go's netpoller watches
// only the outer set, so arriving packets wake no thread while the owner spins.
type notifier struct {
	ready   chan struct{}
	stopped chan struct{}
	file    *os.File
	eventFD atomic.Pointer[EventFD] // also signaled, once the owner has called Loop.Descriptor
	outer   int
	inner   int
}

func newNotifier(inner int) (*notifier, error) {
	outer, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("epoll_create: %w", sys.AnnotateFDLimit(err))
	}
	err = errors.Join(
		unix.EpollCtl(outer, unix.EPOLL_CTL_ADD, inner, &unix.EpollEvent{Events: unix.EPOLLONESHOT}),
		unix.SetNonblock(outer, true), // makes os.NewFile use the netpoller
	)
	n := &notifier{
		ready: make(chan struct{}, 1), stopped: make(chan struct{}),
		file: os.NewFile(uintptr(outer), "gocx-notifier"), outer: outer, inner: inner,
	}
	raw, rawErr := n.file.SyscallConn()
	if err = errors.Join(err, rawErr, n.file.SetReadDeadline(time.Time{})); err != nil {
		_ = n.file.Close()
		return nil, fmt.Errorf("registering with Go's netpoller: %w", err)
	}
	go n.forwardEvents(raw)
	return n, nil
}

func (n *notifier) forwardEvents(raw syscall.RawConn) {
	defer close(n.stopped)
	var events [1]unix.EpollEvent
	forward := func(fd uintptr) bool {
		if len(sys.ReadyEvents(int(fd), events[:])) > 0 {
			n.wake()
		}
		return false
	}
	for n.file.SetReadDeadline(time.Now().Add(trimInterval)) == nil &&
		errors.Is(raw.Read(forward), os.ErrDeadlineExceeded) {
		n.wake()
	}
}

// arm enables one notification, for the next event or for one that is already pending.
func (n *notifier) arm() bool {
	return unix.EpollCtl(n.outer, unix.EPOLL_CTL_MOD, n.inner, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT}) == nil
}

func (n *notifier) wake() {
	if eventFD := n.eventFD.Load(); eventFD != nil {
		eventFD.Signal()
	}
	select {
	case n.ready <- struct{}{}:
	default:
	}
}

func (n *notifier) close() {
	_ = n.file.Close()
	<-n.stopped
	if eventFD := n.eventFD.Load(); eventFD != nil {
		eventFD.Close()
	}
}
