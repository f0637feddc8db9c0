package ucp

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/gocx-project/gocx/uct/ucttest"
)

// cancelNow is Cancel without the grace period. It reports whether the endpoint survived, and makes another if not.
func (f *fixture) cancelNow(request *Request) (survived bool) {
	if !request.Done() {
		testCancelNow(request)
	}
	if !request.Done() {
		f.Fatal("a request is still in progress after it was canceled")
	}
	if f.requireFailure(request, nil, ErrCanceled); f.ab.Err() == nil {
		return true
	}
	f.waitUntil("the peer to detect the failure", func() bool { return f.ba.Err() != nil })
	f.ab, f.ba = f.dialPair(f.a, f.b)
	return false
}

// cancelSize needs more than one progress call on a direct path.
const cancelSize = limitRMAQuantum + 100<<10

func TestCancelGetAtEachStage(t *testing.T) {
	runForEachOrigin(t, keepSingleOwner(rmaSetups()), func(f *fixture, o memoryOrigin) {
		region := f.newRegion(o, cancelSize, RegionConfig{Access: RemoteAll})
		copy(region.Bytes(), getPayload(1, cancelSize))
		for _, size := range []int{8, 100 << 10, cancelSize} {
			into := make([]byte, size)
			f.repeatAtEachStage(func(advance func()) bool {
				var get Request
				key := f.importKey(f.ab, region)
				key.StartGet(&get, 0, Bytes(into))
				behind := startGet(key, 8, 5000)
				advance()
				completed := get.Done()
				survived := f.cancelNow(&get)
				if clear(into); survived {
					f.requireGet(behind, region.Bytes()[8:][:5000])
				}
				f.requireNoError(key.Close())
				f.waitForRMAIdle()
				f.requireEqual("first byte written after the cancel", slices.IndexFunc(into, func(b byte) bool { return b != 0 }), -1)
				return completed
			})
		}
	})
}

func TestCancelPutAtEachStage(t *testing.T) {
	runForEachOrigin(t, keepSingleOwner(rmaSetups()), func(f *fixture, o memoryOrigin) {
		region, own := f.newRegion(o, cancelSize, RegionConfig{Access: RemoteAll}), f.newRegion(allocated, cancelSize, RegionConfig{})
		target := region.Bytes()
		for _, source := range [][]byte{make([]byte, 8), make([]byte, 100<<10), make([]byte, cancelSize), own.Bytes()} {
			// Zeros are what a failed read leaves, and the reused buffer has only even bytes.
			original, reused := getPayload(1, len(source)), slices.Repeat([]byte{2}, len(source))
			f.repeatAtEachStage(func(advance func()) bool {
				clear(target[:len(source)])
				copy(source, original)
				key := f.importKey(f.ab, region)
				put := startPut(key, 0, source)
				advance()
				completed := put.Done()
				f.cancelNow(put)
				copy(source, reused)
				f.requireNoError(key.Close())
				f.waitForRMAIdle()
				if _, err := put.Result(); err == nil {
					f.requireBytes(target[:len(source)], original)
				}
				f.requireEqual("first byte of the reused buffer at the target", slices.Index(target, 2), -1)
				return completed
			})
		}
	})
}

func expectsReply(ep *Endpoint) bool {
	_, _, expected := testNextReply(ep)
	return expected
}

func TestCanceledPutCannotOverwriteALaterPut(t *testing.T) {
	runParallel(t, keepSingleOwner(combineSetups([]transportConfig{overCMA}, forceRendezvousGet)), func(f *fixture) {
		f.requireDelivery(f.ab, f.ba)
		region := f.newRegion(allocated, rendezvousSize, RegionConfig{Access: RemoteAll})
		put, flush := startPut(f.importEmulatedKey(region), 0, getPayload(1, rendezvousSize)), startFlush(f.ab)
		for expectsReply(f.ab) { // the target receives the RTS and answers the flush, but does not read yet
			f.requireNoError(f.ctx.Err())
			testPollTransports(f.b)
			f.a.Progress()
		}
		put.Cancel()
		f.ab.Fence()
		later := startPut(f.importKey(f.ab, region), 0, getPayload(2, rendezvousSize))
		testRunDeferredWork(f.b) // reads, before it receives the cancel record
		f.requireSuccess(flush, later)
		f.waitForRMAIdle()
		f.requireBytes(region.Bytes(), getPayload(2, rendezvousSize))
	})
}

