package self

import (
	"encoding/binary"
	"slices"

	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/internal/direct"
)

const (
	maxPayload = 64 << 10
	// maxQueued bounds each of an endpoint's two buffers.
	maxQueued = 256 << 10
	// A record is the header, the payload's length, the id, padding and the payload.
	lengthAt, idAt, payloadAt = 8, 12, 16
)

// An endpoint queues in two buffers that alternate. A receiver that sends
// appends to the other one, so its payload stays valid and a poll is bounded.
type endpoint struct {
	*iface
	receiver uct.Receiver
	entry    *poll.Entry

	filling  []byte
	reserved int // the size of the record that follows filling
	draining []byte
	drained  int
	used     bool // since the last Trim
	closed   bool

	freeRemotes direct.FreeList[remote]
}

func (e *endpoint) Start(receiver uct.Receiver) (err error) {
	e.receiver = receiver
	e.entry, err = e.loop.Add(e, poll.Options{FD: -1})
	return err
}

func (e *endpoint) Send(id uint8, header uint64, payload []byte) error {
	buffer, err := e.Reserve(len(payload))
	if err != nil {
		return err
	}
	if err := copyGuarded(buffer, payload); err != nil {
		return err
	}
	e.Commit(id, header)
	return nil
}

func (e *endpoint) Reserve(size int) ([]byte, error) {
	if e.closed {
		return nil, status.ErrClosed
	}
	if err := uct.CheckLength(size, maxPayload); err != nil {
		return nil, err
	}
	start, record := len(e.filling), payloadAt+size
	if start+record > maxQueued {
		return nil, uct.ErrFull
	}
	e.filling = slices.Grow(e.filling, record)
	e.reserved = record
	return e.filling[start+payloadAt : start+record : start+record], nil
}

func (e *endpoint) Commit(id uint8, header uint64) {
	start := len(e.filling)
	e.filling = e.filling[:start+e.reserved]
	record := e.filling[start:]
	binary.NativeEndian.PutUint64(record, header)
	binary.NativeEndian.PutUint32(record[lengthAt:], uint32(e.reserved-payloadAt))
	record[idAt] = id
	e.used = true
	e.entry.Activate()
}

func (e *endpoint) SendZeroCopy(id uint8, header uint64, payload []byte, _ uct.Region, _ uct.Completion) error {
	return e.Send(id, header, payload)
}

func (*endpoint) Push(uct.Completion) error  { return nil }
func (*endpoint) Recall(uct.Completion) bool { return true }
func (*endpoint) Flush(uct.Completion) error { return nil }

func (e *endpoint) Close() error {
	if e.entry != nil {
		e.entry.Remove()
	}
	e.closed = true
	e.filling = nil
	e.draining = nil
	e.drained = 0
	return nil
}

// Poll implements [poll.Source], as do the three methods below.
func (e *endpoint) Poll() (work int) {
	if e.drained == len(e.draining) {
		if len(e.filling) == 0 {
			return 0
		}
		e.filling, e.draining, e.drained = e.draining[:0], e.filling, 0
	}
	for more := true; more && e.drained < len(e.draining); work++ {
		record := e.draining[e.drained:]
		end := payloadAt + int(binary.NativeEndian.Uint32(record[lengthAt:]))
		e.drained += end
		more = e.receiver.Receive(record[idAt], binary.NativeEndian.Uint64(record), record[payloadAt:end:end])
	}
	return work
}

func (e *endpoint) Arm() bool { return e.empty() }

func (*endpoint) Notify() {}

func (e *endpoint) Trim() {
	if !e.used && e.empty() {
		e.filling = nil
		e.draining = nil
		e.drained = 0
	}
	e.used = false
}

func (e *endpoint) empty() bool { return len(e.filling) == 0 && e.drained == len(e.draining) }
