package perftest

import "github.com/gocx-project/gocx/ucp"

// byteStream drives the tests of an endpoint's stream.
type byteStream struct {
	*ucpConn
	bytes *ucp.Stream
}

func openBytes(t *trial) (*driver, error) {
	l, err := openUCPConn(t)
	if err != nil {
		return nil, err
	}
	s := &byteStream{l, l.ep.Stream()}
	d := l.newDriver()
	d.send = s.write
	if t.Partial {
		d.accept = s.readPartial
		d.waitRecv = nil
	} else {
		d.postRecv = s.readFull
	}
	return d, nil
}

func (d *byteStream) write(slot, seq int) error {
	d.bytes.StartWrite(&d.started[slot], d.fill(d.out[slot], seq).ucpBuffer)
	return nil
}

func (d *byteStream) readFull(slot, _ int) error {
	d.bytes.StartReadFull(&d.posted[slot], d.in[slot].ucpBuffer)
	return nil
}

func (d *byteStream) readPartial(slot, seq int) error {
	for done := 0; done < d.Size; {
		d.bytes.StartRead(&d.posted[slot], d.in[slot].ucpBuffer.Slice(done, d.Size-done))
		info, err := d.wait(&d.posted[slot])
		if err != nil {
			return err
		}
		done += info.Length
	}
	if !d.Verify {
		return nil
	}
	return d.checkMessage(d.in[slot], d.Size, seq)
}
