package ucp

import (
	"context"

	"github.com/gocx-project/gocx/ucp/internal/am"
	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/wire"
)

// A HandlerID names the handler of an active message at its receiver.
type HandlerID uint16

// Limits of an active message.
const (
	// MaxHeader is the longest header.
	MaxHeader = wire.MaxUserHeader
	// MaxInlineData is the longest data that arrives with the message. Longer
	// data stays at the sender until the receiver fetches it.
	MaxInlineData = wire.MaxEagerAM
)

// A Message is an active message. A handler borrows it and its slices until it returns.
// One goroutine at a time may use it.
type Message struct {
	ID     HandlerID
	Header []byte
	// Data is nil if Length is above MaxInlineData.
	Data   []byte
	Length int
	// Endpoint is where the message came from, and where a reply goes.
	Endpoint *Endpoint

	_ am.MessageState
}

// SetHandler sets the function that is given the active messages with this id;
// nil removes it. Messages that come before their handler is set wait for it, up to 4 MiB a peer.
//
// Handlers and callbacks run one at a time, in order of arrival, without the
// worker's lock: inside a wait or Progress, or on a default worker's background
// goroutine. They may start operations, but must not wait for one.
func (w *Worker) SetHandler(id HandlerID, handler func(*Message)) {
	var coreHandler func(*am.Message)
	if handler != nil {
		coreHandler = func(m *am.Message) { handler(toMessage(m)) }
	}
	w.sched.Lock()
	defer w.sched.Unlock()
	w.am.SetHandler(uint16(id), coreHandler)
}

// SendMessage sends an active message, and returns when header and data may be
// reused. An endpoint's active messages are handled in the order sent. They never
// wait for tagged ones, and are not ordered against them.
func (ep *Endpoint) SendMessage(ctx context.Context, id HandlerID, header, data []byte) error {
	if ctx.Err() != nil {
		return wrapError("send", ep, newCanceledError(ctx))
	}
	w := ep.worker
	w.sched.Lock()
	if ep.am.TrySendFast(uint16(id), header, data) {
		w.sched.Unlock()
		return nil
	}
	r := w.takeRequest()
	ep.am.StartSend(&r.core, uint16(id), header, datatype.Bytes(data))
	_, _, err := w.finishBlocking(ctx, r)
	return err
}

// StartSendMessage is the non-blocking form of [Endpoint.SendMessage]. It copies the header before it returns.
func (ep *Endpoint) StartSendMessage(r *Request, id HandlerID, header []byte, buffer Buffer) {
	w, data := ep.worker, buffer.core.Data()
	r.mustBeComplete()
	w.sched.Lock()
	if r.OnComplete == nil && buffer.core.IsPlain() && ep.am.TrySendFast(uint16(id), header, data) {
		r.succeed(0, len(data), ep)
		w.sched.Unlock()
		return
	}
	ep.am.StartSend(w.bind(r), uint16(id), header, buffer.core)
	w.endStart()
}

// StartFetch receives the message's data, of any length, into buffer, as ucp_am_recv_data_nbx
// does. It may be called once. The sender of long data waits until it is
// fetched, or until the handler returns without fetching or keeping it.
func (m *Message) StartFetch(r *Request, buffer Buffer) {
	if m.Endpoint == nil {
		panic("gocx: a Message was used after its handler had returned; see Message.Keep")
	}
	w := m.Endpoint.worker
	r.mustBeComplete()
	w.sched.Lock()
	w.am.StartFetch(w.bind(r), m.toCore(), buffer.core)
	w.endStart()
}

// Keep retains the message beyond its handler: it returns a copy, which is now the
// one to fetch from. If its Data is nil, it must be fetched or discarded.
func (m *Message) Keep() *Message { return toMessage(m.toCore().Keep()) }

// Discard completes the sender's send without fetching the data.
func (m *Message) Discard() { m.toCore().Discard() }
