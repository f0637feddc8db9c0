package proto

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/uct"
)

// With these, eager costs 100 + 1.25n, a copy 300 + n, and a get 1000 + 0.25n.
func newTestOptions() Options {
	return Options{
		Message:     &uct.Attr{MaxShort: 500, MaxBuffered: 500, Message: uct.Cost{Latency: 90, Overhead: 10, PerByte: 1}},
		Get:         &GetCosts{Transfer: uct.Cost{Latency: 800, PerByte: 0.25}},
		HasBulkLane: true, CopyCost: 1, Threshold: -1, EagerLimit: 1 << 20,
	}
}

func TestTables(t *testing.T) {
	const end = math.MaxInt
	unchanged := func(*Options) {}
	mappable := func(o *Options) { o.Map = &GetCosts{Transfer: uct.Cost{Latency: 100, PerByte: 0.25}} }
	onlyMessages := func(o *Options) { o.Get, o.HasBulkLane = nil, false }
	for name, test := range map[string]struct {
		operation Operation
		adjust    func(*Options)
		expected  Table
	}{
		"by cost": {TagSend, unchanged, Table{{500, Eager}, {760, EagerMulti}, {end, RendezvousGet}}},
		"slow registration": {
			TagSend, func(o *Options) { o.Get.Transfer.Latency, o.Get.Registration.Overhead = 400, 400 },
			Table{{500, Eager}, {760, EagerMulti}, {933, RendezvousCopy}, {end, RendezvousGet}},
		},
		"no get lane":   {TagSend, func(o *Options) { o.Get, o.Scheme = nil, Get }, Table{{500, Eager}, {760, EagerMulti}, {end, RendezvousCopy}}},
		"only get":      {TagSend, func(o *Options) { o.Scheme = Get }, Table{{500, Eager}, {890, EagerMulti}, {end, RendezvousGet}}},
		"always copy":   {TagSend, func(o *Options) { mappable(o); o.Threshold, o.Scheme = 0, Copy }, Table{{end, RendezvousCopy}}},
		"always get":    {TagSend, func(o *Options) { o.Threshold, o.Scheme = 0, Get }, Table{{end, RendezvousGet}}},
		"threshold":     {TagSend, func(o *Options) { o.Threshold = 8192 }, Table{{500, Eager}, {8191, EagerMulti}, {end, RendezvousGet}}},
		"never":         {TagSend, func(o *Options) { o.Threshold = end }, Table{{500, Eager}, {1 << 20, EagerMulti}, {end, RendezvousGet}}},
		"peer's limit":  {TagSend, func(o *Options) { o.EagerLimit, o.Get = -256, nil }, Table{{end, RendezvousCopy}}},
		"free copies":   {TagSend, func(o *Options) { o.CopyCost, o.Get = 0, nil }, Table{{500, Eager}, {MaxEager, EagerMulti}, {end, RendezvousCopy}}},
		"mappable":      {TagSend, mappable, Table{{200, Eager}, {end, RendezvousMap}}},
		"synchronous":   {TagSendSync, unchanged, Table{{760, EagerMulti}, {end, RendezvousGet}}},
		"out of credit": {TagSendWithoutCredit, unchanged, Table{{wire.MaxInlinePayload, RendezvousInline}, {end, RendezvousCopy}}},
		"active message": {
			AMSend, func(o *Options) { o.Threshold = 0 },
			Table{{500, Eager}, {wire.MaxEagerAM, EagerMulti}, {end, RendezvousGet}},
		},
		"active message, never": {
			AMSend, func(o *Options) { o.Threshold = end },
			Table{{500, Eager}, {wire.MaxEagerAM, EagerMulti}, {end, RendezvousGet}},
		},
		"put":           {Put, unchanged, Table{{500, Eager}, {760, EagerMulti}, {end, RendezvousGet}}},
		"put, one lane": {Put, onlyMessages, Table{{500, Eager}, {MaxExpectedEager, EagerMulti}, {end, RendezvousCopy}}},
		"reply":         {GetReply, mappable, Table{{500, Eager}, {MaxEager, EagerMulti}, {end, RendezvousCopy}}},
		"stream":        {StreamWrite, unchanged, Table{{end, Stream}}},
		"vector":        {PutVector, unchanged, Table{{end, RendezvousVector}}},
		"device, two costs": {
			TagSend, func(o *Options) {
				o.Staging = []StagingCost{{uct.Cost{Latency: 5000}, end}, {uct.Cost{Latency: 100}, 64}}
			},
			Table{{64, Eager}, {end, RendezvousGet}},
		},
	} {
		options := newTestOptions()
		test.adjust(&options)
		if diff := cmp.Diff(test.expected, NewTable(test.operation, options)); diff != "" {
			t.Errorf("%s (-expected +got):\n%s", name, diff)
		}
	}
}

