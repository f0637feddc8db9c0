package ucp

import (
	"context"
	"errors"
	"fmt"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/staging"
	"github.com/gocx-project/gocx/ucp/internal/transfer"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
)

// Pointer describes length bytes at an address that a device's driver knows: device
// memory, managed memory or pinned host memory, from any library. It finds the type
// and the device now, so keep the Buffer for as long as the memory is used, and take slices of it for a batch.
// [Config.Components] must have a transport that drives the device. The first call for
// a device may wait for the work in its default stream.
//
// A send of device memory may wait for its receive, however short it is.
func (c *Context) Pointer(address uintptr, length int) Buffer {
	return Buffer{datatype.Locate(&c.regions, uint64(address), length)}
}

// MemoryTypes lists the types of memory that the context can move and allocate.
func (c *Context) MemoryTypes() []memory.Type { return c.regions.MemoryTypes() }

// After describes the same device memory, as something that stream produces or
// still uses. Each operation then leaves it alone until the work that is in the
// stream at its start has ended; later sends and accesses wait their turn behind it.
// The stream is the driver's handle, and 0 is the device's default stream.
func (b Buffer) After(stream uintptr) Buffer { return Buffer{b.core.After(uct.Stream(stream))} }

// Copy copies src to dst, which are contiguous, of one length and apart, within
// this process. Either may be device memory, where the result is visible on return.
// Both are the caller's again by then.
func (w *Worker) Copy(ctx context.Context, dst, src Buffer) error {
	for _, side := range [...]datatype.Buffer{dst.core, src.core} {
		if err := side.Ref(); err != nil {
			return wrapError("copy", nil, err)
		}
		defer side.Unref()
	}
	if err := checkCopy(dst.core, src.core); err != nil {
		return wrapError("copy", nil, err)
	}
	if !dst.core.IsOnDevice() && !src.core.IsOnDevice() {
		return wrapError("copy", nil, memory.Copy(dst.core.Data(), src.core.Data()))
	}
	return w.copyOnDevice(ctx, dst.core, src.core)
}

func checkCopy(dst, src datatype.Buffer) error {
	switch {
	case !dst.IsContiguous() && !dst.IsOnDevice(), !src.IsContiguous() && !src.IsOnDevice():
		return fmt.Errorf("%w: a copy takes contiguous buffers", ErrInvalid)
	case dst.Len() != src.Len():
		return fmt.Errorf("%w: a copy of %d bytes into %d", ErrInvalid, src.Len(), dst.Len())
	}
	// A fault inside a driver would end the process.
	return errors.Join(memory.CheckWritable(dst.Data()), memory.CheckReadable(src.Data()))
}

func (w *Worker) copyOnDevice(ctx context.Context, dst, src datatype.Buffer) error {
	device := src
	if dst.IsOnDevice() {
		device = dst
	}
	for _, side := range [...]datatype.Buffer{dst, src} {
		if side.IsOnDevice() && side.Device().WaitsForStream {
			if err := w.runPipeline(ctx, side, (*staging.Pipeline).WaitForStream); err != nil {
				return err
			}
		}
	}
	quantum := datatype.DeviceQuantum
	if dst.Span().Type() == memory.Host || src.Span().Type() == memory.Host {
		quantum = transfer.GetQuantum // the driver blocks on pageable memory
	}
	for offset := 0; offset < dst.Len(); offset += quantum {
		length := min(quantum, dst.Len()-offset)
		startCopy := func(p *staging.Pipeline) {
			p.StartCopy(dst.Span().Slice(offset, length), src.Span().Slice(offset, length))
		}
		if err := w.runPipeline(ctx, device, startCopy); err != nil {
			return err
		}
	}
	return nil
}

// runPipeline waits for what start does with a pipeline of the device buffer. It needs no lock.
func (w *Worker) runPipeline(ctx context.Context, buffer datatype.Buffer, start func(*staging.Pipeline)) error {
	_, err := w.block(ctx, "copy", nil, func(r *request.Request) {
		r.Borrow(buffer)
		if p := w.staging.Interpose(r); p.Err() == nil {
			start(p)
		}
		w.requests.Complete(r, request.Info{}, nil)
	})
	return err
}
