package ucp

import (
	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/memory"
)

// A messageReceiver is an endpoint as its message lane sees it. It passes each record to the package that owns its kind.
type messageReceiver Endpoint

// Receive finishes the ordinary message itself: eager, expected and in order.
// It ends a batch when no receive is left for this peer, so that messages wait in the lane and not in a copy.
func (m *messageReceiver) Receive(kind uint8, header uint64, payload []byte) (more bool) {
	ep := (*Endpoint)(m)
	if kind != wire.Eager {
		return ep.receiveOther(kind, header, payload)
	}
	w := ep.worker
	r := w.tag.PeekPosted(header, ep.conn.ID)
	if r == nil || !ep.conn.IsOpen() {
		return ep.dispatchRecord(kind, header, payload)
	}
	data := r.Buffer.Data()
	if len(payload) > len(data) || r.NeedsNotification() {
		return ep.receiveExpected(r, header, payload)
	}
	if r.Buffer.IsPlain() {
		if !memory.InHeapRange(data[:len(payload)]) {
			return ep.receiveExpected(r, header, payload)
		}
	} else if !w.requests.TryUnrefFast(r) {
		return ep.receiveExpected(r, header, payload)
	}
	w.tag.PopPosted(r)
	r.SetSuccess(request.Info{Tag: header, Length: len(payload), Conn: &ep.conn})
	ep.tag.ConsumeEager(len(payload))
	if !datatype.IsWords(len(payload)) || ep.tag.IsCreditDue() {
		return ep.copyAndComplete(r, payload)
	}
	// With no call on this path, nothing has to leave its register.
	memory.CopyWords(data, payload)
	r.CompleteFast()
	return ep.expectsMore()
}

func (ep *Endpoint) copyAndComplete(r *request.Request, payload []byte) (more bool) {
	copy(r.Buffer.Data(), payload)
	r.CompleteFast()
	if ep.tag.IsCreditDue() {
		ep.tag.ReturnCredit()
	}
	return ep.expectsMore()
}

func (ep *Endpoint) expectsMore() bool {
	return ep.worker.tag.HasPosted() && (!ep.tag.YieldsBatches() || !ep.worker.sched.Loop().HasMultipleActive())
}

// receiveExpected gives an eager message to the oldest receive, whatever its buffer and whoever waits.
func (ep *Endpoint) receiveExpected(r *request.Request, tag uint64, data []byte) (more bool) {
	ep.worker.requests.EndPlacement()
	ep.worker.tag.PopPosted(r)
	ep.tag.DeliverEager(r, tag, data)
	return ep.expectsMore()
}

// receiveOther spares an active message the bookkeeping of receives.
func (ep *Endpoint) receiveOther(kind uint8, header uint64, payload []byte) (more bool) {
	if kind != wire.EagerAM || !ep.conn.IsOpen() {
		return ep.dispatchRecord(kind, header, payload)
	}
	if err := ep.am.OnEager(header, payload); err != nil {
		ep.conn.End(err)
		return false
	}
	return !ep.worker.sched.IsBatchFull()
}

func (ep *Endpoint) dispatchRecord(kind uint8, header uint64, payload []byte) (more bool) {
	if ep.conn.HasEnded() {
		return false
	}
	w, byteStream := ep.worker, &ep.stream.core
	w.requests.EndPlacement()
	// A batch that began with something to receive into ends when that is used up.
	wasExpected, unexpectedCount, yields := w.tag.HasPosted(), ep.tag.UnexpectedCount(), false
	var err error
	switch kind {
	case wire.Eager:
		yields, err = ep.tag.OnEager(header, payload)
	case wire.EagerAM:
		err = ep.am.OnEager(header, payload)
	case wire.EagerFirst:
		err = ep.transfers.OnEagerFirst(header, payload)
	case wire.RTS:
		err = ep.transfers.OnRTS(header, payload)
	case wire.Data:
		wasExpected = true
		err = ep.transfers.OnData(header, payload)
	case wire.RailData:
		err = ep.transfers.OnRailData(header, payload)
	case wire.Stream:
		if header == 0 && byteStream.TryReceiveFast(payload) {
			return byteStream.HasReads()
		}
		wasExpected = byteStream.HasReads()
		err = byteStream.OnData(header, payload)
	case wire.Put:
		err = ep.rma.OnPut(header, payload)
	case wire.Atomic:
		err = ep.rma.OnAtomic(header, payload)
	case wire.Reply:
		err = ep.rma.OnReply(header, payload)
	default:
		err = ep.dispatchControl(kind, header, payload)
	}
	if err != nil {
		ep.conn.End(err)
		return false
	}
	if wasExpected && (yields || ep.tag.UnexpectedCount() > unexpectedCount) {
		return false
	}
	return !w.sched.IsBatchFull() && (!wasExpected || w.tag.HasPosted() || ep.conn.ActiveReceives() > 0 || byteStream.HasReads())
}

func (ep *Endpoint) dispatchControl(kind uint8, header uint64, payload []byte) error {
	numbers, err := wire.ParseControl(payload)
	if err != nil {
		return err
	}
	switch kind {
	case wire.RTR:
		return ep.transfers.OnRTR(header, numbers.First)
	case wire.ATS:
		return ep.transfers.OnATS(header, numbers.First)
	case wire.Cancel:
		if !ep.transfers.OnCancel(header, numbers.First) {
			ep.tag.OnCancel(header)
		}
		return nil
	case wire.RailRTR:
		return ep.transfers.OnRailRTR(header, numbers)
	case wire.RailDown:
		return ep.transfers.OnRailDown(header)
	case wire.Credit:
		return ep.tag.OnCredit(header, numbers.First)
	case wire.StreamCredit:
		return ep.stream.core.OnCredit(header)
	case wire.Get:
		return ep.rma.OnGet(header, numbers.First, numbers.Second)
	case wire.Flush:
		return ep.rma.OnFlush()
	case wire.FIN:
		return ErrPeerClosed
	}
	return wire.NewProtocolError("unknown record: kind=%d", uint64(kind))
}

// Place lets a transport read data straight into its receive's buffer.
func (m *messageReceiver) Place(kind uint8, header uint64, _ int) []byte {
	switch {
	case m.conn.HasEnded():
	case kind == wire.Data:
		return m.transfers.PlaceData(header)
	case kind == wire.RailData:
		return m.transfers.PlaceRailData(header)
	case kind == wire.Stream:
		return m.stream.core.Place()
	}
	return nil
}

func (m *messageReceiver) Fail(err error) { m.conn.FailMessageLane(err) }
