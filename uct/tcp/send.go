package tcp

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
)

// A write costs microseconds however little it carries. So a single message is written at once, but
// one that closely follows a write, with no waiting in between, is coalesced with the rest of its
// burst and written at the next poll.
const (
	burstGap = 20 * time.Microsecond
	// A burst is written when it has grown to this.
	burstWriteSize = 256 << 10

	// Shorter zero-copy payloads are cheaper to copy than to describe to the kernel.
	minZeroCopy = 1 << 10

	maxStaged = 64 << 10
	maxQueued = 1 << 20 // keeps a small message from waiting long behind large ones
	maxParts  = 256
)

// A txBuffer holds what was accepted and is not yet written to the socket.
type txBuffer struct {
	staged []byte   // frames and copied payloads; appended to until all is written
	parts  [][]byte // what to write, in order: runs of staged, and callers' payloads
	sealed int      // staged[sealed:] follows parts
	iovecs []unix.Iovec

	accepted, written uint64 // cumulative bytes
	waiters           []waiter
	flushes           []waiter // wait for the peer's kernel to acknowledge

	reserved     int
	wroteAt      time.Duration
	skippedReads int
	inBurst      bool // nothing has waited since the last write
	polling      bool // the receiver's replies are written together, at the end of the poll
	coalescing   bool // a message waits to be coalesced
	stalled      bool // the socket took less than it was offered
	returnedFull bool // a send returned ErrFull
	broken       bool // a write failed; reading continues until it reports the cause
}

// A waiter completes when the stream has been written up to until.
type waiter struct {
	until uint64
	done  uct.Completion
}

func (o *txBuffer) queued() int { return int(o.accepted - o.written) }

func (o *txBuffer) busy() bool {
	return o.accepted != o.written || len(o.waiters) > 0 || len(o.flushes) > 0 || o.returnedFull
}

// canSleep reports whether all that is left waits for the socket or the peer.
func (o *txBuffer) canSleep() bool {
	if len(o.waiters) > 0 && o.waiters[0].until <= o.written {
		return false
	}
	return o.broken || o.stalled || o.queued() == 0 && !o.returnedFull
}

func (e *endpoint) Send(id uint8, header uint64, payload []byte) error {
	if err := e.stage(frame{len(payload), id, false, header}, payload); err != nil {
		return err
	}
	e.writeOrCoalesce()
	return nil
}

func (e *endpoint) stage(f frame, payload []byte) error {
	buffer, err := e.Reserve(len(payload))
	if err != nil {
		return err
	}
	if memory.InHeapRange(payload) {
		copy(buffer, payload)
	} else if err := memory.Copy(buffer, payload); err != nil {
		return err
	}
	e.tx.commit(f, len(payload))
	return nil
}

func (e *endpoint) Reserve(size int) ([]byte, error) {
	if uint(size) > maxCopied {
		return nil, uct.CheckLength(size, maxCopied)
	}
	o := &e.tx
	if o.full(size) && !o.stalled {
		e.write()
	}
	if o.full(size) {
		o.returnedFull = true
		e.entry.Activate()
		return nil, uct.ErrFull
	}
	o.staged = slices.Grow(o.staged, frameSize+size)
	o.reserved = size
	start := len(o.staged) + frameSize
	return o.staged[start : start+size : start+size], nil
}

func (o *txBuffer) full(size int) bool {
	return len(o.staged)+frameSize+size > maxStaged || o.queued() >= maxQueued || len(o.parts) >= maxParts || o.broken
}

// Commit leaves the write to the next send, Push or poll, so that a message in two parts is one packet.
func (e *endpoint) Commit(id uint8, header uint64) {
	e.tx.commit(frame{e.tx.reserved, id, false, header}, e.tx.reserved)
	e.entry.Activate()
}

// commit accepts a frame and the copied bytes behind it.
func (o *txBuffer) commit(f frame, copied int) {
	start := len(o.staged)
	o.staged = o.staged[:start+frameSize+copied]
	f.put(o.staged[start:])
	o.accepted += uint64(frameSize + copied)
}

func (e *endpoint) SendZeroCopy(id uint8, header uint64, payload []byte, _ uct.Region, done uct.Completion) error {
	if len(payload) < minZeroCopy {
		if err := e.stage(frame{len(payload), id, false, header}, payload); err != nil {
			return err
		}
		return e.Push(done)
	}
	if err := uct.CheckLength(len(payload), maxZeroCopy); err != nil {
		return err
	}
	if _, err := e.Reserve(0); err != nil {
		return err
	}
	// A fault inside the kernel would leave half a frame on the wire.
	if err := memory.CheckReadable(payload); err != nil {
		return err
	}
	o := &e.tx
	o.commit(frame{len(payload), id, true, header}, 0)
	o.seal()
	o.parts = append(o.parts, payload)
	o.accepted += uint64(len(payload))
	return e.Push(done)
}

