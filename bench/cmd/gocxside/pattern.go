package main

import "github.com/gocx-project/gocx/ucp"

// A channel is the API through which a two-sided workload sends and receives its messages.
type channel struct {
	send, recv    func(r *ucp.Request, slot int)
	waitRequest   func(*ucp.Request)
	stamp, verify func(slot, seq int)
}

// newChannelWorkloads returns the ping-pong and the stream over the channel that use returns.
func newChannelWorkloads(name string, unit int, use func(*side) channel) []workload {
	setup := func(s *side) { s.channel = use(s) }
	return []workload{
		{name: name + "_lat", run: (*side).channelLatency, trips: 2, unit: unit, setup: setup},
		{name: name + "_bw", run: (*side).channelStream, trips: 1, unit: unit, setup: setup},
	}
}

// channelLatency posts the receive after the send, because a probe returns only when there is a message.
func (s *side) channelLatency(n int) {
	c := &s.channel
	for seq := s.base; seq < s.base+n; seq++ {
		if s.first {
			c.stamp(0, seq)
			c.send(&s.out, 0)
		}
		c.recv(&s.in, 1)
		c.waitRequest(&s.out)
		c.waitRequest(&s.in)
		c.verify(1, seq)
		if !s.first {
			c.stamp(0, seq)
			c.send(&s.out, 0)
			c.waitRequest(&s.out)
		}
	}
}

func (s *side) channelStream(n int) {
	c := &s.channel
	for i, slot := 0, 0; i < n+s.window; i, slot = i+1, s.nextSlot(slot) {
		r := &s.inFlight[slot]
		c.waitRequest(r)
		if !s.first && i >= s.window {
			c.verify(slot, s.base+i-s.window)
		}
		switch {
		case i >= n:
		case s.first:
			c.stamp(slot, s.base+i)
			c.send(r, slot)
		default:
			c.recv(r, slot)
		}
	}
}
