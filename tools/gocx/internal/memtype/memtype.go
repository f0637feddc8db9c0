// Package memtype turns the memory types of the tools' -m flags into regions.
package memtype

import (
	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct/cuda"
)

// Names are the types that gocx can allocate.
var Names = []string{memory.Host.String(), memory.Pinned.String(), cuda.Memory.String(), cuda.Managed.String()}

// Type returns the type for one of [Names].
func Type(name string) memory.Type {
	if name == memory.Host.String() {
		return memory.Host
	}
	return memory.Type(name)
}

// Region returns the configuration of a region of the named type with all remote access rights.
func Region(name string, device int) ucp.RegionConfig {
	return ucp.RegionConfig{Memory: Type(name), Device: device, Access: ucp.RemoteAll}
}
