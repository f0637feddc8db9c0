package main

import "github.com/gocx-project/gocx/ucp"

// Active messages. Eager data is checked in place; rendezvous data is received into a buffer.
var activeWorkloads = []workload{
	{name: "am_lat", run: (*side).activeLatency, trips: 2, unit: wordSize, setup: func(s *side) { s.handleMessages(1, 1) }},
	{name: "am_bw", run: (*side).activeStream, trips: 1, unit: wordSize, setup: func(s *side) { s.handleMessages(0, s.window) }},
}

const handlerID ucp.HandlerID = 0

// messageCounters count active messages, in all passes.
type messageCounters struct {
	receivedCount, verifiedCount, expectedCount int
	hasExpectedCount                            func() bool // made once, so that waiting allocates nothing
}

// handleMessages fetches long messages into count buffers in turn, from firstSlot on.
func (s *side) handleMessages(firstSlot, count int) {
	s.hasExpectedCount = func() bool { return s.verifiedCount >= s.expectedCount }
	fetches := make([]struct {
		request ucp.Request
		seq     int
	}, count)
	for i := range fetches {
		fetches[i].request.OnComplete = func(r *ucp.Request) {
			info, err := r.Result()
			check(err)
			s.consumeMessage(s.buffers[firstSlot+i][:info.Length], fetches[i].seq)
		}
	}
	s.worker.SetHandler(handlerID, func(m *ucp.Message) {
		seq := s.receivedCount
		s.receivedCount++
		if m.Data != nil {
			s.consumeMessage(m.Data, seq)
			return
		}
		i := seq % count
		fetches[i].seq = seq
		m.StartFetch(&fetches[i].request, s.local[firstSlot+i])
	})
}

func (s *side) consumeMessage(b []byte, seq int) {
	if len(b) != s.size || !isStamped(b, s.touchEnd, seq) {
		fail(errWrongData)
	}
	s.verifiedCount++
}

func (s *side) awaitMessages(total int) {
	s.expectedCount = total
	check(s.worker.WaitUntil(s.ctx, s.hasExpectedCount))
}

func (s *side) postMessage(r *ucp.Request, slot, seq int) {
	stamp(s.buffers[slot], s.touchEnd, seq)
	s.ep.StartSendMessage(r, handlerID, nil, s.local[slot])
}

func (s *side) activeLatency(n int) {
	for seq := s.base; seq < s.base+n; seq++ {
		if !s.first {
			s.awaitMessages(seq + 1)
		}
		s.postMessage(&s.out, 0, seq)
		s.waitRequest(&s.out)
		if s.first {
			s.awaitMessages(seq + 1)
		}
	}
}

func (s *side) activeStream(n int) {
	for i, slot := 0, 0; s.first && i < n+s.window; i, slot = i+1, s.nextSlot(slot) {
		s.waitRequest(&s.inFlight[slot])
		if i < n {
			s.postMessage(&s.inFlight[slot], slot, s.base+i)
		}
	}
	if !s.first {
		s.awaitMessages(s.base + n)
	}
}
