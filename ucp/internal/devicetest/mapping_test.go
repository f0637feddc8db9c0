//go:build cuda

package devicetest

import (
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/uct/cuda/cudatest"
)

// chunkSize is the granularity of virtual memory, and so the size of a chunk of cudatest.VirtualSplit.
const chunkSize = 2 << 20

// expectDirect is receiveFromPeer for a message that must not be staged.
func (p peer) expectDirect(cmd command, destination testBuffer) {
	p.Helper()
	before := readCounter(p.a, "direct_reads")
	response := p.receiveFromPeer(cmd, destination)
	if readCounter(p.a, "direct_reads") != before+1 {
		p.Fatalf("%+v was staged\nsender: %s\nreceiver: %s", cmd, response.Explain, p.ab.Explain())
	}
}

// countOpens returns how many mappings the fake driver has been asked for.
func countOpens(t *testing.T) int {
	return cudatest.Calls(t, "cuIpcOpenMemHandle_v2") + cudatest.Calls(t, "cuMemMap") + cudatest.Calls(t, "cuMemPoolImportPointer")
}

func countMappings(t *testing.T) int {
	live := cudatest.Live(t)
	return live.IPCMappings + live.VirtualMappings + live.Pools
}

// waitForMappings does not poll the worker.
func (p peer) waitForMappings(expected int) {
	p.Helper()
	for countMappings(p.T) != expected {
		if p.ctx.Err() != nil {
			p.Fatalf("expected %d mappings; the driver has %+v", expected, cudatest.Live(p))
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func TestRemappedChunksAreReadDirectly(t *testing.T) {
	const size = 4 * chunkSize
	p := newPeer(t)
	whole, part := p.newZeroedBuffer(onDevice, size), p.newZeroedBuffer(onDevice, chunkSize)
	p.expectDirect(command{Kind: cudatest.VirtualSplit}, whole)
	for chunk := range 4 {
		p.runCommand(command{Operation: opRemap, Offset: chunk * chunkSize})
		p.expectDirect(command{Operation: opResend, Seed: 1 + chunk}, whole)
		p.expectDirect(command{Operation: opResend, Seed: 11 + chunk, Offset: chunkSize + 100}, part)
	}
}

func TestSmallAllocationsThatShareABlockAreReadDirectly(t *testing.T) {
	p := newPeer(t)
	// Each size frees the previous buffer, so the block is freed too, and comes back with another layout.
	for seed, size := range []int{70_000, 300_000, 70_000, 900_000} {
		p.expectDirect(command{Kind: cudatest.Device, Seed: seed}, p.newZeroedBuffer(onDevice, size))
	}
	destination := p.newZeroedBuffer(onDevice, 70_000)
	for seed := range 40 {
		p.expectDirect(command{Kind: cudatest.Device, Seed: seed, Keep: seed%3 != 0}, destination)
	}
}

func TestFakeDriverThousandsOfMappingsOutliveATrainingStep(t *testing.T) {
	const allocationCount, stepTime = 2000, 3500 * time.Millisecond
	p := newPeer(t, "CUDA_FAKE_DELAY_US=0")
	destination := p.newZeroedBuffer(onDevice, 5000)
	var keys [][]byte
	for seed := range allocationCount {
		kind := cudatest.Device
		if seed < len(directKinds) {
			kind = directKinds[seed]
		}
		keys = append(keys, p.runCommand(command{Operation: opRegister, Kind: kind, Size: 5000, Seed: seed, Keep: true}).Key)
	}
	readAll := func() (opens int) {
		before := countOpens(t)
		for seed, packed := range keys {
			key, err := p.ab.Import(packed)
			p.must(err)
			p.expectSuccess(get(key, 0, destination.Buffer))
			p.expectContents(destination, makePattern(seed, 5000))
			p.must(key.Close())
		}
		return countOpens(t) - before
	}
	if opens := readAll(); opens != allocationCount {
		t.Errorf("the first step opened %d mappings; expected %d", opens, allocationCount)
	}
	time.Sleep(stepTime)
	if opens := readAll(); opens != 0 {
		t.Errorf("the second step opened %d mappings again", opens)
	}
}

func TestFakeDriverAFailedOpenKeepsOtherMappings(t *testing.T) {
	p := newPeer(t)
	destination := p.newZeroedBuffer(onDevice, longSize)
	key, err := p.ab.Import(p.runCommand(command{Operation: opRegister, Kind: cudatest.Device, Size: longSize}).Key)
	p.must(err)
	p.expectSuccess(get(key, 0, destination.Buffer))
	restore := cudatest.Fail(t, "cuIpcOpenMemHandle_v2", 0, cudatest.Always, cudatest.OutOfMemory)
	p.receiveFromPeer(command{Kind: cudatest.Device, Seed: 1, Keep: true}, destination)
	restore()
	before := countOpens(t)
	p.expectSuccess(get(key, 0, destination.Buffer))
	if opens := countOpens(t) - before; opens != 0 {
		t.Errorf("after another allocation failed to open, a get opened %d mappings", opens)
	}
}

// A mapping keeps freed memory allocated. The reader's worker is idle and its key still open.
func TestFakeDriverAFreeClosesOnlyItsMapping(t *testing.T) {
	for _, kind := range directKinds {
		t.Run(string(kind), func(t *testing.T) {
			p := newPeer(t)
			destination := p.newZeroedBuffer(onDevice, longSize)
			p.expectDirect(command{Kind: cudatest.Device}, destination)
			key, err := p.ab.Import(p.runCommand(command{Operation: opRegister, Kind: kind, Size: longSize, Keep: true}).Key)
			p.must(err)
			p.expectSuccess(get(key, 0, destination.Buffer))
			if count := countMappings(t); count < 2 {
				t.Fatalf("two allocations have %d mappings", count)
			}
			p.runCommand(command{Operation: opFree})
			p.waitForMappings(1)
		})
	}
}

func TestFakeDriverAnExitClosesItsMappings(t *testing.T) {
	p := newPeer(t)
	for _, kind := range directKinds {
		p.expectDirect(command{Kind: kind, Keep: true}, p.newZeroedBuffer(onDevice, longSize))
	}
	p.must(p.process.Signal(unix.SIGKILL))
	p.waitForMappings(0)
}

// The leak check ignores descriptors once libcuda is loaded, since the driver opens some at first use.
func TestFakeDriverAConnectionLeaksNoDescriptors(t *testing.T) {
	countDescriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		if err != nil {
			t.Fatal(err)
		}
		return len(entries)
	}
	transfer := func(t *testing.T) {
		p := newPeer(t)
		buffer, _ := p.newGPUBuffer(cudatest.PooledExportable, 0, make([]byte, longSize))
		for _, kind := range directKinds {
			p.expectDirect(command{Kind: kind}, buffer)
		}
		p.runCommand(command{Operation: opReceive, Kind: cudatest.Device, Size: longSize}, func() { p.expectSuccess(p.send(dataTag, buffer.Buffer)) })
	}
	t.Run("warm-up", transfer)
	// Several connections, so that a leak in each outweighs what the driver may still open once.
	const connectionCount = 4
	before := countDescriptors()
	for range connectionCount {
		t.Run("counted", transfer)
	}
	if added := countDescriptors() - before; added >= connectionCount {
		t.Errorf("%d connections left %d descriptors open", connectionCount, added)
	}
}
