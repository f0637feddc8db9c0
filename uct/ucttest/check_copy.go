package ucttest

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/leaktest"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// A deviceCheck has device memory at hand. For a copier, both sides of the pair are one, with no endpoint.
type deviceCheck struct {
	name  string
	needs uct.Caps
	run   func(*pair, *device)
}

var copyChecks = []deviceCheck{
	{name: "Attr", run: checkCopierAttr},
	{name: "Sizes", run: checkCopySizes},
	{name: "Errors", run: checkCopyErrors},
	{name: "ManyAtOnce", run: checkManyCopies},
	{name: "Drain", run: func(p *pair, d *device) { checkCopiesEnd(p, d, p.copier().Drain) }},
	{name: "Close", run: func(p *pair, d *device) { checkCopiesEnd(p, d, func() { must(p, p.copier().Close()) }) }},
	{name: "WakesAParkedLoop", run: checkCopyWakes},
	{name: "AddressReused", run: checkCopyAfterFree},
	{name: "FreedMemory", run: checkCopyToFreed},
	{name: "DoesNotAllocate", run: checkCopyAllocations},
	{name: "Settle", needs: uct.CapSettle, run: checkCopySettle},
	{name: "WithinDevice", needs: uct.CapAccelerator, run: checkCopyWithin},
	{name: "Locate", needs: uct.CapAccelerator, run: checkLocate},
	{name: "Allocate", needs: uct.CapAccelerator, run: checkAllocateOn},
	{name: "Pin", needs: uct.CapAccelerator, run: checkPin},
	{name: "IdleStream", needs: uct.CapAccelerator, run: checkIdleStream},
}

func runCopyChecks(t *testing.T, component, accelerator uct.Component, kind memory.Type) {
	attr := queryAttr(t, component)
	for _, c := range copyChecks {
		if attr.Caps.Has(c.needs) {
			t.Run(c.name, func(t *testing.T) {
				leaktest.CheckIncludingDriver(t)
				ctx, cancel := context.WithTimeout(context.Background(), checkTimeout)
				defer cancel()
				d, p := newDevice(t, accelerator, kind), &pair{T: t, ctx: ctx, attr: attr}
				t.Cleanup(p.auditCompletions)
				p.a = newSide(t, component)
				p.b = p.a
				c.run(p, d)
			})
		}
	}
}

func (p *pair) copier() uct.Copier           { return p.a.iface.(uct.Copier) }
func (p *pair) accelerator() uct.Accelerator { return p.a.domain.(uct.Accelerator) }

func (p *pair) copyOp(dst, src memory.Span) func(uct.Completion) error {
	return func(done uct.Completion) error { return p.copier().Copy(dst, src, done) }
}

// maxCopySize keeps the checks quick on a transport that takes any length.
func (p *pair) maxCopySize() int { return min(p.attr.MaxTransfer, 1<<20) }

func checkCopierAttr(p *pair, _ *device) {
	checkCost(p, "a copy to the device", p.attr.ToDevice)
	checkCost(p, "a copy from the device", p.attr.FromDevice)
	if p.attr.Caps.Has(uct.CapAccelerator) && (!p.attr.Caps.Has(uct.CapSettle) || p.attr.MaxTransfer != math.MaxInt) {
		p.Errorf("an accelerator must have CapSettle, and take any length: %+v", p.attr)
	}
	_, err := uct.Connect(p.ctx, p.a.iface, nil)
	expectKind(p, "Connect", err, status.ErrUnsupported)
}

func checkCopySizes(p *pair, d *device) {
	expected := pattern(0, 2<<20+100)
	span := d.allocateWith(expected)
	for i, size := range sizesUpTo(p.maxCopySize()) {
		// Some straddle the middle, where an aligned fragment of any size ends.
		offset := []int{0, 1<<20 - size/2, len(expected) - size}[i%3]
		data, around := pattern(uint64(i+1), size), make([]byte, size+2)
		copy(expected[offset:], data)
		must(p, p.do(p.copyOp(span.Slice(offset, size), memory.HostSpan(data))))
		must(p, p.do(p.copyOp(memory.HostSpan(around[1:size+1]), span.Slice(offset, size))))
		expectBytes(p, "what came back, with a byte on either side", around, slices.Concat([]byte{0}, data, []byte{0}))
		if i%16 == 0 {
			expectBytes(p, fmt.Sprintf("the memory after a copy of %d bytes", size), d.read(span), expected)
		}
	}
	expectBytes(p, "the memory", d.read(span), expected)
}

