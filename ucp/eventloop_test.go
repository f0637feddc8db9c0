package ucp

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

var eventSetups = combineSetups([]transportConfig{overShm, overTCP, overSim}, byCost)

// An epollLoop is a runtime's own event loop, with one worker in it.
type epollLoop struct {
	*fixture
	w     *Worker
	epoll int
}

func (f *fixture) newEpollLoop(w *Worker) epollLoop {
	fd, err := w.Descriptor()
	f.requireNoError(err)
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	f.requireNoError(err)
	f.Cleanup(func() { f.requireNoError(unix.Close(epoll)) })
	f.requireNoError(unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN}))
	return epollLoop{f, w, epoll}
}

func (e epollLoop) isReadable(within time.Duration) bool {
	for deadline := time.Now().Add(within); ; {
		n, err := unix.EpollWait(e.epoll, make([]unix.EpollEvent, 1), int(max(time.Until(deadline), 0).Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

func progressUntilIdle(w *Worker) {
	for w.Progress() > 0 {
		continue
	}
}

// run is the loop that Descriptor documents.
func (e epollLoop) run(done func() bool) error {
	for e.ctx.Err() == nil {
		progressUntilIdle(e.w)
		if done() {
			return nil
		}
		if e.w.Arm() && !e.isReadable(testTimeout) {
			break
		}
	}
	return errors.New("the event loop was never woken")
}

// armUntilIdle leaves the worker armed, and its descriptor not readable.
func (e epollLoop) armUntilIdle() {
	for !e.w.Arm() || e.isReadable(2*time.Millisecond) {
		e.w.Progress()
		e.requireNoError(e.ctx.Err())
	}
}

// requireWakeUp does not wait for the tick by which a single-owner worker is trimmed, once a second.
func (e epollLoop) requireWakeUp(by string) {
	e.Helper()
	within := testTimeout
	if e.singleOwner {
		within = 500 * time.Millisecond
	}
	if !e.isReadable(within) {
		e.Fatalf("%s did not make the descriptor readable", by)
	}
}

// drainSender polls a until it can make no progress without b.
func (f *fixture) drainSender() {
	for progressUntilIdle(f.a); f.singleOwner && !f.a.Arm(); {
		progressUntilIdle(f.a)
	}
}

func TestDescriptorIsReadableAfterEachEvent(t *testing.T) {
	runParallel(t, eventSetups, func(f *fixture) {
		e := f.newEpollLoop(f.b)
		f.b.SetHandler(1, func(*Message) {})
		for what, start := range map[string]func() *Request{
			"a message":         func() *Request { return startSend(f.ab, 1, nil) },
			"an active message": func() *Request { return startActiveMessage(f.ab, 1, nil, nil) },
			"the stream":        func() *Request { return startWrite(f.ab, getPayload(1, 1)) },
		} {
			e.armUntilIdle()
			request := start()
			f.drainSender()
			e.requireWakeUp(what)
			f.requireSuccess(request)
			f.waitForIdle()
		}
		f.requireReceived(startRecv(f.b, AnyTag, 0), f.ba, 1, nil)

		e.armUntilIdle()
		go f.b.Signal()
		e.requireWakeUp("Signal")

		e.armUntilIdle()
		f.connect(f.a, f.b)
		e.requireWakeUp("a peer's Connect")

		l, err := f.a.Listen(f.transport.listenAddress)
		f.requireNoError(err)
		var dial Request
		f.b.StartDial(&dial, l.Addr().String())
		f.requireNoError(e.run(dial.Done))
		f.requireSuccess(&dial)

		e.armUntilIdle()
		f.simulateCrash(f.ab)
		e.requireWakeUp("the peer's death")
		f.requireNoError(e.run(func() bool { return f.ba.Err() != nil }))
	})
}

func TestDescriptorIsReadableWhenALaneHasCapacity(t *testing.T) {
	runParallel(t, keepSingleOwner(combineSetups([]transportConfig{overShm, overTCP, overSim}, byCost)), func(f *fixture) {
		e := f.newEpollLoop(f.b)
		f.a.SetHandler(1, func(*Message) {})
		send := new(Request)
		for send.Done() {
			if send = startActiveMessage(f.ba, 1, nil, getPayload(1, MaxInlineData)); !send.Done() {
				e.armUntilIdle()
			}
		}
		f.drainSender()
		e.requireWakeUp("capacity in the lane")
		f.requireSuccess(send)
	})
}

func TestDescriptorIsNotReadableWhenIdle(t *testing.T) {
	runParallel(t, eventSetups, func(f *fixture) {
		e := f.newEpollLoop(f.b)
		f.requireDelivery(f.ab, f.ba)
		f.requireDelivery(f.ba, f.ab)
		f.b.Signal()
		e.armUntilIdle()
		wakes, began := 0, time.Now()
		for ; e.isReadable(30 * time.Millisecond); e.armUntilIdle() {
			wakes++
		}
		if ticks := 1 + int(time.Since(began)/time.Second); wakes > ticks {
			f.Errorf("readable %d times with nothing to do", wakes)
		}
	})
}

func TestArmFailsWhileEventsArePending(t *testing.T) {
	runParallel(t, eventSetups, func(f *fixture) {
		e := f.newEpollLoop(f.b)
		e.armUntilIdle()
		f.b.Signal()
		f.requireEqual("armed after a Signal", f.b.Arm(), false)

		// Starting one operation can complete another, after the loop has looked at it.
		read := startStreamRead(f.ba, 1, false)
		e.armUntilIdle()
		write := startWrite(f.ab, getPayload(1, 1))
		f.drainSender()
		for !read.Done() {
			f.hasUnexpected(f.b, AnyTag)
		}
		f.requireSuccess(write)
		f.waitForIdle()
		f.requireEqual("armed after a completion", f.b.Arm(), false)

		f.withPeersPolling(f.b, func() { f.requireNoError(f.b.Close()) })
		f.requireEqual("armed when closed", f.b.Arm(), false)
		f.b.Signal()
		_, err := f.b.Descriptor()
		f.requireErrorIs(err, ErrClosed)
	})
}

// startEchoLoop has an event loop answer b's messages, and drain the channel signals, until the test ends.
func (f *fixture) startEchoLoop(signals chan struct{}) {
	e, buffer := f.newEpollLoop(f.b), make([]byte, rendezvousSize)
	var receive, send Request
	var stop atomic.Bool
	f.b.StartRecv(&receive, AnyTag, Bytes(buffer))
	stopped := make(chan error)
	go func() {
		stopped <- e.run(func() bool {
			for receive.Done() && send.Done() {
				info, _ := receive.Result()
				f.b.StartRecv(&receive, AnyTag, Bytes(buffer))
				f.ba.StartSend(&send, info.Tag, Bytes(getPayload(1, info.Length)))
			}
			select {
			case <-signals:
			default:
			}
			return stop.Load()
		})
	}()
	f.Cleanup(func() {
		stop.Store(true)
		f.b.Signal()
		f.requireNoError(<-stopped)
	})
}

func TestEventLoopLosesNoWakeUp(t *testing.T) {
	runSerial(t, eventSetups, func(f *fixture) {
		signals, buffer := make(chan struct{}, 1), make([]byte, rendezvousSize)
		f.startEchoLoop(signals)
		f.runWithWatchdog(func(random *rand.Rand) error {
			spinFor(time.Duration(random.IntN(30)) * time.Microsecond)
			if random.IntN(3) == 0 {
				signals <- struct{}{} // waits for the loop to have seen the previous one
				f.b.Signal()
				signals <- struct{}{}
				f.b.Signal()
				return nil
			}
			size := pick(random, 8, 8, 8, 8, 8, 8, 100<<10, rendezvousSize)
			err := f.ab.Send(f.ctx, 1, getPayload(1, size))
			info, receiveErr := f.ab.Recv(f.ctx, AnyTag, buffer)
			if err = errors.Join(err, receiveErr); err == nil && info.Length != size {
				err = fmt.Errorf("an echo of %d bytes for %d", info.Length, size)
			}
			return err
		})
	})
}
