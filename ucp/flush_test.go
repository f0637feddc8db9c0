package ucp

import (
	"context"
	"slices"
	"testing"
)

// importKeyPerPath returns a key to the region by each path that the fixture has: the best, the best without a mapping, and messages.
func (f *fixture) importKeyPerPath(region *Region) []*Key {
	again, err := f.context.Register(region.Slice(0, region.Len()), RegionConfig{Access: RemoteAll})
	f.requireNoError(err)
	return []*Key{f.importKey(f.ab, region), f.importKey(f.ab, again), f.importEmulatedKey(region)}
}

func TestFenceOrdersEveryPairOfPaths(t *testing.T) {
	runParallel(t, rmaSetups(), func(f *fixture) {
		const long = 280 << 10
		region := f.newRegion(allocated, long, RegionConfig{Access: RemoteAll})
		keys, seed := f.importKeyPerPath(region), 0
		for _, first := range keys {
			for _, second := range keys {
				for i, size := range []int{8, 5000, long} {
					seed += 2
					fence, last := []func(){f.ab.Fence, f.a.Fence}[i%2], size-8
					before, after := getPayload(seed, size), getPayload(seed+1, 8)
					requests := []*Request{startPut(first, 0, before)}
					fence()
					readBefore := startGet(second, 0, size)
					fence()
					requests = append(requests, startPut(first, last, after))
					fence()
					requests = append(requests, startApply(second, last, addOne))
					fence()
					fetch := startFetchOp(first, last, addOne)
					fence()
					requests = append(requests, startPut(second, 0, before))
					fence()
					requests = append(requests, startPut(first, last, after))
					f.requireGet(readBefore, before)
					f.requireEqual("fetched", f.waitFetched(fetch), loadWord(after, 0)+1)
					f.requireSuccess(requests...)
					f.flushRMA()
					f.requireBytes(region.Bytes()[:size], slices.Concat(before[:last], after))
					f.syncWithWorkers()
				}
			}
		}
		f.waitForRMAIdle()
	})
}

func TestFenceOrdersAllLaterRMAAndSurvivesFlushAndCancel(t *testing.T) {
	runParallel(t, keepSingleOwner(combineSetups([]transportConfig{overShm, overCMA}, byCost)), func(f *fixture) {
		region := f.newRegion(allocated, 16, RegionConfig{Access: RemoteAll})
		mapped, slow := f.importKey(f.ab, region), f.importEmulatedKey(region)
		for name, between := range map[string]func(){
			"a put on the same lane": func() { startPut(slow, 8, getPayload(3, 8)) },
			"a refused access":       func() { startPut(mapped, 99, getPayload(3, 8)) },
			"a flush":                func() { startFlush(f.ab) },
			"a canceled flush":       func() { startFlush(f.ab).Cancel() },
			"a canceled access":      func() { startPut(mapped, 8, getPayload(3, 8)).Cancel() },
		} {
			clear(region.Bytes())
			f.requireSuccess(startPut(slow, 0, getPayload(1, 8)))
			f.ab.Fence()
			between()
			put := startPut(mapped, 0, getPayload(2, 8))
			f.requireEqual("after "+name+", before the target has run", loadWord(region.Bytes(), 0), uint64(0))
			f.requireSuccess(put)
			f.waitForRMAIdle()
			f.requireBytes(region.Bytes()[:8], getPayload(2, 8))
			f.requireEqual("fast path enabled again", testRMAFastPathEnabled(f.ab), true)
		}
	})
}

