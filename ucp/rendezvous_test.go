package ucp

import (
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct/ucttest"
)

// newFilledRegion returns an allocated region that no peer has a key to.
func (f *fixture) newFilledRegion(seed, size int) *Region {
	region := f.newRegion(allocated, size, RegionConfig{})
	copy(region.Bytes(), getPayload(seed, size))
	return region
}

func (f *fixture) requireTransfer(data []byte) {
	f.Helper()
	send, receive := f.startTransfer(true, 1, data, make([]byte, len(data)))
	f.requireReceived(receive, f.ba, 1, data)
	f.requireSuccess(send)
}

func TestMessagesFromAllocatedMemory(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		region := f.newFilledRegion(1, rendezvousSize+8)
		for _, size := range append([]int{min(testMappedRendezvousThreshold(f.ab), rendezvousSize) - 1, min(testMappedRendezvousThreshold(f.ab), rendezvousSize)}, protocolSizes...) {
			var send Request
			f.ab.StartSend(&send, 1, region.Slice(3, size))
			f.requireReceived(startRecv(f.b, AnyTag, size), f.ba, 1, region.Bytes()[3:][:size])
			f.requireSuccess(&send)
			f.requireTransfer(region.Bytes()[8:][:size])
		}
		testTrim(f.a) // drops the worker's cached reference
		f.requireEqual("references", testRegionReferences(region), 1)
	})
}

func TestAllocatedMemoryIsReadInOneCopy(t *testing.T) {
	runParallel(t, keepSingleOwner(combineSetups([]transportConfig{overShm, overCMA}, byCost)), func(f *fixture) {
		region := f.newFilledRegion(1, rendezvousSize)
		// Plain bytes that fit one record take the fast path, which does not look for their region.
		for i, buffer := range []Buffer{region.Slice(0, testMappedRendezvousThreshold(f.ab)), Bytes(region.Bytes())} {
			size := buffer.Len()
			send, receive := new(Request), startRecv(f.b, AnyTag, size)
			f.ab.StartSend(send, 1, buffer)
			f.waitWithoutTarget(&receive.Request) // the sender does nothing meanwhile
			f.requireBytes(receive.data, getPayload(1, size))
			f.requireSuccess(send)
			f.requireEqual("direct reads and mappings", []int{getCounter(f.b, "direct_reads"), testMappingCount(f.ba)}, []int{i + 1, 2})
		}
	})
}

func TestNoDirectMapsNothing(t *testing.T) {
	f := newFixture(t, setup{transport: overShm, singleOwner: true, configure: func(c *Config) { c.NoDirect = true }})
	before := f.countResources()
	f.requireTransfer(f.newFilledRegion(1, rendezvousSize).Bytes())
	f.newRemoteRegion(allocated, 8)
	f.requireEqual("direct reads", getCounter(f.b, "direct_reads"), 0)
	f.requireEqual("descriptors and mappings", f.countResources(), before)
}

func hasSentRTR(ep *Endpoint) bool {
	_, _, expected := testNextFragment(ep, true)
	return expected
}

// The key of allocated or cached memory outlives the send, so only the validation word can reject the read.
func TestValidationWordRejectsAReadAfterCancel(t *testing.T) {
	runParallel(t, keepSingleOwner(append(combineSetups([]transportConfig{overShm}, byCost), combineSetups([]transportConfig{overSim}, forceRendezvousGet)...)), func(f *fixture) {
		const size = 2*limitRendezvousQuantum + 100
		source, into := f.newFilledRegion(1, size).Bytes(), make([]byte, size)
		reused, rejectedReads := slices.Repeat([]byte{2}, size), 0
		f.repeatAtEachStage(func(advance func()) bool {
			copy(source, getPayload(1, size))
			clear(into)
			request, receive := f.startTransfer(false, 1, source, into)
			advance()
			completed := receive.Done()
			if !request.Done() {
				testRevokeSendKey(request) // a cancel whose record is delayed
			}
			copy(source, reused)
			for !receive.Done() && !hasSentRTR(f.ba) {
				f.requireNoError(f.ctx.Err())
				f.b.Progress()
			}
			f.cancelNow(request)
			if _, err := f.waitRequest(&receive.Request); err == nil {
				f.requireBytes(into, getPayload(1, size))
			} else {
				f.requireErrorIs(err, ErrWithdrawn)
				rejectedReads++
			}
			f.requireEqual("first byte of the reused buffer at the receiver", slices.Index(into, 2), -1)
			f.waitForIdle()
			return completed
		})
		f.requireEqual("a read was rejected", rejectedReads > 0, true)
		inUse, _ := testValidationSlots(f.a)
		f.requireEqual("validation slots in use", inUse, 0)
	})
}

func TestMoreRendezvousSendsThanValidationSlots(t *testing.T) {
	f := newFixture(t, setup{transport: overShm, protocol: forceRendezvousAuto, singleOwner: true})
	region := f.newFilledRegion(1, limitValidationSlots+200)
	var sends []*Request
	f.waitForUnexpected(f.b, limitValidationSlots+100, func() {
		for i := range limitValidationSlots + 100 {
			sends = append(sends, startSend(f.ab, 1, region.Bytes()[i:][:100]))
		}
	})
	for i := range sends {
		f.requireReceived(startRecv(f.b, AnyTag, 100), f.ba, 1, region.Bytes()[i:][:100])
	}
	f.requireSuccess(sends...)
	f.requireEqual("direct reads", getCounter(f.b, "direct_reads"), limitValidationSlots)
}

