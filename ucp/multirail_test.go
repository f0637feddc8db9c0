package ucp

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/shm"
	"github.com/gocx-project/gocx/uct/ucttest"
)

// A multiRailComponent is a transport with three domains, which become a message lane and two rails.
type multiRailComponent struct {
	uct.Component
	// failAfter has, for each extra rail, the number of records after which its receivers fail.
	failAfter [2]atomic.Int64
}

type failingDomain struct {
	uct.Domain
	failAfter *atomic.Int64
}

type failingInterface struct {
	uct.Interface
	failAfter *atomic.Int64
}

type failingEndpoint struct {
	uct.Endpoint
	failAfter *atomic.Int64
}

type failingReceiver struct {
	uct.Receiver
	failAfter *atomic.Int64
	failed    bool
}

func (*multiRailComponent) Name() string { return "multirail" }

func (component *multiRailComponent) Open(config uct.Config) (domains []uct.Domain, err error) {
	for i := range 1 + len(component.failAfter) {
		opened, err := component.Component.Open(config)
		if err != nil {
			return nil, err
		}
		if domains = append(domains, opened[0]); i > 0 {
			component.failAfter[i-1].Store(math.MaxInt64)
			domains[i] = failingDomain{opened[0], &component.failAfter[i-1]}
		}
	}
	return domains, nil
}

func (d failingDomain) Open(loop *uct.Loop) (uct.Interface, error) {
	inner, err := d.Domain.Open(loop)
	return &failingInterface{inner, d.failAfter}, err
}

func (i *failingInterface) Connect(ctx context.Context, channel *uct.Channel) (uct.Endpoint, error) {
	inner, err := i.Interface.Connect(ctx, channel)
	if err != nil {
		return nil, err
	}
	return failingEndpoint{inner, i.failAfter}, nil
}

func (e failingEndpoint) Start(receiver uct.Receiver) error {
	return e.Endpoint.Start(&failingReceiver{Receiver: receiver, failAfter: e.failAfter})
}

func (r *failingReceiver) Receive(kind uint8, header uint64, payload []byte) bool {
	if !r.failed && r.failAfter.Add(-1) < 0 {
		r.Fail(fmt.Errorf("%w: injected failure", ErrPeerLost))
	}
	return !r.failed && r.Receiver.Receive(kind, header, payload)
}

func (r *failingReceiver) Fail(err error) {
	if !r.failed {
		r.failed = true
		r.Receiver.Fail(err)
	}
}

// A railFixture is a fixture whose endpoints have three rails.
type railFixture struct {
	*fixture
	*multiRailComponent
	faulty bool
}

// newRailFixture takes from transport only whether it is simulated, and how.
func newRailFixture(t *testing.T, transport transportConfig, singleOwner bool) railFixture {
	component := &multiRailComponent{Component: shm.Component{}}
	if transport.simConfig != nil {
		network := ucttest.NewNetwork(*transport.simConfig)
		component.Component = network.Components()[0]
		t.Cleanup(func() {
			(&fixture{T: t}).requireEqual("resources leaked on the network", network.Live(), ucttest.Live{})
		})
	}
	multiRail := transportConfig{transportList: component.Name(), listenAddress: transport.listenAddress, lanes: []string{component.Name()}}
	configure := func(c *Config) { c.Components = []uct.Component{component} }
	return railFixture{newFixture(t, setup{transport: multiRail, protocol: forceRendezvousCopy, singleOwner: singleOwner, configure: configure}), component, transport.name == overFaultySim.name}
}

func runOnRails(t *testing.T, check func(railFixture)) {
	for _, s := range combineSetups([]transportConfig{overShm, overSim, overFaultySim}, forceRendezvousCopy) {
		t.Run(s.String(), func(t *testing.T) {
			t.Parallel()
			check(newRailFixture(t, s.transport, s.singleOwner))
		})
	}
}

func (f railFixture) requireEveryRailUsed(ep *Endpoint, total int) {
	f.Helper()
	counts := testReceivedByRail(ep)
	if len(counts) != 3 || slices.Min(counts) == 0 || counts[0]+counts[1]+counts[2] != total {
		f.Fatalf("the rails received %v bytes, expected three shares of %d", counts, total)
	}
}

// A railTransfer starts to move data between two endpoints, and returns a function that waits for the result and checks it.
type railTransfer func(f railFixture, from, to *Endpoint, data []byte) (finish func())

func (f railFixture) exportMemory(ep *Endpoint, memory []byte) *Key {
	region, err := f.context.Register(Bytes(memory), RegionConfig{Access: RemoteAll})
	f.requireNoError(err)
	key, err := ep.Import(region.Key())
	f.requireNoError(err)
	return key
}

var railTransfers = map[string]railTransfer{
	"tag": func(f railFixture, from, to *Endpoint, data []byte) func() {
		recv, send := startRecv(to, AnyTag, len(data)), startSend(from, 1, data)
		return func() { f.requireReceived(recv, to, 1, data); f.requireSuccess(send) }
	},
	"put": func(f railFixture, from, to *Endpoint, data []byte) func() {
		var put Request
		target := make([]byte, len(data))
		from.StartPutBatch(&put, []Piece{{Bytes(data), f.exportMemory(from, target), 0}}, nil)
		return func() {
			f.requireSuccess(&put)
			f.requireNoError(to.Err()) // takes the target's lock: the race detector sees no order in shared memory
			f.requireBytes(target, data)
		}
	},
	"get": func(f railFixture, _, to *Endpoint, data []byte) func() {
		var get Request
		target := make([]byte, len(data))
		f.exportMemory(to, data).StartGet(&get, 0, Bytes(target))
		return func() { f.requireSuccess(&get); f.requireBytes(target, data) }
	},
}

