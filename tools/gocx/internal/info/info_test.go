package info

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucs/topo"
	"github.com/gocx-project/gocx/uct"
)

// These tests cover hardware that the machine need not have. The rest run through the binary, in tools/gocx.

type brokenComponent struct{ err error }

func (brokenComponent) Name() string { return "nic" }

func (c brokenComponent) Open(uct.Config) ([]uct.Domain, error) {
	if c.err != nil {
		return nil, c.err
	}
	return []uct.Domain{brokenDomain{}}, nil
}

type brokenDomain struct{ uct.Domain }

func (brokenDomain) Attr() uct.Attr { return uct.Attr{Reach: uct.Network} }
func (brokenDomain) Close() error   { return nil }
func (brokenDomain) Devices() []uct.Device {
	return []uct.Device{{Name: "nic\n0", Unusable: &uct.UnusableError{Cause: errors.New("no link"), Remedy: "plug it in"}}}
}

func TestUnusableGivesCauseAndRemedy(t *testing.T) {
	var p page
	for _, err := range []error{&uct.UnusableError{Cause: errors.New("no driver"), Remedy: "load it"}, errors.New("odd"), nil} {
		probeTransport(brokenComponent{err: err}, nil).print(&p)
	}
	const expected = `#
# < transport nic is unusable >
#                cause: no driver
#               remedy: load it
#
# < transport nic is unusable >
#                cause: odd
#
# Memory domain: nic
#     Component: nic
#
# < nic device nic\n0 is unusable >
#                cause: no link
#               remedy: plug it in
`
	if diff := cmp.Diff(expected, p.String()); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}

func TestEveryCapabilityIsShown(t *testing.T) {
	shown := func(caps uct.Caps) string {
		var p page
		domain{caps: caps}.printDevice(&p, "nic", device{})
		return p.String()
	}
	for caps := uct.CapMessages; caps <= uct.CapSettle; caps <<= 1 {
		if named := describeDomain(capableDomain{caps: caps}, nil).Capabilities; len(named) != 1 || shown(caps) == shown(0) {
			t.Errorf("capability %#x has the names %q, and prints:\n%s", caps, named, shown(caps))
		}
	}
}

type capableDomain struct {
	brokenDomain
	caps uct.Caps
}

func (d capableDomain) Attr() uct.Attr { return uct.Attr{Caps: d.caps} }

func TestTopologyTables(t *testing.T) {
	var p page
	newTopology(nil, []topo.Device{
		{Name: "eth0", Node: 0, PCIPath: []string{"pci0000:00", "0000:00:01.0"}},
		{Name: "lo", Node: topo.UnknownNode},
		{Name: "mlx5_0:1", Node: 1, PCIPath: []string{"pci0000:80", "0000:80:01.0"}},
	}).print(&p)
	const expected = `#
# NUMA nodes
#
#   none
#
# Devices
#
#   device    node  PCI path
#   eth0      0     pci0000:00/0000:00:01.0
#   lo        -     -
#   mlx5_0:1  1     pci0000:80/0000:80:01.0
#
# Distances between PCI devices
#
#             eth0    mlx5_0:1
#   eth0      same    system
#   mlx5_0:1  system  same
`
	if diff := cmp.Diff(expected, p.String()); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}
