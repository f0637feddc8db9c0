package tag

import (
	"cmp"
	"fmt"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/match"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/transfer"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
)

// This file is a receive looking for its message; message.go is a message looking for its receive.

// A Filter says which messages a receive or a probe accepts.
type Filter struct {
	Tag, Ignore uint64
	From        *Peer // nil for any
}

func (f Filter) getSource() uint64 {
	if f.From == nil {
		return 0
	}
	return f.From.conn.ID
}

// Conn returns the connection of From, or nil.
func (f Filter) Conn() *lane.Conn {
	if f.From == nil {
		return nil
	}
	return f.From.conn
}

// CanPostFast reports whether a receive into that buffer has nothing to match or check first.
func (e *Engine) CanPostFast(buffer datatype.Buffer) bool {
	return e.unexpected.Empty() && !e.closing && buffer.IsPlain() && uint(len(buffer.Data())) <= wire.MaxLength
}

// PushPosted queues a receive after request.Request.Post.
func (e *Engine) PushPosted(r *request.Request) { e.posted.Push(&r.Match) }

// StartRecv matches a receive with the oldest unexpected message that it accepts, or else posts it.
func (e *Engine) StartRecv(r *request.Request, filter Filter, buffer datatype.Buffer) {
	if !e.CanPostFast(buffer) || filter.From != nil && !filter.From.conn.IsOpen() {
		e.matchOrPost(r, filter, buffer)
		return
	}
	// This is post, which is too long to be inlined.
	r.Post(filter.Tag, filter.Ignore, filter.getSource(), buffer)
	e.PushPosted(r)
	if filter.From != nil {
		filter.From.indexPosted(r)
	}
}

func (p *Peer) indexPosted(r *request.Request) {
	r.SetSource(p.conn)
	p.posted.Push(&r.ConnLink)
}

func (e *Engine) post(r *request.Request, filter Filter, buffer datatype.Buffer) {
	r.Post(filter.Tag, filter.Ignore, filter.getSource(), buffer)
	e.PushPosted(r)
	if filter.From != nil {
		filter.From.indexPosted(r)
	}
}

func (e *Engine) matchOrPost(r *request.Request, filter Filter, buffer datatype.Buffer) {
	message, err := e.FindUnexpected(filter)
	if message != nil && tryDeliverFast(message, r, buffer) {
		return
	}
	if message == nil && err == nil && e.transfers.Requests.TryRefFast(buffer) {
		e.post(r, filter, buffer)
		return
	}
	switch err = cmp.Or(e.transfers.Staging.Attach(r, buffer), err); {
	case err != nil:
		e.transfers.Requests.Reject(r, "receive", filter.Conn(), err)
	case message != nil:
		p := getHolder(message)
		p.removeUnexpected(message)
		p.deliver(message, r)
	default:
		e.post(r, filter, r.Buffer)
	}
}

// tryDeliverFast completes a receive into plain memory with a message that is stored whole, and reports whether it could.
func tryDeliverFast(message *transfer.Recv, r *request.Request, buffer datatype.Buffer) bool {
	data := buffer.Data()
	if !message.IsStoredWhole() || message.Len() > len(data) || r.NeedsNotification() || !buffer.IsPlain() || !memory.InHeapRange(data) {
		return false
	}
	copy(data, message.GetStoredData())
	r.SetSuccess(message.Info())
	message.Free()
	return true
}

// CancelPosted fails a receive that nothing has matched.
func (e *Engine) CancelPosted(r *request.Request, cause error) {
	e.posted.Remove(&r.Match)
	r.ConnLink.Remove()
	e.transfers.Requests.Reject(r, "receive", r.Source(), cause)
}

var errOtherWorker = fmt.Errorf("%w: the endpoint belongs to another worker", status.ErrInvalid)

// FindUnexpected returns the oldest unexpected message that the filter accepts, or else why none can arrive.
func (e *Engine) FindUnexpected(filter Filter) (*transfer.Recv, error) {
	if filter.From != nil && filter.From.engine != e {
		return nil, errOtherWorker
	}
	if !e.unexpected.Empty() {
		pattern := match.Pattern{Tag: filter.Tag, Ignore: filter.Ignore, Source: filter.getSource()}
		if message := e.unexpected.Find(&pattern); message != nil {
			return message.Value, nil
		}
	}
	switch {
	case e.closing:
		return nil, request.ErrWorkerClosed
	case filter.From != nil:
		return nil, filter.From.conn.CheckUsable()
	}
	return nil, nil
}
