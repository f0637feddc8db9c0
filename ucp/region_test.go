package ucp

import (
	"errors"
	"math"
	"os"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func TestRegionsOfEverySize(t *testing.T) {
	runForEachOrigin(t, combineSetups(allTransports, byCost), func(f *fixture, o memoryOrigin) {
		for _, size := range []int{0, 1, os.Getpagesize(), os.Getpagesize() + 1} {
			remote := f.newRemoteRegion(o, size)
			f.requireEqual("lengths", []int{remote.region.Len(), len(remote.memory), remote.key.Len()}, []int{size, size, size})
			f.requireEqual("endpoint", remote.key.Endpoint(), f.ab)
			f.requireGet(startGet(remote.key, 0, size), make([]byte, size))
			f.requireSuccess(startPut(remote.key, 0, getPayload(1, size)), startPut(remote.key, size, nil))
			f.flushRMA()
			f.requireBytes(remote.memory, getPayload(1, size))
			f.requireNoError(errors.Join(remote.region.Close(), remote.region.Close(), remote.key.Close(), remote.key.Close()))
		}
	})
}

func TestBadRegionsAreRefused(t *testing.T) {
	f := newFixture(t, setup{transport: overCMA})
	allocate := func(size int, config RegionConfig) error { _, err := f.context.Allocate(size, config); return err }
	register := func(b Buffer, config RegionConfig) error { _, err := f.context.Register(b, config); return err }
	closed := f.newRegion(allocated, 8, RegionConfig{})
	f.requireNoError(closed.Close())
	before := f.countResources()
	f.requireErrorIs(allocate(-1, RegionConfig{}), ErrInvalid)
	f.requireErrorIs(allocate(MaxLength+1, RegionConfig{}), ErrInvalid)
	f.requireErrorIs(allocate(MaxLength, RegionConfig{}), ErrLimit)
	f.requireErrorIs(allocate(8, RegionConfig{Access: 0x80}), ErrInvalid)
	f.requireErrorIs(allocate(8, RegionConfig{DeviceAtomics: true}), ErrUnsupported)
	f.requireErrorIs(register(Bytes(make([]byte, 8)), RegionConfig{Access: 0x80}), ErrInvalid)
	f.requireErrorIs(register(Bytes(make([]byte, 8)), RegionConfig{DeviceAtomics: true}), ErrUnsupported)
	f.requireErrorIs(register(Vector(make([]byte, 8), make([]byte, 8)), RegionConfig{}), ErrInvalid)
	f.requireErrorIs(register(Slice([]*int{nil}), RegionConfig{}), ErrInvalid)
	f.requireErrorIs(register(closed.Slice(0, 8), RegionConfig{}), ErrClosed)
	f.requireEqual("descriptors and mappings", f.countResources(), before)
	f.requireNoError(f.context.Close())
	f.requireErrorIs(allocate(8, RegionConfig{}), ErrClosed)
	f.requireErrorIs(register(Bytes(make([]byte, 8)), RegionConfig{}), ErrClosed)
}

func TestSlicesOutOfRangeOrOfAClosedRegionFail(t *testing.T) {
	runForEachOrigin(t, combineSetups([]transportConfig{overShm, overTCP}, byCost), func(f *fixture, o memoryOrigin) {
		remote, local := f.newRemoteRegion(o, 64), f.newRegion(o, 64, RegionConfig{})
		requireRejected := func(b Buffer, kind error) {
			var requests [4]Request
			remote.key.StartPut(&requests[0], 0, b)
			remote.key.StartGet(&requests[1], 0, b)
			f.ab.StartSend(&requests[2], 1, b)
			f.ab.StartRecv(&requests[3], AnyTag, b)
			for i := range requests {
				f.requireFailure(&requests[i], kind)
			}
		}
		for _, bad := range [][2]int{{-1, 1}, {0, -1}, {0, 65}, {65, 0}, {1, math.MaxInt}} {
			requireRejected(local.Slice(bad[0], bad[1]), ErrInvalid)
		}
		early := local.Slice(0, 8)
		f.requireNoError(local.Close())
		requireRejected(early, ErrClosed)
		requireRejected(Strided(local.Slice(0, 64), 2, 8, 16), ErrClosed)
		f.requireEqual("memory", local.Bytes(), []byte(nil))
	})
}

func TestRegisteredSliceKeepsItsAllocation(t *testing.T) {
	runParallel(t, combineSetups(peerTransports, byCost), func(f *fixture) {
		whole := f.newRegion(allocated, 1<<16, RegionConfig{})
		part, err := f.context.Register(whole.Slice(4096, 4096), RegionConfig{Access: RemoteAll})
		f.requireNoError(errors.Join(err, whole.Close()))
		remote := f.importRegion(part)
		f.requireSuccess(startPut(remote.key, 0, getPayload(1, 4096)))
		f.flushRMA()
		f.requireGet(startGet(remote.key, 0, 4096), getPayload(1, 4096))
		f.requireNoError(part.Close())
		f.requireEqual("references to the allocation", testRegionReferences(whole), 0)
	})
}

func TestOperationsInProgressReferenceAClosedLocalRegion(t *testing.T) {
	runParallel(t, rmaSetups(), func(f *fixture) {
		remote, local := f.newRemoteRegion(registered, 2*rendezvousSize), f.newRegion(allocated, 2*rendezvousSize, RegionConfig{})
		copy(local.Bytes(), getPayload(1, rendezvousSize))
		var put, get, send Request
		remote.key.StartPut(&put, 0, local.Slice(0, rendezvousSize))
		remote.key.StartGet(&get, rendezvousSize, local.Slice(rendezvousSize, rendezvousSize))
		f.ab.StartSend(&send, 1, local.Slice(0, rendezvousSize))
		f.requireNoError(local.Close())
		f.requireReceived(startRecv(f.b, AnyTag, rendezvousSize), f.ba, 1, getPayload(1, rendezvousSize))
		f.requireSuccess(&put, &get, &send)
		f.waitForRMAIdle()
		f.requireBytes(remote.memory[:rendezvousSize], getPayload(1, rendezvousSize))
		f.requireEqual("references", testRegionReferences(local), 0)
	})
}

// rmaSizes has a size for each protocol of a put or get.
var rmaSizes = []int{8, 1000, 5000, 100 << 10, rendezvousSize}

func TestClosedRegionRefusesEveryAccess(t *testing.T) {
	runForEachOrigin(t, rmaSetups(), func(f *fixture, o memoryOrigin) {
		remote := f.newRemoteRegion(o, rendezvousSize)
		f.requireSuccess(startApply(remote.key, 0, Atomic{Op: Or, Width: 8})) // the target now caches the region
		f.flushRMA()
		f.requireNoError(remote.region.Close())
		successor := f.newRegion(o, rendezvousSize, RegionConfig{Access: RemoteAll})
		for _, size := range rmaSizes {
			f.requireAccessDenied(startPut(remote.key, 0, getPayload(1, size)))
			f.requireFailure(&startGet(remote.key, 0, size).Request, ErrAccess)
		}
		f.requireAccessDenied(startApply(remote.key, 0, addOne))
		f.requireFailure(startFetchOp(remote.key, 0, addOne), ErrAccess)
		f.waitForRMAIdle()
		if f.requireBytes(successor.Bytes(), make([]byte, rendezvousSize)); o == registered {
			f.requireBytes(remote.memory, make([]byte, rendezvousSize))
		}
		if late, err := f.ab.Import(remote.region.Key()); err != nil {
			f.requireErrorIs(err, ErrAccess)
		} else {
			f.requireFailure(&startGet(late, 0, 8).Request, ErrAccess)
		}
		f.requireRMAWorks()
	})
}

// repeatAtEachStage runs a check after 0, 1, 2, 4 ... rounds of progress, until it reports that the operation had completed.
func (f *fixture) repeatAtEachStage(check func(advance func()) (completed bool)) {
	for steps := 0; ; steps += 1 + steps/2 {
		f.requireNoError(f.ctx.Err())
		if check(func() {
			for range steps {
				f.progress()
			}
		}) {
			return
		}
	}
}

func TestRegisteredMemoryIsNotAccessedAfterClose(t *testing.T) {
	runParallel(t, keepSingleOwner(rmaSetups()), func(f *fixture) {
		const size = 3 << 19 // more than one progress call moves
		source := f.newRegion(allocated, size, RegionConfig{})
		copy(source.Bytes(), getPayload(1, size))
		memory, into := make([]byte, 2*size), make([]byte, size)
		f.repeatAtEachStage(func(advance func()) bool {
			copy(memory[size:], getPayload(2, size))
			region, err := f.context.Register(Bytes(memory), RegionConfig{Access: RemoteAll})
			f.requireNoError(err)
			key := f.importKey(f.ab, region)
			var get Request
			key.StartGet(&get, size, Bytes(into))
			puts := []*Request{startPut(key, 0, source.Bytes()), startPut(key, 0, getPayload(1, size)), startPut(key, 0, getPayload(1, 8))}
			advance()
			completed := get.Done() && !slices.ContainsFunc(puts, func(put *Request) bool { return !put.Done() })
			f.requireNoError(region.Close())
			copy(memory, getPayload(3, 2*size))
			if _, err := f.waitRequest(&get); err == nil {
				f.requireBytes(into, getPayload(2, size))
			} else {
				f.requireErrorIs(err, ErrAccess)
			}
			for _, request := range append(puts, startFlush(f.ab)) {
				f.requireFailure(request, nil, ErrAccess)
			}
			f.waitForRMAIdle()
			f.requireBytes(memory, getPayload(3, 2*size))
			f.requireNoError(key.Close())
			return completed
		})
	})
}

func TestRegionsCloseUnderAStreamOfAccesses(t *testing.T) {
	runForEachOrigin(t, keepSharedWorkers(combineSetups(peerTransports, byCost)), func(f *fixture, o memoryOrigin) {
		for round := range 10 {
			remote, started := f.newRemoteRegion(o, 128<<10), make(chan struct{}, 1)
			var accesses sync.WaitGroup
			for _, access := range []func() error{
				func() error { return remote.key.Get(f.ctx, 64<<10, make([]byte, 64<<10)) },
				func() error { _, err := remote.key.Fetch(f.ctx, 0, addOne); return err },
				func() error {
					return f.ab.PutBatch(f.ctx, []Piece{{Bytes(getPayload(1, 8<<round)), remote.key, 8}}, nil)
				},
			} {
				accesses.Go(func() {
					err := access()
					for ; err == nil; err = access() {
						select {
						case started <- struct{}{}:
						default:
						}
					}
					if !errors.Is(err, ErrAccess) {
						f.Errorf("an access ended with %v", err)
					}
				})
			}
			<-started
			f.requireNoError(remote.region.Close())
			accesses.Wait()
			f.requireNoError(remote.key.Close())
		}
		f.waitForRMAIdle()
	})
}

func TestFaultingRegionRefusesTheAccess(t *testing.T) {
	runParallel(t, rmaSetups(), func(f *fixture) {
		for _, size := range []int{16, 1024, 5008, rendezvousSize} {
			region, err := f.context.Register(Bytes(f.mapProtected(size, unix.PROT_NONE)), RegionConfig{Access: RemoteAll})
			f.requireNoError(err)
			remote := f.importRegion(region)
			f.requireAccessDenied(startPut(remote.key, 0, getPayload(1, size)))
			f.requireFailure(&startGet(remote.key, 0, size).Request, ErrAccess)
			f.requireAccessDenied(startApply(remote.key, size-8, addOne))
			f.requireFailure(startFetchOp(remote.key, size-8, addOne), ErrAccess)
			f.requireNoError(region.Close())
		}
		f.requireRMAWorks()
	})
}
