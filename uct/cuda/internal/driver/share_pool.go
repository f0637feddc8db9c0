package driver

import "unsafe"

var (
	cuMemPoolCreate                    = libcuda.declare("cuMemPoolCreate")
	cuMemPoolDestroy                   = libcuda.declare("cuMemPoolDestroy")
	cuMemPoolSetAccess                 = libcuda.declare("cuMemPoolSetAccess")
	cuMemAllocFromPoolAsync            = libcuda.declare("cuMemAllocFromPoolAsync")
	cuMemPoolExportToShareableHandle   = libcuda.declare("cuMemPoolExportToShareableHandle")
	cuMemPoolImportFromShareableHandle = libcuda.declare("cuMemPoolImportFromShareableHandle")
	cuMemPoolExportPointer             = libcuda.declare("cuMemPoolExportPointer")
	cuMemPoolImportPointer             = libcuda.declare("cuMemPoolImportPointer")
)

// Pool is a CUmemoryPool, from which the stream-ordered allocator allocates.
type Pool uintptr

// poolProperties is a CUmemPoolProps.
type poolProperties struct {
	kind        int32
	handleTypes int32
	location    location
	_           uintptr  // for Windows
	_           [64]byte // the size limit, usage hints and reserved bytes
}

// NewExportablePool creates a pool that can be exported as a descriptor, as a device's default pool cannot.
func (d Device) NewExportablePool() (pool Pool, err error) {
	properties := poolProperties{kind: allocationPinned, handleTypes: handleTypeDescriptor, location: d.location()}
	err = cuMemPoolCreate.callOut(uintptr(unsafe.Pointer(&pool)), uintptr(unsafe.Pointer(&properties)))
	return pool, err
}

// Alloc allocates memory, which exists once stream gets here. [Free] frees it.
func (pool Pool) Alloc(size uint64, stream Stream) (p Pointer, err error) {
	err = cuMemAllocFromPoolAsync.callOut(uintptr(unsafe.Pointer(&p)), uintptr(size), uintptr(pool), uintptr(stream))
	return p, err
}

// Destroy frees a created or imported pool, once it has no allocations.
func (pool Pool) Destroy() error { return cuMemPoolDestroy.call(uintptr(pool)) }

// FindPool returns the pool that p was allocated from, or 0. It needs no context.
func FindPool(p Pointer) (Pool, error) {
	attribute := int32(attributePool)
	pool := new(Pool)
	err := cuPointerGetAttributes.callOut(1, uintptr(unsafe.Pointer(&attribute)), uintptr(unsafe.Pointer(&pool)), uintptr(p))
	return *pool, err
}

// Export returns a new descriptor for the pool, which the caller closes.
func (pool Pool) Export() (int, error) {
	var fd int32
	err := cuMemPoolExportToShareableHandle.callOut(uintptr(unsafe.Pointer(&fd)), uintptr(pool), handleTypeDescriptor, 0)
	return setCloseOnExec(fd, err)
}

// ImportPool opens another process's pool, to which no device has access yet. The caller still closes fd.
func ImportPool(fd int) (pool Pool, err error) {
	err = cuMemPoolImportFromShareableHandle.callOut(uintptr(unsafe.Pointer(&pool)), uintptr(fd), handleTypeDescriptor, 0)
	return pool, err
}

// GrantAccess lets device d read and write the pool's allocations.
func (pool Pool) GrantAccess(d Device) error {
	access := accessDescription{d.location(), accessReadWrite}
	return cuMemPoolSetAccess.callOut(uintptr(pool), uintptr(unsafe.Pointer(&access)), 1)
}

// ExportPooled returns the CUmemPoolPtrExportData of the allocation that starts at base, whose pool has been exported.
func ExportPooled(base Pointer) (h IPCHandle, err error) {
	err = cuMemPoolExportPointer.callOut(uintptr(unsafe.Pointer(&h)), uintptr(base))
	return h, err
}

// ImportPointer maps an allocation of an imported pool. [Free] unmaps it.
func (pool Pool) ImportPointer(h IPCHandle) (base Pointer, err error) {
	err = cuMemPoolImportPointer.callOut(uintptr(unsafe.Pointer(&base)), uintptr(pool), uintptr(unsafe.Pointer(&h)))
	return base, err
}