func TestFlushWaitsForEarlierRMAOfEveryKind(t *testing.T) {
	runForEachOrigin(t, rmaSetups(), func(f *fixture, o memoryOrigin) {
		remote := f.newRemoteRegion(o, 8+2*rendezvousSize)
		for i, scope := range []flusher{f.ab, f.a} {
			requests := []*Request{
				&startGet(remote.key, 8+rendezvousSize, rendezvousSize).Request, startPut(remote.key, 8, getPayload(i, rendezvousSize)),
				startApply(remote.key, 0, addOne), startFetchOp(remote.key, 0, addOne), startFlush(f.ab),
			}
			f.requireSuccess(startFlush(scope))
			for _, request := range requests {
				_, err := request.Result()
				f.requireNoError(err)
			}
			f.syncWithWorkers()
			f.requireEqual("counter", loadWord(remote.memory, 0), uint64(2*i+2))
			f.requireBytes(remote.memory[8:][:rendezvousSize], getPayload(i, rendezvousSize))
			f.syncWithWorkers()
		}
	})
}

func TestEmptyFlushFailsIfItsContextIsCanceled(t *testing.T) {
	runParallel(t, combineSetups([]transportConfig{overShm}, byCost), func(f *fixture) {
		ended, cancel := context.WithCancel(f.ctx)
		cancel()
		f.requireErrorIs(f.ab.Flush(ended), ErrCanceled)
		f.requireNoError(f.ab.Flush(f.ctx))
	})
}

func TestEmptyFlushCompletesLocally(t *testing.T) {
	runParallel(t, keepSingleOwner(combineSetups(allTransports, byCost)), func(f *fixture) {
		f.requireRMAWorks()
		startSend(f.ab, 1, getPayload(1, 8))
		f.requireEqual("done", []bool{startFlush(f.ab).Done(), startFlush(f.a).Done()}, []bool{true, true})
		f.requireReceived(startRecv(f.b, AnyTag, 8), f.ba, 1, getPayload(1, 8))
	})
}

func TestWorkerFlushCoversEveryEndpointAndNamesTheOneThatFailed(t *testing.T) {
	runParallel(t, combineSetups(peerTransports, byCost), func(f *fixture) {
		region := f.newRegion(registered, 3*5000, RegionConfig{Access: RemoteAll})
		var endpoints []*Endpoint
		for i, name := range []string{"first", "second", "third"} {
			ep, _ := f.dialPair(f.a, f.newWorker(name))
			endpoints = append(endpoints, ep)
			f.requireSuccess(startPut(f.importKey(ep, region), 5000*i, getPayload(0, 15000)[5000*i:][:5000]))
		}
		f.requireSuccess(startPut(f.importRevokedKey(endpoints[1]), 0, getPayload(1, 8)))
		_, err := f.waitRequest(startFlush(f.a))
		f.requireErrorIs(err, ErrAccess)
		f.assertContains(err.Error(), "second")
		f.syncWithWorkers()
		f.requireBytes(region.Bytes(), getPayload(0, 15000))
		f.requireSuccess(startFlush(f.a), startFlush(endpoints[1]))
	})
}

func TestAccessErrorIsReportedByTheNextFlush(t *testing.T) {
	runParallel(t, combineSetups(allTransports, byCost), func(f *fixture) {
		remote, dead := f.newRemoteRegion(registered, rendezvousSize), f.importRevokedKey(f.ab)
		slow := f.importEmulatedKey(remote.region)
		get := startGet(slow, 0, rendezvousSize) // keeps the flushes waiting
		early := startFlush(f.ab)
		put := startPut(dead, 0, getPayload(1, 8))
		f.ab.Fence()
		unaffected := startGet(remote.key, 0, 5000)
		late, later := startFlush(f.ab), startFlush(f.ab)
		f.requireSuccess(&get.Request, early, put, &unaffected.Request, later)
		f.requireFailure(late, ErrAccess)
	})
}

// completeRefusedPut completes a put that the simulated adapter will then refuse.
func (f *fixture) completeRefusedPut() {
	remote := f.newRemoteRegion(registered, 8)
	f.waitWithoutTarget(startPut(remote.key, 0, getPayload(1, 8)))
	f.requireNoError(remote.region.Close())
}

