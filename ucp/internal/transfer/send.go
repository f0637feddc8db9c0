package transfer

import (
	"fmt"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/staging"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// A SendPolicy is how a class sends one kind of message. It never changes.
type SendPolicy struct {
	Class wire.Class
	// Operation selects the cost table. OperationWithoutCredit does so for an eager message that Class.ByteCredit does not cover.
	Operation, OperationWithoutCredit proto.Operation

	// SingleKind is the kind of a single-fragment record. Its header is the label, or what PackHeader makes of it.
	SingleKind uint8
	PackHeader func(label uint64, classHeaderLength int) uint64

	// AwaitsMatch has an eager message complete only at the ATS that says that a receive has matched it.
	AwaitsMatch bool
	// AwaitsDelivery has a rendezvous complete only at an ATS, even if its data went after an RTR.
	AwaitsDelivery bool
	// DeniesOnFailure replaces a message that cannot start by an empty one with the label wire.StatusDenied: the peer counts on one.
	DeniesOnFailure bool
	// ReportsPartialLength has Info.Length say how much was sent.
	ReportsPartialLength bool

	// IsTagged says that the label is the message's tag, and IsUserMessage that it counts as a message in the statistics.
	IsTagged, IsUserMessage bool
	// ErrorOp names the operation in errors. SnapshotOp does so in snapshots, which leave it out if that is empty.
	ErrorOp, SnapshotOp string
	// WaitReason says, in snapshots, what a message waits for after its RTS.
	WaitReason string
}

// A Send is a message that a fast path could not finish.
type Send struct {
	// These three are empty again by the time that the send completes.
	link         pool.Link[*Send]
	registration sendRegistration
	localHandle  region.Handle // lets the message lane read the buffer
	sendState
}

// sendState is what is reset for each use.
type sendState struct {
	peer    *Peer
	policy  *SendPolicy
	request *request.Request
	label   uint64 // see wire.Class
	header  []byte // the class header, in the engine's memory
	buffer  datatype.Buffer

	protocol    proto.Protocol
	started     bool // EagerFirst or RTS has been sent
	awaitsATS   bool // even after its data has gone
	finished    bool // nothing more will be sent, or waited for
	id          uint64
	offset, end int // the range of the buffer that is still to be sent
	err         error

	pendingOnLane, pendingOnRails int // operations that transports have not completed
	queuedChunks                  int
}

// NewSend checks and attaches the buffer of an application's request. It returns nil if it has rejected the request.
func (p *Peer) NewSend(r *request.Request, policy *SendPolicy, label uint64, buffer datatype.Buffer) *Send {
	p.conn.EnsureStarted()
	err := p.engine.Staging.Attach(r, buffer)
	if err == nil {
		err = p.conn.CheckUsable()
	}
	if err != nil {
		p.engine.Requests.Reject(r, policy.ErrorOp, p.conn, err)
		return nil
	}
	return p.NewAttachedSend(r, policy, label)
}

// NewAttachedSend is for a request that has its buffer already.
func (p *Peer) NewAttachedSend(r *request.Request, policy *SendPolicy, label uint64) *Send {
	s := pool.New(&p.engine.sends)
	s.link.Value, s.peer = s, p
	s.policy, s.label = policy, label
	s.request, s.buffer = r, r.Buffer
	p.conn.BeginSend()
	r.Begin(s)
	return s
}

// SetHeader copies the class header. If it cannot, it fails the send and returns false.
func (s *Send) SetHeader(header []byte) bool {
	s.header = s.peer.engine.buffers.Get(len(header))
	err := datatype.CopyFromUser(s.header, header)
	if err != nil {
		s.finish(err)
	}
	return err == nil
}

func (s *Send) getClass() *classState { return &s.peer.classes[s.policy.Class] }

// chooseProtocol returns how the message would start now.
func (s *Send) chooseProtocol() proto.Protocol {
	chosen := s.peer.ChooseProtocol(s.policy.Operation, s.buffer, len(s.header))
	if class := s.getClass(); class.RTSCredit != nil && !chosen.IsRendezvous() && !class.ByteCredit.Covers(wire.GetEagerCost(s.buffer.Len())) {
		return s.peer.ChooseProtocol(s.policy.OperationWithoutCredit, s.buffer, len(s.header))
	}
	return chosen
}

// isReady reports whether only a full lane could keep the send's next record back.
func (s *Send) isReady() bool {
	switch class := s.getClass(); {
	case s.request.IsBlocked():
		return false
	case s.started || class.ByteCredit == nil:
		return true
	case class.RTSCredit == nil:
		return class.ByteCredit.Covers(min(s.buffer.Len(), 1))
	default:
		return class.RTSCredit.Covers(1) || !s.chooseProtocol().IsRendezvous()
	}
}

// step sends the next record, and returns its data's length or that the lane is full.
func (s *Send) step() (sent int, full bool) {
	var err error
	if s.started {
		sent, err = s.sendNextFragment()
	} else {
		s.protocol = s.chooseProtocol()
		sent, err = protocols[s.protocol].start(s)
	}
	switch {
	case err == uct.ErrFull: //nolint:errorlint // never wrapped
		return 0, true
	case err != nil && s.policy.DeniesOnFailure && !s.started:
		s.label, s.buffer = wire.StatusDenied, datatype.Buffer{}
	case err != nil:
		s.abort(wire.StatusFaulted, err)
	case s.finished:
		s.finish(nil)
	}
	return sent, false
}

// accountStart debits the credit of a message whose first record has been sent, and counts it.
func (s *Send) accountStart() {
	class, length := s.getClass(), s.buffer.Len()
	switch {
	case class.RTSCredit == nil:
	case s.protocol.IsRendezvous():
		class.RTSCredit.Debit(1)
	default:
		class.ByteCredit.Debit(wire.GetEagerCost(length))
	}
	if !s.policy.IsUserMessage {
		return
	}
	counts := &s.peer.conn.Stats
	counts.CountSend(length)
	if s.protocol.IsRendezvous() {
		counts.RendezvousSends++
	} else if s.protocol == proto.EagerMulti {
		counts.MultiFragmentSends++
	}
}

// sendMessageHeader sends EagerFirst or RTS, followed by inlineLength bytes of the data, and takes the send out of its queue.
func (s *Send) sendMessageHeader(header *wire.MessageHeader, inlineLength int) error {
	header.Length, header.Class, header.Sequential = s.buffer.Len(), s.policy.Class, s.buffer.IsSequential()
	messages := s.peer.conn.Messages
	payload, err := messages.Reserve(header.Size() + inlineLength)
	if err == nil && inlineLength > 0 {
		err = s.packGuarded(payload[header.Size():])
	}
	if err != nil {
		return err
	}
	header.Put(payload)
	messages.Commit(header.Kind(), s.label)
	s.started = true
	s.link.Remove()
	s.accountStart()
	return nil
}

func (s *Send) packGuarded(dst []byte) error {
	if err := s.buffer.BeginAccess(); err != nil {
		return err
	}
	defer s.buffer.EndAccess()
	return s.buffer.Pack(dst, 0)
}

// getNextID returns the ID that assignID will give.
func (p *Peer) getNextID() uint64 { return p.lastSentID + 1 }

// assignID lets the peer's RTR and ATS find the send.
func (s *Send) assignID() {
	p := s.peer
	if p.outbound == nil {
		p.outbound = map[uint64]*Send{}
	}
	p.lastSentID++
	s.id = p.lastSentID
	p.outbound[s.id] = s
}

// awaitTransmission follows a record that was copied into the lane: the send is complete only when that has left this process.
func (s *Send) awaitTransmission() error {
	if !s.peer.conn.Coalesces() {
		return nil
	}
	return s.trackPending(s.peer.conn.Messages.Push(s))
}

// trackPending takes the result of an operation of the message lane, and returns any failure.
func (s *Send) trackPending(err error) error {
	if err == uct.ErrPending { //nolint:errorlint // never wrapped
		s.pendingOnLane++
		return nil
	}
	return err
}

// Complete implements uct.Completion.
func (s *Send) Complete(err error) {
	s.pendingOnLane--
	if conn := s.peer.conn; err != nil {
		conn.End(fmt.Errorf("%w: %w", status.ErrPeerLost, err)) // the peer may have part of a record
		s.finish(conn.Err())
	} else if s.finished {
		s.finish(nil)
	}
}

// abort gives the message up, and sends Cancel if the peer expects more of it.
func (s *Send) abort(reason uint64, cause error) {
	conn, id := s.peer.conn, s.id
	notifiesPeer := id != 0
	if s.link.In(&s.peer.sendingEager) {
		id, notifiesPeer = 0, true
	}
	s.finish(cause)
	if notifiesPeer {
		conn.SendControl(wire.Cancel, id, reason)
	}
}

// finish sends no more, and completes the request as soon as the transports have released the buffer.
func (s *Send) finish(err error) {
	if class := s.getClass(); err != nil && class.Aborter != nil && s.link.In(&class.queue) {
		class.Aborter.OnSendAborted(s.label)
	}
	s.finished = true
	if s.err == nil {
		s.err = err
	}
	s.link.Remove()
	if s.id != 0 {
		delete(s.peer.outbound, s.id)
	}
	if s.registration.isValid() {
		s.RevokeKey()
	}
	if s.queuedChunks+s.pendingOnRails > 0 {
		s.dropChunks()
	}
	if s.pendingOnLane+s.pendingOnRails == 0 {
		s.completeRequest()
	}
}

func (s *Send) completeRequest() {
	engine, conn := s.peer.engine, s.peer.conn
	r, policy, err := s.request, s.policy, s.err
	info := request.Info{Length: s.buffer.Len(), Conn: conn}
	if policy.IsTagged {
		info.Tag = s.label
	}
	if policy.ReportsPartialLength {
		info.Length = s.offset
	}
	if s.localHandle.IsValid() {
		s.localHandle.Release()
	}
	engine.buffers.Put(s.header)
	s.sendState = sendState{}
	engine.sends.Put(s)
	conn.EndSend(err != nil && r.Parent() == nil) // for a sub-request, its parent is what counts
	engine.Requests.CompleteOp(r, policy.ErrorOp, info, err)
}

// IsCommitted implements request.Operation.
func (s *Send) IsCommitted() bool {
	return s.pendingOnLane+s.pendingOnRails > 0 && !s.peer.conn.MessageLane().Has(uct.CapRecall)
}

// Cancel implements request.Operation.
func (s *Send) Cancel(cause error) {
	conn := s.peer.conn
	if s.IsCommitted() || s.pendingOnLane > 0 && !conn.Messages.Recall(s) {
		s.err = cause
		conn.Abort(s.policy.ErrorOp)
		return
	}
	s.pendingOnLane = 0
	s.abort(wire.StatusCanceled, cause)
	conn.JoinBacklog() // it may have held up others
}

// HasSentRTS reports whether the peer may be getting or requesting the data.
func (s *Send) HasSentRTS() bool { return s.started && s.protocol.IsRendezvous() }

// prefetch starts to stage an eager message in device memory, while it waits in its queue.
func (s *Send) prefetch() {
	if s.buffer.IsOnDevice() {
		s.prefetchFromDevice()
	}
}

func (s *Send) prefetchFromDevice() {
	pipeline := staging.GetPipeline(s.request)
	if pipeline != nil && !pipeline.IsBlocked() && !s.chooseProtocol().IsRendezvous() && s.buffer.BeginAccess() == nil {
		pipeline.Prefetch()
		s.buffer.EndAccess()
	}
}

// Resume implements request.Resumer.
func (s *Send) Resume() {
	s.prefetch()
	s.peer.conn.JoinBacklog()
}
