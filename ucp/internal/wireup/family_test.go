package wireup

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
)

// withAdapterFamily makes each transport that is named "driver/device" one of a family.
// The driver "direct" costs less than "verbs", and both less than tcp.
func withAdapterFamily(s *setup) {
	s.MaxRails = 2
	s.FallbackDevices = func() []uct.Device { return []uct.Device{{Name: "lo", Addresses: []netip.Addr{localhost}}} }
	for i := range s.Transports {
		t := &s.Transports[i]
		if driver, device, found := strings.Cut(t.Name, "/"); found {
			t.Attr.Family, t.Devices = "rc", []uct.Device{{Name: device}}
			t.Attr.Caps, t.Attr.Registers = t.Attr.Caps|uct.CapGet, []memory.Type{memory.Host}
			t.Attr.Message = uct.Cost{Latency: map[string]float64{"direct": 1, "verbs": 2}[driver], PerByte: 100}
		}
	}
}

type failingInterface struct{ uct.Interface }

func (failingInterface) Connect(context.Context, *uct.Channel) (uct.Endpoint, error) {
	return nil, errors.New("the wrong bytes arrived")
}

func withFailingSelfTest(names ...string) option {
	return func(s *setup) {
		for i := range s.Transports {
			if t := &s.Transports[i]; slices.Contains(names, t.Name) {
				t.Interface = failingInterface{t.Interface}
			}
		}
	}
}

func TestFamily(t *testing.T) {
	const both, four = "tcp verbs/a=tcp direct/a=tcp", "direct/a=tcp direct/b=tcp verbs/a=tcp verbs/b=tcp"
	for name, c := range map[string]struct {
		one, other           string
		broken               []string // of one
		lanes, otherLanes    string   // then the rails
		rejected, withReason string   // on one
	}{
		"the best driver alone":       {both, both, nil, "direct/a", "direct/a", "verbs/a", "direct/a on a costs no more"},
		"unlike drivers":              {both, "verbs/x=tcp", nil, "direct/a", "verbs/x", "tcp", "does not have it"},
		"the next driver":             {both, both, []string{"direct/a"}, "verbs/a", "verbs/a", "direct/a", "wrong bytes"},
		"the next, with one to match": {both, "verbs/x=tcp", []string{"direct/a"}, "verbs/a", "verbs/x", "direct/a", "wrong bytes"},
		"then tcp":                    {both, both, []string{"direct/a", "verbs/a"}, "tcp", "tcp", "verbs/a", "wrong bytes"},
		"a rail for each device":      {four, four, nil, "direct/a direct/b", "direct/a direct/b", "verbs/b", "direct/b on b"},
		"a rail by the next driver":   {four, four, []string{"direct/b"}, "direct/a verbs/b", "direct/a verbs/b", "direct/b", "no rail on b"},
		"fewer devices on the peer":   {four, "verbs/x=tcp", nil, "direct/a", "verbs/x", "direct/b", "fewer domains"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, dials := range []bool{true, false} {
				one, other := newWorker(t, c.one, withAdapterFamily, withFailingSelfTest(c.broken...)), newWorker(t, c.other, withAdapterFamily)
				from, to := one, other
				if !dials {
					from, to = other, one
				}
				address, err := to.Address()
				must(t, err)
				_, err = from.Connect(t.Context(), address)
				must(t, err)
				link := one.awaitLinks(1)
				assertEqual(t, "lanes and rails", c.lanes, laneAndRailNames(link))
				assertEqual(t, "the peer's", c.otherLanes, laneAndRailNames(other.awaitLinks(1)))
				if !slices.ContainsFunc(link.Rejected, func(r Rejection) bool { return r.Transport == c.rejected && strings.Contains(r.Reason, c.withReason) }) {
					t.Errorf("%s was not rejected for %q: %v", c.rejected, c.withReason, link.Rejected)
				}
			}
		})
	}
}

func laneAndRailNames(link *Link) string {
	var names []string
	for _, lane := range slices.Concat(link.Lanes, link.Rails) {
		names = append(names, lane.Transport.Name)
	}
	return strings.Join(names, " ")
}
