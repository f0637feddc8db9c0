package info

import (
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/config"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/ucs/topo"
	"github.com/gocx-project/gocx/uct/all"
	"github.com/gocx-project/gocx/uct/cuda/nvml"
)

type severity string

const (
	severityOK      severity = "ok"
	severityNote    severity = "note"    // matters only on other hardware, or very little
	severityWarning severity = "warning" // jobs run, but slower or smaller than they could
	severityFailure severity = "failure" // something that this machine has cannot be used
)

// A finding is the outcome of one check.
type finding struct {
	Check    string   `json:"check"`
	Severity severity `json:"verdict"`
	Found    string   `json:"found"`
	Remedy   string   `json:"remedy,omitzero"`
}

type findings []finding

const (
	minDescriptors  = 4096
	minLockedMemory = 1 << 30
)

// A host holds the inputs of the checks.
type host struct {
	files      fs.FS // from the root
	sysfs      topo.Sysfs
	system     *system
	transports map[string]transport
	gpus       *nvml.Machine
}

func checkMachine() (findings, error) {
	s, err := readSystem()
	if err != nil {
		return nil, err
	}
	h := host{os.DirFS("/"), topo.System, s, map[string]transport{}, nvml.Survey()}
	for _, component := range all.Components() {
		h.transports[component.Name()] = probeTransport(component, nil)
	}
	return slices.Concat(
		findings{
			checkSettings(), h.checkDescriptors(), h.checkLockedMemory(), h.checkQuota(runtime.NumCPU()),
			h.checkSharedMemory(), checkMembarrier(), h.checkPtrace(), h.checkNetwork(),
		},
		h.checkAdapters(), h.checkPorts(), h.checkGPUs()), nil
}

func checkSettings() finding {
	c, err := ucp.Open(ucp.Config{Components: all.Components()})
	if err != nil {
		return finding{"settings", severityFailure, strings.TrimPrefix(err.Error(), "gocx: "), "correct the GOCX_ and UCX_ variables; gocx info -f explains each"}
	}
	_ = c.Close() // it has no resources
	return finding{Check: "settings", Severity: severityOK, Found: "a context opens"}
}

// checkDescriptors sees the limit as any Go program does: raised to the hard one.
func (h host) checkDescriptors() finding {
	f := finding{Check: "descriptors", Severity: severityOK, Found: fmt.Sprintf("%d, and each endpoint takes one", h.system.Descriptors)}
	if h.system.Descriptors+1 < minDescriptors { // Go raises the limit to one below the hard limit
		f.Severity = severityWarning
		f.Remedy = "raise ulimit -Hn: nofile in /etc/security/limits.conf, LimitNOFILE= for systemd, --ulimit nofile= for a container"
	}
	return f
}

// checkLockedMemory attempts to lock memory, since a capability may lift the
// limit. PROT_NONE pages count toward the limit and use no memory.
func (h host) checkLockedMemory() finding {
	f := finding{Check: "locked_memory", Severity: severityOK, Found: config.FormatSize(minLockedMemory) + " or more can be locked"}
	pages, err := unix.Mmap(-1, 0, minLockedMemory, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_LOCKED)
	if err == nil {
		_ = unix.Munmap(pages)
	}
	if limit := h.system.LockedMemory; err != nil && limit >= 0 && limit < minLockedMemory {
		f.Severity = severityWarning
		f.Found = "limited to " + config.FormatSize(limit) + ", which bounds what RDMA can register"
		f.Remedy = "set ulimit -l unlimited: memlock in /etc/security/limits.conf, LimitMEMLOCK=infinity for systemd, --ulimit memlock=-1 for a container"
		if len(h.sysfs.RDMAPorts()) == 0 {
			f.Severity = severityNote
			f.Found = f.Found + "; this host has no RDMA device"
		}
	}
	return f
}

func (h host) checkQuota(cpus int) finding {
	quota, file := cpuQuota(h.files)
	if quota >= float64(cpus) {
		return finding{Check: "cpu_quota", Severity: severityOK, Found: fmt.Sprintf("none below the %d CPUs allowed", cpus)}
	}
	return finding{
		"cpu_quota", severityWarning, fmt.Sprintf("%.3g of %d CPUs, by %s; once it is exhausted, every thread is throttled until the next period", quota, cpus, file),
		"give the job whole CPUs in place of a quota: --cpuset-cpus for a container, AllowedCPUs= for systemd",
	}
}

func (h host) checkSharedMemory() finding {
	if u := h.transports["shm"].Unusable; u != nil {
		return u.toFinding("shared_memory", severityFailure, "shm")
	}
	return finding{Check: "shared_memory", Severity: severityOK, Found: "sealed memory files work"}
}

func checkMembarrier() finding {
	if sys.GlobalMembarrier() {
		return finding{Check: "membarrier", Severity: severityOK, Found: "allowed"}
	}
	return finding{"membarrier", severityWarning, "denied, so each send on shm executes a memory fence", "allow membarrier in the seccomp profile"}
}

func (h host) checkPtrace() finding {
	if u := h.transports["cma"].Unusable; u != nil {
		return u.toFinding("ptrace_scope", severityWarning, "cma")
	}
	if scope := h.system.PtraceScope; scope != nil && *scope > 0 {
		remedy := "sysctl kernel.yama.ptrace_scope=0, which also lets a user's processes debug each other"
		if *scope >= 3 {
			remedy += "; this scope lasts until a reboot"
		}
		return finding{"ptrace_scope", severityNote, fmt.Sprintf("Yama's scope is %d, which denies cma between an ordinary user's ranks; long messages are copied through the shm ring", *scope), remedy}
	}
	return finding{Check: "ptrace_scope", Severity: severityOK, Found: "neither Yama nor seccomp denies cma"}
}

func (u *unusable) toFinding(check string, v severity, subject string) finding {
	return finding{check, v, subject + ": " + u.Cause, u.Remedy}
}

func (list findings) print(p *page) {
	for _, f := range list {
		p.addComment("%-8s %-14s %s", f.Severity, f.Check, f.Found)
		if f.Remedy != "" {
			p.addComment("%23s %s", "remedy:", f.Remedy)
		}
	}
}

// err names the checks that failed, if any did.
func (list findings) err() error {
	var names []string
	for _, f := range list {
		if f.Severity == severityFailure {
			names = append(names, f.Check)
		}
	}
	if names == nil {
		return nil
	}
	return fmt.Errorf("failed checks: %s", strings.Join(slices.Compact(names), ", "))
}
