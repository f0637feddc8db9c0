// Package poll waits on many event sources: it polls the active ones, leaves the
// idle ones to epoll, and parks when all are idle.
package poll

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/sys"
)

// A Source is an event source that a [Loop] polls. The loop's owner makes every call.
type Source interface {
	// Poll does a bounded amount of work and returns the event count.
	Poll() int
	// Arm returns false if Poll has work. Otherwise the source promises that new
	// work will make its descriptor ready, or that it will call [Entry.Activate].
	Arm() bool
	// Notify reports that the descriptor is ready. A Poll follows.
	Notify()
	// Trim is called about once a second. A source that was unused since the previous call releases its memory.
	Trim()
}

const (
	// The interval between epoll scans. It bounds the latency of a suspended source, and costs an active one a few percent.
	scanIntervalShort = 3 * time.Microsecond
	// The interval once no source has resumed for suspendAfter, which favours the active ones.
	scanIntervalLong = 12 * time.Microsecond
	// With every source active, a scan can only detect a failed peer.
	scanIntervalAllActive = 500 * time.Microsecond
	// A source is suspended once it has had no work for this long,
	suspendAfter = time.Millisecond
	// and for this many rounds. When ranks share a core, a millisecond is one or two
	// rounds, and resuming a source costs as much as hundreds of polls.
	suspendAfterRounds = 64
	trimInterval       = time.Second
	deferredDelay      = time.Millisecond
	// The number of empty polls between two clock reads, when no poll makes a system call.
	maxBurstSize = 128
)

// A Loop has one owner at a time. Only Wake and Ready may be called by others.
type Loop struct {
	active          []*Entry
	syscallSources  int // active entries whose Poll makes a system call
	entries         map[int32]*Entry
	lastID          int32
	now             time.Duration // as of the last Progress
	scannedAt       time.Duration
	scanInterval    time.Duration // between scans, while any source is suspended
	resumedAt       time.Duration // when a scan last found a source's descriptor ready
	suspendCheckAt  time.Duration
	rounds          int // calls of Progress since the last sweep
	trimAt          time.Duration
	deferred        []*Entry // to be activated at deferredAt
	deferredAt      time.Duration
	needsCompaction bool // some entry in active has been suspended or removed

	epoll    int
	events   [64]unix.EpollEvent
	notifier *notifier
	onTrim   func()
}

// NewLoop returns an empty loop.
func NewLoop() (*Loop, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("epoll_create: %w", sys.AnnotateFDLimit(err))
	}
	notifier, err := newNotifier(epoll)
	if err != nil {
		_ = unix.Close(epoll)
		return nil, err
	}
	return &Loop{entries: map[int32]*Entry{}, epoll: epoll, notifier: notifier}, nil
}

// OnTrim sets a callback that runs whenever the sources are trimmed, for the owner's own caches.
func (l *Loop) OnTrim(f func()) { l.onTrim = f }

// Close frees the loop. Its sources must have been removed.
func (l *Loop) Close() {
	l.notifier.close()
	_ = unix.Close(l.epoll)
}

// Poll polls the active sources once and returns the event count. It does not check
// suspended sources: call [Loop.Progress] every [Loop.BurstSize] calls.
func (l *Loop) Poll() (work int) {
	for _, e := range l.active {
		if e.state != polled {
			continue
		}
		if n := e.source.Poll(); n != 0 {
			e.hadWork = true
			work += n
		}
	}
	return work
}

// BurstSize returns how many calls of Poll amortize one clock read.
func (l *Loop) BurstSize() int {
	if l.syscallSources > 0 || len(l.active) == 0 {
		return 0
	}
	return maxBurstSize / len(l.active)
}

// HasSuspended reports whether any source is suspended, so that only [Loop.Progress] detects its events.
func (l *Loop) HasSuspended() bool { return l.needsCompaction || len(l.active) < len(l.entries) }

// HasMultipleActive reports whether more than one source is being polled.
func (l *Loop) HasMultipleActive() bool { return len(l.active) > 1 }