func (o *txBuffer) seal() {
	if o.sealed < len(o.staged) {
		o.parts = append(o.parts, o.staged[o.sealed:])
		o.sealed = len(o.staged)
	}
}

func (e *endpoint) Push(done uct.Completion) error {
	o := &e.tx
	if done == nil && !o.polling {
		o.inBurst = false
	}
	e.writeOrCoalesce()
	if o.queued() == 0 {
		return nil
	} else if done == nil {
		return uct.ErrPending
	}
	o.waiters = append(o.waiters, waiter{o.accepted, done})
	return uct.ErrPending
}

// writeOrCoalesce writes what is queued, unless it is better coalesced with later sends.
func (e *endpoint) writeOrCoalesce() {
	o := &e.tx
	coalesce := o.queued() < burstWriteSize && (o.polling || o.inBurst && (o.coalescing || sys.Now()-o.wroteAt < burstGap))
	if !coalesce && !o.stalled {
		e.write()
	}
	o.coalescing = o.queued() > 0
	if o.coalescing || len(o.waiters) > 0 {
		e.entry.Activate()
	}
}

// write passes all that is queued to the socket, and reports whether it accepted any.
func (e *endpoint) write() bool {
	o := &e.tx
	if o.queued() == 0 || o.broken {
		return false
	}
	o.seal()
	var n int
	var err error
	if e.tls != nil {
		n, err = e.tls.send(o.parts)
	} else if len(o.parts) == 1 {
		n, err = sys.Send(e.fd, o.parts[0])
	} else {
		for _, part := range o.parts {
			o.iovecs = append(o.iovecs, sys.Iovec(part))
		}
		n, err = sys.SendVector(e.fd, o.iovecs)
		o.iovecs = slices.Delete(o.iovecs, 0, len(o.iovecs))
	}
	if err != nil && !errors.Is(err, unix.EAGAIN) {
		o.broken = true
		e.rx.writeError = err
		_ = unix.Shutdown(e.fd, unix.SHUT_RDWR) // what has arrived is still read, and then the end
	}
	o.consume(n)
	o.wroteAt = sys.Now()
	o.stalled = o.queued() > 0
	o.coalescing = false
	o.inBurst = true
	e.used = true
	return n > 0
}

func (o *txBuffer) consume(n int) {
	o.written += uint64(n)
	writtenParts := 0
	for ; writtenParts < len(o.parts) && n >= len(o.parts[writtenParts]); writtenParts++ {
		n -= len(o.parts[writtenParts])
	}
	o.parts = slices.Delete(o.parts, 0, writtenParts)
	if len(o.parts) > 0 {
		o.parts[0] = o.parts[0][n:]
	} else {
		o.staged = o.staged[:0]
		o.sealed = 0
	}
}

func (e *endpoint) pollSends() (work int) {
	o := &e.tx
	if e.write() {
		work++
	}
	if o.returnedFull && (work > 0 || o.queued() == 0) && !o.broken {
		o.returnedFull = false
		work++
	}
	work += completeWaiters(&o.waiters, o.written, nil)
	if len(o.flushes) > 0 {
		work += completeWaiters(&o.flushes, e.acknowledged(), nil)
	}
	return work
}

// completeWaiters finishes the waiters up to position. They may append to the list.
func completeWaiters(list *[]waiter, position uint64, err error) (n int) {
	for ; n < len(*list) && (*list)[n].until <= position; n++ {
		(*list)[n].done.Complete(err)
	}
	*list = slices.Delete(*list, 0, n)
	return n
}

// acknowledged returns how much of the stream the peer's kernel has. Closing a
// TCP socket can reset the connection, which discards the rest. Records of TLS
// are longer than their contents, which only delays the answer.
func (e *endpoint) acknowledged() uint64 {
	if e.watch == nil { // a Unix socket writes into the peer's queue
		return e.tx.written
	}
	unacknowledged, err := unix.IoctlGetInt(e.fd, unix.SIOCOUTQ)
	if err != nil || uint64(unacknowledged) > e.tx.written {
		return 0
	}
	return e.tx.written - uint64(unacknowledged)
}

func (e *endpoint) Flush(done uct.Completion) error {
	o := &e.tx
	e.write()
	if e.acknowledged() == o.accepted {
		return nil
	}
	o.flushes = append(o.flushes, waiter{o.accepted, done})
	e.entry.Activate()
	return uct.ErrPending
}

func (o *txBuffer) trim() {
	if !o.busy() {
		*o = txBuffer{accepted: o.accepted, written: o.written, broken: o.broken}
	}
}

func (o *txBuffer) abort() {
	o.broken = true
	o.parts = nil
	o.staged = nil
	completeWaiters(&o.waiters, o.written, nil)
	completeWaiters(&o.waiters, o.accepted, status.ErrClosed)
	completeWaiters(&o.flushes, o.accepted, status.ErrClosed)
}
