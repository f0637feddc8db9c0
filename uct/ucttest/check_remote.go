package ucttest

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

var remoteChecks = []check{
	{name: "Put", needs: uct.CapPut, run: checkPut},
	{name: "Get", needs: uct.CapGet, run: checkGet},
	{name: "Unregistered", needs: uct.CapPut | uct.CapGet, run: checkUnregistered},
	{name: "ManyPutsThenFlush", needs: uct.CapPut, run: checkManyPuts},
	{name: "Atomics32", needs: uct.CapAtomic32, run: func(p *pair) { checkAtomics(p, 4) }},
	{name: "Atomics64", needs: uct.CapAtomic64, run: func(p *pair) { checkAtomics(p, 8) }},
	{name: "AtomicsAreAtomic", needs: uct.CapAtomic64, unless: uct.CapDeviceAtomics, run: checkAtomicity},
	{name: "AtomicsAcrossEndpoints", needs: uct.CapAtomic64, run: checkAtomicsAcrossEndpoints},
	{name: "Range", run: checkRange},
	{name: "Rights", run: checkRights},
	{name: "EmptyRegion", run: checkEmptyRegion},
	{name: "RevokedKey", run: checkRevoked},
	{name: "CorruptKey", run: checkCorruptKey},
	{name: "CloseDuringGet", needs: uct.CapGet, run: func(p *pair) { checkRevokeDuringGet(p, true) }},
	{name: "RevokeDuringGet", needs: uct.CapGet, run: func(p *pair) { checkRevokeDuringGet(p, false) }},
	{name: "UnmappedMemory", needs: uct.CapPut | uct.CapGet, run: checkUnmappedMemory},
	{name: "DeviceMemory", needs: uct.CapPut | uct.CapGet, run: checkDeviceMemory},
	{name: "CloseWithPendingGets", needs: uct.CapGet, run: checkCloseWithPendingGets},
	{name: "TransfersDoNotAllocate", run: checkTransferAllocations},
}

const (
	regionSize = 4096
	allRights  = uct.RemoteRead | uct.RemoteWrite | uct.RemoteAtomic
)

// A target is a region of b.
type target struct {
	bytes  []byte
	key    []byte
	region uct.Region
	close  func() error
}

// exportRegion makes a target that holds contents.
func (p *pair) exportRegion(contents []byte, access uct.Access) target {
	var region uct.Region
	var err error
	if p.allocated {
		region, err = p.b.domain.Allocate(len(contents), memory.Host, access)
		must(p, err)
		expectBytes(p, "new memory", region.Span().Bytes(), make([]byte, len(contents)))
		copy(region.Span().Bytes(), contents)
	} else {
		region, err = p.b.domain.Register(memory.HostSpan(slices.Clone(contents)), access)
		must(p, err)
	}
	return p.newTarget(region)
}

func (p *pair) newTarget(region uct.Region) target {
	const prefix = "prefix"
	key, kept := bytes.CutPrefix(region.AppendKey([]byte(prefix)), []byte(prefix))
	if !kept || len(key) > p.attr.MaxKey {
		p.Fatalf("AppendKey made %x, where MaxKey is %d", key, p.attr.MaxKey)
	}
	t := target{region.Span().Bytes(), key, region, sync.OnceValue(region.Close)}
	p.b.closers = append(p.b.closers, t.close)
	return t
}

func (p *pair) tryImport(key []byte) (uct.Remote, error) {
	key = slices.Clone(key)
	defer clear(key) // Import does not keep it
	remote, err := p.importKey(key)
	if err == nil {
		p.a.closers = append(p.a.closers, remote.Close)
	}
	return remote, err
}

func (p *pair) open(t target) uct.Remote {
	remote, err := p.tryImport(t.key)
	must(p, err)
	return remote
}

// An access is one kind of remote operation, on 8 bytes unless the buffer says otherwise.
type access struct {
	name  string
	needs uct.Caps
	right uct.Access
	start func(r uct.Remote, local buffer, offset int, done uct.Completion) error
}

var (
	put = access{"Put", uct.CapPut, uct.RemoteWrite, func(r uct.Remote, local buffer, offset int, done uct.Completion) error {
		return r.Put(local.span(), local.region, offset, done)
	}}
	get = access{"Get", uct.CapGet, uct.RemoteRead, func(r uct.Remote, local buffer, offset int, done uct.Completion) error {
		return r.Get(local.span(), local.region, offset, done)
	}}
	add = access{"Atomic", uct.CapAtomic64, uct.RemoteAtomic, func(r uct.Remote, _ buffer, offset int, done uct.Completion) error {
		return r.Atomic(uct.Atomic{Op: uct.Add, Width: 8, Operand: 1}, offset, nil, done)
	}}
)

