package ucttest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

var messageChecks = []check{
	{name: "Sizes", needs: uct.CapMessages, run: checkSizes},
	{name: "Limits", needs: uct.CapMessages, run: checkLimits},
	{name: "OrderAcrossMethods", needs: uct.CapMessages, run: checkOrder},
	{name: "AbandonedReserve", needs: uct.CapMessages, run: checkAbandonedReserve},
	{name: "FullAndRecovery", needs: uct.CapMessages, run: checkFull},
	{name: "ReceiveReturnsFalse", needs: uct.CapMessages, run: checkOneAtATime},
	{name: "SendFromCallbacks", needs: uct.CapMessages, run: checkSendFromCallbacks},
	{name: "Place", needs: uct.CapMessages, run: checkPlace},
	{name: "UnmappedPayload", needs: uct.CapMessages, run: checkUnmappedPayload},
	{name: "MessagesDoNotAllocate", needs: uct.CapMessages, run: checkMessageAllocations},
}

type sendMethod struct {
	name      string
	limit     func(uct.Attr) int
	fragments int // in which a message arrives; 0 for any number
	send      func(s *side, id uint8, header uint64, payload buffer, done uct.Completion) error
}

var (
	short = sendMethod{"Send", func(a uct.Attr) int { return a.MaxShort }, 1,
		func(s *side, id uint8, header uint64, payload buffer, _ uct.Completion) error {
			return s.ep.Send(id, header, payload.bytes)
		}}
	buffered = sendMethod{"Reserve", func(a uct.Attr) int { return a.MaxBuffered }, 1,
		func(s *side, id uint8, header uint64, payload buffer, _ uct.Completion) error {
			dst, err := s.ep.Reserve(len(payload.bytes))
			if err != nil {
				return err
			}
			if len(dst) != len(payload.bytes) {
				return fmt.Errorf("got %d bytes from Reserve, expected %d", len(dst), len(payload.bytes))
			}
			copy(dst, payload.bytes)
			s.ep.Commit(id, header)
			return nil
		}}
	zeroCopy = sendMethod{"SendZeroCopy", func(a uct.Attr) int { return a.MaxZeroCopy }, 0,
		func(s *side, id uint8, header uint64, payload buffer, done uct.Completion) error {
			return s.ep.SendZeroCopy(id, header, payload.bytes, payload.region, done)
		}}
	sendMethods = []sendMethod{short, buffered, zeroCopy}
)

// A stream sends numbered messages from a, and overwrites each buffer the moment that it may.
type stream struct {
	*pair
	count    uint64
	expected []receivedMessage
	sends    []*completion
}

// prepare returns a function that tries to send the next message, and reports whether it was accepted.
func (s *stream) prepare(m sendMethod, size int) (trySend func() bool) {
	s.count++
	// Multiplying by an odd number spreads the count over all bits.
	message := receivedMessage{uint8(s.count * 37), s.count * 0x9e3779b97f4a7c15, pattern(s.count, size), m.fragments}
	payload, c := s.buffer(s.a, slices.Clone(message.payload)), s.completion(s.a)
	c.then = func() { clear(payload.bytes) }
	return func() bool {
		if !c.try(func(done uct.Completion) error { return m.send(s.a, message.id, message.header, payload, done) }) {
			return false
		}
		if c.isDone() {
			c.then()
		}
		s.expected = append(s.expected, message)
		s.sends = append(s.sends, c)
		return true
	}
}

func (s *stream) send(m sendMethod, size int, only ...*side) {
	s.waitUntil("send capacity", s.prepare(m, size), only...)
}

// fill sends while b is not polled, until a is full and has nothing to do but wait.
func (s *stream) fill(m sendMethod, size int) {
	const most = 256 << 20
	for trySend := s.prepare(m, size); len(s.expected)*size < most; {
		switch {
		case trySend():
			trySend = s.prepare(m, size)
		case s.a == s.b || s.a.loop.Arm():
			return
		case s.ctx.Err() != nil:
			s.Fatal("a full endpoint never lets its loop arm")
		default:
			s.a.poll()
		}
	}
	s.Fatalf("the transport queued %d bytes and is still not full", most)
}

