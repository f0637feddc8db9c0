package rma

import (
	"encoding/binary"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
)

// The fast paths finish an operation with no request. Each reports whether it
// did. Whatever goes wrong in one, the slow path meets again and reports.

func (p *Peer) canUseFastPath() bool {
	return p.queued.Empty() && !p.fenced && !p.fenceOpen && p.conn.IsOpen()
}

// Operations on a mapping need no poll, but a loop of them, such as a spin on a
// lock, must still serve other peers and learn that this one has died.
const maxUnpolled = 64

func (e *Engine) countUnpolled() {
	e.unpolledCount++
	if e.unpolledCount >= maxUnpolled {
		e.pollBetweenOperations()
	}
}

func (e *Engine) pollBetweenOperations() {
	e.unpolledCount = 0
	if !e.sched.IsShared() && !e.sched.IsClosed() {
		e.sched.Progress()
	}
}

// TryCopyWords is the fastest path of a put or get: a word or two between a mapping and memory that cannot fault.
func (k *Key) TryCopyWords(kind Kind, offset int, buffer datatype.Buffer) bool {
	p, local := k.peer, buffer.Data()
	if !datatype.IsWords(len(local)) || k.mapping == nil || !p.canUseFastPath() || !k.allowsAccess(kind.getRight(), offset, len(local)) {
		return false
	}
	e, owner := p.engine, buffer.HostRegion()
	if !buffer.IsPlain() && (!buffer.IsInCachedRegion(&e.requests.Refs) || owner.IsClosed()) {
		return false
	}
	if (owner == nil || !owner.IsAllocated()) && !memory.InHeapRange(local) {
		return false
	}
	if kind == Put {
		memory.CopyWords(k.mapped[offset:], local)
	} else {
		e.unpolledCount++
		if e.loadFencePending || e.unpolledCount >= maxUnpolled {
			return false
		}
		memory.CopyWords(local, k.mapped[offset:][:len(local)])
	}
	return k.mapping.remote.Err() == nil
}

// TryTransfer is the fast path of any other put or get: a copy through the mapping, or one Put record.
func (k *Key) TryTransfer(kind Kind, offset int, buffer datatype.Buffer) (done bool) {
	p, length, owner := k.peer, len(buffer.Data()), buffer.HostRegion()
	p.engine.countUnpolled()
	if !p.canUseFastPath() || length > Quantum || !k.allowsAccess(kind.getRight(), offset, length) || !buffer.IsPlain() && (owner == nil || !owner.Ref()) {
		return false
	}
	if k.mapping == nil {
		done = kind == Put && k.put == nil && p.conn.FitsFastPath(wire.ClassPut, wire.OffsetSize+length) && p.writePutRecord(k, offset, buffer) == nil
	} else {
		if owner != nil && length <= 16 { // for TryCopyWords next time
			p.engine.requests.Refs.Cache(owner)
		}
		done = k.copyMapped(kind, offset, buffer, 0, length) == nil
	}
	if owner != nil {
		owner.Unref()
	}
	return done
}

// writePutRecord copies a put into one record of the message lane.
func (p *Peer) writePutRecord(k *Key, offset int, local datatype.Buffer) error {
	err := p.conn.WriteRecord(wire.Put, k.token, p.encodeOffset(offset), local)
	if err == nil {
		p.markUnflushedRecord()
	}
	return err
}

func (p *Peer) encodeOffset(offset int) []byte {
	return binary.LittleEndian.AppendUint64(p.engine.transfers.Lanes.Scratch[:0], uint64(offset))
}

// TryAtomic is the fast path of an atomic: the CPU's on the mapping, or one Atomic record that needs no reply.
func (k *Key) TryAtomic(kind Kind, offset int, op uct.Atomic) (previous uint64, done bool) {
	p := k.peer
	p.engine.countUnpolled()
	if !p.canUseFastPath() || !k.allowsAccess(uct.RemoteAtomic, offset, op.Width) || k.atomicErr != nil || !isWellFormed(op, offset) {
		return 0, false
	}
	if k.mapping == nil {
		return 0, kind == AtomicPost && k.getAtomicPath(op.Width) == nil && p.conn.CanUseFastPaths() && p.writeAtomicRecord(k, offset, op, false) == nil
	}
	previous, err := op.Apply(k.mapped[offset:])
	return previous, err == nil && k.mapping.remote.Err() == nil
}

func isWellFormed(op uct.Atomic, offset int) bool {
	return op.Op <= uct.CompareSwap && (op.Width == 8 || op.Width == 4) && offset&(op.Width-1) == 0
}

func (p *Peer) writeAtomicRecord(k *Key, offset int, op uct.Atomic, fetch bool) error {
	err := p.conn.Messages.Send(wire.Atomic, k.token, wire.AppendAtomic(p.engine.transfers.Lanes.Scratch[:0], op, offset, fetch))
	if err == nil && !fetch {
		p.markUnflushedRecord()
	}
	return err
}

// TryFlush is the fast path of a flush, for an endpoint that has used only mappings.
func (p *Peer) TryFlush() bool {
	e := p.engine
	e.countUnpolled()
	if !p.conn.IsOpen() || p.dirtyLink.Queued() {
		return false
	}
	if !e.sched.IsShared() { // taking the lock was a barrier
		e.barrier.Add(1)
	}
	return true
}
