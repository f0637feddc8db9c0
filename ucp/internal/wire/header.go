package wire

import "encoding/binary"

// Class is the operation class of a message that EagerFirst or RTS starts.
type Class uint8

// The classes. Each comment gives the record's label, then the class header.
const (
	// ClassTag is a tagged message: the tag; for a synchronous eager message, the ID that ATS is to name.
	ClassTag Class = iota
	// ClassAM is an active message: the handler ID; the user header.
	ClassAM
	// ClassPut is a put: the region's token; the offset.
	ClassPut
	// ClassGetReply stands for a Reply with StatusOK: 0; none.
	ClassGetReply
	// ClassPutVector is many puts that the target reads from one range of device memory: the region's token; see AppendSegment.
	ClassPutVector
	// ClassStream is a write to the byte stream. It never appears in a MessageHeader.
	ClassStream
	// ClassCount is the number of classes.
	ClassCount
)

// A MessageHeader describes a message that does not fit a single record of its own kind.
//
//	0   length (8 bytes)
//	8   ID (8)
//	16  class (1)
//	17  flags: 1 if sequential, 2 if the payload is inline (1)
//	18  length of the class header (2)
//	20  the class header, then the tail
type MessageHeader struct {
	Length int
	// ID is 0 in EagerFirst, whose data follows before that of any other eager message.
	// In RTS it is what RTR, ATS and Cancel name. IDs increase.
	ID    uint64
	Class Class
	// Sequential says that the sender can produce the data only in order.
	Sequential bool
	// InlinePayload says that the tail of this tagged RTS is its data, of MaxInlinePayload bytes at most.
	InlinePayload bool
	ClassHeader   []byte
	// Tail is the RendezvousKey of an RTS, or else all of the data; either may be absent.
	Tail []byte
}

const fixedHeaderSize = 20

// MaxHeaderOverhead is the longest MessageHeader without its class header.
const MaxHeaderOverhead = fixedHeaderSize + MaxTail

const (
	flagSequential = 1 << iota
	flagInlinePayload
	allFlags = flagSequential | flagInlinePayload
)

// MaxInlinePayload is the longest data that an RTS can carry. It takes no more space than a key.
const MaxInlinePayload = 64

// Kind returns the kind of the record that carries the header.
func (h *MessageHeader) Kind() uint8 {
	if h.ID == 0 {
		return EagerFirst
	}
	return RTS
}

// Size returns the length of the encoded header.
func (h *MessageHeader) Size() int { return fixedHeaderSize + len(h.ClassHeader) + len(h.Tail) }

// Put encodes the header into b, which has Size bytes.
func (h *MessageHeader) Put(b []byte) {
	packed := uint32(h.Class) | uint32(len(h.ClassHeader))<<16
	if h.Sequential {
		packed |= flagSequential << 8
	}
	if h.InlinePayload {
		packed |= flagInlinePayload << 8
	}
	binary.LittleEndian.PutUint64(b, uint64(h.Length))
	binary.LittleEndian.PutUint64(b[8:], h.ID)
	binary.LittleEndian.PutUint32(b[16:], packed)
	classHeaderLength := copy(b[fixedHeaderSize:], h.ClassHeader)
	copy(b[fixedHeaderSize+classHeaderLength:], h.Tail)
}

// Parse decodes b. ClassHeader and Tail then point into it.
func (h *MessageHeader) Parse(b []byte) error {
	if len(b) < fixedHeaderSize {
		return NewProtocolError("truncated message header: payload_length=%d", uint64(len(b)))
	}
	length, id, packed := binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint64(b[8:]), binary.LittleEndian.Uint32(b[16:])
	class, flags, classHeaderLength := Class(packed), uint8(packed>>8), int(packed>>16)
	tailLength := len(b) - fixedHeaderSize - classHeaderLength
	switch {
	case length > MaxLength:
		return NewProtocolError("message too long: length=%d limit=%d", length, MaxLength)
	case class >= ClassStream || flags > allFlags:
		return NewProtocolError("invalid message header: class=%d flags=%d", uint64(class), uint64(flags))
	case !isValidClassHeader(class, id, classHeaderLength), tailLength < 0, tailLength > MaxTail, id == 0 && tailLength != 0 && tailLength != int(length):
		return NewProtocolError("invalid message header: payload_length=%d class_header_length=%d", uint64(len(b)), uint64(classHeaderLength))
	case flags&flagInlinePayload != 0 && (class != ClassTag || id == 0 || length > MaxInlinePayload || tailLength != int(length)):
		return NewProtocolError("invalid inline payload: length=%d inline_length=%d", length, uint64(tailLength))
	case class == ClassAM && (id == 0) != (length <= MaxEagerAM):
		return NewProtocolError("wrong protocol for an active message: length=%d message_id=%d", length, id)
	}
	h.Length, h.ID, h.Class = int(length), id, class
	h.Sequential, h.InlinePayload = flags&flagSequential != 0, flags&flagInlinePayload != 0
	h.ClassHeader, h.Tail = b[fixedHeaderSize:][:classHeaderLength], b[fixedHeaderSize+classHeaderLength:]
	return nil
}

func isValidClassHeader(class Class, id uint64, length int) bool {
	switch class {
	case ClassTag:
		return length == 0 || length == 8 && id == 0
	case ClassAM:
		return length <= MaxUserHeader
	case ClassPut:
		return length == OffsetSize
	case ClassPutVector:
		return id != 0 && length > 0 && length%SegmentSize == 0 && length <= MaxVectorHeader
	default:
		return length == 0
	}
}
