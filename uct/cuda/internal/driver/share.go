package driver

import (
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

var (
	cuIpcGetMemHandle   = libcuda.declare("cuIpcGetMemHandle")
	cuIpcOpenMemHandle  = libcuda.declare("cuIpcOpenMemHandle_v2")
	cuIpcCloseMemHandle = libcuda.declare("cuIpcCloseMemHandle")

	cuMemGetAllocationGranularity  = libcuda.declare("cuMemGetAllocationGranularity")
	cuMemCreate                    = libcuda.declare("cuMemCreate")
	cuMemRelease                   = libcuda.declare("cuMemRelease")
	cuMemRetainAllocationHandle    = libcuda.declare("cuMemRetainAllocationHandle")
	cuMemExportToShareableHandle   = libcuda.declare("cuMemExportToShareableHandle")
	cuMemImportFromShareableHandle = libcuda.declare("cuMemImportFromShareableHandle")
	cuMemAddressReserve            = libcuda.declare("cuMemAddressReserve")
	cuMemAddressFree               = libcuda.declare("cuMemAddressFree")
	cuMemMap                       = libcuda.declare("cuMemMap")
	cuMemUnmap                     = libcuda.declare("cuMemUnmap")
	cuMemSetAccess                 = libcuda.declare("cuMemSetAccess")
	cuMemGetHandleForAddressRange  = libcuda.declare("cuMemGetHandleForAddressRange")
)

const (
	lazyPeerAccess   = 1
	allocationPinned = 1
	locationDevice   = 1
	accessReadWrite  = 3
	rangeDMABuf      = 1
)

// PeerAccessUnsupported is the result of mapping memory of a GPU that the current one cannot reach.
const PeerAccessUnsupported Result = 217

// IPCHandle names one allocation to the other processes of this host.
type IPCHandle [64]byte

// ExportIPC returns the handle of the allocation that starts at base.
func ExportIPC(base Pointer) (h IPCHandle, err error) {
	err = cuIpcGetMemHandle.callOut(uintptr(unsafe.Pointer(&h)), uintptr(base))
	return h, err
}

// ipcArgument is passed by value, which amd64 does on the stack and arm64 by reference.
type ipcArgument struct{ bytes IPCHandle }

var openIPC = sync.OnceValue(func() (open func(*Pointer, ipcArgument, uint32) int32) {
	purego.RegisterFunc(&open, cuIpcOpenMemHandle.address)
	return open
})

// OpenIPC maps another process's allocation; a process cannot open its own. Opening it
// again returns the same address and needs its own CloseIPC. Only one context of each
// device may have it open.
func OpenIPC(h IPCHandle) (base Pointer, err error) {
	result := openIPC()(&base, ipcArgument{h}, lazyPeerAccess)
	return base, cuIpcOpenMemHandle.check(uintptr(result))
}

// CloseIPC undoes one OpenIPC. No copy may still use the mapping. It may wait for running kernels.
func CloseIPC(base Pointer) error { return cuIpcCloseMemHandle.call(uintptr(base)) }

// Physical is a reference to the device memory behind a virtual-memory mapping.
// The memory lives while a reference, a mapping or an exported descriptor does.
type Physical uint64

// allocationProperties is a CUmemAllocationProp.
type allocationProperties struct {
	kind        int32
	handleTypes int32
	location    location
	_           uintptr // for Windows
	_           [8]byte // compression and usage hints
}

// accessDescription is a CUmemAccessDesc.
type accessDescription struct {
	location location
	flags    int32
}

func (d Device) location() location { return location{locationDevice, int32(d.Ordinal)} }

// Granularity returns the unit of the sizes and addresses of virtual memory.
func (d Device) Granularity() (size uint64, err error) {
	properties := allocationProperties{kind: allocationPinned, handleTypes: handleTypeDescriptor, location: d.location()}
	err = cuMemGetAllocationGranularity.callOut(uintptr(unsafe.Pointer(&size)), uintptr(unsafe.Pointer(&properties)), 0)
	return size, err
}

// NewPhysical allocates device memory without an address.
func (d Device) NewPhysical(size uint64, exportable bool) (h Physical, err error) {
	properties := allocationProperties{kind: allocationPinned, location: d.location()}
	if exportable {
		properties.handleTypes = handleTypeDescriptor
	}
	err = cuMemCreate.callOut(uintptr(unsafe.Pointer(&h)), uintptr(size), uintptr(unsafe.Pointer(&properties)), 0)
	return h, err
}

// RetainPhysical returns a new reference to the memory that is mapped at p.
func RetainPhysical(p Pointer) (h Physical, err error) {
	err = cuMemRetainAllocationHandle.callOut(uintptr(unsafe.Pointer(&h)), uintptr(p))
	return h, err
}

// ImportPhysical returns a reference to exported memory. The caller still closes fd.
func ImportPhysical(fd int) (h Physical, err error) {
	err = cuMemImportFromShareableHandle.callOut(uintptr(unsafe.Pointer(&h)), uintptr(fd), handleTypeDescriptor)
	return h, err
}

// Export returns a new descriptor for the memory, which the caller closes.
func (h Physical) Export() (int, error) {
	var fd int32
	err := cuMemExportToShareableHandle.callOut(uintptr(unsafe.Pointer(&fd)), uintptr(h), handleTypeDescriptor, 0)
	return setCloseOnExec(fd, err)
}

// Release drops the reference.
func (h Physical) Release() error { return cuMemRelease.call(uintptr(h)) }

// Map maps the memory at a reserved address. No device can use it before [Device.GrantAccess].
func (h Physical) Map(p Pointer, size uint64) error {
	return cuMemMap.call(uintptr(p), uintptr(size), 0, uintptr(h), 0)
}

// GrantAccess lets the device read and write a range of whole mappings.
func (d Device) GrantAccess(p Pointer, size uint64) error {
	access := accessDescription{d.location(), accessReadWrite}
	return cuMemSetAccess.callOut(uintptr(p), uintptr(size), uintptr(unsafe.Pointer(&access)), 1)
}

// Unmap undoes whole mappings. No copy may still use them. It may wait for running kernels.
func Unmap(p Pointer, size uint64) error { return cuMemUnmap.call(uintptr(p), uintptr(size)) }

// Reserve reserves a range of addresses for [Physical.Map].
func Reserve(size uint64) (p Pointer, err error) {
	err = cuMemAddressReserve.callOut(uintptr(unsafe.Pointer(&p)), uintptr(size), 0, 0, 0)
	return p, err
}

// Unreserve frees a whole reservation, in which nothing is mapped.
func Unreserve(p Pointer, size uint64) error { return cuMemAddressFree.call(uintptr(p), uintptr(size)) }

// ExportDMABuf returns a dma-buf descriptor that a NIC can register, and the caller closes.
// The range is whole host pages, and the device has [DMABuf].
func ExportDMABuf(p Pointer, size uint64) (int, error) {
	var fd int32
	err := cuMemGetHandleForAddressRange.callOut(uintptr(unsafe.Pointer(&fd)), uintptr(p), uintptr(size), rangeDMABuf, 0)
	return setCloseOnExec(fd, err)
}

// setCloseOnExec keeps a descriptor from child processes, which would keep the memory allocated.
func setCloseOnExec(fd int32, err error) (int, error) {
	if err != nil {
		return -1, err
	}
	unix.CloseOnExec(int(fd))
	return int(fd), nil
}
