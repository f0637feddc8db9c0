package ucttest

import (
	"math/rand/v2"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/uct"
)

var recallChecks = []check{
	{name: "RecallWhenFull", needs: uct.CapMessages, run: checkRecallWhenFull},
	{name: "RecallAtRandom", needs: uct.CapMessages, run: checkRecallAtRandom},
	{name: "RecallFromCompletion", needs: uct.CapMessages, run: checkRecallFromCompletion},
	{name: "RecallSeveralButNoFlush", needs: uct.CapMessages, run: checkRecallSeveral},
	{name: "RecallThenClose", needs: uct.CapMessages, run: checkRecallThenClose},
	{name: "RecallUnmappedPayload", needs: uct.CapMessages, twoEnds: true, run: checkRecallUnmapped},
	{name: "RecallDoesNotAllocate", needs: uct.CapMessages, run: checkRecallAllocations},
}

// recall tries to recall c's operation, and if that works treats it as complete.
func (p *pair) recall(c *completion) bool {
	pending := !c.isDone()
	if !p.a.ep.Recall(c) {
		if !pending || p.attr.Caps.Has(uct.CapRecall) {
			p.Error("Recall failed with CapRecall, or with nothing pending")
		}
		return false
	}
	if pending {
		c.pending = false
		if c.then != nil {
			c.then()
		}
	}
	return true
}

// checkRecallWhenFull recalls every other send, and then all, of which one may have left in part.
func checkRecallWhenFull(p *pair) {
	s := stream{pair: p}
	for _, stride := range []int{2, 1} {
		s.fill(zeroCopy, min(p.attr.MaxZeroCopy, 100_000))
		push := p.start(p.a.ep.Push, p.a)
		p.recall(push)
		for i := 0; i < len(s.sends); i += stride {
			p.recall(s.sends[i])
		}
		s.burst()
		s.finish()
		p.waitUntil("the push", push.isDone)
	}
}

func checkRecallAtRandom(p *pair) {
	s, random := stream{pair: p}, rand.New(rand.NewPCG(3, 4))
	for range 500 {
		m := sendMethods[min(random.IntN(6), len(sendMethods)-1)]
		s.send(m, random.IntN(min(m.limit(p.attr), 128<<10)+1)>>random.IntN(8))
		if random.IntN(2) == 0 {
			p.recall(s.sends[max(len(s.sends)-1-random.IntN(4), 0)])
		}
		if random.IntN(10) == 0 {
			p.poll()
		}
	}
	s.finish()
}

// checkRecallFromCompletion recalls operations whose completions may be due in the same poll.
func checkRecallFromCompletion(p *pair) {
	s := stream{pair: p}
	s.fill(zeroCopy, min(p.attr.MaxZeroCopy, 16<<10))
	for i, c := range s.sends[:len(s.sends)-1] {
		overwrite := c.then
		if i%2 == 0 {
			c.then = func() { overwrite(); p.recall(c); p.recall(s.sends[i+1]) }
		}
	}
	s.finish()
}

// checkRecallSeveral gives one Completion to sends, a Push and a Flush.
func checkRecallSeveral(p *pair) {
	const sends, size = 3, uct.MinPayload
	s, shared := stream{pair: p}, new(callCounter)
	payload, pending := p.buffer(p.a, pattern(0, sends*size)), 0
	begin := func(op func(uct.Completion) error) (isPending bool) {
		c := &completion{side: p.a}
		p.waitUntil("send capacity", func() bool { return c.try(func(uct.Completion) error { return op(shared) }) })
		must(p, c.err)
		if c.pending {
			pending++
		}
		return c.pending
	}
	for i := range sends {
		part := payload.slice(i*size, size)
		s.expected = append(s.expected, receivedMessage{id: 1, header: uint64(i), payload: slices.Clone(part.bytes)})
		begin(func(done uct.Completion) error { return zeroCopy.send(p.a, 1, uint64(i), part, done) })
	}
	begin(p.a.ep.Push)
	flushing := begin(p.a.ep.Flush)
	calls := shared.calls
	if p.a.ep.Recall(shared) {
		clear(payload.bytes)
		pending = calls
		if flushing {
			pending++
		}
	}
	s.finish()
	must(p, p.do(p.a.ep.Flush))
	p.pollIdle()
	if shared.calls != pending {
		p.Errorf("the Completion was called %d times, expected %d", shared.calls, pending)
	}
}

type callCounter struct{ calls int }

func (c *callCounter) Complete(error) { c.calls++ }

func checkRecallThenClose(p *pair) {
	s := stream{pair: p}
	s.fill(zeroCopy, p.attr.MaxZeroCopy)
	for _, c := range s.sends {
		p.recall(c)
	}
	p.closeWith(s.sends)
}

// checkRecallUnmapped takes a pending payload away, which may cost the link but
// must neither crash nor deliver other bytes.
func checkRecallUnmapped(p *pair) {
	size := p.attr.MaxZeroCopy
	payload, expected := p.buffer(p.a, mapGuarded(p, size, 0, unix.PROT_READ|unix.PROT_WRITE)), pattern(0, size)
	copy(payload.bytes, expected)
	var last *completion
	for header := uint64(0); header < 32 && (last == nil || last.isDone()); header++ {
		c := p.completion(p.a)
		if !c.try(func(done uct.Completion) error { return zeroCopy.send(p.a, 1, header, payload, done) }) {
			p.a.poll()
			continue
		}
		last = c
	}
	must(p, unix.Mprotect(payload.bytes, unix.PROT_NONE))
	if last != nil {
		p.recall(last)
	}
	flush := p.start(p.a.ep.Flush)
	p.waitUntil("the flush or a failure", func() bool { return flush.isDone() || p.a.failure != nil })
	p.pollIdle()
	for _, got := range p.b.received {
		expectBytes(p, "a payload", got.payload, expected[:len(got.payload)])
	}
}

func checkRecallAllocations(p *pair) {
	const size, burst = uct.MinPayload, 4
	received, payload := 0, p.buffer(p.a, make([]byte, size))
	p.b.receive = func(_ uint8, _ uint64, payload []byte) { received += len(payload) }
	c := p.completion(p.a)
	send := func(done uct.Completion) error { return zeroCopy.send(p.a, 1, 1, payload, done) }
	try, over, arrived := func() bool { return c.try(send) }, c.isDone, func() bool { return received == burst*size }
	p.expectNoAllocations("Recall", func() {
		received = 0
		for range burst {
			p.waitUntil("send capacity", try)
			p.recall(c)
			p.waitUntil("a completion", over)
		}
		p.waitUntil("the messages", arrived)
	})
}
