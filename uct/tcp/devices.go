package tcp

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
)

// listDevices describes every network interface. Those outside a non-empty allowed list are unusable.
func listDevices(allowed []string) ([]uct.Device, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, &uct.UnusableError{Cause: err, Remedy: "allow netlink route sockets, which list the network devices"}
	}
	var devices []uct.Device
	var names []string
	for _, nic := range interfaces {
		device := uct.Device{Name: nic.Name, Addresses: addressesOf(&nic)}
		switch {
		case len(allowed) > 0 && !slices.ContainsFunc(allowed, func(name string) bool { return strings.EqualFold(name, nic.Name) }):
			device.Unusable = &uct.UnusableError{Cause: errors.New("not in NET_DEVICES"), Remedy: "add it to the list"}
		case nic.Flags&net.FlagUp == 0:
			device.Unusable = &uct.UnusableError{Cause: errors.New("the device is down"), Remedy: "ip link set " + nic.Name + " up"}
		case !sys.HasCarrier(&nic):
			device.Unusable = &uct.UnusableError{Cause: errors.New("the device has no carrier"), Remedy: "check its cable or its other end"}
		case len(device.Addresses) == 0:
			device.Unusable = &uct.UnusableError{Cause: errors.New("no routable IP address"), Remedy: "ip address add ADDRESS dev " + nic.Name}
		}
		devices, names = append(devices, device), append(names, nic.Name)
	}
	if len(allowed) > 0 && !slices.ContainsFunc(devices, func(d uct.Device) bool { return d.Unusable == nil }) {
		return nil, &uct.UnusableError{
			Cause:  fmt.Errorf("NET_DEVICES (%s) names no working network device", strings.Join(allowed, ",")),
			Remedy: "this host has " + strings.Join(names, ", "),
		}
	}
	return devices, nil
}

// addressesOf leaves out IPv6 link-local addresses, whose zone means nothing to another host.
func addressesOf(nic *net.Interface) (list []netip.Addr) {
	addresses, _ := nic.Addrs() // a device that has just gone has none
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && (prefix.Addr().Is4() || !prefix.Addr().IsLinkLocalUnicast()) {
			list = append(list, prefix.Addr())
		}
	}
	return list
}

func onUsableDevice(devices []uct.Device, local netip.Addr) bool {
	local = local.Unmap()
	return slices.ContainsFunc(devices, func(d uct.Device) bool {
		return d.Unusable == nil && slices.ContainsFunc(d.Addresses, func(a netip.Addr) bool {
			return a == local || a.IsLoopback() && local.IsLoopback()
		})
	})
}
