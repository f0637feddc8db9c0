package ucttest

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// These checks put and get on regions of device memory.
var deviceChecks = []deviceCheck{
	{name: "PutAndGet", needs: uct.CapPut | uct.CapGet, run: checkDeviceTransfers},
	{name: "ManyPutsThenFlush", needs: uct.CapPut, run: checkDeviceFlush},
	{name: "RangeAndRights", run: checkDeviceRange},
	{name: "Keys", run: checkDeviceKeys},
	{name: "RevokeDuringGet", needs: uct.CapGet, run: checkDeviceRevoke},
	{name: "UnmappedLocalBuffer", needs: uct.CapPut | uct.CapGet, run: checkDeviceUnmapped},
	{name: "WakesAParkedLoop", needs: uct.CapGet, run: checkDeviceWakes},
	{name: "CloseWithPendingGets", needs: uct.CapGet, run: checkDeviceClose},
	{name: "Settle", needs: uct.CapGet | uct.CapSettle, run: checkDeviceSettle},
	{name: "TransfersDoNotAllocate", run: checkDeviceAllocations},
	{name: "GetVector", needs: uct.CapVectorGet, run: checkDeviceVectors},
}

func (p *pair) exportSpan(span memory.Span, access uct.Access) target {
	region, err := p.b.domain.Register(span, access)
	must(p, err)
	return p.newTarget(region)
}

// A local is memory of any type that is ready for a's operations.
type local struct {
	memory.Span
	region uct.Region
}

func (p *pair) local(span memory.Span) local {
	if !p.attr.Caps.Has(uct.CapLocalRegion) {
		return local{Span: span}
	}
	region, err := p.a.domain.Register(span, 0)
	must(p, err)
	p.a.closers = append(p.a.closers, region.Close)
	return local{span, region}
}

func (l local) part(offset, length int) local { return local{l.Slice(offset, length), l.region} }

func (l local) put(r uct.Remote, offset int) func(uct.Completion) error {
	return func(done uct.Completion) error { return r.Put(l.Span, l.region, offset, done) }
}

func (l local) get(r uct.Remote, offset int) func(uct.Completion) error {
	return func(done uct.Completion) error { return r.Get(l.Span, l.region, offset, done) }
}

func checkDeviceTransfers(p *pair, d *device) {
	// The region is only a part of its allocation.
	expected := pattern(0, p.maxCopySize()+300)
	whole := d.allocateWith(expected)
	remote := p.open(p.exportSpan(whole.Slice(100, p.maxCopySize()+100), allRights))
	if remote.Len() != p.maxCopySize()+100 {
		p.Errorf("Len is %d, expected %d", remote.Len(), p.maxCopySize()+100)
	}
	host, onDevice := p.local(memory.HostSpan(make([]byte, p.maxCopySize()))), p.local(d.allocateWith(make([]byte, p.maxCopySize())))
	for i, size := range sizesUpTo(p.maxCopySize()) {
		data, offset := pattern(uint64(i+1), size), (remote.Len()-size)/(1+i%3)
		near, far := host.part(0, size), onDevice.part(0, size)
		copy(expected[100+offset:], data)
		if i%2 == 0 {
			copy(near.Bytes(), data)
			must(p, errors.Join(p.apply(near.put(remote, offset)), p.apply(far.get(remote, offset))))
			expectBytes(p, "a get into device memory", d.read(far.Span), data)
		} else {
			d.write(far.Span, data)
			must(p, errors.Join(p.apply(far.put(remote, offset)), p.apply(near.get(remote, offset))))
			expectBytes(p, "a get into host memory", near.Bytes(), data)
		}
	}
	expectBytes(p, "the allocation", d.read(whole), expected)
}

func checkDeviceFlush(p *pair, d *device) {
	span, source := d.allocateWith(make([]byte, regionSize)), p.local(d.allocateWith(pattern(1, regionSize)))
	remote := p.open(p.exportSpan(span, uct.RemoteWrite))
	var puts []*completion
	for offset := 0; offset < regionSize; offset += 16 {
		puts = append(puts, p.start(source.part(offset, 16).put(remote, offset), p.a))
	}
	must(p, p.do(p.a.ep.Flush, p.a))
	expectBytes(p, "the region", d.read(span), pattern(1, regionSize))
	if !allSucceeded(puts) {
		p.Error("a put failed, or is pending after Flush")
	}
}

func checkDeviceRange(p *pair, d *device) {
	whole := d.allocateWith(pattern(0, 3*regionSize))
	span := whole.Slice(regionSize, regionSize)
	remote := p.open(p.exportSpan(span, allRights))
	for _, a := range p.accesses() {
		for _, offset := range []int{-8, regionSize - 7, regionSize, 1 << 32, math.MaxInt - 7, math.MinInt} {
			p.expectDenied(fmt.Sprint("at offset ", offset), a, remote, offset)
		}
		p.expectDenied("without the right", a, p.open(p.exportSpan(span, allRights&^a.right)), 0)
		p.expectDenied("on an empty region", a, p.open(p.exportSpan(span.Slice(0, 0), allRights)), 0)
	}
	expectBytes(p, "the allocation", d.read(whole), pattern(0, 3*regionSize))
}

