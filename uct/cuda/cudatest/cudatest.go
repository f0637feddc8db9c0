// Package cudatest gives tests GPU memory as another library would allocate it, on a real
// driver or on the fake driver in the fakedriver directory, and controls that fake driver.
//
// The fake driver neither counts, fails, delays nor holds the calls that this package makes.
package cudatest

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

// maxGPUs bounds the contexts that each test process makes on a large machine.
const maxGPUs = 2

// gpu is a device, with a context and a stream that last as long as the process.
type gpu struct {
	device  driver.Device
	context driver.Context
	stream  driver.Stream
	spin    spinKernel

	pool                driver.Pool
	poolAllocationCount int
}

var openGPUs = sync.OnceValues(func() ([]*gpu, error) {
	if err := driver.Init(); err != nil {
		return nil, fmt.Errorf("%w; make test-cuda-sim needs no GPU", err)
	}
	defer bypass()()
	devices, err := driver.Devices()
	if err != nil {
		return nil, err
	}
	var gpus []*gpu
	for _, device := range devices[:min(len(devices), maxGPUs)] {
		g := &gpu{device: device}
		if g.context, err = device.Retain(); err != nil {
			return nil, err
		}
		if err := g.context.Do(func() (err error) { g.stream, err = driver.NewStream(); return err }); err != nil {
			return nil, err
		}
		if err := g.context.Do(g.spin.load); err != nil {
			return nil, err
		}
		gpus = append(gpus, g)
	}
	return gpus, nil
})

