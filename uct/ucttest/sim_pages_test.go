package ucttest

import (
	"bytes"
	"runtime"
	"slices"
	"testing"
	"unsafe"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
)

func (p *pair) register(b []byte) uct.Remote {
	region, err := p.b.domain.Register(memory.HostSpan(b), allRights)
	must(p, err)
	return p.open(p.newTarget(region))
}

func (p *pair) readRemote(remote uct.Remote, offset int) string {
	local := p.buffer(p.a, make([]byte, 3))
	must(p, p.apply(get.on(remote, local, offset)))
	return string(local.bytes)
}

func TestRegistrationKeepsUnmappedPages(t *testing.T) {
	_, p := simPair(t, NetworkConfig{KeepsPages: true}, simTransfers)
	page := int(pageSize)
	pages := mapGuarded(t, 2*page, 0, unix.PROT_READ|unix.PROT_WRITE)
	first, second := pages[:page], pages[page:]
	copy(second, "old")
	before, watched := p.register(pages), p.register(second)

	// Closing an overlapping registration must not look like an unmap.
	overlapping, err := p.b.domain.Register(memory.HostSpan(pages), 0)
	must(t, err)
	must(t, overlapping.Close())

	_, err = unix.MmapPtr(-1, 0, unsafe.Pointer(&second[0]), pageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_FIXED)
	must(t, err)
	copy(first, "own")
	copy(second, "new")
	got := []string{p.readRemote(watched, 0)}
	after := p.register(second) // locks the address again
	got = append(got, p.readRemote(before, 0), p.readRemote(before, page), p.readRemote(after, 0))
	must(t, p.apply(put.on(before, p.buffer(p.a, []byte("put")), page)))
	got = append(got, p.readRemote(before, page), string(second[:3]))
	if diff := cmp.Diff([]string{"old", "own", "old", "new", "put", "new"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestRegistrationKeepsCollectedPages(t *testing.T) {
	_, p := simPair(t, NetworkConfig{KeepsPages: true}, simTransfers)
	object := bytes.Repeat([]byte("old"), 100)
	region, err := p.b.domain.Register(memory.HostSpan(object), allRights)
	must(t, err)
	p.b.closers = append(p.b.closers, region.Close)
	remote := p.open(target{key: region.AppendKey(nil)})
	copy(object, "own")
	runtime.GC()
	got := []string{p.readRemote(remote, 0)}
	runtime.KeepAlive(object)
	runtime.GC()
	if diff := cmp.Diff([]string{"own", "old"}, slices.Concat(got, []string{p.readRemote(remote, 0)})); diff != "" {
		t.Error(diff)
	}
}
