package rma

import (
	"errors"
	"fmt"
	"math"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// A Key is a remote key: it reaches a peer's region through one endpoint.
type Key struct {
	peer   *Peer
	mapped []byte // nil unless the region is mapped here
	length int
	access uct.Access // none once closed
	token  uint64

	// The direct paths for host memory; nil where messages must serve.
	mapping, put, get  *path
	atomic32, atomic64 *path
	minGetLength       int   // shorter gets are faster by messages
	atomicErr          error // why an atomic without a path cannot go by messages either
	onDevice           bool

	paths           []*path // by lane index; nil where the lane cannot open the key
	refs            int     // operations in progress
	closed          bool
	mappingExported bool // the application has the mapping's bytes

	workerLink, peerLink pool.Link[*Key]
}

// A path is a key as one lane has imported it.
type path struct {
	remote uct.Remote
	lane   *lane.Lane
	// inAtomicDomain says that the lane's atomics are atomic against all others on the region.
	inAtomicDomain bool
}

var (
	errKeyClosed    = fmt.Errorf("key %w", status.ErrClosed)
	errUnregistered = errors.New("the peer could not register its region")
)

// Import opens a parsed key into k, which must not move afterwards.
func (p *Peer) Import(k *Key, parsed *wire.RegionKey) error {
	conn := p.conn
	conn.EnsureStarted()
	if err := conn.CheckUsable(); err != nil {
		return err
	}
	*k = Key{peer: p, length: parsed.Length, access: parsed.Access, token: parsed.Token, onDevice: parsed.OnDevice, paths: make([]*path, len(conn.Lanes))}
	if parsed.AtomicDomain != "" {
		k.atomicErr = fmt.Errorf("%w: the region's atomics belong to its %s device, which this endpoint cannot reach for this operation", status.ErrUnsupported, parsed.AtomicDomain)
	}
	for i := range conn.Lanes {
		if err := k.importOnLane(&conn.Lanes[i], parsed); err != nil {
			k.free()
			return err
		}
	}
	k.selectPaths()
	if k.onDevice {
		k.recordDeviceTarget()
	}
	k.workerLink.Value, k.peerLink.Value = k, k
	p.engine.keys.Push(&k.workerLink)
	p.keys.Push(&k.peerLink)
	return nil
}

// importOnLane fails only if the key is revoked; a lane that cannot open it is left out.
func (k *Key) importOnLane(l *lane.Lane, parsed *wire.RegionKey) error {
	for _, transportKey := range parsed.Transports {
		if region.GetKeyFamily(transportKey.Name) != l.Family || l.RMAErr() != nil {
			continue
		}
		remote, err := l.Endpoint.Import(transportKey.Key)
		if errors.Is(err, status.ErrAccess) {
			return err
		} else if err != nil {
			continue
		}
		inAtomicDomain := parsed.AtomicDomain == transportKey.Name || parsed.AtomicDomain == "" && !l.Has(uct.CapDeviceAtomics)
		k.paths[l.Index] = &path{remote, l, inAtomicDomain}
		if remote.Len() != k.length {
			return region.ErrRevoked
		}
		if mapped := remote.Mapped(); mapped != nil {
			k.mapping, k.mapped = k.paths[l.Index], mapped
		}
		break
	}
	return nil
}

// selectPath returns the cheapest path that accept takes, or nil. A mapping needs no transport operation, and so comes first.
func (k *Key) selectPath(accept func(*path) bool) *path {
	if k.mapping != nil && accept(k.mapping) {
		return k.mapping
	}
	if l := k.peer.conn.SelectLane(func(l *lane.Lane) bool { return k.paths[l.Index] != nil && accept(k.paths[l.Index]) }); l != nil {
		return k.paths[l.Index]
	}
	return nil
}

func (p *path) canGet() bool { return p.lane.Has(uct.CapGet) }

// A put that could land after its region has closed goes by messages instead.
func (p *path) canPut() bool { return p.lane.Has(uct.CapPut) && !p.lane.Has(uct.CapLatePut) }

func (k *Key) selectPaths() {
	k.get = k.selectPath((*path).canGet)
	k.put = k.selectPath((*path).canPut)
	k.atomic32 = k.selectPath(func(p *path) bool { return p.inAtomicDomain && p.lane.Has(uct.CapAtomic32) })
	k.atomic64 = k.selectPath(func(p *path) bool { return p.inAtomicDomain && p.lane.Has(uct.CapAtomic64) })
	k.minGetLength = math.MaxInt
	if k.get != nil {
		k.minGetLength = proto.MinGetLength(k.peer.conn.MessageLane().Attr, k.get.lane.Attr)
	}
}

// selectDevicePath returns the direct path between the region and local device memory, or nil.
func (k *Key) selectDevicePath(kind Kind, local *datatype.DeviceMemory) *path {
	return k.selectPath(func(p *path) bool {
		return (kind == Get && p.canGet() || kind == Put && p.canPut()) && p.ifUsable() != nil && p.lane.AcceptsLocal(local)
	})
}

// ifUsable returns p, or nil if there is none or its lane has stopped reaching the peer's memory.
func (p *path) ifUsable() *path {
	if p == nil || p.lane.RMAErr() != nil {
		return nil
	}
	return p
}

func (k *Key) getAtomicPath(width int) *path {
	if width == 4 {
		return k.atomic32
	}
	return k.atomic64
}

// recordDeviceTarget logs nothing: the region's type may have no direct path at all, and otherwise its owner has logged the cause.
func (k *Key) recordDeviceTarget() {
	k.peer.targetsDevice = true
	if k.selectPath(func(*path) bool { return true }) != nil {
		return
	}
	for i := range k.peer.conn.Lanes {
		if l := &k.peer.conn.Lanes[i]; l.Domain.RegistersDeviceMemory() {
			l.CountStagingFallback(errUnregistered)
		}
	}
}

// Len returns the region's length. It needs no lock.
func (k *Key) Len() int { return k.length }

// ExportMapping returns the mapped region if the key allows both reading and writing, and otherwise nil.
// From then on only the key's own Close, or the worker's, unmaps it.
func (k *Key) ExportMapping() []byte {
	if both := uct.RemoteRead | uct.RemoteWrite; k.access&both != both {
		return nil
	}
	k.mappingExported = k.mapped != nil
	return k.mapped
}

// Close frees the key once its operations have completed. Repeating it does nothing.
func (k *Key) Close() {
	k.closed, k.access = true, 0
	k.workerLink.Remove()
	k.peerLink.Remove()
	if k.refs == 0 {
		k.free()
	}
}

// CloseKeys closes the endpoint's keys, but for those whose mapping the application has.
func (p *Peer) CloseKeys() {
	for k := range p.keys.All() {
		if !k.mappingExported {
			k.Close()
		}
	}
}

// CloseKeys closes all of the worker's keys, and returns their number.
func (e *Engine) CloseKeys() (count int) {
	for k := range e.keys.All() {
		k.Close()
		count++
	}
	return count
}

func (k *Key) free() {
	for _, p := range k.paths {
		if p != nil {
			_ = p.remote.Close() // nothing is pending, so an error loses nothing
		}
	}
	k.paths, k.mapped = nil, nil
	k.mapping, k.put, k.get, k.atomic32, k.atomic64 = nil, nil, nil, nil, nil
}

func (k *Key) unref() {
	k.refs--
	if k.refs == 0 && k.closed {
		k.free()
	}
}

// checkAccess returns why an access is not allowed.
func (k *Key) checkAccess(right uct.Access, offset, length int) error {
	if k.closed {
		return errKeyClosed
	}
	return uct.CheckAccess(k.access, right, k.length, offset, length)
}

// allowsAccess is the fast form of checkAccess.
func (k *Key) allowsAccess(right uct.Access, offset, length int) bool {
	return k.access&right != 0 && uint(offset) <= uint(k.length) && uint(length) <= uint(k.length-offset)
}
