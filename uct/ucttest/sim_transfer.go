package ucttest

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/internal/direct"
)

type remote struct {
	endpoint *endpoint
	number   uint64
	length   int
	pending  int
	revoked  error // once an operation has found out
	closed   bool
}

// Import trusts the key, as hardware does: a wrong one fails each operation.
func (e *endpoint) Import(key []byte) (uct.Remote, error) {
	if !e.attr.Caps.Has(uct.CapGet) {
		return nil, fmt.Errorf("%w: %s has no remote memory access", status.ErrUnsupported, e.name)
	}
	if len(key) != keySize || binary.LittleEndian.Uint64(key[8:]) > math.MaxInt {
		return nil, direct.ErrBadKey
	}
	e.enter()
	defer e.network.mu.Unlock()
	e.network.keys++
	return &remote{endpoint: e, number: binary.LittleEndian.Uint64(key), length: int(binary.LittleEndian.Uint64(key[8:]))}, nil
}

func (r *remote) Len() int     { return r.length }
func (*remote) Mapped() []byte { return nil }

func (r *remote) Err() error {
	n := r.endpoint.network
	n.mu.Lock()
	defer n.mu.Unlock()
	return r.revoked
}

func (r *remote) Close() error {
	n := r.endpoint.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if r.closed || r.pending > 0 {
		panic("ucttest: a key was closed twice, or with operations pending")
	}
	r.closed = true
	n.keys--
	return nil
}

// A transfer takes two steps, each after a delay of its own. The first reads:
// a put its source, a get or atomic the target. The second writes what was read.
// So a put completes before it lands, and transfers overtake each other.
type transfer struct {
	kind   uct.Access // the right that it needs; none for a flush
	remote *remote
	offset int
	length int
	local  []byte
	region *region // that holds local
	atomic uct.Atomic
	old    *uint64
	done   uct.Completion

	dueAt      int
	read       bool
	reported   bool
	data       []byte
	lateTarget []byte // where a late put goes, whatever becomes of the region
	previous   uint64
	err        error
}

var errGetRefused = fmt.Errorf("%w: a simulated denial of get", status.ErrUnsupported)

func (r *remote) Put(local memory.Span, localRegion uct.Region, offset int, done uct.Completion) error {
	return r.start(transfer{kind: uct.RemoteWrite, offset: offset, length: local.Len(), done: done}, local, localRegion)
}

func (r *remote) Get(local memory.Span, localRegion uct.Region, offset int, done uct.Completion) error {
	return r.start(transfer{kind: uct.RemoteRead, offset: offset, length: local.Len(), done: done}, local, localRegion)
}

func (r *remote) Atomic(op uct.Atomic, offset int, old *uint64, done uct.Completion) error {
	t := transfer{kind: uct.RemoteAtomic, offset: offset, length: op.Width, atomic: op, old: old, done: done}
	return r.start(t, memory.Span{}, nil)
}

func (r *remote) start(t transfer, local memory.Span, localRegion uct.Region) (err error) {
	e := r.endpoint
	e.enter()
	defer e.network.mu.Unlock()
	if r.closed {
		panic("ucttest: a key was used after Close")
	}
	if err := uct.CheckLength(local.Len(), e.attr.MaxTransfer); err != nil {
		return err
	}
	if t.region, t.local, err = e.local(local, localRegion); err != nil {
		return err
	}
	if e.failure != nil {
		return e.failure
	}
	if err := e.admit(len(e.transfers)); err != nil {
		return err
	}
	if t.kind == uct.RemoteRead && e.random.Float64() < e.network.config.GetUnsupportedRate {
		if e.random.IntN(2) == 0 {
			return errGetRefused
		}
		t.err = errGetRefused
	}
	t.remote, t.dueAt = r, e.clock+e.delay()
	r.pending++
	e.enqueue(t)
	return uct.ErrPending
}

