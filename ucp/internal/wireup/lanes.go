package wireup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// traits is what the choice of lanes needs to know of a transport.
type traits uint8

const (
	carriesMessages traits = 1 << iota
	readsMemory            // can get from registered memory
	reachesNetwork
	hasMultipleDevices // has more than one non-loopback device
	encrypts           // sends only through the channel's TLS session
)

func traitsOf(t *Transport) (has traits) {
	if t.Attr.Caps.Has(uct.CapMessages) {
		has |= carriesMessages
	}
	if t.Attr.Caps.Has(uct.CapGet) && len(t.Attr.Registers) > 0 {
		has |= readsMemory
	}
	if t.Attr.Caps.Has(uct.CapEncrypts) {
		has |= encrypts
	}
	if t.Attr.Reach == uct.Network {
		has |= reachesNetwork
		if len(railDevices(t)) > 1 {
			has |= hasMultipleDevices
		}
	}
	return has
}

// One lane carries messages of every size, so transports are ranked at a medium size.
const typicalMessage = 4096

func messageCost(t *Transport) float64 {
	if traitsOf(t)&carriesMessages == 0 {
		return math.Inf(1)
	}
	cost := t.Attr.Message
	if t.Attr.Reach == uct.Network { // a socket does not know its link's rate, so the rates cannot be compared
		return cost.Latency + cost.Overhead
	}
	return cost.Latency + cost.Overhead + typicalMessage*cost.PerByte
}

func compareCost(a, b *Transport) int {
	return cmp.Or(cmp.Compare(messageCost(a), messageCost(b)), cmp.Compare(a.Attr.Transfer.PerByte, b.Attr.Transfer.PerByte))
}

// sortByCost returns the transports that keep picks, the cheapest first.
func sortByCost(transports []Transport, keep func(uct.Reach) bool) (kept []*Transport) {
	for i := range transports {
		if keep(transports[i].Attr.Reach) {
			kept = append(kept, &transports[i])
		}
	}
	slices.SortStableFunc(kept, compareCost)
	return kept[:min(len(kept), maxTransports)]
}

// peerTransports returns the transports that can reach another worker.
func peerTransports(transports []Transport) []*Transport {
	return sortByCost(transports, func(r uct.Reach) bool { return r != uct.Process })
}

// A candidate is a transport that both sides have.
type candidate struct {
	transport   *Transport
	traits      traits // those that it has on both sides
	deviceGroup int    // candidates of one group are different drivers for the same two devices
	tried       bool
	err         error // why it is no lane, if it was tried
}

// inProcessCandidates returns the candidates for a link to oneself, which has one lane.
func (s *nodeState) inProcessCandidates() (candidates []candidate) {
	for _, t := range sortByCost(s.transports, func(r uct.Reach) bool { return r == uct.Process }) {
		candidates = append(candidates, candidate{transport: t, traits: traitsOf(t) & carriesMessages})
	}
	return candidates
}

// A laneSelector tries candidates in lockstep with the peer. Every branch in it depends only on what
// both sides know.
type laneSelector struct {
	channel    *uct.Channel // nil for a link to oneself
	candidates []candidate
	remote     bool // the peer is known not to be on this host
	railLimit  int  // of the message lane and the rails together

	first        *candidate // that of the message lane
	lanes, rails []Lane
}

// connect makes the first message lane that works, then rails of its family's
// other domains, then every lane that reads memory. Its error is the channel's;
// finding no lane is not one.
func (l *laneSelector) connect(ctx context.Context) error {
	for i := 0; i < len(l.candidates) && l.first == nil; i++ {
		if err := l.try(ctx, &l.candidates[i], carriesMessages, &l.lanes); err != nil {
			return err
		}
		if len(l.lanes) > 0 {
			l.first = &l.candidates[i]
		}
	}
	if l.first == nil {
		return nil
	}
	for i := range l.candidates {
		if err := l.tryAsRail(ctx, &l.candidates[i]); err != nil {
			return err
		}
	}
	for i := range l.candidates {
		if err := l.try(ctx, &l.candidates[i], readsMemory, &l.lanes); err != nil {
			return err
		}
	}
	return nil
}

// atRailLimit reports whether the link may have no more rails.
func (l *laneSelector) atRailLimit() bool { return 1+len(l.rails) >= l.railLimit }

// tryAsRail tries a further domain of the message lane's transport. One beyond the rail limit does not
// become a lane that reads memory either.
func (l *laneSelector) tryAsRail(ctx context.Context, c *candidate) error {
	if c.tried || c.traits&carriesMessages == 0 || c.transport.Family() != l.first.transport.Family() {
		return nil
	}
	if l.findSelected(c, carriesMessages) != nil {
		return l.try(ctx, c, carriesMessages, &l.rails) // which only notes the reason
	}
	if l.atRailLimit() {
		c.tried = true
		c.err = errRailLimit
	} else if err := l.try(ctx, c, carriesMessages, &l.rails); err != nil {
		return err
	}
	if c.err != nil {
		c.err = railError(l.deviceOf(c.transport), c.err)
	}
	return nil
}

// deviceOf names the device that a lane made over the channel uses, if that can be told.
func (l *laneSelector) deviceOf(t *Transport) string {
	var source netip.Addr
	if l.channel != nil {
		source = localIP(l.channel.Conn())
	}
	// A transport that opens sockets uses no device when its socket is a Unix one.
	if len(t.Devices) > 0 && t.Attr.Family != "" || len(t.Devices) == 1 && (source.IsValid() || len(t.Devices[0].Addresses) == 0) {
		return t.Devices[0].Name
	}
	for _, device := range t.Devices {
		if device.Unusable == nil && slices.Contains(device.Addresses, source) {
			return device.Name
		}
	}
	return ""
}

// try adds c to made if it has the trait, is untried and works.
func (l *laneSelector) try(ctx context.Context, c *candidate, need traits, made *[]Lane) error {
	if c.tried || c.traits&need == 0 {
		return nil
	}
	selected := l.findSelected(c, need)
	c.tried = true
	if selected != nil {
		c.err = fmt.Errorf("%s on %s costs no more", selected.transport.Name, l.deviceOf(selected.transport))
		return nil
	}
	if l.remote && c.traits&reachesNetwork == 0 {
		c.err = uct.ErrNotLocal
		return nil
	}
	endpoint, err := uct.Connect(ctx, c.transport.Interface, l.channel)
	switch {
	case err == nil:
		*made = append(*made, Lane{c.transport, endpoint, l.deviceOf(c.transport)})
	case l.channel != nil && l.channel.Err() != nil:
		return fmt.Errorf("%w: connecting %s: %w", status.ErrUnreachable, c.transport.Name, l.channel.Err())
	default:
		c.err = err
		l.remote = l.remote || errors.Is(err, uct.ErrNotLocal)
	}
	return nil
}

// hitResourceLimit reports whether a transport failed because of a local resource limit.
func (l *laneSelector) hitResourceLimit() bool {
	return slices.ContainsFunc(l.candidates, func(c candidate) bool { return errors.Is(c.err, status.ErrLimit) })
}
