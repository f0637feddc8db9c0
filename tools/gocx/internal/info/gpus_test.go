package info

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/uct/cuda/nvml"
)

func TestGPUsAndTheirLinks(t *testing.T) {
	m := &nvml.Machine{CUDA: "13.0", Missing: []nvml.MissingSource{{Source: "NVML", Cause: "one is lost", Remedy: "look"}}, GPUs: []nvml.GPU{
		{
			Name: "cuda0", Node: 0, Usable: true, Model: "Card\n", BusID: "0000:03:00.0",
			Memory: nvml.MemorySize{Total: 80 << 30, Free: new(uint64(0))}, BAR1: nvml.MemorySize{Total: 256 << 20},
			NVLinks: map[string]int{nvml.Switch: 18}, NearestNICs: []string{"mlx5_0:1", "mlx5_1:1"},
		},
		{Name: "0000:81:00.0", Node: 1, NVLinks: map[string]int{nvml.Switch: 12}},
	}}
	var p page
	printGPUs(&p, m)
	printGPUDistances(&p, locateGPUs(m.GPUs))
	const expected = `#
# < NVML is unusable >
#                cause: one is lost
#               remedy: look
#
# GPU: cuda0
#                model: Card\n
#         CUDA version: 13.0
#          PCI address: 0000:03:00.0
#               memory: 81920 MB, of which 0 are free
#                 BAR1: 256 MB
#              NVLinks: 18 to switch
#         nearest NICs: mlx5_0:1, mlx5_1:1
#
# GPU: 0000:81:00.0, which CUDA does not show to this process
#         CUDA version: 13.0
#              NVLinks: 12 to switch
#
# Distances between GPUs
#
#                 cuda0        0000:81:00.0  nearest NICs
#   cuda0         same         system+NV12   mlx5_0:1,mlx5_1:1
#   0000:81:00.0  system+NV12  same
`
	if diff := cmp.Diff(expected, p.String()); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}
