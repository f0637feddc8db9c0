package ucp

import (
	"context"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/tag"
	"github.com/gocx-project/gocx/ucp/internal/wire"
)

// A Tag labels a message, for a receive to choose it by.
type Tag uint64

// A Match says which messages a receive accepts: those whose tag equals Tag in
// every bit that Ignore does not have. So Match{Tag: 7} accepts tag 7 alone.
type Match struct{ Tag, Ignore Tag }

// AnyTag accepts every message.
var AnyTag = Match{Ignore: ^Tag(0)}

func (m Match) toFilter(from *Endpoint) tag.Filter {
	filter := tag.Filter{Tag: uint64(m.Tag), Ignore: uint64(m.Ignore)}
	if from != nil {
		filter.From = &from.tag
	}
	return filter
}

// Send sends data and returns when it may be reused. A short message is sent
// at once; a long one waits for its receive. Messages from one endpoint match in
// the order sent, and a completed send arrives with no further call.
func (ep *Endpoint) Send(ctx context.Context, tag Tag, data []byte) error {
	if ctx.Err() != nil {
		return wrapError("send", ep, newCanceledError(ctx))
	}
	w := ep.worker
	w.sched.Lock()
	if ep.tag.CanSendFast(len(data)) && ep.conn.Messages.Send(wire.Eager, uint64(tag), data) == nil {
		ep.tag.OnSentFast(len(data))
		w.sched.Unlock()
		return nil
	}
	r := w.takeRequest()
	ep.tag.StartSend(&r.core, uint64(tag), datatype.Bytes(data))
	_, _, err := w.finishBlocking(ctx, r)
	return err
}

// StartSend is the non-blocking form of [Endpoint.Send].
func (ep *Endpoint) StartSend(r *Request, tag Tag, buffer Buffer) {
	w, data := ep.worker, buffer.core.Data()
	r.mustBeComplete()
	w.sched.Lock()
	if r.OnComplete == nil && buffer.core.IsPlain() && ep.tag.CanSendFast(len(data)) && ep.conn.Messages.Send(wire.Eager, uint64(tag), data) == nil {
		ep.tag.OnSentFast(len(data))
		r.succeed(tag, len(data), ep)
		w.sched.Unlock()
		return
	}
	ep.tag.StartSend(w.bind(r), uint64(tag), buffer.core)
	w.endStart()
}

// SendSync is [Endpoint.Send] that returns only once a receive has matched the message.
func (ep *Endpoint) SendSync(ctx context.Context, tag Tag, data []byte) error {
	_, err := ep.worker.block(ctx, "send", ep, func(r *request.Request) { ep.tag.StartSendSync(r, uint64(tag), datatype.Bytes(data)) })
	return err
}

// StartSendSync is the non-blocking form of [Endpoint.SendSync].
func (ep *Endpoint) StartSendSync(r *Request, tag Tag, buffer Buffer) {
	w := ep.worker
	r.mustBeComplete()
	w.sched.Lock()
	ep.tag.StartSendSync(w.bind(r), uint64(tag), buffer.core)
	w.endStart()
}

// Recv receives the oldest message, from any peer, that m accepts. One longer
// than data fills it, and gives [ErrTruncated] with a valid Info.
func (w *Worker) Recv(ctx context.Context, m Match, data []byte) (Info, error) {
	return w.recv(ctx, nil, m, data)
}

// Recv is [Worker.Recv] for this peer's messages alone. Once those that have
// arrived are received, it fails if the endpoint has.
func (ep *Endpoint) Recv(ctx context.Context, m Match, data []byte) (Info, error) {
	return ep.worker.recv(ctx, ep, m, data)
}

func (w *Worker) recv(ctx context.Context, from *Endpoint, m Match, data []byte) (Info, error) {
	if ctx.Err() != nil {
		return Info{}, wrapError("receive", from, newCanceledError(ctx))
	}
	w.sched.Lock()
	r := w.takeRequest()
	w.tag.StartRecv(&r.core, m.toFilter(from), datatype.Bytes(data))
	info, _, err := w.finishBlocking(ctx, r)
	return info, err
}

// StartRecv is the non-blocking form of [Worker.Recv]. Receives match in the order started.
func (w *Worker) StartRecv(r *Request, m Match, buffer Buffer) {
	// The fast path makes no call, so nothing has to leave its register.
	if w.sched.IsShared() || !r.Done() || r.OnComplete != nil || r.worker != w || !w.tag.CanPostFast(buffer.core) {
		w.startRecv(r, nil, m, buffer)
		return
	}
	r.core.Post(uint64(m.Tag), uint64(m.Ignore), 0, buffer.core)
	w.tag.PushPosted(&r.core)
}

// StartRecv is the non-blocking form of [Endpoint.Recv].
func (ep *Endpoint) StartRecv(r *Request, m Match, buffer Buffer) {
	ep.worker.startRecv(r, ep, m, buffer)
}

func (w *Worker) startRecv(r *Request, from *Endpoint, m Match, buffer Buffer) {
	r.mustBeComplete()
	w.sched.Lock()
	w.tag.StartRecv(w.bind(r), m.toFilter(from), buffer.core)
	if w.sched.IsClosed() {
		w.endStart()
	} else {
		w.sched.Unlock() // which, unlike endStart, is inlined
	}
}
