package ucp

import (
	"context"
	"errors"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/uct/ucttest"
)

// rmaBoundarySizes returns the sizes around each limit at which a put or get changes its protocol.
func rmaBoundarySizes(k *Key) []int {
	sizes := slices.DeleteFunc(messageBoundarySizes(k.Endpoint()), func(size int) bool { return size > limitRMAQuantum })
	for _, boundary := range testRMAThresholds(k) {
		if boundary > 0 && boundary <= limitRMAQuantum {
			sizes = append(sizes, boundary-1, boundary, boundary+1)
		}
	}
	slices.Sort(sizes)
	return slices.Compact(sizes)
}

func TestPutAndGetAroundEveryThreshold(t *testing.T) {
	runForEachOrigin(t, rmaSetups(), func(f *fixture, o memoryOrigin) {
		const margin = 16
		remote, local := f.newRemoteRegion(o, limitRMAQuantum+3*margin), make([]byte, limitRMAQuantum+3*margin)
		for i, size := range rmaBoundarySizes(remote.key) {
			offset, data := i%margin, getPayload(i, size)
			check := func(b []byte) {
				f.Helper()
				f.requireBytes(b[:offset], make([]byte, offset))
				f.requireBytes(b[offset:][:size], data)
				f.requireBytes(b[offset+size:][:margin], make([]byte, margin))
			}
			var put, get Request
			remote.key.StartPut(&put, offset, Bytes(data))
			f.flushRMA()
			check(remote.memory)
			remote.key.StartGet(&get, offset, Bytes(local[offset:][:size]))
			for _, request := range []*Request{&put, &get} {
				info, err := f.waitRequest(request)
				f.requireNoError(err)
				f.requireEqual("info", info, Info{Length: size, Endpoint: f.ab})
			}
			check(local)
			f.syncWithWorkers()
			clear(remote.memory[:offset+size])
			clear(local[:offset+size])
			f.syncWithWorkers()
		}
		f.waitForRMAIdle()
	})
}

// inOrderPacker packs a slice, and requires increasing offsets without gaps.
type inOrderPacker struct {
	data []byte
	next int
}

func (p *inOrderPacker) Len() int { return len(p.data) }

func (p *inOrderPacker) move(dst, src []byte, offset int) error {
	if offset != p.next {
		return errors.New("out of order")
	}
	p.next = (p.next + copy(dst, src)) % len(p.data)
	return nil
}

func (p *inOrderPacker) Pack(dst []byte, offset int) error {
	return p.move(dst, p.data[offset:], offset)
}

func (p *inOrderPacker) Unpack(src []byte, offset int) error {
	return p.move(p.data[offset:], src, offset)
}

// localBuffers returns a buffer of each kind. The size is a multiple of 8.
func (f *fixture) localBuffers(size int) map[string]Buffer {
	own := f.newRegion(allocated, 3*size+8, RegionConfig{})
	return map[string]Buffer{
		"typed":      Slice(make([]float64, size/8)),
		"foreign":    Bytes(f.mapProtected(size, unix.PROT_READ|unix.PROT_WRITE)),
		"allocated":  own.Slice(8, size),
		"its bytes":  Bytes(own.Bytes()[1:][:size]),
		"registered": f.newRegion(registered, size+8, RegionConfig{}).Slice(8, size),
		"vector":     Vector(make([]byte, 1), nil, make([]byte, size/2), make([]byte, size/2-1)),
		"strided":    Strided(own.Slice(size, 2*size), size/8, 8, 16),
		"packed":     Packed(&inOrderPacker{data: make([]byte, size)}),
	}
}

