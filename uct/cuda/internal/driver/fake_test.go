//go:build cuda

package driver_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct/cuda/cudatest"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

// Other suites prove little unless the fake driver is as strict as these tests say.

func TestFakeDriverKeepsTheCPUOutOfDeviceMemory(t *testing.T) {
	cudatest.Watch(t)
	for _, kind := range cudatest.Kinds() {
		m := cudatest.Alloc(t, kind, 0, 100)
		local := []unix.Iovec{{Base: new(byte), Len: 1}}
		_, err := unix.ProcessVMReadv(os.Getpid(), local, []unix.RemoteIovec{{Base: m.Address, Len: 1}}, 0)
		if faults := errors.Is(err, unix.EFAULT); faults == (kind == cudatest.Managed || kind == cudatest.Pinned) {
			t.Errorf("reading %s memory gives %v", kind, err)
		}
	}
}

func TestFakeDriverReusesAddresses(t *testing.T) {
	cudatest.Watch(t)
	first := cudatest.Alloc(t, cudatest.Device, 0, 100)
	first.Write(0, randomBytes(1, 100))
	first.Free()
	second := cudatest.Alloc(t, cudatest.Device, 0, 200)
	if got := second.Read(0, 100); second.Address != first.Address || bytes.Equal(got, randomBytes(1, 100)) || got[0] == 0 {
		t.Errorf("after %#x came %#x, holding %x", first.Address, second.Address, got)
	}
}

func TestSmallAllocationsShareABlock(t *testing.T) {
	cudatest.Watch(t)
	first, second := cudatest.Alloc(t, cudatest.Device, 0, 1000), cudatest.Alloc(t, cudatest.Device, 0, 1000)
	first.Write(0, randomBytes(1, 1000))
	second.Write(0, randomBytes(2, 1000))
	expectContents(t, first, 0, randomBytes(1, 1000))
	if first.Address>>21 != second.Address>>21 || mustGet(driver.Inspect(getPointer(first, 0))).ID == mustGet(driver.Inspect(getPointer(second, 0))).ID {
		t.Errorf("the allocations at %#x and %#x are in two blocks of 2 MiB, or have one id", first.Address, second.Address)
	}
}

func TestFakeDriverRefusesOverlappingAndExcessCopies(t *testing.T) {
	_, stream := enterContext(t)
	m := cudatest.Alloc(t, cudatest.Device, 0, 4000)
	var dsts, srcs []driver.Pointer
	for i := range 2000 {
		dsts = append(dsts, getPointer(m, i))
		srcs = append(srcs, getPointer(m, 2000+i))
	}
	must(t, driver.SubmitUnchecked(stream, dsts[:100], srcs[:100], 1))
	expectError(t, driver.SubmitUnchecked(stream, dsts, srcs, 1), driver.InvalidValue)
	expectError(t, driver.SubmitUnchecked(stream, dsts[:2], srcs[:2], 2), driver.InvalidValue)
	expectError(t, driver.SubmitUnchecked(stream, dsts[:2], dsts[1:3], 1), driver.InvalidValue)
	if count := cudatest.Misuses(t); count != 3 {
		t.Errorf("%d misuses were reported, expected 3", count)
	}
	must(t, stream.Synchronize())
}

func TestFakeDriverCopiesLateAndInStreamOrder(t *testing.T) {
	_, stream := enterContext(t)
	m, event := cudatest.Alloc(t, cudatest.Device, 0, 2), mustGet(driver.NewEvent())
	m.Write(0, []byte{0, 0})
	release := cudatest.Hold(t)
	must(t, errors.Join(stream.Fill(getPointer(m, 0), 1, 1), stream.Copy(getPointer(m, 1), getPointer(m, 0), 1), stream.Fill(getPointer(m, 0), 2, 1), stream.Record(event)))
	time.Sleep(5 * time.Millisecond)
	expectContents(t, m, 0, []byte{0, 0})
	if mustGet(event.Done()) {
		t.Error("held work is done")
	}
	release()
	must(t, errors.Join(event.Synchronize(), event.Destroy()))
	expectContents(t, m, 0, []byte{2, 1})
}

