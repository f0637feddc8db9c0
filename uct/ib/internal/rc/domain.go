package rc

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ib"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

// A domain is one port and a protection domain.
type domain struct {
	uct.NoMemory
	*port
	id         uint64
	pd         *verbs.PD
	driver     Driver
	exporter   ib.Exporter
	keepalive  time.Duration
	origin     verbs.Address // what the addresses of all peers share
	domainAttr uct.Attr
	devices    []uct.Device
	aliases    atomic.Uint64 // how many there have been

	events  *os.File // a duplicate of the context's descriptor, for the netpoller
	watcher sync.WaitGroup

	mu           sync.Mutex
	allResources map[*resources]struct{}
	regions      map[*region]struct{} // keeps their memory from the collector
}

func newDomain(p *port, s *portScan) (_ *domain, err error) {
	d := &domain{
		port: p, id: rand.Uint64(), driver: s.driver, exporter: s.exporter, keepalive: cmp.Or(s.config.Keepalive, uct.DefaultKeepalive),
		origin:       verbs.Address{Port: p.number, ServiceLevel: s.config.ServiceLevel, TrafficClass: s.config.TrafficClass},
		devices:      []uct.Device{{Name: p.name, Details: p.listDetails()}},
		allResources: map[*resources]struct{}{}, regions: map[*region]struct{}{},
	}
	if d.pd, err = p.context.AllocPD(); err != nil {
		return nil, explainResourceError("allocating a protection domain", err)
	}
	if d.domainAttr, err = d.buildAttr(s.config.NoDirect); err == nil {
		err = d.watchEvents()
	}
	if err != nil {
		return nil, errors.Join(err, d.pd.Close())
	}
	return d, nil
}

const (
	maxTransfer = 1 << 20
	// One hop through an adapter, a switch and an adapter. It cannot be measured without a peer.
	wireLatency = 1000
	// A doorbell's way over the bus.
	doorbellCost = 40
)

func (d *domain) buildAttr(noDirect bool) (uct.Attr, error) {
	registration, err := d.measureRegistration()
	wire, overhead := 8/d.rateGbps(), doorbellCost+d.driver.Overhead()
	attr := uct.Attr{
		Caps: uct.CapMessages | uct.CapRecall | uct.CapCopiesSends, Reach: uct.Network, Family: "rc",
		MaxShort: maxPayload, MaxBuffered: maxPayload, MaxZeroCopy: maxPayload,
		Message: uct.Cost{Latency: wireLatency, Overhead: overhead, PerByte: wire + 2*sys.CopyCost()},
	}
	if noDirect {
		return attr, err
	}
	attr.Caps |= uct.CapPut | uct.CapGet | uct.CapLocalRegion | uct.CapFatalAccess
	switch d.device.AtomicCap {
	case verbs.AtomicGlobal:
		attr.Caps |= uct.CapAtomic64
	case verbs.AtomicHCA:
		attr.Caps |= uct.CapAtomic64 | uct.CapDeviceAtomics
	}
	attr.MaxTransfer = min(maxTransfer, int(d.attr.MaxMessage))
	attr.MaxUnregistered = slotSize
	attr.MaxKey = keySize
	attr.Transfer = uct.Cost{Latency: 2 * wireLatency, Overhead: overhead, PerByte: wire}
	attr.Registration = registration
	attr.Registers = []memory.Type{memory.Host}
	if d.exporter != nil {
		attr.Registers = append(attr.Registers, d.exporter.Types()...)
	}
	return attr, err
}

// measureRegistration also finds a device that cannot register at all.
func (d *domain) measureRegistration() (cost uct.Cost, err error) {
	pages := make([]byte, 32<<10)
	took := func(b []byte) float64 {
		return sys.MeasureMinTime(func() {
			var mr *verbs.MR
			if mr, err = d.pinOwn(b, 0); err == nil {
				err = mr.Close()
			}
		})
	}
	cost.Overhead = took(pages[:1])
	cost.PerByte = max(took(pages)-cost.Overhead, 1) / float64(len(pages))
	return cost, err
}

func (d *domain) Attr() uct.Attr        { return d.domainAttr }
func (d *domain) Devices() []uct.Device { return d.devices }

func (d *domain) Open(loop *uct.Loop) (uct.Interface, error) {
	return &iface{domain: d, loop: loop}, nil
}

func (d *domain) Close() error {
	err := d.events.Close()
	d.watcher.Wait()
	if err = errors.Join(err, d.pd.Close(), d.context.Close()); err != nil {
		return fmt.Errorf("closing %s: %w", d.name, err)
	}
	return nil
}

// watchEvents reads asynchronous events until Close. Destroying a queue waits
// for its events to be acknowledged, so this cannot be left to a loop's owner.
func (d *domain) watchEvents() error {
	fd, err := unix.FcntlInt(uintptr(d.context.AsyncFD), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return explainResourceError("watching for events", err)
	}
	err = unix.SetNonblock(fd, true) // for both descriptors, and makes os.NewFile use the netpoller
	d.events = os.NewFile(uintptr(fd), "gocx-rdma-events")
	raw, rawErr := d.events.SyscallConn()
	if err = errors.Join(err, rawErr); err != nil {
		return errors.Join(err, d.events.Close())
	}
	d.watcher.Go(func() {
		_ = raw.Read(func(uintptr) bool { // ends with the file
			for event, err := d.context.NextEvent(); err == nil; event, err = d.context.NextEvent() {
				d.dispatchEvent(event)
			}
			return false
		})
	})
	return nil
}

func (d *domain) dispatchEvent(event verbs.Event) {
	if _, matters := eventTexts[event.Type]; matters {
		d.mu.Lock()
		defer d.mu.Unlock()
		for h := range d.allResources {
			h.queueEvent(event)
		}
	}
}