func TestPutAndGetWithEveryKindOfBuffer(t *testing.T) {
	runForEachOrigin(t, rmaSetups(), func(f *fixture, o memoryOrigin) {
		sizes := []int{8, 5000, 300 << 10}
		if f.protocol == byCost && f.singleOwner {
			sizes[2] = limitRMAQuantum + 8
		}
		remote, seed := f.newRemoteRegion(o, 2*sizes[2]), 0
		for _, size := range sizes {
			for name, buffer := range f.localBuffers(size) {
				seed++
				copy(remote.memory, getPayload(seed, size))
				f.syncWithWorkers()
				var request Request
				remote.key.StartGet(&request, 0, buffer)
				f.requireSuccess(&request)
				remote.key.StartPut(&request, size, buffer)
				f.requireSuccess(&request)
				if f.flushRMA(); !slices.Equal(remote.memory[size:][:size], getPayload(seed, size)) {
					f.Fatalf("%d bytes changed on their way through a buffer of kind %q", size, name)
				}
			}
		}
	})
}

func TestBlockingRMA(t *testing.T) {
	runForEachOrigin(t, rmaSetups(), func(f *fixture, o memoryOrigin) {
		remote := f.newRemoteRegion(o, 8+rendezvousSize)
		f.withPeersPolling(f.a, func() {
			for i, size := range rmaSizes {
				data := slices.Clone(getPayload(i, size))
				f.requireNoError(remote.key.Put(f.ctx, 8, data))
				clear(data)
				f.requireNoError(errors.Join(remote.key.Apply(f.ctx, 0, addOne), f.a.Flush(f.ctx), remote.key.Get(f.ctx, 8, data)))
				f.requireBytes(data, getPayload(i, size))
				old, err := remote.key.Fetch(f.ctx, 0, addOne)
				f.requireNoError(err)
				f.requireEqual("counter", old, uint64(2*i+1))
			}
		})
		ended, end := context.WithCancel(f.ctx)
		end()
		f.requireErrorIs(remote.key.Put(ended, 0, getPayload(1, 8)), context.Canceled)
		f.requireErrorIs(remote.key.Apply(ended, 0, addOne), context.Canceled)
		f.flushRMA()
		f.requireEqual("counter", loadWord(remote.memory, 0), uint64(2*len(rmaSizes)))
	})
}

func TestRMACallbacksRunOnce(t *testing.T) {
	runForEachOrigin(t, keepSingleOwner(combineSetups(allTransports, byCost)), func(f *fixture, o memoryOrigin) {
		remote, calls := f.newRemoteRegion(o, 64), 0
		var request Request
		starts := []func(){
			func() { remote.key.StartPut(&request, 8, Bytes(getPayload(1, 8))) },
			func() { remote.key.StartGet(&request, 16, Bytes(make([]byte, 8))) },
			func() { remote.key.StartApply(&request, 0, addOne) },
			func() { remote.key.StartGet(&request, 64, Bytes(make([]byte, 8))) },
			func() { f.ab.StartPutBatch(&request, nil, nil) },
			func() { f.a.StartFlush(&request) },
			func() { f.ab.StartFlush(&request) },
			func() { remote.key.StartFetch(&request, 0, addOne) },
		}
		request.OnComplete = func(*Request) {
			if calls++; calls < len(starts) {
				starts[calls]()
			}
		}
		starts[0]()
		f.waitUntil("the callbacks", func() bool { return calls >= len(starts) })
		f.waitForIdle()
		f.requireEqual("calls and counter", []int{calls, int(f.waitFetched(&request))}, []int{len(starts), 1})
	})
}

func TestBadLocalBufferFailsOnlyThatRMA(t *testing.T) {
	runForEachOrigin(t, rmaSetups(), func(f *fixture, o memoryOrigin) {
		remote := f.newRemoteRegion(o, rendezvousSize)
		for _, size := range rmaSizes {
			var get Request
			remote.key.StartGet(&get, 0, Bytes(f.mapProtected(size, unix.PROT_READ)))
			f.requireFailure(&get, ErrBadAddress)
			f.requireFailure(startPut(remote.key, 0, f.mapProtected(size, unix.PROT_NONE)), ErrBadAddress)
		}
		f.waitForRMAIdle()
		f.requireRMAWorks()
	})
}

