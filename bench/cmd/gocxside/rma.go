package main

import "github.com/gocx-project/gocx/ucp"

// Put and get, from the first rank on the second's memory. Each transfer carries marks, and whole buffers are checked after the pass.
var rmaWorkloads = []workload{
	{name: "put_lat", run: (*side).putLatency, trips: 1, oneSided: true, unit: wordSize,
		before: (*side).beforePut, after: func(s *side, n int) { s.checkPuts(n, 1) }},
	{name: "put_bw", run: (*side).putStream, trips: 1, oneSided: true, unit: wordSize,
		before: (*side).beforePut, after: func(s *side, n int) { s.checkPuts(n, s.window) }},
	{name: "get_lat", run: (*side).getLatency, trips: 1, oneSided: true, unit: wordSize,
		before: (*side).beforeGet, after: func(s *side, _ int) { s.checkGets(1) }},
	{name: "get_bw", run: (*side).getStream, trips: 1, oneSided: true, unit: wordSize,
		before: (*side).beforeGet, after: (*side).checkGets},
	{name: "fence_lat", run: (*side).fenceLatency, trips: 2, oneSided: true, unit: wordSize},
}

func (s *side) putMarked(r *ucp.Request, slot, seq int) {
	mark(s.buffers[slot], seq)
	s.key.StartPut(r, slot*s.stride, s.local[slot])
}

func (s *side) getMarked(r *ucp.Request, slot int) {
	mark(s.buffers[slot], 0)
	s.key.StartGet(r, slot*s.stride, s.local[slot])
}

func (s *side) putLatency(n int) {
	for i := 0; s.first && i < n; i++ {
		s.putMarked(&s.out, 0, s.base+i)
		s.flush()
		s.waitRequest(&s.out)
	}
	s.progressUntilDone()
}

func (s *side) putStream(n int) {
	for i, slot := 0, 0; s.first && i < n+s.window; i, slot = i+1, s.nextSlot(slot) {
		s.waitRequest(&s.inFlight[slot])
		if i == n-s.window {
			s.ep.Fence() // so that the last puts are the ones that stay
		}
		if i < n {
			s.putMarked(&s.inFlight[slot], slot, s.base+i)
		}
	}
	if s.first {
		s.flush()
	}
	s.progressUntilDone()
}

func (s *side) getLatency(n int) {
	for i := 0; s.first && i < n; i++ {
		s.getMarked(&s.in, 0)
		s.waitRequest(&s.in)
		verifyMarks(s.buffers[0], s.fillValue(0))
	}
	s.progressUntilDone()
}

func (s *side) getStream(n int) {
	for i, slot := 0, 0; s.first && i < n+s.window; i, slot = i+1, s.nextSlot(slot) {
		s.waitRequest(&s.inFlight[slot])
		if i >= s.window {
			verifyMarks(s.buffers[slot], s.fillValue(slot))
		}
		if i < n {
			s.getMarked(&s.inFlight[slot], slot)
		}
	}
	if s.first {
		s.flush()
	}
	s.progressUntilDone()
}

func (s *side) fillIf(isSource bool) {
	for slot := 0; isSource && slot < len(s.buffers); slot++ {
		stamp(s.buffers[slot], s.touchEnd, s.fillValue(slot))
	}
}

func (s *side) beforePut() { s.fillIf(s.first) }
func (s *side) beforeGet() { s.fillIf(!s.first) }

// checkPuts checks the last put to each of the first slots.
func (s *side) checkPuts(n, slots int) {
	for i := max(n-slots, 0); !s.first && i < n; i++ {
		verifyMarked(s.buffers[i%slots], s.fillValue(i%slots), s.base+i)
	}
}

func (s *side) checkGets(n int) {
	for slot := 0; s.first && slot < min(n, len(s.buffers)); slot++ {
		verify(s.buffers[slot], s.touchEnd, s.fillValue(slot))
	}
}

// awaitFlag polls for the peer's flag, and then expects its data.
func (s *side) awaitFlag(seq int) {
	for load(s.flagIn) != seq {
		s.worker.Progress()
	}
	verify(s.buffers[1], s.touchEnd, seq)
}

// fenceLatency is a ping-pong of put, fence and a put of a flag, as OpenSHMEM programs signal.
func (s *side) fenceLatency(n int) {
	payload, flag := &s.inFlight[0], &s.inFlight[1]
	for seq := s.base + 1; seq <= s.base+n; seq++ {
		if !s.first {
			s.awaitFlag(seq)
		}
		stamp(s.buffers[0], s.touchEnd, seq)
		mark(s.flagOut, seq)
		s.key.StartPut(payload, s.stride, s.local[0])
		s.ep.Fence()
		s.key.StartPut(flag, s.flagOffset, s.flagSource)
		s.waitRequest(flag)
		s.waitRequest(payload)
		if s.first {
			s.awaitFlag(seq)
		}
	}
}