// afterTransfers has done complete when all transfers so far have taken effect.
func (e *endpoint) afterTransfers(done uct.Completion) {
	e.loopSource.entry.Activate()
	e.enqueue(transfer{done: done, err: e.flushErr})
	e.flushErr = nil
}

func (e *endpoint) enqueue(t transfer) {
	queued := e.network.freeTransfers.Take()
	t.data = queued.data[:0]
	*queued = t
	e.transfers = append(e.transfers, queued)
}

func (e *endpoint) advanceTransfers() {
	left := e.transfers[:0]
	var lost error // a put that had completed, for the first flush behind it
	for _, t := range e.transfers {
		if t.remote == nil {
			t.err = cmp.Or(t.err, lost)
			lost = nil
		}
		completed := t.reported
		if e.advance(t, len(left) == 0) {
			if completed {
				lost = cmp.Or(lost, t.err)
			}
			*t = transfer{data: t.data}
			e.network.freeTransfers.Release(t)
		} else {
			left = append(left, t)
		}
	}
	e.transfers, e.flushErr = left, cmp.Or(e.flushErr, lost)
}

// advance takes t's next step if it is due, and reports whether t is over.
func (e *endpoint) advance(t *transfer, oldest bool) (over bool) {
	switch {
	case e.failure != nil:
		t.err = e.failure
		e.finishTransfer(t, t.err)
		return true
	case t.remote == nil:
		if oldest {
			e.finishTransfer(t, t.err)
		}
		return oldest
	case t.dueAt > e.clock:
		return false
	case t.read:
		t.err = t.writeStep()
		e.finishTransfer(t, t.err)
		return true
	}
	err := t.readStep()
	if err != nil || t.kind == uct.RemoteWrite {
		e.finishTransfer(t, err)
	}
	t.read, t.dueAt = true, e.clock+e.delay()
	return err != nil
}

func (e *endpoint) finishTransfer(t *transfer, err error) {
	e.network.atomics.finish(t)
	if t.remote != nil && !t.reported {
		t.remote.pending--
	}
	e.finish(outcome{done: t.done, err: err})
	t.done = nil
	t.reported = true
}

// target returns the part of the peer's region that t reaches, if it may now.
func (t *transfer) target() ([]byte, error) {
	e := t.remote.endpoint
	r := e.network.regions[t.remote.number]
	if r == nil || r.revoked || r.domain != e.peer.domain || r.length != t.remote.length {
		t.remote.revoked = direct.ErrRevoked
		return nil, t.remote.revoked
	}
	if err := uct.CheckAccess(r.access, t.kind, r.length, t.offset, t.length); err != nil {
		return nil, err
	}
	return r.bytesAt(t.offset, t.length), nil
}

func (t *transfer) readStep() error {
	target, err := t.target()
	if err = cmp.Or(t.err, err, t.region.checkOpen()); err != nil {
		return err
	}
	n := t.remote.endpoint.network
	if t.kind == uct.RemoteAtomic {
		return n.atomics.begin(t, target)
	}
	t.data = slices.Grow(t.data, t.length)[:t.length]
	if t.kind == uct.RemoteWrite {
		if n.config.LatePuts {
			t.lateTarget = target
		}
		return memory.Copy(t.data, t.local)
	}
	return regionFaultError(memory.Copy(t.data, target))
}

func (t *transfer) writeStep() error {
	if t.kind == uct.RemoteAtomic {
		if t.old != nil {
			*t.old = t.previous
		}
		return nil
	}
	if t.lateTarget != nil {
		return regionFaultError(memory.Copy(t.lateTarget, t.data))
	}
	target, err := t.target()
	if err != nil {
		return err
	}
	if t.kind == uct.RemoteWrite {
		return regionFaultError(memory.Copy(target, t.data))
	}
	if err := t.region.checkOpen(); err != nil {
		return err
	}
	return memory.Copy(t.local, t.data)
}

func regionFaultError(fault error) error {
	if fault != nil {
		return direct.RegionFaultError(fault.Error())
	}
	return nil
}
