package topo

import "slices"

// Distance says what traffic between two devices must cross. Greater is farther.
type Distance uint8

// The distances.
const (
	SameDevice Distance = iota // one PCI function
	SameSwitch                 // below one root port: no host bridge is crossed
	SameBridge                 // through one host bridge
	SameNode                   // between host bridges of one NUMA node
	OtherNode                  // between NUMA nodes
	Unknown                    // a device is not on PCI, or has no known node
)

// String returns one word.
func (d Distance) String() string {
	return [...]string{"same", "switch", "bridge", "node", "system", "unknown"}[d]
}

// MarshalText returns the word of [Distance.String].
func (d Distance) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// Between returns the distance between two devices.
func Between(a, b Device) Distance {
	shared := 0
	for shared < min(len(a.PCIPath), len(b.PCIPath)) && a.PCIPath[shared] == b.PCIPath[shared] {
		shared++
	}
	switch {
	case shared > 0 && slices.Equal(a.PCIPath, b.PCIPath):
		return SameDevice
	case shared > 1:
		return SameSwitch
	case shared == 1:
		return SameBridge
	case a.Node == UnknownNode || b.Node == UnknownNode:
		return Unknown
	case a.Node == b.Node:
		return SameNode
	}
	return OtherNode
}