// AllSuspended reports whether every source is suspended.
func (l *Loop) AllSuspended() bool { return len(l.active) == 0 }

// Now returns the time of the last [Loop.Progress], by [sys.Now].
func (l *Loop) Now() time.Duration { return l.now }

// Progress resumes the sources that have events, then polls as [Loop.Poll] does.
func (l *Loop) Progress() int {
	l.now = sys.Now()
	l.rounds++
	l.compactActive()
	since := l.now - l.scannedAt
	if since >= scanIntervalAllActive || l.AllSuspended() || since >= l.scanInterval && l.HasSuspended() {
		l.scanEpoll()
	}
	return l.Poll()
}

func (l *Loop) scanEpoll() {
	l.scannedAt = l.now
	if l.now >= l.suspendCheckAt && (l.rounds >= suspendAfterRounds || l.now >= l.trimAt) {
		l.suspendIdle()
	}
	if len(l.deferred) > 0 && l.now >= l.deferredAt {
		for _, e := range l.deferred {
			e.Activate()
		}
		l.deferred = nil
	}
	for _, event := range sys.ReadyEvents(l.epoll, l.events[:]) {
		if e := l.entries[event.Fd]; e != nil {
			l.resumedAt = l.now
			e.Activate()
			e.source.Notify()
		} else if event.Fd == eventFDID {
			l.clearEventFD()
		}
	}
	l.scanInterval = scanIntervalShort
	if l.now-l.resumedAt >= suspendAfter {
		l.scanInterval = scanIntervalLong
	}
}

// suspendIdle suspends idle sources, unless only one source is active, and trims the sources when that is due.
func (l *Loop) suspendIdle() {
	l.suspendCheckAt, l.rounds = l.now+suspendAfter, 0
	for _, e := range l.active {
		if len(l.active) > 1 && !e.hadWork && e.state == polled && e.source.Arm() {
			e.Suspend()
		}
		e.hadWork = false
	}
	if l.now >= l.trimAt {
		l.trimAt = l.now + trimInterval*9/10 // early, so that it is due at each tick of the notifier
		for _, e := range l.entries {
			e.source.Trim()
		}
		if l.onTrim != nil {
			l.onTrim()
		}
	}
}

// compactActive removes the suspended and removed entries from active. That is deferred because Poll iterates over it.
func (l *Loop) compactActive() {
	if !l.needsCompaction {
		return
	}
	l.needsCompaction = false
	l.active = slices.DeleteFunc(l.active, func(e *Entry) bool {
		e.listed = e.state == polled
		return !e.listed
	})
}

// Arm suspends every source, and returns false if one has work instead. After
// true, [Loop.Ready] delivers when a descriptor has an event.
func (l *Loop) Arm() bool { return l.suspendAll() && l.notifier.arm() }

func (l *Loop) suspendAll() bool {
	for _, e := range l.active {
		if e.state == polled {
			if !e.source.Arm() {
				return false
			}
			e.Suspend()
		}
	}
	l.compactActive()
	return l.AllSuspended()
}

// Ready delivers after [Loop.Arm] when there may be work, after [Loop.Wake], and
// once a second so that idle sources are trimmed.
func (l *Loop) Ready() <-chan struct{} { return l.notifier.ready }

// Wake makes [Loop.Ready] deliver. Any goroutine may call it.
func (l *Loop) Wake() { l.notifier.wake() }

// Until polls until done returns true or ctx ends. It spins, yields and parks as s decides.
func (l *Loop) Until(ctx context.Context, s *Spinner, done func() bool) error {
	s.BeginWait()
	for !done() {
		work := l.Progress()
		for burst := l.BurstSize(); work == 0 && burst > 0; burst-- {
			work = l.Poll()
		}
		if work != 0 {
			s.RecordLoopWork(l)
			if done() {
				break
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if work != 0 {
			continue
		}
		switch s.RecordIdle(l.now) {
		case Spin:
		case Yield:
			s.Yield()
		case Park:
			if l.Arm() {
				select {
				case <-l.Ready():
				case <-ctx.Done():
				}
			}
		}
	}
	return nil
}