func TestFakeDriverFaultsOnAFreeUnderACopy(t *testing.T) {
	_, stream := enterContext(t)
	m := cudatest.Alloc(t, cudatest.Device, 0, 100)
	release := cudatest.Hold(t)
	must(t, stream.Fill(getPointer(m, 0), 1, 100))
	m.Free()
	release()
	expectError(t, stream.Synchronize(), driver.IllegalAddress, status.ErrBadAddress)
	_, err := driver.Alloc(1)
	expectError(t, err, driver.IllegalAddress)
	if n := cudatest.Misuses(t); n != 1 {
		t.Errorf("%d misuses were reported", n)
	}
	cudatest.Fault(t, 0)()
}

func TestFakeDriverRefusesBadRanges(t *testing.T) {
	_, stream := enterContext(t)
	short, long := cudatest.Alloc(t, cudatest.Device, 0, 100), cudatest.Alloc(t, cudatest.Pinned, 0, 200)
	expectError(t, stream.Copy(getPointer(short, 0), getPointer(long, 0), 101), driver.InvalidValue)
	short.Free()
	expectError(t, stream.Copy(getPointer(long, 0), getPointer(short, 0), 1), driver.InvalidValue)
}

func TestFakeDriverKeepsAStaleMapping(t *testing.T) {
	_, stream := enterContext(t)
	if os.Getenv(peerArgument) != "" {
		// The exporter hands over two allocations at one address, the second after a byte from us.
		pipe := os.NewFile(3, "socket")
		for seed := range byte(2) {
			m := cudatest.Alloc(t, cudatest.Device, 0, sharedSize)
			m.Write(0, randomBytes(seed, sharedSize))
			handle := mustGet(driver.ExportIPC(getPointer(m, 0)))
			mustGet(pipe.WriteString(hex.EncodeToString(handle[:])))
			mustGet(pipe.Read([]byte{0}))
			m.Free()
		}
		return
	}
	fds := mustGet(unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0))
	ours, theirs := os.NewFile(uintptr(fds[0]), "ours"), os.NewFile(uintptr(fds[1]), "theirs")
	peer := peerCommand(t, "exporter", theirs)
	must(t, errors.Join(peer.Start(), theirs.Close()))
	receive := func() driver.IPCHandle {
		text := make([]byte, 128)
		return parseHandle(string(text[:mustGet(ours.Read(text))]))
	}
	mine := cudatest.Alloc(t, cudatest.Device, 0, sharedSize)
	expectMapped := func(p driver.Pointer, seed byte) {
		must(t, errors.Join(stream.Copy(getPointer(mine, 0), p, sharedSize), stream.Synchronize(), driver.CloseIPC(p)))
		expectContents(t, mine, 0, randomBytes(seed, sharedSize))
	}

	old := receive()
	stale := mustGet(driver.OpenIPC(old))
	mustGet(ours.Write([]byte{0}))
	fresh := receive()
	_, err := driver.OpenIPC(fresh)
	expectError(t, err, driver.AlreadyMapped)
	expectMapped(stale, 0)
	_, err = driver.OpenIPC(old)
	expectError(t, err, driver.InvalidHandle)
	expectMapped(mustGet(driver.OpenIPC(fresh)), 1)
	mustGet(ours.Write([]byte{0}))
	must(t, errors.Join(peer.Wait(), ours.Close()))
}

func TestFakeDriverReleasesWaitForKernels(t *testing.T) {
	device, _ := enterContext(t)
	context := mustGet(device.Retain())
	allocation, host := mustGet(driver.Alloc(100)), mustGet(driver.AllocHost(100))
	page := mustGet(unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANON))
	must(t, driver.RegisterHost(page))
	finishKernel := cudatest.StartKernel(t, 0)
	releases := []func() error{
		func() error { return driver.Free(allocation) },
		func() error { return driver.FreeHost(host) },
		func() error { return driver.UnregisterHost(page) },
	}
	returned := make(chan error, len(releases))
	for _, release := range releases {
		go func() { returned <- context.Do(release) }()
	}
	time.Sleep(20 * time.Millisecond)
	if len(returned) > 0 {
		t.Errorf("%d calls returned while the kernel ran", len(returned))
	}
	finishKernel()
	for range releases {
		must(t, <-returned)
	}
	must(t, errors.Join(unix.Munmap(page), device.Release()))
}

