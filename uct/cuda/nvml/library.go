//go:build cgo

package nvml

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gocx-project/gocx/ucs/topo"
)

// libraryMutex serializes queries: go-nvml changes globals when it loads and unloads the library.
var libraryMutex sync.Mutex

func (m *Machine) queryNVML() {
	libraryMutex.Lock()
	defer libraryMutex.Unlock()
	m.queryLibrary(nvml.New())
}

var remedies = map[nvml.Return]string{
	nvml.ERROR_LIBRARY_NOT_FOUND:       "install the NVIDIA driver, or put libnvidia-ml.so.1 on LD_LIBRARY_PATH; a container needs the utility capability",
	nvml.ERROR_DRIVER_NOT_LOADED:       "modprobe nvidia",
	nvml.ERROR_LIB_RM_VERSION_MISMATCH: "reload the nvidia kernel module, or reboot: it is not the version of the library",
	nvml.ERROR_NO_PERMISSION:           "allow this user to open /dev/nvidia*",
}

func (m *Machine) addMissing(call string, result nvml.Return) {
	m.Missing = append(m.Missing, MissingSource{"NVML", call + ": " + result.Error(), cmp.Or(remedies[result], "see whether nvidia-smi works")})
}

// queryLibrary omits a field if its query fails, as many do on one card or another.
func (m *Machine) queryLibrary(library nvml.Interface) {
	if result := library.Init(); result != nvml.SUCCESS {
		m.addMissing("nvmlInit", result)
		return
	}
	defer library.Shutdown() //nolint:errcheck // nothing was changed
	m.Driver, _ = library.SystemGetDriverVersion()
	count, result := library.DeviceGetCount()
	if result != nvml.SUCCESS {
		m.addMissing("nvmlDeviceGetCount", result)
		return
	}
	// NVML numbers GPUs in its own way and ignores CUDA_VISIBLE_DEVICES, so they are matched by address.
	devices := map[string]nvml.Device{}
	for i := range count {
		var pci nvml.PciInfo
		device, result := library.DeviceGetHandleByIndex(i)
		if result == nvml.SUCCESS {
			pci, result = device.GetPciInfo()
		}
		if result != nvml.SUCCESS {
			m.addMissing(fmt.Sprintf("its device %d", i), result)
			continue
		}
		devices[formatBusID(pci)] = device
		m.updateGPUs(formatBusID(pci), func(g *GPU) { g.queryDevice(device) })
	}
	// Calling a function that an old library lacks would end the process.
	hasDeviceTypes := library.Extensions().LookupSymbol("nvmlDeviceGetNvLinkRemoteDeviceType") == nil
	for address, device := range devices {
		m.updateGPUs(address, func(g *GPU) {
			g.NVLinks, g.distances = m.countLinks(device, hasDeviceTypes), queryDistances(device, devices)
		})
	}
}

func formatBusID(pci nvml.PciInfo) string {
	return fmt.Sprintf("%04x:%02x:%02x.0", pci.Domain, pci.Bus, pci.Device)
}

func (g *GPU) queryDevice(device nvml.Device) {
	model, _ := device.GetName()
	uuid, _ := device.GetUUID()
	g.Model, g.UUID = cmp.Or(g.Model, model), cmp.Or(g.UUID, uuid)
	// A MIG instance has a UUID of its own, and only a share of the card's memory.
	if memory, result := device.GetMemoryInfo(); result == nvml.SUCCESS && g.UUID == uuid {
		g.Memory = MemorySize{memory.Total, &memory.Free}
	}
	if bar, result := device.GetBAR1MemoryInfo(); result == nvml.SUCCESS {
		g.BAR1 = MemorySize{bar.Bar1Total, &bar.Bar1Free}
	}
}

func (m *Machine) countLinks(device nvml.Device, hasDeviceTypes bool) (links map[string]int) {
	for link := range nvml.NVLINK_MAX_LINKS {
		if state, result := device.GetNvLinkState(link); result != nvml.SUCCESS || state != nvml.FEATURE_ENABLED {
			continue
		}
		if links == nil {
			links = map[string]int{}
		}
		links[m.getLinkPeer(device, link, hasDeviceTypes)]++
	}
	return links
}

func (m *Machine) getLinkPeer(device nvml.Device, link int, hasDeviceTypes bool) string {
	if hasDeviceTypes {
		if kind, result := device.GetNvLinkRemoteDeviceType(link); result == nvml.SUCCESS && kind == nvml.NVLINK_DEVICE_TYPE_SWITCH {
			return Switch
		}
	}
	pci, result := device.GetNvLinkRemotePciInfo(link)
	if result != nvml.SUCCESS {
		return "unknown"
	}
	if i := m.findGPU(formatBusID(pci)); i >= 0 {
		return m.GPUs[i].Name
	}
	return formatBusID(pci)
}

var levels = map[nvml.GpuTopologyLevel]topo.Distance{
	nvml.TOPOLOGY_INTERNAL: topo.SameSwitch, nvml.TOPOLOGY_SINGLE: topo.SameSwitch, nvml.TOPOLOGY_MULTIPLE: topo.SameSwitch,
	nvml.TOPOLOGY_HOSTBRIDGE: topo.SameBridge, nvml.TOPOLOGY_NODE: topo.SameNode, nvml.TOPOLOGY_SYSTEM: topo.OtherNode,
}

func queryDistances(device nvml.Device, devices map[string]nvml.Device) map[string]topo.Distance {
	distances := map[string]topo.Distance{}
	for address, other := range devices {
		if other == device {
			distances[address] = topo.SameDevice
		} else if level, result := device.GetTopologyCommonAncestor(other); result == nvml.SUCCESS {
			if distance, known := levels[level]; known {
				distances[address] = distance
			}
		}
	}
	return distances
}
