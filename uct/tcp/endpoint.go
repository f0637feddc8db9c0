package tcp

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

type endpoint struct {
	iface    *iface
	fd       int
	entry    *poll.Entry
	watch    *watch   // nil on a Unix socket
	tls      *session // nil without TLS
	receiver uct.Receiver
	tx       txBuffer
	rx       rxBuffer
	readable bool // epoll has said so since the last read
	used     bool // since the last Trim
}

func (e *endpoint) Start(receiver uct.Receiver) (err error) {
	e.receiver = receiver
	if e.tls != nil {
		e.tls.conn.SetRecordIO(e.tls)
	}
	e.entry, err = e.iface.loop.Add(e, poll.Options{FD: e.fd, UsesSyscall: true})
	return err
}

func (*endpoint) Import([]byte) (uct.Remote, error) {
	return nil, fmt.Errorf("%w: tcp has no remote memory access", status.ErrUnsupported)
}

func (e *endpoint) Poll() int {
	work := 0
	if e.tx.busy() {
		// A sender that waits for its own write is not delayed by a read that would find nothing.
		work = e.pollSends()
		if work > 0 && !e.readable && e.tx.skippedReads < maxSkippedReads {
			e.tx.skippedReads++
			return work
		}
	} else {
		e.tx.inBurst = false
	}
	e.tx.skippedReads = 0
	e.readable = false
	accepted := e.tx.accepted
	e.tx.polling = true
	received, err := e.pollReceives()
	e.tx.polling = false
	if e.tx.accepted != accepted && !e.tx.stalled {
		e.write()
	}
	switch {
	case err != nil:
		e.entry.Remove()
		e.receiver.Fail(err)
		return work + received + 1
	case received > 0:
		e.iface.lastReceiver = e
		e.used = true
	case work == 0 && e.iface.lastReceiver != e && !e.tx.busy() && e.Arm():
		e.entry.Suspend()
	}
	return work + received
}

const maxSkippedReads = 16

func (e *endpoint) Arm() bool {
	if e.rx.hasMessage() || !e.tx.canSleep() || e.tls != nil && e.tls.unread {
		return false
	}
	e.tx.inBurst = false
	e.releaseRxBuffer()
	if len(e.tx.flushes) > 0 {
		e.entry.ActivateDeferred() // no event tells of an acknowledgement
	}
	return e.entry.WatchWritable(e.tx.queued() > 0 && !e.tx.broken)
}

func (e *endpoint) Notify() {
	e.readable = true
	e.entry.WatchWritable(false)
}

func (e *endpoint) Trim() {
	if !e.used {
		e.tx.trim()
		e.releaseRxBuffer()
		e.releaseSpare()
	}
	e.used = false
}

// releaseSpare frees the spare buffer unless another endpoint is receiving. There can be one without a
// lastReceiver, from a sender's reads that found nothing.
func (e *endpoint) releaseSpare() {
	if i := e.iface; i.lastReceiver == e || i.lastReceiver == nil {
		i.lastReceiver = nil
		i.spare = nil
	}
}

func (e *endpoint) Close() error {
	if e.fd < 0 {
		return nil
	}
	if e.entry != nil { // else this need not be the loop's owner
		e.entry.Remove()
		e.releaseSpare()
	}
	if e.watch != nil {
		e.iface.monitor.remove(e.watch)
	}
	err := unix.Close(e.fd)
	e.fd = -1
	e.rx = rxBuffer{}
	e.tls = nil
	e.tx.abort()
	return err
}
