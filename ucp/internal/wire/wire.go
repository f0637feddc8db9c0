// Package wire is the format of what two endpoints send on their message lanes,
// and of the keys that their users exchange.
//
// A record is an active message of the transport: a kind, a 64-bit header and a
// payload. ControlPayload are little-endian. Decoders trust nothing, and read each byte
// once, since a payload may lie in memory that the peer still writes.
package wire

import (
	"encoding/binary"
	"fmt"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// The kinds of record. Each comment gives the record's header, then its payload.
const (
	// Eager is a single-fragment tagged message: the tag; the data.
	Eager uint8 = iota + 1
	// EagerAM is a single-fragment active message: see PackAMHeader; the user header and the data.
	EagerAM
	// EagerFirst is the first fragment of a multi-fragment eager message: the class's label; a MessageHeader with ID 0.
	EagerFirst
	// RTS (ready to send) starts a rendezvous: the class's label; a MessageHeader with a new ID.
	RTS
	// Data is the next fragment of a message: its ID, or 0 for an eager message; the data.
	Data
	// RailData is the next fragment of the chunk that a RailRTR requested: that request's serial; the data.
	RailData
	// Stream is the next bytes of the byte stream: StreamEnd or 0; the bytes.
	Stream
	// Put is a single-fragment put: the region's token; the offset (8 bytes) and the data.
	Put
	// Atomic is an atomic operation: the region's token; see AppendAtomic.
	Atomic
	// Reply answers the oldest Get, fetching Atomic or Flush: a status; the data.
	Reply

	// The rest are control records, whose payload is a ControlPayload.

	// RTR (ready to receive) requests the data of a rendezvous message: its ID; the length to send.
	RTR
	// ATS (acknowledge to sender) ends a rendezvous, or reports that a synchronous message has matched: its ID; a status.
	ATS
	// Cancel withdraws a message that EagerFirst or RTS started: its ID; a status.
	Cancel
	// Credit returns flow-control credit for tagged messages: eager bytes; RTS records.
	Credit
	// FIN is the last record of an endpoint that closes gracefully: 0.
	FIN
	// StreamCredit returns flow-control credit for the byte stream: bytes.
	StreamCredit
	// Get requests a Reply from a region: its token; the offset and the length.
	Get
	// Flush requests a Reply once all earlier puts and atomics are applied: 0.
	Flush
	// RailRTR requests one chunk of a rendezvous message on one rail: its ID; the offset,
	// the length, and a serial whose low byte is the rail index. ATS ends such a message.
	RailRTR
	// RailDown reports that an extra rail has failed: its index.
	RailDown
)

// StreamEnd is the header of the last Stream record in one direction.
const StreamEnd = 1

// The statuses in ATS, Cancel and Reply.
const (
	StatusOK          = iota
	StatusClosing     // the receiver closed the endpoint without receiving the message
	StatusCanceled    // the sender canceled
	StatusFaulted     // the sender's buffer could not be read
	StatusDenied      // the target refused a remote access
	StatusUnreachable // the target cannot read a vector put from the initiator's memory
)

// Limits that both sides enforce.
const (
	// MaxLength is the longest message, beyond any address space in use.
	MaxLength = 1 << 48
	// MaxUserHeader is the longest user header of an active message.
	MaxUserHeader = 1024
	// MaxEagerAM is the longest data of an eager active message.
	MaxEagerAM = 64 << 10
	// MaxTail is the longest key or data that fits behind a MessageHeader on every lane.
	MaxTail = uct.MinPayload - fixedHeaderSize - MaxUserHeader
	// EagerOverhead is the credit that an eager message takes besides its length.
	EagerOverhead = 256
	// RTSWindow is how many RTS records of tagged messages may await their credit.
	RTSWindow = 256
	// RMAWindow is how many requests may await their Reply, and how many rendezvous puts their ATS.
	RMAWindow = 256
	// RailWindow is how many RailRTR requests may await their data on one rail.
	RailWindow = 4
)

// GetEagerCost returns the credit that an eager tagged message takes.
func GetEagerCost(length int) int { return length + EagerOverhead }

// NewProtocolError returns the error for a record that no correct peer sends.
func NewProtocolError(format string, numbers ...uint64) error {
	args := make([]any, len(numbers))
	for i, n := range numbers {
		args[i] = n
	}
	return fmt.Errorf("%w: %s", status.ErrProtocol, fmt.Sprintf(format, args...))
}

// ControlPayload is a control record's payload. Those that are not sent are zero.
// It is a struct because the compiler keeps one in registers, and an array in memory.
type ControlPayload struct{ First, Second, Third uint64 }

// Append encodes the numbers up to the last that is not zero, and at least one.
func (n ControlPayload) Append(b []byte) []byte {
	b = binary.LittleEndian.AppendUint64(b, n.First)
	if n.Second|n.Third != 0 {
		b = binary.LittleEndian.AppendUint64(b, n.Second)
	}
	if n.Third != 0 {
		b = binary.LittleEndian.AppendUint64(b, n.Third)
	}
	return b
}

// ParseControl decodes a control record's payload.
func ParseControl(payload []byte) (n ControlPayload, err error) {
	switch len(payload) {
	case 24:
		n.Third = binary.LittleEndian.Uint64(payload[16:])
		fallthrough
	case 16:
		n.Second = binary.LittleEndian.Uint64(payload[8:])
		fallthrough
	case 8:
		n.First = binary.LittleEndian.Uint64(payload)
	default:
		err = NewProtocolError("invalid control record: payload_length=%d", uint64(len(payload)))
	}
	return n, err
}

// PackAMHeader packs the header of an EagerAM record.
func PackAMHeader(handler uint16, headerLength int) uint64 {
	return uint64(handler) | uint64(headerLength)<<16
}

// UnpackAMHeader undoes PackAMHeader, for a header that ParseAMHeader has accepted.
func UnpackAMHeader(header uint64) (handler uint16, headerLength int) {
	return uint16(header), int(header >> 16)
}

// ParseAMHeader unpacks the header of an EagerAM record whose payload has size bytes.
func ParseAMHeader(header uint64, size int) (handler uint16, headerLength int, err error) {
	length := header >> 16
	if length > MaxUserHeader || int(length) > size || size-int(length) > MaxEagerAM {
		err = invalidAMError{size, length}
	}
	return uint16(header), int(length), err
}

// invalidAMError formats late, which keeps ParseAMHeader small enough to inline.
type invalidAMError struct {
	size   int
	header uint64
}

func (b invalidAMError) Error() string { return b.Unwrap().Error() }

func (b invalidAMError) Unwrap() error {
	return NewProtocolError("invalid active message: payload_length=%d header_length=%d", uint64(b.size), b.header)
}

// OffsetSize is the length of the offset in front of a Put's data.
const OffsetSize = 8

// AppendAtomic encodes the payload of an Atomic record as ControlPayload: the offset
// with the operation, the width and whether to reply in its top bytes; the operand; the value to compare.
func AppendAtomic(b []byte, op uct.Atomic, offset int, fetch bool) []byte {
	first := uint64(offset) | uint64(op.Op)<<56 | uint64(op.Width)<<49
	if fetch {
		first |= 1 << 63
	}
	return ControlPayload{first, op.Operand, op.Compare}.Append(b)
}

// ParseAtomic decodes it. The target checks the operation when it applies it.
func ParseAtomic(payload []byte) (op uct.Atomic, offset int, fetch bool, err error) {
	n, err := ParseControl(payload)
	op = uct.Atomic{Op: uct.AtomicOp(n.First >> 56 & 0x7f), Width: int(n.First >> 49 & 0x7f), Operand: n.Second, Compare: n.Third}
	return op, int(n.First & (1<<49 - 1)), n.First>>63 != 0, err
}
