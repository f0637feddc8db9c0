package ucp

import (
	"errors"
	"math"
	"sync"
	"testing"

	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ucttest"
)

// applyAtomic is the model of an atomic: the word's next value.
func applyAtomic(op Atomic, old uint64) uint64 {
	mask := uint64(math.MaxUint64) >> (64 - 8*op.Width)
	if op.Op == CompareSwap && old != op.Compare&mask {
		return old
	}
	return [...]uint64{Add: old + op.Operand, And: old & op.Operand, Or: old | op.Operand, Xor: old ^ op.Operand, Swap: op.Operand, CompareSwap: op.Operand}[op.Op] & mask
}

func (f *fixture) checkEveryAtomic(remote remoteRegion) {
	copy(remote.memory, getPayload(1, 24))
	for _, width := range []int{4, 8} {
		f.syncWithWorkers()
		offset := 16 - width
		value := f.waitFetched(startFetchOp(remote.key, offset, Atomic{Op: Or, Width: width}))
		for _, fetch := range []bool{true, false} {
			for i, kind := range []uct.AtomicOp{Add, Add, And, Or, Xor, Swap, CompareSwap, CompareSwap, CompareSwap} {
				op := Atomic{Op: kind, Width: width, Operand: loadWord(getPayload(i, 8), 0) | 1<<63 | 1<<31}
				if i%2 == 0 {
					op.Compare = value
				}
				if i == 8 {
					op.Operand = 0 // which a record leaves out
				}
				if fetch {
					f.requireEqual("previous value", f.waitFetched(startFetchOp(remote.key, offset, op)), value)
				} else {
					f.requireSuccess(startApply(remote.key, offset, op))
				}
				f.flushRMA()
				value = applyAtomic(op, value)
				f.requireEqual("value", f.waitFetched(startFetchOp(remote.key, offset, Atomic{Op: Or, Width: width})), value)
			}
			f.requireSuccess(startFetchOp(remote.key, offset, Atomic{Op: Swap, Width: width, Operand: math.MaxUint64}))
			value = math.MaxUint64 >> (64 - 8*width)
		}
		f.syncWithWorkers()
		f.requireBytes(remote.memory[:offset], getPayload(1, 24)[:offset])
		f.requireBytes(remote.memory[16:], getPayload(1, 24)[16:])
	}
}

func TestEveryAtomic(t *testing.T) {
	runForEachOrigin(t, rmaSetups(), func(f *fixture, o memoryOrigin) { f.checkEveryAtomic(f.newRemoteRegion(o, 24)) })
}

var deviceAtomicsConfig = RegionConfig{Access: RemoteAll, DeviceAtomics: true}

func TestEveryAtomicOnADevice(t *testing.T) {
	runForEachOrigin(t, combineSetups([]transportConfig{overSim}, byCost), func(f *fixture, o memoryOrigin) {
		f.checkEveryAtomic(f.importRegion(f.newRegion(o, 24, deviceAtomicsConfig)))
	})
}

func TestBadAtomics(t *testing.T) {
	runForEachOrigin(t, combineSetups(allTransports, byCost), func(f *fixture, o memoryOrigin) {
		remote := f.newRemoteRegion(o, 64)
		for _, bad := range []struct {
			offset int
			op     Atomic
			kind   error
		}{
			{0, Atomic{Operand: 1}, ErrInvalid},
			{0, Atomic{Width: 2, Operand: 1}, ErrInvalid},
			{0, Atomic{Width: -8, Operand: 1}, ErrInvalid},
			{0, Atomic{Op: CompareSwap + 1, Width: 8, Operand: 1}, ErrInvalid},
			{4, addOne, ErrAccess},
			{2, Atomic{Width: 4, Operand: 1}, ErrAccess},
		} {
			f.requireFailure(startApply(remote.key, bad.offset, bad.op), bad.kind)
			f.requireFailure(startFetchOp(remote.key, bad.offset, bad.op), bad.kind)
		}
		misaligned, err := f.context.Register(remote.region.Slice(1, 32), RegionConfig{Access: RemoteAll})
		f.requireNoError(err)
		key := f.importKey(f.ab, misaligned)
		f.requireAccessDenied(startApply(key, 0, addOne))
		f.requireFailure(startFetchOp(key, 0, addOne), ErrAccess)
		f.requireBytes(remote.memory, make([]byte, 64))
	})
}

