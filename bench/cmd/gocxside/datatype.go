package main

import (
	"errors"
	"slices"

	"github.com/gocx-project/gocx/ucp"
)

const (
	vectorParts  = 4
	stridedBlock = cacheLine
)

// The channels of tagged messages with a datatype, the same on both sides.
var datatypeWorkloads = slices.Concat(
	newChannelWorkloads("iov", vectorParts*wordSize, (*side).useVector),
	newChannelWorkloads("strided", stridedBlock, (*side).useStrided),
	newChannelWorkloads("packed", wordSize, (*side).usePacker),
)

// useBlocks makes each buffer hold blocks of length bytes, with a line between them.
func (s *side) useBlocks(length int, describe func(b []byte, blocks, stride int) ucp.Buffer) channel {
	if s.region != nil {
		fail(errors.New("the datatypes take neither alloc nor reg"))
	}
	blocks, stride, end := s.size/length, length+cacheLine, stampEnd(length)
	s.buffers, s.local = nil, nil
	s.addBuffers(s.window, blocks*stride)
	for slot, b := range s.buffers {
		s.local[slot] = describe(b, blocks, stride)
	}
	c := s.useTags()
	c.stamp = func(slot, seq int) {
		for b := s.buffers[slot]; len(b) >= stride; b = b[stride:] {
			stamp(b, end, seq)
		}
	}
	c.verify = func(slot, seq int) {
		for b := s.buffers[slot]; len(b) >= stride; b = b[stride:] {
			if !isStamped(b, end, seq) {
				fail(errWrongData)
			}
		}
	}
	return c
}

func (s *side) useVector() channel {
	length := s.size / vectorParts
	return s.useBlocks(length, func(b []byte, _, stride int) ucp.Buffer {
		var parts [][]byte
		for block := range slices.Chunk(b, stride) {
			parts = append(parts, block[:length])
		}
		return ucp.Vector(parts...)
	})
}

func (s *side) useStrided() channel {
	return s.useBlocks(stridedBlock, func(b []byte, blocks, stride int) ucp.Buffer {
		return ucp.Strided(ucp.Bytes(b), blocks, stridedBlock, stride)
	})
}

func (s *side) usePacker() channel {
	return s.useBlocks(s.size, func(b []byte, _, _ int) ucp.Buffer { return ucp.Packed(copier(b[:s.size])) })
}

// A copier is the cheapest Packer, so that what is timed is the library.
type copier []byte

func (c copier) Len() int { return len(c) }

func (c copier) Pack(dst []byte, offset int) error {
	copy(dst, c[offset:])
	return nil
}

func (c copier) Unpack(src []byte, offset int) error {
	copy(c[offset:], src)
	return nil
}