func checkCopyErrors(p *pair, d *device) {
	span, host := d.allocateWith(pattern(0, p.maxCopySize()+1)), memory.HostSpan(make([]byte, p.maxCopySize()+1))
	expectKind(p, "unequal lengths", p.do(p.copyOp(span.Slice(0, 8), host.Slice(0, 9))), status.ErrInvalid)
	expectKind(p, "host to host", p.do(p.copyOp(host.Slice(0, 8), host.Slice(8, 8))), status.ErrUnsupported)
	foreign := memory.SpanAt("another maker's", 0, span.Address(), 8)
	expectKind(p, "an unknown type", p.do(p.copyOp(span.Slice(8, 8), foreign)), status.ErrUnsupported)
	if host.Len() > p.attr.MaxTransfer {
		expectKind(p, "a copy above the limit", p.do(p.copyOp(span, host)), status.ErrInvalid)
	}
	expectBytes(p, "the memory", d.read(span), pattern(0, span.Len()))
}

// startMany writes data into span, and reads another's into the result, in many small copies.
func (p *pair) startMany(span memory.Span, data []byte, other memory.Span) (read []byte, copies []*completion) {
	read = make([]byte, other.Len())
	for at := 0; at < len(data); at += 64 {
		copies = append(copies,
			p.start(p.copyOp(span.Slice(at, 64), memory.HostSpan(data[at:][:64]))),
			p.start(p.copyOp(memory.HostSpan(read[at:][:64]), other.Slice(at, 64))))
	}
	return read, copies
}

func allSucceeded(copies []*completion) bool {
	return !slices.ContainsFunc(copies, func(c *completion) bool { return !c.isDone() || c.err != nil })
}

func checkManyCopies(p *pair, d *device) {
	checkCopiesEnd(p, d, func() {
		p.waitUntil("the copies", func() bool { return allSucceeded(p.completions) })
	})
}

func checkCopiesEnd(p *pair, d *device, end func()) {
	span := d.allocateWith(make([]byte, regionSize))
	read, copies := p.startMany(span, pattern(1, regionSize), d.allocateWith(pattern(2, regionSize)))
	p.a.calling = true
	end()
	p.a.calling = false
	if !allSucceeded(copies) {
		p.Error("a copy failed, or is still pending")
	}
	expectBytes(p, "what was written", d.read(span), pattern(1, regionSize))
	expectBytes(p, "what was read", read, pattern(2, regionSize))
}

func checkCopySettle(p *pair, d *device) {
	span := d.allocateWith(make([]byte, regionSize))
	read, copies := p.startMany(span, pattern(1, regionSize), d.allocateWith(pattern(2, regionSize)))
	settleFromGoroutine(p.a.domain)
	expectBytes(p, "what was written", d.read(span), pattern(1, regionSize))
	expectBytes(p, "what was read", read, pattern(2, regionSize))
	must(p, p.a.sleepUntil(p.ctx, func() bool { return allSucceeded(copies) }))
}

func settleFromGoroutine(domain uct.Domain) {
	committed := make(chan struct{})
	go func() {
		domain.(uct.Settler).Settle()
		close(committed)
	}()
	<-committed
}

func checkCopyWakes(p *pair, d *device) {
	span, host := d.allocateWith(make([]byte, p.maxCopySize())), memory.HostSpan(make([]byte, p.maxCopySize()))
	for range 50 {
		p.arm(p.a)
		c := p.start(p.copyOp(span, host))
		must(p, p.a.sleepUntil(p.ctx, c.isDone))
		must(p, c.err)
	}
}

func checkCopyAfterFree(p *pair, d *device) {
	for round := range uint64(5) {
		span, free, err := d.AllocateOn(d.kind, 0, regionSize)
		must(p, err)
		must(p, p.do(p.copyOp(span, memory.HostSpan(pattern(round, regionSize)))))
		expectBytes(p, "memory that is likely at an old address", d.read(span), pattern(round, regionSize))
		must(p, free())
	}
}

