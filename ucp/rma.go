package ucp

import (
	"context"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/rma"
	"github.com/gocx-project/gocx/uct"
)

// Put writes data to the region at offset, and returns when data may be reused.
// It has taken effect after a flush, which also reports a put that the peer refused.
// One that fails or is canceled part-way leaves its range of the region undefined.
func (k *Key) Put(ctx context.Context, offset int, data []byte) error {
	return k.transfer(ctx, rma.Put, offset, data)
}

// Get fills data from the region at offset.
func (k *Key) Get(ctx context.Context, offset int, data []byte) error {
	return k.transfer(ctx, rma.Get, offset, data)
}

// StartPut is the non-blocking form of [Key.Put].
func (k *Key) StartPut(r *Request, offset int, buffer Buffer) {
	k.startTransfer(r, rma.Put, offset, buffer)
}

// StartGet is the non-blocking form of [Key.Get].
func (k *Key) StartGet(r *Request, offset int, buffer Buffer) {
	k.startTransfer(r, rma.Get, offset, buffer)
}

func (k *Key) transfer(ctx context.Context, kind rma.Kind, offset int, data []byte) error {
	ep, w, buffer := k.endpoint, k.endpoint.worker, datatype.Bytes(data)
	if ctx.Err() != nil {
		return wrapError(kind.String(), ep, newCanceledError(ctx))
	}
	w.sched.Lock()
	if k.core.TryCopyWords(kind, offset, buffer) || k.core.TryTransfer(kind, offset, buffer) {
		ep.conn.Stats.CountRMA(len(data))
		w.sched.Unlock()
		return nil
	}
	r := w.takeRequest()
	k.core.StartTransfer(&r.core, kind, offset, buffer)
	_, _, err := w.finishBlocking(ctx, r)
	return err
}

func (k *Key) startTransfer(r *Request, kind rma.Kind, offset int, buffer Buffer) {
	ep, w := k.endpoint, k.endpoint.worker
	r.mustBeComplete()
	w.sched.Lock()
	if r.OnComplete == nil && (k.core.TryCopyWords(kind, offset, buffer.core) || k.core.TryTransfer(kind, offset, buffer.core)) {
		length := len(buffer.core.Data())
		ep.conn.Stats.CountRMA(length)
		r.succeed(0, length, ep)
		w.sched.Unlock()
		return
	}
	k.core.StartTransfer(w.bind(r), kind, offset, buffer.core)
	w.endStart()
}

// Atomic is one atomic operation on an aligned word of 4 or 8 bytes, in the machine's byte order.
type Atomic = uct.Atomic

// The operations of an [Atomic].
const (
	Add         = uct.Add
	And         = uct.And
	Or          = uct.Or
	Xor         = uct.Xor
	Swap        = uct.Swap
	CompareSwap = uct.CompareSwap
)

// Apply is a non-fetching atomic: it applies op to the word at offset without waiting for the peer. Like a put, it has taken effect after a flush.
func (k *Key) Apply(ctx context.Context, offset int, op Atomic) error {
	_, err := k.applyAtomic(ctx, rma.AtomicPost, offset, op)
	return err
}

// Fetch is a fetching atomic: it applies op to the word at offset, and returns the word's previous value.
func (k *Key) Fetch(ctx context.Context, offset int, op Atomic) (uint64, error) {
	return k.applyAtomic(ctx, rma.AtomicFetch, offset, op)
}

// StartApply is the non-blocking form of [Key.Apply].
func (k *Key) StartApply(r *Request, offset int, op Atomic) {
	k.startAtomic(r, rma.AtomicPost, offset, op)
}

// StartFetch starts a fetching atomic, as the non-blocking form of [Key.Fetch]. The value is in [Request.Fetched].
func (k *Key) StartFetch(r *Request, offset int, op Atomic) {
	k.startAtomic(r, rma.AtomicFetch, offset, op)
}

// Fetched returns the previous value that a completed [Key.StartFetch] found.
func (r *Request) Fetched() uint64 { return r.core.Fetched }

