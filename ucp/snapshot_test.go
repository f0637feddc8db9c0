package ucp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gocx-project/gocx/ucs/debug/eventlog"
	"github.com/gocx-project/gocx/ucs/debug/statseg"
)

// takeSnapshot has w publish one now, and reads it as gocx top would.
func (f *fixture) takeSnapshot(w *Worker) (statseg.Snapshot, eventlog.Contents) {
	snapshot, contents, err := statseg.Read(testPublishSnapshot(w))
	f.requireNoError(err)
	return snapshot, contents
}

func listPending(p statseg.Snapshot) (list []string) {
	for _, q := range p.Pending {
		list = append(list, fmt.Sprintf("%s %d: %s", q.Op, q.Tag, q.WaitReason))
	}
	slices.Sort(list)
	return slices.Compact(list)
}

func TestTrafficIsCountedExactly(t *testing.T) {
	runParallel(t, combineSetups([]transportConfig{overCMA, overTCP, overFaultySim}, byCost, forceRendezvousCopy), func(f *fixture) {
		var expected struct{ count, bytes uint64 }
		var handled atomic.Int32
		f.b.SetHandler(1, func(*Message) { handled.Add(1) })
		// Together they use more than the credit, so that some of it comes back.
		sizes := append(slices.Repeat([]int{0, 8, 1000, 40 << 10}, 8), rendezvousSize)
		for i, size := range sizes {
			data := getPayload(i, size)
			postedRecv := startRecv(f.b, AnyTag, size)
			f.requireSuccess(startSend(f.ab, 1, data), &postedRecv.Request)
			unexpected := startSend(f.ab, 2, data)
			f.waitForIdle()
			f.requireSuccess(&startRecv(f.b, AnyTag, size).Request, unexpected, startActiveMessage(f.ab, 1, nil, data))
			var write, read Request
			f.ab.Stream().StartWrite(&write, Bytes(data))
			f.ba.Stream().StartReadFull(&read, Bytes(make([]byte, size)))
			f.requireSuccess(&write, &read)
			expected.count, expected.bytes = expected.count+3, expected.bytes+4*uint64(size)
		}
		f.waitUntil("the handler", func() bool { return int(handled.Load()) == len(sizes) })
		before, _ := f.takeSnapshot(f.a)
		f.requireEqual("rendezvous sends", before.Peers[0].Rendezvous, before.Counters["rendezvous_sends"])
		key := f.newRemoteRegion(allocated, 64<<10).key
		f.requireSuccess(startPut(key, 0, getPayload(1, 8)), &startGet(key, 0, 64<<10).Request, startFetchOp(key, 0, addOne), startFlush(f.ab))

		sent := statseg.Traffic{Sent: expected.count, SentBytes: expected.bytes, RMABytes: 16 + 64<<10}
		a, _ := f.takeSnapshot(f.a)
		b, _ := f.takeSnapshot(f.b)
		f.requireEqual("traffic", []statseg.Traffic{a.Total, a.Peers[0].Total, b.Total}, []statseg.Traffic{sent, sent, {Received: expected.count, ReceivedBytes: expected.bytes}})
		f.withPeersPolling(f.a, func() { f.requireNoError(f.ab.Close()) })
		f.requireNoError(f.a.Close())
		f.requireEqual("the counter of a closed worker", getCounter(f.a, "sent_bytes"), int(expected.bytes))
	})
}

func TestPendingRequestsListTheirWaitReasons(t *testing.T) {
	runParallel(t, keepSingleOwner(combineSetups([]transportConfig{overShm}, byCost)), func(f *fixture) {
		f.requireDelivery(f.ab, f.ba)
		key := f.newRemoteRegion(registered, 8).key
		// From here on b does not poll.
		for tag := range Tag(20) {
			startRecv(f.a, Match{Tag: 100 + tag%2}, 8)
		}
		startRecv(f.a, Match{Tag: 9}, 8).Cancel() // indexes the others
		startRecv(f.ab, Match{Tag: 1}, 8)
		startSend(f.ab, 2, getPayload(1, rendezvousSize))
		startActiveMessage(f.ab, 1, nil, getPayload(1, rendezvousSize))
		startGet(key, 0, 8)
		f.ab.Stream().StartRead(new(Request), Bytes(make([]byte, 8)))
		expected := []string{
			"active send 0: " + reasonPeerFetch, "get 0: " + reasonRMAReply, "read 0: " + reasonStreamData,
			"receive 100: " + reasonTagMatch, "receive 101: " + reasonTagMatch, "receive 1: " + reasonTagMatch, "send 2: " + reasonPeerReceive,
		}
		p, _ := f.takeSnapshot(f.a)
		f.requireEqual("pending", listPending(p), expected)
		f.requireEqual("receives", p.Receives, 21)

		for f.a.Gauges().Backlogged == 0 {
			f.ab.Stream().StartWrite(new(Request), Bytes(getPayload(1, 64<<10)))
		}
		f.ab.Stream().StartWrite(new(Request), Bytes(getPayload(1, 8)))
		p, _ = f.takeSnapshot(f.a)
		f.requireEqual("pending", listPending(p), append(expected, "write 0: "+reasonEarlierSends, "write 0: "+reasonLaneCapacity))
		f.closeWithoutWaiting()
	})
}

