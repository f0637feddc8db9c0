package ucttest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

const simMessages, simTransfers = 0, 1

func simPair(t *testing.T, config NetworkConfig, which int) (*Network, *pair) {
	network := NewNetwork(config)
	return network, newPair(t, network.Components()[which], IPv4)
}

// idleSource makes a loop sweep for sources to put to sleep, which it does only when it has several.
type idleSource struct{}

func (idleSource) Poll() int { return 0 }
func (idleSource) Arm() bool { return false }
func (idleSource) Notify()   {}
func (idleSource) Trim()     {}

// trace notes in which poll each fragment of a burst arrives. The pause lets a loop's timers run.
func trace(t *testing.T, seed uint64, pause time.Duration) (events []string) {
	_, p := simPair(t, NetworkConfig{Seed: seed, FullRate: 0.2, Holds: seed%2 == 0}, simMessages)
	entry, err := p.b.loop.Add(idleSource{}, poll.Options{FD: -1})
	must(t, err)
	defer entry.Remove()
	s, polls := stream{pair: p}, 0
	p.b.receive = func(id uint8, header uint64, payload []byte) {
		events = append(events, fmt.Sprintf("poll %d: %d bytes of %d", polls, len(payload), id))
		p.b.record(id, header, payload)
	}
	for range 3 {
		for range 4 {
			time.Sleep(pause)
			p.poll()
		}
		if p.b.loop.HasSuspended() {
			t.Error("the simulation sleeps without a park, so the clock decides when it is polled again")
		}
		s.burst()
		p.waitUntil("the burst", func() bool { polls++; return p.b.has(s.expected) })
		s.finish()
	}
	return events
}

func TestSeedDecidesTheRun(t *testing.T) {
	for seed := range uint64(4) {
		first := trace(t, seed, 0)
		if diff := cmp.Diff(first, trace(t, seed, 2*time.Millisecond)); diff != "" {
			t.Errorf("seed %d ran differently with pauses:\n%s", seed, diff)
		}
		if slices.Equal(first, trace(t, seed+2, 0)) {
			t.Errorf("seeds %d and %d ran alike", seed, seed+2)
		}
	}
}

func TestZeroCopyIsReadLateSplitAndPlaced(t *testing.T) {
	_, p := simPair(t, NetworkConfig{}, simMessages)
	payload, placed, split := p.buffer(p.a, make([]byte, 1000)), false, false
	p.b.destination = func(int) []byte { placed = true; return nil }
	for header := range uint64(20) {
		c := p.start(func(done uct.Completion) error { return zeroCopy.send(p.a, 1, header, payload, done) })
		expected := []receivedMessage{{id: 1, header: header, payload: pattern(header, 1000)}}
		copy(payload.bytes, expected[0].payload)
		p.waitUntil("the message", func() bool { return c.isDone() && p.b.has(expected) })
		split = split || p.b.received[0].fragments > 1
		p.b.verify(expected)
	}
	if !placed || !split {
		t.Errorf("placed: %v, split: %v; expected both", placed, split)
	}
}

func TestCoalescedMessagesWaitForTheirSender(t *testing.T) {
	_, p := simPair(t, NetworkConfig{Holds: true}, simMessages)
	s := stream{pair: p}
	s.send(short, 8)
	for range 100 {
		p.b.poll()
	}
	p.b.verify(nil)
	s.finish()
}

func TestLocalBuffersNeedARegion(t *testing.T) {
	_, p := simPair(t, NetworkConfig{}, simMessages)
	whole := make([]byte, 16)
	for name, region := range map[string]uct.Region{
		"none": nil, "too short": p.buffer(p.a, whole[:15]).region, "the peer's": p.buffer(p.b, whole).region,
	} {
		expectKind(t, name, p.a.ep.SendZeroCopy(1, 1, whole, region, nil), status.ErrInvalid)
	}
}

