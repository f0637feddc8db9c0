package ucp

import (
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

type resourceCounts struct{ Descriptors, Mappings int }

func (f *fixture) countResources() resourceCounts {
	descriptors, err := os.ReadDir("/proc/self/fd")
	f.requireNoError(err)
	mappings, err := os.ReadFile("/proc/self/maps")
	f.requireNoError(err)
	return resourceCounts{len(descriptors), strings.Count(string(mappings), "gocx-")}
}

func measureLiveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // empties sync.Pool
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestClosedContextLeaksNothing(t *testing.T) {
	outer := newFixture(t, setup{transport: overTCP, singleOwner: true}) // starts Go's netpoller
	goroutines, before := goleak.IgnoreCurrent(), outer.countResources()
	runSerial(t, combineSetups(allTransports, byCost), func(f *fixture) {
		if f.network == nil {
			f.connect(f.a, f.b)
			f.connect(f.b, f.b)
		}
		f.requireDelivery(f.ab, f.ba)
		f.startTransfer(true, 1, getPayload(1, rendezvousSize), make([]byte, rendezvousSize))
		startSend(f.ba, 2, getPayload(2, rendezvousSize))
		if f.a != f.b {
			l, err := f.b.Listen(f.transport.listenAddress)
			f.requireNoError(err)
			_, err = f.a.Dial(f.ctx, l.Addr().String())
			f.requireNoError(err)
			f.a.StartDial(new(Request), l.Addr().String())
		}
		f.requireNoError(f.context.Close())
		f.logs.TakeAll()
	})
	goleak.VerifyNone(t, goroutines)
	outer.requireEqual("descriptors and mappings", outer.countResources(), before)
}

func TestEndpointsThatComeAndGoLeakNothing(t *testing.T) {
	runSerial(t, combineSetups(peerTransports, byCost), func(f *fixture) {
		cycle := func(times int) {
			for range times {
				ab, ba := f.dialPair(f.a, f.b)
				f.requireDelivery(ab, ba)
				f.withPeersPolling(f.a, func() { f.requireNoError(ab.Close()) })
				f.requireErrorIs(f.nextDisconnect().err, ErrPeerClosed) // and ba frees itself
			}
		}
		const cycles = 100
		cycle(10)
		goroutines, before, heap := goleak.IgnoreCurrent(), f.countResources(), measureLiveHeap()
		cycle(cycles)
		goleak.VerifyNone(f, goroutines)
		f.requireEqual("descriptors and mappings", f.countResources(), before)
		// A pair of endpoints takes several times this; the slack is for a socket's buffers.
		if grown := measureLiveHeap() - heap; grown > cycles*512+128<<10 {
			f.Errorf("the heap grew by %d bytes over %d connections", grown, cycles)
		}
	})
}

func TestIdleWorkerGivesItsMemoryBack(t *testing.T) {
	f := newFixture(t, setup{transport: overTCP, protocol: forceEager, configure: func(c *Config) { c.EagerCredit = 64 << 20 }})
	f.requireDelivery(f.ab, f.ba)
	const count, size = 1000, 16 << 10
	before := measureLiveHeap()
	f.waitForUnexpected(f.b, count, func() {
		for i := range count {
			startSend(f.ab, Tag(i), getPayload(i, size))
		}
	})
	for i := count - 1; i >= 0; i-- {
		f.requireReceived(startRecv(f.b, Match{Tag: Tag(i)}, size), f.ba, Tag(i), getPayload(i, size))
	}
	f.waitUntil("the heap to shrink", func() bool {
		time.Sleep(100 * time.Millisecond)
		return measureLiveHeap()-before < count*size/32
	})
}

func TestRegionsAndKeysThatComeAndGoLeakNothing(t *testing.T) {
	runSerial(t, keepSingleOwner(combineSetups(peerTransports, byCost)), func(f *fixture) {
		cycle := func(times int) {
			for i := range times {
				remote := f.newRemoteRegion([]memoryOrigin{allocated, registered}[i%2], 8<<10)
				f.requireSuccess(startPut(remote.key, 0, getPayload(1, 8<<10)), startFetchOp(remote.key, 0, addOne), startFlush(f.ab))
				f.requireNoError(remote.key.Close())
				f.requireNoError(remote.region.Close())
			}
		}
		const cycles = 400
		cycle(10)
		before, heap := f.countResources(), measureLiveHeap()
		cycle(cycles)
		f.requireEqual("descriptors and mappings", f.countResources(), before)
		if grown := measureLiveHeap() - heap; grown > cycles*128+128<<10 {
			f.Errorf("the heap grew by %d bytes over %d regions", grown, cycles)
		}
	})
}

func TestClosedContextFreesAndListsOpenRegionsAndKeys(t *testing.T) {
	outer := newFixture(t, setup{transport: overTCP, singleOwner: true})
	before := outer.countResources()
	core, logs := observer.New(zap.InfoLevel)
	runSerial(t, withConfig(combineSetups(allTransports, byCost), func(c *Config) { c.Logger = zap.New(core) }), func(f *fixture) {
		first, second := f.newRemoteRegion(allocated, rendezvousSize), f.newRemoteRegion(registered, rendezvousSize)
		f.requireTransfer(first.memory)
		var get Request
		second.key.StartGet(&get, 0, first.region.Slice(0, rendezvousSize))
		f.requireNoError(f.context.Close())
		f.requireFailure(&get, nil, ErrClosed, ErrPeerClosed, ErrPeerLost) // a direct lane receives no FIN
		f.requireEqual("lines on regions and keys", []int{logs.FilterField(zap.Int("regions", 2)).Len(), logs.FilterField(zap.Int("keys", 2)).Len()}, []int{1, 1})
		logs.TakeAll()
	})
	outer.requireEqual("descriptors and mappings", outer.countResources(), before)
}
