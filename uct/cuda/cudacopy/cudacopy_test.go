//go:build cuda

package cudacopy_test

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct/cuda"
	"github.com/gocx-project/gocx/uct/cuda/cudacopy"
	"github.com/gocx-project/gocx/uct/cuda/cudatest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFakeDriverExportsWholePages(t *testing.T) {
	cudatest.Watch(t)
	page := os.Getpagesize()
	for _, kind := range []cudatest.Kind{cudatest.Device, cudatest.Virtual, cudatest.Pooled} {
		address := uint64(cudatest.Alloc(t, kind, 0, 3*page).Address) + 7
		fd, offset, err := cudacopy.Exporter{}.ExportDMABuf(memory.SpanAt(cuda.Memory, 0, address, page))
		if kind == cudatest.Pooled {
			if !errors.Is(err, status.ErrInvalid) {
				t.Errorf("exporting a pool's memory gives %v", err)
			}
			continue
		}
		must(t, err)
		// The kernel demands that the offset and the address agree within a page.
		if offset != address%uint64(page) {
			t.Errorf("%s memory at %#x has the offset %d", kind, address, offset)
		}
		must(t, unix.Close(fd))
	}
}
