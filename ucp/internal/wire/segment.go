package wire

import (
	"encoding/binary"

	"github.com/gocx-project/gocx/uct"
)

const (
	// SegmentSize is the length of an encoded segment.
	SegmentSize = 16
	// MaxVectorHeader is the longest class header of a vector put.
	MaxVectorHeader = 2048 * SegmentSize
)

// AppendSegment encodes one segment of a vector put as the target reads it: the offset in the target's
// region (6 bytes), the offset in the initiator's range (6), and the length (4).
func AppendSegment(b []byte, segment uct.Segment) []byte {
	remoteOffset := uint64(segment.RemoteOffset)
	b = binary.LittleEndian.AppendUint64(b, uint64(segment.LocalOffset)|remoteOffset<<48)
	return binary.LittleEndian.AppendUint64(b, remoteOffset>>16|uint64(segment.Length)<<32)
}

// ParseSegments appends the segments in b. The transport that reads them checks their ranges.
func ParseSegments(segments []uct.Segment, b []byte) []uct.Segment {
	for ; len(b) >= SegmentSize; b = b[SegmentSize:] {
		low, high := binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint64(b[8:])
		segments = append(segments, uct.Segment{LocalOffset: int(low & (1<<48 - 1)), RemoteOffset: int(low>>48 | high<<32>>16), Length: int(high >> 32)})
	}
	return segments
}
