package devicetest

import (
	"errors"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/memory"
)

type description struct {
	Type        memory.Type
	Device, Len int
	Address     uintptr
}

func describe(b ucp.Buffer) description {
	return description{b.Type(), b.Device(), b.Len(), b.Address()}
}

func TestPointer(t *testing.T) {
	f := newSingleWorkerFixture(t, configs[1], true)
	s := f.newZeroedBuffer(onDevice, 1000)
	expected := description{f.gpu.kind(), 0, 100, s.address() + 50}
	for _, b := range []ucp.Buffer{f.context.Pointer(s.address()+50, 100), s.Slice(50, 100), s.After(0).Slice(20, 200).Slice(30, 100)} {
		if diff := cmp.Diff(expected, describe(b)); diff != "" {
			t.Errorf("(-expected +got):\n%s", diff)
		}
	}
	if types := f.context.MemoryTypes(); !slices.Contains(types, f.gpu.kind()) || !slices.Contains(types, memory.Pinned) {
		t.Errorf("the memory types are %v", types)
	}
}

func TestBadBuffers(t *testing.T) {
	f := newFixture(t, configs[1], true)
	s, host := f.newZeroedBuffer(onDevice, 1000), ucp.Bytes(make([]byte, 8))
	for name, bad := range map[string]struct {
		buffer   ucp.Buffer
		expected error
	}{
		"null":               {f.context.Pointer(0, 8), ucp.ErrBadAddress},
		"ordinary memory":    {f.context.Pointer(host.Address(), 8), ucp.ErrBadAddress},
		"past the end":       {f.context.Pointer(s.address(), 1<<40), ucp.ErrBadAddress},
		"negative length":    {f.context.Pointer(s.address(), -1), ucp.ErrInvalid},
		"slice out of range": {s.Slice(999, 2), ucp.ErrInvalid},
		"slice of a vector":  {ucp.Vector(make([]byte, 8)).Slice(0, 4), ucp.ErrInvalid},
		"strided":            {ucp.Strided(s.Buffer, 2, 4, 8), ucp.ErrInvalid},
		"stream on a host":   {host.After(0), ucp.ErrInvalid},
		"no such stream":     {s.After(0xdead0), ucp.ErrInvalid},
	} {
		if name == "no such stream" && !checksStreams() {
			continue
		}
		for _, request := range []*ucp.Request{f.send(1, bad.buffer), f.receive(1, bad.buffer)} {
			if _, err := request.Result(); !request.Done() || !errors.Is(err, bad.expected) {
				t.Errorf("%s: got %v, expected %v", name, err, bad.expected)
			}
		}
	}
	other, err := ucp.Open(ucp.Config{Components: f.gpu.components(), Transports: f.list})
	f.must(err)
	f.expectFailure(f.send(1, other.Pointer(s.address(), 8)), ucp.ErrInvalid)
	f.must(other.Close())
	f.exchange(onDevice, onDevice, 100)
}

func TestAllocate(t *testing.T) {
	f := newFixture(t, configs[1], true)
	for _, kind := range f.context.MemoryTypes() {
		region, err := f.context.Allocate(longSize, ucp.RegionConfig{Memory: kind, Access: ucp.RemoteAll})
		f.must(err)
		whole, readback := region.Slice(0, longSize), f.newBuffer(onHost, makePattern(2, longSize))
		if whole.Type() != kind || region.Len() != longSize || (region.Bytes() != nil) != kind.OnHost() {
			t.Errorf("a region of %s memory is %+v", kind, describe(whole))
		}
		if found := f.context.Pointer(whole.Address(), longSize); kind != memory.Host && describe(found) != describe(whole) {
			t.Errorf("a pointer to %s memory is %+v: %v", kind, describe(found), found.Err())
		}
		f.must(f.a.Copy(f.ctx, readback.Buffer, whole))
		f.expectContents(readback, make([]byte, longSize))

		key, err := f.ab.Import(region.Key())
		f.must(err)
		f.expectSuccess(put(key, 0, f.newBuffer(onDevice, makePattern(1, longSize)).Buffer))
		f.flush()
		// An operation under way keeps the memory.
		destination := f.newZeroedBuffer(onDevice, longSize)
		sent := f.send(1, whole)
		f.must(region.Close())
		f.expectSuccess(f.receive(1, destination.Buffer), sent)
		f.expectContents(destination, makePattern(1, longSize))
		f.expectFailure(f.send(1, whole), ucp.ErrClosed)

		newZeroedBuffer, err := f.context.Allocate(0, ucp.RegionConfig{Memory: kind})
		f.must(err)
		f.must(newZeroedBuffer.Close())
	}
	for config, expected := range map[ucp.RegionConfig]error{{Memory: "rocm"}: ucp.ErrUnsupported, {Memory: f.gpu.kind(), Device: 99}: ucp.ErrInvalid} {
		_, err := f.context.Allocate(8, config)
		f.expectError(err, expected)
	}
	_, err := f.context.Allocate(1<<47, ucp.RegionConfig{Memory: f.gpu.kind()})
	f.expectError(err, ucp.ErrLimit)
}

func TestCopy(t *testing.T) {
	f := newSingleWorkerFixture(t, configs[1], false)
	f.forEachLocationPair(func(f *fixture, from, to location) {
		for _, size := range sizes {
			destination := f.newZeroedBuffer(to, size)
			f.must(f.a.Copy(f.ctx, destination.Buffer, f.newBuffer(from, makePattern(1, size)).Buffer))
			f.expectContents(destination, makePattern(1, size))
		}
	})
	device := f.newZeroedBuffer(onDevice, 8)
	f.expectError(f.a.Copy(f.ctx, device.Buffer, ucp.Bytes(make([]byte, 9))), ucp.ErrInvalid)
	f.expectError(f.a.Copy(f.ctx, device.Buffer, ucp.Vector(make([]byte, 8))), ucp.ErrInvalid)
	f.must(f.a.Close())
	f.expectError(f.a.Copy(f.ctx, device.Buffer, ucp.Bytes(make([]byte, 8))), ucp.ErrClosed)
}
