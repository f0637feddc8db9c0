package rma

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/transfer"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// A subRequest is something that the worker itself waits for, on behalf of an owner:
// an operation of a lane, a Reply, or a send or receive with a request of its own.
type subRequest struct {
	request   request.Request
	ownerLink pool.Link[*subRequest]
	replyLink pool.Link[*subRequest]
	subRequestState
}

// subRequestState is what is reset for each use.
type subRequestState struct {
	peer  *Peer
	owner subRequestOwner // nil once abandoned
	kind  Kind            // what the Reply is to, or the lane's get or flush

	localHandle   region.Handle
	pendingOnLane bool // a lane will call Complete
	hasNoBuffer   bool // and touches nothing of the application's meanwhile
	inWindow      bool // counts in Peer.windowUsed
	retry         getRetry

	isReclaimable, isVectorPut bool
	pieceIndex                 int // the first piece of either of those
}

// A getRetry describes a lane's get, in case it has to be requested by a message after all.
type getRetry struct {
	lane   *lane.Lane
	token  uint64
	offset int
	local  datatype.Buffer
}

type subRequestOwner interface {
	onSubRequestComplete(err error)
}

// newSubRequest adds the sub-request to siblings, unless that is nil.
func (p *Peer) newSubRequest(owner subRequestOwner, siblings *pool.Queue[*subRequest]) *subRequest {
	sub := pool.New(&p.engine.subRequests)
	sub.peer, sub.owner = p, owner
	sub.ownerLink.Value, sub.replyLink.Value = sub, sub
	sub.request.SetParent(sub)
	if siblings != nil {
		siblings.Push(&sub.ownerLink)
	}
	return sub
}

func (o *operation) newSubRequest() *subRequest { return o.peer.newSubRequest(o, &o.subRequests) }

// Conn implements request.Parent.
func (s *subRequest) Conn() *lane.Conn { return s.peer.conn }

func (s *subRequest) joinWindow() {
	s.inWindow = true
	s.peer.windowUsed++
}

// trackPending takes the result of a lane's operation. It frees the sub-request unless that is pending, and returns any failure.
func (s *subRequest) trackPending(err error) error {
	if err == uct.ErrPending { //nolint:errorlint // never wrapped
		s.pendingOnLane = true
		return nil
	}
	s.free()
	return err
}

// Gets that a lane gives back may exceed the window, within what the target tolerates.
const retryWindow = wire.RMAWindow * 3 / 2

// Complete implements uct.Completion.
func (s *subRequest) Complete(err error) {
	switch p := s.peer; {
	case err == nil:
	case p.conn.HasEnded():
		err = p.conn.Err()
	case s.kind == flush:
		p.OnLaneFlushFailed(err)
	case s.kind == Get && errors.Is(err, status.ErrUnsupported) && p.windowUsed < retryWindow:
		s.retry.lane.DisableRMA(err)
		s.pendingOnLane = false
		s.localHandle.Release()
		s.awaitReply(s.retry.local, Get)
		p.conn.QueueControl(newGetRecord(s.retry.token, s.retry.offset, s.retry.local.Len()))
		return
	}
	s.OnSubRequestComplete(err)
}

// OnSubRequestComplete implements request.Parent.
func (s *subRequest) OnSubRequestComplete(err error) {
	p, owner, wasInWindow := s.peer, s.owner, s.inWindow
	switch o, isOperation := owner.(*operation); {
	case isOperation && s.kind == flush && err != nil:
		o.flushErr, err = err, nil
	case isOperation && s.isVectorPut:
		err = o.onVectorPutComplete(s.pieceIndex, err)
	}
	s.free()
	if wasInWindow && !p.queued.Empty() {
		p.scheduleIssue()
	}
	if owner != nil {
		owner.onSubRequestComplete(err)
	}
}

func (s *subRequest) free() {
	e := s.peer.engine
	if s.inWindow {
		s.peer.windowUsed--
	}
	s.ownerLink.Remove()
	s.replyLink.Remove()
	s.localHandle.Release()
	e.requests.Detach(&s.request)
	s.subRequestState = subRequestState{}
	e.subRequests.Put(s)
}

// awaitReply waits for the Reply to the record just sent. The owner references the buffer.
func (s *subRequest) awaitReply(buffer datatype.Buffer, kind Kind) {
	p := s.peer
	s.kind = kind
	p.engine.transfers.Staging.Borrow(&s.request, buffer)
	s.joinWindow()
	p.awaitingReply.Push(&s.replyLink)
}

var errEarlierRefused = fmt.Errorf("%w: the peer refused an earlier put or atomic: its key is wrong or revoked, or its memory unmapped or misaligned", status.ErrAccess)

func newUnexpectedReplyError(length int) error {
	return wire.NewProtocolError("unexpected reply: length=%d", uint64(length))
}

func newReplyLengthError(length int) error {
	return wire.NewProtocolError("reply of the wrong length: length=%d", uint64(length))
}

// OnReply takes a Reply record.
func (p *Peer) OnReply(result uint64, data []byte) error {
	if p.awaitingReply.Empty() {
		return newUnexpectedReplyError(len(data))
	}
	s := p.awaitingReply.First()
	o, _ := s.owner.(*operation)
	switch {
	case result != wire.StatusOK && s.kind == flush:
		s.OnSubRequestComplete(errEarlierRefused)
	case result != wire.StatusOK:
		s.OnSubRequestComplete(transfer.ErrRefused)
	case o == nil:
		s.OnSubRequestComplete(nil)
	case s.kind == AtomicFetch && len(data) == 8:
		o.request.Fetched = binary.LittleEndian.Uint64(data)
		s.OnSubRequestComplete(nil)
	case s.kind != AtomicFetch && len(data) == s.request.Buffer.Len():
		s.replyLink.Remove()
		p.engine.requests.Complete(&s.request, request.Info{}, s.request.Buffer.Unpack(0, data))
	default:
		return newReplyLengthError(len(data))
	}
	return nil
}

// A canceled get gives its buffer back at once, so its reply must not be read by a get. Snapshots list it as its operation.
var replyRecvPolicy = transfer.RecvPolicy{CancelErr: transfer.ErrRefused}

// A replyReceiver gives a reply that is no single record to the get that has waited longest.
type replyReceiver Peer

func (r *replyReceiver) Accept(message *transfer.Recv, _ []byte) error {
	if r.awaitingReply.Empty() {
		return newUnexpectedReplyError(message.Len())
	}
	s := r.awaitingReply.First()
	if s.kind != Get || s.owner != nil && message.Len() != s.request.Buffer.Len() {
		return newReplyLengthError(message.Len())
	}
	s.replyLink.Remove()
	message.Deliver(&s.request, nil)
	return nil
}

// isCommitted reports whether the buffer cannot be taken back without ending the endpoint.
func (s *subRequest) isCommitted() bool {
	if send, isSend := s.request.Operation().(*transfer.Send); isSend {
		return send.IsCommitted()
	}
	return s.pendingOnLane && !s.hasNoBuffer
}

// abandon takes the buffer back from a sub-request that is not committed. What is on its way is dropped when it arrives.
func (s *subRequest) abandon(cause error) {
	s.ownerLink.Remove()
	s.owner = nil
	switch operation := s.request.Operation().(type) {
	case nil:
		s.peer.engine.requests.Detach(&s.request)
	case *transfer.Recv:
		operation.DiscardPayload(cause)
	case *transfer.Send:
		if operation.HasSentRTS() { // the target may still be reading it in, until the Cancel arrives
			s.peer.markUnflushedRecord()
		}
		operation.Cancel(cause)
	default:
		operation.Cancel(cause)
	}
}