// finish polls the given sides, or both, until all was sent and has arrived intact.
func (s *stream) finish(only ...*side) {
	s.Helper()
	for _, c := range s.sends {
		s.waitUntil("a send to complete", c.isDone, only...)
		must(s, c.err)
	}
	s.waitUntil("messages", func() bool { return s.b.has(s.expected) || s.b.failure != nil }, only...)
	s.b.verify(s.expected)
	s.expected = nil
	s.sends = nil
}

func checkSizes(p *pair) {
	s := stream{pair: p}
	for _, m := range sendMethods {
		for _, size := range sizesUpTo(m.limit(p.attr)) {
			s.send(m, size)
			s.finish()
		}
		p.a, p.b = p.b, p.a
	}
	for _, header := range []uint64{0, 1<<64 - 1} {
		must(p, p.do(func(uct.Completion) error { return p.a.ep.Send(uint8(header), header, nil) }))
		s.expected = append(s.expected, receivedMessage{id: uint8(header), header: header, fragments: 1})
	}
	s.finish()
}

func checkLimits(p *pair) {
	for _, m := range sendMethods {
		payload := p.buffer(p.a, make([]byte, m.limit(p.attr)+1))
		err := p.do(func(done uct.Completion) error { return m.send(p.a, 1, 1, payload, done) })
		expectKind(p, m.name+" above the limit", err, status.ErrInvalid)
	}
	_, err := p.a.ep.Reserve(-1)
	expectKind(p, "Reserve(-1)", err, status.ErrInvalid)
	s := stream{pair: p}
	s.send(short, 1)
	s.finish()
}

func checkOrder(p *pair) {
	s, random := stream{pair: p}, rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		m := sendMethods[random.IntN(len(sendMethods))]
		s.send(m, random.IntN(min(m.limit(p.attr), 128<<10)+1)>>random.IntN(12))
		if random.IntN(20) == 0 {
			p.poll()
		}
	}
	s.finish()
}

func checkAbandonedReserve(p *pair) {
	s := stream{pair: p}
	for i, size := range sizesUpTo(uct.MinPayload) {
		must(p, p.do(func(uct.Completion) error {
			dst, err := p.a.ep.Reserve(uct.MinPayload - size)
			copy(dst, pattern(0, len(dst)))
			return err
		}))
		if i%2 == 0 {
			p.poll()
		}
		s.send(sendMethods[i%len(sendMethods)], size)
	}
	s.finish()
	p.pollIdle()
	p.b.verify(nil)
}

func checkFull(p *pair) {
	s := stream{pair: p}
	for _, m := range sendMethods {
		s.fill(m, min(m.limit(p.attr), 64<<10))
		s.finish()
	}
	s.send(short, 8)
	s.finish()
}

func checkOneAtATime(p *pair) {
	s := stream{pair: p}
	p.b.oneAtATime = true
	for i := range 60 {
		s.send(sendMethods[i%len(sendMethods)], i*30)
	}
	must(p, p.do(p.a.ep.Push))
	// What was left for a later poll must also keep the loop from sleeping.
	must(p, p.b.sleepUntil(p.ctx, func() bool { return p.b.has(s.expected) }))
	s.finish()
}

