//go:build cuda

package devicetest

import (
	"testing"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/cuda"
	"github.com/gocx-project/gocx/uct/cuda/cudacopy"
	"github.com/gocx-project/gocx/uct/cuda/cudaipc"
	"github.com/gocx-project/gocx/uct/cuda/cudatest"
	"github.com/gocx-project/gocx/uct/cuda/gdrcopy"
)

var configs = []transportConfig{
	{name: "self", list: "self,cuda_copy", platform: newGPUPlatform(cudatest.Device), loopback: true},
	{name: "ipc", list: "sm,cuda", direct: "cuda_ipc", platform: newGPUPlatform(cudatest.Device)},
	{name: "tcp", list: "tcp,cuda_copy,gdr_copy", platform: newGPUPlatform(cudatest.Device)},
	{name: "managed", list: "sm,cuda", platform: newGPUPlatform(cudatest.Managed)},
}

// checksStreams says that a wrong stream is an error. A driver would follow the pointer.
func checksStreams() bool { return false }

type gpu struct {
	t         *testing.T
	allocator cudatest.Kind
}

func newGPUPlatform(kind cudatest.Kind) func(*testing.T) platform {
	return func(t *testing.T) platform {
		cudatest.Watch(t)
		return gpu{t, kind}
	}
}

func (gpu) components() []uct.Component {
	return []uct.Component{cudacopy.Component{}, cudaipc.Component{}, gdrcopy.Component{}}
}

func (g gpu) kind() memory.Type {
	if g.allocator == cudatest.Managed {
		return cuda.Managed
	}
	return cuda.Memory
}

func (g gpu) allocate(size int) allocation {
	return gpuMemory{cudatest.Alloc(g.t, g.allocator, 0, size)}
}

type gpuMemory struct{ *cudatest.Memory }

func (m gpuMemory) address() uintptr  { return m.Address }
func (m gpuMemory) write(data []byte) { m.Write(0, data) }
func (m gpuMemory) read() []byte      { return m.Read(0, m.Size) }

// produce returns a stream that finishes by itself, some milliseconds later.
func (m gpuMemory) produce(data []byte) (uintptr, func()) { return m.Produce(0, data), func() {} }

// newGPUBuffer returns a test buffer of another kind, or on another GPU, than the fixture's.
func (f *fixture) newGPUBuffer(kind cudatest.Kind, device int, contents []byte) (testBuffer, *cudatest.Memory) {
	m := cudatest.Alloc(f.T, kind, device, len(contents))
	m.Write(0, contents)
	s := testBuffer{f.context.Pointer(m.Address, m.Size), gpuMemory{m}}
	f.must(s.Err())
	return s, m
}