func TestMappingsAreBoundedAndDroppedWithTheirRegions(t *testing.T) {
	f := newFixture(t, setup{transport: overShm, protocol: forceRendezvousAuto, singleOwner: true})
	f.requireTransfer(f.newFilledRegion(0, 100).Bytes())
	before := f.countResources()
	var regions []*Region
	for i := range 2 * limitMappings {
		regions = append(regions, f.newFilledRegion(i, 100))
		f.requireTransfer(regions[i].Bytes())
		if kept := testMappingCount(f.ba); kept > limitMappings {
			f.Fatalf("%d mappings are kept", kept)
		}
	}
	f.requireEqual("direct reads", getCounter(f.b, "direct_reads"), 1+len(regions))
	for _, region := range regions {
		f.requireNoError(region.Close())
	}
	f.requireTransfer(f.newFilledRegion(7, 100).Bytes()) // takes a closed region's descriptor
	testTrim(f.b)
	if after := f.countResources(); after.Mappings > before.Mappings+2 || after.Descriptors != before.Descriptors+1 {
		f.Fatalf("holding %+v, after %+v and one more region", after, before)
	}
}

func (f *fixture) getCacheCounter(name string) int {
	for _, sample := range f.context.Counters() {
		if sample.Name == name {
			return int(sample.Value)
		}
	}
	panic("no counter " + name)
}

var overPagedSim = newSimTransport("pagedsim", ucttest.NetworkConfig{Seed: 5, KeepsPages: true})

const cachedSize = 16 << 10

// checkSendPutGet sends, puts and gets with b as the local buffer, which it fills with something new.
func (f *fixture) checkSendPutGet(remote remoteRegion, b []byte, seed int) {
	f.Helper()
	copy(b, getPayload(seed, len(b)))
	f.requireTransfer(b)
	f.requireSuccess(startPut(remote.key, 0, b))
	f.flushRMA()
	f.requireBytes(remote.memory, getPayload(seed, len(b)))
	clear(b)
	var get Request
	remote.key.StartGet(&get, 0, Bytes(b))
	f.requireSuccess(&get)
	f.requireBytes(b, getPayload(seed, len(b)))
}

func pagedSetups() []setup {
	return keepSingleOwner(combineSetups([]transportConfig{overPagedSim}, forceEager, forceRendezvousCopy, forceRendezvousGet))
}

func TestHeapBufferIsRegisteredOnce(t *testing.T) {
	runParallel(t, pagedSetups(), func(f *fixture) {
		remote, b, into := f.newRemoteRegion(registered, cachedSize), make([]byte, cachedSize), make([]byte, cachedSize)
		round := func() {
			send, receive := f.startTransfer(true, 1, b, into)
			f.requireSuccess(send, &receive.Request, startPut(remote.key, 0, b))
		}
		round()
		misses, hits := f.getCacheCounter("misses"), f.getCacheCounter("hits")
		for range 10 {
			round()
		}
		f.requireEqual("new misses", f.getCacheCounter("misses")-misses, 0)
		f.requireEqual("hits", f.getCacheCounter("hits") >= hits+20, true)
	})
}

func TestRegionNeedsNoCache(t *testing.T) {
	f := newFixture(t, setup{transport: overPagedSim, protocol: forceEager, singleOwner: true})
	remote, local := f.newRemoteRegion(registered, cachedSize), f.newFilledRegion(1, cachedSize)
	var put, send Request
	remote.key.StartPut(&put, 0, local.Slice(0, cachedSize))
	f.ab.StartSend(&send, 1, local.Slice(0, cachedSize))
	f.requireReceived(startRecv(f.b, AnyTag, cachedSize), f.ba, 1, local.Bytes())
	f.requireSuccess(&put, &send)
	f.requireEqual("uses of the cache", f.getCacheCounter("misses")+f.getCacheCounter("hits"), 0)
}

func TestRemappedMemoryHasNoStaleRegistration(t *testing.T) {
	runSerial(t, pagedSetups(), func(f *fixture) {
		remote, b := f.newRemoteRegion(registered, cachedSize), f.mapProtected(2*cachedSize, unix.PROT_READ|unix.PROT_WRITE)[cachedSize:]
		for seed := range 5 {
			f.checkSendPutGet(remote, b, seed)
			_, _, errno := unix.Syscall6(unix.SYS_MMAP, uintptr(memory.HostSpan(b).Address()), cachedSize,
				unix.PROT_READ|unix.PROT_WRITE, unix.MAP_FIXED|unix.MAP_PRIVATE|unix.MAP_ANONYMOUS, ^uintptr(0), 0)
			f.requireEqual("mmap", errno, unix.Errno(0))
		}
	})
}

func TestCollectedBuffersHaveNoStaleRegistration(t *testing.T) {
	runSerial(t, withConfig(pagedSetups(), func(c *Config) { c.CacheMaxRegions = "3" }), func(f *fixture) {
		remote := f.newRemoteRegion(registered, cachedSize)
		for seed := range 10 {
			f.checkSendPutGet(remote, make([]byte, cachedSize), seed)
			runtime.GC()
		}
		f.requireEqual("evicted", f.getCacheCounter("evictions") > 0, true)
		f.requireNoError(remote.key.Close())
		f.requireNoError(remote.region.Close())
		if f.network != nil {
			f.requireOnlyCachedRegistrations()
		}
	})
}

func TestFailedRegistrationsAreCopied(t *testing.T) {
	runParallel(t, combineSetups([]transportConfig{newSimTransport("sim", ucttest.NetworkConfig{RegisterFailRate: 1})}, forceEager, forceRendezvousGet), func(f *fixture) {
		f.checkSendPutGet(f.newRemoteRegion(registered, cachedSize), make([]byte, cachedSize), 1)
		f.requireEqual("counted", getCounter(f.a, "failed_registrations") > 0, true)
	})
}
