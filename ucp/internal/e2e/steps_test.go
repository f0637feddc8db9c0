package e2e

import (
	"testing"

	"github.com/gocx-project/gocx/ucp"
)

// A step is how far a rendezvous has come.
type step int

const (
	posted      step = iota // the receive waits, and nothing was sent
	rtsSent                 // the RTS is in flight
	unmatched               // the RTS waits for a receive
	matched                 // the receiver has asked for the data, or is about to read it
	midTransfer             // part of the data has arrived, by RTR or by get
)

func (s step) String() string {
	return [...]string{"posted", "RTS sent", "unmatched", "matched", "mid-transfer"}[s]
}

func eachStep(t *testing.T, steps []step, f func(*testing.T, step)) {
	for _, s := range steps {
		t.Run(s.String(), func(t *testing.T) { f(t, s) })
	}
}

// largeSize returns a length that cannot be in flight entirely while the receiver does not poll.
func (l lane) largeSize() int {
	if l.isSocket() {
		return 12 << 20
	}
	return 3 << 20
}

// A transfer is one large message. A request that has not been started has no peer.
type transfer struct {
	from, to      connectionEnd
	size          int
	send, receive request
}

const transferTag ucp.Tag = 77

// advanceTransfer takes a new transfer as far as the step. A default worker may take it
// further, up to where it needs its peer.
func advanceTransfer(from, to connectionEnd, size int, s step) *transfer {
	from.t.Helper()
	x := &transfer{from: from, to: to, size: size}
	if s == posted {
		x.startReceive()
		return x
	}
	if x.startSend(); s >= unmatched {
		pollUntil("the RTS has arrived", func() bool { return getCounter.run(to.peer, "unexpected_messages") > 0 }, from.peer, to.peer)
	}
	if s >= matched {
		x.startReceive()
	}
	if s >= midTransfer {
		pollUntil("data arrives", x.receive.touched, from.peer, to.peer)
	}
	return x
}

func (x *transfer) startSend()    { x.send = x.from.startSend(transferTag, x.size) }
func (x *transfer) startReceive() { x.receive = x.to.startReceive(transferTag, x.size) }
