package poll

import (
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/sys"
)

// An EventFD is an eventfd that is readable from Signal until Clear. It is safe for concurrent use.
type EventFD struct {
	mu       sync.Mutex
	fd       int
	signaled bool
	count    [8]byte
}

// NewEventFD returns an eventfd that is not signaled.
func NewEventFD() (*EventFD, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("eventfd: %w", sys.AnnotateFDLimit(err))
	}
	return &EventFD{fd: fd}, nil
}

// FD returns the descriptor.
func (b *EventFD) FD() int { return b.fd }

// Signal makes the descriptor readable.
func (b *EventFD) Signal() { b.set(true, unix.Write) }

// Clear makes it unreadable.
func (b *EventFD) Clear() { b.set(false, unix.Read) }

func (b *EventFD) set(signaled bool, change func(int, []byte) (int, error)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.fd >= 0 && b.signaled != signaled {
		b.signaled, b.count = signaled, [8]byte{1}
		_, _ = change(b.fd, b.count[:]) // the counter is 0 or 1, so this cannot fail
	}
}

// Close frees the descriptor. Later calls do nothing.
func (b *EventFD) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.fd >= 0 {
		_ = unix.Close(b.fd)
		b.fd = -1
	}
}

// Descriptor returns a descriptor that is readable when the loop has work after
// [Loop.ArmDescriptor], or has been woken. It is for an owner with an event loop of its own.
func (l *Loop) Descriptor() (int, error) {
	if l.notifier.eventFD.Load() == nil {
		eventFD, err := NewEventFD()
		if err != nil {
			return -1, err
		}
		if err := unix.EpollCtl(l.epoll, unix.EPOLL_CTL_ADD, eventFD.fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: eventFDID}); err != nil {
			eventFD.Close()
			return -1, fmt.Errorf("epoll_ctl: adding the eventfd: %w", err)
		}
		l.notifier.eventFD.Store(eventFD)
	}
	return l.epoll, nil
}

// eventFDID is the epoll user data of the eventfd. No entry has this id.
const eventFDID = 0

// ArmDescriptor is [Loop.Arm] for an owner that waits on [Loop.Descriptor]. It
// clears earlier calls of Wake, so check their conditions afterwards.
func (l *Loop) ArmDescriptor() bool {
	l.clearEventFD()
	// The cleared Wake may have been the timer of the deferred entries.
	return (len(l.deferred) == 0 || sys.Now() < l.deferredAt) && l.suspendAll()
}

func (l *Loop) clearEventFD() {
	if eventFD := l.notifier.eventFD.Load(); eventFD != nil {
		eventFD.Clear()
	}
}
