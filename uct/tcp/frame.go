package tcp

import (
	"encoding/binary"
	"fmt"

	"github.com/gocx-project/gocx/ucs/status"
)

// A frame is 16 bytes, little-endian, and then its payload:
//
//	0  payload length (4 bytes)
//	4  id
//	5  1 if the payload may be delivered in fragments
//	6  zero (2 bytes)
//	8  header (8 bytes)
type frame struct {
	length       int
	id           uint8
	fragmentable bool
	header       uint64
}

const (
	frameSize   = 16
	maxCopied   = 16 << 10
	maxZeroCopy = 1 << 20
)

func (f frame) put(b []byte) {
	first := uint64(f.length) | uint64(f.id)<<32
	if f.fragmentable {
		first |= 1 << 40
	}
	binary.LittleEndian.PutUint64(b, first)
	binary.LittleEndian.PutUint64(b[8:], f.header)
}

func parseFrame(b []byte) (frame, error) {
	first := binary.LittleEndian.Uint64(b)
	f := frame{int(uint32(first)), uint8(first >> 32), first>>40 == 1, binary.LittleEndian.Uint64(b[8:])}
	limit := maxCopied
	if f.fragmentable {
		limit = maxZeroCopy
	}
	if first>>40 > 1 || f.length > limit {
		return f, fmt.Errorf("%w: a frame with flags %#x and %d bytes, where the limit is %d", status.ErrProtocol, first>>40, f.length, limit)
	}
	return f, nil
}
