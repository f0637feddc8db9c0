//go:build cuda

package cudacopy_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/cuda"
	"github.com/gocx-project/gocx/uct/cuda/cudacopy"
	"github.com/gocx-project/gocx/uct/cuda/cudatest"
)

// These tests run cuda_copy beside an application that has kernels, captures and copies of its own.

type fixture struct {
	t           *testing.T
	accelerator uct.Accelerator
	loop        *uct.Loop
	copier      uct.Copier
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	cudatest.Watch(t)
	domains, err := cudacopy.Component{}.Open(uct.Config{})
	must(t, err)
	f := &fixture{t: t, accelerator: domains[0].(uct.Accelerator)}
	f.loop, err = poll.NewLoop()
	must(t, err)
	opened, err := f.accelerator.Open(f.loop)
	must(t, err)
	f.copier = opened.(uct.Copier)
	t.Cleanup(func() {
		must(t, errors.Join(f.copier.Close(), f.accelerator.Close()))
		f.loop.Close()
	})
	return f
}

type completion struct {
	done bool
	err  error
}

func (c *completion) Complete(err error) { *c = completion{true, err} }

func (f *fixture) locate(m *cudatest.Memory) memory.Span {
	f.t.Helper()
	span, err := f.accelerator.Locate(uint64(m.Address), m.Size)
	must(f.t, err)
	return span
}

func (f *fixture) startCopy(dst, src memory.Span) *completion {
	f.t.Helper()
	c := new(completion)
	if err := f.copier.Copy(dst, src, c); !errors.Is(err, uct.ErrPending) {
		f.t.Fatalf("Copy returned %v, expected ErrPending", err)
	}
	return c
}

// waitParked parks whenever the loop has no work, and expects every completion to succeed.
func (f *fixture) waitParked(completions ...*completion) {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), 20*time.Second)
	defer cancel()
	for _, c := range completions {
		for f.loop.Progress(); !c.done; f.loop.Progress() {
			must(f.t, ctx.Err())
			if f.loop.Arm() {
				<-f.loop.Ready()
			}
		}
		must(f.t, c.err)
	}
}

func randomBytes(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func allocateFilled(t *testing.T, kind cudatest.Kind, data []byte) *cudatest.Memory {
	t.Helper()
	m := cudatest.Alloc(t, kind, 0, len(data))
	m.Write(0, data)
	return m
}

func expectContents(t *testing.T, m *cudatest.Memory, expected []byte) {
	t.Helper()
	if !bytes.Equal(m.Read(0, len(expected)), expected) {
		t.Errorf("the %d bytes at %#x are wrong", len(expected), m.Address)
	}
}

func mapPages(t *testing.T, size int) []byte {
	t.Helper()
	pages, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANON)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Munmap(pages)) })
	return pages
}

// Memory.Read follows no stream, so it sees what a peer process would.
func TestLocatedMemoryHasTheBytesOfASynchronousCopy(t *testing.T) {
	for _, kind := range []cudatest.Kind{cudatest.Device, cudatest.Managed, cudatest.Pooled, cudatest.Virtual} {
		t.Run(string(kind), func(t *testing.T) {
			f := newFixture(t)
			cudatest.SetContextFlags(t, 0, 0)
			first, second := randomBytes(1, 4096), randomBytes(2, 4096)
			m := allocateFilled(t, kind, make([]byte, 4096))
			m.CopySynchronously(allocateFilled(t, cudatest.Device, first))
			f.locate(m)
			expectContents(t, m, first)
			m.CopySynchronously(allocateFilled(t, cudatest.Device, second))
			expectContents(t, m, second)
		})
	}
}

func TestLocateRestoresSyncMemops(t *testing.T) {
	f := newFixture(t)
	data := randomBytes(1, 4096)
	m, source := cudatest.Alloc(t, cudatest.Virtual, 0, len(data)), allocateFilled(t, cudatest.Device, data)
	f.locate(m)
	cudatest.SetContextFlags(t, 0, 0)
	m.CopySynchronously(source)
	f.locate(m)
	expectContents(t, m, data)
}

func TestAllocateOnSetsSyncMemopsAndKeepsOtherFlags(t *testing.T) {
	f := newFixture(t)
	cudatest.SetContextFlags(t, 0, cudatest.ScheduleYield)
	defer cudatest.SetContextFlags(t, 0, 0)
	_, free, err := f.accelerator.AllocateOn(cuda.Managed, 0, 100)
	must(t, err)
	const expected = cudatest.ScheduleYield | cudatest.SyncMemops
	if flags := cudatest.GetContextFlags(t, 0); flags&expected != expected {
		t.Errorf("the context's flags are %#x, expected %#x", flags, expected)
	}
	must(t, free())
}

