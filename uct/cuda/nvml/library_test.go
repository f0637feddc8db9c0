//go:build cgo

package nvml

import (
	"errors"
	"strings"
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gocx-project/gocx/ucs/topo"
)

// fakeLibrary panics on a call that it does not expect.
type fakeLibrary struct {
	nvml.Interface
	initResult nvml.Return
	old        bool
	devices    []*fakeDevice // nil for one that has fallen off the bus
	users      int
}

func (l *fakeLibrary) Init() nvml.Return {
	if l.initResult == nvml.SUCCESS {
		l.users++
	}
	return l.initResult
}

func (l *fakeLibrary) Shutdown() nvml.Return                         { l.users--; return nvml.SUCCESS }
func (l *fakeLibrary) Extensions() nvml.ExtendedInterface            { return l }
func (l *fakeLibrary) SystemGetDriverVersion() (string, nvml.Return) { return "580.1", nvml.SUCCESS }
func (l *fakeLibrary) DeviceGetCount() (int, nvml.Return)            { return len(l.devices), nvml.SUCCESS }

func (l *fakeLibrary) LookupSymbol(string) error {
	if l.old {
		return errors.New("undefined symbol")
	}
	return nil
}

func (l *fakeLibrary) DeviceGetHandleByIndex(i int) (nvml.Device, nvml.Return) {
	if l.devices[i] == nil {
		return nil, nvml.ERROR_GPU_IS_LOST
	}
	return l.devices[i], nvml.SUCCESS
}

// Values in fakeDevice.links, beside the bus of a GPU.
const (
	linkDown  = 0
	switchBus = 0xc0
)

type fakeDevice struct {
	nvml.Device
	bus   uint32
	uuid  string
	links []uint32
}

func (d *fakeDevice) GetName() (string, nvml.Return) { return "Card", nvml.SUCCESS }
func (d *fakeDevice) GetUUID() (string, nvml.Return) { return d.uuid, nvml.SUCCESS }

func (d *fakeDevice) GetPciInfo() (nvml.PciInfo, nvml.Return) {
	return nvml.PciInfo{Bus: d.bus}, nvml.SUCCESS
}

func (d *fakeDevice) GetMemoryInfo() (nvml.Memory, nvml.Return) {
	return nvml.Memory{Total: 80, Free: 0}, nvml.SUCCESS
}

func (d *fakeDevice) GetBAR1MemoryInfo() (nvml.BAR1Memory, nvml.Return) {
	if d.links == nil {
		return nvml.BAR1Memory{}, nvml.ERROR_NOT_SUPPORTED
	}
	return nvml.BAR1Memory{Bar1Total: 128, Bar1Free: 100}, nvml.SUCCESS
}

func (d *fakeDevice) GetNvLinkState(link int) (nvml.EnableState, nvml.Return) {
	switch {
	case link >= len(d.links):
		return nvml.FEATURE_ENABLED, nvml.ERROR_INVALID_ARGUMENT
	case d.links[link] == linkDown:
		return nvml.FEATURE_DISABLED, nvml.SUCCESS
	}
	return nvml.FEATURE_ENABLED, nvml.SUCCESS
}

func (d *fakeDevice) GetNvLinkRemoteDeviceType(link int) (nvml.IntNvLinkDeviceType, nvml.Return) {
	if d.links[link] == switchBus {
		return nvml.NVLINK_DEVICE_TYPE_SWITCH, nvml.SUCCESS
	}
	return nvml.NVLINK_DEVICE_TYPE_GPU, nvml.SUCCESS
}

func (d *fakeDevice) GetNvLinkRemotePciInfo(link int) (nvml.PciInfo, nvml.Return) {
	return nvml.PciInfo{Bus: d.links[link]}, nvml.SUCCESS
}

func (d *fakeDevice) GetTopologyCommonAncestor(nvml.Device) (nvml.GpuTopologyLevel, nvml.Return) {
	return nvml.TOPOLOGY_HOSTBRIDGE, nvml.SUCCESS
}

