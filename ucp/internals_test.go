package ucp

import (
	"reflect"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/gocx-project/gocx/ucp/internal/am"
	"github.com/gocx-project/gocx/ucp/internal/credit"
	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/rma"
	"github.com/gocx-project/gocx/ucp/internal/sched"
	"github.com/gocx-project/gocx/ucp/internal/stats"
	"github.com/gocx-project/gocx/ucp/internal/transfer"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucp/internal/wireup"
	"github.com/gocx-project/gocx/ucs/debug/statseg"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/uct"
)

// This is the only test file that uses the package's unexported names, and it uses no name of
// another test file. A function that does not take the worker's lock is for single-owner
// workers, or for state that no goroutine changes any more.

// findField follows a dotted path of field names from a pointer to a struct, so that
// the internal packages export nothing for tests alone. It panics on a name that does not exist.
func findField[S any](root *S, path string) reflect.Value {
	value := reflect.ValueOf(root)
	for name := range strings.SplitSeq(path, ".") {
		if value = reflect.Indirect(value).FieldByName(name); !value.IsValid() {
			panic("no field " + name + " in " + path)
		}
	}
	return value
}

// getField is findField for a field of a type that this package can name.
func getField[T, S any](root *S, path string) *T {
	field := findField(root, path)
	if field.Type() != reflect.TypeFor[T]() {
		panic(path + " has the type " + field.Type().String())
	}
	return (*T)(unsafe.Pointer(field.UnsafeAddr()))
}

// Limits of the implementation, which the tests reach or exceed.
const (
	limitRMAQuantum          = rma.Quantum                  // bytes that direct RMA moves in one progress call
	limitRendezvousQuantum   = transfer.GetQuantum          // bytes that rendezvous gets move in one progress call
	limitEagerRMA            = proto.MaxExpectedEager       // longest put or get reply that is sent without an RTS
	limitUnhandledBytes      = am.MaxUnhandledBytes         // bytes of one peer's active messages that have no handler
	limitUnhandledOverhead   = am.MessageOverhead           // what each of those messages counts beyond its length
	limitCallbackQueueBytes  = sched.MaxCallbackBytes       // bytes queued for handlers at which a worker stops polling
	limitValidationSlots     = transfer.ValidationSlotCount // rendezvous validation words of a worker
	limitMappings            = lane.MaxMappings             // a peer's regions that an endpoint keeps mapped for rendezvous
	limitListedRequests      = stats.MaxListedRequests      // posted receives, and other requests, in a snapshot
	limitListedUnexpected    = stats.MaxListedUnexpected    // unexpected messages in a snapshot
	limitSplitBatchBytes     = rma.MinSplitLength           // shortest get batch of which the target copies a part
	limitSplitBatchWindow    = rma.SplitWindow              // pieces of such a batch that are requested at once
	limitNonTemporalBytes    = rma.MinNonTemporalLength     // shortest RMA operation that bypasses the CPU caches
	limitMultiRailBytes      = transfer.MinMultiRailLength  // shortest transfer that uses several rails
	limitRailBackoff         = transfer.MinRailBackoff      // shortest time for which a stalled rail is not used
	limitBackgroundIdleDelay = sched.BackgroundDelay        // idle time after which the background goroutine polls
)

// The texts by which a snapshot says what a pending request waits for.
const (
	reasonTagMatch      = stats.WaitMatch
	reasonPeerReceive   = stats.WaitPeerReceive
	reasonPeerFetch     = stats.WaitPeerFetch
	reasonRMAReply      = stats.WaitReply
	reasonStreamData    = stats.WaitStreamData
	reasonEarlierSends  = stats.WaitEarlier
	reasonLaneCapacity  = stats.WaitLane
	reasonTransportHold = stats.WaitTransport
)

// Workers.

// testEnableLocking makes a single-owner worker take its lock, without starting a background goroutine.
func testEnableLocking(w *Worker) { *getField[bool](w, "sched.shared") = true }

// testPollTransports delivers the records that have arrived, but leaves the work that they defer, such as rendezvous gets.
func testPollTransports(w *Worker) { w.sched.Loop().Progress() }

// testRunDeferredWork runs the deferred work without polling the transports.
func testRunDeferredWork(w *Worker) { w.runDeferred() }

// testTrim runs the once-a-second trim now, which also publishes a snapshot.
func testTrim(w *Worker) {
	w.sched.Lock()
	defer w.sched.Unlock()
	w.trim()
}

