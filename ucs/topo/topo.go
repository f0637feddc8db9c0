// Package topo reads the PCI and NUMA topology of network devices from sysfs.
package topo

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Sysfs is the mount point of a sysfs. What it does not show is left out or unknown.
type Sysfs string

// System is this machine's sysfs.
const System Sysfs = "/sys"

// UnknownNode is the NUMA node of a device for which the kernel reports none.
const UnknownNode = -1

// A Device is a network interface or a port of an RDMA device.
type Device struct {
	Name string `json:"name"` // such as "eth0" or "mlx5_0:1"
	RDMA bool   `json:"rdma"`
	Node int    `json:"numa_node"`
	// PCIPath is the host bridge, the bridges below it, and last the device's
	// own address. It is empty for a device that is not on PCI.
	PCIPath []string `json:"pci_path,omitempty"`
}

// Devices lists the network interfaces, then the RDMA ports.
func (s Sysfs) Devices() (devices []Device) {
	for _, path := range s.glob("class/net/*/ifindex") {
		dir := filepath.Dir(path)
		devices = append(devices, locateDevice(dir, Device{Name: filepath.Base(dir)}))
	}
	return append(devices, s.RDMAPorts()...)
}

// RDMAPorts lists the ports of RDMA devices.
func (s Sysfs) RDMAPorts() (ports []Device) {
	for _, path := range s.glob("class/infiniband/*/ports/*") {
		dir := filepath.Dir(filepath.Dir(path))
		ports = append(ports, locateDevice(dir, Device{Name: filepath.Base(dir) + ":" + filepath.Base(path), RDMA: true}))
	}
	return ports
}

var pciPathElement = regexp.MustCompile(`^(pci[0-9a-f]{4,}:[0-9a-f]{2}|[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])$`)

// locateDevice walks up from a class entry to the root, since a device such as virtio's is a child of its PCI function.
func locateDevice(entry string, d Device) Device {
	d.Node = UnknownNode
	dir, _ := filepath.EvalSymlinks(entry)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if step := filepath.Base(dir); pciPathElement.MatchString(step) {
			d.PCIPath = slices.Insert(d.PCIPath, 0, step)
			if node, err := strconv.Atoi(readAttribute(dir, "numa_node")); err == nil && d.Node == UnknownNode {
				d.Node = node
			}
		}
	}
	return d
}

// A Node is a NUMA node.
type Node struct {
	ID   int    `json:"id"`
	CPUs string `json:"cpus"` // such as "0-7,16-23"
	// Distances are the firmware's, to each node in order; 10 is local.
	Distances []int `json:"distances"`
}

// Nodes lists the NUMA nodes in order.
func (s Sysfs) Nodes() (nodes []Node) {
	for _, dir := range s.glob("devices/system/node/node[0-9]*") {
		node := Node{CPUs: readAttribute(dir, "cpulist")}
		node.ID, _ = strconv.Atoi(strings.TrimPrefix(filepath.Base(dir), "node"))
		for field := range strings.FieldsSeq(readAttribute(dir, "distance")) {
			distance, _ := strconv.Atoi(field)
			node.Distances = append(node.Distances, distance)
		}
		nodes = append(nodes, node)
	}
	slices.SortFunc(nodes, func(a, b Node) int { return a.ID - b.ID })
	return nodes
}

func (s Sysfs) glob(pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(string(s), pattern))
	return paths
}

func readAttribute(dir, name string) string {
	text, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(text))
}
