package perftest

import "github.com/gocx-project/gocx/ucp"

// tagged drives the tests of tagged messages.
type tagged struct {
	*ucpConn
	match ucp.Match
}

func openTagged(t *trial) (*driver, error) {
	l, err := openUCPConn(t)
	if err != nil {
		return nil, err
	}
	tg := &tagged{ucpConn: l, match: ucp.Match{Tag: dataTag}}
	if t.Wildcard {
		tg.match = ucp.AnyTag // no signal is on its way while a receive for data is posted
	}
	d := l.newDriver()
	d.send = tg.send
	if t.test.op == opSyncMessage {
		d.send = tg.sendSync
	}
	if t.Unexpected {
		d.accept = tg.claim
	} else {
		d.postRecv = tg.post
	}
	return d, nil
}

func (d *tagged) send(slot, seq int) error {
	d.ep.StartSend(&d.started[slot], dataTag, d.fill(d.out[slot], seq).ucpBuffer)
	return nil
}

func (d *tagged) sendSync(slot, seq int) error {
	d.ep.StartSendSync(&d.started[slot], dataTag, d.fill(d.out[slot], seq).ucpBuffer)
	return nil
}

func (d *tagged) post(slot, _ int) error {
	d.worker.StartRecv(&d.posted[slot], d.match, d.in[slot].ucpBuffer)
	return nil
}

// claim starts a receive only once a probe has found the message.
func (d *tagged) claim(slot, _ int) error {
	c, err := d.probe()
	if err == nil {
		c.StartRecv(&d.posted[slot], d.in[slot].ucpBuffer)
	}
	return err
}

func (d *tagged) probe() (c ucp.Claim, err error) {
	if !d.Sleep {
		return d.worker.Claim(d.ctx, nil, d.match)
	}
	if ended := d.waitUntil(func() (found bool) {
		c, found, err = d.worker.TryClaim(nil, d.match)
		return found || err != nil
	}); ended != nil {
		return c, ended
	}
	return c, err
}
