package poll

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/leaktest"
	"github.com/gocx-project/gocx/ucs/sys"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A socketSource is a source whose work is the bytes that arrive on a socket.
type socketSource struct {
	entry                  *Entry
	fd, peer               int
	waiting                int // read, and not yet polled
	received, polls, trims int
	onPoll                 func()
	buffer                 [64]byte
}

func (m *socketSource) Poll() (work int) {
	m.polls++
	if m.onPoll != nil {
		m.onPoll()
	}
	work, m.waiting = m.waiting, 0
	m.received += work
	return work
}

func (m *socketSource) Notify() {
	n, _ := sys.Recv(m.fd, m.buffer[:])
	m.waiting += n
}

func (m *socketSource) Arm() bool { return m.waiting == 0 }
func (m *socketSource) Trim()     { m.trims++ }

var oneByte = []byte{1}

func (m *socketSource) sendByte() { _, _ = sys.Send(m.peer, oneByte) } // a test that waits for it shows a failure

func newTestLoop(t *testing.T) (*Loop, context.Context) {
	l, err := NewLoop()
	must(t, err)
	t.Cleanup(l.Close)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	return l, ctx
}

func addSocketSource(t *testing.T, l *Loop, usesSyscall bool) *socketSource {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	must(t, err)
	m := &socketSource{fd: pair[0], peer: pair[1]}
	m.entry, err = l.Add(m, Options{FD: m.fd, UsesSyscall: usesSyscall})
	must(t, err)
	t.Cleanup(func() {
		m.entry.Remove()
		must(t, errors.Join(unix.Close(m.fd), unix.Close(m.peer)))
	})
	return m
}

// stopTicks disables the periodic wake-up, so that only sources wake the loop.
func stopTicks(l *Loop) {
	for range 10 { // the notifier sets its first deadline soon after it starts
		time.Sleep(time.Millisecond)
		_ = l.notifier.file.SetReadDeadline(time.Time{})
	}
}

func TestArmRefusesWhileThereIsWork(t *testing.T) {
	l, _ := newTestLoop(t)
	idle, busy := addSocketSource(t, l, false), addSocketSource(t, l, false)
	busy.waiting = 3
	if l.Arm() {
		t.Fatal("the loop armed with work waiting")
	}
	if work := l.Progress(); work != 3 || !l.Arm() || !l.AllSuspended() {
		t.Fatalf("after %d units of work the loop is not quiet", work)
	}
	before := idle.polls + busy.polls
	l.Progress()
	if idle.polls+busy.polls != before {
		t.Error("a suspended source was polled")
	}
}

func TestNoWakeUpIsLost(t *testing.T) {
	const rounds = 2000
	left, ctx := newTestLoop(t)
	right, _ := newTestLoop(t)
	a, b := addSocketSource(t, left, false), addSocketSource(t, right, false)
	stopTicks(left)
	stopTicks(right)
	play := func(l *Loop, mine, theirs *socketSource) error {
		for round := range rounds {
			for theirs.sendByte(); mine.received <= round; {
				if l.Progress() == 0 && l.Arm() {
					select {
					case <-l.Ready():
					case <-ctx.Done():
						return ctx.Err()
					}
				}
			}
		}
		return nil
	}
	other := make(chan error)
	go func() { other <- play(right, b, a) }()
	must(t, errors.Join(play(left, a, b), <-other))
}

func TestIdleSourcesAreSuspendedBesideAnActiveOne(t *testing.T) {
	l, ctx := newTestLoop(t)
	idle, busy := addSocketSource(t, l, true), addSocketSource(t, l, false)
	busy.onPoll = func() { busy.waiting = 1 }
	if l.BurstSize() != 0 {
		t.Error("polls that make system calls come in bursts")
	}
	must(t, l.Until(ctx, new(Spinner), l.HasSuspended))
	polls := idle.polls
	for range 100 {
		l.Progress()
	}
	if idle.polls != polls || l.BurstSize() == 0 {
		t.Errorf("the sleeper was polled %d times, and the burst is %d", idle.polls-polls, l.BurstSize())
	}
	idle.sendByte()
	must(t, l.Until(ctx, new(Spinner), func() bool { return idle.received == 1 }))
}

func TestEntriesChangeDuringAPoll(t *testing.T) {
	l, _ := newTestLoop(t)
	first, removed, woken := addSocketSource(t, l, false), addSocketSource(t, l, false), addSocketSource(t, l, false)
	woken.entry.Suspend()
	first.onPoll = func() {
		removed.entry.Remove()
		removed.entry.Activate()
		woken.entry.Activate()
		first.entry.Suspend()
		first.entry.Activate()
	}
	removed.sendByte()
	for range 3 {
		l.Progress()
	}
	if diff := cmp.Diff([]int{3, 0, 2}, []int{first.polls, removed.polls, woken.polls}); diff != "" {
		t.Errorf("polls: %s", diff)
	}
}

func TestActivateDeferredAndWatchWritable(t *testing.T) {
	for name, ask := range map[string]func(*Entry){
		"ActivateSoon":  (*Entry).ActivateDeferred,
		"WatchWritable": func(e *Entry) { e.WatchWritable(true) },
	} {
		t.Run(name, func(t *testing.T) {
			l, ctx := newTestLoop(t)
			m := addSocketSource(t, l, false)
			stopTicks(l)
			m.waiting = 1
			ask(m.entry)
			m.entry.Suspend()
			must(t, l.Until(ctx, new(Spinner), func() bool { return m.received > 0 }))
		})
	}
}

func TestParkedLoopTrims(t *testing.T) {
	l, ctx := newTestLoop(t)
	m := addSocketSource(t, l, false)
	must(t, l.Until(ctx, new(Spinner), func() bool { return m.trims == 2 }))
	if !l.AllSuspended() {
		t.Error("an idle source is still polled")
	}
}

func TestWakeAndCancelEndAPark(t *testing.T) {
	l, ctx := newTestLoop(t)
	stopTicks(l)
	var woken atomic.Bool
	time.AfterFunc(5*time.Millisecond, func() {
		woken.Store(true)
		l.Wake()
	})
	must(t, l.Until(ctx, new(Spinner), woken.Load))
	must(t, ctx.Err())

	ctx, cancel := context.WithTimeout(ctx, 5*time.Millisecond)
	defer cancel()
	if err := l.Until(ctx, new(Spinner), func() bool { return false }); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestParkingDoesNotAllocate(t *testing.T) {
	l, _ := newTestLoop(t)
	m := addSocketSource(t, l, false)
	n := testing.AllocsPerRun(100, func() {
		if !l.Arm() {
			t.Fatal("an idle loop does not arm")
		}
		m.sendByte()
		<-l.Ready()
		l.Progress()
	})
	if n != 0 {
		t.Errorf("%v allocations a park", n)
	}
}

func TestAddRefusesABadDescriptor(t *testing.T) {
	l, _ := newTestLoop(t)
	if _, err := l.Add(new(socketSource), Options{FD: 1 << 30}); !errors.Is(err, unix.EBADF) || !l.AllSuspended() {
		t.Errorf("got %v", err)
	}
}
