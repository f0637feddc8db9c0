package driver

import (
	"errors"
	"runtime"
	"sync"
	"unsafe"
)

var (
	cuThreadExchangeStreamCaptureMode = libcuda.declare("cuThreadExchangeStreamCaptureMode")
	cuStreamIsCapturing               = libcuda.declare("cuStreamIsCapturing")
)

const captureModeRelaxed = 2

// A threadLock binds a goroutine to its thread, and puts that thread in relaxed capture mode.
// In the default mode, a query or an allocation invalidates the graph capture of any other thread.
// The driver writes its fields, so it is on the heap.
type threadLock struct {
	captureMode int32   // to restore
	popped      Context // by [Scope.Leave]
}

var threadLockPool = sync.Pool{New: func() any { return new(threadLock) }}

func lockThread() (*threadLock, error) {
	runtime.LockOSThread()
	l := threadLockPool.Get().(*threadLock)
	l.captureMode = captureModeRelaxed
	if err := cuThreadExchangeStreamCaptureMode.call(uintptr(unsafe.Pointer(&l.captureMode))); err != nil {
		threadLockPool.Put(l)
		runtime.UnlockOSThread()
		return nil, err
	}
	return l, nil
}

func (l *threadLock) unlock() {
	if l.captureMode != captureModeRelaxed {
		// After one exchange, another fails only when the driver is shutting down.
		cuThreadExchangeStreamCaptureMode.invoke(uintptr(unsafe.Pointer(&l.captureMode)))
	}
	threadLockPool.Put(l)
	runtime.UnlockOSThread()
}

// callRelaxed is call for a function that needs no context, and that a capture forbids.
func (f *function) callRelaxed(args ...uintptr) error {
	l, err := lockThread()
	if err != nil {
		return err
	}
	defer l.unlock()
	return f.call(args...)
}

// IsCapturing reports whether work given to the stream would join a graph capture or invalidate one.
// The legacy stream does the latter while a blocking stream is captured.
func (s Stream) IsCapturing() (bool, error) {
	captureStatus := outputWordPool.Get().(*uint32)
	defer outputWordPool.Put(captureStatus)
	err := cuStreamIsCapturing.call(uintptr(s), uintptr(unsafe.Pointer(captureStatus)))
	if errors.Is(err, StreamCaptureImplicit) {
		return true, nil
	}
	return err == nil && *captureStatus != 0, err
}
