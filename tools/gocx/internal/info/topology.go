package info

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/topo"
)

type topology struct {
	Nodes   []topo.Node       `json:"numa_nodes"`
	Devices []deviceDistances `json:"devices"`
	GPUs    []gpuLocation     `json:"gpus,omitzero"`
}

type deviceDistances struct {
	topo.Device
	// Distances is to each device on PCI, and empty for one that is not.
	Distances map[string]topo.Distance `json:"distances,omitempty"`
}

func newTopology(nodes []topo.Node, devices []topo.Device) *topology {
	t := &topology{Nodes: nodes}
	for _, d := range devices {
		entry := deviceDistances{d, map[string]topo.Distance{}}
		for _, other := range devices {
			if pciAddress(d) != "" && pciAddress(other) != "" {
				entry.Distances[other.Name] = topo.Between(d, other)
			}
		}
		t.Devices = append(t.Devices, entry)
	}
	return t
}

func pciAddress(d topo.Device) string {
	if len(d.PCIPath) == 0 {
		return ""
	}
	return d.PCIPath[len(d.PCIPath)-1]
}

func (t *topology) print(p *page) {
	nodes := [][]string{{"node", "CPUs", "distances"}}
	for _, node := range t.Nodes {
		nodes = append(nodes, []string{strconv.Itoa(node.ID), cmp.Or(node.CPUs, "-"), strings.Trim(fmt.Sprint(node.Distances), "[]")})
	}
	printTable(p, "NUMA nodes", nodes)

	devices := [][]string{{"device", "node", "PCI path"}}
	matrix := [][]string{{""}}
	for _, d := range t.Devices {
		node := "-"
		if d.Node != topo.UnknownNode {
			node = strconv.Itoa(d.Node)
		}
		devices = append(devices, []string{d.Name, node, cmp.Or(strings.Join(d.PCIPath, "/"), "-")})
		if len(d.Distances) == 0 {
			continue
		}
		row := []string{d.Name}
		for _, other := range t.Devices {
			if distance, known := d.Distances[other.Name]; known {
				row = append(row, distance.String())
			}
		}
		matrix[0] = append(matrix[0], d.Name)
		matrix = append(matrix, row)
	}
	printTable(p, "Devices", devices)
	printTable(p, "Distances between PCI devices", matrix)
	printGPUDistances(p, t.GPUs)
}

// printTable takes the column headings as its first row.
func printTable(p *page, title string, rows [][]string) {
	p.addHeading(title)
	if len(rows) == 1 {
		p.addComment("  none")
		return
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			_, _ = fmt.Fprint(table, "\t", status.Printable(cell))
		}
		_, _ = fmt.Fprintln(table)
	}
	_ = table.Flush() // writes to a Builder cannot fail
	p.addBlock(text.String())
}
