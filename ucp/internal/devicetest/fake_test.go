//go:build cuda

package devicetest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/uct/cuda/cudatest"
)

func countCalls(t *testing.T) map[string]int {
	all := map[string]int{}
	for _, function := range cudatest.Functions(t) {
		all[function] = cudatest.Calls(t, function)
	}
	return all
}

func countCallsDuring(t *testing.T, callback func()) map[string]int {
	before := countCalls(t)
	callback()
	counts := countCalls(t)
	for function := range counts {
		counts[function] -= before[function]
	}
	maps.DeleteFunc(counts, func(_ string, n int) bool { return n == 0 })
	return counts
}

// waitForBounceBuffers returns once the worker that stages messages between these locations has pinned 4 MiB.
// Until then its copies are of pageable memory, which are short and block the caller.
func (f *fixture) waitForBounceBuffers(from, to location) {
	const size = 1 << 20
	source, destination := f.newZeroedBuffer(from, size), f.newZeroedBuffer(to, size)
	for before := cudatest.Live(f).PinnedBytes; cudatest.Live(f).PinnedBytes < before+4*size; {
		f.expectSuccess(f.receive(1, destination.Buffer), f.send(1, source.Buffer))
	}
	f.expectSuccess(f.receive(1, destination.Buffer), f.send(1, source.Buffer))
}

// tryTransfers moves a message, a put and a get, of which any may fail. One that succeeds must be right.
func (f *fixture) tryTransfers(size int) (failures []error) {
	data := makePattern(1, size)
	ok := func(request *ucp.Request) bool {
		_, err := f.wait(request)
		if err != nil {
			failures = append(failures, err)
		}
		return err == nil
	}
	wrap := func(contents []byte) testBuffer {
		a := f.gpu.allocate(size)
		a.write(contents)
		return testBuffer{f.context.Pointer(a.address(), size), a}
	}
	source, destination, readback := wrap(data), wrap(make([]byte, size)), wrap(make([]byte, size))
	received, sent := f.receive(1, destination.Buffer), f.send(1, source.After(0))
	f.waitUntil(func() bool { return sent.Done() || received.Done() })
	for _, pair := range [][2]*ucp.Request{{sent, received}, {received, sent}} {
		if _, err := pair[0].Result(); pair[0].Done() && err != nil { // the other may have nothing to wait for
			f.pollBriefly()
			pair[1].Cancel()
		}
	}
	if ok(sent); ok(received) {
		f.expectContents(destination, data)
	}
	f.drainAndReconnect()
	region, err := f.context.Register(readback.Buffer, ucp.RegionConfig{Access: ucp.RemoteAll})
	if err != nil {
		return append(failures, err)
	}
	key, err := f.ab.Import(region.Key())
	f.must(err)
	if putSucceeded := ok(put(key, 0, source.Buffer)); ok(start(f.ab.StartFlush)) && putSucceeded {
		f.expectContents(readback, data)
	}
	if readback.write(makePattern(2, size)); ok(get(key, 0, destination.Buffer)) {
		f.expectContents(destination, makePattern(2, size))
	}
	f.must(region.Close())
	return failures
}

// A transfer can do without these.
var optionalCalls = []string{
	"cuEventSynchronize", "cuIpcGetMemHandle", "cuMemHostRegister_v2", "cuMemcpyAsync", "cuMemcpyBatchAsync_v2",
	"cuPointerSetAttribute", "gdr_pin_buffer", "gdr_map", "gdr_copy_to_mapping", "gdr_copy_from_mapping",
}

