package cudaipc

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
	"github.com/gocx-project/gocx/uct/cuda/internal/engine"
)

const (
	maxExports = 32 << 10
	// scanInterval is how often an exporter looks for freed memory, and its peers for the announcement.
	scanInterval = 100 * time.Millisecond
)

// exportSlots is the shared memory in which an exporter announces frees.
type exportSlots struct {
	retireCount atomic.Uint64 // incremented after an id is cleared
	ids         [maxExports]atomic.Uint64
}

// An exportKey is a slot, and an id that its exporter never reuses.
type exportKey struct{ index, id uint64 }

func (s *exportSlots) isLive(k exportKey) bool {
	return k.index < maxExports && s.ids[k.index].Load() == k.id
}

// An exporterID is random, since a pid is reused and differs among namespaces.
type exporterID [16]byte

// An exporter tracks the memory that this process has exported to peers, for all its domains. The driver does
// not report frees, and a peer's mapping keeps freed memory allocated, so it polls the buffer ids.
// No driver call is made with mu locked.
type exporter struct {
	id       exporterID
	system   *engine.System
	slots    *exportSlots
	fd       int
	refCount int // guarded by processExporter

	mu              sync.Mutex
	byBuffers       map[bufferRange]*export
	bySlot          []*export // nil where a slot is free
	freeSlots       []uint64
	nextVictim      int
	lastID          uint64
	pools           map[driver.Pool]*exportedPool
	connectionCount int           // with other processes
	stopScanning    chan struct{} // closed with the last connection
}

// A bufferRange is the buffer ids of an export's first and last chunk.
type bufferRange struct{ first, last uint64 }

// An exportedPool is a stream-ordered pool that has exports. Peers import it once, by its id.
type exportedPool struct {
	handle      driver.Pool
	file        *os.File
	id          uint64
	exportCount int
}

var processExporter struct {
	sync.Mutex
	*exporter
}

// openExporter returns a reference to the process's exporter.
func openExporter(system *engine.System) (*exporter, error) {
	processExporter.Lock()
	defer processExporter.Unlock()
	if processExporter.exporter == nil {
		slots, fd, err := createShared[exportSlots]("gocx-cuda-exports")
		if err != nil {
			return nil, err
		}
		x := &exporter{system: system, slots: slots, fd: fd, byBuffers: map[bufferRange]*export{}, pools: map[driver.Pool]*exportedPool{}}
		rand.Read(x.id[:])
		system.Ref()
		processExporter.exporter = x
	}
	processExporter.refCount++
	return processExporter.exporter, nil
}

func (x *exporter) ref() {
	processExporter.Lock()
	defer processExporter.Unlock()
	x.refCount++
}

func (x *exporter) unref() error {
	processExporter.Lock()
	x.refCount--
	isLast := x.refCount == 0
	if isLast {
		processExporter.exporter = nil
	}
	processExporter.Unlock()
	if !isLast {
		return nil
	}
	for _, e := range x.list(func(*export) bool { return true }) {
		x.retire(e)
	}
	return errors.Join(unmapShared(x.slots), unix.Close(x.fd), x.system.Close())
}

// acquire returns the export that contains span, which is not empty. It stays in the table until release, unless it is freed.
func (x *exporter) acquire(span memory.Span) (*export, error) {
	first, err := inspectExportable(span.Address())
	if err != nil {
		return nil, err
	}
	buffers := bufferRange{first.ID, first.ID}
	if !engine.Contains(&first, span) {
		return nil, fmt.Errorf("%w: %d bytes at %#x span more than one allocation; transfer each separately", status.ErrUnsupported, span.Len(), span.Address())
	}
	if selectMethod(&first) == byChunkDescriptors {
		last, err := inspectExportable(span.Address() + uint64(span.Len()) - 1)
		if err != nil {
			return nil, err
		}
		buffers.last = last.ID
	}
	if e := x.find(buffers); e != nil {
		if e.contains(span) && areAllocated(e.innerChunks()) {
			return e, nil
		}
		e.release()
		x.retire(e)
	}
	e, err := newExport(x.system, &first, span)
	if err != nil {
		return nil, err
	}
	// Peers must close what these addresses held before they can open e.
	x.retireFreed(x.list(e.overlaps))
	return x.publish(e)
}

func (x *exporter) find(buffers bufferRange) *export {
	x.mu.Lock()
	defer x.mu.Unlock()
	e := x.byBuffers[buffers]
	if e != nil {
		e.regionCount.Add(1)
	}
	return e
}

func (x *exporter) findByKey(k exportKey) *export {
	x.mu.Lock()
	defer x.mu.Unlock()
	if k.id == 0 || !x.slots.isLive(k) || k.index >= uint64(len(x.bySlot)) {
		return nil
	}
	return x.bySlot[k.index]
}