func TestLaneFlushErrorFailsTheFlushAndNotTheFence(t *testing.T) {
	f := newFixture(t, setup{transport: overSim, singleOwner: true})
	remote := f.newRemoteRegion(registered, 8)
	f.completeRefusedPut()
	f.ab.Fence()
	f.requireGet(startGet(remote.key, 0, 8), make([]byte, 8))
	f.requireFailure(startFlush(f.ab), ErrAccess)
	f.waitForRMAIdle()
}

func TestCanceledFlushLeavesItsWorkToTheNext(t *testing.T) {
	runParallel(t, keepSingleOwner(combineSetups(peerTransports, byCost)), func(f *fixture) {
		remote := f.newRemoteRegion(registered, 8)
		for i, scope := range []flusher{f.ab, f.a} {
			f.waitWithoutTarget(startPut(remote.key, 0, getPayload(i, 8)))
			first, second := startFlush(scope), startFlush(f.ab)
			first.Cancel()
			f.requireFailure(first, ErrCanceled)
			f.requireSuccess(second)
			f.requireBytes(remote.memory, getPayload(i, 8))

			if f.network != nil {
				f.completeRefusedPut()
			} else {
				f.waitWithoutTarget(startPut(f.importRevokedKey(f.ab), 0, getPayload(1, 8)))
			}
			startFlush(scope).Cancel()
			f.waitForIdle()
			f.requireFailure(startFlush(scope), ErrAccess)
			f.waitForRMAIdle()
		}
	})
}

func TestLostLinkFailsEveryRMAAndFlush(t *testing.T) {
	runForEachOrigin(t, keepSingleOwner(combineSetups([]transportConfig{overSim, overLatePutSim}, byCost, forceRendezvousCopy)), func(f *fixture, o memoryOrigin) {
		remote := f.newRemoteRegion(o, rendezvousSize)
		f.waitWithoutTarget(startApply(remote.key, 0, addOne))
		var batch Request
		requests := []*Request{&startGet(remote.key, 0, 20<<10).Request, startFlush(f.ab), startFlush(f.ab), startFlush(f.a), &batch}
		f.ab.StartPutBatch(&batch, nil, &Notice{ID: 1})
		requests = append(requests, startFetchOp(remote.key, 0, addOne), startPut(remote.key, 0, getPayload(1, rendezvousSize)))
		f.ab.Fence()
		requests = append(requests, startPut(remote.key, 0, getPayload(1, 8)))
		f.network.Cut()
		for _, request := range requests {
			f.requireFailure(request, ErrPeerLost)
		}
		f.requireAllRMAFails(remote.key, ErrPeerLost)
		load := testEndpointLoad(f.ab)
		f.requireEqual("left", []int{load.Sends, load.RMAWindow, testKeyReferences(remote.key)}, []int{0, 0, 0})
	})
}

func TestFlushBehindAFailedOneFailsToo(t *testing.T) {
	f := newFixture(t, setup{transport: overSim, singleOwner: true})
	f.waitWithoutTarget(startPut(f.newRemoteRegion(registered, 8).key, 0, getPayload(1, 8)))
	first, second := startFlush(f.ab), startFlush(f.ab)
	f.network.Cut()
	f.requireFailure(first, ErrPeerLost)
	f.requireFailure(second, ErrPeerLost)
}

func TestWorkerFlushReportsADeadEndpointOnce(t *testing.T) {
	runParallel(t, keepSingleOwner(combineSetups([]transportConfig{overSim, overLatePutSim}, byCost)), func(f *fixture) {
		f.waitWithoutTarget(startPut(f.newRemoteRegion(registered, 8).key, 0, getPayload(1, 8)))
		f.network.Cut()
		f.waitUntil("the endpoint to end", func() bool { return f.ab.Err() != nil })
		f.requireFailure(startFlush(f.a), ErrPeerLost)
		f.requireSuccess(startFlush(f.a))
	})
}
