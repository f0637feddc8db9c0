package cudatest

import (
	_ "embed" // for spinPTX
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

// This file does what an application does beside gocx, on a real driver or on the fake one.

// callDriver calls a function that gocx itself does not bind.
//
//go:uintptrescapes
func callDriver(name string, args ...uintptr) error {
	library, err := purego.Dlopen("libcuda.so.1", purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return err
	}
	function, err := purego.Dlsym(library, name)
	if err != nil {
		return err
	}
	result, _, _ := purego.SyscallN(function, args...)
	if Result(result) != 0 {
		return fmt.Errorf("%s: %w", name, Result(result))
	}
	return nil
}

func getGPU(t testing.TB, device int) *gpu {
	t.Helper()
	gpus, err := openGPUs()
	must(t, err)
	return gpus[device]
}

//go:embed spin.ptx
var spinPTX string

// KernelTimeout ends a kernel of [StartKernel] that is not finished earlier.
const KernelTimeout = 5 * time.Second

const spinFlagSize = 4

// A spinKernel and its flag last as long as the process, since freeing either waits for kernels.
type spinKernel struct {
	function uintptr
	flag     *uint32 // in pinned memory; the kernel ends when it is not zero
	stream   driver.Stream
}

// load runs in the device's context.
func (k *spinKernel) load() error {
	var module uintptr
	text := []byte(spinPTX + "\x00")
	if err := callDriver("cuModuleLoadData", uintptr(unsafe.Pointer(&module)), uintptr(unsafe.Pointer(&text[0]))); err != nil {
		return err
	}
	name := []byte("gocx_spin\x00")
	if err := callDriver("cuModuleGetFunction", uintptr(unsafe.Pointer(&k.function)), module, uintptr(unsafe.Pointer(&name[0]))); err != nil {
		return err
	}
	flag, err := driver.AllocHost(spinFlagSize)
	if err != nil {
		return err
	}
	k.flag = (*uint32)(unsafe.Pointer(&flag[0]))
	k.stream, err = driver.NewStream()
	return err
}

func (k *spinKernel) launch(stream driver.Stream, timeout time.Duration) error {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	values := &[2]uint64{uint64(uintptr(unsafe.Pointer(k.flag))), uint64(timeout)}
	pinner.Pin(values)
	parameters := [...]*uint64{&values[0], &values[1]}
	atomic.StoreUint32(k.flag, 0)
	return callDriver("cuLaunchKernel", k.function, 1, 1, 1, 1, 1, 1, 0, uintptr(stream), uintptr(unsafe.Pointer(&parameters)), 0)
}

// StartKernel launches a kernel that runs until finish is called or the test ends, like one that waits
// for a transfer. Finish fails the test if the kernel had reached [KernelTimeout], which means that
// something waited for it. A device runs one such kernel at a time. Memory cannot be freed meanwhile.
func StartKernel(t testing.TB, device int) (finish func()) {
	t.Helper()
	g := getGPU(t, device)
	start := time.Now()
	must(t, g.do(func() error { return g.spin.launch(g.spin.stream, KernelTimeout) }))
	return undoOnce(t, func() {
		t.Helper()
		if time.Since(start) >= KernelTimeout {
			t.Errorf("the kernel reached its timeout of %v: a call waited for it", KernelTimeout)
		}
		atomic.StoreUint32(g.spin.flag, 1)
		must(t, g.do(g.spin.stream.Synchronize))
	})
}

// CopySynchronously copies all of source to the start of m as cudaMemcpy does, in the default stream
// behind a kernel of 30 ms. Without SYNC_MEMOPS, it returns before it has written. [Hold] holds it too.
func (m *Memory) CopySynchronously(source *Memory) {
	m.t.Helper()
	dst := m.getPointer(0, source.Size)
	must(m.t, m.gpu.do(func() error {
		defer allowHold()()
		return errors.Join(m.gpu.spin.launch(0, 30*time.Millisecond), callDriver("cuMemcpyDtoD_v2", uintptr(dst), source.Address, uintptr(source.Size)))
	}))
}

// Values of CUctx_flags, for [SetContextFlags].
const (
	ScheduleYield = 0x02
	SyncMemops    = 0x80
)

// SetContextFlags replaces the flags of the device's primary context.
func SetContextFlags(t testing.TB, device int, flags uint32) {
	t.Helper()
	must(t, getGPU(t, device).do(func() error { return callDriver("cuCtxSetFlags", uintptr(flags)) }))
}

// GetContextFlags returns the flags of the device's primary context.
func GetContextFlags(t testing.TB, device int) uint32 {
	t.Helper()
	var flags uint32
	must(t, getGPU(t, device).do(func() error { return callDriver("cuCtxGetFlags", uintptr(unsafe.Pointer(&flags))) }))
	return flags
}

// StreamFlags is a CUstream_flags.
type StreamFlags uintptr

// The values of [StreamFlags]. PyTorch captures a non-blocking stream.
const (
	BlockingStream StreamFlags = iota
	NonBlockingStream
)

// BeginCapture has a thread of its own capture a new stream in global mode, as torch.cuda.graph does,
// until end is called or the test ends. End returns an error if another call invalidated the capture.
func BeginCapture(t testing.TB, device int, flags StreamFlags) (stream uintptr, end func() error) {
	t.Helper()
	g := getGPU(t, device)
	var captured driver.Stream
	must(t, g.do(func() error { return callDriver("cuStreamCreate", uintptr(unsafe.Pointer(&captured)), uintptr(flags)) }))
	began, stop, ended := make(chan error), make(chan struct{}), make(chan error)
	go func() {
		ended <- g.do(func() error {
			const globalMode = 0
			began <- callDriver("cuStreamBeginCapture_v2", uintptr(captured), globalMode)
			<-stop
			var graph uintptr
			err := callDriver("cuStreamEndCapture", uintptr(captured), uintptr(unsafe.Pointer(&graph)))
			if err == nil {
				err = callDriver("cuGraphDestroy", graph)
			}
			return errors.Join(err, captured.Destroy())
		})
	}()
	end = sync.OnceValue(func() error {
		close(stop)
		return <-ended
	})
	t.Cleanup(func() { _ = end() }) // a test that cares calls it itself
	must(t, <-began)
	return uintptr(captured), end
}

// QueryInDefaultMode queries an idle stream from a thread in the default capture mode, which a global capture forbids.
func QueryInDefaultMode(t testing.TB, device int) error {
	t.Helper()
	g := getGPU(t, device)
	return g.do(func() error {
		var mode int32 // global
		exchange := func() error { return callDriver("cuThreadExchangeStreamCaptureMode", uintptr(unsafe.Pointer(&mode))) }
		return errors.Join(exchange(), callDriver("cuStreamQuery", uintptr(g.stream)), exchange())
	})
}
