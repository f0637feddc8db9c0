package rc

import (
	"encoding/binary"
	"fmt"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

type remote struct {
	e *endpoint
	key
}

// A transfer is a put, get or atomic that somebody waits for.
type transfer struct {
	done         uct.Completion
	local        memory.Span
	bounce       *segment // what a get reads into, in place of local
	firstRequest uint64   // the number of its first work request

	atomic  uct.Atomic
	at      Target
	old     *uint64
	guess   uint64 // what a compare-and-swap that emulates the atomic expects
	word    uint16
	retried bool
}

const wordSize = 8

var (
	errNoDirect    = fmt.Errorf("%w: direct access is off, here or on the peer", status.ErrUnsupported)
	errOtherDomain = fmt.Errorf("%w: the key is for another RDMA port or process than this endpoint's peer", status.ErrUnreachable)
	errNoAtomic    = fmt.Errorf("%w: RDMA has atomics only on 8 bytes, and only if both adapters do", status.ErrUnsupported)
	errMisaligned  = fmt.Errorf("%w: the target of an atomic must be aligned to its width of 8 bytes", status.ErrAccess)
)

func (e *endpoint) Import(packed []byte) (uct.Remote, error) {
	if !e.peer.Direct || !e.resources.domain.domainAttr.Caps.Has(uct.CapGet) {
		return nil, errNoDirect
	}
	k, err := parseKey(packed)
	if err != nil {
		return nil, err
	}
	if k.domain != e.peer.Domain {
		return nil, errOtherDomain
	}
	r := pool.New(&e.resources.remotes)
	*r = remote{e: e, key: k}
	return r, nil
}

func (r *remote) Len() int     { return r.length }
func (*remote) Mapped() []byte { return nil }

func (r *remote) Err() error {
	if deniedTarget := r.e.deniedTarget; deniedTarget.RKey == r.RKey && deniedTarget.Address-r.Address < uint64(r.length) {
		return r.e.accessErr
	}
	return nil
}

func (r *remote) Close() error {
	h := r.e.resources
	*r = remote{}
	h.remotes.Put(r)
	return nil
}

// checkTarget checks an access, and whether it can be posted now.
func (r *remote) checkTarget(required uct.Access, offset, length int) (Target, error) {
	if err := uct.CheckAccess(r.access, required, r.length, offset, length); err != nil {
		return Target{}, err
	}
	if r.e.err != nil {
		return Target{}, r.e.err
	}
	if !r.e.canPost() {
		return Target{}, uct.ErrFull
	}
	return Target{r.Address + uint64(offset), r.RKey}, nil
}

func (r *remote) checkSpanTarget(required uct.Access, local memory.Span, offset int) (Target, error) {
	d := r.e.resources.domain
	if err := uct.CheckLength(local.Len(), d.domainAttr.MaxTransfer); err != nil {
		return Target{}, err
	}
	if !d.canRegister(local.Type()) {
		return Target{}, fmt.Errorf("%w: this adapter cannot reach %s memory", status.ErrUnsupported, local.Type())
	}
	return r.checkTarget(required, offset, local.Len())
}

func (r *remote) Put(local memory.Span, within uct.Region, offset int, done uct.Completion) error {
	to, err := r.checkSpanTarget(uct.RemoteWrite, local, offset)
	if err != nil || local.Len() == 0 {
		return err
	}
	e := r.e
	if b := local.Bytes(); b != nil && len(b) <= e.inline {
		if err := memory.CheckReadable(b); err != nil {
			return err
		}
		_, w := e.beginRequest(opWrite, Buffer{Length: uint32(len(b))}, to, false)
		e.checkPost(e.sender.WriteInline(w, b, to))
		return nil
	}
	if needsBounce(local, within) {
		return e.putCopy(local.Bytes(), to)
	}
	from, err := e.resources.domain.buffer(local, within, false)
	if err != nil {
		return err
	}
	e.checkPost(e.sender.Write(e.beginTransfer(r.newTransfer(local, done), opWrite, from, to), from, to))
	return uct.ErrPending
}

// needsBounce reports whether a transfer goes through a segment, which costs less than registering so little.
func needsBounce(local memory.Span, within uct.Region) bool {
	return within == nil && local.Len() <= slotSize && local.Type().OnHost()
}

func (e *endpoint) putCopy(from []byte, to Target) error {
	if !e.reserve() {
		return uct.ErrFull
	}
	if err := memory.Copy(e.reserved.bytes, from); err != nil {
		return err
	}
	local, w := e.beginReserved(opWrite, len(from), to)
	e.checkPost(e.sender.Write(w, local, to))
	return nil
}

func (r *remote) Get(local memory.Span, within uct.Region, offset int, done uct.Completion) error {
	from, err := r.checkSpanTarget(uct.RemoteRead, local, offset)
	if err != nil || local.Len() == 0 {
		return err
	}
	e := r.e
	if needsBounce(local, within) {
		if !e.reserve() {
			return uct.ErrFull
		}
		t := r.newTransfer(local, done)
		t.bounce = e.reserved
		e.reserved = nil
		into := bufferOf(t.bounce.bytes[:local.Len()], t.bounce.lkey)
		e.checkPost(e.sender.Read(e.beginTransfer(t, opRead, into, from), into, from))
		return uct.ErrPending
	}
	into, err := e.resources.domain.buffer(local, within, true)
	if err != nil {
		return err
	}
	e.checkPost(e.sender.Read(e.beginTransfer(r.newTransfer(local, done), opRead, into, from), into, from))
	return uct.ErrPending
}

func (r *remote) Atomic(op uct.Atomic, offset int, old *uint64, done uct.Completion) error {
	e, h := r.e, r.e.resources
	if op.Op > uct.CompareSwap || op.Width != 4 && op.Width != wordSize {
		return fmt.Errorf("%w: Atomic.Op is %d and Atomic.Width is %d; they must be from Add to CompareSwap, and 4 or 8", status.ErrInvalid, op.Op, op.Width)
	}
	if op.Width != wordSize || !e.peer.Atomics || !h.domain.domainAttr.Caps.Has(uct.CapAtomic64) {
		return errNoAtomic
	}
	at, err := r.checkTarget(uct.RemoteAtomic, offset, wordSize)
	if err != nil {
		return err
	}
	if at.Address%wordSize != 0 {
		return errMisaligned
	}
	t, last := r.newTransfer(memory.Span{}, done), len(h.freeWords)-1 // there is a word for each unit of the budget
	t.atomic = op
	t.at = at
	t.old = old
	t.word = h.freeWords[last]
	h.freeWords = h.freeWords[:last]
	e.postAtomic(t)
	return uct.ErrPending
}

func (r *remote) newTransfer(local memory.Span, done uct.Completion) *transfer {
	t := pool.New(&r.e.resources.transfers)
	t.done = done
	t.local = local
	t.firstRequest = r.e.tail
	return t
}

func (e *endpoint) beginTransfer(t *transfer, kind operationKind, local Buffer, target Target) Work {
	o, w := e.beginRequest(kind, local, target, true)
	o.transfer = t
	return w
}

func (h *resources) word(n uint16) []byte {
	return h.rxArena.bytes[len(h.setup.Buffers)+int(n)*wordSize:][:wordSize]
}

// postAtomic does by compare-and-swap what verbs lacks, from a guess at the old value.
func (e *endpoint) postAtomic(t *transfer) {
	result := bufferOf(e.resources.word(t.word), e.resources.setup.LKey)
	w, compare, swap := e.beginTransfer(t, opAtomic, result, t.at), t.guess, t.atomic.Operand
	switch t.atomic.Op {
	case uct.Add:
		e.checkPost(e.sender.FetchAdd(w, result, t.at, t.atomic.Operand))
		return
	case uct.CompareSwap:
		compare = t.atomic.Compare
	case uct.And:
		swap &= t.guess
	case uct.Or:
		swap |= t.guess
	case uct.Xor:
		swap ^= t.guess
	case uct.Swap:
	}
	e.checkPost(e.sender.CompareSwap(w, result, t.at, compare, swap))
}

// finishAtomic returns uct.ErrPending if the guess was wrong. The retry takes the ring slot that has
// just been freed.
func (e *endpoint) finishAtomic(t *transfer, err error) error {
	old := binary.NativeEndian.Uint64(e.resources.word(t.word))
	if t.retried {
		e.retried--
	}
	if op := t.atomic.Op; err == nil && op != uct.Add && op != uct.CompareSwap && old != t.guess {
		err = e.err
		if err == nil {
			t.guess = old
			t.retried = true
			e.retried++
			e.postAtomic(t)
			return uct.ErrPending
		}
	}
	e.resources.freeWords = append(e.resources.freeWords, t.word)
	if err == nil && t.old != nil {
		*t.old = old
	}
	return err
}

func (e *endpoint) finishTransfer(t *transfer, kind operationKind, err error) {
	if kind == opAtomic {
		if err = e.finishAtomic(t, err); err == uct.ErrPending { //nolint:errorlint // never wrapped
			return
		}
	}
	if err != nil {
		e.operationFailed = true
		if kind == opRead {
			_ = memory.Clear(t.local.Bytes()) // a part may have come; a buffer that faults holds none
		}
	}
	if t.bounce != nil {
		if err == nil {
			err = memory.Copy(t.local.Bytes(), t.bounce.bytes)
		}
		e.resources.segments.put(t.bounce)
	}
	done := t.done
	*t = transfer{}
	e.resources.transfers.Put(t)
	done.Complete(err)
}
