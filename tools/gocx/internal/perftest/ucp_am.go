package perftest

import (
	"fmt"
	"sync/atomic"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
)

const dataHandler ucp.HandlerID = 1

// ucpAM drives ucp_am_lat and ucp_am_bw. The handler consumes short data, and
// leaves long data for the loop to fetch. With -M multi it may run on another goroutine.
type ucpAM struct {
	*ucpConn
	header        *buffer
	handled       uint64 // written only by the handler
	expectedCount uint64
	rendezvous    chan *ucp.Message
	// hasExpected is a field so that a wait allocates nothing.
	hasExpected func() bool
}

func openUCPAM(t *trial) (*driver, error) {
	l, err := openUCPConn(t)
	if err != nil {
		return nil, err
	}
	a := &ucpAM{ucpConn: l, header: plainBuffer(make([]byte, t.Header))}
	d := l.newDriver()
	a.hasExpected = func() bool { return atomic.LoadUint64(&a.handled) >= a.expectedCount }
	d.send = a.send
	d.accept = a.accept
	if t.Size > ucp.MaxInlineData {
		a.rendezvous = make(chan *ucp.Message, t.Window) // such a send completes only after its rendezvous receive
	} else {
		d.waitRecv = nil
	}
	a.worker.SetHandler(dataHandler, a.handle)
	return d, nil
}

func (d *ucpAM) handle(m *ucp.Message) {
	if err := d.consume(m, int(d.handled)); err != nil {
		d.fail(err)
		return
	}
	memory.StoreRelease(&d.handled, d.handled+1)
}

func (d *ucpAM) consume(m *ucp.Message, seq int) error {
	if m.Length != d.Size || len(m.Header) != d.Header || d.in == nil {
		return fmt.Errorf("%w: unexpected message %d, of %d bytes and a header of %d", errDataMismatch, seq, m.Length, len(m.Header))
	}
	if d.Verify {
		if err := d.check(m.Header, 0, seq); err != nil {
			return fmt.Errorf("%w, in the header", err)
		}
		if err := d.check(m.Data, 0, seq); err != nil {
			return err
		}
	}
	if d.rendezvous != nil {
		if len(d.rendezvous) == cap(d.rendezvous) {
			return fmt.Errorf("%w: more messages in flight than the window of %d", status.ErrProtocol, d.Window)
		}
		d.rendezvous <- m.Keep()
	} else if d.CopyOut {
		d.in[0].store(m.Data)
	}
	return nil
}

func (d *ucpAM) send(slot, seq int) error {
	d.ep.StartSendMessage(&d.started[slot], dataHandler, d.fill(d.header, seq).parts[0], d.fill(d.out[slot], seq).ucpBuffer)
	return nil
}

// accept waits for the message, and starts to fetch its data if that is long.
func (d *ucpAM) accept(slot, seq int) error {
	if atomic.LoadUint64(&d.handled) <= uint64(seq) {
		d.expectedCount = uint64(seq) + 1
		if err := d.waitUntil(d.hasExpected); err != nil {
			return err
		}
	}
	if d.rendezvous != nil {
		(<-d.rendezvous).StartFetch(&d.posted[slot], d.in[slot].ucpBuffer)
	}
	return nil
}
