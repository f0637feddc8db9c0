package rcache

import (
	"errors"
	"os"
	"runtime/debug"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ucttest"
)

// A registrar gives a region for a buffer, until release.
type registrar func(b []byte) (region uct.Region, release func())

func cacheRegistrar(r *fixture) registrar {
	return func(b []byte) (uct.Region, func()) {
		e := r.acquire(b, uct.RemoteRead)
		return e.Region(), e.Release
	}
}

// naiveRegistrar is a cache keyed by address, which owns nothing.
func naiveRegistrar(r *fixture) registrar {
	regions := map[uint64]uct.Region{}
	return func(b []byte) (uct.Region, func()) {
		span := memory.HostSpan(b)
		if regions[span.Address()] == nil {
			region, err := r.nic.Register(span, uct.RemoteRead)
			r.must(err)
			r.Cleanup(func() { r.must(region.Close()) })
			regions[span.Address()] = region
		}
		return regions[span.Address()], func() {}
	}
}

// A peer reads the fixture's regions through the simulated NIC.
type peer struct {
	*fixture
	loop        *uct.Loop
	endpoint    uct.Endpoint
	destination uct.Region
	outcome     chan error
}

func (p *peer) Complete(err error)               { p.outcome <- err }
func (*peer) Receive(uint8, uint64, []byte) bool { return true }
func (*peer) Place(uint8, uint64, int) []byte    { return nil }
func (p *peer) Fail(err error)                   { p.must(err) }

func newPeer(r *fixture) *peer {
	loop, err := poll.NewLoop()
	r.must(err)
	r.Cleanup(loop.Close)
	p, domains := &peer{fixture: r, loop: loop, outcome: make(chan error, 1)}, []uct.Domain{r.openDomain(), r.nic}
	p.destination, err = domains[0].Allocate(1, memory.Host, 0)
	r.must(err)
	dialed, accepted := ucttest.Unix.Pair(r)
	endpoints := make([]uct.Endpoint, 2)
	for i, channel := range []*uct.Channel{uct.NewChannel(dialed, true), uct.NewChannel(accepted, false)} {
		iface, err := domains[i].Open(loop)
		r.must(err)
		r.Cleanup(func() { r.must(iface.Close()) })
		go func() {
			var err error
			endpoints[i], err = uct.Connect(r.Context(), iface, channel)
			p.outcome <- errors.Join(err, channel.Close())
		}()
	}
	r.must(errors.Join(<-p.outcome, <-p.outcome))
	r.Cleanup(func() { r.must(errors.Join(endpoints[0].Close(), endpoints[1].Close(), p.destination.Close())) })
	p.endpoint = endpoints[0]
	r.must(p.endpoint.Start(p))
	return p
}

// seesStale writes mark to b, and reports whether the peer then reads something else there.
func (p *peer) seesStale(register registrar, b []byte, mark byte) bool {
	b[0] = mark
	region, release := register(b)
	defer release()
	remote, err := p.endpoint.Import(region.AppendKey(nil))
	p.must(err)
	if err := remote.Get(p.destination.Span(), p.destination, 0, p); !errors.Is(err, uct.ErrPending) {
		p.Fatalf("a simulated get returned %v", err)
	}
	for len(p.outcome) == 0 {
		p.loop.Progress()
	}
	p.must(errors.Join(<-p.outcome, remote.Close()))
	return p.destination.Span().Bytes()[0] != b[0]
}

// mapPage maps a new page, in place of over if that is given.
func mapPage(r *fixture, over []byte) []byte {
	const protection, flags = unix.PROT_READ | unix.PROT_WRITE, unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
	if over != nil {
		// MAP_FIXED unmaps and maps in one step, so that no other thread can take the address.
		_, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&over[0]), uintptr(len(over)), protection, flags|unix.MAP_FIXED)
		r.must(err)
		return over
	}
	page, err := unix.Mmap(-1, 0, os.Getpagesize(), protection, flags)
	r.must(err)
	r.Cleanup(func() { r.must(unix.Munmap(page)) })
	return page
}

func remapAndCheck(p *peer, register registrar) (stale bool) {
	var page []byte
	for mark := range byte(3) {
		page = mapPage(p.fixture, page)
		stale = p.seesStale(register, page, mark+1) || stale
	}
	return stale
}

// reallocateAndCheck drops buffers, and has the runtime return their pages, until some addresses have come again.
func reallocateAndCheck(p *peer, register registrar) (stale bool) {
	seen, reused := map[uint64]bool{}, 0
	for mark := byte(1); reused < 3; mark++ {
		if mark == 0 {
			p.Fatal("the runtime does not reuse addresses, so this shows nothing")
		}
		b := make([]byte, 256<<10)
		address := memory.HostSpan(b).Address()
		if seen[address] {
			reused++
		}
		seen[address] = true
		stale = p.seesStale(register, b, mark) || stale
		debug.FreeOSMemory()
	}
	return stale
}

func TestReusedAddressesNeverShowOldPages(t *testing.T) {
	for name, scenario := range map[string]func(*peer, registrar) bool{"mmap": remapAndCheck, "heap": reallocateAndCheck} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t, Limits{Bytes: 1 << 30, Entries: 4})
			p := newPeer(r)
			r.equal("stale bytes through the cache", scenario(p, cacheRegistrar(r)), false)
			r.equal("stale bytes through a cache keyed by address", scenario(p, naiveRegistrar(r)), true)
		})
	}
}