func TestFakeDriverSynchronousCopiesReturnEarly(t *testing.T) {
	cudatest.Watch(t)
	cudatest.SetContextFlags(t, 0, 0)
	source, sink := cudatest.Alloc(t, cudatest.Device, 0, 1), cudatest.Alloc(t, cudatest.Device, 0, 1)
	source.Write(0, []byte{1})
	sink.Write(0, []byte{0})
	release := cudatest.Hold(t)
	sink.CopySynchronously(source)
	expectContents(t, sink, 0, []byte{0})
	release()
	must(t, mustGet(driver.Inspect(getPointer(sink, 0))).Context.Do(driver.Stream(0).Synchronize))
	expectContents(t, sink, 0, []byte{1})
}

func TestAQueryInTheDefaultModeInvalidatesACapture(t *testing.T) {
	cudatest.Watch(t)
	_, endCapture := cudatest.BeginCapture(t, 0, cudatest.NonBlockingStream)
	queryErr := cudatest.QueryInDefaultMode(t, 0)
	if captureErr := endCapture(); queryErr == nil || captureErr == nil {
		t.Errorf("the query returned %v, and the end of the capture %v", queryErr, captureErr)
	}
}

func TestFakeDriverFailsTheChosenCalls(t *testing.T) {
	enterContext(t)
	const name = "cuMemGetInfo_v2"
	before := cudatest.Calls(t, name)
	cudatest.Fail(t, name, 1, 2, cudatest.NotSupported)
	var failed []bool
	for range 4 {
		_, err := driver.FreeMemory()
		failed = append(failed, errors.Is(err, status.ErrUnsupported))
	}
	if calls := cudatest.Calls(t, name) - before; !slices.Equal(failed, []bool{false, true, true, false}) || calls != 4 {
		t.Errorf("of %d calls, these failed: %v", calls, failed)
	}
}

// The fake driver's names come from the macros of cuda.h, so this finds a missing _v2.
func TestFakeDriverHasEveryBoundFunction(t *testing.T) {
	exported := append(cudatest.Functions(t), "cuGetErrorName", "cuGetErrorString", "cuMemcpyBatchAsync")
	for _, name := range driver.BoundFunctions() {
		if !slices.Contains(exported, name) {
			t.Errorf("cuda.h does not lead to %s", name)
		}
	}
}

func TestFakeDriverHalfMadeMappingsAreUndone(t *testing.T) {
	enterContext(t)
	gdr := mustGet(driver.OpenGDR())
	cudatest.Fail(t, "gdr_map", 0, 1, cudatest.OutOfMemory)
	_, err := gdr.Map(getPointer(cudatest.Alloc(t, cudatest.Device, 0, 1), 0), 1)
	expectError(t, err, status.ErrLimit, unix.ENOMEM)
	must(t, gdr.Close())
}

func TestFakeDriverGDR(t *testing.T) {
	cudatest.Watch(t)
	gdr := mustGet(driver.OpenGDR())
	data := randomBytes(3, driver.GDRPage+1)
	m := cudatest.Alloc(t, cudatest.Device, 0, len(data))
	window := mustGet(gdr.Map(getPointer(m, 0), uint64(len(data))))
	must(t, window.Write(getPointer(m, 0), data))
	expectContents(t, m, 0, data)
	got := make([]byte, 5)
	if must(t, window.Read(got, getPointer(m, 7))); !bytes.Equal(got, data[7:12]) {
		t.Errorf("read %x", got)
	}
	expectError(t, window.Write(window.Base-1, got), status.ErrInvalid)
	expectError(t, window.Read(got, window.Base+driver.Pointer(window.Size)-4), status.ErrInvalid)

	m.Free()
	if must(t, window.Read(got, getPointer(m, 0))); cudatest.Misuses(t) != 1 {
		t.Error("a read through the pin of freed memory went unnoticed")
	}
	_, err := gdr.Map(getPointer(cudatest.Alloc(t, cudatest.Managed, 0, 1), 0), 1)
	expectError(t, err, status.ErrUnsupported)
	must(t, errors.Join(window.Close(), gdr.Close()))
}
