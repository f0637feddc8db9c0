package driver

import (
	"runtime"
	"unsafe"
)

var (
	cuMemcpyBatchAsync   = libcuda.declare("cuMemcpyBatchAsync_v2") // CUDA 13
	cuMemcpyBatchAsync12 = libcuda.declare("cuMemcpyBatchAsync")    // CUDA 12.8, with one more argument
)

const sourceStreamOrder = 1

// MaxBatch is the most copies in a [Batch]. Tens of thousands are reported to crash driver 580,
// and the device can start on one batch while the next is gathered.
const MaxBatch = 256

// location is a CUmemLocation.
type location struct{ kind, id int32 }

// copyAttributes is a CUmemcpyAttributes.
type copyAttributes struct {
	sourceOrder      int32
	srcHint, dstHint location
	flags            uint32
}

// The driver only reads these: one set of attributes, which applies from the first copy on.
var (
	batchAttributes = copyAttributes{sourceOrder: sourceStreamOrder}
	batchFirstCopy  uint64
)

// Batch gathers copies for one call of the driver. They run in no particular order.
// The zero value is empty, and it can be reused.
type Batch struct {
	dsts, srcs    []Pointer
	sizes         []uint64
	written, read addressRange // contain every destination and every source
	failed        *uint64      // where CUDA 12 writes the index of a bad copy
}

// An addressRange is the addresses from start up to, but excluding, end.
type addressRange struct{ start, end Pointer }

func (r addressRange) overlaps(other addressRange) bool {
	return r.start < other.end && other.start < r.end
}

func (r addressRange) union(other addressRange) addressRange {
	return addressRange{min(r.start, other.start), max(r.end, other.end)}
}

// overlapsAny reports whether r overlaps one of the ranges at starts, all of which lie within bounds.
func (b *Batch) overlapsAny(r addressRange, starts []Pointer, bounds addressRange) bool {
	if !r.overlaps(bounds) {
		return false
	}
	for i, start := range starts {
		// One unsigned comparison, which the CPU predicts well, stands for the two of overlaps.
		if size := Pointer(b.sizes[i]); r.end-1-start < size+(r.end-r.start)-1 {
			return true
		}
	}
	return false
}

// Add appends a copy that does not overlap itself, and drops an empty one, which the driver may refuse.
// It returns false if the batch must be submitted first: it is full, or one copy would write what
// another reads or writes, which the driver leaves undefined. An empty batch takes any copy.
func (b *Batch) Add(dst, src Pointer, size uint64) bool {
	written := addressRange{dst, dst + Pointer(size)}
	read := addressRange{src, src + Pointer(size)}
	switch {
	case size == 0:
		return true
	case b.Len() == 0:
		b.written, b.read = written, read
	case b.Len() == MaxBatch, b.overlapsAny(written, b.dsts, b.written), b.overlapsAny(written, b.srcs, b.read), b.overlapsAny(read, b.dsts, b.written):
		return false
	default:
		b.written, b.read = b.written.union(written), b.read.union(read)
	}
	b.dsts, b.srcs, b.sizes = append(b.dsts, dst), append(b.srcs, src), append(b.sizes, size)
	return true
}

// Len returns the number of copies gathered.
func (b *Batch) Len() int { return len(b.sizes) }

// Reset drops the copies gathered.
func (b *Batch) Reset() { b.dsts, b.srcs, b.sizes = b.dsts[:0], b.srcs[:0], b.sizes[:0] }

// Submit queues the copies on s, which is not the default stream, and empties the batch.
// A driver without batches gets them one by one. After an error, some may still run.
func (b *Batch) Submit(s Stream) error {
	defer b.Reset()
	if b.Len() > 1 && (cuMemcpyBatchAsync.address != 0 || cuMemcpyBatchAsync12.address != 0) {
		return b.submitTogether(s)
	}
	for i, size := range b.sizes {
		if err := s.Copy(b.dsts[i], b.srcs[i], size); err != nil {
			return err
		}
	}
	return nil
}

func (b *Batch) submitTogether(s Stream) error {
	defer runtime.KeepAlive(b)
	if b.failed == nil {
		b.failed = new(uint64)
	}
	args := arguments{
		uintptr(unsafe.Pointer(&b.dsts[0])), uintptr(unsafe.Pointer(&b.srcs[0])), uintptr(unsafe.Pointer(&b.sizes[0])),
		uintptr(b.Len()), uintptr(unsafe.Pointer(&batchAttributes)), uintptr(unsafe.Pointer(&batchFirstCopy)), 1,
	}
	if cuMemcpyBatchAsync.address != 0 {
		return cuMemcpyBatchAsync.call(append(args[:7], uintptr(s))...)
	}
	return cuMemcpyBatchAsync12.call(append(args[:7], uintptr(unsafe.Pointer(b.failed)), uintptr(s))...)
}

// A Descriptor is one contiguous copy.
type Descriptor struct {
	Dst, Src Pointer
	Size     uint64
}