func TestLongTransfersUseEveryRail(t *testing.T) {
	runOnRails(t, func(f railFixture) {
		total := 0
		for _, transfer := range railTransfers {
			for i, size := range []int{limitMultiRailBytes - 1, limitMultiRailBytes + 1, 1<<20 + 1} {
				forward, backward := transfer(f, f.ab, f.ba, getPayload(i, size)), transfer(f, f.ba, f.ab, getPayload(i+9, size))
				forward()
				if backward(); size >= limitMultiRailBytes {
					total += size
				}
			}
		}
		f.requireEveryRailUsed(f.ba, total)
		f.requireEveryRailUsed(f.ab, total)
		f.assertContains(f.ba.Explain(), fmt.Sprintf("%d bytes received", testReceivedByRail(f.ba)[2]))
	})
}

// A packer sees its offsets in order, so its messages keep to one rail.
func TestDatatypesOnRails(t *testing.T) {
	runOnRails(t, func(f railFixture) {
		const size = 24 * 11000
		regions, multiRailBytes := newRegionSet(f.fixture), 0
		for i, from := range bufferLayouts {
			to, capacity := bufferLayouts[(i+1)%len(bufferLayouts)], size-i%2*24
			if regions.checkTransfer(messageMethods[i%len(messageMethods)], from, to, size, capacity); from.name != "packed" && to.name != "packed" {
				multiRailBytes += capacity
			}
		}
		f.requireEveryRailUsed(f.ba, multiRailBytes)
	})
}

func TestRailFailsAtEveryStep(t *testing.T) {
	for name, transfer := range railTransfers {
		t.Run(name, func(t *testing.T) {
			runOnRails(t, func(f railFixture) {
				for step, failures := int64(0), 0; ; step++ {
					if !f.singleOwner || f.faulty { // the same steps, at more cost
						step *= 3
					}
					ab, ba := f.dialPair(f.a, f.b)
					f.failAfter[0].Store(step)
					f.failAfter[1].Store(2*step + 1)
					transfer(f, ab, ba, getPayload(int(step), limitMultiRailBytes+1))()
					if getCounter(f.b, "failed_rails") == failures {
						f.requireEqual("a rail had failed before", step > 0, true)
						return
					}
					f.assertContains(ba.Explain(), "failed: ")
					f.failAfter[0].Store(math.MaxInt64)
					f.failAfter[1].Store(math.MaxInt64)
					transfer(f, ba, ab, getPayload(1, limitMultiRailBytes))() // by the rails that are left
					failures = getCounter(f.b, "failed_rails")
				}
			})
		})
	}
}

func TestRailFailsAtTheSender(t *testing.T) {
	runOnRails(t, func(f railFixture) {
		for step := range 8 {
			ab, ba := f.dialPair(f.a, f.b)
			finish := railTransfers["tag"](f, ab, ba, getPayload(step, 1<<20))
			for range step * step {
				f.progress()
			}
			testFailRail(ab, 1+step%2, ErrPeerLost)
			finish()
		}
	})
}

// The cancel record travels on the message lane, so the next message's fragments on other rails can arrive before it.
func TestCancelOnRailsDoesNotAffectOtherMessages(t *testing.T) {
	runOnRails(t, func(f railFixture) {
		const size = limitMultiRailBytes
		checkedSteps := 0
		for _, step := range []int{0, 1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20} {
			ab, ba := f.dialPair(f.a, f.b)
			canceled, unaffected := startRecv(ba, Match{Tag: 1}, size), startRecv(ba, Match{Tag: 2}, size)
			first, second := startSend(ab, 1, getPayload(1, size)), startSend(ab, 2, getPayload(2, size))
			for range step {
				f.progress()
			}
			f.withPeersPolling(f.a, first.Cancel)
			if ab.Err() != nil { // a rail held the buffer for too long
				continue
			}
			checkedSteps++
			f.requireReceived(unaffected, ba, 2, getPayload(2, size))
			f.requireSuccess(second)
			if _, err := f.waitRequest(&canceled.Request); !errors.Is(err, ErrWithdrawn) {
				f.requireReceived(canceled, ba, 1, getPayload(1, size))
			}
		}
		f.requireEqual("some cancel left the endpoint open", checkedSteps > 0, true)
	})
}

func TestEndpointOnRailsFailsMidTransfer(t *testing.T) {
	runOnRails(t, func(f railFixture) {
		for step := range 8 {
			ab, ba := f.dialPair(f.a, f.b)
			f.requireDelivery(ab, ba)
			recv, send := startRecv(ba, AnyTag, 2<<20), startSend(ab, 1, getPayload(1, 2<<20))
			for range step * 2 {
				f.progress()
			}
			f.simulateCrash([]*Endpoint{ab, ba}[step%2])
			f.requireFailure(send, nil, ErrClosed, ErrPeerLost)
			if _, err := f.waitRequest(&recv.Request); err == nil {
				f.requireBytes(recv.data, getPayload(1, 2<<20))
			} else {
				f.requireErrorIs(err, ErrClosed, ErrPeerLost)
			}
		}
	})
}