func TestFakeDriverEachCallFailsInTurn(t *testing.T) {
	for _, m := range configs[1:3] {
		for _, size := range []int{100, 600_001} {
			var used map[string]int
			t.Run(fmt.Sprint(m.name, "/", size), func(t *testing.T) {
				f := newFixture(t, m, true)
				used = countCallsDuring(t, func() { f.must(errors.Join(f.tryTransfers(size)...)) })
			})
			delete(used, "cuCtxPopCurrent_v2") // cannot fail after a push
			delete(used, "cuEventDestroy_v2")  // a failure can only leak
			for _, function := range slices.Sorted(maps.Keys(used)) {
				for skip := 0; skip < min(used[function], 12); skip += 1 + skip/3 {
					t.Run(fmt.Sprint(m.name, "/", size, "/", function, "/", skip), func(t *testing.T) {
						f := newFixture(t, m, true)
						restore := cudatest.Fail(t, function, skip, 1, cudatest.OutOfMemory)
						if failures := f.tryTransfers(size); len(failures) > 0 && slices.Contains(optionalCalls, function) {
							t.Errorf("no other way was found: %v", failures)
						}
						restore()
						abort(f.ab) // a message whose receive was refused still waits
						f.drainAndReconnect()
						f.must(errors.Join(f.tryTransfers(size)...))
					})
				}
			}
		}
	}
}

func TestFakeDriverAFaultedDeviceFailsOnlyItsOperations(t *testing.T) {
	for _, m := range configs[1:3] {
		t.Run(m.name, func(t *testing.T) {
			f := newFixture(t, m, true)
			if m.direct == "" {
				f.waitForBounceBuffers(onDevice, onHost)
			}
			f.exchange(onDevice, onDevice, longSize)
			source, destination := f.newBuffer(onDevice, makePattern(1, longSize)), f.newZeroedBuffer(onDevice, longSize)
			release := cudatest.Hold(t)
			received, sent := f.receive(1, destination.Buffer), f.send(1, source.Buffer)
			f.pollBriefly()
			restore := cudatest.Fault(t, 0)
			release()
			f.expectFailure(received, ucp.ErrBadAddress, ucp.ErrWithdrawn)
			f.waitUntil(sent.Done)
			f.exchange(onHost, onHost, longSize)
			restore()
		})
	}
}

func TestFakeDriverALongCopyDelaysNothingElse(t *testing.T) {
	for _, m := range configs[1:3] {
		for _, from := range []location{onHost, onDevice} {
			if from == onDevice && m.direct == "" {
				continue // its bytes wait for the device, and so does the lane
			}
			t.Run(m.name+"/"+string(from), func(t *testing.T) {
				f := newFixture(t, m, false)
				f.waitForBounceBuffers(onHost, onDevice)
				source, destination := f.newBuffer(from, makePattern(1, longSize)), f.newZeroedBuffer(onDevice, longSize)
				release := cudatest.Hold(t)
				received, sent := f.receive(1, destination.Buffer), f.send(1, source.Buffer)
				time.Sleep(20 * time.Millisecond) // for the workers to park
				f.expectSuccess(f.send(2, ucp.Bytes([]byte("past"))), f.receive(2, ucp.Bytes(make([]byte, 4))))
				if received.Done() {
					t.Fatal("the receive did not wait for the device")
				}
				// Only the loop's tick, after a second, could mask a lost wake-up.
				time.AfterFunc(20*time.Millisecond, release)
				ctx, stop := context.WithTimeout(f.ctx, 800*time.Millisecond)
				defer stop()
				_, err := ucp.WaitAny(ctx, received)
				f.must(err)
				f.expectSuccess(received, sent)
				f.expectContents(destination, makePattern(1, longSize))
			})
		}
	}
}

func TestFakeDriverAStreamWakesAParkedWorker(t *testing.T) {
	f := newSingleWorkerFixture(t, configs[1], true)
	release := cudatest.Hold(t)
	source, _ := f.newBufferAfterStream(makePattern(1, 5000))
	f.expectWakeupByStream(source, release)
}

func TestFakeDriverCopiesShareTheirCalls(t *testing.T) {
	const count = 64
	f := newFixture(t, configs[1], true)
	source, destination := f.newBuffer(onDevice, makePattern(1, count*4096)), f.newZeroedBuffer(onDevice, count*4096)
	f.exchange(onDevice, onDevice, 4096)
	counts := countCallsDuring(t, func() {
		var requests []*ucp.Request
		for at := 0; at < count*4096; at += 4096 {
			requests = append(requests, f.receive(1, destination.Slice(at, 4096)), f.send(1, source.Slice(at, 4096)))
		}
		f.expectSuccess(requests...)
	})
	f.expectContents(destination, makePattern(1, count*4096))
	total := 0
	for function, n := range counts {
		if !strings.HasSuffix(function, "Query") && function != "cuThreadExchangeStreamCaptureMode" { // both come with each poll
			total += n
		}
	}
	if counts["cuMemcpyBatchAsync_v2"] == 0 || counts["cuEventRecord"] > 3 || total > count+20 {
		t.Errorf("%d messages took these calls: %v", count, counts)
	}
}

