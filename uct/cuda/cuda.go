// Package cuda names the memory types of NVIDIA's GPUs. The transports for them
// are in the packages cudacopy, cudaipc and gdrcopy.
package cuda

import "github.com/gocx-project/gocx/ucs/memory"

// The memory types.
const (
	// Memory is a GPU's own memory, however it was allocated.
	Memory memory.Type = "cuda"
	// Managed is memory that the driver moves between the host and the GPUs.
	Managed memory.Type = "cuda-managed"
)
