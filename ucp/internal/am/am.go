// Package am is active messages: their sends, the handlers that they are given to, and
// the messages that arrive before their handler is set. Methods need the worker's lock.
package am

import (
	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/sched"
	"github.com/gocx-project/gocx/ucp/internal/stats"
	"github.com/gocx-project/gocx/ucp/internal/transfer"
	"github.com/gocx-project/gocx/ucp/internal/wire"
)

// An Engine is the active messages of one worker.
type Engine struct {
	sched     *sched.Scheduler
	transfers *transfer.Engine
	handlers  []func(*Message) // by ID
	message   Message          // is passed to the running handler
	// headerCopy has that message's header, which outlives a descriptor that a fetch frees while the handler still runs.
	headerCopy []byte

	// A peer can be quicker than this side's start-up, so messages wait for their handler to be set.
	unhandled      []sched.Callback
	unhandledBytes map[*Peer]int
}

// Init comes before any other call.
func (e *Engine) Init(transfers *transfer.Engine) {
	e.transfers, e.sched = transfers, transfers.Lanes.Sched
}

// A Peer is the active messages of one endpoint.
type Peer struct {
	conn      *lane.Conn
	engine    *Engine
	transfers *transfer.Peer
}

// SendPolicy is the policy of an active message. Its label is the handler's ID.
var SendPolicy = transfer.SendPolicy{
	Class: wire.ClassAM, Operation: proto.AMSend, SingleKind: wire.EagerAM,
	PackHeader:    func(id uint64, headerLength int) uint64 { return wire.PackAMHeader(uint16(id), headerLength) },
	IsUserMessage: true, ErrorOp: "send", SnapshotOp: "active send", WaitReason: stats.WaitPeerFetch,
}

var recvPolicy = transfer.RecvPolicy{KeepsHeader: true, AllowsGet: true, SnapshotOp: "receive"}

// Init follows that of transfers. It needs no lock.
func (p *Peer) Init(engine *Engine, transfers *transfer.Peer) {
	p.engine, p.transfers, p.conn = engine, transfers, transfers.Conn()
	transfers.Register(wire.ClassAM, transfer.Class{FastOperation: proto.AMSend, HasFastPath: true, Receiver: p, RecvPolicy: &recvPolicy})
}

// TrySendFast writes a message as one record if that completes it, and reports whether it did.
func (p *Peer) TrySendFast(id uint16, header, data []byte) (sent bool) {
	conn := p.conn
	switch {
	case !conn.FitsFastPath(wire.ClassAM, len(data)):
	case len(header) == 0:
		sent = conn.Messages.Send(wire.EagerAM, uint64(id), data) == nil
	case uint(len(header)) <= wire.MaxUserHeader && conn.FitsFastPath(wire.ClassAM, len(header)+len(data)):
		sent = conn.WriteRecord(wire.EagerAM, wire.PackAMHeader(id, len(header)), header, datatype.Bytes(data)) == nil
	}
	if sent {
		conn.Stats.CountSend(len(data))
	}
	return sent
}

// StartSend starts a message that TrySendFast has not sent. It copies the header.
func (p *Peer) StartSend(r *request.Request, id uint16, header []byte, buffer datatype.Buffer) {
	if uint(len(header)) > wire.MaxUserHeader {
		p.engine.transfers.Requests.Reject(r, SendPolicy.ErrorOp, p.conn, region.NewLengthError("a header", len(header), wire.MaxUserHeader))
	} else if s := p.transfers.NewSend(r, &SendPolicy, uint64(id), buffer); s != nil && s.SetHeader(header) {
		s.Start()
	}
}
