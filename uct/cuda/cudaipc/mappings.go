package cudaipc

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/cuda/internal/engine"
)

const (
	// maxMappings bounds the mappings of one peer process, except for those in use.
	maxMappings = 8192
	// retryInterval is how long a failed open is reported before it is tried again.
	retryInterval = time.Second
	// openTimeout is how long transfers wait for an open before they fail, and so are staged. The driver
	// does not promise that an open never waits for a kernel, which may be waiting for the transfer.
	openTimeout = 2 * time.Second
)

// A peer caches this process's mappings of another process's exports, for all
// endpoints to it. No driver call is made with mu locked.
type peer struct {
	id            exporterID
	system        *engine.System
	endpointCount int // guarded by peers

	mu              sync.Mutex
	exports         *exportSlots // nil once closed
	connectionCount int          // endpoints whose other end is still open
	retireCount     uint64       // the exporter's, at the last scan
	mappings        map[mappingKey]*mapping
	idle            pool.Queue[*mapping] // least recently used first
	scanTimer       *time.Timer          // nil while there are no mappings
	pendingCloses   int
	closeProgressAt time.Duration // when a pending close last ended, or the first was queued
	pools           poolCache
}

type mappingKey struct {
	export exportKey
	device int // this process's ordinal
}

// A mapping is being opened, is open, or records why it could not be opened.
type mapping struct {
	peer *peer
	key  mappingKey
	view view

	opening    bool
	deadline   time.Duration // of the open
	waiters    []*poll.EventFD
	err        error
	reportedAt time.Duration // when err was first returned, or 0
	refCount   int           // copies, and the goroutine that opens it
	evicted    bool          // the last reference closes it
	link       pool.Link[*mapping]
}

var peers = struct {
	sync.Mutex
	byID map[exporterID]*peer
}{byID: map[exporterID]*peer{}}

// openPeer adds an endpoint, which calls disconnect and close once each.
func openPeer(id exporterID, exportsFD int, system *engine.System) (*peer, error) {
	peers.Lock()
	defer peers.Unlock()
	p := peers.byID[id]
	if p == nil {
		exports, err := mapShared[exportSlots](exportsFD)
		if err != nil {
			return nil, err
		}
		p = &peer{id: id, system: system, exports: exports, mappings: map[mappingKey]*mapping{}}
		peers.byID[id] = p
	}
	p.endpointCount++
	p.mu.Lock()
	defer p.mu.Unlock()
	p.connectionCount++
	return p, nil
}

// disconnect frees the memory of a process that has exited, even if no worker here polls.
func (p *peer) disconnect() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.connectionCount--
	if p.connectionCount == 0 {
		p.evictAll()
	}
}

func (p *peer) close() error {
	peers.Lock()
	defer peers.Unlock()
	p.endpointCount--
	if p.endpointCount > 0 {
		return nil
	}
	delete(peers.byID, p.id)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.evictAll()
	exports := p.exports
	p.exports = nil
	return unmapShared(exports)
}

// newMappingError keeps only the text of cause, whose kind must not pass for that of the operation.
func newMappingError(device int, cause error) error {
	return fmt.Errorf("%w: mapping its memory on GPU %d: %s", status.ErrUnreachable, device, cause.Error())
}

var (
	errDisconnected = errors.New("the peer has closed its cuda_ipc endpoint")
	errOpenTimeout  = fmt.Errorf("the mapping is not open after %v; transfers are direct once it is", openTimeout)
	errFreed        = errors.New("the peer has freed the memory; close a region before freeing its memory")
)

