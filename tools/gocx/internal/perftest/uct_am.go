package perftest

import (
	"fmt"

	"github.com/gocx-project/gocx/uct"
)

// The ids of a transport's messages.
const (
	uctDataID = iota
	uctAckID
)

// uctAM drives am_lat and am_bw. A message's header is its number.
type uctAM struct {
	*uctConn
	length          int // of a payload
	short, buffered bool

	received, expectedCount int
	offset                  int // within the message that is arriving in parts
	acked                   bool
	// hasExpected is a field so that a wait allocates nothing.
	hasExpected func() bool
}

func openUCTAM(t *trial) (*driver, error) {
	l, err := openUCTConn(t, t.Size-uctHeaderSize)
	if err != nil {
		return nil, err
	}
	r := &uctAM{uctConn: l, length: t.Size - uctHeaderSize, short: t.Layout == layoutShort, buffered: t.Layout == layoutBuffered}
	r.hasExpected = func() bool { return r.received >= r.expectedCount }
	d := &driver{connection: l, send: r.send, accept: r.accept, finish: r.finish}
	if t.Layout == layoutZeroCopy {
		d.waitSend = l.waitSend
	}
	return d, r.ep.Start(r)
}

// Receive counts a message once all of its parts have come.
func (d *uctAM) Receive(id uint8, header uint64, payload []byte) bool {
	if id == uctAckID {
		d.acked = true
		return true
	}
	if header != uint64(d.received) || d.offset+len(payload) > d.length {
		d.fail(fmt.Errorf("%w: %d bytes of message %d came at byte %d of message %d", errDataMismatch, len(payload), header, d.offset, d.received))
		return false
	}
	if d.Verify {
		if err := d.check(payload, d.offset, d.received); err != nil {
			d.fail(err)
			return false
		}
	}
	d.offset += len(payload)
	if d.offset == d.length {
		d.offset = 0
		d.received++
	}
	return true
}

// Place lets a zero-copy payload go straight to the buffer.
func (d *uctAM) Place(uint8, uint64, int) []byte {
	if d.in == nil {
		return nil
	}
	return d.in[0].parts[0][d.offset:]
}

func (d *uctAM) trySend(slot, seq int, payload []byte) error {
	switch {
	case d.short:
		return d.ep.Send(uctDataID, uint64(seq), payload)
	case d.buffered:
		reserved, err := d.ep.Reserve(len(payload))
		if err == nil {
			copy(reserved, payload)
			d.ep.Commit(uctDataID, uint64(seq))
		}
		return err
	}
	c := &d.slots[slot]
	return c.recordStart(d.ep.SendZeroCopy(uctDataID, uint64(seq), payload, nil, c))
}

func (d *uctAM) send(slot, seq int) error {
	payload := d.fill(d.out[slot], seq).parts[0]
	if err := d.trySend(slot, seq, payload); err != uct.ErrFull { //nolint:errorlint // never wrapped
		return err
	}
	return d.retryWhileFull(func() error { return d.trySend(slot, seq, payload) })
}

func (d *uctAM) accept(_, seq int) error {
	if d.received > seq {
		return nil
	}
	d.expectedCount = seq + 1
	return d.waitUntil(d.hasExpected)
}

// finish also waits until all sends have been transmitted, since nothing polls after a loop.
func (d *uctAM) finish() (err error) {
	switch {
	case !d.receives():
		err = d.waitUntil(func() bool { return d.acked })
		d.acked = false
	case !d.sends():
		err = d.retryWhileFull(func() error { return d.ep.Send(uctAckID, 0, nil) })
	}
	if err != nil {
		return err
	}
	return d.complete(d.ep.Push)
}
