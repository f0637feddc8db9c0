package rc

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/topo"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ib"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

// Open returns a domain for each port that works. The first also lists the ports that do not.
func Open(config uct.Config, driver Driver, exporter ib.Exporter) ([]uct.Domain, error) {
	s := portScan{config: config, driver: driver, exporter: exporter}
	err := verbs.Load()
	if err == nil {
		err = verbs.EachDevice(s.visit)
	}
	switch {
	case len(s.domains) > 0:
		first := s.domains[0].(*domain)
		first.devices = append(first.devices, s.unusable...)
		return s.domains, nil
	case len(s.unusable) > 0:
		return nil, s.summarizeErrors()
	}
	return nil, explainNoDevice(topo.System.RDMAPorts(), err)
}

func explainNoDevice(inKernel []topo.Device, err error) error {
	switch {
	case len(inKernel) == 0:
		return unusableError("load the adapter's driver, or try Soft-RoCE: rdma link add rxe0 type rxe netdev DEVICE", "this host has no RDMA device")
	case errors.Is(err, status.ErrUnsupported):
		return &uct.UnusableError{Cause: err, Remedy: "install libibverbs 34 or later: libibverbs1 and ibverbs-providers, or rdma-core"}
	}
	return unusableError("install its provider (ibverbs-providers), load ib_uverbs, and give a container /dev/infiniband",
		"the kernel has %s, but libibverbs finds no device", inKernel[0].Name)
}

func unusableError(remedy, format string, args ...any) *uct.UnusableError {
	return &uct.UnusableError{Cause: fmt.Errorf(format, args...), Remedy: remedy}
}

// A portScan tries every port.
type portScan struct {
	config   uct.Config
	driver   Driver
	exporter ib.Exporter
	domains  []uct.Domain
	unusable []uct.Device
}

func (s *portScan) summarizeErrors() error {
	var causes []string
	for _, d := range s.unusable {
		causes = append(causes, d.Name+": "+d.Unusable.Cause.Error())
	}
	return unusableError(s.unusable[0].Unusable.Remedy, "%s", strings.Join(causes, "; "))
}

func (s *portScan) visit(device *verbs.Device) {
	if device.Transport != verbs.TransportIB {
		s.unusable = append(s.unusable, uct.Device{Name: device.Name(), Unusable: unusableError("use tcp", "it is neither InfiniBand nor RoCE")})
		return
	}
	// Each port gets a context of its own, so that domains share nothing.
	for number, ports := 1, 1; number <= ports; number++ {
		p, why := openPort(device, uint8(number), s.config.GIDIndex)
		ports = int(p.device.Ports)
		if why == nil {
			why = s.addDomain(p)
		}
		if why != nil {
			s.unusable = append(s.unusable, uct.Device{Name: p.name, Unusable: why, Details: p.listDetails()})
			if p.context != nil {
				_ = p.context.Close() // nothing was made in it
			}
		}
	}
}

func (s *portScan) addDomain(p *port) *uct.UnusableError {
	requested := s.config.NetDevices
	if len(requested) > 0 && !slices.ContainsFunc(requested, func(name string) bool {
		return strings.EqualFold(name, p.name) || strings.EqualFold(name, p.context.Device.Name())
	}) {
		return unusableError("add it to the list", "not in NET_DEVICES")
	}
	if err := s.driver.Supports(p.context); err != nil {
		return &uct.UnusableError{Cause: err, Remedy: "rc_verbs works with any adapter"}
	}
	if why := p.check(); why != nil {
		return why
	}
	d, err := newDomain(p, s)
	if errors.Is(err, status.ErrLimit) {
		return &uct.UnusableError{Cause: err, Remedy: "raise that limit"}
	} else if err != nil {
		return &uct.UnusableError{Cause: err, Remedy: "see the kernel's log"}
	}
	s.domains = append(s.domains, d)
	return nil
}

// memlockLimit returns how many bytes this process may pin, and whether there is a limit.
func memlockLimit() (bytes uint64, limited bool) {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil || limit.Cur == unix.RLIM_INFINITY {
		return 0, false
	}
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
	return limit.Cur, unix.Capget(&header, &sets[0]) != nil || sets[0].Effective&(1<<unix.CAP_IPC_LOCK) == 0
}
