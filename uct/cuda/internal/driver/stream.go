package driver

import (
	"time"
	"unsafe"
)

var (
	cuStreamCreate      = libcuda.declare("cuStreamCreate")
	cuStreamDestroy     = libcuda.declare("cuStreamDestroy_v2")
	cuStreamSynchronize = libcuda.declare("cuStreamSynchronize")
	cuStreamQuery       = libcuda.declare("cuStreamQuery")
	cuStreamWaitEvent   = libcuda.declare("cuStreamWaitEvent")
	cuEventCreate       = libcuda.declare("cuEventCreate")
	cuEventDestroy      = libcuda.declare("cuEventDestroy_v2")
	cuEventRecord       = libcuda.declare("cuEventRecord")
	cuEventQuery        = libcuda.declare("cuEventQuery")
	cuEventSynchronize  = libcuda.declare("cuEventSynchronize")
	cuEventElapsedTime  = libcuda.declare("cuEventElapsedTime")
	cuMemcpyAsync       = libcuda.declare("cuMemcpyAsync")
	cuMemsetD8Async     = libcuda.declare("cuMemsetD8Async")
)

const (
	streamNonBlocking  = 1
	eventBlockingSync  = 1
	eventDisableTiming = 2
)

// Stream is a CUstream: work that runs in order, after the calls that queued it return.
// Zero is the current context's default stream.
type Stream uintptr

// NewStream makes a stream that does not wait for the default one.
func NewStream() (s Stream, err error) {
	err = cuStreamCreate.callOut(uintptr(unsafe.Pointer(&s)), streamNonBlocking)
	return s, err
}

// Destroy returns at once. Work that is queued still runs.
func (s Stream) Destroy() error { return cuStreamDestroy.call(uintptr(s)) }

// Synchronize blocks until the stream is idle. The driver may spin meanwhile.
func (s Stream) Synchronize() error { return cuStreamSynchronize.call(uintptr(s)) }

// Done reports whether the stream is idle.
func (s Stream) Done() (bool, error) { return cuStreamQuery.query(uintptr(s)) }

// WaitEvent makes the stream's later work wait for the event's last Record. It does not block.
func (s Stream) WaitEvent(e Event) error { return cuStreamWaitEvent.call(uintptr(s), uintptr(e), 0) }

// Copy queues a copy between any two kinds of memory. With pageable memory it may block.
func (s Stream) Copy(dst, src Pointer, size uint64) error {
	return cuMemcpyAsync.call(uintptr(dst), uintptr(src), uintptr(size), uintptr(s))
}

// Fill queues the setting of size bytes of device memory.
func (s Stream) Fill(dst Pointer, value byte, size uint64) error {
	return cuMemsetD8Async.call(uintptr(dst), uintptr(value), uintptr(size), uintptr(s))
}

// Record makes e represent the work queued so far. Both must belong to one context.
func (s Stream) Record(e Event) error { return cuEventRecord.call(uintptr(e), uintptr(s)) }

// Event is a CUevent: a point in a stream.
type Event uintptr

// NewEvent makes an event that is cheap to record and to query. Its Synchronize may spin.
func NewEvent() (Event, error) { return newEvent(eventDisableTiming) }

// NewBlockingEvent makes an event whose Synchronize sleeps.
func NewBlockingEvent() (Event, error) { return newEvent(eventDisableTiming | eventBlockingSync) }

// NewTimingEvent makes an event for [Event.Since].
func NewTimingEvent() (Event, error) { return newEvent(0) }

func newEvent(flags uintptr) (e Event, err error) {
	err = cuEventCreate.callOut(uintptr(unsafe.Pointer(&e)), flags)
	return e, err
}

// Destroy frees the event, even if it has not happened yet.
func (e Event) Destroy() error { return cuEventDestroy.call(uintptr(e)) }

// Done reports whether the work before the last Record has finished. It needs no context.
func (e Event) Done() (bool, error) {
	thread, err := lockThread()
	if err != nil {
		return false, err
	}
	defer thread.unlock()
	return cuEventQuery.query(uintptr(e))
}

// Since returns the time from start to e by the GPU's clock. Both are timing events that have completed.
func (e Event) Since(start Event) (time.Duration, error) {
	var milliseconds float32
	err := cuEventElapsedTime.callOut(uintptr(unsafe.Pointer(&milliseconds)), uintptr(start), uintptr(e))
	return time.Duration(float64(milliseconds) * float64(time.Millisecond)), err
}

// Synchronize blocks its thread until Done, or until the device fails. It needs no context.
func (e Event) Synchronize() error { return cuEventSynchronize.callRelaxed(uintptr(e)) }
