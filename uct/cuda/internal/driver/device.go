package driver

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

var (
	libcuda = &library{file: "libcuda.so.1"}

	cuInit                    = libcuda.declare("cuInit")
	cuDriverGetVersion        = libcuda.declare("cuDriverGetVersion")
	cuDeviceGetCount          = libcuda.declare("cuDeviceGetCount")
	cuDeviceGet               = libcuda.declare("cuDeviceGet")
	cuDeviceGetName           = libcuda.declare("cuDeviceGetName")
	cuDeviceGetUUID           = libcuda.declare("cuDeviceGetUuid_v2")
	cuDeviceGetPCIBusID       = libcuda.declare("cuDeviceGetPCIBusId")
	cuDeviceTotalMem          = libcuda.declare("cuDeviceTotalMem_v2")
	cuDeviceGetAttribute      = libcuda.declare("cuDeviceGetAttribute")
	cuDevicePrimaryCtxRetain  = libcuda.declare("cuDevicePrimaryCtxRetain")
	cuDevicePrimaryCtxRelease = libcuda.declare("cuDevicePrimaryCtxRelease_v2")
	cuCtxPushCurrent          = libcuda.declare("cuCtxPushCurrent_v2")
	cuCtxPopCurrent           = libcuda.declare("cuCtxPopCurrent_v2")
	cuCtxGetFlags             = libcuda.declare("cuCtxGetFlags")
	cuCtxSetFlags             = libcuda.declare("cuCtxSetFlags")
)

var initialize = sync.OnceValue(func() error {
	if err := libcuda.load(); err != nil {
		return err
	}
	return cuInit.call(0)
})

// Init loads and starts the driver, once. It must succeed before any other call.
// It makes no context, so it takes no device memory.
func Init() error { return initialize() }

// Remedy says what a user can do about an error from [Init].
func Remedy(err error) string {
	switch {
	case errors.Is(err, ErrNoLibrary):
		return "install the NVIDIA driver, or put libcuda.so.1 on LD_LIBRARY_PATH; a container needs --gpus"
	case errors.Is(err, StubLibrary):
		return "take the toolkit's stubs directory off LD_LIBRARY_PATH"
	case errors.Is(err, NoDevice):
		return "check CUDA_VISIBLE_DEVICES, and that /dev/nvidia* exist and may be opened"
	case errors.Is(err, SystemDriverMismatch):
		return "reload the nvidia kernel module, or reboot: it is not the version of libcuda"
	case errors.Is(err, SystemNotReady):
		return "start nvidia-fabricmanager"
	default:
		return "see whether nvidia-smi works"
	}
}

// Version returns the newest CUDA version that the driver supports, such as "13.2".
// It needs no context.
func Version() (string, error) {
	var version int32
	err := cuDriverGetVersion.callOut(uintptr(unsafe.Pointer(&version)))
	return fmt.Sprintf("%d.%d", version/1000, version%1000/10), err
}

// UUID identifies a GPU or a MIG instance to every process, as ordinals do not.
type UUID [16]byte

