package rcache

import (
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/stats"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ucttest"
)

var largeLimits = Limits{Bytes: 1 << 30, Entries: 1000}

// A fixture is a cache on a simulated NIC, with a clock that the test moves.
type fixture struct {
	*testing.T
	*Cache
	network *ucttest.Network
	nic     *hookedDomain
	clock   time.Duration
}

// A hookedDomain lets a test watch, delay or fail the calls of a domain.
type hookedDomain struct {
	uct.Domain
	registering, closing func() error
}

type hookedRegion struct {
	uct.Region
	closing func() error
}

func (d *hookedDomain) Register(span memory.Span, access uct.Access) (uct.Region, error) {
	if d.registering != nil {
		if err := d.registering(); err != nil {
			return nil, err
		}
	}
	region, err := d.Domain.Register(span, access)
	if err != nil || d.closing == nil {
		return region, err
	}
	return hookedRegion{region, d.closing}, nil
}

func (r hookedRegion) Close() error { return errors.Join(r.closing(), r.Region.Close()) }

func newFixture(t *testing.T, limits Limits) *fixture {
	r := &fixture{T: t, network: ucttest.NewNetwork(ucttest.NetworkConfig{KeepsPages: true})}
	r.nic = &hookedDomain{Domain: r.openDomain()}
	r.Cache = New(r.nic, limits, new(Counters))
	r.now = func() time.Duration { return r.clock }
	t.Cleanup(func() {
		r.Close()
		r.equal("left on the network", r.network.Live(), ucttest.Live{})
	})
	return r
}

func (r *fixture) openDomain() uct.Domain {
	domains, err := r.network.Components()[1].Open(uct.Config{})
	r.must(err)
	return domains[0]
}

func (r *fixture) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *fixture) equal(what string, got, expected any) {
	r.Helper()
	if diff := cmp.Diff(expected, got); diff != "" {
		r.Errorf("%s (-expected +got):\n%s", what, diff)
	}
}

func (r *fixture) acquire(b []byte, access uct.Access) *Entry {
	r.Helper()
	e, err := r.Acquire(memory.HostSpan(b), access)
	r.must(err)
	return e
}

// use acquires and releases b, and reports whether that was a hit.
func (r *fixture) use(b []byte, access uct.Access) (hit bool) {
	r.Helper()
	before := r.counters.Hits.Load()
	r.acquire(b, access).Release()
	return r.counters.Hits.Load() > before
}

type counts map[string]uint64

// expect compares the number of open regions, and the counters that are not zero.
func (r *fixture) expect(regions int, expected counts) {
	r.Helper()
	got := counts{}
	for _, sample := range stats.Snapshot(r.counters) {
		if sample.Value > 0 {
			got[sample.Name] = sample.Value
		}
	}
	r.equal("counters", got, expected)
	r.equal("open regions", r.network.Live().Regions, regions)
}

func buffers(count, size int) (all [][]byte) {
	for range count {
		all = append(all, make([]byte, size))
	}
	return all
}