// GPUs returns the number of devices that tests may use: one or two. With none, the test fails.
func GPUs(t testing.TB) int {
	t.Helper()
	gpus, err := openGPUs()
	must(t, err)
	return len(gpus)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// do runs f in the device's context.
func (g *gpu) do(f func() error) error {
	defer bypass()()
	return g.context.Do(f)
}

// Kind is a way to allocate.
type Kind string

// The kinds of allocation.
const (
	Device           Kind = "device"            // cuMemAlloc
	Managed          Kind = "managed"           // cuMemAllocManaged
	Pinned           Kind = "pinned"            // cuMemHostAlloc
	Pooled           Kind = "pooled"            // cuMemAllocAsync, which cannot be exported
	PooledExportable Kind = "pooled-exportable" // cuMemAllocFromPoolAsync, from a pool with descriptor handles
	Virtual          Kind = "virtual"           // one cuMemCreate, exportable by descriptor
	VirtualPrivate   Kind = "virtual-private"   // one cuMemCreate that cannot be exported
	VirtualSplit     Kind = "virtual-split"     // a cuMemCreate for each granule, as in an expandable segment
)

// Kinds lists every [Kind].
func Kinds() []Kind {
	return []Kind{Device, Managed, Pinned, Pooled, PooledExportable, Virtual, VirtualPrivate, VirtualSplit}
}

// Memory is one allocation. Its methods fail the test on any error.
type Memory struct {
	Address uintptr
	Size    int

	t    testing.TB
	gpu  *gpu
	free func() error
}

// Alloc allocates memory with arbitrary contents. It is freed when the test ends, if not before.
func Alloc(t testing.TB, kind Kind, device, size int) *Memory {
	t.Helper()
	gpus, err := openGPUs()
	must(t, err)
	m := &Memory{Size: size, t: t, gpu: gpus[device]}
	must(t, m.gpu.do(func() error { return m.allocate(kind) }))
	t.Cleanup(m.Free)
	return m
}

func (m *Memory) allocate(kind Kind) (err error) {
	var p driver.Pointer
	size := uint64(m.Size)
	m.free = func() error { return driver.Free(p) }
	switch kind {
	case Device:
		p, err = driver.Alloc(size)
	case Managed:
		p, err = driver.AllocManaged(size)
	case Pooled:
		p, err = m.gpu.stream.AllocPooled(size)
		err = errors.Join(err, m.gpu.stream.Synchronize())
	case PooledExportable:
		p, err = m.allocateFromPool()
	case Pinned:
		var host []byte
		host, err = driver.AllocHost(m.Size)
		p, m.free = driver.HostPointer(host), func() error { return driver.FreeHost(host) }
	case Virtual, VirtualPrivate, VirtualSplit:
		p, err = m.allocateVirtual(kind)
	default:
		err = fmt.Errorf("no kind of memory is called %q", kind)
	}
	m.Address = uintptr(p)
	return err
}

func (m *Memory) allocateVirtual(kind Kind) (driver.Pointer, error) {
	device := m.gpu.device
	granule, err := device.Granularity()
	if err != nil {
		return 0, err
	}
	size := (uint64(m.Size) + granule - 1) / granule * granule
	part := size
	if kind == VirtualSplit {
		part = granule
	}
	p, err := driver.Reserve(size)
	for offset := uint64(0); err == nil && offset < size; offset += part {
		err = m.gpu.mapChunk(p+driver.Pointer(offset), part, kind != VirtualPrivate)
	}
	m.free = func() (err error) {
		for offset := uint64(0); offset < size; offset += part {
			err = errors.Join(err, driver.Unmap(p+driver.Pointer(offset), part))
		}
		return errors.Join(err, driver.Unreserve(p, size))
	}
	return p, err
}

// Free frees the memory, if it is still allocated. The fake driver hands its address out next.
func (m *Memory) Free() {
	m.t.Helper()
	if free := m.free; free != nil {
		m.free = nil
		must(m.t, m.gpu.do(free))
	}
}

func (m *Memory) getPointer(offset, length int) driver.Pointer {
	m.t.Helper()
	if m.free == nil || offset < 0 || length > m.Size-offset {
		m.t.Fatalf("%d bytes at offset %d are not in a live allocation of %d", length, offset, m.Size)
	}
	return driver.Pointer(m.Address) + driver.Pointer(offset)
}

// transfer copies between host and the memory. It waits for no other stream.
func (m *Memory) transfer(host []byte, dst, src driver.Pointer) {
	m.t.Helper()
	must(m.t, m.gpu.do(func() error {
		return errors.Join(m.gpu.stream.Copy(dst, src, uint64(len(host))), m.gpu.stream.Synchronize())
	}))
}

// pinBytes returns the address of b, which does not move until pinner unpins it.
func pinBytes(pinner *runtime.Pinner, b []byte) driver.Pointer {
	if len(b) > 0 {
		pinner.Pin(&b[0])
	}
	return driver.HostPointer(b)
}

// Write stores data at an offset.
func (m *Memory) Write(offset int, data []byte) {
	m.t.Helper()
	var pinner runtime.Pinner
	defer pinner.Unpin()
	m.transfer(data, m.getPointer(offset, len(data)), pinBytes(&pinner, data))
}

// Read returns what the memory holds now, whatever copies are still queued.
func (m *Memory) Read(offset, length int) []byte {
	m.t.Helper()
	var pinner runtime.Pinner
	defer pinner.Unpin()
	data := make([]byte, length)
	m.transfer(data, pinBytes(&pinner, data), m.getPointer(offset, length))
	return data
}

// Produce returns a stream that stores data at an offset some milliseconds from now,
// as a kernel would. The stream lasts until the test ends. [Hold] holds it too.
func (m *Memory) Produce(offset int, data []byte) (stream uintptr) {
	m.t.Helper()
	fillSize, rounds := 256<<20, 200
	if IsFakeDriver() {
		fillSize, rounds = 4<<20, 16
	}
	device := m.gpu.device.Ordinal
	scratch, source := Alloc(m.t, Device, device, fillSize), Alloc(m.t, Device, device, len(data))
	source.Write(0, data)
	dst := m.getPointer(offset, len(data))

	var s driver.Stream
	must(m.t, m.gpu.do(func() (err error) { s, err = driver.NewStream(); return err }))
	m.t.Cleanup(func() {
		must(m.t, m.gpu.do(func() error { return errors.Join(s.Synchronize(), s.Destroy()) }))
	})
	must(m.t, m.gpu.do(func() (err error) {
		defer allowHold()()
		for range rounds {
			err = errors.Join(err, s.Fill(scratch.getPointer(0, fillSize), 0, uint64(fillSize)))
		}
		return errors.Join(err, s.Copy(dst, source.getPointer(0, len(data)), uint64(len(data))))
	}))
	return uintptr(s)
}