func TestCanceledPutDeliversNoByteOfItsReusedBuffer(t *testing.T) {
	runForEachOrigin(t, keepSingleOwner(combineSetups([]transportConfig{overShm}, byCost)), func(f *fixture, o memoryOrigin) {
		f.requireDelivery(f.ab, f.ba)
		region, source := f.newRegion(o, rendezvousSize, RegionConfig{Access: RemoteAll}), f.newFilledRegion(1, rendezvousSize).Bytes()
		put := startPut(f.importEmulatedKey(region), 0, source)
		for testEndpointLoad(f.ba).Receives == 0 {
			f.requireNoError(f.ctx.Err())
			testPollTransports(f.b)
		}
		put.Cancel()
		copy(source, getPayload(2, rendezvousSize))
		testRunDeferredWork(f.b) // reads, before it receives the cancel record
		f.waitForRMAIdle()
		f.requireBytes(region.Bytes(), make([]byte, rendezvousSize))
	})
}

func TestCancelBatchAtEachStage(t *testing.T) {
	runForEachOrigin(t, keepSingleOwner(combineSetups(allTransports, byCost)), func(f *fixture, o memoryOrigin) {
		const pieces, size = 300, 4000
		region, local := f.newRegion(o, pieces*size, RegionConfig{Access: RemoteAll}), f.newRegion(allocated, pieces*size, RegionConfig{})
		copy(local.Bytes(), getPayload(1, pieces*size))
		f.countNotices(func([]byte) { f.requireBytes(region.Bytes(), local.Bytes()) })
		f.repeatAtEachStage(func(advance func()) bool {
			clear(region.Bytes())
			key, list := f.importKey(f.ab, region), make([]Piece, pieces)
			for i := range list {
				list[i] = Piece{local.Slice(i*size, size), key, i * size}
			}
			batch := startPutBatch(f.ab, list...)
			advance()
			completed := batch.Done()
			f.cancelNow(batch)
			clear(list)
			f.requireEqual("references", []int{testKeyReferences(key), testRegionReferences(local)}, []int{0, 1})
			f.waitForRMAIdle()
			f.waitForIdle()
			return completed
		})
	})
}

func TestRMADeadlinesExpireWhileTheTargetDoesNotPoll(t *testing.T) {
	runParallel(t, keepSingleOwner(combineSetups([]transportConfig{overShm, overTCP, overLatePutSim}, byCost)), func(f *fixture) {
		const rendezvousSize = limitEagerRMA + 1
		remote := f.newRemoteRegion(registered, 8+rendezvousSize)
		key := f.importEmulatedKey(remote.region)
		for _, call := range []func(context.Context) error{
			func(ctx context.Context) error { return key.Get(ctx, 8, make([]byte, 8)) },
			func(ctx context.Context) error { return key.Get(ctx, 8, make([]byte, rendezvousSize)) },
			func(ctx context.Context) error { return key.Put(ctx, 8, getPayload(1, rendezvousSize)) },
			func(ctx context.Context) error { _, err := key.Fetch(ctx, 0, addOne); return err },
			func(ctx context.Context) error { return f.ab.PutBatch(ctx, nil, nil) },
			f.ab.Flush, f.a.Flush,
		} {
			ctx, stop := context.WithTimeout(f.ctx, 2*time.Millisecond)
			f.requireErrorIs(call(ctx), context.DeadlineExceeded)
			stop()
		}
		f.waitForRMAIdle()
		f.requireRMAWorks()
	})
}