// testPublishPeriodicSnapshot runs only the snapshot part of the trim.
func testPublishPeriodicSnapshot(w *Worker) { w.stats.PublishPeriodic() }

// testPublishSnapshot publishes a snapshot now, and returns the path of the statistics segment.
func testPublishSnapshot(w *Worker) (path string) {
	w.sched.Lock()
	defer w.sched.Unlock()
	w.stats.Publish()
	return (*getField[*statseg.Segment](w, "stats.segment")).Path()
}

// testParkCount returns the counter "parks" without allocating. Any goroutine may call it.
func testParkCount(w *Worker) int { return int(w.stats.Counters.Parks.Load()) }

// testIsParked reports whether the worker's leader is parked now.
func testIsParked(w *Worker) bool {
	w.sched.Lock()
	defer w.sched.Unlock()
	return *getField[bool](w, "sched.parked")
}

// testHasQueuedTask reports whether a control goroutine has queued a task for the next poll. Any goroutine may call it.
func testHasQueuedTask(w *Worker) bool {
	return getField[atomic.Bool](w, "sched.tasks.nonEmpty").Load()
}

// testCallbacksIdle reports whether no handler or callback is queued or running.
func testCallbacksIdle(w *Worker) bool {
	w.sched.Lock()
	defer w.sched.Unlock()
	return !w.sched.HasCallbacks() && !w.sched.IsDispatching()
}

// testValidationSlots returns how many validation words are in use, and with how many caching domains their region is registered.
func testValidationSlots(w *Worker) (inUse, registrations int) {
	keys := *getField[[][]byte](w, "transfers.validation.keys")
	if keys == nil {
		return 0, 0
	}
	for _, d := range w.context.regions.Domains {
		if d.CachesRegistrations() && keys[d.Index] != nil {
			registrations++
		}
	}
	return transfer.ValidationSlotCount - findField(w, "transfers.validation.freeSlots").Len(), registrations
}

// Contexts, regions and keys.

// testCacheCapacity returns how many registrations all of the context's caches may hold.
func testCacheCapacity(c *Context) (entries int) {
	for _, d := range c.regions.Domains {
		if d.CachesRegistrations() {
			entries += c.settings.CacheEntries
		}
	}
	return entries
}

// testRegisterThroughCache acquires and releases a registration of b in the cache of the context's last domain.
func testRegisterThroughCache(c *Context, b []byte) error {
	handle, err := c.regions.Domains[len(c.regions.Domains)-1].Acquire(memory.HostSpan(b), 0, c.settings.Log)
	handle.Release()
	return err
}

// testRegionReferences returns the region's reference count: 1 if it is open and unused, 0 once it is freed.
func testRegionReferences(r *Region) int {
	return int(getField[atomic.Int64](r.view.Region, "refs").Load())
}

// testKeyReferences returns how many operations use the key.
func testKeyReferences(k *Key) int { return *getField[int](k, "core.refs") }

// testKeyState returns whether the key is closed, and how many transport keys it still holds.
func testKeyState(k *Key) (closed bool, transportKeys int) {
	for _, path := range findField(k, "core.paths").Seq2() {
		if !path.IsNil() {
			transportKeys++
		}
	}
	return *getField[bool](k, "core.closed"), transportKeys
}

// testRMAThresholds returns the sizes, beyond testMessageThresholds, at which a put or get through k changes its path.
func testRMAThresholds(k *Key) []int {
	ep := k.endpoint
	return []int{
		ep.transfers.GetTable(proto.Put, false).GetSingleFragmentLimit() - 1 - wire.OffsetSize,
		proto.MaxSingleReply, datatype.MinRun, proto.MaxEager, *getField[int](k, "core.minGetLength"), testMappedRendezvousThreshold(ep), rma.Quantum,
	}
}

// Endpoints.

// testAttachEndpoint makes an endpoint on link without a handshake. The link's one lane has a nil Interface, and belongs to d.
func testAttachEndpoint(w *Worker, d uct.Domain, link *wireup.Link) *Endpoint {
	w.lanes.AddInterface(nil, &region.Domain{Transport: d, Attr: link.Lanes[0].Transport.Attr})
	return w.newEndpoint(link)
}

// testBeginClose starts an orderly close, without polling or waiting.
func testBeginClose(ep *Endpoint) { ep.beginClose() }

// testFailEndpoint fails the endpoint as a lane's error does. The next poll tears it down.
func testFailEndpoint(ep *Endpoint, cause error) { ep.conn.End(cause) }

