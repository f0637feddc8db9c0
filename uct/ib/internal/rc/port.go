package rc

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

// A port is an adapter's port, as it was when it was opened.
type port struct {
	name     string // such as "mlx5_0:1"
	number   uint8
	context  *verbs.Context
	device   verbs.DeviceAttr
	gidIndex *int
	portState
}

// A portState is what can change while a port is open.
type portState struct {
	attr verbs.PortAttr
	gids []verbs.GIDEntry
}

// openPort returns the port, as far as it got, even with an error.
func openPort(device *verbs.Device, number uint8, gidIndex *int) (*port, *uct.UnusableError) {
	p := &port{name: fmt.Sprintf("%s:%d", device.Name(), number), number: number, gidIndex: gidIndex}
	var err error
	if p.context, err = device.Open(); err == nil {
		p.device, err = p.context.Query()
	}
	if err == nil {
		p.portState, err = p.query()
	}
	if err != nil {
		return p, unusableError("check the permissions of /dev/infiniband/uverbs*", "opening the device: %w", sys.AnnotateFDLimit(err))
	}
	return p, nil
}

func (p *port) query() (now portState, err error) {
	if now.attr, err = p.context.QueryPort(p.number); err != nil {
		return now, err
	}
	const longestTable = 256 // of another port, which need not be like this one
	now.gids, err = p.context.GIDs(p.number, int(p.device.Ports)*max(int(now.attr.GIDTableLen), longestTable))
	return now, err
}

func (s *portState) isRoCE() bool { return s.attr.LinkLayer == verbs.LinkEthernet }

// eligibleGIDs returns the GIDs that connections may use.
func (s *portState) eligibleGIDs(index *int) []verbs.GIDEntry {
	return slices.DeleteFunc(slices.Clone(s.gids), func(e verbs.GIDEntry) bool {
		return e.Index > 255 || index != nil && int(e.Index) != *index // an address has 8 bits for it
	})
}

// checkUsable says why no connection can be made.
func (s *portState) checkUsable(index *int) *uct.UnusableError {
	switch {
	case s.attr.State == verbs.PortInit && !s.isRoCE():
		return unusableError("start one, such as opensm", "the port waits for a subnet manager")
	case s.attr.State != verbs.PortActive:
		return unusableError("check its cable, and that its network device is up", "the port is %s", s.attr.State)
	case len(s.eligibleGIDs(index)) > 0:
		return nil
	case index != nil:
		return unusableError("unset IB_GID_INDEX, or see gocx info -d", "the port has no GID at index %d", *index)
	case s.isRoCE():
		return unusableError("give its network device an IP address", "the port has no GID")
	}
	return nil
}

func (p *port) check() *uct.UnusableError {
	if p.device.MaxSRQ == 0 || p.device.MaxSRQWR < minReceives {
		return unusableError("use tcp", "the device has no shared receive queue")
	}
	return p.checkUsable(p.gidIndex)
}

// rateGbps returns the data rate. Widths and speeds are single bits.
func (s *portState) rateGbps() float64 {
	lanes := map[uint8]float64{1: 1, 2: 4, 4: 8, 8: 12, 16: 2}[s.attr.Width]
	each := map[uint8]float64{1: 2.5, 2: 5, 4: 10, 8: 10, 16: 14, 32: 25, 64: 50, 128: 100}[s.attr.Speed]
	return max(lanes, 1) * max(each, 2.5)
}

func (p *port) listDetails() (list []uct.Detail) {
	if p.attr.State == 0 {
		return nil
	}
	add := func(name, format string, args ...any) {
		list = append(list, uct.Detail{Name: name, Value: fmt.Sprintf(format, args...)})
	}
	link := fmt.Sprintf("InfiniBand, LID %d", p.attr.LID)
	if p.isRoCE() {
		link = "Ethernet"
	}
	d := &p.device
	add("adapter", "vendor %#x, part %d, firmware %s", d.VendorID, d.PartID, d.Firmware())
	add("link", "%s, %s, %g Gb/s, MTU %d", link, p.attr.State, p.rateGbps(), p.attr.MTU.Bytes())
	for _, e := range p.gids {
		text := fmt.Sprintf("%s, %s", netip.AddrFrom16(e.GID).Unmap(), e.Type)
		if nic, err := net.InterfaceByIndex(int(e.NetDevice)); err == nil {
			text += ", on " + nic.Name
		}
		add("GID "+strconv.Itoa(int(e.Index)), "%s", text)
	}
	add("limits", "%d queue pairs of %d entries, %d regions, %d reads at once", d.MaxQP, d.MaxQPWR, d.MaxMR, d.MaxInitiatorReads)
	add("atomics", "%s", [...]string{"none", "atomic within the adapter", "atomic against the CPU too"}[min(d.AtomicCap, verbs.AtomicGlobal)])
	if bytes, limited := memlockLimit(); limited {
		add("locked memory", "%d KiB (ulimit -l)", bytes>>10)
	} else {
		add("locked memory", "unlimited")
	}
	return list
}