func TestClassHeaderCountsTowardsOneFragment(t *testing.T) {
	table := NewTable(AMSend, newTestOptions())
	if got := []Protocol{table.Choose(400, 100), table.Choose(400, 101)}; got[0] != Eager || got[1] != EagerMulti {
		t.Errorf("400 bytes behind headers of 100 and 101 go by %v", got)
	}
}

func TestTableIsTheCheapestAtEverySize(t *testing.T) {
	for seed := range uint64(6000) {
		random := rand.New(rand.NewPCG(seed, 0))
		drawNumber := func(limit float64) float64 { return limit * random.Float64() * float64(random.IntN(3)) }
		drawCost := func() uct.Cost {
			return uct.Cost{Latency: drawNumber(5000), Overhead: drawNumber(500), PerByte: drawNumber(0.5)}
		}
		operation := Operation(random.IntN(int(OperationCount)))
		options := Options{
			Message:  &uct.Attr{MaxShort: uct.MinPayload << random.IntN(6), MaxBuffered: 1 << 15, Message: drawCost()},
			CopyCost: drawNumber(0.2), Scheme: Scheme(random.IntN(3)), HasBulkLane: random.IntN(2) == 0,
			Threshold: []int{-1, -1, 0, random.IntN(1 << 20), math.MaxInt}[random.IntN(5)], EagerLimit: random.IntN(1<<21) - 256,
		}
		if random.IntN(3) > 0 {
			options.Get = &GetCosts{Transfer: drawCost(), Registration: drawCost(), Cached: random.IntN(2) == 0}
		}
		switch random.IntN(4) {
		case 0:
			options.Map = &GetCosts{Transfer: drawCost()}
		case 1:
			options.Staging = []StagingCost{{drawCost(), math.MaxInt}, {drawCost(), random.IntN(1 << 16)}}
		}
		table, sizes := NewTable(operation, options), []int{0, 1 << 48, random.IntN(1 << 12), random.IntN(1 << 20)}
		for i, r := range table[:len(table)-1] {
			sizes = append(sizes, r.Last, r.Last+1)
			if table[i+1].Last <= r.Last || table[i+1].Protocol == r.Protocol {
				t.Fatalf("seed %d: table %v", seed, table)
			}
		}
		lines := newCostModel(operation, options).getLines()
		for _, size := range sizes {
			chosen, lowest := math.Inf(1), math.Inf(1)
			for _, l := range lines {
				if l.first > size || size > l.last {
					continue
				}
				lowest = min(lowest, l.getCost(size))
				if l.protocol == table.Choose(size, 0) {
					chosen = min(chosen, l.getCost(size))
				}
			}
			if math.IsInf(chosen, 1) || chosen > lowest*(1+1e-9) {
				t.Fatalf("seed %d: %v costs %v at %d bytes, and another %v", seed, table.Choose(size, 0), chosen, size, lowest)
			}
		}
	}
}

func TestTableFormat(t *testing.T) {
	table := Table{{10, Eager}, {99, EagerMulti}, {math.MaxInt, RendezvousGet}}
	got := table.Format("> ", 1, func(protocol Protocol, size int) string { return fmt.Sprint(protocol, " ", size > 50) })
	expected := "> 1..10            eager false\n> 11..50           multi-fragment eager false\n" +
		"> 51..99           multi-fragment eager true\n> 100..            rendezvous by get true\n"
	if diff := cmp.Diff(expected, got); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}