func (p *pair) accesses() []access {
	return slices.DeleteFunc([]access{put, get, add}, func(a access) bool { return !p.attr.Caps.Has(a.needs) })
}

func (a access) on(r uct.Remote, local buffer, offset int) func(uct.Completion) error {
	if local.err != nil {
		return func(uct.Completion) error { return local.err }
	}
	return func(done uct.Completion) error { return a.start(r, local, offset, done) }
}

// apply runs an operation and a flush. The target takes no part, so only a is polled.
func (p *pair) apply(op func(uct.Completion) error) error {
	return errors.Join(p.do(op, p.a), p.do(p.a.ep.Flush, p.a))
}

// expectDenied checks that an access fails, and that a get brings none of the region's bytes.
func (p *pair) expectDenied(what string, a access, r uct.Remote, offset int) {
	p.Helper()
	local := p.buffer(p.a, make([]byte, 8))
	expectKind(p, a.name+" "+what, p.apply(a.on(r, local, offset)), status.ErrAccess)
	expectBytes(p, "the local buffer after "+a.name+" "+what, local.bytes, make([]byte, 8))
	p.reconnect()
}

func checkPut(p *pair) {
	expected := pattern(0, p.attr.MaxTransfer+100)
	t, local := p.exportRegion(expected, uct.RemoteWrite), p.buffer(p.a, make([]byte, p.attr.MaxTransfer+1))
	remote := p.open(t)
	if remote.Len() != len(expected) {
		p.Errorf("Len is %d, expected %d", remote.Len(), len(expected))
	}
	for i, size := range sizesUpTo(p.attr.MaxTransfer) {
		source, offset := local.slice(i%2, size), (len(expected)-size)/(1+i%3)
		copy(source.bytes, pattern(uint64(i+1), size))
		copy(expected[offset:], source.bytes)
		must(p, p.do(put.on(remote, source, offset), p.a))
		clear(source.bytes)
		must(p, p.do(p.a.ep.Flush, p.a))
		expectBytes(p, fmt.Sprintf("the region after a put of %d bytes", size), t.bytes, expected)
	}
	expectKind(p, "a put above the limit", p.apply(put.on(remote, local, 0)), status.ErrInvalid)
}

func checkGet(p *pair) {
	expected := pattern(0, p.attr.MaxTransfer+100)
	remote, local := p.open(p.exportRegion(expected, uct.RemoteRead)), p.buffer(p.a, make([]byte, p.attr.MaxTransfer+2))
	for i, size := range sizesUpTo(p.attr.MaxTransfer) {
		around, offset := local.bytes[:size+2], (len(expected)-size)/(1+i%3)
		clear(around)
		must(p, p.do(get.on(remote, local.slice(1, size), offset), p.a))
		expectBytes(p, "a get, with a byte on either side", around, slices.Concat([]byte{0}, expected[offset:][:size], []byte{0}))
	}
	expectKind(p, "a get above the limit", p.apply(get.on(remote, local.slice(0, p.attr.MaxTransfer+1), 0)), status.ErrInvalid)
}

func checkUnregistered(p *pair) {
	limit := p.attr.MaxUnregistered
	if limit == 0 {
		return
	}
	t := p.exportRegion(make([]byte, limit), allRights)
	remote := p.open(t)
	for i, size := range sizesUpTo(limit) {
		expected := pattern(uint64(i), size)
		local := buffer{bytes: slices.Clone(expected)}
		must(p, p.do(put.on(remote, local, limit-size), p.a))
		clear(local.bytes)
		must(p, errors.Join(p.do(p.a.ep.Flush, p.a), p.apply(get.on(remote, local, limit-size))))
		expectBytes(p, "what came back", local.bytes, expected)
	}
	for _, a := range []access{put, get} {
		expectKind(p, a.name+" with an unmapped buffer", p.apply(a.on(remote, buffer{bytes: mapGuarded(p, limit, 1, unix.PROT_NONE)}, 0)), status.ErrBadAddress)
	}
}

func checkManyPuts(p *pair) {
	const each = 16
	t, local := p.exportRegion(make([]byte, regionSize), uct.RemoteWrite), p.buffer(p.a, pattern(1, regionSize))
	remote := p.open(t)
	var puts []*completion
	for offset := 0; offset < regionSize; offset += each {
		puts = append(puts, p.start(put.on(remote, local.slice(offset, each), offset), p.a))
	}
	must(p, p.do(p.a.ep.Flush, p.a))
	expectBytes(p, "the region", t.bytes, local.bytes)
	if slices.ContainsFunc(puts, func(c *completion) bool { return !c.isDone() || c.err != nil }) {
		p.Error("a put failed, or is pending after Flush")
	}
}