// newInitiator returns an endpoint to b from a new context that has only these transports.
func (f *fixture) newInitiator(transport transportConfig) *Endpoint {
	w := f.newSecondContext(transport).newWorker(transport.name)
	ep, _ := f.dialPair(w, f.b)
	f.requireEqual("lanes", ep.Transports(), transport.lanes)
	f.workers = append(f.workers, w)
	return ep
}

// newTargetFixture returns a fixture with only b, which has every transport.
func newTargetFixture(t *testing.T) *fixture {
	all := newSimTransport("all", ucttest.NetworkConfig{Seed: 4})
	all.transportList = "all"
	f := newEmptyFixture(t, setup{transport: all})
	f.b = f.newWorker("b")
	return f
}

// incrementConcurrently has each key add to the word at 0 at the same time, and requires that no value is fetched twice.
func (f *fixture) incrementConcurrently(keys []*Key, times int) {
	var initiators sync.WaitGroup
	var seen sync.Map
	for _, key := range keys {
		initiators.Go(func() {
			for range times / 2 {
				err := key.Apply(f.ctx, 0, addOne)
				old, fetchErr := key.Fetch(f.ctx, 0, addOne)
				if _, twice := seen.LoadOrStore(old, nil); twice || err != nil || fetchErr != nil {
					f.Errorf("fetched %d, twice: %v; %v", old, twice, errors.Join(err, fetchErr))
					return
				}
			}
			if err := key.Endpoint().Flush(f.ctx); err != nil {
				f.Error(err)
			}
		})
	}
	initiators.Wait()
}

func TestAtomicsAreAtomicAcrossTransports(t *testing.T) {
	for _, o := range []memoryOrigin{allocated, registered} {
		f := newTargetFixture(t)
		region := f.newRegion(o, 8, RegionConfig{Access: RemoteAll})
		keys := []*Key{f.importKey(f.connect(f.b, f.b), region)}
		for _, transport := range []transportConfig{overShm, overTCP, overSim, overSim} {
			keys = append(keys, f.importKey(f.newInitiator(transport), region))
		}
		const times = 400
		f.incrementConcurrently(keys, times)
		f.requireEqual("counter", atomicWordAt(region.Bytes(), 0).Load(), uint64(times*len(keys)))
	}
}

func TestDeviceAtomicsNeedALaneToTheDevice(t *testing.T) {
	f := newTargetFixture(t)
	region := f.newRegion(allocated, 16, deviceAtomicsConfig)
	for _, ep := range []*Endpoint{f.connect(f.b, f.b), f.newInitiator(overShm), f.newInitiator(overTCP)} {
		key := f.importKey(ep, region)
		f.requireFailure(startApply(key, 0, addOne), ErrUnsupported)
		f.requireFailure(startFetchOp(key, 0, addOne), ErrUnsupported)
		f.requireNoError(ep.PutBatch(f.ctx, []Piece{{Bytes(getPayload(1, 8)), key, 8}}, nil))
	}
	const times = 200
	f.incrementConcurrently([]*Key{f.importKey(f.newInitiator(overSim), region), f.importKey(f.newInitiator(overSim), region)}, times)
	f.requireEqual("counter", atomicWordAt(region.Bytes(), 0).Load(), uint64(2*times))
}

// The simulated adapter overwrites what the CPU does between its read and its write.
func TestOnlyCPUAtomicsAreAtomicWithTheCPU(t *testing.T) {
	for _, config := range []RegionConfig{{Access: RemoteAll}, deviceAtomicsConfig} {
		f := newFixture(t, setup{transport: overSim, singleOwner: true})
		remote, added := f.importRegion(f.newRegion(registered, 8, config)), uint64(0)
		for range 20 {
			for fetch := startFetchOp(remote.key, 0, addOne); !fetch.Done(); added++ {
				atomicWordAt(remote.memory, 0).Add(1)
				f.progress()
			}
			added++
		}
		f.requireEqual("lost updates", loadWord(remote.memory, 0) < added, config.DeviceAtomics)
	}
}

func TestKeyClosesAfterACanceledDeviceAtomic(t *testing.T) {
	f := newFixture(t, setup{transport: overSim, singleOwner: true})
	remote := f.importRegion(f.newRegion(registered, 8, deviceAtomicsConfig))
	apply := startApply(remote.key, 0, addOne)
	apply.Cancel()
	f.requireNoError(remote.key.Close()) // the simulator panics if the atomic is still pending
	f.requireFailure(apply, nil, ErrCanceled)
	f.requireRMAWorks()
}
