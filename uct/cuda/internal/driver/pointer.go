package driver

import (
	"sync"
	"unsafe"
)

var (
	cuPointerGetAttributes = libcuda.declare("cuPointerGetAttributes")
	cuPointerSetAttribute  = libcuda.declare("cuPointerSetAttribute")
	cuMemGetAddressRange   = libcuda.declare("cuMemGetAddressRange_v2")
)

// Pointer is an address in the space that the CPU and the GPUs share.
type Pointer uintptr

// Kind says what a [Pointer] points to.
type Kind uint8

// The kinds of memory.
const (
	Pageable Kind = iota // unknown to the driver: ordinary memory, or none at all
	Pinned               // host memory that the driver allocated or registered
	OnDevice
	Managed
)

// Allocation describes what holds an address. For [Pageable] memory the rest is zero.
type Allocation struct {
	Kind    Kind
	Device  int     // the ordinal
	Context Context // zero for virtual-memory and pool allocations
	ID      uint64  // never reused in this process, although addresses are
	// Base and Size are the whole allocation; for virtual memory, the whole reservation,
	// of which [MappedRange] gives the part behind one address.
	Base       Pointer
	Size       uint64
	LegacyIPC  bool // [ExportIPC] works
	Descriptor bool // made to be shared by file descriptor: virtual memory, or a pool's
	Pooled     bool // from a stream-ordered pool, so it has no [Physical] handle
	Synced     bool // [SyncMemops] has been called
}

// Values of CUpointer_attribute, CUmemorytype and CUmemAllocationHandleType.
const (
	attributeContext     = 1
	attributeMemoryType  = 2
	attributeSyncMemops  = 6
	attributeBufferID    = 7
	attributeIsManaged   = 8
	attributeOrdinal     = 9
	attributeLegacyIPC   = 10
	attributeRangeStart  = 11
	attributeRangeSize   = 12
	attributeHandleTypes = 14
	attributePool        = 17

	memoryTypeHost   = 1
	memoryTypeDevice = 2

	handleTypeDescriptor = 1
)

var inspected = [...]int32{
	attributeContext, attributeMemoryType, attributeBufferID, attributeIsManaged, attributeOrdinal,
	attributeLegacyIPC, attributeRangeStart, attributeRangeSize, attributeHandleTypes, attributePool,
	attributeSyncMemops,
}

// inspection receives the attributes. cuda.h gives no width for some, so each gets
// a zeroed word, whose low end a little-endian machine writes.
type inspection struct {
	values  [attributePool + 1]uint64 // by attribute
	outputs [len(inspected)]*uint64
}

var inspectionPool = sync.Pool{New: func() any {
	q := new(inspection)
	for i, attribute := range inspected {
		q.outputs[i] = &q.values[attribute]
	}
	return q
}}

// Inspect describes the allocation that holds p, in one call. It needs no context.
func Inspect(p Pointer) (Allocation, error) {
	q := inspectionPool.Get().(*inspection)
	defer inspectionPool.Put(q)
	clear(q.values[:])
	err := cuPointerGetAttributes.call(uintptr(len(inspected)),
		uintptr(unsafe.Pointer(&inspected)), uintptr(unsafe.Pointer(&q.outputs)), uintptr(p))
	var kind Kind
	switch {
	case err != nil:
		return Allocation{}, err
	case q.values[attributeIsManaged] != 0:
		kind = Managed
	case q.values[attributeMemoryType] == memoryTypeDevice:
		kind = OnDevice
	case q.values[attributeMemoryType] == memoryTypeHost:
		kind = Pinned
	default:
		return Allocation{}, nil
	}
	found := Allocation{
		Kind:       kind,
		Device:     int(int32(q.values[attributeOrdinal])),
		Context:    Context(q.values[attributeContext]),
		ID:         q.values[attributeBufferID],
		Base:       Pointer(q.values[attributeRangeStart]),
		Size:       q.values[attributeRangeSize],
		Descriptor: q.values[attributeHandleTypes]&handleTypeDescriptor != 0,
		Pooled:     q.values[attributePool] != 0,
		Synced:     q.values[attributeSyncMemops] != 0,
	}
	// Some drivers deny the attribute for cudaMalloc's memory, which alone belongs to a context.
	found.LegacyIPC = q.values[attributeLegacyIPC] != 0 || kind == OnDevice && found.Context != 0 && !found.Descriptor && !found.Pooled
	return found, nil
}

// MappedRange returns the allocation, or the one mapping of virtual memory, that holds p.
func MappedRange(p Pointer) (base Pointer, size uint64, err error) {
	err = cuMemGetAddressRange.callOut(uintptr(unsafe.Pointer(&base)), uintptr(unsafe.Pointer(&size)), uintptr(p))
	return base, size, err
}

// SyncMemops makes the application's synchronous copies to p's allocation finish before
// they return, and waits for those in flight. Any access that does not follow the default
// stream relies on that. Virtual memory refuses it. It may wait for running kernels.
func SyncMemops(p Pointer) error {
	on := uint32(1)
	return cuPointerSetAttribute.callOut(uintptr(unsafe.Pointer(&on)), attributeSyncMemops, uintptr(p))
}
