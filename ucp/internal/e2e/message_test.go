package e2e

import (
	"bytes"
	"fmt"

	"github.com/gocx-project/gocx/ucp"
)

// A message's bytes count from 1 to period, over and over, from a start that its tag
// gives. The period is prime, so that a piece that is off by a power of two shows.
const (
	period = 251
	poison = 0xff // in no message
)

var cycles = func() []byte {
	b := make([]byte, 257*period)
	for i := range b {
		b[i] = byte(i%period + 1)
	}
	return b
}()

// getPayload returns a whole number of periods of the tag's message.
func getPayload(tag ucp.Tag) []byte { return cycles[tag%period:][:len(cycles)-period] }

func fill(b []byte, tag ucp.Tag) []byte {
	for rest := b; len(rest) > 0; {
		rest = rest[copy(rest, getPayload(tag)):]
	}
	return b
}

// verify checks that a receive into b got the whole message with that tag.
func verify(b []byte, tag ucp.Tag, info ucp.Info) error {
	if info.Tag != tag || info.Length != len(b) {
		return fmt.Errorf("received tag %d with %d bytes, expected tag %d with %d", info.Tag, info.Length, tag, len(b))
	}
	for at, expected := 0, getPayload(tag); at < len(b); at += len(expected) {
		if n := min(len(expected), len(b)-at); !bytes.Equal(b[at:at+n], expected[:n]) {
			return fmt.Errorf("message %d was delivered with wrong bytes between %d and %d", tag, at, at+n)
		}
	}
	return nil
}

// A series is Count messages of one size, whose tags count from Tag.
type series struct {
	Endpoint    int
	Tag         ucp.Tag
	Size, Count int
}

func (e connectionEnd) series(count, size int) series { return series{e.id, 0, size, count} }

func (n *node) send(s series) error {
	b := make([]byte, s.Size)
	for tag := s.Tag; tag < s.Tag+ucp.Tag(s.Count); tag++ {
		if err := n.endpoints[s.Endpoint].Send(n.ctx, tag, fill(b, tag)); err != nil {
			return err
		}
	}
	return nil
}

// receive takes any tag, so that it checks the order too.
func (n *node) receive(s series) error {
	b := make([]byte, s.Size)
	for tag := s.Tag; tag < s.Tag+ucp.Tag(s.Count); tag++ {
		info, err := n.endpoints[s.Endpoint].Recv(n.ctx, ucp.AnyTag, b)
		if err == nil {
			err = verify(b, tag, info)
		}
		if err != nil {
			return fmt.Errorf("after %d of %d messages: %w", tag-s.Tag, s.Count, err)
		}
	}
	return nil
}

var send, receive = defineVoidCommand((*node).send), defineVoidCommand((*node).receive)

// transmit moves count messages and checks them.
func transmit(from, to connectionEnd, count, size int) {
	from.t.Helper()
	sent := send.start(from.peer, from.series(count, size))
	receive.run(to.peer, to.series(count, size))
	sent.get()
}

// exchangeMessages checks that messages of every protocol pass both ways.
func exchangeMessages(a, b connectionEnd) {
	a.t.Helper()
	for _, size := range []int{8, 40 << 10, 300 << 10} {
		transmit(a, b, 1, size)
		transmit(b, a, 1, size)
	}
}

// An operation is a request in a peer, with its buffer.
type operation struct {
	ucp.Request
	tag      ucp.Tag
	buffer   []byte
	receives bool
}

func (n *node) newOperation(s series, receives bool) (*operation, int) {
	o := &operation{tag: s.Tag, buffer: make([]byte, s.Size), receives: receives}
	n.operations = append(n.operations, o)
	return o, len(n.operations) - 1
}

// touched looks at a buffer that the worker may be writing to.
//
//go:norace
func (o *operation) touched() bool { return o.buffer[0] != 0 }

var (
	startSend = defineCommand(func(n *node, s series) (int, error) {
		o, id := n.newOperation(s, false)
		n.endpoints[s.Endpoint].StartSend(&o.Request, s.Tag, ucp.Bytes(fill(o.buffer, s.Tag)))
		return id, nil
	})
	startReceive = defineCommand(func(n *node, s series) (int, error) {
		o, id := n.newOperation(s, true)
		n.endpoints[s.Endpoint].StartRecv(&o.Request, ucp.Match{Tag: s.Tag}, ucp.Bytes(o.buffer))
		return id, nil
	})
	// await checks what a successful receive delivered.
	await = defineVoidCommand(func(n *node, id int) error {
		o := n.operations[id]
		info, err := o.Wait(n.ctx)
		if err == nil && o.receives {
			return verify(o.buffer, o.tag, info)
		}
		return err
	})
	cancel = defineVoidCommand(func(n *node, id int) error {
		n.operations[id].Cancel()
		return nil
	})
	overwrite = defineVoidCommand(func(n *node, id int) error {
		b := n.operations[id].buffer
		for done := copy(b, []byte{poison}); done < len(b); {
			done += copy(b[done:], b[:done])
		}
		return nil
	})
	isDone      = defineCommand(func(n *node, id int) (bool, error) { return n.operations[id].Done(), nil })
	isTouched   = defineCommand(func(n *node, id int) (bool, error) { return n.operations[id].touched(), nil })
	countPoison = defineCommand(func(n *node, id int) (int, error) { return bytes.Count(n.operations[id].buffer, []byte{poison}), nil })
)

// A request is the test's handle on an operation.
type request struct {
	*peer
	id int
}

func (e connectionEnd) startSend(tag ucp.Tag, size int) request {
	e.t.Helper()
	return request{e.peer, startSend.run(e.peer, series{e.id, tag, size, 1})}
}

func (e connectionEnd) startReceive(tag ucp.Tag, size int) request {
	e.t.Helper()
	return request{e.peer, startReceive.run(e.peer, series{e.id, tag, size, 1})}
}

func (r request) wait() error   { return await.tryRun(r.peer, r.id) }
func (r request) done() bool    { return isDone.run(r.peer, r.id) }
func (r request) touched() bool { return isTouched.run(r.peer, r.id) }

// waitForBoth waits for requests of two peers, each of which may need the other to poll.
func waitForBoth(a, b request) (aErr, bErr error) {
	a.t.Helper()
	first := await.start(a.peer, a.id)
	bErr = b.wait()
	_, aErr = first.wait()
	return aErr, bErr
}
