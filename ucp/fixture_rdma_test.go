//go:build rdma

package ucp

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ib/rcmlx5"
	"github.com/gocx-project/gocx/uct/ib/rcverbs"
)

var adapterComponents = []uct.Component{rcverbs.Component{}, rcmlx5.Component{}}

// With the build tag rdma, each table of setups runs on this machine's adapter instead, with the
// table's protocols, kinds of worker and settings. The tests in notForRDMA keep their own tables.
func init() {
	name := cmp.Or(os.Getenv("TEST_RDMA_TRANSPORT"), "rc_verbs")
	adapter := transportConfig{
		name: name, transportList: name, listenAddress: "127.0.0.1:0", lanes: []string{name}, hasDirectGet: true,
		components: adapterComponents,
	}
	retargetSetups = func(t *testing.T, all []setup) (moved []setup) {
		test, _, _ := strings.Cut(t.Name(), "/")
		if reason, isException := notForRDMA[test]; isException {
			t.Logf("not on %s: %s", name, reason)
			return all
		}
		// Settings such as NoDirect are tied to a same-host transport, so a table's network setups take precedence.
		isNetwork := func(s setup) bool { return s.transport.name == overTCP.name || s.transport.name == overSim.name }
		hasNetwork := slices.ContainsFunc(all, isNetwork)
		for _, s := range all {
			if hasNetwork && !isNetwork(s) || s.protocol == forceRendezvousAuto {
				continue
			}
			s.transport = adapter
			if !slices.ContainsFunc(moved, func(m setup) bool { return m.String() == s.String() }) {
				moved = append(moved, s)
			}
		}
		if testing.Short() { // under emulation there is time for one protocol with each kind of worker
			slices.SortStableFunc(moved, func(a, b setup) int { return cmp.Compare(getSetupRank(a), getSetupRank(b)) })
			moved = slices.CompactFunc(moved, func(a, b setup) bool { return a.singleOwner == b.singleOwner })
		}
		return moved
	}
}

// notForRDMA has the table-driven tests that cannot run on an adapter, each with the reason.
var notForRDMA = map[string]string{
	"TestLostLinkFailsEveryRequestOnce":       needsNetworkCut,
	"TestLostLinkFailsEveryRMAAndFlush":       needsNetworkCut,
	"TestWorkerFlushReportsADeadEndpointOnce": needsNetworkCut,
	"TestFailedRegistrationsAreCopied":        "it makes the simulated adapter fail registrations",
	"TestHeapBufferIsRegisteredOnce":          "it counts the cache hits of zero-copy sends, and an RDMA lane copies those; e2e/rdma checks the cache",
	"TestEveryAtomicOnADevice":                "it needs every operation and width, and an adapter has only 64-bit add and compare-and-swap",

	"TestAllocatedMemoryIsReadInOneCopy":                      needsMapping,
	"TestNonTemporalRMA":                                      needsMapping,
	"TestClosingAnEndpointClosesKeysWithNoDirectPointer":      needsMapping,
	"TestFenceOrdersAllLaterRMAAndSurvivesFlushAndCancel":     needsMapping,
	"TestSplitGetBatchCompletesWheneverTheTargetStopsPolling": needsCMA,
	"TestSplitGetBatchIsCanceledOrDenied":                     needsCMA,
	"TestExplain":                                             "it expects the descriptions of shm and cma",

	"TestSmallMessagesHavePriorityOverBulkTransfers":   needsSynchronousLane,
	"TestCanceledPutCannotOverwriteALaterPut":          needsSynchronousLane,
	"TestCanceledPutDeliversNoByteOfItsReusedBuffer":   needsSynchronousLane,
	"TestCreditIsReturnedToASenderThatNeverWaits":      needsSynchronousLane,
	"TestUnmatchedMessagesStayInTheirLanesDuringFanIn": "it needs a ring for each peer, and RDMA lanes share one receive queue",
	"TestPendingRequestsListTheirWaitReasons":          needsSynchronousLane,
}

const (
	needsNetworkCut      = "it cuts the simulated network"
	needsMapping         = "it needs a mapping of the peer's region"
	needsCMA             = "only a batch over cma is split between initiator and target"
	needsSynchronousLane = "it needs a lane that moves data only inside the workers' calls"
)

// getSetupRank puts direct reads first for single owners, and the default for shared workers.
func getSetupRank(s setup) int {
	return slices.Index([]bool{s.singleOwner && s.protocol == forceRendezvousGet, s.singleOwner, s.protocol == byCost, true}, true)
}
