// Package tag is tagged messages: their sends, the matching of receives, probes, and
// the flow control that bounds unexpected messages. Methods need the worker's lock.
package tag

import (
	"github.com/gocx-project/gocx/ucp/internal/credit"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/match"
	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/stats"
	"github.com/gocx-project/gocx/ucp/internal/transfer"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/debug/statseg"
	"github.com/gocx-project/gocx/ucs/pool"
)

// An Engine is the tagged messages of one worker.
type Engine struct {
	posted     match.Posted[*request.Request]
	unexpected match.Unexpected[*transfer.Recv]
	closing    bool
	transfers  *transfer.Engine

	unexpectedRTS int               // counts against the header budget
	creditBlocked pool.Queue[*Peer] // have RTS records whose credit is withheld
	budgetWarned  bool

	probes      pool.Queue[*request.Request] // stand for the calls that wait in a probe
	spareProbes pool.List[*request.Request]
}

// Init comes before any other call.
func (e *Engine) Init(transfers *transfer.Engine) { e.transfers = transfers }

// A Peer is the tagged messages of one endpoint.
type Peer struct {
	conn        *lane.Conn
	engine      *Engine
	eagerCredit credit.Window
	eagerReturn credit.Account
	// yieldsBatches ends a batch after each message, until credit is next returned: the peer's
	// last batch ran into a receive that waited for another peer.
	yieldsBatches bool
	// regionFastPathLimit is lane.Conn.FastPathLimit for a buffer that may be in an allocated region.
	regionFastPathLimit int
	transfers           *transfer.Peer

	rtsCredit   credit.Window
	rtsReturn   credit.Account
	withheldRTS int // arrived beyond the header budget
	blockedLink pool.Link[*Peer]

	// The per-endpoint indexes of the engine's two queues, oldest first.
	posted          pool.Queue[*request.Request] // name this endpoint
	unexpected      pool.Queue[*transfer.Recv]
	unexpectedCount int
	unexpectedBytes int // the eager credit that those messages hold
}

var recvPolicy = transfer.RecvPolicy{AllowsGet: true, KeepsIncomplete: true, IsTagged: true, SnapshotOp: "receive"}

// Init follows that of transfers. It needs no lock.
func (p *Peer) Init(engine *Engine, transfers *transfer.Peer) {
	p.engine, p.transfers, p.conn = engine, transfers, transfers.Conn()
	p.eagerCredit = credit.NewWindow(transfer.GetPeerCredit(p.conn))
	p.eagerReturn = credit.NewAccount(engine.transfers.Settings.EagerCredit)
	p.rtsCredit = credit.NewWindow(wire.RTSWindow)
	p.rtsReturn = credit.NewAccount(wire.RTSWindow)
	p.blockedLink.Value = p
	transfers.Register(wire.ClassTag, transfer.Class{
		FastOperation: proto.TagSend, HasFastPath: true, ByteCredit: &p.eagerCredit, RTSCredit: &p.rtsCredit,
		Receiver: p, RecvPolicy: &recvPolicy,
	})
}

// Start follows that of the endpoint's transfers.
func (p *Peer) Start() {
	p.regionFastPathLimit = p.transfers.GetTable(proto.TagSend, true).GetSingleFragmentLimit()
}

// BeginClose fails the receives that name the endpoint, and drops its unexpected messages.
func (p *Peer) BeginClose() {
	p.failPosted(lane.ErrClosed)
	for r := range p.unexpected.All() {
		if r.IsAssembled() { // the rest of the other is still on its way; see OnAssembled
			r.Discard()
		}
	}
}

// Fail follows the closing of the lanes. Unexpected messages stay, to be received.
func (p *Peer) Fail() {
	p.blockedLink.Remove()
	p.failPosted(p.conn.Err())
}

func (p *Peer) failPosted(cause error) {
	for !p.posted.Empty() {
		p.engine.CancelPosted(p.posted.First(), cause)
	}
}

// BeginClose fails every posted receive and rejects further ones. It returns their number, and that of
// the unexpected messages. Those of endpoints that are still open are left to Peer.BeginClose.
func (e *Engine) BeginClose() (receiveCount, messageCount int) {
	e.closing = true
	receives := e.posted.TakeAll()
	for _, receive := range receives {
		receive.Value.ConnLink.Remove()
		e.transfers.Requests.Reject(receive.Value, "receive", nil, request.ErrWorkerClosed)
	}
	for message := range e.unexpected.All() {
		messageCount++
		if message.Value.Info().Conn.State() == lane.TornDown {
			message.Value.Free()
		}
	}
	return len(receives), messageCount
}

// Trim frees the memory that was not needed since the previous call.
func (e *Engine) Trim() {
	e.posted.Trim()
	e.unexpected.Trim()
	e.spareProbes.Trim()
}

// SnapshotPosted lists the posted receives.
func (e *Engine) SnapshotPosted(snapshot *stats.Snapshot) {
	for receive := range e.posted.All() {
		if !snapshot.Reserve() {
			return
		}
		snapshot.Receives++
		addToSnapshot(snapshot, "receive", receive.Value)
	}
}

// SnapshotProbes lists the calls that wait in a probe.
func (e *Engine) SnapshotProbes(snapshot *stats.Snapshot) {
	for probe := range e.probes.All() {
		if !snapshot.Reserve() {
			return
		}
		addToSnapshot(snapshot, "probe", probe)
	}
}

func addToSnapshot(snapshot *stats.Snapshot, op string, r *request.Request) {
	r.AddToSnapshot(snapshot, r.Source(), statseg.Request{Op: op, Tagged: true, Tag: r.Match.Tag, Ignore: r.Match.Ignore, Length: r.Buffer.Len(), WaitReason: stats.WaitMatch})
}

// SnapshotUnexpected lists the oldest unexpected messages.
func (e *Engine) SnapshotUnexpected(snapshot *stats.Snapshot) {
	count := 0
	for message := range e.unexpected.All() {
		if count == stats.MaxListedUnexpected {
			return
		}
		count++
		info := message.Value.Info()
		snapshot.AddMessage(&statseg.Message{Peer: info.Conn.PeerName(), Tag: info.Tag, Length: info.Length})
	}
}

// Snapshot describes the endpoint's queue and credit.
func (p *Peer) Snapshot(entry *statseg.Peer) {
	entry.UnexpectedCount = p.unexpectedCount
	entry.EagerCredit = p.eagerCredit.Available()
	entry.RTSCredit = p.rtsCredit.Available()
	entry.RendezvousThreshold = min(p.transfers.GetTable(proto.TagSend, false).GetRendezvousThreshold(), wire.MaxLength+1)
}

// UnexpectedCount returns the number of the endpoint's unexpected messages.
func (p *Peer) UnexpectedCount() int { return p.unexpectedCount }

// UnexpectedBytes returns the eager credit that the endpoint's unexpected messages hold.
func (p *Peer) UnexpectedBytes() int { return p.unexpectedBytes }

// UnexpectedRTSCount returns how much of the header budget is in use.
func (e *Engine) UnexpectedRTSCount() int { return e.unexpectedRTS }