// testAbortEndpoint closes the lanes at once with no FIN, as the death of the process would. It counts as a local close.
func testAbortEndpoint(ep *Endpoint) {
	ep.worker.sched.Lock()
	defer ep.worker.sched.Unlock()
	*getField[bool](ep, "conn.close.local") = true
	ep.conn.Abort("test")
}

// testReportLostPut tells the endpoint that a lane's flush found a put refused with ErrAccess.
func testReportLostPut(ep *Endpoint) { ep.rma.OnLaneFlushFailed(region.ErrRevoked) }

// testMessageLaneAttr returns the attributes of the lane that carries messages.
func testMessageLaneAttr(ep *Endpoint) uct.Attr { return *ep.conn.MessageLane().Attr }

func getTagTable(ep *Endpoint, inAllocatedRegion bool) proto.Table {
	ep.worker.sched.Lock()
	defer ep.worker.sched.Unlock()
	ep.conn.EnsureStarted()
	return ep.transfers.GetTable(proto.TagSend, inAllocatedRegion)
}

// testMessageThresholds returns the sizes, beyond the limits in testMessageLaneAttr, at which a tagged message changes its protocol or fragmentation.
func testMessageThresholds(ep *Endpoint) []int {
	sizes, table := []int{transfer.SendQuantum}, getTagTable(ep, false)
	for _, r := range table[:len(table)-1] {
		sizes = append(sizes, r.Last)
	}
	if l := ep.conn.GetLane; l != nil {
		sizes = append(sizes, min(l.Attr.MaxTransfer, transfer.GetQuantum))
	}
	return sizes
}

// testMappedRendezvousThreshold returns the shortest message from an allocated region that the receiver copies through a mapping.
func testMappedRendezvousThreshold(ep *Endpoint) int {
	if table := getTagTable(ep, true); table.Choose(MaxLength, 0) == proto.RendezvousMap {
		return max(table.GetRendezvousThreshold(), 1)
	}
	return MaxLength + 1
}

// testMappingCount returns how many of the peer's regions the endpoint keeps mapped for rendezvous.
func testMappingCount(ep *Endpoint) int { return findField(ep.conn.MapLane, "mappings").Len() }

// testRMAFastPathEnabled reports whether a put or get through a mapping may bypass the endpoint's queues.
func testRMAFastPathEnabled(ep *Endpoint) bool {
	return findField(ep, "rma.queued.first").IsNil() && !*getField[bool](ep, "rma.fenced") && !*getField[bool](ep, "rma.fenceOpen") && ep.conn.IsOpen()
}

// endpointLoad is what an endpoint has in progress. It is zero when the endpoint is idle or destroyed.
type endpointLoad struct {
	Sends              int // sends, stream writes and RMA operations
	Receives           int // matched messages and peer's puts whose data has yet to arrive
	RMAWindow          int // RMA requests that count against wire's window, as the initiator
	RMAReplies         int // replies that are queued, as the target
	UnexpectedMessages int
	UnexpectedBytes    int // eager credit that the unexpected messages hold
}

// testEndpointLoad also works after the endpoint and its worker are closed.
func testEndpointLoad(ep *Endpoint) endpointLoad {
	ep.worker.sched.Lock()
	defer ep.worker.sched.Unlock()
	return endpointLoad{
		Sends: ep.conn.ActiveSends(), Receives: ep.conn.ActiveReceives(),
		RMAWindow: *getField[int](ep, "rma.windowUsed"), RMAReplies: *getField[int](ep, "rma.target.active"),
		UnexpectedMessages: ep.tag.UnexpectedCount(), UnexpectedBytes: ep.tag.UnexpectedBytes(),
	}
}

// testRMAIdle reports whether no RMA operation is queued, issued, unanswered or unflushed.
func testRMAIdle(ep *Endpoint) bool {
	ep.worker.sched.Lock()
	defer ep.worker.sched.Unlock()
	for _, name := range []string{"queued", "issued", "awaitingReply", "hasUnflushedRecords", "dirtyLanes"} {
		if !findField(&ep.rma, name).IsZero() {
			return false
		}
	}
	return true
}

// testPeerState returns what a peer needs to send valid records: the last message IDs in the RTS
// records that ep has received and sent, and the eager credit that ep has spent and not got back.
func testPeerState(ep *Endpoint) (lastReceivedID, lastSentID uint64, spentCredit int) {
	window := getField[credit.Window](ep, "tag.eagerCredit")
	return *getField[uint64](ep, "transfers.lastReceivedID"), *getField[uint64](ep, "transfers.lastSentID"), window.Limit() - window.Available()
}

