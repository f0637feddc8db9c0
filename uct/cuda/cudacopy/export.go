package cudacopy

import (
	"os"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct/cuda"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
	"github.com/gocx-project/gocx/uct/cuda/internal/engine"
)

// Exporter lets an RDMA transport register a GPU's memory. It is an ib.Exporter.
type Exporter struct{}

// Types returns the one type whose pages stay where they are.
func (Exporter) Types() []memory.Type { return []memory.Type{cuda.Memory} }

// ExportDMABuf exports the whole pages that span lies in.
func (Exporter) ExportDMABuf(span memory.Span) (fd int, offset uint64, err error) {
	system, err := engine.Open()
	if err != nil {
		return -1, 0, err
	}
	defer func() { _ = system.Close() }() // the descriptor holds the memory
	page := uint64(os.Getpagesize())
	offset = span.Address() % page
	err = system.Do(span.Device(), func() (err error) {
		fd, err = driver.ExportDMABuf(driver.Pointer(span.Address()-offset), (offset+uint64(span.Len())+page-1)/page*page)
		return err
	})
	return fd, offset, err
}
