package topo_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucs/topo"
)

// twoSockets lays out a sysfs as the kernel does.
func twoSockets(t *testing.T) topo.Sysfs {
	root := t.TempDir()
	const adapter = "pci0000:00/0000:00:01.0/0000:01:00.0"
	const virtio = "pci0000:80/0000:80:02.0"
	for path, text := range map[string]string{
		"pci0000:00/0000:00:01.0/numa_node":          "7",
		adapter + "/numa_node":                       "0",
		adapter + "/net/ib0/ifindex":                 "2",
		adapter + "/infiniband/mlx5_0/ports/1/state": "4: ACTIVE",
		virtio + "/numa_node":                        "10",
		virtio + "/virtio1/net/eth0/ifindex":         "3",
		"virtual/net/lo/ifindex":                     "1",
		"system/node/node10/cpulist":                 "8-15",
		"system/node/node10/distance":                "21 10",
		"system/node/node2/cpulist":                  "0-7",
		"system/node/node2/distance":                 "10 21",
		"../class/net/bonding_masters":               "",
	} {
		path = filepath.Join(root, "devices", path)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text+"\n"), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	for entry, parent := range map[string]string{"net/ib0": adapter, "infiniband/mlx5_0": adapter, "net/eth0": virtio + "/virtio1", "net/lo": "virtual"} {
		link := filepath.Join(root, "class", entry)
		if err := errors.Join(os.MkdirAll(filepath.Dir(link), 0o755), os.Symlink(filepath.Join("../../devices", parent, entry), link)); err != nil {
			t.Fatal(err)
		}
	}
	return topo.Sysfs(root)
}

func TestDevices(t *testing.T) {
	adapter := []string{"pci0000:00", "0000:00:01.0", "0000:01:00.0"}
	expected := []topo.Device{
		{Name: "eth0", Node: 10, PCIPath: []string{"pci0000:80", "0000:80:02.0"}},
		{Name: "ib0", Node: 0, PCIPath: adapter},
		{Name: "lo", Node: topo.UnknownNode},
		{Name: "mlx5_0:1", RDMA: true, Node: 0, PCIPath: adapter},
	}
	if diff := cmp.Diff(expected, twoSockets(t).Devices()); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}

func TestNodes(t *testing.T) {
	expected := []topo.Node{{ID: 2, CPUs: "0-7", Distances: []int{10, 21}}, {ID: 10, CPUs: "8-15", Distances: []int{21, 10}}}
	if diff := cmp.Diff(expected, twoSockets(t).Nodes()); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}

func TestNoSysfs(t *testing.T) {
	if empty := topo.Sysfs(t.TempDir()); empty.Devices() != nil || empty.Nodes() != nil {
		t.Errorf("found %v and %v", empty.Devices(), empty.Nodes())
	}
}

func TestBetween(t *testing.T) {
	at := func(node int, path ...string) topo.Device { return topo.Device{Node: node, PCIPath: path} }
	from := at(0, "host0", "port0", "down0", "a")
	for expected, to := range map[topo.Distance]topo.Device{
		topo.SameDevice: from,
		topo.SameSwitch: at(0, "host0", "port0", "down1", "b"),
		topo.SameBridge: at(0, "host0", "port1", "c"),
		topo.SameNode:   at(0, "host1", "port2", "d"),
		topo.OtherNode:  at(1, "host2", "port3", "e"),
		topo.Unknown:    at(topo.UnknownNode),
	} {
		if there, back := topo.Between(from, to), topo.Between(to, from); there != expected || back != expected {
			t.Errorf("to %v: %v there and %v back, expected %v", to, there, back, expected)
		}
	}
}
