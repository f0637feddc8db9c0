//go:build cuda

package devicetest

import (
	"errors"
	"testing"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/uct/cuda/cudatest"
)

// These tests use the GPU beside gocx, as an application does.

func TestACaptureIsUndisturbed(t *testing.T) {
	p := newPeer(t)
	var buffers []testBuffer
	for _, kind := range append(directKinds, cudatest.Managed) {
		memory := cudatest.Alloc(t, kind, 0, longSize)
		buffers = append(buffers, testBuffer{allocation: gpuMemory{memory}})
	}
	_, endCapture := cudatest.BeginCapture(t, 0, cudatest.NonBlockingStream)
	for seed, buffer := range buffers {
		buffer.Buffer = p.context.Pointer(buffer.address(), longSize)
		// The peer frees its previous buffer each time, so mappings are opened and closed.
		for _, kind := range append(directKinds, cudatest.Pooled, "") {
			p.receiveFromPeer(command{Kind: kind, Seed: seed}, buffer)
		}
		p.runCommand(command{Operation: opReceive, Kind: cudatest.Device, Size: longSize, Seed: seed}, func() {
			p.expectSuccess(p.send(dataTag, buffer.Buffer))
		})
	}
	region, err := p.context.Allocate(longSize, ucp.RegionConfig{Memory: p.gpu.kind()})
	p.must(err)
	p.must(region.Close())
	p.must(p.ab.Close())
	if err := endCapture(); err != nil {
		t.Errorf("the capture was invalidated: %v", err)
	}
}

// The kernel ends only when the test has finished its transfers, so a call that waits for it fails the test.
func TestAWorkerProgressesUnderALongKernel(t *testing.T) {
	p := newPeer(t)
	destination := p.newZeroedBuffer(onDevice, longSize)
	managed, _ := p.newGPUBuffer(cudatest.Managed, 0, makePattern(1, longSize))
	for _, kind := range directKinds {
		p.receiveFromPeer(command{Kind: kind, Keep: true}, destination)
	}
	allocated, err := p.context.Allocate(longSize, ucp.RegionConfig{Memory: p.gpu.kind(), Access: ucp.RemoteAll})
	p.must(err)
	registered, err := p.context.Register(destination.Buffer, ucp.RegionConfig{Access: ucp.RemoteAll})
	p.must(err)
	p.b = p.newWorker()
	remote := p.ab
	p.connect()
	local, localPeer := p.ab, p.ba
	exchangeHostMessage := func() {
		p.ab, p.ba = local, localPeer
		p.exchange(onHost, onHost, 100)
		p.ab, p.ba = remote, remote
	}

	finishKernel := cudatest.StartKernel(t, 0)
	exchangeHostMessage()
	// Nothing is pinned yet: these are each worker's first staged message, and the first out of a peer's region.
	for seed, kind := range []cudatest.Kind{cudatest.Pooled, ""} {
		p.receiveFromPeer(command{Kind: kind, Seed: seed + 20, Keep: true}, destination)
	}
	p.expectSuccess(
		start(func(r *ucp.Request) { localPeer.StartSend(r, 1, managed.Buffer) }),
		start(func(r *ucp.Request) { local.StartRecv(r, ucp.Match{Tag: 1}, destination.Buffer) }),
	)
	p.expectContents(destination, makePattern(1, longSize))
	// Each allocation is freed by the next, which may get its address. That message is staged if need be.
	for seed, kind := range append(directKinds, directKinds...) {
		p.receiveFromPeer(command{Kind: directKinds[0], Seed: seed}, destination)
		p.receiveFromPeer(command{Kind: kind, Seed: seed + 10, Keep: seed%2 == 0}, destination)
		exchangeHostMessage()
	}
	for _, closeOne := range []func() error{registered.Close, allocated.Close, remote.Close} {
		p.must(closeOne())
		exchangeHostMessage()
	}
	p.must(errors.Join(p.b.Close(), p.a.Close()))
	finishKernel()
}

func TestASendFollowsASynchronousCopy(t *testing.T) {
	for _, kind := range []cudatest.Kind{cudatest.Device, cudatest.Managed, cudatest.VirtualSplit, cudatest.Pooled, cudatest.PooledExportable} {
		t.Run(string(kind), func(t *testing.T) {
			p := newPeer(t)
			for seed, size := range []int{100, longSize} {
				source, memory := p.newGPUBuffer(kind, 0, make([]byte, size))
				_, produced := p.newGPUBuffer(cudatest.Device, 0, makePattern(seed, size))
				p.runCommand(command{Operation: opReceive, Kind: cudatest.Device, Size: size, Seed: seed}, func() {
					memory.CopySynchronously(produced)
					p.expectSuccess(p.send(dataTag, source.Buffer))
				})
			}
		})
	}
}

func TestFakeDriverAnOpenThatWaitsForAKernelIsStaged(t *testing.T) {
	p := newPeer(t)
	t.Setenv("CUDA_FAKE_OPEN_WAITS", "1")
	destination := p.newZeroedBuffer(onDevice, longSize)
	finishKernel := cudatest.StartKernel(t, 0)
	p.receiveFromPeer(command{Kind: cudatest.Device}, destination)
	p.expectExplanation(p.ab, "the mapping is not open after")
	finishKernel()
	p.waitForMappings(1)
}