// acquire returns a referenced mapping. While that is being opened, it returns
// [uct.ErrFull], and signals wakeup later.
func (p *peer) acquire(info *exportInfo, device int, requests *client, wakeup *poll.EventFD) (*mapping, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	key := mappingKey{info.key, device}
	m := p.mappings[key]
	if m != nil && m.reportedAt != 0 && sys.Now()-m.reportedAt > retryInterval {
		p.evict(m)
		m = nil
	}
	if m == nil {
		if p.connectionCount == 0 {
			return nil, newMappingError(device, errDisconnected)
		}
		if !p.exports.isLive(info.key) {
			return nil, newMappingError(device, errFreed)
		}
		m = p.insert(key)
		p.system.Ref()
		go p.open(m, *info, requests)
	}
	switch {
	case m.opening && sys.Now() >= m.deadline:
		return nil, newMappingError(device, errOpenTimeout)
	case m.opening:
		if !slices.Contains(m.waiters, wakeup) {
			m.waiters = append(m.waiters, wakeup)
		}
		return nil, uct.ErrFull
	case m.err != nil:
		if m.reportedAt == 0 {
			m.reportedAt = sys.Now()
		}
		return nil, m.err
	}
	m.refCount++
	m.link.Remove()
	return m, nil
}

func (p *peer) insert(key mappingKey) *mapping {
	p.evictRetired()
	for len(p.mappings) >= maxMappings && !p.idle.Empty() {
		p.evict(p.idle.First())
	}
	m := &mapping{peer: p, key: key, opening: true, deadline: sys.Now() + openTimeout, refCount: 1}
	m.link.Value = m
	p.mappings[key] = m
	if p.scanTimer == nil {
		p.scanTimer = time.AfterFunc(scanInterval, p.scan)
	}
	return m
}

// open runs on its own goroutine, since it may wait for the driver and for the exporter.
func (p *peer) open(m *mapping, info exportInfo, requests *client) {
	defer func() { _ = p.system.Close() }() // there is no caller to report to
	timeout := time.AfterFunc(openTimeout, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		m.wakeWaiters()
	})
	opened, err := p.openView(&info, m.key.device, requests)
	timeout.Stop()

	p.mu.Lock()
	defer p.mu.Unlock()
	m.opening = false
	if err == nil {
		m.view = opened
	} else {
		m.err = newMappingError(m.key.device, err)
	}
	if errors.Is(err, net.ErrClosed) { // another endpoint may still succeed
		p.evict(m)
	}
	p.unref(m)
	m.wakeWaiters()
}

func (m *mapping) wakeWaiters() {
	for _, wakeup := range m.waiters {
		wakeup.Signal()
	}
	m.waiters = nil
}

// Release undoes one acquire.
func (m *mapping) Release() {
	m.peer.mu.Lock()
	defer m.peer.mu.Unlock()
	m.peer.unref(m)
}

func (p *peer) unref(m *mapping) {
	m.refCount--
	switch {
	case m.refCount > 0:
	case m.evicted:
		p.closeView(m)
	default:
		p.idle.Push(&m.link)
	}
}

func (p *peer) evict(m *mapping) {
	if m.evicted {
		return
	}
	m.evicted = true
	m.link.Remove()
	delete(p.mappings, m.key)
	if m.refCount == 0 {
		p.closeView(m)
	}
}

func (p *peer) closeView(m *mapping) {
	if m.err != nil {
		return
	}
	if p.pendingCloses == 0 {
		p.closeProgressAt = sys.Now()
	}
	p.pendingCloses++
	p.system.ReleaseInBackground(m.key.device, func() error {
		err := m.view.close()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.pendingCloses--
		p.closeProgressAt = sys.Now()
		return err
	})
}

func (p *peer) evictAll() {
	for _, m := range p.mappings {
		p.evict(m)
	}
}

// evictRetired evicts the mappings of memory that the exporter has freed.
func (p *peer) evictRetired() {
	if p.exports == nil {
		return
	}
	count := p.exports.retireCount.Load()
	if count == p.retireCount {
		return
	}
	p.retireCount = count
	for key, m := range p.mappings {
		if !p.exports.isLive(key.export) {
			p.evict(m)
		}
	}
}

// scan runs from a timer, so the exporter gets its memory back whatever this process's workers do.
func (p *peer) scan() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.evictRetired()
	if len(p.mappings) == 0 {
		p.scanTimer = nil
		return
	}
	p.scanTimer.Reset(scanInterval)
}
