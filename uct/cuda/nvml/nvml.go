// Package nvml describes a machine's NVIDIA GPUs, and finds the network devices nearest to each.
//
// It queries the CUDA driver, sysfs and, in a build with cgo, NVML. Any of them may be
// missing, and the rest then give what they can. It makes no CUDA context.
//
// A rank that uses one GPU keeps its traffic on the nearest devices with:
//
//	gpu := nvml.Survey().GPUs[ordinal]
//	ucp.Open(ucp.Config{Components: all.Components(), NetDevices: strings.Join(gpu.NearestNICs, ",")})
package nvml

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/gocx-project/gocx/ucs/topo"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

// A Machine is what is known of this host's GPUs.
type Machine struct {
	Driver string `json:"driver,omitzero"` // the version, from NVML
	CUDA   string `json:"cuda,omitzero"`   // the newest that the driver supports
	// GPUs starts with those that this process can use, in order of their ordinals.
	GPUs []GPU `json:"devices"`
	// Missing lists the sources that gave nothing.
	Missing []MissingSource `json:"missing,omitzero"`
}

// A MissingSource is a source of information that is not available.
type MissingSource struct {
	Source string `json:"source"`
	Cause  string `json:"cause"`
	Remedy string `json:"remedy"`
}

// A GPU is one device. What no source gave is zero. Sizes are in bytes.
type GPU struct {
	// Device is its position in the topology. Its name is "cuda" and the ordinal or, unless Usable, the PCI address.
	topo.Device
	Usable bool   `json:"usable"` // CUDA shows it to this process
	BusID  string `json:"bus_id"`
	Model  string `json:"model,omitzero"`
	UUID   string `json:"uuid,omitzero"`
	// Module is the kernel's driver for it, which CUDA needs to be "nvidia".
	Module string `json:"module,omitzero"`
	Link   string `json:"pcie_link,omitzero"`

	Memory MemorySize `json:"memory,omitzero"`
	// BAR1 is the window through which NICs and gdr_copy reach the memory.
	BAR1     MemorySize `json:"bar1,omitzero"`
	Features []string   `json:"features,omitzero"`
	// NVLinks counts the active links to each peer: a GPU's name, [Switch] or a PCI address.
	NVLinks map[string]int `json:"nvlinks,omitzero"`
	// NearestNICs are the closest RDMA ports, or without any the closest network interfaces.
	NearestNICs []string `json:"nearest_nics,omitzero"`

	distances map[string]topo.Distance // NVML's, by the other GPU's bus id
}

// Switch is the peer of an NVLink that leads to an NVSwitch.
const Switch = "switch"

// A MemorySize is an amount of memory.
type MemorySize struct {
	Total uint64  `json:"total"`
	Free  *uint64 `json:"free,omitzero"` // nil without NVML
}

// Distance returns how far apart two GPUs are on PCIe. NVML answers where sysfs cannot.
func (g *GPU) Distance(other *GPU) topo.Distance {
	d := topo.Between(g.Device, other.Device)
	if reported, known := g.distances[other.BusID]; known && d == topo.Unknown {
		return reported
	}
	return d
}

// Survey queries the machine's GPUs now.
func Survey() *Machine {
	return queryMachine(topo.System, (*Machine).queryDriver, (*Machine).queryNVML)
}

func queryMachine(sysfs topo.Sysfs, sources ...func(*Machine)) *Machine {
	m := &Machine{GPUs: []GPU{}}
	for _, query := range sources {
		query(m)
	}
	m.querySysfs(sysfs)
	nics := sysfs.Devices()
	for i := range m.GPUs {
		for _, nic := range topo.Nearest(m.GPUs[i].Device, nics) {
			m.GPUs[i].NearestNICs = append(m.GPUs[i].NearestNICs, nic.Name)
		}
	}
	return m
}

var featureNames = []struct {
	feature driver.Feature
	name    string
}{
	{driver.ManagedMemory, "managed memory"}, {driver.VirtualMemory, "virtual memory"},
	{driver.DescriptorHandles, "export by descriptor"}, {driver.GPUDirectRDMA, "GPUDirect RDMA"}, {driver.DMABuf, "dma-buf"},
}

func (m *Machine) queryDriver() {
	var devices []driver.Device
	err := driver.Init()
	if err == nil {
		m.CUDA, err = driver.Version()
	}
	if err == nil {
		devices, err = driver.Devices()
	}
	if err != nil {
		m.Missing = append(m.Missing, MissingSource{"CUDA", err.Error(), driver.Remedy(err)})
	}
	for _, d := range devices {
		g := newGPU("cuda"+strconv.Itoa(d.Ordinal), d.BusID)
		g.Usable, g.Model, g.UUID, g.Memory.Total = true, d.Name, d.UUID.String(), d.Memory
		for _, f := range featureNames {
			if d.Has(f.feature) {
				g.Features = append(g.Features, f.name)
			}
		}
		m.GPUs = append(m.GPUs, g)
	}
}

func newGPU(name, busID string) GPU {
	return GPU{Device: topo.Device{Name: name, Node: topo.UnknownNode}, BusID: busID}
}

func (m *Machine) findGPU(busID string) int {
	return slices.IndexFunc(m.GPUs, func(g GPU) bool { return g.BusID == busID })
}

// updateGPUs changes the GPUs at an address, after adding one if there is none. MIG can put several there.
func (m *Machine) updateGPUs(busID string, change func(*GPU)) {
	if m.findGPU(busID) < 0 {
		m.GPUs = append(m.GPUs, newGPU(busID, busID))
	}
	for i := range m.GPUs {
		if m.GPUs[i].BusID == busID {
			change(&m.GPUs[i])
		}
	}
}

const (
	nvidiaVendor = 0x10de
	displayClass = 0x03 // of compute cards too; an NVSwitch is a bridge
)

func (m *Machine) querySysfs(sysfs topo.Sysfs) {
	for _, f := range sysfs.Functions(nvidiaVendor) {
		if f.Class>>16 != displayClass {
			continue
		}
		m.updateGPUs(f.Name, func(g *GPU) {
			g.Node, g.PCIPath, g.Module, g.Link = f.Node, f.PCIPath, f.Driver, f.Link
			// A first range of 64 bits, as on newer cards, pushes BAR1 to index 2.
			g.BAR1.Total = cmp.Or(g.BAR1.Total, f.BARs[1], f.BARs[2])
		})
	}
}
