package transfer

import (
	"cmp"
	"fmt"
	"time"

	"github.com/gocx-project/gocx/ucp/internal/match"
	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/status"
)

// A RecvPolicy is how a class receives its messages. It never changes.
type RecvPolicy struct {
	// KeepsHeader has the descriptor store the class header, and with it the data of an eager message.
	KeepsHeader bool
	// AllowsGet lets the receiver use a key in the RTS. The receive cannot then give its buffer up early.
	AllowsGet bool
	// IsVector says that the class header is a list of segments; see proto.RendezvousVector.
	IsVector bool
	// ConfirmsDelivery has every rendezvous end with an ATS, once the data is in place, that says whether it is.
	ConfirmsDelivery bool
	// KeepsIncomplete keeps a held message whose endpoint fails, so that a receive gets its error and not a later message.
	KeepsIncomplete bool
	// CancelErr, if set, is the error of a message that its sender cancels.
	CancelErr error

	// IsTagged says that the label is the message's tag.
	IsTagged bool
	// SnapshotOp names the operation in snapshots, which leave it out if that is empty.
	SnapshotOp string
}

// A Receiver routes the messages of one class.
type Receiver interface {
	// Accept calls Deliver or Hold for a message that EagerFirst or RTS has started, or returns
	// the error that ends the endpoint. The class header may lie in memory that the peer still writes.
	Accept(r *Recv, classHeader []byte) error
}

// A Holder keeps messages that have no receive yet.
type Holder interface {
	// OnAssembled says that all data of an eager message is stored, and that it still has no receive.
	OnAssembled(r *Recv)
	// OnFree comes just before the descriptor is reused.
	OnFree(r *Recv)
}

// A Recv is a receive descriptor: a message that could not be received from a single record.
type Recv struct {
	// Match has the label in its Tag. The rest of it, and Link until Deliver, are the holder's.
	Match match.Message[*Recv]
	Link  pool.Link[*Recv]
	// SyncID is not 0 if the sender of an eager message awaits an ATS at the match.
	SyncID uint64

	peer   *Peer
	policy *RecvPolicy
	holder Holder
	id     uint64 // of a rendezvous
	length int
	// claimID is not 0 from Claim until Deliver.
	claimID uint64
	// stored is the class header, up to headerLength, and then the tail of an RTS or the eager data that has arrived before a receive.
	stored       []byte
	headerLength int

	received, expected int // bytes that have arrived, and that will
	request            *request.Request
	err                error // the receive will fail with this
	lost               bool  // the rest will never arrive
	sequential         bool
	inlinePayload      bool
	striped            bool
	timedScheme        proto.Scheme // Auto unless the chooser wants to know the time
	startedAt          time.Duration
	requestedEnd       int // of a striped message
	get                *getState
}

func (p *Peer) newRecv(class wire.Class, label uint64, length int) *Recv {
	r := pool.New(&p.engine.recvs)
	r.Match.Tag, r.Match.Source = label, p.conn.ID
	r.Match.Value, r.Link.Value = r, r
	r.peer, r.policy = p, p.classes[class].RecvPolicy
	r.length, r.expected = length, length
	return r
}

// NewAssembledRecv returns a descriptor with a copy of a single-fragment message, for the caller to hold.
func (p *Peer) NewAssembledRecv(class wire.Class, label uint64, data []byte) *Recv {
	r := p.newRecv(class, label, len(data))
	r.stored = p.engine.buffers.Get(len(data))
	r.received = copy(r.stored, data)
	return r
}

func (r *Recv) store(classHeader []byte, dataLength int) {
	r.stored = r.peer.engine.buffers.Get(len(classHeader) + dataLength)
	r.headerLength = copy(r.stored, classHeader)
}

// Hold names who is told about the descriptor. An eager message that waits for a receive also needs ReserveData.
func (r *Recv) Hold(holder Holder) { r.holder = holder }

// Holder returns what Hold set.
func (r *Recv) Holder() Holder { return r.holder }

// Claim says that the application, or a callback, refers to the message: a Cancel then makes its receive
// fail, and does not free it. It returns an ID that no other message of the worker has, in any class.
func (r *Recv) Claim() uint64 {
	engine := r.peer.engine
	engine.lastClaimID++
	r.claimID = engine.lastClaimID
	return r.claimID
}

// ClaimID returns what Claim returned, or 0 if the message is unclaimed, has a receive or was freed.
func (r *Recv) ClaimID() uint64 { return r.claimID }

// ReserveData makes space for the data of an eager message whose policy keeps no header.
func (r *Recv) ReserveData() { r.store(nil, r.length) }

// Label returns the header of the record that started the message; see wire.Class.
func (r *Recv) Label() uint64 { return r.Match.Tag }

// Len returns the message's length.
func (r *Recv) Len() int { return r.length }

// Err returns the error that the message's receive will fail with, if that is known.
func (r *Recv) Err() error { return r.err }

// IsRendezvous reports whether the message came as an RTS.
func (r *Recv) IsRendezvous() bool { return r.id != 0 }

// IsAssembled reports whether no more Data records of an eager message are due.
func (r *Recv) IsAssembled() bool { return r != r.peer.receivingEager }

// GetStoredHeader returns the class header, if the policy keeps it.
func (r *Recv) GetStoredHeader() []byte { return r.stored[:r.headerLength:r.headerLength] }

