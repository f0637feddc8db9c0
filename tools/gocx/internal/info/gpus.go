package info

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gocx-project/gocx/ucs/topo"
	"github.com/gocx-project/gocx/uct/cuda/nvml"
)

// locatedDevices returns the network devices, and then the GPUs.
func locatedDevices(gpus []nvml.GPU) []topo.Device {
	devices := topo.System.Devices()
	for _, g := range gpus {
		devices = append(devices, g.Device)
	}
	return devices
}

func printGPUs(p *page, m *nvml.Machine) {
	for _, gap := range m.Missing {
		(&unusable{gap.Cause, gap.Remedy}).print(p, gap.Source)
	}
	for _, g := range m.GPUs {
		p.addComment("")
		if g.Usable {
			p.addComment("GPU: %s", g.Name)
		} else {
			p.addComment("GPU: %s, which CUDA does not show to this process", g.Name)
		}
		var links []string
		for _, peer := range slices.Sorted(maps.Keys(g.NVLinks)) {
			links = append(links, fmt.Sprintf("%d to %s", g.NVLinks[peer], peer))
		}
		for _, field := range [][2]string{
			{"model", g.Model}, {"UUID", g.UUID}, {"driver version", m.Driver}, {"CUDA version", m.CUDA},
			{"kernel module", g.Module}, {"PCI address", g.BusID}, {"PCIe link", g.Link},
			{"memory", describeSpace(g.Memory)}, {"BAR1", describeSpace(g.BAR1)},
			{"features", strings.Join(g.Features, ", ")}, {"NVLinks", strings.Join(links, ", ")},
			{"nearest NICs", strings.Join(g.NearestNICs, ", ")},
		} {
			if field[1] != "" {
				p.addField(field[0], field[1])
			}
		}
	}
}

func describeSpace(s nvml.MemorySize) string {
	switch {
	case s.Total == 0:
		return ""
	case s.Free == nil:
		return fmt.Sprintf("%d MB", s.Total>>20)
	}
	return fmt.Sprintf("%d MB, of which %d are free", s.Total>>20, *s.Free>>20)
}

// A gpuLocation holds a GPU's distances to other devices.
type gpuLocation struct {
	Name        string                   `json:"name"`
	Distances   map[string]topo.Distance `json:"distances"` // on PCIe, to each GPU
	NVLinks     map[string]int           `json:"nvlinks,omitzero"`
	NearestNICs []string                 `json:"nearest_nics,omitzero"`
}

func locateGPUs(gpus []nvml.GPU) (locations []gpuLocation) {
	for _, g := range gpus {
		location := gpuLocation{g.Name, map[string]topo.Distance{}, g.NVLinks, g.NearestNICs}
		for _, other := range gpus {
			location.Distances[other.Name] = g.Distance(&other)
		}
		location.Distances[g.Name] = topo.SameDevice
		locations = append(locations, location)
	}
	return locations
}

func printGPUDistances(p *page, locations []gpuLocation) {
	if len(locations) == 0 {
		return
	}
	rows := [][]string{{""}}
	for _, g := range locations {
		rows[0] = append(rows[0], g.Name)
		row := []string{g.Name}
		for _, other := range locations {
			cell := g.Distances[other.Name].String()
			links := g.NVLinks[other.Name] + min(g.NVLinks[nvml.Switch], other.NVLinks[nvml.Switch])
			if links > 0 && other.Name != g.Name {
				cell += fmt.Sprintf("+NV%d", links)
			}
			row = append(row, cell)
		}
		rows = append(rows, append(row, strings.Join(g.NearestNICs, ",")))
	}
	rows[0] = append(rows[0], "nearest NICs")
	printTable(p, "Distances between GPUs", rows)
}