func TestACaptureStaysValid(t *testing.T) {
	f := newFixture(t)
	data := randomBytes(1, 8192)
	source, sink := allocateFilled(t, cudatest.Device, data), cudatest.Alloc(t, cudatest.Virtual, 0, len(data))
	producer := source.Produce(0, data)
	pages := mapPages(t, len(data))
	_, endCapture := cudatest.BeginCapture(t, 0, cudatest.NonBlockingStream)

	produced := new(completion)
	if err := f.copier.After(uct.Stream(producer), 0, produced); !errors.Is(err, uct.ErrPending) {
		t.Fatalf("After returned %v", err)
	}
	f.waitParked(produced)
	unpin, err := f.accelerator.Pin(pages, 0)
	must(t, err)
	allocated, free, err := f.accelerator.AllocateOn(cuda.Memory, 0, len(data))
	must(t, err)
	f.waitParked(f.startCopy(memory.PinnedSpan(pages), f.locate(source)))
	f.waitParked(f.startCopy(allocated, memory.PinnedSpan(pages)))
	last := f.startCopy(f.locate(sink), allocated)
	f.accelerator.Settle()
	f.waitParked(last)
	must(t, errors.Join(unpin(), free()))

	must(t, endCapture())
	expectContents(t, sink, data)
}

func TestAfterRefusesACapturingStream(t *testing.T) {
	for name, flags := range map[string]cudatest.StreamFlags{"captured": cudatest.NonBlockingStream, "legacy": cudatest.BlockingStream} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			stream, endCapture := cudatest.BeginCapture(t, 0, flags)
			if name == "legacy" { // it would depend on the blocking stream
				stream = 0
			}
			if err := f.copier.After(uct.Stream(stream), 0, new(completion)); !errors.Is(err, status.ErrInvalid) {
				t.Errorf("After returned %v, expected ErrInvalid", err)
			}
			must(t, endCapture())
		})
	}
}

func TestLocateKeepsTheCaptureOfABlockingStream(t *testing.T) {
	f := newFixture(t)
	plain, virtual := cudatest.Alloc(t, cudatest.Device, 0, 100), cudatest.Alloc(t, cudatest.Virtual, 0, 100)
	_, endCapture := cudatest.BeginCapture(t, 0, cudatest.BlockingStream)
	f.locate(plain)
	// Nothing can tell now whether an earlier cudaMemcpy still writes it.
	if _, err := f.accelerator.Locate(uint64(virtual.Address), 100); !errors.Is(err, status.ErrInvalid) {
		t.Errorf("the first Locate of virtual memory returned %v, expected ErrInvalid", err)
	}
	must(t, endCapture())
	f.locate(virtual)
}

// StartKernel fails the test if a call waits for the kernel.
func TestTransfersDoNotWaitForAKernel(t *testing.T) {
	f := newFixture(t)
	data := randomBytes(1, 8192)
	source, sink := allocateFilled(t, cudatest.Device, data), cudatest.Alloc(t, cudatest.Device, 0, len(data))
	pages, pageable := mapPages(t, len(data)), make([]byte, len(data))
	unpin, err := f.accelerator.Pin(pages, 0) // which may wait for kernels, as unpin may
	must(t, err)
	finishKernel := cudatest.StartKernel(t, 0)

	f.waitParked(f.startCopy(memory.PinnedSpan(pages), f.locate(source)))
	f.waitParked(f.startCopy(f.locate(sink), memory.PinnedSpan(pages)))
	f.waitParked(f.startCopy(f.locate(source), f.locate(sink)))
	f.waitParked(f.startCopy(memory.HostSpan(pageable), f.locate(source)))
	must(t, f.copier.Close())

	finishKernel()
	must(t, unpin())
	if !bytes.Equal(pageable, data) {
		t.Error("the copied bytes are wrong")
	}
}

func TestManyOverlappingCopiesInOnePoll(t *testing.T) {
	const count, size = 3000, 16
	f := newFixture(t)
	data := randomBytes(1, count*size)
	source, sink := allocateFilled(t, cudatest.Device, data), cudatest.Alloc(t, cudatest.Device, 0, len(data))
	src, dst := f.locate(source), f.locate(sink)
	var completions []*completion
	for i := range count {
		completions = append(completions, f.startCopy(dst.Slice(i*size, size), src.Slice(i*size, size)))
	}
	for _, i := range []int{5, 9, 1, 9, 5} {
		completions = append(completions, f.startCopy(dst.Slice(i*size, 2*size), src.Slice(i*size, 2*size)))
	}
	f.waitParked(completions...)
	expectContents(t, sink, data)
}

