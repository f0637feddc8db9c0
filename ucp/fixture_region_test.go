package ucp

import (
	"encoding/binary"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct/ucttest"
)

// overLatePutSim recalls messages, and has puts that may complete remotely after a cancel, which must not be used.
var overLatePutSim = newSimTransport("latesim", ucttest.NetworkConfig{Seed: 3, Holds: true, Recalls: true, LatePuts: true})

// rmaSetups has every path that a put, get or atomic can take.
func rmaSetups() []setup {
	indirect := overShm
	indirect.name = "indirect"
	transports := []transportConfig{overSelf, overShm, overCMA, overTCP, overTLS, overSim, overFaultySim, overLatePutSim}
	return slices.Concat(
		combineSetups(transports, byCost),
		keepSingleOwner(combineSetups([]transportConfig{overShm, overCMA, overTCP, overFaultySim, overLatePutSim}, forceEager, forceRendezvousCopy, forceRendezvousGet)),
		keepSharedWorkers(combineSetups([]transportConfig{overCMA, overTCP}, forceRendezvousCopy, forceRendezvousGet)),
		withConfig(combineSetups([]transportConfig{indirect}, byCost), func(c *Config) { c.NoDirect = true }),
	)
}

// newSecondContext returns a fixture with no workers and these transports, on the same simulated network if there is one.
func (f *fixture) newSecondContext(transport transportConfig) *fixture {
	return newEmptyFixture(f.T, setup{transport: transportConfig{transportList: transport.transportList, components: transport.components}, singleOwner: f.singleOwner, configure: func(c *Config) {
		if f.network != nil {
			c.Components = f.network.Components()
		}
	}})
}

// A memoryOrigin is where a region's memory comes from.
type memoryOrigin string

const (
	allocated  memoryOrigin = "allocated"
	registered memoryOrigin = "registered"
)

// runForEachOrigin runs a check on a new fixture of each setup, once for each origin.
func runForEachOrigin(t *testing.T, all []setup, check func(*fixture, memoryOrigin)) {
	for _, o := range []memoryOrigin{allocated, registered} {
		t.Run(string(o), func(t *testing.T) { runParallel(t, all, func(f *fixture) { check(f, o) }) })
	}
}

// A remoteRegion is a region of b's, and a's key to it.
type remoteRegion struct {
	region *Region
	key    *Key
	memory []byte
}

func (f *fixture) newRegion(o memoryOrigin, size int, config RegionConfig) (region *Region) {
	f.Helper()
	var err error
	if o == allocated {
		region, err = f.context.Allocate(size, config)
	} else { // whole words, which Go aligns
		region, err = f.context.Register(Bytes(make([]byte, size&^7+8)[:size]), config)
	}
	f.requireNoError(err)
	return region
}

func (f *fixture) importKey(ep *Endpoint, region *Region) *Key {
	f.Helper()
	key, err := ep.Import(region.Key())
	f.requireNoError(err)
	return key
}

func (f *fixture) importRegion(region *Region) remoteRegion {
	f.Helper()
	return remoteRegion{region, f.importKey(f.ab, region), region.Bytes()}
}

func (f *fixture) newRemoteRegion(o memoryOrigin, size int) remoteRegion {
	f.Helper()
	return f.importRegion(f.newRegion(o, size, RegionConfig{Access: RemoteAll}))
}

func startPut(k *Key, offset int, data []byte) *Request {
	request := new(Request)
	k.StartPut(request, offset, Bytes(data))
	return request
}

func startGet(k *Key, offset, size int) *recvRequest {
	recv := &recvRequest{data: make([]byte, size)}
	k.StartGet(&recv.Request, offset, Bytes(recv.data))
	return recv
}

func startApply(k *Key, offset int, op Atomic) *Request {
	request := new(Request)
	k.StartApply(request, offset, op)
	return request
}

func startFetchOp(k *Key, offset int, op Atomic) *Request {
	request := new(Request)
	k.StartFetch(request, offset, op)
	return request
}

var addOne = Atomic{Op: Add, Width: 8, Operand: 1}

