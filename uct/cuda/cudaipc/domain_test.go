//go:build cuda

package cudaipc

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/cuda"
	"github.com/gocx-project/gocx/uct/cuda/cudatest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openDomain(t *testing.T) *domain {
	cudatest.Watch(t)
	domains, err := Component{}.Open(uct.Config{})
	must(t, err)
	t.Cleanup(func() { must(t, domains[0].Close()) })
	return domains[0].(*domain)
}

func TestEachPeerEvictsItsLeastRecentlyUsedMapping(t *testing.T) {
	d := openDomain(t)
	var twoPeers [2]*peer
	for i := range twoPeers {
		p, err := openPeer(exporterID{byte(i)}, d.exporter.fd, d.system)
		must(t, err)
		t.Cleanup(func() { must(t, p.close()) })
		twoPeers[i] = p
	}
	closed := make(chan uint64, 2*maxMappings)
	add := func(p *peer, id uint64) *mapping {
		p.mu.Lock()
		defer p.mu.Unlock()
		m := p.insert(mappingKey{export: exportKey{id: id}})
		m.opening = false
		m.view.close = func() error {
			closed <- id
			return nil
		}
		return m
	}
	add(twoPeers[1], 0).Release()
	inUse := add(twoPeers[0], 1)
	defer inUse.Release()
	for id := range uint64(maxMappings) {
		add(twoPeers[0], 2+id).Release()
	}
	if id := <-closed; id != 2 || len(twoPeers[0].mappings) != maxMappings || len(twoPeers[1].mappings) != 1 {
		t.Errorf("mapping %d was closed, expected 2; the peers have %d and %d", id, len(twoPeers[0].mappings), len(twoPeers[1].mappings))
	}
}

func TestAFullExportTableEvictsOnlyExportsWithoutRegions(t *testing.T) {
	x := openDomain(t).exporter
	publish := func(bufferID uint64) (*export, error) {
		return x.publish(&export{chunks: []chunk{{bufferID: bufferID}}})
	}
	var exports []*export
	for bufferID := range uint64(maxExports) {
		e, err := publish(bufferID)
		must(t, err)
		exports = append(exports, e)
	}
	if _, err := publish(maxExports); !errors.Is(err, status.ErrLimit) {
		t.Errorf("with a region in every export: got %v, expected %v", err, status.ErrLimit)
	}
	exports[7].release()
	_, err := publish(maxExports)
	must(t, err)
	for i, e := range exports {
		if live := x.slots.isLive(e.key); live != (i != 7) {
			t.Errorf("export %d: live=%v", i, live)
		}
	}
}

func TestFakeDriverRegisteringAgainTakesOneCallForEachChunk(t *testing.T) {
	d := openDomain(t)
	const size = 8 << 20
	for kind, expected := range map[cudatest.Kind]int{cudatest.Device: 1, cudatest.PooledExportable: 1, cudatest.VirtualSplit: 4} {
		span := memory.SpanAt(cuda.Memory, 0, uint64(cudatest.Alloc(t, kind, 0, size).Address), size)
		register := func() {
			region, err := d.Register(span, uct.RemoteRead)
			must(t, err)
			must(t, region.Close())
		}
		countCalls := func() (total int) {
			// Not every function, since the calibration runs in the background.
			for _, function := range []string{"cuPointerGetAttributes", "cuMemGetAddressRange_v2", "cuIpcGetMemHandle", "cuMemPoolExportPointer"} {
				total += cudatest.Calls(t, function)
			}
			return total
		}
		register()
		before := countCalls()
		register()
		if calls := countCalls() - before; calls != expected {
			t.Errorf("%s memory took %d driver calls; expected %d", kind, calls, expected)
		}
	}
}

func TestClosingTheDomainClosesPoolDescriptors(t *testing.T) {
	cudatest.Watch(t)
	domains, err := Component{}.Open(uct.Config{})
	must(t, err)
	d := domains[0].(*domain)
	e, err := d.exporter.acquire(memory.SpanAt(cuda.Memory, 0, uint64(cudatest.Alloc(t, cudatest.PooledExportable, 0, 100).Address), 100))
	must(t, errors.Join(err, d.Close()))
	if err := e.pool.file.Close(); !errors.Is(err, os.ErrClosed) {
		t.Errorf("the pool's descriptor was still open: %v", err)
	}
}

func TestFakeDriverCostsAreMeasuredAtFirstUse(t *testing.T) {
	cudatest.EnableTiming(t)
	d := openDomain(t)
	var calibrator uct.Calibrator = d
	if costs := calibrator.MeasuredCosts(); costs != nil {
		t.Fatalf("before a context was used, the costs are %+v", costs)
	}
	_, err := d.system.Context(0)
	must(t, err)
	for deadline := time.Now().Add(5 * time.Second); calibrator.MeasuredCosts() == nil; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the costs were not measured")
		}
	}
	costs := calibrator.MeasuredCosts()
	if costs != calibrator.MeasuredCosts() || costs.Transfer.PerByte <= 0 || costs.Transfer.Overhead <= 0 || costs.Registration.Overhead <= 0 {
		t.Errorf("the costs are %+v, or their pointer changed", *costs)
	}
}
