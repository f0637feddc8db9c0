package ucttest

import (
	"bytes"
	"errors"
	"sync"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// These checks follow a key through revocation and the end of its endpoint.
var keyChecks = []check{
	{name: "Revoke", run: checkRevoke},
	{name: "RevokeBesideLocalUse", needs: uct.CapPut | uct.CapGet, run: checkRevokeBesideLocalUse},
	{name: "NoPutAfterClose", needs: uct.CapPut, unless: uct.CapLatePut, run: checkNoPutAfterClose},
	{name: "Mapped", run: checkMapped},
	{name: "KeyOutlivesEndpoint", run: checkKeyOutlivesEndpoint},
}

func checkRevoke(p *pair) {
	expected := pattern(0, regionSize)
	t, neighbor := p.exportRegion(expected, allRights), p.exportRegion(expected, allRights)
	remote, err := p.importKey(t.key)
	must(p, err)
	p.expectDenied("out of range", p.accesses()[0], remote, regionSize)
	must(p, remote.Err())
	for range 2 {
		t.region.Revoke()
		for _, a := range p.accesses() {
			p.expectDenied("after Revoke", a, remote, 0)
		}
		expectKind(p, "Err after an access found the key revoked", remote.Err(), status.ErrAccess)
		p.expectKeyRejected("with a revoked key", t.key)
		p.expectKeyRejected("with a key packed after Revoke", t.region.AppendKey(nil))
		expectBytes(p, "the revoked region", t.region.Span().Bytes(), expected)
	}
	clear(t.bytes)
	must(p, errors.Join(remote.Close(), t.close()))

	// These are likely to recycle the Remote and the Region.
	for _, t := range []target{neighbor, p.exportRegion(expected, allRights)} {
		remote := p.open(t)
		for _, a := range p.accesses() {
			must(p, p.apply(a.on(remote, p.buffer(p.a, make([]byte, 8)), 0)))
		}
		must(p, remote.Err())
	}
}

// checkRevokeBesideLocalUse moves bytes through a region of a while two goroutines revoke it.
func checkRevokeBesideLocalUse(p *pair) {
	remote := p.open(p.exportRegion(make([]byte, regionSize), allRights))
	p.a, p.b = p.b, p.a
	own := p.exportRegion(make([]byte, regionSize), allRights)
	p.a, p.b = p.b, p.a
	var revokers sync.WaitGroup
	defer revokers.Wait()
	for round := range uint64(10) {
		revokers.Go(own.region.Revoke)
		revokers.Go(own.region.Revoke)
		local := buffer{bytes: own.region.Span().Bytes()}
		if p.attr.Caps.Has(uct.CapLocalRegion) {
			local.region = own.region
		}
		if key := own.region.AppendKey(nil); len(key) != len(own.key) {
			p.Errorf("the key was %x, and is %x", own.key, key)
		}
		copy(local.bytes, pattern(round, regionSize))
		must(p, p.apply(put.on(remote, local, 0)))
		clear(local.bytes)
		must(p, p.apply(get.on(remote, local, 0)))
		expectBytes(p, "what came back", local.bytes, pattern(round, regionSize))
		revokers.Wait()
	}
}

// checkNoPutAfterClose has the owner close a region and reuse its memory while puts are in flight.
func checkNoPutAfterClose(p *pair) {
	size := min(p.attr.MaxTransfer, 256<<10)
	zeros, local := make([]byte, size), p.buffer(p.a, pattern(0, size))
	for range 30 {
		t := p.exportRegion(zeros, uct.RemoteWrite)
		remote, closed := p.open(t), make(chan error, 1)
		must(p, p.do(put.on(remote, local, 0), p.a))
		go func() {
			err := t.close()
			if !p.allocated {
				clear(t.bytes)
			}
			closed <- err
		}()
		var err error
		for err == nil && p.ctx.Err() == nil {
			err = p.do(put.on(remote, local, 0), p.a)
		}
		must(p, <-closed)
		reused := t.bytes
		if p.allocated { // the next region is likely to get the address
			reused = p.exportRegion(zeros, 0).bytes
		}
		expectKind(p, "a put to a closed region", errors.Join(err, p.do(p.a.ep.Flush, p.a)), status.ErrAccess)
		expectBytes(p, "memory that was reused after Close", reused, zeros)
	}
}

func checkMapped(p *pair) {
	expected := pattern(0, regionSize+1)
	t := p.exportRegion(expected, allRights)
	remote := p.open(t)
	mapped := remote.Mapped()
	if mapped == nil {
		return
	}
	expectBytes(p, "the mapping, up to its capacity", mapped[:cap(mapped)], expected)
	copy(mapped, "from the peer")
	copy(t.bytes[regionSize/2:], "from the owner")
	if !bytes.HasPrefix(t.bytes, []byte("from the peer")) || !bytes.Contains(mapped, []byte("from the owner")) {
		p.Error("the mapping is a copy")
	}
	p.expectNoAllocations("Err", func() { must(p, remote.Err()) })

	must(p, errors.Join(p.a.close(), p.b.close(), remote.Err()))
	expectBytes(p, "the mapping after its endpoint closed", remote.Mapped(), t.bytes)
	t.region.Revoke()
	expectKind(p, "Err of a mapped region after Revoke", remote.Err(), status.ErrAccess)
	must(p, t.close())
	expectKind(p, "Err of a mapped region after Close", remote.Err(), status.ErrAccess)
	successor := p.exportRegion(expected, allRights)
	clear(mapped)
	expectBytes(p, "the next region, after a write to the old mapping", successor.bytes, expected)
}

func checkKeyOutlivesEndpoint(p *pair) {
	remote, err := p.a.ep.Import(p.exportRegion(pattern(0, regionSize), allRights).key)
	must(p, err)
	pending := p.start(p.accesses()[0].on(remote, p.buffer(p.a, make([]byte, 8)), 0), p.a)
	p.closeWith([]*completion{pending})
	if remote.Len() != regionSize {
		p.Errorf("Len is %d after the endpoint closed, expected %d", remote.Len(), regionSize)
	}
	must(p, errors.Join(remote.Err(), remote.Close()))
}
