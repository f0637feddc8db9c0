package main

import "github.com/gocx-project/gocx/ucp"

// memory holds the buffers: from the heap, registered, or allocated by the library.
type memory struct {
	buffers [][]byte
	local   []ucp.Buffer // the buffers, as operations take them
	offset  uint         // of heap buffers within a cache line

	region *ucp.Region
	key    *ucp.Key // of the peer's region, which is laid out like ours
	stride int      // from one mapped buffer to the next

	// Two lines follow the mapped buffers: one that the peer writes, and the source for writing the peer's.
	flagOffset      int
	flagIn, flagOut []byte
	flagSource      ucp.Buffer
}

func (s *side) fromHeap(length int) []byte { return fromHeap(length + int(s.offset))[s.offset:] }

func (s *side) addBuffers(count, length int) {
	for range count {
		b := s.fromHeap(length)
		s.buffers, s.local = append(s.buffers, b), append(s.local, ucp.Bytes(b))
	}
}

// mapMemory makes the buffers and the flags, zeroed, in one region.
func (s *side) mapMemory(slots int, byLibrary bool) {
	s.stride = (s.size + cacheLine - 1) &^ (cacheLine - 1)
	s.flagOffset = slots * s.stride
	length, config := s.flagOffset+2*cacheLine, ucp.RegionConfig{Access: ucp.RemoteAll}
	var err error
	if byLibrary {
		s.region, err = s.ucpContext.Allocate(length, config)
	} else {
		s.region, err = s.ucpContext.Register(ucp.Bytes(s.fromHeap(length)), config)
	}
	check(err)
	clear(s.region.Bytes())

	part := func(offset, length int) ([]byte, ucp.Buffer) {
		b := s.region.Bytes()[offset:][:length]
		if byLibrary {
			return b, s.region.Slice(offset, length)
		}
		return b, ucp.Bytes(b)
	}
	s.buffers, s.local = make([][]byte, slots), make([]ucp.Buffer, slots)
	for slot := range slots {
		s.buffers[slot], s.local[slot] = part(slot*s.stride, s.size)
	}
	s.flagIn, _ = part(s.flagOffset, wordSize)
	s.flagOut, s.flagSource = part(s.flagOffset+cacheLine, wordSize)
}

func (s *side) exchangeKeys() {
	var err error
	s.key, err = s.ep.Import(s.sendRecv(setupTag, s.region.Key(), make([]byte, 8192)))
	check(err)
}

// fillValue is what fills the source of a put or get: negative, unlike a mark, and different for each slot and pass.
func (s *side) fillValue(slot int) int { return -1 - slot - s.base*batchPieces }
