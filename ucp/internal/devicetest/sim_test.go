//go:build !cuda

package devicetest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ucttest"
)

var configs = []transportConfig{
	{name: "self", list: "self,sim_copy", platform: newSimulatedPlatform(ucttest.NetworkConfig{Seed: 1}), loopback: true},
	{name: "shm", list: "sm,sim_copy,sim_bar", platform: newSimulatedPlatform(ucttest.NetworkConfig{Seed: 2})},
	{name: "tcp", list: "tcp,sim_copy", platform: newSimulatedPlatform(ucttest.NetworkConfig{Seed: 3})},
	{name: "rdma", list: "sim_msg,sim_rma,sim_copy,sim_bar", direct: "sim_rma", platform: newSimulatedPlatform(ucttest.NetworkConfig{Seed: 4})},
	{name: "faults", list: "sim_msg,sim_rma,sim_copy,sim_bar", injectsFaults: true, platform: newSimulatedPlatform(ucttest.NetworkConfig{
		Seed: 5, Holds: true, Recalls: true, FullRate: 0.2, RegisterFailRate: 0.4, GetUnsupportedRate: 0.002,
	})},
}

type simulated struct {
	t       *testing.T
	network *ucttest.Network
	device  uct.Accelerator
	frees   []func() error
}

func newSimulatedPlatform(config ucttest.NetworkConfig) func(*testing.T) platform {
	return func(t *testing.T) platform {
		s := &simulated{t: t, network: ucttest.NewNetwork(config)}
		domains, err := s.network.DeviceComponents()[0].Open(uct.Config{})
		s.must(err)
		s.device = domains[0].(uct.Accelerator)
		t.Cleanup(func() {
			for _, free := range s.frees {
				s.must(free())
			}
			if diff := cmp.Diff(ucttest.Live{}, s.network.Live()); diff != "" {
				t.Errorf("left on the network (-expected +got):\n%s", diff)
			}
		})
		return s
	}
}

func (s *simulated) must(err error) {
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *simulated) components() []uct.Component {
	return append(s.network.Components(), s.network.DeviceComponents()...)
}

func (*simulated) kind() memory.Type { return memory.Device }

func (s *simulated) allocate(size int) allocation {
	span, free, err := s.device.AllocateOn(memory.Device, 0, size)
	s.must(err)
	s.frees = append(s.frees, free)
	return simulatedMemory{s, span}
}

type simulatedMemory struct {
	*simulated
	span memory.Span
}

func (m simulatedMemory) address() uintptr  { return uintptr(m.span.Address()) }
func (m simulatedMemory) write(data []byte) { m.must(m.network.Write(m.span, data)) }

func (m simulatedMemory) read() []byte {
	data, err := m.network.Read(m.span)
	m.must(err)
	return data
}

func (m simulatedMemory) produce(data []byte) (uintptr, func()) {
	stream := m.network.NewStream()
	return uintptr(stream.Handle()), func() {
		m.write(data)
		stream.Finish()
	}
}

func TestFailedCopies(t *testing.T) {
	for _, m := range configs[:3] { // which stage everything
		t.Run(m.name, func(t *testing.T) {
			f := newFixture(t, m, true)
			network := f.gpu.(*simulated).network
			for _, size := range sizes {
				device, host := f.newZeroedBuffer(onDevice, size), f.newBuffer(onHost, makePattern(1, size))
				_, key := f.registerAndImport(device)
				network.FailCopies(true)
				sent := f.send(1, host.Buffer)
				f.expectFailure(f.receive(1, device.Buffer), ucp.ErrBadAddress)
				f.expectSuccess(sent)

				received := f.receive(2, host.Buffer)
				f.expectFailure(f.send(2, device.Buffer), ucp.ErrBadAddress)
				f.pollBriefly()
				received.Cancel()
				f.expectFailure(received, ucp.ErrWithdrawn, ucp.ErrCanceled)

				f.expectFailure(get(key, 0, host.Buffer), ucp.ErrAccess)
				if _, err := f.wait(put(key, 0, host.Buffer)); err == nil {
					f.expectFailure(start(f.ab.StartFlush), ucp.ErrAccess)
				} else {
					f.expectError(err, ucp.ErrAccess)
				}
				network.FailCopies(false)
				f.flush()
				f.exchange(onDevice, onDevice, size)
			}
		})
	}
}

func TestNothingCanBeRegistered(t *testing.T) {
	m := configs[3]
	m.platform = newSimulatedPlatform(ucttest.NetworkConfig{RegisterFailRate: 1})
	f := newFixture(t, m, true)
	for _, size := range sizes {
		f.exchange(onDevice, onDevice, size)
	}
	f.expectExplanation(f.ab, "last staged because of sim_rma: limit reached")
	f.expectExplanation(f.ab, "staging without pinned memory")
}

func TestAReceiverExplainsWhatItCouldNotRegister(t *testing.T) {
	m := configs[3]
	m.platform = newSimulatedPlatform(ucttest.NetworkConfig{Seed: 6, RegisterFailRate: 0.4})
	f := newFixture(t, m, true)
	for range 40 { // the seed decides which registrations fail
		f.exchange(onDevice, onDevice, 100_000)
	}
	f.expectExplanation(f.ba, "sim_rma: a receive's buffer could not be registered")
	fallbacks := readCounter(f.b, "device_fallbacks")
	warnings := f.logs.FilterMessageSnippet(stagingWarning).Filter(func(entry observer.LoggedEntry) bool {
		return strings.Contains(fmt.Sprint(entry.ContextMap()["error"]), "a receive's buffer")
	})
	if fallbacks < 2 || warnings.Len() != 1 {
		t.Errorf("%d fallbacks for one cause were logged %d times", fallbacks, warnings.Len())
	}
}

