package info

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/gocx-project/gocx/uct/cuda/nvml"
)

func (t transport) listDevices() (list []device) {
	for _, d := range t.Domains {
		list = append(list, d.Devices...)
	}
	return list
}

func (h host) checkNetwork() finding {
	tcp := h.transports["tcp"]
	if tcp.Unusable != nil {
		return tcp.Unusable.toFinding("network", severityFailure, "tcp")
	}
	var usable []string
	f := finding{Check: "network", Severity: severityWarning, Found: "no device reaches another host"}
	for _, d := range tcp.listDevices() {
		if d.Unusable != nil {
			f.Found = f.Found + "; " + d.Name + ": " + d.Unusable.Cause
			f.Remedy = cmp.Or(f.Remedy, d.Unusable.Remedy)
		} else if slices.ContainsFunc(d.Addresses, netip.Addr.IsGlobalUnicast) {
			usable = append(usable, d.Name)
		}
	}
	if usable != nil {
		return finding{Check: "network", Severity: severityOK, Found: "tcp works on " + strings.Join(usable, ", ")}
	}
	f.Remedy = cmp.Or(f.Remedy, "give this host or container a network device")
	return f
}

// checkAdapters finds the RDMA adapters that the kernel lists nowhere else, since nothing drives them.
func (h host) checkAdapters() (list findings) {
	const mellanox, networkClass = 0x15b3, 0x02
	for _, f := range h.sysfs.Functions(mellanox) {
		switch {
		case f.Class>>16 != networkClass:
		case f.Driver == "":
			list = append(list, finding{"rdma_driver", severityWarning, "the adapter at " + f.Name + " has no driver", "modprobe mlx5_ib, or mlx4_ib for a ConnectX-3"})
		case len(h.sysfs.RDMAPorts()) == 0:
			list = append(list, finding{"rdma_driver", severityWarning, "the adapter at " + f.Name + " has " + f.Driver + ", but no RDMA port", "modprobe mlx5_ib, or mlx4_ib for a ConnectX-3"})
		}
	}
	return list
}

func (h host) checkPorts() (list findings) {
	verbs := h.transports["rc_verbs"]
	if verbs.Unusable != nil {
		if len(h.sysfs.RDMAPorts()) == 0 {
			return findings{{Check: "rdma_port", Severity: severityOK, Found: "this host has no RDMA device"}}
		}
		return findings{verbs.Unusable.toFinding("rdma_port", severityFailure, "none works")}
	}
	for _, d := range verbs.listDevices() {
		if d.Unusable != nil {
			list = append(list, d.Unusable.toFinding("rdma_port", severityWarning, d.Name))
		} else {
			list = append(list, finding{Check: "rdma_port", Severity: severityOK, Found: d.Name + " is active"})
		}
	}
	return list
}

func (h host) checkGPUs() (list findings) {
	const check = "gpu_driver"
	if len(h.gpus.GPUs) == 0 {
		return findings{{Check: check, Severity: severityOK, Found: "this host has no NVIDIA GPU"}}
	}
	gap := slices.IndexFunc(h.gpus.Missing, func(g nvml.MissingSource) bool { return g.Source == "CUDA" })
	for _, g := range h.gpus.GPUs {
		switch {
		case g.Usable:
			list = append(list, finding{Check: check, Severity: severityOK, Found: fmt.Sprintf("%s, with CUDA %s", g.Name, h.gpus.CUDA)})
		case g.Module != "" && g.Module != "nvidia":
			list = append(list, finding{check, severityFailure, g.Name + " is driven by " + g.Module, "unbind it from " + g.Module + ", and load NVIDIA's module"})
		case gap >= 0:
			list = append(list, finding{check, severityFailure, g.Name + ": " + h.gpus.Missing[gap].Cause, h.gpus.Missing[gap].Remedy})
		default:
			list = append(list, finding{check, severityNote, "CUDA does not show " + g.Name + " to this process", "see CUDA_VISIBLE_DEVICES, and a container's --gpus"})
		}
	}
	if !h.gpus.GPUs[0].Usable {
		return list
	}
	for _, needed := range []struct {
		name     string
		severity severity
	}{{"cuda_copy", severityFailure}, {"cuda_ipc", severityWarning}, {"gdr_copy", severityNote}} {
		if u := h.transports[needed.name].Unusable; u != nil {
			list = append(list, u.toFinding(check, needed.severity, needed.name))
		}
	}
	return list
}
