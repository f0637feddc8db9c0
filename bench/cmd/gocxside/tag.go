package main

import "github.com/gocx-project/gocx/ucp"

// Plain tagged messages: the grid, and matching against a deep queue.
var tagWorkloads = []workload{
	{name: "lat", run: (*side).latency, trips: 2},
	{name: "bw", run: (*side).stream, trips: 1},
	{name: "bibw", run: (*side).bidirectionalStream, trips: 2, heapOnly: true, setup: func(s *side) {
		s.addBuffers(s.window, s.size)
		s.posted = make([]ucp.Request, s.window)
	}},
	{name: "deep", run: (*side).deepExact, trips: 1},
	{name: "deepwild", run: (*side).deepWild, trips: 1},
}

func (s *side) latency(n int) {
	out, in := s.buffers[0], s.buffers[1]
	for i := range n {
		s.worker.StartRecv(&s.in, data, ucp.Bytes(in))
		if !s.first {
			s.waitRequest(&s.in)
			verify(in, s.touchEnd, i)
		}
		stamp(out, s.touchEnd, i)
		s.ep.StartSend(&s.out, dataTag, ucp.Bytes(out))
		s.waitRequest(&s.out)
		if s.first {
			s.waitRequest(&s.in)
			verify(in, s.touchEnd, i)
		}
	}
}

// stream gives each rank a loop of its own: Go keeps no variable in a register across a call, as C does.
// A window's length is a power of two.
func (s *side) stream(n int) {
	if s.first {
		s.sendStream(n)
	} else {
		s.receiveStream(n)
	}
}

func (s *side) sendStream(n int) {
	for i := 0; i < n+len(s.buffers); i++ {
		slot := i & (len(s.buffers) - 1) & (maxWindow - 1)
		r := &s.inFlight[slot]
		if _, err := r.Wait(s.ctx); err != nil {
			fail(err)
		}
		if b := s.buffers[slot]; i < n {
			stamp(b, s.touchEnd, i)
			s.ep.StartSend(r, dataTag, ucp.Bytes(b))
		}
	}
}

func (s *side) receiveStream(n int) {
	for i := 0; i < n+len(s.buffers); i++ {
		slot := i & (len(s.buffers) - 1) & (maxWindow - 1)
		r := &s.inFlight[slot]
		if _, err := r.Wait(s.ctx); err != nil {
			fail(err)
		}
		b := s.buffers[slot]
		if i >= len(s.buffers) && !isStamped(b, s.touchEnd, i-len(s.buffers)) {
			fail(errWrongData)
		}
		if i < n {
			s.worker.StartRecv(r, ucp.Match{Tag: dataTag}, ucp.Bytes(b))
		}
	}
}

// bidirectionalStream has each rank stream to the other, and receive into a second window of buffers.
func (s *side) bidirectionalStream(n int) {
	for i, slot := 0, 0; i < n+s.window; i, slot = i+1, s.nextSlot(slot) {
		out, in := s.buffers[slot], s.buffers[s.window+slot]
		if i >= s.window {
			s.waitRequest(&s.posted[slot])
			verify(in, s.touchEnd, i-s.window)
		}
		if i < n {
			s.worker.StartRecv(&s.posted[slot], data, ucp.Bytes(in))
		}
		s.waitRequest(&s.inFlight[slot])
		if i < n {
			stamp(out, s.touchEnd, i)
			s.ep.StartSend(&s.inFlight[slot], dataTag, ucp.Bytes(out))
		}
	}
}

// deep posts n receives, then matches them last to first.
func (s *side) deep(n int, ignore ucp.Tag) {
	b := ucp.Bytes(s.buffers[0])
	var inFlight []ucp.Request
	if !s.first {
		if len(s.posted) < n { // kept for later passes, as UCX's pool keeps its own
			s.posted = make([]ucp.Request, n)
		}
		inFlight = s.posted[:n]
	}
	for i := range inFlight {
		s.worker.StartRecv(&inFlight[i], ucp.Match{Tag: ucp.Tag(i), Ignore: ignore}, b)
	}
	s.barrier()
	for i := n - 1; i >= 0; i-- {
		if s.first {
			s.ep.StartSend(&s.out, ucp.Tag(i), b)
			s.waitRequest(&s.out)
		} else {
			s.waitRequest(&inFlight[i])
		}
	}
}

func (s *side) deepExact(n int) { s.deep(n, 0) }
func (s *side) deepWild(n int)  { s.deep(n, ^ucp.Tag(0xffffffff)) }