func TestAnAdapterReadsARegionWithoutRegisteringAgain(t *testing.T) {
	f := newFixture(t, configs[3], true)
	network, data := f.gpu.(*simulated).network, makePattern(1, longSize+100)
	f.exchange(onDevice, onDevice, longSize) // makes the validation words
	region, _ := f.registerAndImport(f.newBuffer(onDevice, data))
	destination, before, reads := f.newZeroedBuffer(onDevice, longSize), network.Live().Regions, readCounter(f.b, "direct_reads")
	sent := f.send(1, region.Slice(100, longSize))
	if f.pollBriefly(); network.Live().Regions != before {
		t.Errorf("the RTS made %d registrations", network.Live().Regions-before)
	}
	f.expectSuccess(sent, f.receive(1, destination.Buffer))
	if f.expectContents(destination, data[100:]); readCounter(f.b, "direct_reads") != reads+1 {
		t.Error("the message was staged")
	}
}

func TestShortCopiesGoThroughTheCheaperCopier(t *testing.T) {
	f := newFixture(t, configs[1], true)
	f.expectExplanation(f.ab, "1..1052          eager, staged by sim_bar and received by sim_bar, on shm")
	f.expectExplanation(f.ab, "eager, staged by sim_copy and received by sim_copy, on shm")
	f.expectExplanation(f.ab, "    1053..")
	if !f.send(1, f.newZeroedBuffer(onDevice, 1052).Buffer).Done() || f.send(1, f.newZeroedBuffer(onDevice, 1053).Buffer).Done() {
		t.Error("only a copy by sim_bar ends within its call")
	}
}

func TestStagingPinsABoundedAmount(t *testing.T) {
	f := newFixture(t, configs[2], true)
	source, destination := f.newBuffer(onDevice, makePattern(1, 200_000)), f.newZeroedBuffer(onDevice, 200_000)
	var requests []*ucp.Request
	for range 400 {
		requests = append(requests, f.send(1, source.Buffer), f.receive(1, destination.Buffer))
	}
	f.expectSuccess(requests...)
	f.expectContents(destination, makePattern(1, 200_000))
	if pins := f.gpu.(*simulated).network.Live().Pins; pins == 0 || pins > 2*16 {
		t.Errorf("two workers pinned %d slabs of 2 MiB", pins)
	}
}

func TestAtomicsByAnAdapter(t *testing.T) {
	f := newFixture(t, configs[3], true)
	target := f.newZeroedBuffer(onDevice, 8)
	region, err := f.context.Register(target.Buffer, ucp.RegionConfig{Access: ucp.RemoteAll, DeviceAtomics: true})
	f.must(err)
	key, err := f.ab.Import(region.Key())
	f.must(err)
	f.expectSuccess(start(func(q *ucp.Request) {
		key.StartApply(q, 0, ucp.Atomic{Op: ucp.Or, Width: 8, Operand: 0x0707070707070707})
	}))
	f.flush()
	f.expectContents(target, []byte{7, 7, 7, 7, 7, 7, 7, 7})
}

func TestNoAccelerator(t *testing.T) {
	m := configs[1]
	m.list = "sm"
	f := newSingleWorkerFixture(t, m, true)
	_, allocateErr := f.context.Allocate(8, ucp.RegionConfig{Memory: memory.Device})
	_, pinErr := f.context.Allocate(8, ucp.RegionConfig{Memory: memory.Pinned})
	for _, err := range []error{f.context.Pointer(f.gpu.allocate(8).address(), 8).Err(), allocateErr, pinErr} {
		if f.expectError(err, ucp.ErrUnsupported); !strings.Contains(err.Error(), "sim_copy: not in the transport list") {
			t.Errorf("the cause is missing: %v", err)
		}
	}
}

func TestSteadyStagingAllocatesNothing(t *testing.T) {
	f := newFixture(t, configs[1], true)
	for _, size := range []int{100, 4096, 600_001} {
		source, destination := f.newZeroedBuffer(onDevice, size), f.newZeroedBuffer(onDevice, size)
		var sent, received ucp.Request
		once := func() {
			f.ba.StartRecv(&received, ucp.AnyTag, destination.Buffer)
			f.ab.StartSend(&sent, 1, source.Buffer)
			for !sent.Done() || !received.Done() {
				f.progress(1)
			}
		}
		for range 20 {
			once()
		}
		if n := testing.AllocsPerRun(50, once); n > 0 {
			t.Errorf("a message of %d bytes took %v allocations", size, n)
		}
	}
}

func TestAStreamWakesAParkedWorker(t *testing.T) {
	f := newSingleWorkerFixture(t, configs[1], true)
	f.expectWakeupByStream(f.newBufferAfterStream(makePattern(1, 5000)))
}

// checksStreams says that a wrong stream is an error. A real driver would follow the pointer.
func checksStreams() bool { return true }
