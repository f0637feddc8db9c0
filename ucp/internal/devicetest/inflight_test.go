//go:build cuda

package devicetest

import (
	"testing"
	"time"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/uct/cuda/cudatest"
)

// stallCopy stops the GPU, and returns once start has led to a copy that is queued there.
func (f *fixture) stallCopy(start func()) (release func()) {
	release, before := cudatest.Hold(f), cudatest.Calls(f, "cuEventRecord")
	start()
	f.waitUntil(func() bool { return cudatest.Calls(f, "cuEventRecord") > before })
	return release
}

func TestFakeDriverACopyThatOutlivesItsSendIsUndone(t *testing.T) {
	p := newPeer(t)
	for _, kind := range []cudatest.Kind{cudatest.Device, cudatest.Virtual, ""} {
		destination := p.newZeroedBuffer(onDevice, 70_000)
		isMapped := kind == ""
		if isMapped { // a copy of pageable memory has ended when the driver returns
			p.waitForPinnedMapping(destination, 1)
			destination.write(make([]byte, 70_000))
		}
		received := p.receive(dataTag, destination.Buffer)
		release := p.stallCopy(func() { p.runCommand(command{Operation: opStartSend, Kind: kind, Size: 70_000, Reuse: isMapped}) })
		p.runCommand(command{Operation: opCancel})
		if received.Done() {
			t.Fatal("the receive completed with its copy in flight")
		}
		release()
		p.expectFailure(received, ucp.ErrWithdrawn)
		p.expectContents(destination, make([]byte, 70_000))
	}
}

func TestFakeDriverACanceledPutIsNotWrittenAfterAFlush(t *testing.T) {
	p := newPeer(t)
	target := p.newZeroedBuffer(onDevice, 70_000)
	region, err := p.context.Register(target.Buffer, ucp.RegionConfig{Access: ucp.RemoteAll})
	p.must(err)
	release := p.stallCopy(func() {
		p.runCommand(command{Operation: opStartPut, Kind: cudatest.Device, Size: 70_000, Key: region.Key()})
	})
	time.AfterFunc(50*time.Millisecond, release)
	p.runCommand(command{Operation: opCancel})
	target.write(makePattern(2, 70_000))
	release()
	p.pollBriefly()
	p.must(region.Close())
	p.expectContents(target, makePattern(2, 70_000))
}

func TestFakeDriverACanceledSendsMemoryMayBeFreed(t *testing.T) {
	f := newFixture(t, configs[1], true)
	source, memory := f.newGPUBuffer(cudatest.Device, 0, makePattern(1, 70_000))
	received, sent := f.receive(1, f.newZeroedBuffer(onDevice, 70_000).Buffer), new(ucp.Request)
	release := f.stallCopy(func() { f.ab.StartSend(sent, 1, source.Buffer) })
	time.AfterFunc(50*time.Millisecond, release)
	sent.Cancel()
	memory.Free()
	f.expectFailure(received, ucp.ErrWithdrawn)
}
