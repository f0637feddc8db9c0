package topo

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
)

// A Function is a PCI function, whether or not a driver has claimed it.
type Function struct {
	Device        // named by its address, such as "0000:3b:00.0"
	Class  uint32 // the class, subclass and interface, a byte each
	Driver string // empty if none is bound
	// BARs are the sizes of its base address registers' ranges. A 64-bit BAR takes two indexes.
	BARs [6]uint64
	// Link is its speed and width now, such as "16.0 GT/s x16". An idle device may slow its link down.
	Link string
}

// Functions lists the PCI functions of one vendor, in order of address.
func (s Sysfs) Functions(vendor uint16) (functions []Function) {
	for _, dir := range s.glob("bus/pci/devices/*") {
		if id, _ := strconv.ParseUint(readAttribute(dir, "vendor"), 0, 16); id != uint64(vendor) {
			continue
		}
		class, _ := strconv.ParseUint(readAttribute(dir, "class"), 0, 32)
		f := Function{Device: locateDevice(dir, Device{Name: filepath.Base(dir)}), Class: uint32(class)}
		if driver, err := filepath.EvalSymlinks(filepath.Join(dir, "driver")); err == nil {
			f.Driver = filepath.Base(driver)
		}
		ranges := strings.Split(readAttribute(dir, "resource"), "\n")
		for i := range min(len(ranges), len(f.BARs)) {
			var first, last uint64
			if _, err := fmt.Sscan(ranges[i], &first, &last); err == nil && last > first {
				f.BARs[i] = last - first + 1
			}
		}
		if speed, _, known := strings.Cut(readAttribute(dir, "current_link_speed"), " GT/s"); known {
			f.Link = speed + " GT/s x" + readAttribute(dir, "current_link_width")
		}
		functions = append(functions, f)
	}
	return functions
}

// Nearest returns those of the candidates on PCI that are closest to d, of the RDMA
// ports if there are any. It returns none if d is not on PCI.
func Nearest(d Device, candidates []Device) (nearest []Device) {
	if len(d.PCIPath) == 0 {
		return nil
	}
	rank := func(c Device) Distance {
		if c.RDMA {
			return Between(d, c)
		}
		return Unknown + 1 + Between(d, c)
	}
	for _, c := range candidates {
		switch {
		case len(c.PCIPath) == 0:
		case len(nearest) == 0 || rank(c) < rank(nearest[0]):
			nearest = []Device{c}
		case rank(c) == rank(nearest[0]):
			nearest = append(nearest, c)
		}
	}
	return nearest
}