func checkRange(p *pair) {
	expected := pattern(0, regionSize)
	t := p.exportRegion(expected, allRights)
	remote := p.open(t)
	for _, a := range p.accesses() {
		for _, offset := range []int{-1, -8, regionSize - 7, regionSize, regionSize + 8, 1 << 32, math.MaxInt - 7, math.MinInt} {
			p.expectDenied(fmt.Sprint("at offset ", offset), a, remote, offset)
		}
	}
	expectBytes(p, "the region", t.bytes, expected)
	for _, a := range p.accesses() {
		must(p, p.apply(a.on(remote, p.buffer(p.a, make([]byte, 8)), regionSize-8)))
	}
}

func checkRights(p *pair) {
	expected := pattern(0, regionSize)
	for _, a := range p.accesses() {
		for _, rights := range []uct.Access{0, allRights &^ a.right} {
			t := p.exportRegion(expected, rights)
			p.expectDenied(fmt.Sprintf("with rights %03b", rights), a, p.open(t), 0)
			expectBytes(p, "the region", t.bytes, expected)
		}
		must(p, p.apply(a.on(p.open(p.exportRegion(expected, a.right)), p.buffer(p.a, make([]byte, 8)), 0)))
	}
}

func checkEmptyRegion(p *pair) {
	remote := p.open(p.exportRegion(nil, allRights))
	for _, a := range p.accesses() {
		p.expectDenied("on an empty region", a, remote, 0)
		if a.right != uct.RemoteAtomic {
			must(p, p.apply(a.on(remote, buffer{}, 0)))
		}
	}
}

// expectKeyRejected checks that a key is refused, when it is imported or else at each use.
func (p *pair) expectKeyRejected(what string, key []byte) {
	p.Helper()
	remote, err := p.tryImport(key)
	if err != nil {
		expectKind(p, "Import "+what, err, status.ErrAccess)
		return
	}
	for _, a := range p.accesses() {
		p.expectDenied(what, a, remote, 0)
	}
}

func checkRevoked(p *pair) {
	expected := pattern(0, regionSize)
	old := p.exportRegion(expected, allRights)
	remote := p.open(old)
	must(p, old.close())
	p.expectKeyRejected("with a revoked key", old.key)

	// The next region is likely to get the old one's slot, descriptor or address.
	successor := p.exportRegion(expected, allRights)
	p.expectKeyRejected("with the key of an earlier region", old.key)
	for _, a := range p.accesses() {
		p.expectDenied("with a key that was revoked after its import", a, remote, 0)
	}
	expectBytes(p, "the next region", successor.bytes, expected)
	if !p.allocated {
		expectBytes(p, "the revoked region", old.bytes, expected)
	}
}

func checkCorruptKey(p *pair) {
	expected := pattern(0, regionSize)
	t := p.exportRegion(expected, allRights)
	for length := range t.key {
		p.expectKeyRejected(fmt.Sprintf("with %d bytes of a key", length), t.key[:length])
	}
	for at := range t.key {
		for _, flip := range []byte{0x01, 0x80} {
			key := slices.Clone(t.key)
			key[at] ^= flip
			p.expectKeyRejected(fmt.Sprintf("with byte %d of the key changed", at), key)
		}
	}
	for _, fill := range []byte{0, 0xff} {
		p.expectKeyRejected(fmt.Sprintf("with a key of %#x", fill), bytes.Repeat([]byte{fill}, len(t.key)))
	}
	p.expectKeyRejected("with an overlong key", slices.Concat(t.key, make([]byte, p.attr.MaxKey)))
	expectBytes(p, "the region", t.bytes, expected)
}

