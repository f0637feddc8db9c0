package uct

import (
	"fmt"

	"github.com/gocx-project/gocx/ucs/status"
)

// An Endpoint is one end of a connection.
//
// An active message is an id, a 64-bit header and a payload. Messages arrive in
// the order accepted, whichever method sent them. A payload that cannot be read
// fails with [status.ErrBadAddress] and sends nothing. A dead peer is reported
// by [Receiver.Fail] alone: until then sends are accepted or find the transport full.
type Endpoint interface {
	// Start joins the loop and delivers to receiver from the next poll on. It
	// comes before any other method but Close; until then, any goroutine may hold the endpoint.
	Start(receiver Receiver) error

	// Send copies a message into the transport, or returns [ErrFull].
	Send(id uint8, header uint64, payload []byte) error
	// Reserve returns a buffer for a payload of size bytes, or [ErrFull]. Fill it and call Commit; any
	// other call on the endpoint or its loop abandons it.
	Reserve(size int) ([]byte, error)
	// Commit sends the whole buffer that Reserve has just returned.
	Commit(id uint8, header uint64)
	// SendZeroCopy sends payload, in place if the transport can. It returns nil
	// when the message has left this process, [ErrPending] or [ErrFull].
	//
	// The payload may arrive as several consecutive messages, each with this id
	// and header. The region is nil unless the transport has [CapLocalRegion].
	SendZeroCopy(id uint8, header uint64, payload []byte, region Region, done Completion) error
	// Push flushes coalesced sends. It returns nil if every accepted message has left this process, so
	// that it arrives without another call; otherwise [ErrPending], until they have. With a nil Completion
	// it delays nothing beyond the current poll, and reports no completion.
	Push(done Completion) error
	// Recall detaches the buffers and regions of done's pending SendZeroCopy and Push operations, by
	// copying what is unsent. The messages are still sent, as if by Send, and done is never called for
	// them; its other operations stay pending. If it cannot, it returns false and nothing has changed. It
	// always can with [CapRecall], or if there is no such operation. It compares done with ==.
	Recall(done Completion) bool

	// Import opens the region that a packed key names. It does not keep key.
	Import(key []byte) (Remote, error)

	// Flush returns nil if every earlier operation has taken effect at the peer,
	// whose messages then outlive this process; otherwise [ErrPending], until they have.
	Flush(done Completion) error
	// Close ends the connection at once, and the peer's Receiver fails. Pending
	// operations complete with [status.ErrClosed], and their buffers are not touched again.
	Close() error
}

// A Receiver takes what arrives on one endpoint.
type Receiver interface {
	// Receive consumes a message. The payload is valid until it returns, and may
	// lie in memory that the peer can still write: read each part once.
	// Returning false leaves further messages for a later poll.
	Receive(id uint8, header uint64, payload []byte) (more bool)
	// Place returns the destination buffer for the next bytes of a zero-copy payload, of which up to size
	// are left, or nil. The transport need not call it. It may read into a prefix of the buffer and pass
	// that to Receive, all within the same poll.
	Place(id uint8, header uint64, size int) []byte
	// Fail reports, once and after the last message, that the peer is gone or
	// broke the protocol. The endpoint must still be closed.
	Fail(err error)
}

// CheckLength returns the error for a payload or transfer above a transport's limit.
func CheckLength(length, limit int) error {
	if length < 0 || length > limit {
		return fmt.Errorf("%w: length %d is outside this transport's limit of %d", status.ErrInvalid, length, limit)
	}
	return nil
}
