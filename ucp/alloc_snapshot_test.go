//go:build !race

package ucp

import "testing"

func TestSnapshotAllocatesNothing(t *testing.T) {
	f := newFixture(t, setup{transport: overShm, protocol: byCost, singleOwner: true})
	startRecv(f.a, Match{Tag: 1}, 0)
	startSend(f.ab, 2, getPayload(1, rendezvousSize))
	startSend(f.ba, 3, nil)
	f.waitForIdle()
	f.assertNoAllocations("a snapshot", 0, func() { testPublishPeriodicSnapshot(f.a) })
	f.closeWithoutWaiting()
}