// String returns the form that nvidia-smi prints.
func (u UUID) String() string {
	return fmt.Sprintf("GPU-%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}

// Device is a GPU that this process may use. Its methods need no context.
type Device struct {
	Ordinal int // its index in [Devices]
	Name    string
	UUID    UUID
	BusID   string // as sysfs spells it, such as "0000:3b:00.0"
	Memory  uint64 // in bytes

	handle int32
}

// Devices lists the GPUs that CUDA_VISIBLE_DEVICES leaves visible. It needs no context.
func Devices() ([]Device, error) {
	var count int32
	if err := cuDeviceGetCount.callOut(uintptr(unsafe.Pointer(&count))); err != nil {
		return nil, err
	}
	devices := make([]Device, count)
	for i := range devices {
		if err := devices[i].load(i); err != nil {
			return nil, err
		}
	}
	return devices, nil
}

func (d *Device) load(ordinal int) error {
	if err := cuDeviceGet.callOut(uintptr(unsafe.Pointer(&d.handle)), uintptr(ordinal)); err != nil {
		return err
	}
	var name, bus [256]byte
	handle := uintptr(d.handle)
	err := errors.Join(
		cuDeviceGetName.callOut(uintptr(unsafe.Pointer(&name)), uintptr(len(name)), handle),
		cuDeviceGetPCIBusID.callOut(uintptr(unsafe.Pointer(&bus)), uintptr(len(bus)), handle),
		cuDeviceGetUUID.callOut(uintptr(unsafe.Pointer(&d.UUID)), handle),
		cuDeviceTotalMem.callOut(uintptr(unsafe.Pointer(&d.Memory)), handle))
	d.Ordinal = ordinal
	d.Name = unix.ByteSliceToString(name[:])
	d.BusID = strings.ToLower(unix.ByteSliceToString(bus[:]))
	return err
}

// Feature is a CUdevice_attribute that is either present or absent.
type Feature int32

// The features that gocx asks about.
const (
	UnifiedAddressing Feature = 41
	ManagedMemory     Feature = 83
	HostPointers      Feature = 91 // the device reaches registered memory at its host address
	VirtualMemory     Feature = 102
	DescriptorHandles Feature = 103 // virtual memory can be exported as a file descriptor
	GPUDirectRDMA     Feature = 116
	DMABuf            Feature = 124
)

// Has reports whether the device has a feature. A driver too old to know it says no.
func (d Device) Has(feature Feature) bool {
	var value int32
	err := cuDeviceGetAttribute.callOut(uintptr(unsafe.Pointer(&value)), uintptr(feature), uintptr(d.handle))
	return err == nil && value != 0
}

// Retain returns the device's primary context, the one that the CUDA runtime uses.
// The first reference creates it, which takes long and costs device memory.
func (d Device) Retain() (Context, error) {
	thread, err := lockThread()
	if err != nil {
		return 0, err
	}
	defer thread.unlock()
	var c Context
	err = cuDevicePrimaryCtxRetain.callOut(uintptr(unsafe.Pointer(&c)), uintptr(d.handle))
	return c, err
}

// Release undoes one Retain. The last one frees everything that the context holds.
func (d Device) Release() error { return cuDevicePrimaryCtxRelease.callRelaxed(uintptr(d.handle)) }

// Context is a CUcontext.
type Context uintptr

// A Scope is the time for which a goroutine has a context current.
type Scope struct{ thread *threadLock }

// Enter locks the goroutine to its thread, relaxes the thread's capture mode and makes the context
// current there. Calls nest. If it succeeds, the same goroutine must call [Scope.Leave].
func (c Context) Enter() (Scope, error) {
	thread, err := lockThread()
	if err != nil {
		return Scope{}, err
	}
	if err := cuCtxPushCurrent.call(uintptr(c)); err != nil {
		thread.unlock()
		return Scope{}, err
	}
	return Scope{thread}, nil
}

// Leave restores the context and the capture mode that the thread had before [Context.Enter].
func (s Scope) Leave() {
	// After a push, this fails only when the driver is shutting down.
	cuCtxPopCurrent.invoke(uintptr(unsafe.Pointer(&s.thread.popped)))
	s.thread.unlock()
}

// Do runs f between Enter and Leave.
func (c Context) Do(f func() error) error {
	scope, err := c.Enter()
	if err != nil {
		return err
	}
	defer scope.Leave()
	return f()
}

const contextSyncMemops = 0x80

// SyncContextMemops is [SyncMemops] for all memory that is used in the current context, virtual memory included.
// It does not wait for the copies in flight. Drivers before CUDA 12.1 refuse it.
func SyncContextMemops() (wasSet bool, err error) {
	flags := outputWordPool.Get().(*uint32)
	defer outputWordPool.Put(flags)
	if err := cuCtxGetFlags.call(uintptr(unsafe.Pointer(flags))); err != nil {
		return false, err
	}
	if *flags&contextSyncMemops != 0 {
		return true, nil
	}
	return false, cuCtxSetFlags.call(uintptr(*flags | contextSyncMemops))
}
