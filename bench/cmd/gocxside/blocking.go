package main

import "github.com/gocx-project/gocx/ucp"

// The same workloads through the blocking calls, one operation at a time. UCX starts each and waits for it.
var blockingWorkloads = []workload{
	{name: "lat", run: (*side).blockingLatency, trips: 2},
	{name: "bw", run: (*side).blockingStream, trips: 1},
	withRun("am_lat", (*side).blockingActive),
	withRun("stream_lat", (*side).blockingBytes),
	withRun("put_lat", (*side).blockingPut),
	withRun("get_lat", (*side).blockingGet),
	withRun("fadd_lat", (*side).blockingFetchAdd),
}

// withRun returns the named workload with another timed part.
func withRun(name string, run func(*side, int)) workload {
	w, _ := findWorkload(workloads, name)
	w.run = run
	return w
}

func (s *side) send(b []byte, tag ucp.Tag, seq int) {
	stamp(b, s.touchEnd, seq)
	check(s.ep.Send(s.ctx, tag, b))
}

func (s *side) recv(b []byte, tag ucp.Tag, seq int) {
	_, err := s.worker.Recv(s.ctx, ucp.Match{Tag: tag}, b)
	check(err)
	verify(b, s.touchEnd, seq)
}

func (s *side) blockingLatency(n int) {
	out, in := s.buffers[0], s.buffers[1]
	for i := range n {
		if !s.first {
			s.recv(in, dataTag, i)
		}
		s.send(out, dataTag, i)
		if s.first {
			s.recv(in, dataTag, i)
		}
	}
}

func (s *side) blockingStream(n int) {
	for i, slot := 0, 0; i < n; i++ {
		if s.first {
			s.send(s.buffers[slot], dataTag, i)
		} else {
			s.recv(s.buffers[slot], dataTag, i)
		}
		if slot++; slot == len(s.buffers) {
			slot = 0
		}
	}
}

func (s *side) blockingActive(n int) {
	for seq := s.base; seq < s.base+n; seq++ {
		if !s.first {
			s.awaitMessages(seq + 1)
		}
		stamp(s.buffers[0], s.touchEnd, seq)
		check(s.ep.SendMessage(s.ctx, handlerID, nil, s.buffers[0]))
		if s.first {
			s.awaitMessages(seq + 1)
		}
	}
}

func (s *side) blockingBytes(n int) {
	stream, out, in := s.ep.Stream(), s.buffers[0], s.buffers[1]
	for trip := 2 * s.base; trip < 2*(s.base+n); trip++ {
		if (trip%2 == 0) == s.first {
			stamp(out, s.touchEnd, trip)
			_, err := stream.Write(s.ctx, out)
			check(err)
		} else {
			_, err := stream.ReadFull(s.ctx, in)
			check(err)
			verify(in, s.touchEnd, trip)
		}
	}
}

func (s *side) blockingPut(n int) {
	for i := 0; s.first && i < n; i++ {
		mark(s.buffers[0], s.base+i)
		check(s.key.Put(s.ctx, 0, s.buffers[0]))
		s.flush()
	}
	s.progressUntilDone()
}

func (s *side) blockingGet(n int) {
	for i := 0; s.first && i < n; i++ {
		mark(s.buffers[0], 0)
		check(s.key.Get(s.ctx, 0, s.buffers[0]))
		verifyMarks(s.buffers[0], s.fillValue(0))
	}
	s.progressUntilDone()
}

func (s *side) blockingFetchAdd(n int) {
	for seq := s.base; s.first && seq < s.base+n; seq++ {
		old, err := s.key.Fetch(s.ctx, 0, ucp.Atomic{Op: ucp.Add, Width: s.size, Operand: 1})
		check(err)
		s.checkValue(old, seq)
	}
	s.progressUntilDone()
}
