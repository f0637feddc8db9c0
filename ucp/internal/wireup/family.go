package wireup

import (
	"cmp"
	"slices"
)

// Family returns what the transports that t connects to have in common: for most, their name.
func (t *Transport) Family() string { return cmp.Or(t.Attr.Family, t.Name) }

// A transportInfo describes a transport in a hello.
type transportInfo struct {
	name   string
	traits traits
	// Both are empty unless the transport belongs to a family.
	family, device string
}

func transportInfoOf(t *Transport) transportInfo {
	o := transportInfo{name: t.Name, traits: traitsOf(t), family: t.Attr.Family}
	if o.family != "" && len(t.Devices) > 0 {
		o.device = t.Devices[0].Name
	}
	return o
}

func (o transportInfo) familyName() string { return cmp.Or(o.family, o.name) }

// A deviceGroup is the indexes of one side's transports for one device, the cheapest first. At most
// one becomes a lane.
type deviceGroup []int

func groupByDevice(transportInfos []transportInfo) (groups []deviceGroup) {
	for i, o := range transportInfos {
		at := slices.IndexFunc(groups, func(u deviceGroup) bool {
			return o.family != "" && transportInfos[u[0]].family == o.family && transportInfos[u[0]].device == o.device
		})
		if at < 0 {
			at, groups = len(groups), append(groups, nil)
		}
		groups[at] = append(groups[at], i)
	}
	return groups
}

// commonCandidates pairs the two sides' device groups in the dialer's order, and within a pair their
// cheapest transports, then the next cheapest. Both sides compute the same list from the same two
// hellos, which keeps them in lockstep.
func (s *nodeState) commonCandidates(peer *hello, as role) (candidates []candidate) {
	dialerInfos, acceptorInfos := s.self.transportInfos, peer.transportInfos
	if as == roleAcceptor {
		dialerInfos, acceptorInfos = acceptorInfos, dialerInfos
	}
	unmatched := groupByDevice(acceptorInfos)
	for number, dialerGroup := range groupByDevice(dialerInfos) {
		at := slices.IndexFunc(unmatched, func(u deviceGroup) bool {
			return acceptorInfos[u[0]].familyName() == dialerInfos[dialerGroup[0]].familyName()
		})
		if at < 0 {
			continue
		}
		acceptorGroup := unmatched[at]
		unmatched = slices.Delete(unmatched, at, at+1)
		for try := range max(len(dialerGroup), len(acceptorGroup)) {
			i, j := dialerGroup[min(try, len(dialerGroup)-1)], acceptorGroup[min(try, len(acceptorGroup)-1)]
			localIndex := i
			if as == roleAcceptor {
				localIndex = j
			}
			candidates = append(candidates, candidate{transport: s.advertised[localIndex], traits: dialerInfos[i].traits & acceptorInfos[j].traits, deviceGroup: number})
		}
	}
	return candidates
}

// findSelected returns the candidate that has become a lane instead of c, or nil. A lane that only
// reads memory needs no second device of its family either.
func (l *laneSelector) findSelected(c *candidate, need traits) *candidate {
	for i := range l.candidates {
		other := &l.candidates[i]
		sameFamily := c.transport.Attr.Family != "" && other.transport.Attr.Family == c.transport.Attr.Family
		if other.tried && other.err == nil && sameFamily && (other.deviceGroup == c.deviceGroup || need == readsMemory) {
			return other
		}
	}
	return nil
}