// GetStoredData returns the stored data of an eager message, or the tail of an RTS.
func (r *Recv) GetStoredData() []byte { return r.stored[r.headerLength:] }

// IsStoredWhole reports whether GetStoredData is all of the message, and nobody waits to hear of its receive.
func (r *Recv) IsStoredWhole() bool {
	return r.id|r.SyncID == 0 && r.received == r.length && !r.lost && r.IsAssembled()
}

// Info describes the message.
func (r *Recv) Info() request.Info {
	info := request.Info{Length: r.length, Conn: r.peer.conn}
	if r.policy.IsTagged {
		info.Tag = r.Match.Tag
	}
	return info
}

// Deliver starts to receive the message into the buffer that receive has attached.
// If err is not nil the data is dropped instead, and the receive fails with err.
func (r *Recv) Deliver(receive *request.Request, err error) {
	conn := r.peer.conn
	r.request = receive
	r.claimID = 0
	if err != nil {
		r.err = err
	}
	receive.Begin(r)
	conn.BeginReceive()
	if r.SyncID != 0 {
		conn.SendControl(wire.ATS, r.SyncID, wire.StatusOK)
	}
	switch {
	case r.lost:
		r.complete(nil)
	case r.IsRendezvous():
		r.recordMatch()
		r.startRendezvous()
	default:
		r.deliverEager()
	}
}

func (r *Recv) recordMatch() {
	format := "matched an RTS of %d bytes from "
	if r.policy.IsTagged {
		format = "matched an RTS of %d bytes with tag %x from "
	}
	r.peer.engine.Lanes.Stats.RecordTransfer(format, r.peer.conn.PeerName(), r.length, r.Match.Tag)
}

// complete completes the receive with the message's own error, or else with err.
func (r *Recv) complete(err error) {
	p, receive, info := r.peer, r.request, r.Info()
	if r.err != nil {
		err = r.err
	}
	r.Free()
	p.engine.Requests.CompleteReceive(receive, info, err)
	p.conn.EndReceive()
}

// Free forgets the message, and tells the sender nothing.
func (r *Recv) Free() {
	p := r.peer
	if r.holder != nil {
		r.holder.OnFree(r)
	}
	r.Link.Remove()
	if r.striped && r.received < r.expected {
		r.dropChunks()
	}
	if r.id != 0 {
		delete(p.inbound, r.id)
		p.conn.PendingRTS = len(p.inbound)
	}
	if p.receivingEager == r {
		p.receivingEager = nil
	}
	p.engine.buffers.Put(r.stored)
	*r = Recv{}
	p.engine.recvs.Put(r)
}

// Discard frees a message that nobody will receive, and lets a waiting sender go.
func (r *Recv) Discard() {
	conn := r.peer.conn
	if id := max(r.id, r.SyncID); id != 0 && !r.lost {
		result := uint64(wire.StatusOK)
		if conn.IsClosedLocally() {
			result = wire.StatusClosing
		}
		conn.SendControl(wire.ATS, id, result)
	}
	r.Free()
}

// DiscardPayload takes the buffer back from a receive in mid-transfer, which fails with cause once
// the rest of the message has arrived and been dropped. The policy must not allow gets.
func (r *Recv) DiscardPayload(cause error) {
	r.err = cause
	r.peer.engine.Requests.Detach(r.request)
}

// IsCommitted implements request.Operation. A matched message has left the queues, and cannot go back.
func (*Recv) IsCommitted() bool { return true }

// Cancel implements request.Operation.
func (r *Recv) Cancel(cause error) {
	r.err = cause
	r.peer.conn.Abort("receive")
}

var (
	errSenderCanceled = fmt.Errorf("%w, which canceled it", status.ErrWithdrawn)
	errSenderFaulted  = fmt.Errorf("%w, whose buffer could not be read", status.ErrWithdrawn)
)

// OnCancel takes a Cancel record, and reports whether it named a message that is in transfer.
// If not, that was received first, or is a synchronous eager message that its holder has whole.
func (p *Peer) OnCancel(id, reason uint64) bool {
	r := p.receivingEager
	if id != 0 {
		r = p.inbound[id]
	}
	switch {
	case r == nil:
		return false
	case r.isUnclaimed():
		r.Free()
	case reason == wire.StatusFaulted:
		r.lose(cmp.Or(r.policy.CancelErr, errSenderFaulted))
	default:
		r.lose(cmp.Or(r.policy.CancelErr, errSenderCanceled))
	}
	return true
}

func (r *Recv) isUnclaimed() bool { return r.request == nil && r.claimID == 0 }

// lose says that the rest of the message will never arrive. Its receive fails, now or when there is one.
func (r *Recv) lose(cause error) {
	r.lost = true
	r.err = cmp.Or(r.err, cause)
	if r == r.peer.receivingEager {
		r.peer.receivingEager = nil
	}
	if r.get != nil {
		r.stopGet()
	} else if r.request != nil {
		r.complete(nil)
	}
}

// failReceives follows the closing of the lanes. Messages that are stored whole can still be received.
func (p *Peer) failReceives() {
	switch r := p.receivingEager; {
	case r == nil:
	case r.isUnclaimed() && (!r.policy.KeepsIncomplete || p.conn.IsClosedLocally()):
		r.Free()
	default:
		r.lose(p.conn.Err())
	}
	for _, r := range sortByID(p.inbound) {
		r.lose(p.conn.Err())
	}
	p.inbound = nil
}