func TestMoreRMAThanTheWindowInBothDirections(t *testing.T) {
	runParallel(t, rmaSetups(), func(f *fixture) {
		const count, size = 2*wire.RMAWindow + 50, 2500
		var requests []*Request
		var gets []*recvRequest
		var regions []*Region
		for _, ep := range []*Endpoint{f.ab, f.ba} {
			region := f.newRegion(registered, 8+(1+count)*size, RegionConfig{Access: RemoteAll})
			copy(region.Bytes()[8:], getPayload(0, size))
			f.syncWithWorkers()
			key := f.importKey(ep, region)
			for i := range count {
				gets = append(gets, startGet(key, 8, size))
				requests = append(requests, startPut(key, 8+(1+i)*size, getPayload(i, size)), startFetchOp(key, 0, addOne))
			}
			regions, requests = append(regions, region), append(requests, startFlush(ep))
		}
		f.requireDelivery(f.ab, f.ba)
		f.requireSuccess(requests...)
		for _, get := range gets {
			f.requireGet(get, getPayload(0, size))
		}
		f.waitForRMAIdle()
		for _, region := range regions {
			f.requireEqual("counter", loadWord(region.Bytes(), 0), uint64(count))
			for i := range count {
				f.requireBytes(region.Bytes()[8+(1+i)*size:][:size], getPayload(i, size))
			}
		}
	})
}

func TestParkedTargetServesRMA(t *testing.T) {
	runForEachOrigin(t, keepSharedWorkers(combineSetups([]transportConfig{overShm, overCMA, overTCP, overLatePutSim}, byCost)), func(f *fixture, o memoryOrigin) {
		remote, into := f.newRemoteRegion(o, 8+rendezvousSize), make([]byte, rendezvousSize)
		for _, access := range []func() error{
			func() error {
				return errors.Join(remote.key.Put(f.ctx, 8, getPayload(1, rendezvousSize)), f.ab.Flush(f.ctx))
			},
			func() error { return remote.key.Get(f.ctx, 8, into) },
			func() error { _, err := remote.key.Fetch(f.ctx, 0, addOne); return err },
		} {
			f.waitUntil("the target to park", func() bool { return testIsParked(f.b) })
			f.requireNoError(access())
		}
		f.requireBytes(into, getPayload(1, rendezvousSize))
		f.requireNoError(remote.key.Apply(f.ctx, 0, addOne))
		f.waitUntil("an atomic to complete remotely with no further call", func() bool { return atomicWordAt(remote.memory, 0).Load() == 2 })
	})
}

// waitWithoutTarget drives only the initiator, until the request completes.
func (f *fixture) waitWithoutTarget(request *Request) {
	f.Helper()
	_, err := request.Wait(f.ctx)
	f.requireNoError(err)
}

func TestDirectRMANeedsNoTargetProgress(t *testing.T) {
	runForEachOrigin(t, keepSingleOwner(combineSetups([]transportConfig{overCMA, overSim}, byCost)), func(f *fixture, o memoryOrigin) {
		remote := f.newRemoteRegion(o, rendezvousSize)
		if o == registered && f.network == nil { // the kernel's write could not be recalled
			copy(remote.memory, getPayload(1, rendezvousSize))
		} else {
			f.waitWithoutTarget(startPut(remote.key, 0, getPayload(1, rendezvousSize)))
			f.waitWithoutTarget(startFlush(f.ab))
		}
		get := startGet(remote.key, 0, rendezvousSize)
		f.waitWithoutTarget(&get.Request)
		f.requireBytes(get.data, getPayload(1, rendezvousSize))
	})
}

func TestDeniedDirectGetsFallBackToMessages(t *testing.T) {
	for seed := range uint64(8) { // the denial comes at once or late
		f := newFixture(t, setup{transport: newSimTransport("sim", ucttest.NetworkConfig{Seed: seed, GetUnsupportedRate: 0.5}), singleOwner: true})
		remote := f.newRemoteRegion(registered, rendezvousSize)
		copy(remote.memory, getPayload(1, rendezvousSize))
		first, second := startGet(remote.key, 0, rendezvousSize), startGet(remote.key, 0, 8)
		f.requireGet(first, remote.memory)
		f.requireGet(second, remote.memory[:8])
		f.assertContains(f.ab.Explain(), "no direct access")
		f.waitForRMAIdle()
	}
}
