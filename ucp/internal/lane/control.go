package lane

import (
	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/uct"
)

// A Control is a control record. Control records keep their order, and go ahead of every queued send.
type Control struct {
	Kind    uint8
	Header  uint64
	Payload wire.ControlPayload
}

const (
	// A peer that causes this many control records and reads none is not working properly.
	maxControlRecords     = 1 << 20
	maxIdleControlRecords = 16
)

// SendControl is QueueControl for a record with one number.
func (c *Conn) SendControl(kind uint8, header, number uint64) {
	c.QueueControl(Control{kind, header, wire.ControlPayload{First: number}})
}

// QueueControl sends a record at once if it can: the peer may be waiting for it, and this side may not call again.
func (c *Conn) QueueControl(record Control) {
	if c.HasEnded() {
		return
	}
	if c.TrySendControl(record) == nil {
		c.FlushCoalesced()
		return
	}
	c.control = append(c.control, record)
	if len(c.control) > maxControlRecords {
		c.End(wire.NewProtocolError("the peer reads none of the control records that it causes: queued=%d", maxControlRecords))
	}
	c.JoinBacklog()
}

// TrySendControl sends a record now, or returns uct.ErrFull.
func (c *Conn) TrySendControl(record Control) error {
	if len(c.control) > 0 {
		return uct.ErrFull
	}
	return c.writeControl(record)
}

func (c *Conn) writeControl(record Control) error {
	return c.Messages.Send(record.Kind, record.Header, record.Payload.Append(c.engine.Scratch[:0]))
}

// HasQueuedControl reports whether a control record waits for space in the lane.
func (c *Conn) HasQueuedControl() bool { return len(c.control) > 0 }

// ProgressControl sends the queued control records that fit, and returns their number.
func (c *Conn) ProgressControl() (count int) {
	for count < len(c.control) && c.writeControl(c.control[count]) == nil {
		count++
	}
	if count == len(c.control) {
		c.control = c.control[:0]
		c.FlushCoalesced()
	} else {
		c.control = c.control[count:]
	}
	return count
}

// Coalesces reports whether the message lane may keep an accepted record until a later poll.
func (c *Conn) Coalesces() bool { return c.coalesces }

// FlushCoalesced has the message lane send what it keeps. A peer that is far ahead can wait for
// the next poll, if that is sure to come, and so gets its control records many to a write.
func (c *Conn) FlushCoalesced() {
	if c.coalesces && (!c.engine.Sched.IsShared() || c.PendingRTS <= wire.RTSWindow) {
		_ = c.Messages.Push(nil) // what does not leave now leaves at a poll
	}
}

// WriteRecord copies prefix and buffer into one record of the message lane, or returns uct.ErrFull.
func (c *Conn) WriteRecord(kind uint8, header uint64, prefix []byte, buffer datatype.Buffer) error {
	if len(prefix) == 0 && buffer.IsContiguous() {
		return c.Messages.Send(kind, header, buffer.Data())
	}
	payload, err := c.Messages.Reserve(len(prefix) + buffer.Len())
	if err == nil {
		err = datatype.CopyFromUser(payload, prefix)
	}
	if err == nil {
		err = buffer.Pack(payload[len(prefix):], 0)
	}
	if err == nil {
		c.Messages.Commit(kind, header)
	}
	return err
}
