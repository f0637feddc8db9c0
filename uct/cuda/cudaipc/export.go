package cudaipc

import (
	"fmt"
	"os"
	"slices"
	"sync/atomic"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
	"github.com/gocx-project/gocx/uct/cuda/internal/engine"
)

// An exportMethod is how a peer maps an export.
type exportMethod uint64

const (
	byIPCHandle        exportMethod = iota // cudaMalloc
	byChunkDescriptors                     // virtual memory: a descriptor for each cuMemMap
	byPoolDescriptor                       // a stream-ordered pool's descriptor, and the pointer's export data
)

// An exportInfo is what a peer needs to map an export, in the exporter's addresses.
type exportInfo struct {
	key        exportKey
	base, size uint64
	method     exportMethod
	poolID     uint64
	gpu        driver.UUID
	handle     driver.IPCHandle
}

// An export is one allocation, or consecutive chunks of virtual memory. It keeps no GPU memory
// allocated. Only regionCount changes once it is published.
type export struct {
	exportInfo
	device      int
	chunks      []chunk
	pool        *exportedPool
	regionCount atomic.Int64
}

// A chunk is an allocation or one cuMemMap. Its buffer id changes if its address is reused.
type chunk struct {
	base     driver.Pointer
	size     uint64
	bufferID uint64
}

// isFreed returns false if the driver cannot tell.
func (c chunk) isFreed() bool {
	found, err := driver.Inspect(c.base)
	return err == nil && found.ID != c.bufferID
}

// isUnverified returns true if the driver cannot tell.
func (c chunk) isUnverified() bool {
	found, err := driver.Inspect(c.base)
	return err != nil || found.ID != c.bufferID
}

func areAllocated(chunks []chunk) bool { return !slices.ContainsFunc(chunks, chunk.isUnverified) }

func (e *export) buffers() bufferRange {
	return bufferRange{e.chunks[0].bufferID, e.chunks[len(e.chunks)-1].bufferID}
}

// innerChunks returns the chunks that buffers does not identify.
func (e *export) innerChunks() []chunk {
	if len(e.chunks) <= 2 {
		return nil
	}
	return e.chunks[1 : len(e.chunks)-1]
}

func (e *export) contains(span memory.Span) bool {
	offset := span.Address() - e.base
	return offset < e.size && uint64(span.Len()) <= e.size-offset
}

func (e *export) overlaps(other *export) bool {
	return e.base < other.base+other.size && other.base < e.base+e.size
}

func (e *export) release() { e.regionCount.Add(-1) }

// discard closes the descriptor of e's pool, if it has one.
func (e *export) discard() {
	if e.pool != nil {
		_ = e.pool.file.Close() // it has no data to flush
	}
}

var (
	errPrivatePool = fmt.Errorf("%w: the memory is from a stream-ordered pool that cannot be exported; "+
		"create the pool with CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, or in PyTorch use backend:native", status.ErrUnsupported)
	errPrivateChunk = fmt.Errorf("%w: the virtual memory cannot be exported as a file descriptor; "+
		"pass CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR to cuMemCreate; "+
		"in PyTorch set TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC=1, or expandable_segments:False if it uses fabric handles", status.ErrUnsupported)
)

func inspectExportable(address uint64) (driver.Allocation, error) {
	found, err := driver.Inspect(driver.Pointer(address))
	switch {
	case err != nil:
	case found.Kind != driver.OnDevice:
		err = fmt.Errorf("%w: there is no GPU memory at %#x", status.ErrBadAddress, address)
	case found.Pooled && !found.Descriptor:
		err = errPrivatePool
	case !found.LegacyIPC && !found.Descriptor:
		err = errPrivateChunk
	}
	return found, err
}

func selectMethod(found *driver.Allocation) exportMethod {
	switch {
	case found.Pooled:
		return byPoolDescriptor
	case found.LegacyIPC:
		return byIPCHandle
	}
	return byChunkDescriptors
}

// newExport describes the memory of span, whose first byte is in found.
func newExport(system *engine.System, found *driver.Allocation, span memory.Span) (e *export, err error) {
	e = &export{device: found.Device}
	e.method = selectMethod(found)
	e.gpu = system.Devices[found.Device].UUID
	e.chunks = []chunk{{found.Base, found.Size, found.ID}}
	context := found.Context // which need not be the primary one
	if context == 0 {
		if context, err = system.Context(found.Device); err != nil {
			return nil, err
		}
	}
	err = context.Do(func() (err error) {
		switch e.method {
		case byIPCHandle:
			e.handle, err = driver.ExportIPC(found.Base)
		case byChunkDescriptors:
			e.chunks, err = listChunks(span)
		case byPoolDescriptor:
			e.pool, e.handle, err = exportFromPool(found.Base)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	last := e.chunks[len(e.chunks)-1]
	e.base = uint64(e.chunks[0].base)
	e.size = uint64(last.base) + last.size - e.base
	return e, nil
}

func listChunks(span memory.Span) (chunks []chunk, err error) {
	end := span.Address() + uint64(span.Len())
	for address := span.Address(); address < end; {
		found, err := inspectExportable(address)
		if err != nil {
			return nil, err
		}
		base, size, err := driver.MappedRange(driver.Pointer(address))
		if err != nil {
			return nil, err
		}
		chunks = append(chunks, chunk{base, size, found.ID})
		address = uint64(base) + size
	}
	return chunks, nil
}

// exportFromPool exports the pool now, since the application may destroy it before a peer's request is served.
func exportFromPool(base driver.Pointer) (*exportedPool, driver.IPCHandle, error) {
	pool, err := driver.FindPool(base)
	if err != nil {
		return nil, driver.IPCHandle{}, err
	}
	fd, err := pool.Export()
	if err != nil {
		return nil, driver.IPCHandle{}, err
	}
	handle, err := driver.ExportPooled(base)
	if err != nil {
		closeAll(fd)
		return nil, handle, err
	}
	return &exportedPool{handle: pool, file: os.NewFile(uintptr(fd), "gocx-cuda-pool")}, handle, nil
}