// checkRevokeDuringGet has the owner revoke or close a region, and reuse its memory, while gets are in flight.
func checkRevokeDuringGet(p *pair, closing bool) {
	size := min(p.attr.MaxTransfer, 256<<10)
	expected, zeros, local := pattern(0, size), make([]byte, size), p.buffer(p.a, make([]byte, size))
	for range 30 {
		t := p.exportRegion(expected, uct.RemoteRead)
		remote, revoked := p.open(t), make(chan error, 1)
		go func() {
			var err error
			if closing {
				err = t.close()
			} else {
				t.region.Revoke()
			}
			if !closing || !p.allocated {
				poison(t.bytes)
			}
			revoked <- err
		}()
		var err error
		for err == nil && p.ctx.Err() == nil {
			clear(local.bytes)
			if err = p.do(get.on(remote, local, 0), p.a); err == nil {
				expectBytes(p, "a get that succeeded", local.bytes, expected)
			}
		}
		must(p, <-revoked)
		expectBytes(p, "the buffer of a get that failed", local.bytes, zeros)
		// A device may just fall silent in the middle of its answer, as Soft-RoCE does. Finding that out is slow.
		if p.attr.Caps.Has(uct.CapFatalAccess) && errors.Is(err, status.ErrPeerLost) && !errors.Is(err, status.ErrAccess) {
			return
		}
		expectKind(p, "a get of a revoked region", err, status.ErrAccess)
	}
}

func checkUnmappedMemory(p *pair) {
	remote, good := p.open(p.exportRegion(pattern(0, regionSize), allRights)), p.buffer(p.a, make([]byte, regionSize))
	for _, mapped := range []int{0, regionSize - 1} {
		unmapped, readOnly := mapGuarded(p, regionSize, mapped, unix.PROT_NONE), mapGuarded(p, regionSize, mapped, unix.PROT_READ)
		expectKind(p, "Put from an unmapped buffer", p.apply(put.on(remote, p.buffer(p.a, unmapped), 0)), status.ErrBadAddress)
		expectKind(p, "Get into an unmapped buffer", p.apply(get.on(remote, p.buffer(p.a, unmapped), 0)), status.ErrBadAddress)
		expectKind(p, "Get into a read-only buffer", p.apply(get.on(remote, p.buffer(p.a, readOnly), 0)), status.ErrBadAddress)
		must(p, p.apply(put.on(remote, p.buffer(p.a, readOnly), 0)))
		if p.allocated {
			continue
		}
		region, err := p.b.domain.Register(memory.HostSpan(unmapped), allRights)
		if err != nil { // a transport that pins finds out here
			expectKind(p, "Register of unmapped memory", err, status.ErrBadAddress)
			continue
		}
		bad := p.open(p.newTarget(region))
		for _, a := range p.accesses() {
			if mapped == 0 || a.right != uct.RemoteAtomic {
				expectKind(p, a.name+" on an unmapped region", p.apply(a.on(bad, good, 0)), status.ErrAccess)
			}
		}
	}
}

// checkDeviceMemory sends bytes from host to device, to the other side's device, and back.
func checkDeviceMemory(p *pair) {
	host := p.open(p.exportRegion(pattern(0, regionSize), allRights))
	if !slices.Contains(p.attr.Allocates, memory.Device) {
		if !slices.Contains(p.attr.Registers, memory.Device) {
			err := p.apply(func(done uct.Completion) error { return host.Get(deviceSpan(p, 8), nil, 0, done) })
			expectKind(p, "Get into device memory", err, status.ErrUnsupported)
		}
		return
	}
	near, err := p.a.domain.Allocate(regionSize, memory.Device, 0)
	must(p, err)
	p.a.closers = append(p.a.closers, near.Close)
	far, err := p.b.domain.Allocate(regionSize, memory.Device, allRights)
	must(p, err)
	device, back := p.open(p.newTarget(far)), p.buffer(p.a, make([]byte, regionSize))
	must(p, p.apply(func(done uct.Completion) error { return host.Get(near.Span(), near, 0, done) }))
	must(p, p.apply(func(done uct.Completion) error { return device.Put(near.Span(), near, 0, done) }))
	must(p, p.apply(get.on(device, back, 0)))
	expectBytes(p, "what came back", back.bytes, pattern(0, regionSize))
}

func checkCloseWithPendingGets(p *pair) {
	remote, local := p.open(p.exportRegion(pattern(0, regionSize), allRights)), p.buffer(p.a, make([]byte, regionSize))
	var gets []*completion
	for offset := 0; offset < regionSize; offset += 64 {
		gets = append(gets, p.start(get.on(remote, local.slice(offset, 64), offset), p.a))
	}
	p.closeWith(append(gets, p.start(p.a.ep.Flush)))
	clear(local.bytes)
	p.pollIdle()
	expectBytes(p, "the buffer after Close", local.bytes, make([]byte, regionSize))
}

func checkTransferAllocations(p *pair) {
	remote, local := p.open(p.exportRegion(make([]byte, regionSize), allRights)), p.buffer(p.a, make([]byte, regionSize))
	for _, a := range p.accesses() {
		p.expectNoAllocations(a.name, p.repeatable(a.on(remote, local, 0)))
	}
}
