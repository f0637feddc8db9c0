//go:build cuda

package devicetest

import (
	"bytes"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/uct/cuda/cudatest"
)

// stagingCauses has a regular expression for what the sender explains, for each kind of memory that cuda_ipc cannot read.
var stagingCauses = map[cudatest.Kind]string{
	cudatest.Managed:        `cuda-managed memory, by bytes:\n( +\d+\.\.\d+ .*, staged by cuda_copy.*\n)+ +\d+\.\. +rendezvous by copy, staged by cuda_copy`,
	cudatest.Pooled:         "staged because of cuda_ipc: not supported: the memory is from a stream-ordered pool that cannot be exported; create",
	cudatest.VirtualPrivate: "staged because of cuda_ipc: not supported: the virtual memory cannot be exported as a file descriptor; pass",
}

// directKinds has a kind for each way in which cuda_ipc maps memory.
var directKinds = []cudatest.Kind{cudatest.Device, cudatest.VirtualSplit, cudatest.PooledExportable}

func TestEveryKindBetweenProcesses(t *testing.T) {
	p := newPeer(t)
	for seed, kind := range cudatest.Kinds() {
		for _, size := range []int{100, 5000, longSize} {
			for _, to := range []location{onDevice, onHost} {
				destination, before := p.newZeroedBuffer(to, size), readCounter(p.a, "direct_reads")
				response := p.receiveFromPeer(command{Kind: kind, Seed: seed}, destination)
				cause, staged := stagingCauses[kind]
				if direct := readCounter(p.a, "direct_reads") > before; size == longSize && kind != cudatest.Pinned && (direct == staged || !regexp.MustCompile(cause).MatchString(response.Explain)) {
					t.Errorf("%s memory to the %s: read directly: %v\n%s", kind, to, direct, response.Explain)
				}
				p.runCommand(command{Operation: opReceive, Kind: kind, Size: size, Seed: seed}, func() { p.expectSuccess(p.send(dataTag, destination.Buffer)) })
			}
		}
	}
}

func TestAccessesBetweenProcesses(t *testing.T) {
	p := newPeer(t)
	for seed, kind := range cudatest.Kinds() {
		key, err := p.ab.Import(p.runCommand(command{Operation: opRegister, Kind: kind, Size: longSize, Seed: seed, Keep: true}).Key)
		p.must(err)
		for _, loc := range []location{onDevice, onHost} {
			local := p.newZeroedBuffer(loc, longSize)
			p.expectSuccess(get(key, 0, local.Slice(0, 100)), get(key, 100, local.Slice(100, longSize-100)))
			p.expectContents(local, makePattern(seed, longSize))
			seed += 100
			local.write(makePattern(seed, longSize))
			p.expectSuccess(put(key, 0, local.Slice(0, 100)), put(key, 100, local.Slice(100, longSize-100)))
			p.flush()
			p.runCommand(command{Operation: opCheck, Size: longSize, Seed: seed})
		}
	}
}

func TestAnAddressIsReused(t *testing.T) {
	p := newPeer(t)
	destination := p.newZeroedBuffer(onDevice, 70_000)
	for _, kind := range directKinds {
		addresses, before := map[uintptr]bool{}, readCounter(p.a, "direct_reads")
		for seed := range 10 {
			addresses[p.receiveFromPeer(command{Kind: kind, Seed: seed}, destination).Address] = true
		}
		if reads := readCounter(p.a, "direct_reads") - before; len(addresses) == 10 || reads != 10 {
			t.Errorf("ten allocations of %s memory had %d addresses, and %d were read directly", kind, len(addresses), reads)
		}
	}
}

func TestNothingIsDeliveredFromAnotherProcessAfterItsCancel(t *testing.T) {
	p := newPeer(t)
	destination := p.newZeroedBuffer(onDevice, longSize)
	for round := range 30 {
		destination.write(make([]byte, longSize))
		p.runCommand(command{Operation: opStartSend, Kind: []cudatest.Kind{cudatest.Device, cudatest.Virtual, ""}[round%3], Size: longSize, Seed: round})
		var received *ucp.Request
		p.runCommand(command{Operation: opCancel}, func() { received = p.receive(dataTag, destination.Buffer) })
		received.Cancel()
		if _, err := received.Result(); err == nil {
			p.expectContents(destination, makePattern(round, longSize))
		} else if bytes.IndexByte(destination.read(), 0xfe) >= 0 {
			t.Fatalf("a receive that failed with %v holds what was written after the cancellation", err)
		}
	}
}

func TestAStoppedSenderIsRead(t *testing.T) {
	p := newPeer(t)
	for _, kind := range []cudatest.Kind{cudatest.Device, ""} {
		destination := p.newZeroedBuffer(onDevice, longSize)
		p.runCommand(command{Operation: opStartSend, Kind: kind, Size: longSize, Seed: 1, Keep: true})
		p.stop()
		p.expectSuccess(p.receive(dataTag, destination.Buffer))
		p.expectContents(destination, makePattern(1, longSize))
		p.must(p.process.Signal(unix.SIGCONT))
	}
}

