package main

import (
	"encoding/binary"

	"github.com/gocx-project/gocx/ucp"
)

// Atomics, from the first rank on a word at the second. Each adds one, so the word counts the iterations of all passes.
var atomicWorkloads = []workload{
	{name: "add_bw", run: (*side).addStream, trips: 1, oneSided: true, unit: atomicUnit, after: (*side).checkCounter},
	{name: "fadd_lat", run: (*side).fetchAddLatency, trips: 1, oneSided: true, unit: atomicUnit, after: (*side).checkCounter},
	{name: "cswap_lat", run: (*side).compareSwapLatency, trips: 1, oneSided: true, unit: atomicUnit, after: (*side).checkCounter},
}

const atomicUnit = 4 // the narrower word

func (s *side) checkValue(value uint64, count int) {
	if value != uint64(count) && (s.size != 4 || value != uint64(uint32(count))) {
		fail(errWrongData)
	}
}

func (s *side) addStream(n int) {
	for i, slot := 0, 0; s.first && i < n+s.window; i, slot = i+1, s.nextSlot(slot) {
		s.waitRequest(&s.inFlight[slot])
		if i < n {
			s.key.StartApply(&s.inFlight[slot], 0, ucp.Atomic{Op: ucp.Add, Width: s.size, Operand: 1})
		}
	}
	if s.first {
		s.flush()
	}
	s.progressUntilDone()
}

func (s *side) fetchAddLatency(n int) {
	for seq := s.base; s.first && seq < s.base+n; seq++ {
		s.key.StartFetch(&s.in, 0, ucp.Atomic{Op: ucp.Add, Width: s.size, Operand: 1})
		s.waitRequest(&s.in)
		s.checkValue(s.in.Fetched(), seq)
	}
	s.progressUntilDone()
}

func (s *side) compareSwapLatency(n int) {
	for seq := s.base; s.first && seq < s.base+n; seq++ {
		s.key.StartFetch(&s.in, 0, ucp.Atomic{Op: ucp.CompareSwap, Width: s.size, Compare: uint64(seq), Operand: uint64(seq + 1)})
		s.waitRequest(&s.in)
		s.checkValue(s.in.Fetched(), seq)
	}
	s.progressUntilDone()
}

func (s *side) checkCounter(n int) {
	switch {
	case s.first:
	case s.size == 4:
		s.checkValue(uint64(binary.NativeEndian.Uint32(s.buffers[0])), s.base+n)
	default:
		s.checkValue(binary.NativeEndian.Uint64(s.buffers[0]), s.base+n)
	}
}
