package rc

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/topo"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

var origin = verbs.Address{Port: 1, ServiceLevel: 3, TrafficClass: 106}

// roce makes a portInfo from entries such as "2:10.0.0.1/24", a RoCE version and a prefix; "!" marks the socket's.
func roce(table string) *portInfo {
	c := &portInfo{RoCE: true, MTU: uint8(verbs.MTU4096)}
	for i, entry := range strings.Fields(table) {
		entry, routed := strings.CutSuffix(entry, "!")
		prefix := netip.MustParsePrefix(entry[2:])
		c.gids = append(c.gids, gid{prefix.Addr().As16(), uint8(i), entry[0] - '0', uint8(128 - prefix.Addr().BitLen() + prefix.Bits()), routed})
	}
	return c
}

func TestGIDsAreChosenByTypeAndRoute(t *testing.T) {
	for name, c := range map[string]struct {
		a, b     string
		expected [2]uint8
	}{
		"unlike tables":           {"1:fe80::1/64 2:fe80::1/64 1:10.0.0.1/24 2:10.0.0.1/24", "2:10.0.0.2/24 2:fe80::2/64", [2]uint8{3, 0}},
		"the shared subnet":       {"2:10.1.0.1/24! 2:10.2.0.1/24", "2:10.3.0.2/24! 2:10.2.0.2/24", [2]uint8{1, 1}},
		"routed, by the socket":   {"2:10.1.0.1/24 2:10.2.0.1/24!", "2:10.3.0.2/24! 2:10.4.0.2/24", [2]uint8{1, 0}},
		"a peer with only v1":     {"2:10.0.0.1/24 1:10.0.0.1/24", "1:10.0.0.2/24", [2]uint8{1, 0}},
		"a peer with only IPv6":   {"2:fe80::1/64 2:10.0.0.1/24 2:fd00::1/64", "2:fe80::2/64 2:fd00::2/64", [2]uint8{2, 1}},
		"link-local if all else":  {"2:10.0.0.1/24 2:fe80::1/64", "2:fe80::2/64", [2]uint8{1, 0}},
		"a tie, by the initiator": {"2:10.1.0.1/24 2:10.2.0.1/24", "2:10.2.0.2/24 2:10.1.0.2/24", [2]uint8{0, 1}},
	} {
		a, b := roce(c.a), roce(c.b)
		b.MTU = uint8(verbs.MTU256)
		there, err := findRoute(a, b, origin, true)
		back, backErr := findRoute(b, a, origin, false)
		if got := [2]uint8{there.address.SourceGID, back.address.SourceGID}; err != nil || backErr != nil || got != c.expected {
			t.Errorf("%s: got GIDs %v, expected %v; %v, %v", name, got, c.expected, err, backErr)
		}
		if there.address.GID != b.gids[c.expected[1]].Address || back.address.GID != a.gids[c.expected[0]].Address || there.mtu != verbs.MTU256 {
			t.Errorf("%s: the two sides do not aim at each other: %+v, %+v", name, there, back)
		}
		if got := there.address; got.ServiceLevel != origin.ServiceLevel || got.TrafficClass != origin.TrafficClass {
			t.Errorf("%s: the marks were lost: %+v", name, got)
		}
	}
}

func TestInfiniBandRoutes(t *testing.T) {
	newPortInfo := func(address string, needsGID bool) *portInfo {
		return &portInfo{portAttrs{LID: 7, NeedsGID: needsGID}, []gid{{Address: netip.MustParseAddr(address).As16()}}}
	}
	for peer, global := range map[*portInfo]uint8{newPortInfo("fe80::2", false): 0, newPortInfo("fe80::2", true): 1, newPortInfo("fec0::2", false): 1} {
		if r, err := findRoute(newPortInfo("fe80::1", false), peer, origin, true); err != nil || r.address.LID != 7 || r.address.Global != global {
			t.Errorf("to %+v: %+v, %v", peer, r, err)
		}
	}
	for expected, peer := range map[string]*portInfo{"InfiniBand": newPortInfo("fe80::2", false), "10.0.0.2 (RoCE v1, GID 0)": roce("1:10.0.0.2/24")} {
		if _, err := findRoute(roce("2:10.0.0.1/24"), peer, origin, true); !errors.Is(err, status.ErrUnreachable) || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected a mention of %q", err, expected)
		}
	}
}

func TestUnusablePortsReportTheCause(t *testing.T) {
	active := verbs.PortAttr{State: verbs.PortActive, LinkLayer: verbs.LinkEthernet}
	kernel := []topo.Device{{Name: "mlx5_0:1"}}
	for expected, err := range map[string]error{
		"subnet manager":     (&portState{attr: verbs.PortAttr{State: verbs.PortInit}}).checkUsable(nil),
		"is down":            (&portState{attr: verbs.PortAttr{State: 1}}).checkUsable(nil),
		"an IP address":      (&portState{attr: active}).checkUsable(nil),
		"no GID at index 3":  (&portState{active, []verbs.GIDEntry{{Index: 1}}}).checkUsable(new(3)),
		"no RDMA device":     explainNoDevice(nil, status.ErrUnsupported),
		"install libibverbs": explainNoDevice(kernel, status.ErrUnsupported),
		"has mlx5_0:1":       explainNoDevice(kernel, nil),
	} {
		if why, ok := errors.AsType[*uct.UnusableError](err); !ok || !strings.Contains(why.Error(), expected) {
			t.Errorf("got %v, expected a mention of %q", err, expected)
		}
	}
}

func TestTriesFitTheKeepaliveTime(t *testing.T) {
	got := []uint8{timeoutFor(0), timeoutFor(time.Second), timeoutFor(uct.DefaultKeepalive), timeoutFor(time.Hour)}
	if diff := cmp.Diff([]uint8{14, 15, 17, 20}, got); diff != "" {
		t.Error(diff)
	}
}

func FuzzHandshakeMessages(f *testing.F) {
	f.Add(roce("2:10.0.0.1/24 1:fe80::1/64").encode())
	f.Add(pack(nil, queueInfo{Window: 2}))
	f.Fuzz(func(t *testing.T, b []byte) {
		if c, err := decodeQueueInfo(b); err == nil && !cmp.Equal(pack(nil, c), b) {
			t.Errorf("%x decodes as %+v", b, c)
		}
		if c, err := decodePortInfo(b); err == nil {
			_, there := findRoute(c, roce("2:10.0.0.2/24"), origin, true)
			if _, back := findRoute(roce("2:10.0.0.2/24"), c, origin, false); (there == nil) != (back == nil) {
				t.Errorf("one side has a route and the other not: %v, %v", there, back)
			}
		}
	})
}

func FuzzKey(f *testing.F) {
	f.Add((&key{1, Target{2, 3}, 4, uct.RemoteRead}).append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		if k, err := parseKey(b); err == nil && !cmp.Equal(k.append(nil), b) {
			t.Errorf("%x parses as %+v", b, k)
		}
	})
}
