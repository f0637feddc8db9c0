package info

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/gocx-project/gocx/ucs/config"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/topo"
	"github.com/gocx-project/gocx/uct"
)

type transport struct {
	Name     string    `json:"name"`
	Unusable *unusable `json:"unusable,omitzero"`
	Domains  []domain  `json:"domains,omitzero"`
}

type unusable struct {
	Cause  string `json:"cause"`
	Remedy string `json:"remedy,omitzero"`
}

type domain struct {
	Reach        string   `json:"reach"`
	Capabilities []string `json:"capabilities"`
	Registers    []string `json:"registers,omitzero"`
	Allocates    []string `json:"allocates,omitzero"`
	Copies       []string `json:"copies,omitzero"`
	MaxShort     int      `json:"max_short,omitzero"`
	MaxBuffered  int      `json:"max_buffered,omitzero"`
	MaxZeroCopy  int      `json:"max_zero_copy,omitzero"`
	MaxTransfer  int      `json:"max_transfer,omitzero"`
	MaxKey       int      `json:"max_key,omitzero"`
	Message      cost     `json:"message_cost,omitzero"`
	Transfer     cost     `json:"transfer_cost,omitzero"`
	Registration cost     `json:"registration_cost,omitzero"`
	UnmapWatch   string   `json:"unmap_watch,omitzero"`
	ToDevice     cost     `json:"to_device_cost,omitzero"`
	FromDevice   cost     `json:"from_device_cost,omitzero"`
	Devices      []device `json:"devices"`

	caps  uct.Caps
	reach uct.Reach
}

type cost struct {
	Latency  float64 `json:"latency_ns"`
	Overhead float64 `json:"overhead_ns"`
	PerByte  float64 `json:"per_byte_ns"`
}

type device struct {
	Name      string       `json:"name"`
	PCI       string       `json:"pci,omitzero"`
	Addresses []netip.Addr `json:"addresses,omitzero"`
	Unusable  *unusable    `json:"unusable,omitzero"`
	Details   []uct.Detail `json:"details,omitzero"`
}

var capabilityNames = []struct {
	caps uct.Caps
	name string
}{
	{uct.CapMessages, "messages"}, {uct.CapPut, "put"}, {uct.CapGet, "get"},
	{uct.CapAtomic32, "atomic32"}, {uct.CapAtomic64, "atomic64"},
	{uct.CapHolds, "holds"}, {uct.CapEncrypts, "encrypts"}, {uct.CapLocalRegion, "local_region"},
	{uct.CapRecall, "recall"}, {uct.CapLatePut, "late_put"}, {uct.CapDeviceAtomics, "device_atomics"},
	{uct.CapCopy, "copy"}, {uct.CapAccelerator, "accelerator"}, {uct.CapSettle, "settle"},
	{uct.CapFatalAccess, "fatal_access"}, {uct.CapCopiesSends, "copies_sends"},
	{uct.CapSyncTransfer, "sync_transfer"}, {uct.CapMappable, "mappable"}, {uct.CapSharedRing, "shared_ring"},
	{uct.CapVectorGet, "vector_get"}, {uct.CapCalibrates, "calibrates"},
}

// probeTransport opens a component with no settings, so that it shows what the machine allows.
func probeTransport(component uct.Component, located []topo.Device) transport {
	t := transport{Name: component.Name()}
	domains, err := component.Open(uct.Config{})
	if known, ok := errors.AsType[*uct.UnusableError](err); ok {
		t.Unusable = describeUnusable(known)
	} else if err != nil {
		t.Unusable = &unusable{Cause: err.Error()}
	}
	for _, d := range domains {
		t.Domains = append(t.Domains, describeDomain(d, located))
		_ = d.Close() // it has no resources
	}
	return t
}

func describeUnusable(err *uct.UnusableError) *unusable {
	if err == nil {
		return nil
	}
	return &unusable{err.Cause.Error(), err.Remedy}
}

func describeDomain(from uct.Domain, located []topo.Device) domain {
	attr := from.Attr()
	d := domain{
		caps: attr.Caps, reach: attr.Reach, Reach: attr.Reach.String(),
		Registers: typeNames(attr.Registers), Allocates: typeNames(attr.Allocates),
		MaxShort: attr.MaxShort, MaxBuffered: attr.MaxBuffered, MaxZeroCopy: attr.MaxZeroCopy,
		MaxTransfer: attr.MaxTransfer, MaxKey: attr.MaxKey,
		Message: cost(attr.Message), Transfer: cost(attr.Transfer), Registration: cost(attr.Registration),
		Copies: typeNames(attr.Copies), ToDevice: cost(attr.ToDevice), FromDevice: cost(attr.FromDevice),
	}
	if watcher, ok := from.(memory.Watcher); ok {
		d.UnmapWatch = describeWatch(watcher)
	}
	for _, capability := range capabilityNames {
		if attr.Caps.Has(capability.caps) {
			d.Capabilities = append(d.Capabilities, capability.name)
		}
	}
	for _, dev := range from.Devices() {
		described := device{Name: dev.Name, Addresses: dev.Addresses, Unusable: describeUnusable(dev.Unusable), Details: dev.Details}
		if i := slices.IndexFunc(located, func(l topo.Device) bool { return l.Name == dev.Name }); i >= 0 {
			described.PCI = pciAddress(located[i])
		}
		d.Devices = append(d.Devices, described)
	}
	return d
}