// testNextFragment describes the data that ep expects next: of the oldest message for which it
// has sent an RTR if rendezvous is set, and otherwise of the fragmented eager message.
func testNextFragment(ep *Endpoint, rendezvous bool) (id uint64, remaining int, expected bool) {
	next := *getField[*transfer.Recv](ep, "transfers.receivingEager")
	if rendezvous {
		queue := getField[pool.Queue[*transfer.Recv]](ep, "transfers.awaitingData")
		if queue.Empty() {
			return 0, 0, false
		}
		next = queue.First()
	}
	if next == nil {
		return 0, 0, false
	}
	return *getField[uint64](next, "id"), *getField[int](next, "expected") - *getField[int](next, "received"), true
}

// testNextReply describes the RMA reply that ep expects next: its payload's length, and whether it answers a get.
func testNextReply(ep *Endpoint) (length int, isGet, expected bool) {
	if findField(ep, "rma.awaitingReply.first").IsNil() {
		return 0, false, false
	}
	kind := *getField[rma.Kind](ep, "rma.awaitingReply.first.Value.kind")
	if kind == rma.AtomicFetch {
		return 8, false, true
	}
	return getField[request.Request](ep, "rma.awaitingReply.first.Value.request").Buffer.Len(), kind == rma.Get, true
}

// Rails. Rail 0 is the message lane.

// testReceivedByRail returns the bytes of multi-rail transfers that each rail has received.
func testReceivedByRail(ep *Endpoint) (bytes []int) {
	ep.worker.sched.Lock()
	defer ep.worker.sched.Unlock()
	for _, rail := range findField(ep, "transfers.rails.rails").Seq2() {
		bytes = append(bytes, int(rail.Elem().FieldByName("receivedBytes").Int()))
	}
	return bytes
}

// testOutstandingChunks returns the number of chunks in the windows of the endpoint's rails.
func testOutstandingChunks(ep *Endpoint) (count int) {
	for _, rail := range findField(ep, "transfers.rails.rails").Seq2() {
		count += int(rail.Elem().FieldByName("outstanding").Int())
	}
	return count
}

// testFailRail reports an error on a rail, as its transport would.
func testFailRail(ep *Endpoint, index int, cause error) {
	ep.worker.sched.Lock()
	defer ep.worker.sched.Unlock()
	ep.conn.EnsureStarted()
	ep.transfers.GetRailReceiver(index).Fail(cause)
}

// testWrapRail replaces a rail's transport endpoint by what wrap returns, and gives every rail CapRecall.
func testWrapRail(ep *Endpoint, index int, wrap func(uct.Endpoint) uct.Endpoint) {
	ep.worker.sched.Lock()
	defer ep.worker.sched.Unlock()
	ep.conn.EnsureStarted()
	ep.conn.Rails[index].Endpoint = wrap(ep.conn.Rails[index].Endpoint)
	for _, l := range ep.conn.Rails {
		l.Attr.Caps |= uct.CapRecall
	}
}

// Requests. The functions after the first two need a request that is in progress.

// testIsPosted reports whether the request is a receive that has not matched a message.
func testIsPosted(r *Request) bool { return r.core.IsPosted() }

// testIsInProgress reports whether the request has an operation that has not finished. It is false for a posted receive, and while a callback is queued.
func testIsInProgress(r *Request) bool { return r.core.Operation() != nil }

// testIsCommitted reports whether Cancel would first give the operation time to finish.
func testIsCommitted(r *Request) bool { return r.core.Operation().IsCommitted() }

// testCancelNow cancels the operation, even if it is committed. It neither polls nor runs callbacks.
func testCancelNow(r *Request) { r.core.Operation().Cancel(ErrCanceled) }

// testRevokeSendKey revokes a rendezvous send's key or validation word, as Cancel does, but tells the peer nothing.
func testRevokeSendKey(r *Request) { r.core.Operation().(*transfer.Send).RevokeKey() }

// testTransportHoldsBuffer reports whether the lane holds a part of a stream write's buffer for a zero-copy send.
func testTransportHoldsBuffer(r *Request) bool {
	return *getField[int](r.core.Operation().(*transfer.Send), "pendingOnLane") > 0
}

// testNoticeSent reports whether a batch has passed its notice to the lane.
func testNoticeSent(r *Request) bool {
	return !reflect.ValueOf(r.core.Operation()).Elem().FieldByName("hasNotice").Bool()
}