func TestClosingARegionInUseFailsTheLink(t *testing.T) {
	_, p := simPair(t, NetworkConfig{}, simMessages)
	region, err := p.a.domain.Register(memory.HostSpan(make([]byte, 8)), 0)
	must(t, err)
	p.start(func(done uct.Completion) error { return p.a.ep.SendZeroCopy(1, 1, region.Span().Bytes(), region, done) })
	must(t, region.Close())
	p.waitUntil("the failure", func() bool { return p.a.failure != nil && p.b.failure != nil })
	p.b.verify(nil)
}

func TestPutsCompleteOutOfOrderAndTakeEffectLater(t *testing.T) {
	_, p := simPair(t, NetworkConfig{}, simTransfers)
	region, local := p.exportRegion(make([]byte, 16), allRights), p.buffer(p.a, pattern(0, 1))
	remote := p.open(region)
	var order []int
	for i := range 16 {
		p.start(put.on(remote, local, i)).then = func() {
			order = append(order, i)
			if region.bytes[i] != 0 {
				t.Errorf("put %d had landed when it completed", i)
			}
		}
	}
	must(t, p.do(p.a.ep.Flush))
	if len(order) != 16 || slices.IsSorted(order) {
		t.Errorf("puts completed in the order %v", order)
	}
}

func TestLatePutsTakeEffectAfterClose(t *testing.T) {
	for late, expected := range map[bool]string{false: "reused", true: "missed"} {
		_, p := simPair(t, NetworkConfig{LatePuts: late}, simTransfers)
		region := p.exportRegion(make([]byte, 6), allRights)
		must(t, p.do(put.on(p.open(region), p.buffer(p.a, []byte("missed")), 0)))
		must(t, region.close())
		copy(region.bytes, "reused")
		p.pollIdle()
		if diff := cmp.Diff(expected, string(region.bytes)) + cmp.Diff(late, p.attr.Caps.Has(uct.CapLatePut)); diff != "" {
			t.Errorf("LatePuts %v: %s", late, diff)
		}
	}
}

func TestAtomicsLoseTheCPUsUpdates(t *testing.T) {
	const remoteAdds = 100
	_, p := simPair(t, NetworkConfig{}, simTransfers)
	region := p.exportRegion(make([]byte, 16), allRights)
	remote, cpuAdds := p.open(region), uint64(0)
	for range remoteAdds {
		c := p.start(add.on(remote, buffer{}, 0))
		p.waitUntil("the atomic", func() bool {
			_, err := uct.Atomic{Op: uct.Add, Width: 8, Operand: 1}.Apply(region.bytes)
			must(t, err)
			cpuAdds++
			return c.isDone()
		})
		must(t, c.err)
	}
	// At least one poll, and so one of the CPU's adds, falls within each remote one.
	if sum := binary.NativeEndian.Uint64(region.bytes); sum > cpuAdds || sum < remoteAdds || !p.attr.Caps.Has(uct.CapDeviceAtomics) {
		t.Errorf("%d adds by the CPU and %d remote ones made %d, with capabilities %#x", cpuAdds, remoteAdds, sum, p.attr.Caps)
	}
}

func TestAtomicEndsWithItsKeyOrEndpoint(t *testing.T) {
	for name, end := range map[string]func(*pair, target){
		"Revoke":         func(_ *pair, region target) { region.region.Revoke() },
		"Region.Close":   func(_ *pair, region target) { must(t, region.close()) },
		"Endpoint.Close": func(p *pair, _ target) { must(t, p.a.close()) },
	} {
		network, p := simPair(t, NetworkConfig{}, simTransfers)
		region := p.exportRegion(make([]byte, 16), allRights)
		p.start(add.on(p.open(region), buffer{}, 0))
		p.waitUntil("the read", func() bool { return network.atomics.current != nil })
		end(p, region)
		if sum := binary.NativeEndian.Uint64(region.bytes); sum != 1 {
			t.Errorf("after %s the word is %d, so the write is still to come", name, sum)
		}
	}
}

func TestRecallNeedsItsOption(t *testing.T) {
	for _, recalls := range []bool{false, true} {
		_, p := simPair(t, NetworkConfig{Recalls: recalls}, simMessages)
		s := stream{pair: p}
		s.send(zeroCopy, 100)
		if diff := cmp.Diff(recalls, p.recall(s.sends[0])) + cmp.Diff(recalls, p.attr.Caps.Has(uct.CapRecall)); diff != "" {
			t.Error(diff)
		}
		s.finish()
	}
}

