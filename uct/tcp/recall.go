package tcp

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
)

// detachedCompletion replaces a waiter's Completion after Recall. The waiter itself stays, since a
// completion may call Recall during the iteration over the list.
type detachedCompletion struct{}

func (detachedCompletion) Complete(error) {}

func (e *endpoint) Recall(done uct.Completion) bool {
	o := &e.tx
	for i, w := range o.waiters {
		if w.done != done {
			continue
		}
		o.waiters[i].done = detachedCompletion{}
		// Of the waiters for one position, only the first can have brought a payload.
		if i == 0 || o.waiters[i-1].until != w.until {
			e.copyPartEndingAt(w.until)
		}
	}
	return true
}

// copyPartEndingAt copies the unwritten rest of a caller's payload into staged, whose capacity is
// reused. The part keeps its position in the order.
func (e *endpoint) copyPartEndingAt(position uint64) {
	o, end := &e.tx, e.tx.written
	index := slices.IndexFunc(o.parts, func(part []byte) bool {
		end += uint64(len(part))
		return end == position
	})
	if index < 0 || o.broken {
		return
	}
	o.seal()
	start, size := len(o.staged), len(o.parts[index])
	o.staged = slices.Grow(o.staged, size)[:start+size]
	err := memory.Copy(o.staged[start:], o.parts[index])
	o.parts[index] = o.staged[start:]
	o.sealed = len(o.staged)
	if err != nil { // unmapped while pending: the frame cannot be finished, as in a write that faults
		o.broken = true
		e.rx.writeError = unix.EFAULT
		_ = unix.Shutdown(e.fd, unix.SHUT_RDWR)
	}
}