// closeWithoutWaiting closes the fixture with whatever is left unfinished.
func (f *fixture) closeWithoutWaiting() {
	ctx, stop := context.WithCancel(f.ctx)
	stop()
	for _, w := range f.workers {
		_ = w.Shutdown(ctx)
	}
	f.logs.TakeAll()
}

func TestSendsThatTheLaneHoldsAreListed(t *testing.T) {
	f := newFixture(t, setup{transport: overTCP, protocol: forceEager, singleOwner: true, configure: func(c *Config) { c.EagerCredit = 1 << 30 }})
	for f.a.Gauges().Sends < 2 {
		startSend(f.ab, 1, getPayload(1, 4<<10))
	}
	if p, _ := f.takeSnapshot(f.a); !slices.Contains(listPending(p), "sends 0: "+reasonTransportHold) {
		t.Errorf("pending: %q", listPending(p))
	}
	f.closeWithoutWaiting()
}

func TestReusedRequestHasANewStartTime(t *testing.T) {
	f := newFixture(t, setup{transport: overShm, protocol: byCost, singleOwner: true})
	var request Request
	since := func() int64 {
		p, _ := f.takeSnapshot(f.b)
		return p.Pending[0].FirstSeenAt - p.Timestamp
	}
	for range 2 {
		f.b.StartRecv(&request, AnyTag, Bytes(make([]byte, 8)))
		if first, second := since(), since(); first != 0 || second >= 0 {
			t.Errorf("it began %d ns after the first snapshot, and %d after the second", first, second)
		}
		f.requireSuccess(startSend(f.ab, 1, getPayload(1, 5)), &request)
		info, _ := request.Result()
		f.requireEqual("length", info.Length, 5)
	}
}

func TestSnapshotIsBounded(t *testing.T) {
	f := newFixture(t, setup{transport: overShm, protocol: byCost, singleOwner: true})
	for tag := range Tag(1000) {
		startRecv(f.a, Match{Tag: tag}, 0)
		startSend(f.ab, tag, getPayload(1, rendezvousSize))
	}
	f.waitForIdle()
	a, _ := f.takeSnapshot(f.a)
	b, _ := f.takeSnapshot(f.b)
	f.requireEqual("listed", []any{len(a.Pending), a.Truncated, len(b.Unexpected), b.UnexpectedCount}, []any{2 * limitListedRequests, true, limitListedUnexpected, 1000})
	f.closeWithoutWaiting()
}

func TestEventLogExplainsAFailure(t *testing.T) {
	f := newFixture(t, setup{transport: overTCP, protocol: byCost, singleOwner: true})
	f.requireSuccess(&startRecv(f.b, AnyTag, rendezvousSize).Request, startSend(f.ab, 7, getPayload(1, rendezvousSize)))
	f.requireSuccess(startSend(f.ba, 1, getPayload(1, 8)))
	f.requireFailure(&startRecv(f.a, AnyTag, 4).Request, ErrTruncated)
	if _, err := f.a.Dial(f.ctx, t.TempDir()+"/nobody"); !errors.Is(err, ErrUnreachable) {
		t.Fatal(err)
	}
	f.withPeersPolling(f.b, func() { f.requireNoError(f.ba.Close()) })
	f.nextDisconnect()
	p, contents := f.takeSnapshot(f.a)
	text := fmt.Sprint(contents.Events)
	for _, expected := range []string{"connected", "sent an RTS of 614400 bytes with tag 0x7 to b, pid", "8 bytes for a buffer of 4", "/nobody", "closed by peer"} {
		if !strings.Contains(text, expected) {
			t.Errorf("no %q in %s", expected, text)
		}
	}
	f.requireEqual("failed operations", p.Counters["failed_operations"], uint64(1))
}