func (x *exporter) list(include func(*export) bool) (exports []*export) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, e := range x.bySlot {
		if e != nil && include(e) {
			exports = append(exports, e)
		}
	}
	return exports
}

// publish returns e, or an equal export that another goroutine published first.
func (x *exporter) publish(e *export) (*export, error) {
	if e.pool != nil {
		// A destroyed pool's handle is reused. Only a live allocation shows that it is still the same pool.
		for _, sibling := range x.list(func(old *export) bool { return old.pool != nil && old.pool.handle == e.pool.handle }) {
			if areAllocated(sibling.chunks) {
				break
			}
			x.retire(sibling)
		}
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if existing := x.byBuffers[e.buffers()]; existing != nil {
		e.discard()
		existing.regionCount.Add(1)
		return existing, nil
	}
	index, found := x.takeSlot()
	if !found {
		e.discard()
		return nil, fmt.Errorf("%w: %d GPU allocations have open regions; close some", status.ErrLimit, maxExports)
	}
	x.lastID++
	e.key = exportKey{index, x.lastID}
	if e.pool != nil {
		x.joinPool(e)
	}
	e.regionCount.Store(1)
	x.bySlot[index] = e
	x.byBuffers[e.buffers()] = e
	x.slots.ids[index].Store(e.key.id)
	return e, nil
}

func (x *exporter) joinPool(e *export) {
	if known := x.pools[e.pool.handle]; known != nil {
		e.discard()
		e.pool = known
	} else {
		e.pool.id = e.key.id
		x.pools[e.pool.handle] = e.pool
	}
	e.pool.exportCount++
	e.poolID = e.pool.id
}

// takeSlot evicts, if the table is full, the next export that has no open region.
func (x *exporter) takeSlot() (index uint64, found bool) {
	if len(x.freeSlots) == 0 && len(x.bySlot) < maxExports {
		x.bySlot = append(x.bySlot, nil)
		return uint64(len(x.bySlot) - 1), true
	}
	for tried := 0; len(x.freeSlots) == 0; tried++ {
		if tried == maxExports {
			return 0, false
		}
		victim := x.bySlot[x.nextVictim]
		x.nextVictim = (x.nextVictim + 1) % maxExports
		if victim.regionCount.Load() == 0 {
			x.retireLocked(victim)
		}
	}
	last := len(x.freeSlots) - 1
	index = x.freeSlots[last]
	x.freeSlots = x.freeSlots[:last]
	return index, true
}

// retire tells peers to close their mappings of e. Repeating it does nothing.
func (x *exporter) retire(e *export) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.retireLocked(e)
}

func (x *exporter) retireLocked(e *export) {
	if x.bySlot[e.key.index] != e {
		return
	}
	x.bySlot[e.key.index] = nil
	x.freeSlots = append(x.freeSlots, e.key.index)
	delete(x.byBuffers, e.buffers())
	x.slots.ids[e.key.index].Store(0)
	x.slots.retireCount.Add(1)
	if e.pool == nil {
		return
	}
	e.pool.exportCount--
	if e.pool.exportCount == 0 {
		delete(x.pools, e.pool.handle)
		e.discard()
	}
}

func (x *exporter) retireFreed(exports []*export) {
	for _, e := range exports {
		if slices.ContainsFunc(e.chunks, chunk.isFreed) {
			x.retire(e)
		}
	}
}

// addConnection keeps the exporter open, and scanning for frees, until removeConnection.
func (x *exporter) addConnection() {
	x.ref()
	x.mu.Lock()
	x.connectionCount++
	isFirst := x.connectionCount == 1
	if isFirst {
		x.stopScanning = make(chan struct{})
	}
	stop := x.stopScanning
	x.mu.Unlock()
	if isFirst {
		x.ref()
		go x.scan(stop)
	}
}

func (x *exporter) removeConnection() {
	x.mu.Lock()
	x.connectionCount--
	if x.connectionCount == 0 {
		close(x.stopScanning)
	}
	x.mu.Unlock()
	_ = x.unref() // there is no caller to report to
}

// scan retires freed memory until stop is closed. With many exports it runs less often, to use about 1% of a core.
func (x *exporter) scan(stop <-chan struct{}) {
	const maxInterval = 2 * time.Second // a scan that was descheduled must not delay the next for long
	for interval := scanInterval; ; {
		select {
		case <-stop:
			_ = x.unref() // there is no caller to report to
			return
		case <-time.After(interval):
		}
		start := time.Now()
		x.retireFreed(x.list(func(*export) bool { return true }))
		interval = min(max(scanInterval, 100*time.Since(start)), maxInterval)
	}
}
