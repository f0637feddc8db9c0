package ucp

import (
	"context"
	"errors"
	"testing"

	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/shm"
	"github.com/gocx-project/gocx/uct/ucttest"
)

// A combinedComponent has messages and gets in one lane, as an RDMA transport does: shm's messages and a simulated network's gets.
type combinedComponent struct{ uct.Component }

type combinedDomain struct {
	uct.Domain
	messages uct.Domain
}

type combinedInterface struct{ messages, rma uct.Interface }

type combinedEndpoint struct {
	uct.Endpoint
	rma uct.Endpoint
}

// A discardingReceiver leaves it to the message half of a combinedEndpoint to report a failure.
type discardingReceiver struct{ uct.Receiver }

func (discardingReceiver) Fail(error) {}

func (c combinedComponent) Open(config uct.Config) ([]uct.Domain, error) {
	rma, rmaErr := c.Component.Open(config)
	messages, err := shm.Component{}.Open(config)
	if err = errors.Join(rmaErr, err); err != nil {
		return nil, err
	}
	return []uct.Domain{combinedDomain{rma[0], messages[0]}}, nil
}

func (d combinedDomain) Attr() uct.Attr {
	attr, messages := d.Domain.Attr(), d.messages.Attr()
	attr.Caps |= uct.CapMessages | uct.CapCopiesSends
	attr.Caps &^= uct.CapPut // so that a put goes by messages
	attr.Reach, attr.Message = messages.Reach, messages.Message
	attr.MaxShort, attr.MaxBuffered, attr.MaxZeroCopy = messages.MaxShort, messages.MaxBuffered, messages.MaxZeroCopy
	return attr
}

func (d combinedDomain) Open(loop *uct.Loop) (uct.Interface, error) {
	rma, rmaErr := d.Domain.Open(loop)
	messages, err := d.messages.Open(loop)
	return combinedInterface{messages, rma}, errors.Join(rmaErr, err)
}

func (d combinedDomain) Close() error { return errors.Join(d.Domain.Close(), d.messages.Close()) }

func (i combinedInterface) Connect(ctx context.Context, channel *uct.Channel) (uct.Endpoint, error) {
	rma, err := i.rma.Connect(ctx, channel)
	if err != nil {
		return nil, err
	}
	messages, err := i.messages.Connect(ctx, channel)
	if err != nil {
		return nil, errors.Join(err, rma.Close())
	}
	return combinedEndpoint{messages, rma}, nil
}

func (i combinedInterface) Close() error { return errors.Join(i.messages.Close(), i.rma.Close()) }

func (e combinedEndpoint) Start(receiver uct.Receiver) error {
	return errors.Join(e.Endpoint.Start(receiver), e.rma.Start(discardingReceiver{receiver}))
}

func (e combinedEndpoint) Import(key []byte) (uct.Remote, error) { return e.rma.Import(key) }

func (e combinedEndpoint) Close() error { return errors.Join(e.rma.Close(), e.Endpoint.Close()) }

// runOnGetRails runs a check on three rails that can all get, with a network that is often full.
func runOnGetRails(t *testing.T, check func(railFixture)) {
	network := ucttest.NewNetwork(ucttest.NetworkConfig{Seed: 1, FullRate: 0.2})
	t.Cleanup(func() {
		(&fixture{T: t}).requireEqual("resources leaked on the network", network.Live(), ucttest.Live{})
	})
	component := &multiRailComponent{Component: combinedComponent{network.Components()[1]}}
	transport := transportConfig{transportList: component.Name(), listenAddress: overShm.listenAddress, lanes: []string{component.Name()}}
	configure := func(c *Config) { c.Components = []uct.Component{component} }
	f := newFixture(t, setup{transport: transport, protocol: forceRendezvousGet, singleOwner: true, configure: configure})
	check(railFixture{fixture: f, multiRailComponent: component})
}

// requireEmptyWindows fails if an earlier transfer has left a chunk in some rail's window.
func (f railFixture) requireEmptyWindows(ep *Endpoint) {
	f.Helper()
	f.requireEqual("outstanding chunks", testOutstandingChunks(ep), 0)
}

func TestGetsAndRTRsShareTheRails(t *testing.T) {
	runOnGetRails(t, func(f railFixture) {
		const size = 1<<20 + 1
		// A tagged message moves by gets, and a put by RTRs.
		finishes := []func(){
			railTransfers["tag"](f, f.ab, f.ba, getPayload(0, size)),
			railTransfers["put"](f, f.ab, f.ba, getPayload(1, size)),
			railTransfers["tag"](f, f.ab, f.ba, getPayload(2, size)),
		}
		for _, finish := range finishes {
			finish()
		}
		f.requireEqual("rendezvous by get", getCounter(f.b, "direct_reads"), 2)
		f.requireEveryRailUsed(f.ba, 3*size)
		f.requireEmptyWindows(f.ba)
	})
}

func TestRailFailsAtEveryStepOfAGet(t *testing.T) {
	runOnGetRails(t, func(f railFixture) {
		const steps = 48
		for step := range steps {
			ab, ba := f.dialPair(f.a, f.b)
			finish := railTransfers["tag"](f, ab, ba, getPayload(step, 1<<20))
			for range step {
				f.progress()
			}
			testFailRail([]*Endpoint{ba, ab}[step%2], 1+step/2%2, ErrPeerLost)
			finish()
			f.requireEmptyWindows(ba)
			f.requireNoError(errors.Join(ab.Close(), ba.Close()))
		}
		if byGet := getCounter(f.b, "direct_reads"); byGet == 0 || byGet == steps {
			f.Fatalf("%d of %d messages ended by get; expected some, and the others by RTR", byGet, steps)
		}
	})
}

func TestCancelAtEveryStepOfAGetOnRails(t *testing.T) {
	runOnGetRails(t, func(f railFixture) {
		withdrawnCount := 0
		for step := range 48 {
			data := getPayload(step, 1<<20)
			recv, send := startRecv(f.ba, AnyTag, len(data)), startSend(f.ab, 1, data)
			for range step {
				f.progress()
			}
			send.Cancel()
			if _, err := f.waitRequest(&recv.Request); err != nil {
				f.requireErrorIs(err, ErrWithdrawn)
				withdrawnCount++
			} else {
				f.requireBytes(recv.data, data)
			}
			f.requireEmptyWindows(f.ba)
		}
		f.requireEqual("a cancel came before the last get", withdrawnCount > 0, true)
		railTransfers["tag"](f, f.ab, f.ba, getPayload(0, 1<<20))()
	})
}

func TestGetOnRailsIsNotStarvedByLaterRTRs(t *testing.T) {
	runOnGetRails(t, func(f railFixture) {
		const size, putCount = 1 << 20, 64
		data := getPayload(0, size)
		key := f.exportMemory(f.ab, make([]byte, size))
		puts := []*Request{startPut(key, 0, data)}
		recv, send := startRecv(f.ba, AnyTag, size), startSend(f.ab, 1, data)
		for range putCount {
			puts = append(puts, startPut(key, 0, data))
		}
		f.requireReceived(recv, f.ba, 1, data)
		f.requireEqual("half of the later puts had completed before the message", puts[putCount/2].Done(), false)
		f.requireSuccess(append(puts, send)...)
	})
}
