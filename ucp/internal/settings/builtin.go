package settings

import (
	"slices"

	"github.com/gocx-project/gocx/ucp/internal/wireup"
	"github.com/gocx-project/gocx/ucs/topo"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/self"
	"github.com/gocx-project/gocx/uct/tcp"
)

// IsLoopback reports whether a component connects a worker to itself. It is opened whatever the transport list says.
func IsLoopback(component uct.Component) bool {
	_, isLoopback := component.(self.Component)
	return isLoopback
}

// ListUnlinkedTransports explains RDMA ports that go unused because the program has no transport for them.
func (s *Settings) ListUnlinkedTransports(ports []topo.Device) []wireup.Rejection {
	names := transportAliases["rc"]
	if len(ports) == 0 || slices.ContainsFunc(names, s.hasComponent) {
		return nil
	}
	return []wireup.Rejection{{
		Transport: names[0],
		Reason:    "this host has " + ports[0].Name + ", but the program has no RDMA transport (set Config.Components, as from package uct/all)",
	}}
}

// ListHandshakeDevices returns the devices on which peers can connect when no transport
// has an IP address: those in NET_DEVICES, or all if that names only RDMA ports.
func (s *Settings) ListHandshakeDevices() []uct.Device {
	for _, config := range []uct.Config{s.Transport, {}} {
		if domains, err := (tcp.Component{}).Open(config); err == nil {
			devices := domains[0].Devices()
			_ = domains[0].Close() // it has no interface or region
			return devices
		}
	}
	return nil
}
