package info

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/config"
	"github.com/gocx-project/gocx/ucs/sys"
)

type system struct {
	Host      string `json:"host"`
	Kernel    string `json:"kernel"`
	CPUVendor string `json:"cpu_vendor,omitzero"`
	CPUModel  string `json:"cpu_model,omitzero"`
	CPUs      int    `json:"cpus"` // that this process may run on
	MaxProcs  int    `json:"gomaxprocs"`
	PageSize  int    `json:"page_size"`
	Memory    uint64 `json:"memory_bytes"`
	// The limits are -1 where there is none.
	Descriptors  int `json:"descriptor_limit"`
	LockedMemory int `json:"locked_memory_limit"`
	// PtraceScope is nil without Yama. Above 0 it denies cma between unrelated processes.
	PtraceScope *int    `json:"ptrace_scope,omitzero"`
	SyscallCost float64 `json:"system_call_ns"`
	CopyCost    float64 `json:"copy_per_byte_ns"`
}

func readSystem() (*system, error) {
	var name unix.Utsname
	var memory unix.Sysinfo_t
	var descriptors, locked unix.Rlimit
	for _, err := range []error{
		unix.Uname(&name), unix.Sysinfo(&memory),
		unix.Getrlimit(unix.RLIMIT_NOFILE, &descriptors), unix.Getrlimit(unix.RLIMIT_MEMLOCK, &locked),
	} {
		if err != nil {
			return nil, fmt.Errorf("reading system information: %w", err)
		}
	}
	cpu := readCPUInfo()
	s := &system{
		Host:      unix.ByteSliceToString(name.Nodename[:]),
		Kernel:    unix.ByteSliceToString(name.Release[:]) + " " + unix.ByteSliceToString(name.Machine[:]),
		CPUVendor: cpu["vendor_id"] + cpu["CPU implementer"], CPUModel: cpu["model name"],
		CPUs: runtime.NumCPU(), MaxProcs: runtime.GOMAXPROCS(0),
		PageSize: os.Getpagesize(), Memory: memory.Totalram * uint64(memory.Unit),
		Descriptors: int(descriptors.Cur), LockedMemory: int(locked.Cur),
		SyscallCost: sys.SyscallCost(), CopyCost: sys.CopyCost(),
	}
	if s.CPUModel == "" {
		s.CPUModel = cpu["CPU part"] // arm64
	}
	text, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	if scope, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
		s.PtraceScope = &scope
	}
	return s, nil
}

// readCPUInfo returns the first entry of /proc/cpuinfo, or nothing if that is hidden.
func readCPUInfo() map[string]string {
	text, _ := os.ReadFile("/proc/cpuinfo")
	entry, _, _ := strings.Cut(string(text), "\n\n")
	fields := map[string]string{}
	for line := range strings.Lines(entry) {
		name, value, _ := strings.Cut(line, ":")
		fields[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	return fields
}

func (s *system) print(p *page) {
	rlimit := func(value int, format func(int) string) string {
		if value < 0 {
			return "unlimited"
		}
		return format(value)
	}
	p.addComment("Host: %s", s.Host)
	p.addComment("Kernel: %s", s.Kernel)
	p.addComment("CPU vendor: %s", s.CPUVendor)
	p.addComment("CPU model: %s", s.CPUModel)
	p.addComment("CPUs: %d, GOMAXPROCS: %d", s.CPUs, s.MaxProcs)
	p.addComment("Memory: %d MB, page size: %s", s.Memory>>20, config.FormatSize(s.PageSize))
	p.addComment("Descriptor limit: %s", rlimit(s.Descriptors, strconv.Itoa))
	p.addComment("Locked memory limit: %s", rlimit(s.LockedMemory, config.FormatSize))
	if s.PtraceScope != nil {
		p.addComment("Yama ptrace scope: %d (above 0, cma is denied to ordinary users)", *s.PtraceScope)
	}
	p.addComment("System call: %.0f nsec", s.SyscallCost)
	p.addComment("Memory copy, in cache: %s", formatBandwidth(s.CopyCost))
}
