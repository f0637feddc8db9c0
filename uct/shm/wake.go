package shm

import (
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
)

// A reader that sleeps stores its state and then loads from the ring; a writer stores a record and
// then loads the state. One of them sees the other only if each has a fence between its store and its
// load. A fence on every send would cost most of the message rate, so a busy reader executes the
// writer's too, with membarrier, when it next sleeps. That interrupts other processes, so a reader
// that sleeps often leaves the fence to the writer.
type readerState = uint64

const (
	readerMaySleep readerState = iota // may sleep at any time: the writer fences
	readerSleeping                    // the writer rings the doorbell
	readerBusy                        // the writer does nothing
)

// A reader counts as busy after this many slots without sleeping, of which one poll counts for an eighth at most.
const busyAfter = 512

// membarrierDenied is set when membarrier has failed in this process.
var membarrierDenied atomic.Bool

type wakeState struct {
	doorbell        int // a socket to the peer: a byte wakes, its end means the peer is gone
	untilBusy       int
	needsMembarrier bool
	fence           atomic.Uint64
}

// notifyReader follows each record.
func (e *endpoint) notifyReader() {
	if e.tx.control.reader.Load() != readerBusy {
		e.wakeReader()
	}
}

func (e *endpoint) wakeReader() {
	e.fence.Add(1)
	shared := e.tx.control
	if shared.reader.Load() == readerSleeping && shared.reader.CompareAndSwap(readerSleeping, readerMaySleep) {
		e.ringDoorbell()
	}
	if shared.membarrierRegistered.Load() == 0 && sys.MembarrierRegistered() {
		shared.membarrierRegistered.Store(1)
	}
}

// ringDoorbell wakes the peer. If the socket is full the peer is woken already, and if it is broken Notify says so.
func (e *endpoint) ringDoorbell() { _, _ = sys.Send(e.doorbell, []byte{0}) }

func (e *endpoint) countSlots(n int) {
	e.untilBusy -= n
	if e.untilBusy < 0 {
		e.becomeBusy()
	}
}

func (e *endpoint) becomeBusy() {
	e.untilBusy = busyAfter
	if !e.needsMembarrier && e.rx.control.membarrierRegistered.Load() != 0 && sys.MembarrierRegistered() && !membarrierDenied.Load() {
		e.needsMembarrier = true
		e.rx.control.reader.Store(readerBusy)
	}
}

func (e *endpoint) Arm() bool {
	if e.pending() || e.failure != nil {
		return false
	}
	e.untilBusy = busyAfter
	e.rx.control.reader.Swap(readerSleeping) // qemu-user lets a load pass a Store
	if e.needsMembarrier {
		e.needsMembarrier = false
		if !sys.GlobalMembarrier() {
			// Denied only now, as by a late seccomp filter. The writer fences from
			// here on, and its earlier stores drain while this side polls on.
			membarrierDenied.Store(true)
			return false
		}
	}
	if e.blocked {
		e.tx.control.writerBlocked.Swap(1)
		if e.spaceAvailable() {
			return false
		}
	}
	return !e.pending()
}

func (e *endpoint) pending() bool {
	_, inRing := e.rx.peek()
	_, inFastbox := e.peekFastbox()
	return inRing || inFastbox
}

func (e *endpoint) Notify() {
	var wakeups [64]byte
	if n, err := sys.Recv(e.doorbell, wakeups[:]); n == 0 && !errors.Is(err, unix.EAGAIN) {
		e.failure = fmt.Errorf("%w: its process ended or dropped the connection", status.ErrPeerLost)
	}
}
