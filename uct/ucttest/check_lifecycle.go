package ucttest

import (
	"errors"

	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// These checks follow a message endpoint through sleep, idleness and its end.
var lifecycleChecks = []check{
	{name: "WakeForData", needs: uct.CapMessages, run: checkWakeForData},
	{name: "WakeForCapacity", needs: uct.CapMessages, twoEnds: true, run: checkWakeForCapacity},
	{name: "ParkedPingPong", needs: uct.CapMessages, twoEnds: true, run: checkParkedPingPong},
	{name: "Trim", needs: uct.CapMessages, run: checkTrim},
	{name: "PushNeedsNoLaterCall", needs: uct.CapMessages, twoEnds: true, run: checkPush},
	{name: "FlushOutlivesClose", needs: uct.CapMessages, twoEnds: true, run: checkFlush},
	{name: "CloseWithPendingSends", needs: uct.CapMessages, run: checkCloseWithPending},
	{name: "PeerCloses", needs: uct.CapMessages, twoEnds: true, run: checkPeerCloses},
}

func checkWakeForData(p *pair) {
	s := stream{pair: p}
	for _, m := range sendMethods {
		p.arm(p.b)
		s.send(m, 100, p.a)
		must(p, p.do(p.a.ep.Push, p.a))
		must(p, p.b.sleepUntil(p.ctx, func() bool { return p.b.has(s.expected) }))
		s.finish()
	}
}

func checkWakeForCapacity(p *pair) {
	s := stream{pair: p}
	for _, m := range sendMethods {
		s.fill(m, min(m.limit(p.attr), 64<<10))
		p.waitUntil("the sender to wake", func() bool {
			select {
			case <-p.a.loop.Ready():
				return p.a.poll() > 0 || !p.a.loop.Arm()
			default:
				return false
			}
		}, p.b)
		s.finish()
	}
}

// checkParkedPingPong has messages arrive just as their receiver arms.
func checkParkedPingPong(p *pair) {
	const rounds = 1000
	play := func(s *side, lead uint64) error {
		var sent, received uint64
		var failure error
		s.receive = func(_ uint8, header uint64, _ []byte) {
			if header != received {
				p.Errorf("got message %d, expected %d", header, received)
			}
			received++
		}
		err := s.sleepUntil(p.ctx, func() bool {
			if sent < min(received+lead, rounds) {
				if err := s.ep.Send(1, sent, nil); err == nil {
					sent++
				} else if !errors.Is(err, uct.ErrFull) {
					failure = err
				}
			}
			return failure != nil || sent == rounds && received == rounds
		})
		pushed := &completion{side: s}
		pushed.try(s.ep.Push)
		return errors.Join(err, failure, s.sleepUntil(p.ctx, pushed.isDone))
	}
	other := make(chan error)
	go func() { other <- play(p.b, 0) }()
	must(p, errors.Join(play(p.a, 1), <-other))
}

// checkTrim trims the way a loop would over some seconds, with and without messages in flight.
func checkTrim(p *pair) {
	trim := func() {
		for _, s := range []*side{p.a, p.b, p.a, p.b, p.a, p.b} {
			if source, ok := s.ep.(poll.Source); ok {
				source.Trim()
			}
		}
	}
	s := stream{pair: p}
	for _, m := range sendMethods {
		s.fill(m, min(m.limit(p.attr), 64<<10))
		trim()
		s.finish()
		trim()
	}
	s.send(short, 8)
	s.finish()
}

// burst sends a little by each method, polling b only when there is no capacity.
func (s *stream) burst() {
	for i := range 9 {
		s.send(sendMethods[i%len(sendMethods)], i*200)
	}
}

func checkPush(p *pair) {
	s := stream{pair: p}
	for range 10 {
		s.burst()
		if p.attr.Caps.Has(uct.CapHolds) {
			must(p, p.do(p.a.ep.Push, p.a))
		}
		p.waitUntil("messages, with the sender silent", func() bool { return p.b.has(s.expected) }, p.b)
		s.finish()
	}
}

func checkFlush(p *pair) {
	s := stream{pair: p}
	s.fill(zeroCopy, p.attr.MaxZeroCopy)
	s.burst()
	// An unread message in the other direction makes a TCP close reset the connection.
	p.waitUntil("send capacity", func() bool { return p.b.ep.Send(1, 1, nil) == nil }, p.b)
	must(p, p.do(p.a.ep.Flush))
	for _, c := range s.sends {
		if !c.isDone() {
			p.Fatal("Flush completed before an earlier send")
		}
	}
	must(p, p.a.close())
	p.waitUntil("the failure", func() bool { return p.b.failure != nil }, p.b)
	s.finish(p.b)
}

// closeWith closes a, twice, and checks that this ends the operations.
func (p *pair) closeWith(operations []*completion) {
	must(p, p.a.close())
	for _, c := range operations {
		if !c.isDone() || c.err != nil && !errors.Is(c.err, status.ErrClosed) {
			p.Fatalf("after Close an operation has completed %d times, with %v", c.calls, c.err)
		}
	}
	must(p, p.a.close())
}

func checkCloseWithPending(p *pair) {
	s := stream{pair: p}
	s.fill(zeroCopy, p.attr.MaxZeroCopy)
	p.closeWith(append(s.sends, p.start(p.a.ep.Push), p.start(p.a.ep.Flush)))

	// The buffers have been overwritten, which must not show in what still arrives.
	p.waitUntil("the failure", func() bool { return p.a == p.b || p.b.failure != nil })
	p.pollIdle()
	expected := s.expected[:len(p.b.received)]
	if last := len(expected) - 1; last >= 0 {
		expected[last].payload = expected[last].payload[:len(p.b.received[last].payload)]
	}
	p.b.verify(expected)
}

func checkPeerCloses(p *pair) {
	p.arm(p.a)
	must(p, p.b.close())
	payload := p.buffer(p.a, make([]byte, uct.MinPayload))
	for i := range 30 {
		m, c := sendMethods[i%len(sendMethods)], p.completion(p.a)
		c.try(func(done uct.Completion) error { return m.send(p.a, 1, 1, payload, done) })
		if c.err != nil {
			p.Errorf("%s reported the dead peer itself: %v", m.name, c.err)
		}
	}
	must(p, p.a.sleepUntil(p.ctx, func() bool { return p.a.failure != nil }))
	expectKind(p, "the failure", p.a.failure, status.ErrPeerLost)
	p.pollIdle()
	p.arm(p.a)
}