func TestFailureRates(t *testing.T) {
	_, p := simPair(t, NetworkConfig{RegisterFailRate: 0.3, GetUnsupportedRate: 0.3, FullRate: 0.3}, simTransfers)
	p.allocated = true
	remote, counts := p.open(p.exportRegion(nil, allRights)), map[string]int{}
	for range 1000 {
		if region, err := p.a.domain.Register(memory.Span{}, 0); errors.Is(err, status.ErrLimit) {
			counts["failed registrations"]++
		} else {
			must(t, errors.Join(err, region.Close()))
		}
		if errors.Is(p.do(get.on(remote, buffer{}, 0)), status.ErrUnsupported) {
			counts["refused gets"]++
		}
		c := p.completion(p.a)
		if !c.try(put.on(remote, buffer{}, 0)) {
			counts["full queues"]++
		}
		must(t, p.do(p.a.ep.Flush))
	}
	near := cmp.Comparer(func(a, b int) bool { return max(a-b, b-a) < 60 })
	if diff := cmp.Diff(map[string]int{"failed registrations": 300, "refused gets": 300, "full queues": 300}, counts, near); diff != "" {
		t.Error(diff)
	}
}

func TestDeviceMemoryFaults(t *testing.T) {
	network, p := simPair(t, NetworkConfig{}, simTransfers)
	device, err := p.b.domain.Allocate(100, memory.Device, allRights)
	must(t, err)
	span := device.Span()
	must(t, network.Write(span.Slice(10, 5), []byte("hello")))
	part, err := p.b.domain.Register(span.Slice(11, 3), uct.RemoteRead)
	must(t, err)
	local := p.buffer(p.a, make([]byte, 3))
	must(t, p.apply(get.on(p.open(p.newTarget(part)), local, 0)))
	read, err := network.Read(span.Slice(9, 7))
	must(t, err)
	if diff := cmp.Diff("ell", string(local.bytes)) + cmp.Diff("\x00hello\x00", string(read)); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(Live{Endpoints: 2, Regions: 3, Keys: 1}, network.Live()); diff != "" {
		t.Error(diff)
	}

	addresses := device.(*region).guardPages
	if memory.HostSpan(addresses).Address() != span.Address() || memory.CheckReadable(addresses) == nil {
		t.Error("the CPU can read device memory")
	}
	must(t, device.Close())
	_, err = network.Read(span)
	expectKind(t, "Read of freed memory", err, status.ErrBadAddress)
}

func TestCutWakesAndFailsEveryLink(t *testing.T) {
	network, messages := simPair(t, NetworkConfig{}, simMessages)
	transfers := newPair(t, network.Components()[simTransfers], IPv4)
	messages.arm(messages.a)
	messages.arm(messages.b)
	(&stream{pair: messages}).send(zeroCopy, 100)
	c := transfers.start(get.on(transfers.open(transfers.exportRegion(nil, allRights)), buffer{}, 0))
	network.Cut()
	for _, s := range []*side{messages.a, messages.b, transfers.a, transfers.b} {
		must(t, s.sleepUntil(messages.ctx, func() bool { return s.failure != nil }))
		expectKind(t, "the failure", s.failure, status.ErrPeerLost)
	}
	expectKind(t, "the get", c.err, status.ErrPeerLost)
	messages.b.verify(nil)
	checkSizes(newPair(t, network.Components()[simMessages], IPv4))
}

func TestNetworksAreIsolated(t *testing.T) {
	dialed, accepted := IPv4.Pair(t)
	failures := make(chan error)
	for _, channel := range []*uct.Channel{uct.NewChannel(dialed, true), uct.NewChannel(accepted, false)} {
		s := newSide(t, NewNetwork(NetworkConfig{}).Components()[simMessages])
		go func() {
			_, err := uct.Connect(t.Context(), s.iface, channel)
			failures <- err
		}()
	}
	expectKind(t, "one side", <-failures, status.ErrUnreachable)
	expectKind(t, "the other", <-failures, status.ErrUnreachable)
}
