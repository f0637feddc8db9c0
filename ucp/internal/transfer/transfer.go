// Package transfer sends and receives every message that a fast path does not finish: it has
// an endpoint's send queues, the eager and rendezvous protocols, and the multi-rail scheduler.
//
// It knows no operation class. A class describes its messages with a [SendPolicy] and a
// [RecvPolicy], and takes arriving ones as a [Receiver]. Methods need the worker's lock.
package transfer

import (
	"maps"
	"slices"

	"github.com/gocx-project/gocx/ucp/internal/credit"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/settings"
	"github.com/gocx-project/gocx/ucp/internal/staging"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/uct"
)

// An Engine is the transfers of one worker. The class packages reach the engines below it through its exported fields.
type Engine struct {
	Lanes    *lane.Engine
	Requests *request.Engine
	Staging  *staging.Engine
	Settings *settings.Settings

	gets        pool.Queue[*Recv] // have a get to start
	railPeers   pool.Queue[*Peer] // have chunks to send, or a rail to close
	validation  validationTable
	hostTables  map[laneConfig]*hostTables
	segments    []uct.Segment // for decoding one vector put
	lastClaimID uint64

	sends       pool.List[*Send]
	recvs       pool.List[*Recv]
	getStates   pool.List[*getState]
	sendChunks  pool.List[*sendChunk]
	recvChunks  pool.List[*recvChunk]
	railHandles pool.List[[]railHandle]
	buffers     pool.Bytes
}

// Progress starts gets and sends rail chunks, and returns how many steps that was.
func (e *Engine) Progress() (work int) {
	if !e.gets.Empty() {
		work = e.progressGets()
	}
	for p := range e.railPeers.All() {
		work += p.progressRails()
	}
	return work
}

// HasWork reports whether Progress has something to do.
func (e *Engine) HasWork() bool { return !e.gets.Empty() || !e.railPeers.Empty() }

// Trim frees the memory that was not needed since the previous call.
func (e *Engine) Trim() {
	e.sends.Trim()
	e.recvs.Trim()
	e.getStates.Trim()
	e.sendChunks.Trim()
	e.recvChunks.Trim()
	e.railHandles.Trim()
	e.buffers.Trim()
}

// Close frees the validation words. Every peer must have failed.
func (e *Engine) Close() { e.validation.close() }

// A Peer is the transfers of one endpoint.
type Peer struct {
	conn   *lane.Conn
	engine *Engine

	classes [wire.ClassCount]classState
	// sendingEager has the one multi-fragment eager message whose data is being sent.
	sendingEager pool.Queue[*Send]
	requested    pool.Queue[*Send] // have had their RTR
	firstQueue   int               // has priority in the next round
	outbound     map[uint64]*Send  // have an ID: they wait for an RTR or an ATS, or send requested data
	lastSentID   uint64

	receivingEager *Recv            // the one whose fragments follow its EagerFirst
	inbound        map[uint64]*Recv // rendezvous messages, until they are received or canceled
	// awaitingData has those whose RTR was sent. Their data comes in this order, but for short ones that have priority.
	awaitingData   pool.Queue[*Recv]
	lastReceivedID uint64
	idsAtTrim      [2]uint64

	tables       *hostTables
	deviceTables deviceTables
	chooser      proto.Chooser
	rails        railSet
}

// A Class connects one operation class of one endpoint to its transfers. Each field is optional.
type Class struct {
	// FastOperation is the operation whose single-fragment sizes lane.Conn.FastPathLimit is to allow, with HasFastPath.
	FastOperation proto.Operation
	HasFastPath   bool
	// ByteCredit bounds the data of eager messages and of the stream. Without it
	// a message falls back on its policy's OperationWithoutCredit, which RTSCredit bounds.
	ByteCredit, RTSCredit *credit.Window
	// Aborter is told of a send that ends before any of it was sent.
	Aborter Aborter

	Receiver   Receiver
	RecvPolicy *RecvPolicy
}

// An Aborter learns that a send with that label will never reach the peer.
type Aborter interface {
	OnSendAborted(label uint64)
}

type classState struct {
	Class
	queue         pool.Queue[*Send] // have not started, in order
	fastPathLimit int
}

// Init follows that of conn. The classes are registered next. It needs no lock.
func (p *Peer) Init(engine *Engine, conn *lane.Conn) {
	p.engine, p.conn = engine, conn
	p.rails.init(p)
}

// Register connects a class. It needs no lock.
func (p *Peer) Register(class wire.Class, description Class) { p.classes[class].Class = description }

// Start follows that of the connection, and opens the fast paths.
func (p *Peer) Start() {
	p.tables = p.engine.getHostTables(p.conn)
	for i := range p.classes {
		if class := &p.classes[i]; class.HasFastPath {
			class.fastPathLimit = p.GetTable(class.FastOperation, false).GetSingleFragmentLimit()
		}
	}
	p.updateFastPaths()
}

// Conn returns the endpoint's connection.
func (p *Peer) Conn() *lane.Conn { return p.conn }

// Fail completes every transfer, once the lanes are closed.
func (p *Peer) Fail() {
	p.rails.link.Remove()
	p.failSends()
	p.failReceives()
}

// Trim frees the indexes of an endpoint that has had no rendezvous since the previous call.
func (p *Peer) Trim() {
	ids := [2]uint64{p.lastSentID, p.lastReceivedID}
	if ids == p.idsAtTrim && len(p.outbound) == 0 {
		p.outbound = nil
	}
	if ids == p.idsAtTrim && len(p.inbound) == 0 {
		p.inbound = nil
	}
	p.idsAtTrim = ids
}

// sortByID returns a map's values in the order that their IDs were given.
func sortByID[T any](byID map[uint64]T) (values []T) {
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		values = append(values, byID[id])
	}
	return values
}
