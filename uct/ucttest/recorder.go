package ucttest

import (
	"testing"
)

// A receivedMessage is one message, put together from its fragments.
type receivedMessage struct {
	id        uint8
	header    uint64
	payload   []byte
	fragments int
}

// A recorder is a Receiver that keeps what comes, and checks when it comes.
// Checks give each message a header that differs from the one before.
type recorder struct {
	t        *testing.T
	received []receivedMessage
	failure  error

	calling bool // the transport may call back
	refused bool // Receive has returned false in this poll
	closed  bool

	oneAtATime bool
	// receive, if set, takes messages instead of received messages.
	receive     func(id uint8, header uint64, payload []byte)
	destination func(size int) []byte
}

func (r *recorder) expect(call string) {
	switch {
	case !r.calling || r.closed:
		r.t.Errorf("%s was called outside a poll, or after Close", call)
	case r.failure != nil:
		r.t.Errorf("%s was called after Fail", call)
	}
}

func (r *recorder) Receive(id uint8, header uint64, payload []byte) bool {
	r.expect("Receive")
	if r.refused {
		r.t.Error("Receive was called again in the poll in which it returned false")
	}
	r.refused = r.oneAtATime
	if r.receive != nil {
		r.receive(id, header, payload)
	} else {
		r.record(id, header, payload)
	}
	return !r.refused
}

func (r *recorder) record(id uint8, header uint64, payload []byte) {
	if n := len(r.received); n == 0 || r.received[n-1].id != id || r.received[n-1].header != header {
		r.received = append(r.received, receivedMessage{id: id, header: header})
	}
	last := &r.received[len(r.received)-1]
	last.payload = append(last.payload, payload...)
	last.fragments = last.fragments + 1
}

func (r *recorder) Place(_ uint8, _ uint64, size int) []byte {
	r.expect("Place")
	if size <= 0 {
		r.t.Errorf("Place was asked for %d bytes", size)
	}
	if r.destination == nil {
		return nil
	}
	return r.destination(size)
}

func (r *recorder) Fail(err error) {
	r.expect("Fail")
	if err == nil {
		r.t.Error("Fail was called without an error")
	}
	r.failure = err
}

// has reports whether as much has arrived as expected holds.
func (r *recorder) has(expected []receivedMessage) bool {
	last := len(expected) - 1
	return len(r.received) > len(expected) ||
		len(r.received) == len(expected) && (last < 0 || len(r.received[last].payload) >= len(expected[last].payload))
}

// verify compares and forgets the received messages. An expected message with no fragments may come in any number.
func (r *recorder) verify(expected []receivedMessage) {
	r.t.Helper()
	if len(r.received) != len(expected) {
		r.t.Fatalf("%d messages arrived, expected %d; failure: %v", len(r.received), len(expected), r.failure)
	}
	for i, got := range r.received {
		if got.id != expected[i].id || got.header != expected[i].header || expected[i].fragments != 0 && got.fragments != expected[i].fragments {
			r.t.Fatalf("message %d has id %d and header %#x, in %d fragments; expected id %d and header %#x",
				i, got.id, got.header, got.fragments, expected[i].id, expected[i].header)
		}
		expectBytes(r.t, "payload", got.payload, expected[i].payload)
	}
	r.received = nil
}
