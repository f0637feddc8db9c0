package am

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/sched"
	"github.com/gocx-project/gocx/ucp/internal/transfer"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/status"
)

const (
	// MessageOverhead is what a queued message counts for besides its bytes.
	MessageOverhead = 128
	// MaxUnhandledBytes is how much of one peer's messages may wait for a handler to be set, so that one cannot use up what another needs.
	MaxUnhandledBytes = 4 << 20
)

// SetHandler sets the handler with that ID; nil removes it.
func (e *Engine) SetHandler(id uint16, handler func(*Message)) {
	if int(id) >= len(e.handlers) {
		e.handlers = append(e.handlers, make([]func(*Message), int(id)+1-len(e.handlers))...)
	}
	e.handlers[id] = handler
	if handler != nil {
		e.RetryUnhandled()
	}
}

func (e *Engine) getHandler(id uint16) func(*Message) {
	if int(id) < len(e.handlers) {
		return e.handlers[id]
	}
	return nil
}

// OnEager takes an EagerAM record, and queues it for its handler.
func (p *Peer) OnEager(header uint64, payload []byte) error {
	if _, _, err := wire.ParseAMHeader(header, len(payload)); err != nil {
		return err
	}
	scheduler := p.engine.sched
	data := scheduler.AllocateData(len(payload))
	datatype.CopyShort(data, payload)
	callback := scheduler.QueueCallback(len(payload) + MessageOverhead)
	callback.Runner, callback.Header, callback.Data = (*eagerRunner)(p), header, data
	return nil
}

// An eagerRunner runs the handler of a peer's EagerAM record, whose header and payload are in the callback.
type eagerRunner Peer

func (r *eagerRunner) Run(callback *sched.Callback) {
	p := (*Peer)(r)
	id, headerLength := wire.UnpackAMHeader(callback.Header)
	switch handler := p.engine.getHandler(id); {
	case p.conn.IsClosedLocally():
	case handler == nil:
		callback.Data = slices.Clone(callback.Data)
		p.keepUnhandled(callback, id)
	default:
		m := &p.engine.message
		m.ID, m.Header, m.Data = id, callback.Data[:headerLength:headerLength], callback.Data[headerLength:]
		m.Length = len(m.Data)
		p.callHandler(handler)
	}
}

// Accept implements transfer.Receiver. The handler of a rendezvous gets its header, and may then fetch the data.
func (p *Peer) Accept(message *transfer.Recv, _ []byte) error {
	message.Hold(p)
	if message.IsRendezvous() {
		p.queueHandler(message, len(message.GetStoredHeader()))
	}
	return nil
}

// OnAssembled implements transfer.Holder.
func (p *Peer) OnAssembled(message *transfer.Recv) {
	p.queueHandler(message, len(message.GetStoredHeader())+message.Len())
}

// OnFree implements transfer.Holder.
func (*Peer) OnFree(*transfer.Recv) {}

func (p *Peer) queueHandler(message *transfer.Recv, storedBytes int) {
	message.Claim() // the callback refers to it from now on
	p.engine.sched.QueueCallback(storedBytes + MessageOverhead).Runner = (*descriptorRunner)(message)
}

// A descriptorRunner runs the handler of a message that has a receive descriptor.
type descriptorRunner transfer.Recv

func (r *descriptorRunner) Run(callback *sched.Callback) {
	message := (*transfer.Recv)(r)
	p, id := message.Holder().(*Peer), uint16(message.Label())
	e := p.engine
	handler := e.getHandler(id)
	if p.conn.IsClosedLocally() || errors.Is(message.Err(), status.ErrWithdrawn) {
		message.Discard()
		return
	}
	if handler == nil {
		p.keepUnhandled(callback, id)
		return
	}
	m := &e.message
	m.ID, m.Length = id, message.Len()
	if message.IsRendezvous() {
		e.headerCopy = append(e.headerCopy[:0], message.GetStoredHeader()...)
		m.Header, m.Data = e.headerCopy, nil
		m.State.rendezvous = message
	} else {
		m.Header, m.Data = message.GetStoredHeader(), message.GetStoredData()
		m.State.storage = message
	}
	p.callHandler(handler)
}

func (p *Peer) callHandler(handler func(*Message)) {
	e := p.engine
	e.message.Conn = p.conn
	e.message.State.consumed = false
	p.conn.Stats.CountReceive(e.message.Length)
	e.sched.Unlock()
	handler(&e.message)
	e.sched.Lock()
	e.EndHandler()
}

// EndHandler releases the message of a handler that has returned or panicked, if there is one.
func (e *Engine) EndHandler() {
	state := &e.message.State
	e.message.Conn = nil
	state.consumed = true
	if state.rendezvous != nil {
		state.rendezvous.Discard()
		state.rendezvous = nil
	}
	if state.storage != nil {
		state.storage.Free()
		state.storage = nil
	}
}

// keepUnhandled keeps even the message that exceeds the limit, so that a handler never finds a gap.
func (p *Peer) keepUnhandled(callback *sched.Callback, id uint16) {
	e := p.engine
	if e.unhandledBytes == nil {
		e.unhandledBytes = map[*Peer]int{}
	}
	e.unhandled = append(e.unhandled, *callback)
	e.unhandledBytes[p] += callback.Weight
	if e.unhandledBytes[p] > MaxUnhandledBytes {
		p.conn.End(fmt.Errorf("%w: over %d bytes of active messages wait for a handler, such as for id %d", status.ErrLimit, MaxUnhandledBytes, id))
	}
}

// RetryUnhandled queues the unhandled messages again, in front of all others, which are younger.
func (e *Engine) RetryUnhandled() {
	if len(e.unhandled) > 0 {
		e.sched.RequeueCallbacks(e.unhandled)
		e.unhandled, e.unhandledBytes = nil, nil
	}
}

// UnhandledCount returns the number of messages whose handler is not set.
func (e *Engine) UnhandledCount() int { return len(e.unhandled) }