func TestCloseCompletesEveryRMARemotely(t *testing.T) {
	runForEachOrigin(t, rmaSetups(), func(f *fixture, o memoryOrigin) {
		const count, size = 20, 2000
		remote := f.newRemoteRegion(o, count*size+2*rendezvousSize)
		copy(remote.memory[count*size+rendezvousSize:], getPayload(2, rendezvousSize))
		f.syncWithWorkers()
		get := startGet(remote.key, count*size+rendezvousSize, rendezvousSize)
		requests := []*Request{startPut(remote.key, count*size, getPayload(1, rendezvousSize))}
		f.ab.Fence()
		for i := range count {
			requests = append(requests, startPut(remote.key, i*size, getPayload(0, count*size)[i*size:][:size]))
		}
		f.withPeersPolling(f.a, func() { f.requireNoError(f.ab.Close()) })
		f.requireSuccess(requests...)
		f.requireGet(get, getPayload(2, rendezvousSize))
		f.waitUntil("the peer to receive the FIN", func() bool { return f.ba.Err() != nil })
		f.requireBytes(remote.memory[:count*size+rendezvousSize], slices.Concat(getPayload(0, count*size), getPayload(1, rendezvousSize)))
	})
}

func TestFINArrivesAfterADirectPut(t *testing.T) {
	for seed := range uint64(20) {
		f := newFixture(t, setup{transport: newSimTransport("sim", ucttest.NetworkConfig{Seed: seed, MaxDelay: 100}), singleOwner: true})
		remote := f.newRemoteRegion(registered, 8)
		f.requireSuccess(startPut(remote.key, 0, getPayload(1, 8)))
		testBeginClose(f.ab)
		f.waitUntil("the peer to receive the FIN", func() bool { return f.ba.Err() != nil })
		f.requireBytes(remote.memory, getPayload(1, 8))
	}
}

func TestCloseAtItsDeadlineCountsRMAOperations(t *testing.T) {
	runParallel(t, keepSingleOwner(combineSetups(peerTransports, byCost)), func(f *fixture) {
		const rendezvousSize = limitEagerRMA + 1
		key := f.importEmulatedKey(f.newRegion(registered, rendezvousSize, RegionConfig{Access: RemoteAll}))
		requests := []*Request{&startGet(key, 0, 8).Request, startPut(key, 0, getPayload(1, rendezvousSize)), startFetchOp(key, 0, addOne), startFlush(f.ab)}
		ctx, stop := context.WithTimeout(f.ctx, 2*time.Millisecond)
		defer stop()
		unsent, found := errors.AsType[*UnsentError](f.ab.Shutdown(ctx))
		f.requireEqual("counted", found && unsent.Sends == len(requests), true)
		for _, request := range requests {
			f.requireFailure(request, ErrClosed)
		}
		f.waitUntil("the peer to receive the FIN", func() bool { return f.ba.Err() != nil })
	})
}

func TestTargetClosesAtEachStage(t *testing.T) {
	runForEachOrigin(t, keepSingleOwner(combineSetups(peerTransports, byCost, forceRendezvousCopy)), func(f *fixture, o memoryOrigin) {
		region := f.newRegion(o, 8+2*rendezvousSize, RegionConfig{Access: RemoteAll})
		copy(region.Bytes()[8+rendezvousSize:], getPayload(2, rendezvousSize))
		f.repeatAtEachStage(func(advance func()) bool {
			clear(region.Bytes()[:8+rendezvousSize])
			key := f.importEmulatedKey(region)
			get, put, fetch := startGet(key, 8+rendezvousSize, rendezvousSize), startPut(key, 8, getPayload(1, rendezvousSize)), startFetchOp(key, 0, addOne)
			flush := startFlush(f.ab)
			advance()
			completed := flush.Done()
			f.withPeersPolling(f.b, func() { f.requireNoError(f.ba.Close()) })
			for _, request := range []*Request{&get.Request, put, fetch, flush} {
				f.requireFailure(request, nil, ErrPeerClosed)
			}
			if _, err := flush.Result(); err == nil {
				f.requireGet(get, getPayload(2, rendezvousSize))
				f.requireBytes(region.Bytes()[8:][:rendezvousSize], getPayload(1, rendezvousSize))
			}
			f.requireEqual("references", testRegionReferences(region), 1)
			f.ab, f.ba = f.dialPair(f.a, f.b)
			return completed
		})
	})
}
