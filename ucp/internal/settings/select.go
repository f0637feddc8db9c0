package settings

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/gocx-project/gocx/ucs/config"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/ucs/topo"
)

// transportAliases are UCX's words for several transports, or for one that gocx names otherwise.
var transportAliases = map[string][]string{
	"sm":    {"shm", "cma"},
	"shm":   {"shm", "cma"},
	"mm":    {"shm"},
	"posix": {"shm"},
	"sysv":  {"shm"},
	"ib":    {"rc_verbs", "rc_mlx5"},
	"rc":    {"rc_verbs", "rc_mlx5"},
	"rc_v":  {"rc_verbs"},
	"rc_x":  {"rc_mlx5"},
	"cuda":  {"cuda_copy", "cuda_ipc", "gdr_copy"},
}

// ucxTransports are valid in a list, and select nothing unless a component has the name.
var ucxTransports = strings.Fields(`rc_verbs rc_mlx5 rc_gda cuda_copy cuda_ipc gdr_copy
	ud ud_v ud_x ud_verbs ud_mlx5 dc dc_x dc_mlx5 srd gga gga_mlx5 knem xpmem rdmacm sockcm
	rocm rocm_copy rocm_ipc rocm_gdr ze ze_copy ze_ipc gaudi gaudi_gdr ugni ugni_smsg ugni_udt ugni_rdma`)

func (p *parser) parseTransports(value string) error {
	list, err := config.ParseList(value)
	if err != nil {
		return err
	}
	var own []string
	for _, component := range p.Components {
		own = append(own, component.Name())
	}
	valid := slices.Concat(own, []string{"all"}, slices.Sorted(maps.Keys(transportAliases)), ucxTransports)
	chosen := config.List{Except: list.Except}
	for _, item := range list.Names {
		item, literal := strings.CutPrefix(item, `\`)
		item, auxiliary := strings.CutSuffix(strings.ToLower(item), ":aux")
		name, err := config.ParseChoice(item, valid...)
		if err != nil {
			return err
		}
		// UCX wires up over an auxiliary transport; gocx always does so over a socket.
		if auxiliary {
			continue
		}
		chosen.Names = append(chosen.Names, name)
		if !literal || !slices.Contains(own, name) {
			chosen.Names = append(chosen.Names, transportAliases[name]...)
		}
	}
	p.IsSelected = chosen.Has
	return nil
}

func (p *parser) parseNetDevices(value string) error {
	list, err := config.ParseList(value)
	if err != nil || len(list.Names) == 0 {
		return err
	}
	interfaces, err := net.Interfaces()
	if err != nil {
		return fmt.Errorf("listing the devices: %w", sys.AnnotateFDLimit(err))
	}
	var present []string
	for _, device := range interfaces {
		present = append(present, device.Name)
	}
	for _, port := range topo.System.RDMAPorts() {
		present = append(present, port.Name)
	}
	return p.selectDevices(list, present)
}

// selectDevices turns list into the names to use. One list often serves unlike
// hosts, so an absent device is an error only where it would leave none.
func (p *parser) selectDevices(list config.List, present []string) error {
	named := config.List{Except: list.Except}
	var absent []string
	for _, name := range list.Names {
		before := len(named.Names)
		for _, device := range present {
			adapter, _, _ := strings.Cut(device, ":")
			if strings.EqualFold(name, device) || strings.EqualFold(name, adapter) {
				named.Names = append(named.Names, device)
			}
		}
		if len(named.Names) == before {
			absent = append(absent, name)
		}
	}
	use := slices.DeleteFunc(slices.Clone(present), func(device string) bool { return !named.Has(device) })
	switch {
	case list.Except && len(use) == 0:
		return errors.New("no device is left; to do without the network, set GOCX_TLS=^tcp")
	case !list.Except && len(absent) > 0:
		problem := fmt.Sprintf("this host has no network device %q; the nearest is %q",
			strings.Join(absent, ","), config.ClosestMatch(absent[0], present))
		if len(use) == 0 {
			// RDMA ports that this host lacks are skipped like transports that it lacks.
			if slices.ContainsFunc(absent, func(name string) bool { return !strings.Contains(name, ":") }) {
				return errors.New(problem)
			}
			use = absent // an empty list would mean every device
		}
		p.warnings = append(p.warnings, "NET_DEVICES: "+problem)
	}
	p.Transport.NetDevices = use
	return nil
}
