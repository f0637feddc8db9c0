package perftest

// A driver is one thread's side of an open test: the steps that the loops take
// for operation number seq, in a slot of the window. Numbers go on from the
// warm-up. A step with nothing to do is nil, which costs less than a call.
type driver struct {
	connection
	// The sender starts an operation with send, and waits for its completion with waitSend.
	send, waitSend step
	// The receiver calls postRecv before the message is sent, accept once it may have
	// been sent, and waitRecv before the slot is reused.
	postRecv, accept, waitRecv step
	// finish ends a loop. After a stream, it returns on the client only when the server has all of the data.
	finish func() error
	// verifyTarget checks this side's memory, when both sides have finished.
	verifyTarget func() error
}

type step func(slot, seq int) error

func (s step) call(slot, seq int) error {
	if s == nil {
		return nil
	}
	return s(slot, seq)
}

// A connection is what a driver runs on.
type connection interface {
	transports() []string
	explain() string
}

// loop runs the meter's total of iterations, numbered from first.
func (t *trial) loop(d *driver, m *meter, first int) (err error) {
	switch {
	case t.test.mode == pingPong:
		err = t.pingPong(d, m, first)
	case t.client || !t.test.op.oneSided():
		err = t.stream(d, m, first)
	}
	if err = rootCause(t.ctx, err); err != nil {
		return err
	}
	return d.finish()
}

func (t *trial) pingPong(d *driver, m *meter, first int) error {
	for seq := first; seq < first+m.total; seq++ {
		if err := d.postRecv.call(0, seq); err != nil {
			return err
		}
		if !t.client {
			if err := d.receive(seq); err != nil {
				return err
			}
		}
		if err := d.send(0, seq); err != nil || !m.tick() {
			return err
		}
		if t.client {
			if err := d.receive(seq); err != nil {
				return err
			}
		}
		if err := d.waitSend.call(0, seq); err != nil {
			return err
		}
	}
	return nil
}

func (d *driver) receive(seq int) error {
	if err := d.accept.call(0, seq); err != nil {
		return err
	}
	return d.waitRecv.call(0, seq)
}

// stream iterates one window past the last send, to complete the operations in flight.
func (t *trial) stream(whole *driver, m *meter, first int) error {
	d := *whole
	window := t.Window
	end := first + m.total
	if !t.client {
		d.send = nil
		d.waitSend = nil
	}
	if !t.server {
		d.postRecv = nil
		d.accept = nil
		d.waitRecv = nil
	}
	for seq, slot := first, 0; seq < end+window; seq++ {
		if old := seq - window; old >= first {
			if err := d.waitRecv.call(slot, old); err != nil {
				return err
			}
			if err := d.waitSend.call(slot, old); err != nil {
				return err
			}
		}
		if seq < end {
			if err := d.postRecv.call(slot, seq); err != nil {
				return err
			}
			if err := d.send.call(slot, seq); err != nil {
				return err
			}
			if err := d.accept.call(slot, seq); err != nil || !m.tick() {
				return err
			}
		}
		slot++
		if slot == window {
			slot = 0
		}
	}
	return nil
}