func TestAPeerDies(t *testing.T) {
	for _, kind := range []cudatest.Kind{cudatest.Virtual, cudatest.Pooled} { // which need the peer's help
		t.Run(string(kind), func(t *testing.T) {
			p := newPeer(t)
			destination := p.newZeroedBuffer(onDevice, longSize)
			p.runCommand(command{Operation: opStartSend, Kind: kind, Size: longSize})
			p.stop()
			received, sent := p.receive(dataTag, destination.Buffer), p.send(dataTag, p.newZeroedBuffer(onDevice, longSize).Buffer)
			p.pollBriefly()
			p.must(p.process.Kill())
			p.expectFailure(received, ucp.ErrPeerLost)
			p.expectFailure(sent, ucp.ErrPeerLost)
		})
	}
}

func TestFakeDriverAnotherGPU(t *testing.T) {
	for name, environment := range map[string][]string{"same order": nil, "other order": {"CUDA_VISIBLE_DEVICES=1,0"}} {
		t.Run(name, func(t *testing.T) {
			p := newPeer(t, environment...)
			for _, kind := range directKinds {
				for device := range 2 {
					destination, _ := p.newGPUBuffer(cudatest.Device, 1, make([]byte, 70_000))
					if destination.Device() != 1 {
						t.Errorf("memory of GPU 1 was found on %d", destination.Device())
					}
					p.receiveFromPeer(command{Kind: kind, Device: device, Seed: device}, destination)
					p.receiveFromPeer(command{Kind: kind, Device: device, Seed: device}, p.newZeroedBuffer(onHost, 70_000))
				}
			}
			if reads := readCounter(p.a, "direct_reads"); reads != 4*len(directKinds) {
				t.Errorf("%d of %d messages were read directly\n%s", reads, 4*len(directKinds), p.ab.Explain())
			}
		})
	}
}

func TestFakeDriverWhatCannotBeMappedIsStaged(t *testing.T) {
	for function, kind := range map[string]cudatest.Kind{
		"cuIpcOpenMemHandle_v2":              cudatest.Device,
		"cuMemImportFromShareableHandle":     cudatest.Virtual,
		"cuMemAddressReserve":                cudatest.Virtual,
		"cuMemMap":                           cudatest.Virtual,
		"cuMemSetAccess":                     cudatest.Virtual,
		"cuMemPoolImportFromShareableHandle": cudatest.PooledExportable,
		"cuMemPoolSetAccess":                 cudatest.PooledExportable,
		"cuMemPoolImportPointer":             cudatest.PooledExportable,
	} {
		t.Run(function, func(t *testing.T) {
			p := newPeer(t)
			destination := p.newZeroedBuffer(onDevice, 70_000)
			restore := cudatest.Fail(t, function, 0, cudatest.Always, cudatest.NotSupported)
			p.receiveFromPeer(command{Kind: kind, Seed: 1, Keep: true}, destination)
			p.expectExplanation(p.ab, "last staged because of cuda_ipc: peer unreachable: mapping its memory on GPU 0: "+function)
			key, err := p.ab.Import(p.runCommand(command{Operation: opRegister, Kind: kind, Size: 70_000, Seed: 2, Keep: true}).Key)
			p.must(err)
			p.expectSuccess(get(key, 0, destination.Buffer))
			p.expectContents(destination, makePattern(2, 70_000))

			restore()
			before := readCounter(p.a, "direct_reads")
			if p.receiveFromPeer(command{Kind: kind, Seed: 3, Keep: true}, destination); readCounter(p.a, "direct_reads") == before {
				t.Errorf("after %s failed, other memory is no longer read directly", function)
			}
		})
	}
}

func TestFakeDriverWhatCannotBeExportedIsStaged(t *testing.T) {
	for function, kind := range map[string]cudatest.Kind{
		"cuIpcGetMemHandle": cudatest.Device, "cuMemRetainAllocationHandle": cudatest.Virtual, "cuMemExportToShareableHandle": cudatest.Virtual,
		"cuMemPoolExportToShareableHandle": cudatest.PooledExportable, "cuMemPoolExportPointer": cudatest.PooledExportable,
	} {
		t.Run(function, func(t *testing.T) {
			p := newPeer(t, "CUDA_FAKE_FAIL="+function+":801")
			response := p.receiveFromPeer(command{Kind: kind}, p.newZeroedBuffer(onDevice, 70_000))
			if both := response.Explain + p.ab.Explain(); !strings.Contains(both, function) {
				t.Errorf("neither side names the cause:\n%s", both)
			}
		})
	}
}

func TestFakeDriverAllocatedMemoryGoesToTheDeviceInOneCopy(t *testing.T) {
	p := newPeer(t)
	destination := p.newZeroedBuffer(onDevice, 1<<20)
	p.waitForPinnedMapping(destination, 1)
	if live := cudatest.Live(t); live.PinnedBytes != 1<<20 {
		t.Errorf("expected only the region to be pinned; the driver has %+v", live)
	}
}

func TestFakeDriverAMappingIsReadInShortCopiesUntilItIsPinned(t *testing.T) {
	p := newPeer(t)
	destination := p.newZeroedBuffer(onDevice, 1<<20)
	finishKernel := cudatest.StartKernel(t, 0)
	p.receiveFromPeer(command{Seed: 1}, destination)
	if copies, live := readCounter(p.a, "device_copies"), cudatest.Live(t); copies != 16 || live.PinnedBytes != 0 {
		t.Errorf("expected 16 copies of 64 KiB and nothing pinned; got %d, with %+v", copies, live)
	}
	finishKernel()
}
