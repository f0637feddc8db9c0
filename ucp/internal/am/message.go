package am

import (
	"fmt"
	"slices"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/transfer"
	"github.com/gocx-project/gocx/ucs/status"
)

// A Message is what a handler is given. It has the layout of ucp.Message.
type Message struct {
	ID     uint16
	Header []byte
	Data   []byte
	Length int
	Conn   *lane.Conn // nil once the handler has returned
	State  MessageState
}

// MessageState is the part of a Message that the application does not see.
type MessageState struct {
	rendezvous *transfer.Recv // of data that is still at the sender
	storage    *transfer.Recv // of Header and Data, unless they are in the callback queue
	consumed   bool           // fetched, kept or discarded
}

var errConsumed = fmt.Errorf("%w: the message was already fetched, kept or discarded", status.ErrInvalid)

// StartFetch receives the message's data into buffer.
func (e *Engine) StartFetch(r *request.Request, m *Message, buffer datatype.Buffer) {
	requests, err := e.transfers.Requests, errConsumed
	if !m.State.consumed {
		err = e.transfers.Staging.Attach(r, buffer)
	}
	if err != nil {
		requests.Reject(r, "receive", m.Conn, err)
	} else if rendezvous := m.consume(); rendezvous != nil {
		rendezvous.Deliver(r, nil)
	} else {
		requests.CompleteReceive(r, request.Info{Length: m.Length, Conn: m.Conn}, r.Buffer.Unpack(0, m.Data))
	}
}

func (m *Message) consume() (rendezvous *transfer.Recv) {
	rendezvous = m.State.rendezvous
	m.State.rendezvous, m.State.consumed = nil, true
	return rendezvous
}

// Keep returns a copy that outlives the handler, and takes the message's place. It needs no lock.
func (m *Message) Keep() *Message {
	kept := *m
	kept.Header, kept.Data = slices.Clone(m.Header), slices.Clone(m.Data)
	kept.State.storage = nil
	m.consume()
	return &kept
}

// Discard lets the sender go without fetching the data. It takes the lock itself, if it needs it.
func (m *Message) Discard() {
	if rendezvous := m.consume(); rendezvous != nil {
		scheduler := m.Conn.Engine().Sched
		scheduler.Lock()
		defer scheduler.Unlock()
		rendezvous.Discard()
	}
}