func TestACopyMustNotOverlapItself(t *testing.T) {
	f := newFixture(t)
	data := randomBytes(1, 100)
	m := allocateFilled(t, cudatest.Device, data)
	span := f.locate(m)
	if err := f.copier.Copy(span.Slice(1, 50), span.Slice(0, 50), new(completion)); !errors.Is(err, status.ErrInvalid) {
		t.Errorf("Copy returned %v, expected ErrInvalid", err)
	}
	f.waitParked(f.startCopy(span, span))
	expectContents(t, m, data)
}

func TestFakeDriverRefusedQueriesCompleteNothing(t *testing.T) {
	f := newFixture(t)
	data := randomBytes(1, 100)
	source, sink := allocateFilled(t, cudatest.Device, data), cudatest.Alloc(t, cudatest.Device, 0, len(data))
	src, dst := f.locate(source), f.locate(sink)
	release := cudatest.Hold(t)
	c := f.startCopy(dst, src)
	var restores []func()
	for _, function := range []string{"cuEventQuery", "cuEventSynchronize", "cuStreamQuery", "cuStreamSynchronize"} {
		restores = append(restores, cudatest.Fail(t, function, 0, cudatest.Always, cudatest.NotSupported))
	}
	synchronized := make(chan struct{})
	go func() {
		f.accelerator.Settle()
		close(synchronized)
	}()
	for range 20 {
		f.loop.Progress()
		f.loop.Arm()
		time.Sleep(time.Millisecond)
	}
	select {
	case <-synchronized:
		t.Error("Settle returned while the copy was queued")
	default:
	}
	if c.done {
		t.Errorf("the copy completed with %v while it was queued", c.err)
	}
	for _, restore := range restores {
		restore()
	}
	release()
	<-synchronized
	f.waitParked(c)
	expectContents(t, sink, data)
}

func TestFakeDriverOnlyParkingUsesABlockingEvent(t *testing.T) {
	f := newFixture(t)
	src, dst := f.locate(cudatest.Alloc(t, cudatest.Pinned, 0, 100)), f.locate(cudatest.Alloc(t, cudatest.Device, 0, 100))
	expected := cudatest.ReadStatistics(t)
	for c := f.startCopy(dst, src); !c.done; {
		f.loop.Poll()
	}
	release := cudatest.Hold(t)
	c := f.startCopy(dst, src)
	f.loop.Poll()
	if !f.loop.Arm() {
		t.Fatal("the loop cannot park")
	}
	release()
	f.waitParked(c)
	expected.BlockingEventRecords++
	if actual := cudatest.ReadStatistics(t); actual.BlockingEventQueries != expected.BlockingEventQueries ||
		actual.SpinningWaits != expected.SpinningWaits || actual.BlockingEventRecords < expected.BlockingEventRecords {
		t.Errorf("the statistics are %+v, expected %+v", actual, expected)
	}
}

func TestFakeDriverWithoutHostPointersRegisteredMemoryIsNotBatched(t *testing.T) {
	cudatest.DenyHostPointers(t)
	f := newFixture(t)
	data := randomBytes(1, os.Getpagesize())
	pages, sink := mapPages(t, len(data)), cudatest.Alloc(t, cudatest.Device, 0, len(data))
	copy(pages, data)
	unpin, err := f.accelerator.Pin(pages, 0)
	must(t, err)
	dst, half := f.locate(sink), len(data)/2
	f.waitParked(f.startCopy(dst.Slice(0, half), memory.PinnedSpan(pages[:half])), f.startCopy(dst.Slice(half, half), memory.PinnedSpan(pages[half:])))
	expectContents(t, sink, data)
	must(t, unpin())
}

// Drivers before CUDA 12.1 have no cuCtxSetFlags.
func TestFakeDriverWithoutContextFlagsTheAllocationIsSynchronized(t *testing.T) {
	f := newFixture(t)
	cudatest.SetContextFlags(t, 0, 0)
	cudatest.Fail(t, "cuCtxSetFlags", 0, cudatest.Always, cudatest.NotSupported)
	data := randomBytes(1, 100)
	source := allocateFilled(t, cudatest.Device, data)
	plain, virtual := cudatest.Alloc(t, cudatest.Device, 0, 100), cudatest.Alloc(t, cudatest.Virtual, 0, 100)
	f.locate(plain)
	plain.CopySynchronously(source)
	expectContents(t, plain, data)
	virtual.CopySynchronously(source)
	f.locate(virtual)
	expectContents(t, virtual, data)
}