func (k *Key) applyAtomic(ctx context.Context, kind rma.Kind, offset int, op Atomic) (uint64, error) {
	ep, w := k.endpoint, k.endpoint.worker
	if ctx.Err() != nil {
		return 0, wrapError(kind.String(), ep, newCanceledError(ctx))
	}
	w.sched.Lock()
	if previous, done := k.core.TryAtomic(kind, offset, op); done {
		ep.conn.Stats.CountRMA(op.Width)
		w.sched.Unlock()
		return previous, nil
	}
	r := w.takeRequest()
	k.core.StartAtomic(&r.core, kind, offset, op)
	_, previous, err := w.finishBlocking(ctx, r)
	return previous, err
}

func (k *Key) startAtomic(r *Request, kind rma.Kind, offset int, op Atomic) {
	ep, w := k.endpoint, k.endpoint.worker
	r.mustBeComplete()
	w.sched.Lock()
	if r.OnComplete == nil {
		if previous, done := k.core.TryAtomic(kind, offset, op); done {
			ep.conn.Stats.CountRMA(op.Width)
			r.core.Fetched = previous
			r.succeed(0, op.Width, ep)
			w.sched.Unlock()
			return
		}
	}
	k.core.StartAtomic(w.bind(r), kind, offset, op)
	w.endStart()
}

// A Piece is one segment of a batch: all of Local, to or from Key's region at Offset.
// Local is gocx's until the batch completes. Consecutive pieces that are adjacent on both sides move as one.
type Piece struct {
	Local  Buffer
	Key    *Key
	Offset int
}

// A Notice is a completion notification: an active message that follows a batch.
// It is gocx's until the batch completes.
type Notice struct {
	ID     HandlerID
	Header []byte
}

// PutBatch puts every piece, in no order, and returns when all have taken effect.
// If notice is not nil and all went well, the peer's handler then gets it. The
// keys must be this endpoint's. The pieces are checked before any is moved.
// It ends in a flush, and so also fails for an earlier put that the peer refused.
func (ep *Endpoint) PutBatch(ctx context.Context, pieces []Piece, notice *Notice) error {
	_, err := ep.worker.block(ctx, "put", ep, func(r *request.Request) { ep.startBatch(r, rma.Put, pieces, notice) })
	return err
}

// GetBatch is [Endpoint.PutBatch] in the other direction, without a flush. The notice tells the peer that its memory has been read.
func (ep *Endpoint) GetBatch(ctx context.Context, pieces []Piece, notice *Notice) error {
	_, err := ep.worker.block(ctx, "get", ep, func(r *request.Request) { ep.startBatch(r, rma.Get, pieces, notice) })
	return err
}

// StartPutBatch is the non-blocking form of [Endpoint.PutBatch]. The list and
// the notice are gocx's until it completes; Info.Length is the sum of the pieces.
func (ep *Endpoint) StartPutBatch(r *Request, pieces []Piece, notice *Notice) {
	w := ep.worker
	r.mustBeComplete()
	w.sched.Lock()
	ep.startBatch(w.bind(r), rma.Put, pieces, notice)
	w.endStart()
}

// StartGetBatch is the non-blocking form of [Endpoint.GetBatch]; see [Endpoint.StartPutBatch].
func (ep *Endpoint) StartGetBatch(r *Request, pieces []Piece, notice *Notice) {
	w := ep.worker
	r.mustBeComplete()
	w.sched.Lock()
	ep.startBatch(w.bind(r), rma.Get, pieces, notice)
	w.endStart()
}

func (ep *Endpoint) startBatch(r *request.Request, kind rma.Kind, pieces []Piece, notice *Notice) {
	var coreNotice *rma.Notice
	if notice != nil {
		coreNotice = &rma.Notice{ID: uint16(notice.ID), Header: notice.Header}
	}
	ep.rma.StartBatch(r, kind, toCorePieces(pieces), coreNotice)
}