func TestFakeDriverStagingOverlapsTheWire(t *testing.T) {
	f := newFixture(t, configs[2], true)
	f.waitForBounceBuffers(onDevice, onHost)
	before := readCounter(f.a, "device_copies")
	source, destination := f.newBuffer(onDevice, makePattern(1, 8<<20)), f.newZeroedBuffer(onHost, 8<<20)
	received, sent := f.receive(1, destination.Buffer), f.send(1, source.Buffer)
	f.waitUntil(func() bool { return destination.allocation.(hostBytes)[0] != 0 })
	if started := readCounter(f.a, "device_copies") - before; started < 4 || started > 16 {
		t.Errorf("when the first byte had arrived, %d of 32 copies had started", started)
	}
	f.expectSuccess(received, sent)
	f.expectContents(destination, makePattern(1, 8<<20))
}

func TestFakeDriverShortMessagesTakeNoCopyEngine(t *testing.T) {
	f := newFixture(t, configs[1], true)
	f.expectExplanation(f.ab, "staged by gdr_copy and received by gdr_copy, on shm")
	source, destination := f.newBuffer(onDevice, makePattern(1, 64)), f.newZeroedBuffer(onDevice, 64)
	cudatest.Hold(t)
	counts := countCallsDuring(t, func() {
		for range 10 {
			f.expectSuccess(f.send(1, source.Buffer), f.receive(1, destination.Buffer))
		}
	})
	if f.expectContents(destination, makePattern(1, 64)); counts["gdr_pin_buffer"] != 2 {
		t.Errorf("ten messages between two buffers took these calls: %v", counts)
	}
}

func TestFakeDriverPinsAreBoundedAndReleased(t *testing.T) {
	f := newSingleWorkerFixture(t, configs[1], false)
	for seed := range 100 {
		destination := f.newZeroedBuffer(onDevice, 64)
		f.must(f.a.Copy(f.ctx, destination.Buffer, ucp.Bytes(makePattern(seed, 64))))
		f.expectContents(destination, makePattern(seed, 64))
	}
	if pins := cudatest.Live(t).GDRPins; pins == 0 || pins > 64 {
		t.Errorf("a hundred allocations left %d pins", pins)
	}
	for cudatest.Live(t).GDRPins > 0 {
		f.must(f.ctx.Err())
		time.Sleep(50 * time.Millisecond)
	}
}

func TestFakeDriverUnpinnableMemoryKeepsOtherPins(t *testing.T) {
	f := newSingleWorkerFixture(t, configs[1], true)
	f.must(f.a.Copy(f.ctx, f.newZeroedBuffer(onDevice, 64).Buffer, ucp.Bytes(makePattern(1, 64))))
	for _, kind := range []cudatest.Kind{cudatest.Virtual, cudatest.Pooled} {
		destination, _ := f.newGPUBuffer(kind, 0, make([]byte, 64))
		counts := countCallsDuring(t, func() { f.must(f.a.Copy(f.ctx, destination.Buffer, ucp.Bytes(makePattern(2, 64)))) })
		if f.expectContents(destination, makePattern(2, 64)); counts["gdr_pin_buffer"]+counts["gdr_unpin_buffer"] > 0 {
			t.Errorf("%s memory took these calls: %v", kind, counts)
		}
	}
}

func TestFakeDriverHostMemoryNeverTouchesAGPU(t *testing.T) {
	cudatest.GPUs(t)
	counts := countCallsDuring(t, func() { newFixture(t, configs[1], true).exchange(onHost, onHost, longSize) })
	if counts["cuDevicePrimaryCtxRetain"]+counts["cuPointerGetAttributes"] > 0 {
		t.Errorf("it took these calls: %v", counts)
	}
}
