package cudatest

import (
	"errors"

	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

// allocateFromPool allocates from the GPU's exportable pool, which exists while it has allocations.
func (m *Memory) allocateFromPool() (p driver.Pointer, err error) {
	g := m.gpu
	if g.poolAllocationCount == 0 {
		if g.pool, err = g.device.NewExportablePool(); err != nil {
			return 0, err
		}
	}
	g.poolAllocationCount++
	p, err = g.pool.Alloc(uint64(m.Size), g.stream)
	m.free = func() error {
		err := driver.Free(p)
		g.poolAllocationCount--
		if g.poolAllocationCount == 0 {
			err = errors.Join(err, g.pool.Destroy())
		}
		return err
	}
	return p, errors.Join(err, g.stream.Synchronize())
}

// mapChunk maps new memory at p, which is reserved.
func (g *gpu) mapChunk(p driver.Pointer, size uint64, exportable bool) error {
	physical, err := g.device.NewPhysical(size, exportable)
	if err != nil {
		return err
	}
	return errors.Join(physical.Map(p, size), g.device.GrantAccess(p, size), physical.Release())
}

// Remap replaces the chunk of [VirtualSplit] memory that contains offset with a new one at the
// same address, as an expandable segment does after empty_cache. Its contents are arbitrary.
func (m *Memory) Remap(offset int) {
	m.t.Helper()
	p := m.getPointer(offset, 1)
	must(m.t, m.gpu.do(func() error {
		base, size, err := driver.MappedRange(p)
		if err != nil {
			return err
		}
		return errors.Join(driver.Unmap(base, size), m.gpu.mapChunk(base, size, true))
	}))
}