func checkCopyToFreed(p *pair, d *device) {
	good, host := d.allocateWith(make([]byte, 64)), memory.HostSpan(pattern(1, 64))
	freed, free, err := d.AllocateOn(d.kind, 0, 64)
	must(p, err)
	must(p, free())
	bad, neighbor := p.start(p.copyOp(freed, host)), p.start(p.copyOp(good, host))
	p.waitUntil("both copies", func() bool { return bad.isDone() && neighbor.isDone() })
	expectKind(p, "a copy into freed memory", bad.err, status.ErrBadAddress)
	must(p, neighbor.err)
	expectBytes(p, "its neighbor", d.read(good), host.Bytes())
}

func checkCopyAllocations(p *pair, d *device) {
	p.expectNoDriverAllocations("Copy", p.repeatable(p.copyOp(d.allocateWith(make([]byte, 64)), memory.HostSpan(make([]byte, 64)))))
}

func checkCopyWithin(p *pair, d *device) {
	src, dst := d.allocateWith(pattern(1, p.maxCopySize())), d.allocateWith(make([]byte, p.maxCopySize()))
	must(p, p.do(p.copyOp(dst, src)))
	expectBytes(p, "the copy", d.read(dst), pattern(1, p.maxCopySize()))
}

func checkLocate(p *pair, d *device) {
	span := d.allocateWith(make([]byte, regionSize))
	found, err := p.accelerator().Locate(span.Address()+100, regionSize-100)
	must(p, err)
	if found != span.Slice(100, regionSize-100) {
		p.Errorf("found %d bytes of %s memory at %#x on device %d", found.Len(), found.Type(), found.Address(), found.Device())
	}
	_, err = p.accelerator().Locate(span.Address(), 1<<40)
	expectKind(p, "Locate past the end", err, status.ErrBadAddress)
	for _, address := range []uint64{0, memory.HostSpan(mapGuarded(p, 8, 8, unix.PROT_READ)).Address()} {
		_, err = p.accelerator().Locate(address, 8)
		expectKind(p, fmt.Sprintf("Locate of %#x", address), err, status.ErrBadAddress)
	}
}

func checkAllocateOn(p *pair, d *device) {
	for range 2 {
		span, free, err := p.accelerator().AllocateOn(d.kind, 0, regionSize)
		must(p, err)
		expectBytes(p, "new memory", d.read(span), make([]byte, regionSize))
		d.write(span, pattern(1, regionSize))
		must(p, free())
	}
	for _, bad := range []struct {
		kind         memory.Type
		device, size int
		expected     error
	}{
		{d.kind, 0, 0, status.ErrInvalid}, {d.kind, 0, -1, status.ErrInvalid}, {d.kind, -1, 8, status.ErrInvalid},
		{d.kind, 1000, 8, status.ErrInvalid}, {d.kind, 0, 1 << 47, status.ErrLimit}, {memory.Host, 0, 8, status.ErrUnsupported},
	} {
		_, _, err := p.accelerator().AllocateOn(bad.kind, bad.device, bad.size)
		expectKind(p, fmt.Sprintf("AllocateOn%v", bad), err, bad.expected)
	}
}

func checkPin(p *pair, d *device) {
	const size = 64 << 10
	pages, span := mapGuarded(p, size, size, unix.PROT_NONE), d.allocateWith(pattern(1, size))
	unpin, err := p.accelerator().Pin(pages, 0)
	must(p, err)
	found, err := p.accelerator().Locate(memory.HostSpan(pages).Address(), size)
	must(p, err)
	if found.Type() != memory.Pinned {
		p.Errorf("pinned memory is %s memory", found.Type())
	}
	must(p, p.do(p.copyOp(found, span)))
	expectBytes(p, "the pinned memory", found.Bytes(), pattern(1, size))
	must(p, unpin())
	_, err = p.accelerator().Locate(found.Address(), size)
	expectKind(p, "Locate after unpinning", err, status.ErrBadAddress)
}

func checkIdleStream(p *pair, _ *device) {
	c := p.start(func(done uct.Completion) error { return p.copier().After(0, 0, done) })
	must(p, p.a.sleepUntil(p.ctx, c.isDone))
	must(p, c.err)
}
