package driver

import "unsafe"

var (
	cuMemGetInfo        = libcuda.declare("cuMemGetInfo_v2")
	cuMemAlloc          = libcuda.declare("cuMemAlloc_v2")
	cuMemAllocManaged   = libcuda.declare("cuMemAllocManaged")
	cuMemAllocAsync     = libcuda.declare("cuMemAllocAsync")
	cuMemFree           = libcuda.declare("cuMemFree_v2")
	cuMemHostAlloc      = libcuda.declare("cuMemHostAlloc")
	cuMemFreeHost       = libcuda.declare("cuMemFreeHost")
	cuMemHostRegister   = libcuda.declare("cuMemHostRegister_v2")
	cuMemHostUnregister = libcuda.declare("cuMemHostUnregister")
)

const (
	attachGlobal = 1
	// Allocation and registration share these: pinned for every context, and mapped on the device.
	hostPortable  = 1
	hostDeviceMap = 2
)

// FreeMemory returns the bytes that the current context's device has free.
func FreeMemory() (uint64, error) {
	var free, total uint64
	err := cuMemGetInfo.callOut(uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	return free, err
}

// Alloc allocates device memory, which is not zeroed. A size of zero is an error.
func Alloc(size uint64) (p Pointer, err error) {
	err = cuMemAlloc.callOut(uintptr(unsafe.Pointer(&p)), uintptr(size))
	return p, err
}

// AllocManaged allocates memory that moves between the host and the devices.
// The driver grants more than the device has free, and then thrashes.
func AllocManaged(size uint64) (p Pointer, err error) {
	err = cuMemAllocManaged.callOut(uintptr(unsafe.Pointer(&p)), uintptr(size), attachGlobal)
	return p, err
}

// AllocPooled allocates from the device's pool. The memory exists once the stream gets here.
func (s Stream) AllocPooled(size uint64) (p Pointer, err error) {
	err = cuMemAllocAsync.callOut(uintptr(unsafe.Pointer(&p)), uintptr(size), uintptr(s))
	return p, err
}

// Free frees what Alloc, AllocManaged or AllocPooled returned. It may wait for the device.
func Free(p Pointer) error { return cuMemFree.call(uintptr(p)) }

// HostPointer returns the address of host memory. It keeps nothing alive or in place,
// so b must lie outside Go's heap or be pinned.
func HostPointer(b []byte) Pointer { return Pointer(unsafe.Pointer(unsafe.SliceData(b))) }

// AllocHost allocates pinned host memory, which every context may copy from and to.
func AllocHost(size int) ([]byte, error) {
	var p *byte
	if err := cuMemHostAlloc.callOut(uintptr(unsafe.Pointer(&p)), uintptr(size), hostPortable|hostDeviceMap); err != nil {
		return nil, err
	}
	return unsafe.Slice(p, size), nil
}

// FreeHost frees what AllocHost returned. It may wait for the device.
func FreeHost(b []byte) error { return cuMemFreeHost.call(uintptr(HostPointer(b))) }

// RegisterHost pins host memory for every context. Registrations cannot overlap.
func RegisterHost(b []byte) error {
	return cuMemHostRegister.call(uintptr(HostPointer(b)), uintptr(len(b)), hostPortable|hostDeviceMap)
}

// UnregisterHost undoes RegisterHost.
func UnregisterHost(b []byte) error { return cuMemHostUnregister.call(uintptr(HostPointer(b))) }