func checkDeviceKeys(p *pair, d *device) {
	span := d.allocateWith(pattern(0, regionSize))
	t := p.exportSpan(span, allRights)
	for at := range t.key {
		key := slices.Clone(t.key)
		key[at] ^= 1
		p.expectKeyRejected(fmt.Sprintf("with byte %d of the key changed", at), key)
		p.expectKeyRejected(fmt.Sprintf("with %d bytes of a key", at), t.key[:at])
	}
	p.expectKeyRejected("with a key of zeros", make([]byte, len(t.key)))
	remote := p.open(t)
	must(p, errors.Join(remote.Err(), t.close()))
	p.exportSpan(span, allRights) // is likely to get the old one's slot
	p.expectKeyRejected("with the key of an earlier region", t.key)
	for _, a := range p.accesses() {
		p.expectDenied("with a key that was revoked after its import", a, remote, 0)
	}
	expectKind(p, "Err", remote.Err(), status.ErrAccess)
	expectBytes(p, "the region", d.read(span), pattern(0, regionSize))
}

// checkDeviceRevoke revokes the key, and reuses the memory, after more and more polls.
func checkDeviceRevoke(p *pair, d *device) {
	expected, zeros := pattern(0, p.maxCopySize()), make([]byte, p.maxCopySize())
	span, into := d.allocateWith(expected), p.local(d.allocateWith(zeros))
	for polls := range 20 {
		d.write(span, expected)
		d.write(into.Span, zeros)
		t := p.exportSpan(span, uct.RemoteRead)
		c := p.start(into.get(p.open(t), 0), p.a)
		for range polls {
			p.a.poll()
		}
		t.region.Revoke()
		d.write(span, pattern(1, len(expected)))
		p.waitUntil("the get", c.isDone, p.a)
		if c.err == nil {
			expectBytes(p, "a get that succeeded", d.read(into.Span), expected)
		} else {
			expectKind(p, "a get of a revoked region", c.err, status.ErrAccess)
			expectBytes(p, "the buffer of a get that failed", d.read(into.Span), zeros)
		}
	}
}

func checkDeviceUnmapped(p *pair, d *device) {
	remote := p.open(p.exportSpan(d.allocateWith(pattern(0, regionSize)), allRights))
	for _, mapped := range []int{0, regionSize - 1} {
		unmapped, readOnly := p.buffer(p.a, mapGuarded(p, regionSize, mapped, unix.PROT_NONE)), p.buffer(p.a, mapGuarded(p, regionSize, mapped, unix.PROT_READ))
		expectKind(p, "Put from an unmapped buffer", p.apply(put.on(remote, unmapped, 0)), status.ErrBadAddress)
		expectKind(p, "Get into an unmapped buffer", p.apply(get.on(remote, unmapped, 0)), status.ErrBadAddress)
		expectKind(p, "Get into a read-only buffer", p.apply(get.on(remote, readOnly, 0)), status.ErrBadAddress)
		must(p, p.apply(put.on(remote, readOnly, 0)))
	}
}

func checkDeviceWakes(p *pair, d *device) {
	remote, into := p.open(p.exportSpan(d.allocateWith(pattern(0, p.maxCopySize())), uct.RemoteRead)), p.local(d.allocateWith(make([]byte, p.maxCopySize())))
	for range 50 {
		p.arm(p.a)
		c := p.start(into.get(remote, 0), p.a)
		must(p, p.a.sleepUntil(p.ctx, c.isDone))
		must(p, c.err)
	}
}

func (p *pair) startDeviceGets(d *device) (into local, gets []*completion) {
	remote, into := p.open(p.exportSpan(d.allocateWith(pattern(0, regionSize)), uct.RemoteRead)), p.local(d.allocateWith(make([]byte, regionSize)))
	for offset := 0; offset < regionSize; offset += 64 {
		gets = append(gets, p.start(into.part(offset, 64).get(remote, offset), p.a))
		if offset == regionSize/2 {
			p.a.poll() // so that some have reached the device, and some have not
		}
	}
	return into, gets
}

func checkDeviceClose(p *pair, d *device) {
	into, gets := p.startDeviceGets(d)
	p.closeWith(append(gets, p.start(p.a.ep.Flush)))
	d.write(into.Span, make([]byte, regionSize))
	p.pollIdle()
	expectBytes(p, "the buffer after Close", d.read(into.Span), make([]byte, regionSize))
}

func checkDeviceSettle(p *pair, d *device) {
	into, gets := p.startDeviceGets(d)
	settleFromGoroutine(p.a.domain)
	expectBytes(p, "the buffer after Settle", d.read(into.Span), pattern(0, regionSize))
	must(p, p.a.sleepUntil(p.ctx, func() bool { return allSucceeded(gets) }))
}

func checkDeviceAllocations(p *pair, d *device) {
	remote, l := p.open(p.exportSpan(d.allocateWith(make([]byte, regionSize)), allRights)), p.local(d.allocateWith(make([]byte, regionSize)))
	p.expectNoDriverAllocations("Get", p.repeatable(l.get(remote, 0)))
	p.expectNoDriverAllocations("Put", p.repeatable(l.put(remote, 0)))
}
