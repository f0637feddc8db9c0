package perftest

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/gocx-project/gocx/ucs/config"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/all"
)

// ucxNames are UCX's names for transports that gocx calls otherwise.
var ucxNames = map[string]string{"posix": "shm", "sysv": "shm", "mm": "shm", "sm": "shm"}

// ucxFamilies distinguishes an unsupported UCX transport from a misspelling.
var ucxFamilies = regexp.MustCompile(`^(rc|ud|dc|ib|srd|gga|cuda|gdr|rocm|ze|gaudi|knem|xpmem|ugni)(_|$)`)

func findComponent(name string) (uct.Component, error) {
	name = normalizeList(name)
	if ucxNames[name] != "" {
		name = ucxNames[name]
	}
	var names []string
	for _, component := range all.Components() {
		if component.Name() == name {
			return component, nil
		}
		names = append(names, component.Name())
	}
	rejection := invalidf
	if ucxFamilies.MatchString(name) {
		rejection = unsupportedf
	}
	return nil, rejection("the transport %q (-x); there are %s", name, strings.Join(names, ", "))
}

// openDomain returns the domain that has the device, or the first without -d, if it can run the test.
func (p *plan) openDomain(singleProcess, loopbackOnly bool) (chosen uct.Domain, device uct.Device, err error) {
	component, err := findComponent(p.Transport)
	if err != nil {
		return nil, device, err
	}
	domains, err := component.Open(uct.Config{})
	if err != nil {
		return nil, device, fmt.Errorf("-x %s: %w", p.Transport, err)
	}
	var names []string
	for _, domain := range domains {
		if chosen == nil && p.Device == "" {
			chosen = domain
		}
		for _, d := range domain.Devices() {
			names = append(names, d.Name)
			if chosen == nil && strings.EqualFold(d.Name, strings.TrimSpace(p.Device)) {
				chosen = domain
				device = d
			}
		}
		if domain != chosen {
			_ = domain.Close()
		}
	}
	switch {
	case chosen == nil:
		return nil, device, invalidf("-d %q: the nearest device of %s is %q", p.Device, p.Transport, config.ClosestMatch(p.Device, names))
	case device.Unusable != nil:
		err = fmt.Errorf("-d %s: %w", device.Name, device.Unusable)
	case loopbackOnly && len(device.Addresses) > 0 && !slices.ContainsFunc(device.Addresses, netip.Addr.IsLoopback):
		err = invalidf("-d %s: --pair uses only the loopback device", device.Name)
	default:
		err = p.checkTransport(chosen.Attr(), singleProcess)
	}
	if err != nil {
		_ = chosen.Close()
		return nil, device, err
	}
	return chosen, device, nil
}

func (p *plan) checkTransport(attr uct.Attr, singleProcess bool) error {
	required, description, limit := p.getRequirements(attr)
	inPlace := p.Layout == layoutZeroCopy && !attr.Caps.Has(uct.CapCopiesSends)
	if p.test.op == opPut || p.test.op == opGet {
		inPlace = p.Size > attr.MaxUnregistered
	}
	switch {
	case !attr.Caps.Has(required):
		return unsupportedf("-x %s has no %s", p.Transport, description)
	case inPlace && attr.Caps.Has(uct.CapLocalRegion):
		return unsupportedf("%s on %s, which needs registered buffers", description, p.Transport)
	case p.Size > limit:
		return unsupportedf("-s %d: %s takes at most %d bytes in %s", p.Size, p.Transport, limit, description)
	case singleProcess && attr.Reach != uct.Process:
		return unsupportedf("-x %s connects two processes: use --pair instead of -l", p.Transport)
	case !singleProcess && attr.Reach == uct.Process:
		return unsupportedf("-x %s stays within a process: use -l", p.Transport)
	}
	return nil
}

// getRequirements returns the capabilities that the test requires, their description, and the maximum size.
func (p *plan) getRequirements(attr uct.Attr) (caps uct.Caps, description string, limit int) {
	switch op := p.test.op; {
	case op == opPut && p.Verify:
		return uct.CapPut | uct.CapGet, "puts that -V can read back", attr.MaxTransfer
	case op == opPut:
		return uct.CapPut, "puts", attr.MaxTransfer
	case op == opGet:
		return uct.CapGet, "gets", attr.MaxTransfer
	case op.atomic() && p.Size == 4:
		return uct.CapAtomic32, "32-bit atomics", p.Size
	case op.atomic():
		return uct.CapAtomic64, "64-bit atomics", p.Size
	}
	limits := map[string]int{layoutShort: attr.MaxShort, layoutBuffered: attr.MaxBuffered, layoutZeroCopy: attr.MaxZeroCopy}
	return uct.CapMessages, "active messages by -D " + p.Layout, limits[p.Layout] + uctHeaderSize
}
