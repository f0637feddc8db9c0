package ucp

import (
	"testing"

	"github.com/gocx-project/gocx/uct/ucttest"
)

// Each test here is the minimal reproduction of a bug that the seeded simulation found.

func TestRegionUsedOnAClosedWorkerIsFreed(t *testing.T) {
	runParallel(t, combineSetups([]transportConfig{overSim}, byCost), func(f *fixture) {
		region := f.newRegion(registered, 8, RegionConfig{})
		f.withPeersPolling(f.a, func() { f.requireNoError(f.a.Close()) })
		var refused Request
		f.a.StartRecv(&refused, AnyTag, region.Slice(0, 8))
		f.requireFailure(&refused, ErrClosed)
		f.requireNoError(region.Close())
		f.requireEqual("references", testRegionReferences(region), 0)
	})
}

func TestWorkerClosesItsEndpointsInCreationOrder(t *testing.T) {
	f := newFixture(t, setup{transport: overSim, singleOwner: true})
	var expected, got []int
	for i := range 12 {
		ep, _ := f.dialPair(f.a, f.b)
		ep.Stream().StartRead(&Request{OnComplete: func(*Request) { got = append(got, i) }}, Bytes(make([]byte, 1)))
		expected = append(expected, i)
	}
	f.withPeersPolling(f.a, func() { f.requireNoError(f.a.Close()) })
	f.requireEqual("callbacks", got, expected)
}

func TestWorkerFlushReportsAPutLostDuringAFence(t *testing.T) {
	f := newFixture(t, setup{transport: overSim, singleOwner: true})
	key := f.importKey(f.ab, f.newRegion(registered, 8, RegionConfig{Access: RemoteAll}))
	var put, fenced, flush Request
	key.StartPut(&put, 0, Bytes(getPayload(1, 8)))
	f.requireSuccess(&put) // it has not completed remotely yet
	f.ab.Fence()
	key.StartPut(&fenced, 0, Bytes(getPayload(2, 8)))
	testFailEndpoint(f.ab, ErrPeerLost)
	f.requireFailure(&fenced, ErrPeerLost)
	f.a.StartFlush(&flush)
	f.requireFailure(&flush, ErrPeerLost)
}

func TestBatchWithSentNoticeIgnoresALaterFlushError(t *testing.T) {
	holding := newSimTransport("sim", ucttest.NetworkConfig{Holds: true})
	f := newFixture(t, setup{transport: holding, singleOwner: true})
	key := f.importKey(f.ab, f.newRegion(registered, 8, RegionConfig{Access: RemoteAll}))
	f.b.SetHandler(noticeID, func(*Message) {})
	var batch Request
	f.ab.StartPutBatch(&batch, []Piece{{Bytes(getPayload(1, 8)), key, 0}}, &Notice{ID: noticeID})
	f.waitUntil("the notice to be sent", func() bool { return testNoticeSent(&batch) })
	testReportLostPut(f.ab) // as the flush behind a later put does
	f.requireSuccess(&batch)
}