func newTwoCardLibrary() *fakeLibrary {
	return &fakeLibrary{devices: []*fakeDevice{
		{bus: 0x03, uuid: "GPU-a", links: []uint32{0x81, linkDown, 0x81, switchBus}},
		{bus: 0x81, uuid: "GPU-b"},
	}}
}

// queryWithLibrary has CUDA show one device, on the second card.
func queryWithLibrary(sysfs topo.Sysfs, library *fakeLibrary, uuid string) *Machine {
	return queryMachine(sysfs, func(m *Machine) {
		g := newGPU("cuda0", "0000:81:00.0")
		g.Usable, g.UUID, g.Memory.Total = true, uuid, 10
		m.GPUs = append(m.GPUs, g)
		m.queryLibrary(library)
	})
}

func TestNVMLIsMatchedByAddress(t *testing.T) {
	library := newTwoCardLibrary()
	m := queryWithLibrary(newSysfs(t, false), library, "GPU-b")
	full := MemorySize{80, new(uint64(0))}
	expectEqual(t, &Machine{Driver: "580.1", GPUs: []GPU{
		{
			Device: topo.Device{Name: "cuda0", Node: 1, PCIPath: farGPU}, Usable: true, BusID: "0000:81:00.0",
			Model: "Card", UUID: "GPU-b", Memory: full, BAR1: MemorySize{Total: 128 << 30}, NearestNICs: []string{"eth0"},
		},
		{
			Device: topo.Device{Name: "0000:03:00.0", Node: 0, PCIPath: nearGPU}, BusID: "0000:03:00.0",
			Model: "Card", UUID: "GPU-a", Module: "nvidia", Link: "16.0 GT/s x16", Memory: full, BAR1: MemorySize{128, new(uint64(100))},
			NVLinks: map[string]int{"cuda0": 2, Switch: 1}, NearestNICs: []string{"eth0"},
		},
	}}, m)
	expectEqual(t, topo.OtherNode, m.GPUs[0].Distance(&m.GPUs[1]))
	expectEqual(t, 0, library.users)
}

func TestNVMLGivesDistancesWithoutSysfs(t *testing.T) {
	gpus := queryWithLibrary(topo.Sysfs(t.TempDir()), newTwoCardLibrary(), "GPU-b").GPUs
	expectEqual(t, []topo.Distance{topo.SameDevice, topo.SameBridge}, []topo.Distance{gpus[0].Distance(&gpus[0]), gpus[0].Distance(&gpus[1])})
	expectEqual(t, []string(nil), gpus[0].NearestNICs)
}

func TestAMIGInstanceKeepsItsOwnMemory(t *testing.T) {
	expectEqual(t, MemorySize{Total: 10}, queryWithLibrary(topo.Sysfs(t.TempDir()), newTwoCardLibrary(), "GPU-instance").GPUs[0].Memory)
}

func TestAnOldNVMLNamesASwitchByAddress(t *testing.T) {
	library := newTwoCardLibrary()
	library.old = true
	expectEqual(t, map[string]int{"cuda0": 2, "0000:c0:00.0": 1}, queryWithLibrary(topo.Sysfs(t.TempDir()), library, "GPU-b").GPUs[1].NVLinks)
}

func TestNVMLFailuresAreMissingSources(t *testing.T) {
	lost := newTwoCardLibrary()
	lost.devices[0] = nil
	for library, expected := range map[*fakeLibrary]string{
		{initResult: nvml.ERROR_DRIVER_NOT_LOADED}: "modprobe nvidia",
		lost: "nvidia-smi",
	} {
		m := queryWithLibrary(topo.Sysfs(t.TempDir()), library, "GPU-b")
		if len(m.GPUs) != 1 || len(m.Missing) != 1 || !strings.Contains(m.Missing[0].Remedy, expected) || library.users != 0 {
			t.Errorf("got %+v with %d users, expected one GPU and the remedy %q", m, library.users, expected)
		}
	}
}
