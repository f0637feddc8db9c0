package wireup

import (
	"slices"
	"strings"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// listRejections says why each transport that either side knows of is not a lane.
// The peer is nil for a link to oneself.
func (s *nodeState) listRejections(selector *laneSelector, peer *hello) (rejected []Rejection) {
	explained := map[string]bool{}
	add := func(name, reason string) {
		explained[name] = true
		if reason != "" {
			rejected = append(rejected, Rejection{status.Printable(name), status.Printable(reason)})
		}
	}
	for i := range s.transports {
		add(s.transports[i].Name, selector.rejectionReason(&s.transports[i], peer))
	}
	for _, r := range s.self.unavailable {
		add(r.Transport, r.Reason)
	}
	if peer == nil {
		return rejected
	}
	for _, o := range peer.transportInfos {
		if !explained[o.name] && !slices.ContainsFunc(selector.lanes, func(l Lane) bool { return l.Transport.Family() == o.familyName() }) {
			add(o.name, "only the peer has it")
		}
	}
	for _, r := range peer.unavailable {
		if !explained[r.Transport] {
			add(r.Transport, peer.unavailableReason(r.Transport))
		}
	}
	return rejected
}

// rejectionReason returns the empty string for a transport that is a lane.
func (l *laneSelector) rejectionReason(t *Transport, peer *hello) string {
	i := slices.IndexFunc(l.candidates, func(c candidate) bool { return c.transport == t })
	// It may have been paired with each of the peer's drivers for a device.
	if slices.ContainsFunc(l.candidates, func(c candidate) bool { return c.transport == t && c.tried && c.err == nil }) {
		return ""
	}
	switch {
	case i >= 0:
	case peer == nil:
		return "it does not connect a worker to itself"
	case t.Attr.Reach == uct.Process:
		return "it connects a worker only to itself"
	case slices.ContainsFunc(peer.transportInfos, func(o transportInfo) bool { return o.familyName() == t.Family() }):
		return railError(l.deviceOf(t), errFewerDomains).Error()
	default:
		return peer.unavailableReason(t.Name)
	}
	switch c := l.candidates[i]; {
	case c.err != nil:
		return c.err.Error()
	case len(l.lanes) == 0:
		return "it carries no messages"
	case c.traits&carriesMessages != 0:
		return l.lanes[0].Transport.Name + " costs less"
	}
	return "it neither carries messages nor reads host memory"
}

func (h *hello) unavailableReason(transport string) string {
	if i := slices.IndexFunc(h.unavailable, func(r Rejection) bool { return r.Transport == transport }); i >= 0 {
		return "on the peer: " + h.unavailable[i].Reason
	}
	return "the peer does not have it"
}

// A noLaneError says that no transport can carry messages to the peer.
type noLaneError struct {
	rejected []Rejection
	limit    bool // a transport failed because of a local resource limit
}

func (e *noLaneError) Error() string {
	reasons := []string{status.ErrUnreachable.Error() + ": no transport carries messages to it"}
	for _, r := range e.rejected {
		reasons = append(reasons, r.Transport+": "+r.Reason)
	}
	return strings.Join(reasons, "; ")
}

func (e *noLaneError) Is(kind error) bool {
	return kind == status.ErrUnreachable || e.limit && kind == status.ErrLimit
}
