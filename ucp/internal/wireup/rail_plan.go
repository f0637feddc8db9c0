package wireup

import (
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
)

const (
	// maxRails bounds a link's message lane and rails together.
	maxRails = 8
	// These keep a device list within one exchange.
	maxDevices        = 32
	maxDevicePrefixes = 16
)

var errDeviceDown = errors.New("the device is down or has no carrier")

// A netDevice is a device as it is described to a peer.
type netDevice struct {
	name     string
	inUse    bool           // by the message lane
	prefixes []netip.Prefix // its addresses, each with the length of its subnet
}

// A deviceList is the devices on which one side could have a rail.
type deviceList []netDevice

// railDevices returns the transport's usable devices that have an address to the outside.
func railDevices(t *Transport) []uct.Device {
	return slices.DeleteFunc(slices.Clone(t.Devices), func(d uct.Device) bool {
		return d.Unusable != nil || !slices.ContainsFunc(d.Addresses, netip.Addr.IsGlobalUnicast)
	})
}

// listRailDevices describes the lane's transport as its devices are now, and
// says why it leaves out any that worked when the transport was opened.
func listRailDevices(lane Lane) (devices deviceList, rejected []Rejection) {
	for _, device := range railDevices(lane.Transport) {
		prefixes, err := prefixesOf(device)
		if err != nil {
			rejected = append(rejected, noRail(lane.Transport, device.Name, err))
		} else if len(prefixes) > 0 && len(devices) < maxDevices {
			devices = append(devices, netDevice{device.Name, device.Name == lane.Device, prefixes})
		}
	}
	return devices, rejected
}

func prefixesOf(device uct.Device) (prefixes []netip.Prefix, err error) {
	nic, err := net.InterfaceByName(device.Name)
	switch {
	case err != nil:
		return nil, unwrapOpError(err)
	case nic.Flags&net.FlagLoopback != 0:
		return nil, nil
	case !sys.HasCarrier(nic):
		return nil, errDeviceDown
	}
	addresses, err := nic.Addrs()
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && slices.Contains(device.Addresses, prefix.Addr()) {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes[:min(len(prefixes), maxDevicePrefixes)], unwrapOpError(err)
}

func (v deviceList) encode() []byte {
	b := []byte{byte(len(v))}
	for _, device := range v {
		b = append(appendFlag(appendText(b, device.name, maxName), device.inUse), byte(len(device.prefixes)))
		for _, prefix := range device.prefixes {
			b = append(appendIP(b, prefix.Addr()), byte(prefix.Bits()))
		}
	}
	return b
}

func decodeDeviceList(b []byte) (v deviceList, err error) {
	d := decoder{rest: b}
	for range d.count(maxDevices) {
		device := netDevice{name: d.text(maxName), inUse: d.flag()}
		for range d.count(maxDevicePrefixes) {
			ip := d.ip()
			device.prefixes = append(device.prefixes, netip.PrefixFrom(ip, d.count(ip.BitLen())))
		}
		v = append(v, device)
	}
	if !d.finished() {
		return nil, malformedError("list of devices")
	}
	return v, nil
}

func (v deviceList) has(ip netip.Addr) bool {
	return slices.ContainsFunc(v, func(d netDevice) bool {
		return slices.ContainsFunc(d.prefixes, func(p netip.Prefix) bool { return p.Addr() == ip })
	})
}

// A railEnd is where one side's socket of a rail is bound.
type railEnd struct {
	device string
	ip     netip.Addr
}

// A railPath is a pair of devices that share a subnet.
type railPath struct{ local, remote railEnd }

// planRails pairs the two sides' spare devices in the dialer's order, each at most
// once. Each side computes the same plan from the same two device lists.
func planRails(localDevices, peerDevices deviceList, as role) (plan []railPath) {
	if as == roleAcceptor {
		for _, path := range planRails(peerDevices, localDevices, roleDialer) {
			plan = append(plan, railPath{path.remote, path.local})
		}
		return plan
	}
	// An address that both hosts have, as on a container bridge, does not identify the peer.
	isUnambiguous := func(ip netip.Addr) bool { return ip.IsGlobalUnicast() && localDevices.has(ip) != peerDevices.has(ip) }
	taken := make([]bool, len(peerDevices))
	for _, local := range localDevices {
		for i, remote := range peerDevices {
			if local.inUse || remote.inUse || taken[i] {
				continue
			}
			if path, found := sharedSubnet(local, remote, isUnambiguous); found {
				plan, taken[i] = append(plan, path), true
				break
			}
		}
	}
	return plan[:min(len(plan), maxRails-1)]
}

// sharedSubnet finds an eligible address on each device that lies in the other's subnet.
func sharedSubnet(local, remote netDevice, eligible func(netip.Addr) bool) (path railPath, found bool) {
	for _, l := range local.prefixes {
		for _, r := range remote.prefixes {
			if l.Contains(r.Addr()) && r.Contains(l.Addr()) && eligible(l.Addr()) && eligible(r.Addr()) {
				return railPath{railEnd{local.name, l.Addr()}, railEnd{remote.name, r.Addr()}}, true
			}
		}
	}
	return path, false
}
