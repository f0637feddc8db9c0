package info

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucs/topo"
	"github.com/gocx-project/gocx/uct/cuda/nvml"
)

func TestQuotaIsTheLeastOfTheVisibleGroups(t *testing.T) {
	const v2, v1 = "30 1 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n", "31 1 0:27 /pod /cg rw - cgroup cgroup rw,cpu,cpuacct\n"
	for name, c := range map[string]struct {
		groups, mounts string
		files          map[string]string
		expected       float64
	}{
		"none":           {"0::/a\n", v2, map[string]string{"cg/a/cpu.max": "max 100000\n"}, math.Inf(1)},
		"an ancestor's":  {"0::/a/b\n", v2, map[string]string{"cg/a/b/cpu.max": "300000 100000\n", "cg/a/cpu.max": "150000 100000\n"}, 1.5},
		"a namespace's":  {"0::/\n", v2, map[string]string{"cg/cpu.max": "50000 100000\n"}, 0.5},
		"version 1":      {"3:cpuset:/x\n2:cpu,cpuacct:/pod\n", v1, map[string]string{"cg/cpu.cfs_quota_us": "25000\n", "cg/cpu.cfs_period_us": "100000\n"}, 0.25},
		"version 1 none": {"2:cpu,cpuacct:/pod\n", v1, map[string]string{"cg/cpu.cfs_quota_us": "-1\n", "cg/cpu.cfs_period_us": "100000\n"}, math.Inf(1)},
		"another's":      {"2:cpu,cpuacct:/pod2\n", v1, map[string]string{"cg/cpu.cfs_quota_us": "1000\n", "cg/cpu.cfs_period_us": "100000\n"}, math.Inf(1)},
	} {
		files := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.groups)}, "proc/self/mountinfo": {Data: []byte(c.mounts)}}
		for name, text := range c.files {
			files[name] = &fstest.MapFile{Data: []byte(text)}
		}
		if got, _ := cpuQuota(files); got != c.expected {
			t.Errorf("%s: got %v, expected %v", name, got, c.expected)
		}
	}
}

func sysfsWith(t *testing.T, files map[string]string) topo.Sysfs {
	root := t.TempDir()
	for name, text := range files {
		name = filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return topo.Sysfs(root)
}

// These take hardware, or a change to the whole machine.
func TestChecksOfDescribedMachines(t *testing.T) {
	down := &unusable{"the port is down", "check its cable"}
	ports := sysfsWith(t, map[string]string{"class/infiniband/mlx5_0/ports/1/state": ""})
	undriven := sysfsWith(t, map[string]string{"bus/pci/devices/0000:01:00.0/vendor": "0x15b3", "bus/pci/devices/0000:01:00.0/class": "0x020700"})
	verbs := func(t transport) host { return host{sysfs: ports, transports: map[string]transport{"rc_verbs": t}} }
	gpu := func(usable bool, module string) nvml.GPU { return nvml.GPU{Usable: usable, Module: module} }
	for name, c := range map[string]struct {
		got      findings
		expected []string // a severity, and the start of its remedy
	}{
		"Yama off":      {findings{host{system: &system{PtraceScope: new(0)}}.checkPtrace()}, []string{"ok "}},
		"Yama on":       {findings{host{system: &system{PtraceScope: new(1)}}.checkPtrace()}, []string{"note sysctl"}},
		"no driver":     {host{sysfs: undriven}.checkAdapters(), []string{"warning modprobe"}},
		"no port works": {verbs(transport{Unusable: down}).checkPorts(), []string{"failure check"}},
		"one port down": {verbs(transport{Domains: []domain{{Devices: []device{{}, {Unusable: down}}}}}).checkPorts(), []string{"ok ", "warning check"}},
		"no CUDA": {
			host{gpus: &nvml.Machine{GPUs: []nvml.GPU{gpu(false, "nouveau"), gpu(false, "")}, Missing: []nvml.MissingSource{{Source: "CUDA", Remedy: "install it"}}}}.checkGPUs(),
			[]string{"failure unbind", "failure install"},
		},
		"a hidden GPU, and no gdrcopy": {
			host{gpus: &nvml.Machine{GPUs: []nvml.GPU{gpu(true, "nvidia"), gpu(false, "nvidia")}}, transports: map[string]transport{"gdr_copy": {Unusable: down}}}.checkGPUs(),
			[]string{"ok ", "note see", "note check"},
		},
	} {
		var got []string
		for _, f := range c.got {
			word, _, _ := strings.Cut(f.Remedy, " ")
			got = append(got, string(f.Severity)+" "+word)
		}
		if diff := cmp.Diff(c.expected, got); diff != "" {
			t.Errorf("%s (-expected +got):\n%s", name, diff)
		}
	}
}
