package ucp

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/gocx-project/gocx/ucp/internal/wire"
)

// importModifiedKey imports the region's key after change has modified it.
func (f *fixture) importModifiedKey(region *Region, change func(*wire.RegionKey)) *Key {
	parsed := f.parseKey(region)
	change(parsed)
	key, err := f.ab.Import(parsed.Encode())
	f.requireNoError(err)
	return key
}

// checkRights requires that an operation succeeds if and only if rights permits it.
func (f *fixture) checkRights(remote remoteRegion, rights Access) {
	f.Helper()
	expect := func(right Access, request *Request) {
		f.Helper()
		if rights&right == 0 {
			f.requireAccessDenied(request)
		} else {
			f.requireSuccess(request)
			f.flushRMA()
		}
	}
	expected := make([]byte, len(remote.memory))
	for _, size := range []int{8, len(expected) - 8} {
		expect(RemoteWrite, startPut(remote.key, 8, getPayload(1, size)))
		expect(RemoteRead, &startGet(remote.key, 8, size).Request)
	}
	expect(RemoteAtomic, startApply(remote.key, 0, addOne))
	expect(RemoteAtomic, startFetchOp(remote.key, 0, addOne))
	if rights&RemoteWrite != 0 {
		copy(expected[8:], getPayload(1, len(expected)))
	}
	if rights&RemoteAtomic != 0 {
		atomicWordAt(expected, 0).Store(2)
	}
	f.requireBytes(remote.memory, expected)
}

func TestAccessRights(t *testing.T) {
	runForEachOrigin(t, rmaSetups(), func(f *fixture, o memoryOrigin) {
		for rights := range RemoteAll + 1 {
			f.checkRights(f.importRegion(f.newRegion(o, 20<<10, RegionConfig{Access: rights})), rights)
		}
	})
}

func TestTargetValidatesIndependentlyOfTheKey(t *testing.T) {
	runForEachOrigin(t, combineSetups([]transportConfig{overShm, overTCP, overSim}, byCost, forceRendezvousCopy), func(f *fixture, o memoryOrigin) {
		const size = 20 << 10
		for _, rights := range []Access{0, RemoteRead, RemoteWrite, RemoteAtomic} {
			region := f.newRegion(o, size, RegionConfig{Access: rights})
			key := f.importModifiedKey(region, func(k *wire.RegionKey) { k.Access, k.Transports = RemoteAll, nil })
			f.checkRights(remoteRegion{region, key, region.Bytes()}, rights)
		}
		region := f.newRegion(o, size, RegionConfig{Access: RemoteAll})
		f.checkRights(remoteRegion{region, f.importModifiedKey(region, func(k *wire.RegionKey) { k.Token, k.Transports = k.Token+1, nil }), region.Bytes()}, 0)
		long := f.importModifiedKey(region, func(k *wire.RegionKey) { k.Length, k.Transports = MaxLength, nil })
		for _, offset := range []int{size - 7, size, MaxLength - size} {
			f.requireAccessDenied(startPut(long, offset, getPayload(1, 8)))
			f.requireAccessDenied(startPut(long, offset, getPayload(1, size)))
			f.requireFailure(&startGet(long, offset, 8).Request, ErrAccess)
			f.requireAccessDenied(startApply(long, (offset+7)&^7, addOne))
		}
		f.requireBytes(region.Bytes(), make([]byte, size))
	})
}

func TestAccessOutOfRangeFailsAtOnce(t *testing.T) {
	runForEachOrigin(t, combineSetups(allTransports, byCost), func(f *fixture, o memoryOrigin) {
		remote := f.newRemoteRegion(o, 64)
		for _, offset := range []int{-8, 64, 72, math.MaxInt - 7, math.MinInt} {
			for _, request := range []*Request{
				startPut(remote.key, offset, getPayload(1, 8)), &startGet(remote.key, offset, 8).Request,
				startApply(remote.key, offset, addOne), startFetchOp(remote.key, offset, addOne),
				startPut(remote.key, 57, getPayload(1, 8)), startPut(remote.key, 65, nil),
			} {
				_, err := request.Result()
				f.requireErrorIs(err, ErrAccess)
			}
		}
		f.requireErrorIs(remote.key.Put(f.ctx, 0, forgeSlice(MaxLength+1)), ErrInvalid)
		f.flushRMA()
		f.requireBytes(remote.memory, make([]byte, 64))
	})
}

func TestCorruptKeysAreRejected(t *testing.T) {
	runForEachOrigin(t, combineSetups([]transportConfig{overCMA}, byCost), func(f *fixture, o memoryOrigin) {
		region := f.newRegion(o, 64, RegionConfig{Access: RemoteAll})
		damaged := [][]byte{append(region.Key(), 0), make([]byte, 1<<20)}
		for i := range region.Key() {
			flipped := region.Key()
			flipped[i] ^= 1 << (i % 8)
			damaged = append(damaged, flipped, region.Key()[:i])
		}
		for _, key := range damaged {
			_, err := f.ab.Import(key)
			f.requireErrorIs(err, ErrInvalid)
		}
		packed := region.Key()
		key, err := f.ab.Import(packed)
		f.requireNoError(err)
		clear(packed)
		f.checkRights(remoteRegion{region, key, region.Bytes()}, RemoteAll)
	})
}

