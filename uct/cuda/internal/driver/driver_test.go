//go:build cuda

package driver_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct/cuda/cudatest"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// mustGet unwraps a result, for calls that a test only builds on.
func mustGet[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func expectError(t *testing.T, err error, kinds ...error) {
	t.Helper()
	for _, kind := range kinds {
		if !errors.Is(err, kind) {
			t.Errorf("got %v, expected %v", err, kind)
		}
	}
}

func randomBytes(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func expectContents(t *testing.T, m *cudatest.Memory, offset int, expected []byte) {
	t.Helper()
	if !bytes.Equal(m.Read(offset, len(expected)), expected) {
		t.Errorf("the %d bytes at offset %d are wrong", len(expected), offset)
	}
}

func getPointer(m *cudatest.Memory, offset int) driver.Pointer {
	return driver.Pointer(m.Address + uintptr(offset))
}

// enterContext puts the test in the first device's context, with a stream of its own.
func enterContext(t *testing.T) (driver.Device, driver.Stream) {
	t.Helper()
	cudatest.Watch(t)
	device := mustGet(driver.Devices())[0]
	context := mustGet(device.Retain())
	scope := mustGet(context.Enter())
	stream := mustGet(driver.NewStream())
	t.Cleanup(func() {
		defer scope.Leave()
		must(t, errors.Join(stream.Synchronize(), stream.Destroy(), device.Release()))
	})
	return device, stream
}

func TestDevices(t *testing.T) {
	cudatest.Watch(t)
	if version := mustGet(driver.Version()); !regexp.MustCompile(`^1\d\.\d$`).MatchString(version) {
		t.Errorf("the version is %q", version)
	}
	form := regexp.MustCompile(`^GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12} [0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d$`)
	for i, d := range mustGet(driver.Devices()) {
		if d.Ordinal != i || d.Name == "" || d.Memory < 1<<30 || !form.MatchString(d.UUID.String()+" "+d.BusID) {
			t.Errorf("device %d is %+v", i, d)
		}
		if !d.Has(driver.UnifiedAddressing) || d.Has(1<<20) {
			t.Errorf("device %d lacks unified addressing, or has a feature that does not exist", i)
		}
	}
}

func TestInspect(t *testing.T) {
	const size = 4 << 20
	for kind, expected := range map[cudatest.Kind]driver.Allocation{
		cudatest.Device:         {Kind: driver.OnDevice, LegacyIPC: true},
		cudatest.Managed:        {Kind: driver.Managed},
		cudatest.Pinned:         {Kind: driver.Pinned},
		cudatest.Pooled:         {Kind: driver.OnDevice, Pooled: true},
		cudatest.Virtual:        {Kind: driver.OnDevice, Descriptor: true},
		cudatest.VirtualSplit:   {Kind: driver.OnDevice, Descriptor: true},
		cudatest.VirtualPrivate: {Kind: driver.OnDevice},
	} {
		t.Run(string(kind), func(t *testing.T) {
			cudatest.Watch(t)
			expected.Device = cudatest.GPUs(t) - 1
			m := cudatest.Alloc(t, kind, expected.Device, size)
			got := mustGet(driver.Inspect(getPointer(m, size-1)))
			expected.Base, expected.Size, expected.ID, expected.Context, expected.Synced = getPointer(m, 0), size, got.ID, got.Context, got.Synced
			if diff := cmp.Diff(expected, got); diff != "" {
				t.Errorf("(-expected +got):\n%s", diff)
			}
			m.Free()
			next := cudatest.Alloc(t, kind, expected.Device, size)
			if id := mustGet(driver.Inspect(getPointer(next, size-1))).ID; id == got.ID {
				t.Errorf("two allocations have the id %d", id)
			}
		})
	}
}

// The fake driver denies it for every other allocation.
func TestPlainMemoryHasAnIPCHandle(t *testing.T) {
	enterContext(t)
	for range 4 {
		m := cudatest.Alloc(t, cudatest.Device, 0, 100)
		if _, err := driver.ExportIPC(getPointer(m, 0)); err != nil || !mustGet(driver.Inspect(getPointer(m, 0))).LegacyIPC {
			t.Errorf("%#x is taken to have none; exporting it gives %v", m.Address, err)
		}
	}
}

func TestInspectOrdinaryMemory(t *testing.T) {
	cudatest.Watch(t)
	for _, p := range []driver.Pointer{0, 1, driver.HostPointer(randomBytes(0, 1<<20)), 1 << 63} {
		if got := mustGet(driver.Inspect(p)); got != (driver.Allocation{}) {
			t.Errorf("%#x is %+v", p, got)
		}
	}
}

func TestCopyBetweenAllKinds(t *testing.T) {
	_, stream := enterContext(t)
	const size = 2<<20 + 4097 // past a granule
	data := randomBytes(1, size)
	for _, from := range cudatest.Kinds() {
		src := cudatest.Alloc(t, from, 0, size+1)
		src.Write(1, data)
		for _, to := range cudatest.Kinds() {
			dst := cudatest.Alloc(t, to, 0, size+3)
			must(t, errors.Join(stream.Fill(getPointer(dst, 0), 7, size+3), stream.Copy(getPointer(dst, 2), getPointer(src, 1), size), stream.Synchronize()))
			if !bytes.Equal(dst.Read(0, size+3), append(append([]byte{7, 7}, data...), 7)) {
				t.Errorf("the copy from %s to %s is wrong", from, to)
			}
			dst.Free()
		}
	}
}

func TestBatch(t *testing.T) {
	_, stream := enterContext(t)
	const part, parts = 1000, 16
	src, dst := cudatest.Alloc(t, cudatest.Pinned, 0, part*parts), cudatest.Alloc(t, cudatest.Device, 0, part*parts)
	var batch driver.Batch
	for _, count := range []int{0, 1, 2, parts} {
		data := randomBytes(byte(count), count*part)
		src.Write(0, data)
		for i := range count {
			batch.Add(getPointer(dst, i*part), getPointer(src, i*part), part)
			batch.Add(getPointer(dst, 0), getPointer(src, 0), 0)
		}
		must(t, errors.Join(batch.Submit(stream), stream.Synchronize()))
		expectContents(t, dst, 0, data)
		if batch.Len() != 0 {
			t.Errorf("%d copies are left after Submit", batch.Len())
		}
	}
}

func TestABatchEndsAtAnOverlapOrItsLimit(t *testing.T) {
	for _, test := range []struct {
		dst, src driver.Pointer
		accepted bool
	}{
		{110, 510, true}, {190, 590, true}, {510, 110, true}, {300, 500, true},
		{109, 700, false}, {191, 700, false}, {509, 700, false}, {700, 209, false}, {700, 91, false},
	} {
		var batch driver.Batch
		batch.Add(100, 500, 10)
		batch.Add(200, 600, 10)
		if accepted := batch.Add(test.dst, test.src, 10); accepted != test.accepted {
			t.Errorf("Add(%d, %d, 10) returned %v", test.dst, test.src, accepted)
		}
	}
	var batch driver.Batch
	for dst := range driver.Pointer(2 * driver.MaxBatch) {
		batch.Add(1+dst, 0, 1)
	}
	if batch.Len() != driver.MaxBatch {
		t.Errorf("the batch took %d copies", batch.Len())
	}
}

func TestAnEventFollowsAProducer(t *testing.T) {
	enterContext(t)
	data := randomBytes(2, 4096)
	dst, copied := cudatest.Alloc(t, cudatest.Device, 0, len(data)), mustGet(driver.NewEvent())
	must(t, driver.Stream(dst.Produce(0, data)).Record(copied))

	waited := make(chan error)
	go func() { waited <- copied.Synchronize() }() // on a thread with no context
	must(t, <-waited)
	if !mustGet(copied.Done()) {
		t.Error("the event is still busy")
	}
	expectContents(t, dst, 0, data)
	must(t, copied.Destroy())
}

func TestRegisterHost(t *testing.T) {
	enterContext(t)
	page := mustGet(unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANON))
	must(t, driver.RegisterHost(page))
	expectError(t, driver.RegisterHost(page), driver.AlreadyRegistered)
	if kind := mustGet(driver.Inspect(driver.HostPointer(page))).Kind; kind != driver.Pinned {
		t.Errorf("registered memory is of kind %d", kind)
	}
	must(t, errors.Join(driver.UnregisterHost(page), unix.Munmap(page)))
}

func TestErrorsNameTheCallAndTheCause(t *testing.T) {
	enterContext(t)
	_, err := driver.Alloc(mustGet(driver.FreeMemory()) + 1<<40)
	expectError(t, err, driver.OutOfMemory, status.ErrLimit)
	if text := err.Error(); !strings.HasPrefix(text, "cuMemAlloc_v2: ") || !strings.HasSuffix(text, " (CUDA_ERROR_OUT_OF_MEMORY)") {
		t.Errorf("the error reads %q", text)
	}
	if text := driver.Result(123456).Error(); text != "CUDA error 123456" {
		t.Errorf("an unknown result reads %q", text)
	}
}

func TestAContextBelongsToOneThread(t *testing.T) {
	enterContext(t)
	elsewhere := make(chan error)
	go func() {
		_, err := driver.Alloc(1)
		elsewhere <- err
	}()
	expectError(t, <-elsewhere, driver.InvalidContext, status.ErrInvalid)
}

func TestATransferAllocatesNothing(t *testing.T) {
	device, stream := enterContext(t)
	context, event := mustGet(device.Retain()), mustGet(driver.NewEvent())
	m := cudatest.Alloc(t, cudatest.Device, 0, 4)
	var batch driver.Batch
	allocations := testing.AllocsPerRun(100, func() {
		mustGet(driver.Inspect(getPointer(m, 0)))
		scope := mustGet(context.Enter())
		batch.Add(getPointer(m, 0), getPointer(m, 1), 1)
		batch.Add(getPointer(m, 2), getPointer(m, 3), 1)
		must(t, errors.Join(batch.Submit(stream), stream.Record(event)))
		scope.Leave()
		mustGet(event.Done())
	})
	// Under the race detector, a sync.Pool drops items on purpose.
	build, _ := debug.ReadBuildInfo()
	if allocations > 0 && !slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Errorf("%v allocations", allocations)
	}
	must(t, errors.Join(stream.Synchronize(), event.Destroy(), device.Release()))
}