func describeWatch(watcher memory.Watcher) string {
	watch, err := watcher.WatchMemory()
	if err != nil {
		return "no, so memory outside Go's heap is registered for each use: " + err.Error()
	}
	_ = watch.Close() // only its successful start matters
	return "yes"
}

func typeNames(types []memory.Type) (names []string) {
	for _, t := range types {
		names = append(names, t.String())
	}
	return names
}

func (t transport) print(p *page) {
	if t.Unusable != nil {
		t.Unusable.print(p, "transport "+t.Name)
	}
	for _, d := range t.Domains {
		p.addComment("")
		p.addComment("Memory domain: %s", t.Name)
		p.addComment("    Component: %s", t.Name)
		if d.Allocates != nil {
			p.addField("allocate", strings.Join(d.Allocates, ", ")+" memory")
		}
		if d.Registers != nil {
			p.addField("register", fmt.Sprintf("%s memory, cost: %.0f nsec", strings.Join(d.Registers, ", "), d.Registration.Overhead))
		}
		if d.UnmapWatch != "" {
			p.addField("unmap watch", d.UnmapWatch)
		}
		if d.Copies != nil {
			p.addField("copy", strings.Join(d.Copies, ", ")+" memory")
		}
		if d.MaxKey > 0 {
			p.addField("remote key", fmt.Sprintf("%d bytes", d.MaxKey))
		}
		for _, dev := range d.Devices {
			if dev.Unusable != nil {
				dev.Unusable.print(p, t.Name+" device "+dev.Name)
				dev.printDetails(p)
			} else {
				d.printDevice(p, t.Name, dev)
			}
		}
	}
}

// print avoids the labels "Transport:" and "Device:", by which scripts find what works.
func (u *unusable) print(p *page, subject string) {
	p.addComment("")
	p.addComment("< %s is unusable >", subject)
	p.addField("cause", u.Cause)
	if u.Remedy != "" {
		p.addField("remedy", u.Remedy)
	}
}

func (d domain) printDevice(p *page, transport string, dev device) {
	p.addComment("")
	p.addComment("%14s: %s", "Transport", transport)
	p.addComment("%14s: %s", "Device", dev.Name)
	kind := map[uct.Reach]string{uct.Process: "loopback", uct.Host: "intra-node", uct.Network: "network"}[d.reach]
	if d.caps.Has(uct.CapCopy) {
		kind = "accelerator"
	}
	p.addComment("%14s: %s", "Type", kind)
	if dev.PCI != "" {
		p.addComment("%14s: %s", "System device", dev.PCI)
	}
	for _, address := range dev.Addresses {
		p.addComment("%14s: %s", "Address", address)
	}
	dev.printDetails(p)
	p.addComment("")
	p.addComment("     capabilities:")
	if d.caps.Has(uct.CapMessages) {
		d.Message.print(p, "")
		p.addField("am_short", formatLimit(d.MaxShort))
		p.addField("am_bcopy", formatLimit(d.MaxBuffered))
		p.addField("am_zcopy", formatLimit(d.MaxZeroCopy))
	}
	if d.caps&(uct.CapPut|uct.CapGet) != 0 {
		d.Transfer.print(p, "rma ")
	}
	if d.caps.Has(uct.CapCopy) {
		d.ToDevice.print(p, "h2d ")
		d.FromDevice.print(p, "d2h ")
	}
	for _, row := range []struct {
		caps        uct.Caps
		name, value string
	}{
		{uct.CapPut, "put", formatLimit(d.MaxTransfer)},
		{uct.CapGet, "get", formatLimit(d.MaxTransfer)},
		{uct.CapAtomic32, "atomic32", "all operations"},
		{uct.CapAtomic64, "atomic64", "all operations"},
		{uct.CapHolds, "batching", "consecutive messages are coalesced"},
		{uct.CapLocalRegion, "local buffers", "must be registered"},
		{uct.CapRecall, "recall", "a pending send can always release its buffer"},
		{uct.CapLatePut, "late put", "a put may write to its region after the region is closed"},
		{uct.CapDeviceAtomics, "device atomics", "not atomic with respect to CPU atomics"},
		{uct.CapCopy, "copy", "to and from device memory, within the process"},
		{uct.CapAccelerator, "accelerator", "locates and allocates device memory"},
		{uct.CapSettle, "synchronize", "can wait until the device has finished all memory accesses"},
		{uct.CapFatalAccess, "access violation", "fails the endpoint"},
		{uct.CapCopiesSends, "sends", "are copied; put and get are not"},
	} {
		if d.caps.Has(row.caps) {
			p.addField(row.name, row.value)
		}
	}
}

func (dev device) printDetails(p *page) {
	for _, detail := range dev.Details {
		p.addField(detail.Name, detail.Value)
	}
}

func (c cost) print(p *page, prefix string) {
	if c.PerByte > 0 {
		p.addField(prefix+"bandwidth", formatBandwidth(c.PerByte))
	}
	p.addField(prefix+"latency", fmt.Sprintf("%.0f nsec", c.Latency))
	p.addField(prefix+"overhead", fmt.Sprintf("%.0f nsec", c.Overhead))
}

// formatBandwidth uses ucx_info's megabyte, which is 2^20 bytes.
func formatBandwidth(nanosecondsPerByte float64) string {
	return fmt.Sprintf("%.0f MB/sec", 1e9/nanosecondsPerByte/(1<<20))
}

func formatLimit(size int) string {
	if size == math.MaxInt {
		return "unlimited"
	}
	return "<= " + config.FormatSize(size)
}