func TestKeyOfAnotherPeerGrantsNoAccess(t *testing.T) {
	runForEachOrigin(t, combineSetups([]transportConfig{overSelf, overTCP, overSim}, byCost), func(f *fixture, o memoryOrigin) {
		own, foreign := f.newRemoteRegion(o, 20<<10), f.newSecondContext(f.transport).newRegion(o, 20<<10, RegionConfig{Access: RemoteAll})
		key, err := f.ab.Import(foreign.Key())
		if err != nil {
			f.requireErrorIs(err, ErrAccess)
			return
		}
		f.checkRights(remoteRegion{foreign, key, foreign.Bytes()}, 0)
		f.requireBytes(own.memory, make([]byte, 20<<10))
	})
}

func (f *fixture) requireAllRMAFails(k *Key, kinds ...error) {
	f.Helper()
	for _, request := range []*Request{startPut(k, 0, getPayload(1, 8)), &startGet(k, 0, 8).Request, startApply(k, 0, addOne), startFetchOp(k, 0, addOne)} {
		f.requireFailure(request, kinds...)
	}
	_, err := k.Fetch(f.ctx, 0, addOne)
	for _, err := range []error{
		err, k.Put(f.ctx, 0, getPayload(1, 8)), k.Get(f.ctx, 0, make([]byte, 8)), k.Apply(f.ctx, 0, addOne),
		k.Endpoint().PutBatch(f.ctx, []Piece{{Key: k}}, nil), k.Endpoint().GetBatch(f.ctx, []Piece{{Key: k}}, nil),
	} {
		f.requireErrorIs(err, kinds...)
	}
}

func TestClosedKeyCompletesOnlyStartedOperations(t *testing.T) {
	runForEachOrigin(t, rmaSetups(), func(f *fixture, o memoryOrigin) {
		const size = 3 << 19
		remote := f.newRemoteRegion(o, 8+2*size)
		copy(remote.memory[8+size:], getPayload(2, size))
		f.syncWithWorkers()
		put, get, fetch := startPut(remote.key, 8, getPayload(1, size)), startGet(remote.key, 8+size, size), startFetchOp(remote.key, 0, addOne)
		f.requireNoError(remote.key.Close())
		f.requireAllRMAFails(remote.key, ErrClosed)
		f.requireEqual("direct pointer", remote.key.Bytes(), []byte(nil))
		f.requireSuccess(put, fetch)
		f.requireGet(get, getPayload(2, size))
		f.flushRMA()
		f.requireBytes(remote.memory[8:][:size], getPayload(1, size))
		_, transportKeys := testKeyState(remote.key)
		f.requireEqual("transport keys left", transportKeys, 0)
	})
}

func TestKeyOutlivesItsEndpointWorkerAndContext(t *testing.T) {
	runForEachOrigin(t, combineSetups(peerTransports, byCost), func(f *fixture, o memoryOrigin) {
		remote := f.newRemoteRegion(o, 64)
		for _, closer := range []func() error{f.ab.Close, f.a.Close, f.context.Close} {
			if !slices.Contains(f.context.Workers(), f.a) { // and the context may close only workers that nobody drives
				f.requireNoError(closer())
			} else {
				f.withPeersPolling(f.a, func() { f.requireNoError(closer()) })
			}
			f.requireAllRMAFails(remote.key, ErrClosed)
			_, err := f.ab.Import(remote.region.Key())
			f.requireErrorIs(err, ErrClosed)
			f.requireErrorIs(f.ab.Flush(f.ctx), ErrClosed)
		}
		f.requireErrorIs(f.a.Flush(f.ctx), ErrClosed)
		f.requireNoError(errors.Join(remote.key.Close(), remote.region.Close()))
	})
}

func TestClosingAnEndpointClosesKeysWithNoDirectPointer(t *testing.T) {
	runParallel(t, combineSetups([]transportConfig{overShm}, byCost), func(f *fixture) {
		plain, mapped := f.newRemoteRegion(allocated, 64), f.newRemoteRegion(allocated, 64)
		direct := mapped.key.Bytes()
		f.withPeersPolling(f.a, func() { f.requireNoError(f.ab.Close()) })
		plainClosed, _ := testKeyState(plain.key)
		mappedClosed, _ := testKeyState(mapped.key)
		f.requireEqual("closed", []bool{plainClosed, mappedClosed}, []bool{true, false})
		direct[0] = 1
	})
}

func TestDirectPointer(t *testing.T) {
	runForEachOrigin(t, rmaSetups(), func(f *fixture, o memoryOrigin) {
		for _, rights := range []Access{RemoteRead, RemoteWrite | RemoteAtomic} {
			f.requireEqual("without both rights", f.importRegion(f.newRegion(o, 64, RegionConfig{Access: rights})).key.Bytes(), []byte(nil))
		}
		remote := f.newRemoteRegion(o, 64)
		direct := remote.key.Bytes()
		if f.requireEqual("mapped", direct != nil, o == allocated && f.mapsRegions()); direct == nil {
			return
		}
		copy(direct, getPayload(1, 32))
		copy(remote.memory[32:], getPayload(2, 32))
		f.requireBytes(direct, slices.Concat(getPayload(1, 32), getPayload(2, 32)))
		f.requireBytes(remote.memory, direct)

		f.requireNoError(remote.region.Close())
		f.withPeersPolling(f.b, func() { f.requireNoError(f.b.Close()) })
		f.waitUntil("the endpoint to end", func() bool { return f.ab.Err() != nil })
		successor := f.newRegion(o, 64, RegionConfig{Access: RemoteAll})
		copy(direct, getPayload(3, 64))
		f.requireBytes(successor.Bytes(), make([]byte, 64))
		f.requireAllRMAFails(remote.key, ErrPeerClosed)
	})
}
