package simulation

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/shm"
	"github.com/gocx-project/gocx/uct/ucttest"
)

// A transportKind is the lanes between a simulation's nodes.
type transportKind string

const (
	simRDMA      transportKind = "simulated messages and remote memory"
	simSocket    transportKind = "simulated messages"
	simMultiRail transportKind = "simulated messages on three rails"
	sameHost     transportKind = "shm and cma"
)

// multiRailSize is the least that goes over several rails.
const multiRailSize = 256 << 10

func (n *node) newTransports() (components []uct.Component, list string) {
	simulated := n.network.Components()
	messages := &tracedTransport{Component: simulated[0], node: n, domains: 1}
	switch n.transport {
	case simRDMA:
		return []uct.Component{messages, simulated[1]}, "traced,sim_rma"
	case sameHost:
		messages.Component = shm.Component{}
		return []uct.Component{messages}, "traced,cma"
	case simMultiRail:
		messages.domains = 3
	case simSocket:
	}
	return []uct.Component{messages}, "traced"
}

// tracedTransport is a transport whose endpoints are lanes. Each further domain becomes a rail.
type tracedTransport struct {
	uct.Component
	node    *node
	domains int
	entry   *poll.Entry // of the node's blockingCall
}

type tracedDomain struct {
	uct.Domain
	*tracedTransport
}

type tracedInterface struct {
	uct.Interface
	*tracedTransport
}

func (*tracedTransport) Name() string { return "traced" }

func (t *tracedTransport) Open(config uct.Config) (domains []uct.Domain, err error) {
	for range t.domains {
		opened, err := t.Component.Open(config)
		if err != nil {
			return nil, err
		}
		domains = append(domains, tracedDomain{opened[0], t})
	}
	return domains, nil
}

// Devices has an address, or each worker would ask the kernel for one.
func (tracedDomain) Devices() []uct.Device {
	return []uct.Device{{Name: "sim0", Addresses: []netip.Addr{netip.IPv6Loopback()}}}
}

func (d tracedDomain) Open(loop *uct.Loop) (_ uct.Interface, err error) {
	if d.entry == nil {
		if d.entry, err = loop.Add(&d.node.blockingCall, poll.Options{FD: -1}); err != nil {
			return nil, err
		}
	}
	inner, err := d.Domain.Open(loop)
	return &tracedInterface{inner, d.tracedTransport}, err
}

func (i *tracedInterface) Connect(ctx context.Context, channel *uct.Channel) (uct.Endpoint, error) {
	inner, err := i.Interface.Connect(ctx, channel)
	if err != nil {
		return nil, err
	}
	l := &lane{Endpoint: inner}
	i.node.lanes = append(i.node.lanes, l)
	return l, nil
}

func (i *tracedInterface) Close() error {
	i.entry.Remove()
	return i.Interface.Close()
}

// A lane sees each record just before its endpoint does, and can fail or drop all records.
type lane struct {
	uct.Endpoint
	uct.Receiver
	side                 *side
	dropsRecords, closed bool
	// What the peer has spent of its credit, and this side has not given back.
	bytes, rtsCount int
}

func (l *lane) Start(receiver uct.Receiver) error {
	l.Receiver = receiver
	return l.Endpoint.Start(l)
}

func (l *lane) Close() error {
	l.closed = true
	return l.Endpoint.Close()
}

func (l *lane) Receive(kind uint8, header uint64, payload []byte) bool {
	if l.dropsRecords || l.closed {
		return true
	}
	l.side.recordEvent("record: side, kind, length", l.side.id, int(kind), len(payload))
	switch kind {
	case wire.Eager:
		l.bytes += len(payload) + wire.EagerOverhead
	case wire.EagerFirst, wire.RTS:
		var message wire.MessageHeader
		if must(message.Parse(payload)); message.Class == wire.ClassTag && message.ID == 0 {
			l.bytes += message.Length + wire.EagerOverhead
		} else if message.Class == wire.ClassTag {
			l.rtsCount++
		}
	case wire.Credit:
		numbers, err := wire.ParseControl(payload)
		must(err)
		back := l.side.peer.rails[0]
		back.bytes, back.rtsCount = back.bytes-int(header), back.rtsCount-int(numbers.First)
	}
	if l.bytes > l.side.config.EagerCredit || l.rtsCount > wire.RTSWindow {
		failf("side %d was sent %d bytes and %d RTS records, which is past the credit", l.side.id, l.bytes, l.rtsCount)
	}
	return l.Receiver.Receive(kind, header, payload)
}

func (l *lane) Place(kind uint8, header uint64, size int) []byte {
	if l.dropsRecords || l.closed {
		return nil
	}
	return l.Receiver.Place(kind, header, size)
}

func (l *lane) Fail(err error) {
	if !l.closed {
		l.closed = true
		l.Receiver.Fail(err)
	}
}

// injectFailure fails the lane at its worker's next poll. That closes it, which is all that a peer sees of a crash.
func (l *lane) injectFailure() {
	if l.Receiver == nil { // a worker starts its endpoints at its first poll
		l.side.worker.Progress()
	}
	l.side.tasks = append(l.side.tasks, func() { l.Fail(fmt.Errorf("%w: injected failure", ucp.ErrPeerLost)) })
}

// checkCreditReturned allows for the pending credit below the threshold of a credit record.
func (l *lane) checkCreditReturned() {
	if l.bytes >= l.side.config.EagerCredit/4 || l.rtsCount >= wire.RTSWindow/4 {
		failf("side %d keeps credit for %d bytes and %d RTS records", l.side.id, l.bytes, l.rtsCount)
	}
}

func (sim *simulation) checkNetwork(allowed ucttest.Live) {
	if live := sim.network.Live(); live.Endpoints > allowed.Endpoints || live.Keys > allowed.Keys || live.Regions > allowed.Regions {
		failf("leaked on the network: %+v; at most %+v may remain", live, allowed)
	}
}
