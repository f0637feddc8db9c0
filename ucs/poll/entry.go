package poll

import (
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/sys"
)

type entryState uint8

const (
	suspended entryState = iota
	polled
	removed
)

// An Entry is a source's registration in a [Loop]. Only the loop's owner may call
// its methods, also from within the source's own.
type Entry struct {
	source        Source
	state         entryState
	hadWork       bool // since the last Loop.suspendIdle
	listed        bool // in loop.active, where a suspended entry stays until compaction
	syscallWeight int  // 1 if Poll makes a system call
	writable      bool
	id            int32
	fd            int
	resumedAt     time.Duration
	loop          *Loop
}

// Options describes a source to [Loop.Add].
type Options struct {
	// FD becomes readable when the armed source has work. Negative means none.
	FD int
	// UsesSyscall is set if each Poll makes a system call.
	UsesSyscall bool
}

// Add starts polling source. The caller still owns options.FD, and closes it after [Entry.Remove].
func (l *Loop) Add(source Source, options Options) (*Entry, error) {
	for l.lastID++; l.lastID == eventFDID || l.entries[l.lastID] != nil; {
		l.lastID++
	}
	e := &Entry{source: source, id: l.lastID, fd: options.FD, loop: l}
	if options.UsesSyscall {
		e.syscallWeight = 1
	}
	if err := e.controlEpoll(unix.EPOLL_CTL_ADD, unix.EPOLLIN); err != nil {
		return nil, fmt.Errorf("epoll_ctl: adding a descriptor (fs.epoll.max_user_watches): %w", err)
	}
	l.entries[e.id] = e
	e.Activate()
	return e, nil
}

func (e *Entry) controlEpoll(operation int, events uint32) error {
	if e.fd < 0 {
		return nil
	}
	return unix.EpollCtl(e.loop.epoll, operation, e.fd, &unix.EpollEvent{Events: events, Fd: e.id})
}

// countRecentlyActive counts the sources that are active or were resumed within maxYieldBackoff.
func (l *Loop) countRecentlyActive() (count int) {
	for _, e := range l.entries {
		if e.state == polled || l.now-e.resumedAt < maxYieldBackoff {
			count++
		}
	}
	return count
}

// Activate resumes polling of the source.
func (e *Entry) Activate() {
	if e.state != suspended {
		return
	}
	e.state, e.hadWork, e.resumedAt = polled, true, e.loop.now
	e.loop.syscallSources += e.syscallWeight
	if !e.listed {
		e.listed = true
		e.loop.active = append(e.loop.active, e)
	}
}

// ActivateDeferred wakes the loop and resumes polling of the source within a few
// milliseconds, for work that no descriptor signals.
func (e *Entry) ActivateDeferred() {
	if l := e.loop; !slices.Contains(l.deferred, e) {
		l.deferred = append(l.deferred, e)
		if len(l.deferred) == 1 {
			l.deferredAt = sys.Now() + deferredDelay
			time.AfterFunc(deferredDelay, l.Wake)
		}
	}
}

// Suspend stops the polling of a source that has armed itself.
func (e *Entry) Suspend() {
	if e.state == polled {
		e.state = suspended
		e.loop.syscallSources -= e.syscallWeight
		e.loop.needsCompaction = true
	}
}

// WatchWritable sets whether EPOLLOUT also makes the descriptor ready. It reports whether the change took effect.
func (e *Entry) WatchWritable(on bool) bool {
	events := uint32(unix.EPOLLIN)
	if on {
		events |= unix.EPOLLOUT
	}
	if on != e.writable && e.controlEpoll(unix.EPOLL_CTL_MOD, events) == nil {
		e.writable = on
	}
	return on == e.writable
}

// Remove removes the source from the loop permanently. It is idempotent.
func (e *Entry) Remove() {
	if e.state == removed {
		return
	}
	e.Suspend()
	e.state = removed
	_ = e.controlEpoll(unix.EPOLL_CTL_DEL, 0) // fails only for a descriptor that is not watched
	delete(e.loop.entries, e.id)
}