// checkSendFromCallbacks has each arrival and each completion try to send more,
// which must leave the payload that is being received intact.
func checkSendFromCallbacks(p *pair) {
	const total, size = 300, 700
	s, echoes := stream{pair: p}, uint64(0)
	trySend := s.prepare(zeroCopy, size)
	var next func()
	next = func() {
		if len(s.expected) < total && trySend() {
			c := s.sends[len(s.sends)-1]
			overwrite := c.then
			c.then = func() { overwrite(); next() }
			trySend = s.prepare(zeroCopy, size)
		}
	}
	p.b.receive = func(id uint8, header uint64, payload []byte) {
		if p.a == p.b {
			next()
		} else if p.b.ep.Send(0, echoes, payload) == nil {
			echoes++
		}
		p.b.record(id, header, payload)
	}
	p.waitUntil("all sends", func() bool { next(); return len(s.expected) == total })
	s.finish()
	p.waitUntil("the echoes", func() bool { return uint64(len(p.a.received)) == echoes })
}

func checkPlace(p *pair) {
	size := p.attr.MaxZeroCopy
	unmapped := mapGuarded(p, size, 0, unix.PROT_NONE)
	destinations := map[string]func(rest []byte) []byte{
		"whole":    func(rest []byte) []byte { return rest },
		"short":    func(rest []byte) []byte { return rest[:min(len(rest), 1+size/7)] },
		"too long": func(rest []byte) []byte { return rest[:cap(rest)] },
		"unmapped": func([]byte) []byte { return unmapped },
	}
	for _, name := range slices.Sorted(maps.Keys(destinations)) {
		s, dst, filled := stream{pair: p}, make([]byte, size+64), 0
		p.b.destination = func(left int) []byte {
			if left > size-filled {
				p.Errorf("Place was asked for %d bytes with %d left", left, size-filled)
			}
			return destinations[name](dst[filled:size])
		}
		p.b.receive = func(id uint8, header uint64, payload []byte) {
			if id == s.expected[0].id {
				if !memory.SameAddress(payload, dst[filled:]) {
					copy(dst[filled:], payload)
				}
				filled += len(payload)
			}
			p.b.record(id, header, payload)
		}
		s.send(zeroCopy, size)
		expected := slices.Concat(s.expected[0].payload, make([]byte, 64))
		s.send(short, 64) // must not spill into the destination
		s.finish()
		expectBytes(p, "the "+name+" destination", dst, expected)
	}
}

func checkUnmappedPayload(p *pair) {
	s := stream{pair: p}
	for _, m := range []sendMethod{short, zeroCopy} {
		for _, size := range []int{1, 8, 16, 100, uct.MinPayload, m.limit(p.attr)} {
			for _, good := range []int{0, size - 1} {
				payload := p.buffer(p.a, mapGuarded(p, size, good, unix.PROT_NONE))
				err := p.do(func(done uct.Completion) error { return m.send(p.a, 1, 1, payload, done) })
				expectKind(p, fmt.Sprintf("%s of %d bytes, of which %d are mapped", m.name, size, good), err, status.ErrBadAddress)
				s.send(m, size)
				s.finish()
			}
		}
	}
}

func checkMessageAllocations(p *pair) {
	received := 0
	p.b.receive = func(_ uint8, _ uint64, payload []byte) { received += len(payload) }
	for _, m := range sendMethods {
		for _, size := range []int{8, uct.MinPayload} {
			payload := p.buffer(p.a, make([]byte, size))
			send := p.repeatable(func(done uct.Completion) error { return m.send(p.a, 1, 1, payload, done) })
			arrived := func() bool { return received == size }
			p.expectNoAllocations(m.name, func() {
				received = 0
				send()
				p.waitUntil("a message", arrived)
			})
		}
	}
}

// repeatable returns a function that does op, and itself allocates nothing.
func (p *pair) repeatable(op func(uct.Completion) error) func() {
	c := p.completion(p.a)
	try, over := func() bool { return c.try(op) }, c.isDone
	return func() {
		p.waitUntil("send capacity", try)
		p.waitUntil("a completion", over)
		if c.err != nil {
			p.Fatal(c.err)
		}
	}
}

func (p *pair) expectNoAllocations(what string, f func()) {
	for range 20 {
		f()
	}
	if n := testing.AllocsPerRun(100, f); n != 0 {
		p.Errorf("%s allocates %v times in steady state", what, n)
	}
}