// A flusher is a worker or an endpoint.
type flusher interface{ StartFlush(*Request) }

func startFlush(scope flusher) *Request {
	request := new(Request)
	scope.StartFlush(request)
	return request
}

// flushRMA completes a's RMA operations remotely, and lets the test read b's memory.
func (f *fixture) flushRMA() {
	f.Helper()
	f.requireSuccess(startFlush(f.ab))
	f.syncWithWorkers()
}

// syncWithWorkers tells the race detector, which cannot follow a ring, that b's memory accesses and the test's are ordered.
func (f *fixture) syncWithWorkers() {
	for _, w := range f.workers {
		if !w.SingleOwner() {
			w.Gauges() // takes and releases the worker's lock
		}
	}
}

// requireGet waits for a get that must bring these bytes.
func (f *fixture) requireGet(recv *recvRequest, expected []byte) {
	f.Helper()
	f.requireSuccess(&recv.Request)
	f.requireBytes(recv.data, expected)
}

func (f *fixture) waitFetched(request *Request) uint64 {
	f.Helper()
	f.requireSuccess(request)
	return request.Fetched()
}

// requireAccessDenied requires that the denial of a put or atomic is reported exactly once: by itself or by the next flush.
func (f *fixture) requireAccessDenied(request *Request) {
	f.Helper()
	if _, err := f.waitRequest(request); err != nil {
		f.requireErrorIs(err, ErrAccess)
	} else {
		f.requireFailure(startFlush(f.ab), ErrAccess)
	}
	f.flushRMA()
}

// requireRMAWorks checks that a new region can be written and read.
func (f *fixture) requireRMAWorks() {
	f.Helper()
	remote := f.newRemoteRegion(registered, 64)
	f.requireSuccess(startPut(remote.key, 0, getPayload(7, 64)))
	f.flushRMA()
	f.requireGet(startGet(remote.key, 0, 64), getPayload(7, 64))
	f.requireNoError(remote.key.Close())
	f.requireNoError(remote.region.Close())
}

// waitForRMAIdle flushes, and waits until neither endpoint has RMA state.
func (f *fixture) waitForRMAIdle() {
	f.Helper()
	f.flushRMA()
	f.waitUntil("the RMA operations to finish", func() bool {
		return !slices.ContainsFunc([]*Endpoint{f.ab, f.ba}, func(ep *Endpoint) bool {
			load := testEndpointLoad(ep)
			return load.Sends+load.Receives+load.RMAReplies+load.RMAWindow > 0 || !testRMAIdle(ep)
		})
	})
}

func loadWord(b []byte, offset int) uint64 { return binary.NativeEndian.Uint64(b[offset:]) }

// atomicWordAt is for a word that others are changing.
func atomicWordAt(b []byte, offset int) *atomic.Uint64 { return &memory.AtomicWords(b[offset:][:8])[0] }

// mapsRegions reports whether the fixture's endpoints map each other's allocated regions.
func (f *fixture) mapsRegions() bool { return strings.HasPrefix(f.transport.name, "shm") }

func (f *fixture) parseKey(region *Region) *wire.RegionKey {
	parsed, err := wire.ParseRegionKey(region.Key())
	f.requireNoError(err)
	return parsed
}

// importEmulatedKey returns a key without transport keys, so that its operations are emulated with messages.
func (f *fixture) importEmulatedKey(region *Region) *Key { return f.importEmulatedKeyOn(f.ab, region) }

func (f *fixture) importEmulatedKeyOn(ep *Endpoint, region *Region) *Key {
	parsed := f.parseKey(region)
	key, err := ep.Import((&wire.RegionKey{Token: parsed.Token, Length: parsed.Length, Access: parsed.Access}).Encode())
	f.requireNoError(err)
	return key
}

// importRevokedKey returns a key whose region only the target knows to be closed.
func (f *fixture) importRevokedKey(ep *Endpoint) *Key {
	key, err := ep.Import((&wire.RegionKey{Token: 1, Length: MaxLength, Access: RemoteAll}).Encode())
	f.requireNoError(err)
	return key
}
