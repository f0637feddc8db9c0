package nvml

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/gocx-project/gocx/ucs/topo"
)

// The PCI paths of the test machine's functions: a GPU and a port share a switch on node 0.
var (
	nearGPU  = []string{"pci0000:00", "0000:00:01.0", "0000:01:00.0", "0000:03:00.0"}
	nearPort = []string{"pci0000:00", "0000:00:01.0", "0000:01:00.0", "0000:04:00.0"}
	audio    = []string{"pci0000:00", "0000:00:01.0", "0000:01:00.0", "0000:03:00.1"}
	farGPU   = []string{"pci0000:80", "0000:80:01.0", "0000:81:00.0"}
	ethernet = []string{"pci0000:80", "0000:80:01.0", "0000:82:00.0"}
)

type sysfsTree struct {
	t    *testing.T
	root string
}

func (s sysfsTree) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s sysfsTree) write(dir string, files map[string]string) {
	for name, text := range files {
		s.must(os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		s.must(os.WriteFile(filepath.Join(dir, name), []byte(text+"\n"), 0o644))
	}
}

func (s sysfsTree) link(target, name string) {
	s.must(os.MkdirAll(filepath.Dir(name), 0o755))
	s.must(os.Symlink(target, name))
}

func (s sysfsTree) function(path []string, files map[string]string) string {
	dir := filepath.Join(s.root, "devices", filepath.Join(path...))
	s.write(dir, files)
	s.link(dir, filepath.Join(s.root, "bus/pci/devices", path[len(path)-1]))
	return dir
}

func newSysfs(t *testing.T, rdma bool) topo.Sysfs {
	s := sysfsTree{t, t.TempDir()}
	dir := s.function(nearGPU, map[string]string{
		"vendor": "0x10de", "class": "0x030200", "numa_node": "0",
		"current_link_speed": "16.0 GT/s PCIe", "current_link_width": "16",
		"resource": "0x00000000fa000000 0x00000000faffffff 0x40200\n0x0000002000000000 0x000000200fffffff 0x14220c\n0x0 0x0 0x0",
	})
	s.write(s.root, map[string]string{"bus/pci/drivers/nvidia/bind": ""})
	s.link(filepath.Join(s.root, "bus/pci/drivers/nvidia"), filepath.Join(dir, "driver"))
	s.function(audio, map[string]string{"vendor": "0x10de", "class": "0x040300"})
	s.function(farGPU, map[string]string{
		"vendor": "0x10de", "class": "0x030000", "numa_node": "1", "current_link_speed": "Unknown",
		"resource": "0x0000006002000000 0x0000006002ffffff 0x14220c\n0x0 0x0 0x0\n0x0000004000000000 0x0000005fffffffff 0x14220c",
	})
	dir = s.function(ethernet, map[string]string{"vendor": "0x8086", "class": "0x030000", "numa_node": "1", "net/eth0/ifindex": "2"})
	s.link(filepath.Join(dir, "net/eth0"), filepath.Join(s.root, "class/net/eth0"))
	s.write(s.root, map[string]string{"class/net/lo/ifindex": "1"})
	if rdma {
		dir = s.function(nearPort, map[string]string{
			"vendor": "0x15b3", "numa_node": "0", "infiniband/mlx5_0/ports/1/state": "", "infiniband/mlx5_0/ports/2/state": "",
		})
		s.link(filepath.Join(dir, "infiniband/mlx5_0"), filepath.Join(s.root, "class/infiniband/mlx5_0"))
	}
	return topo.Sysfs(s.root)
}

func expectEqual(t *testing.T, expected, got any) {
	t.Helper()
	if d := cmp.Diff(expected, got, cmpopts.IgnoreUnexported(GPU{})); d != "" {
		t.Errorf("(-expected +got):\n%s", d)
	}
}

func TestSysfsAloneFindsTheGPUs(t *testing.T) {
	ports := []string{"mlx5_0:1", "mlx5_0:2"}
	m := queryMachine(newSysfs(t, true))
	expectEqual(t, []GPU{
		{
			Device: topo.Device{Name: "0000:03:00.0", Node: 0, PCIPath: nearGPU}, BusID: "0000:03:00.0",
			Module: "nvidia", Link: "16.0 GT/s x16", BAR1: MemorySize{Total: 256 << 20}, NearestNICs: ports,
		},
		{
			Device: topo.Device{Name: "0000:81:00.0", Node: 1, PCIPath: farGPU}, BusID: "0000:81:00.0",
			BAR1: MemorySize{Total: 128 << 30}, NearestNICs: ports, // although eth0 is closer
		},
	}, m.GPUs)
	expectEqual(t, topo.OtherNode, m.GPUs[0].Distance(&m.GPUs[1]))
}

func TestWithoutRDMAAnInterfaceIsNearest(t *testing.T) {
	for _, g := range queryMachine(newSysfs(t, false)).GPUs {
		expectEqual(t, []string{"eth0"}, g.NearestNICs)
	}
}

func TestSurveyAccountsForEachSource(t *testing.T) {
	m := Survey()
	lacks := map[string]bool{}
	for _, gap := range m.Missing {
		if lacks[gap.Source] = true; gap.Cause == "" || gap.Remedy == "" {
			t.Errorf("the gap %+v does not say why, or what to do", gap)
		}
	}
	if usable := len(m.GPUs) > 0 && m.GPUs[0].Usable; usable == lacks["CUDA"] || m.Driver == "" && !lacks["NVML"] {
		t.Errorf("the survey neither has a source's facts nor lists it as missing: %+v", m)
	}
}
