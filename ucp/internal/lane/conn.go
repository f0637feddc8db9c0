// Package lane is an endpoint's connection to its peer: its lanes and rails, its
// state from the handshake to the teardown, its control records, and the choice of a lane.
// It knows no operation class. Methods need the worker's lock unless they say otherwise.
package lane

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucp/internal/sched"
	"github.com/gocx-project/gocx/ucp/internal/stats"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucp/internal/wireup"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// An Engine is what the connections of one worker share.
type Engine struct {
	Sched   *sched.Scheduler
	Stats   *stats.Recorder
	Regions *region.Manager
	// Scratch is for encoding one record. It is on the heap, where transports can read it without catching faults.
	Scratch []byte

	failOperations  func(*Conn)
	domains         map[uct.Interface]*region.Domain
	lastID          atomic.Uint64
	backlog         pool.Queue[*Conn] // have something to send, or a close to advance
	pendingTeardown []*Conn           // have ended during a poll, and are torn down after it
	unpinning       []*mapping
}

// Init comes before any other call. FailOperations is called for each connection that is torn down, once its lanes are closed.
func (e *Engine) Init(scheduler *sched.Scheduler, recorder *stats.Recorder, regions *region.Manager, failOperations func(*Conn)) {
	e.Sched, e.Stats, e.Regions = scheduler, recorder, regions
	e.Scratch = make([]byte, uct.MinPayload)
	e.failOperations = failOperations
	e.domains = map[uct.Interface]*region.Domain{}
}

// AddInterface says which domain the lanes of an interface belong to. It comes before the first connection.
func (e *Engine) AddInterface(iface uct.Interface, domain *region.Domain) { e.domains[iface] = domain }

// State is a step in a connection's life. It only advances.
type State uint8

// The states.
const (
	Connected State = iota // the handshake is done, and the worker has yet to start the lanes
	Open
	Closing  // finishes what has begun, and begins nothing
	Ended    // has an error, and waits to be torn down
	TornDown // its lanes are closed and its operations have completed
)

// A Conn is the connection of one endpoint.
type Conn struct {
	// Messages is the transport's endpoint of the message lane, which every record but RailData goes through.
	Messages uct.Endpoint
	// FastPathLimit is, by class, one more than the longest payload that may go straight to Messages and
	// is complete there. It is 0 whenever something is queued that such a record would overtake.
	FastPathLimit [wire.ClassCount]int
	// ID tells the connection from the worker's others. It is never 0.
	ID    uint64
	Stats stats.Endpoint
	// PendingRTS is the number of the peer's rendezvous messages that have not ended.
	PendingRTS int

	state     State
	coalesces bool // the message lane may keep what it has accepted until a later poll
	engine    *Engine
	err       error // why it ended
	control   []Control
	close     closeState

	activeSends    int // sends and RMA operations in progress
	activeReceives int // matched messages whose data has yet to arrive
	backlogLink    pool.Link[*Conn]

	// The rest does not change after Init.
	Link  *wireup.Link
	Lanes []Lane // the first is the message lane
	// Rails is empty without an extra rail; otherwise the first is the message lane.
	Rails []*Lane
	// GetLane is the cheapest for gets of ordinary host memory, and MapLane maps allocated regions. Either may be nil.
	GetLane, MapLane *Lane
	byCost           []*Lane

	// For Explain: the last reason that a lane gave for not taking device memory.
	stagingCause  error
	disabledLanes int
}

// ErrClosed is the error of an endpoint that this side has closed.
var ErrClosed = fmt.Errorf("endpoint %w", status.ErrClosed)

// Init takes over a link from the handshake. It needs no lock.
func (c *Conn) Init(engine *Engine, link *wireup.Link) {
	c.engine, c.Link = engine, link
	c.ID = engine.lastID.Add(1)
	c.backlogLink.Value = c
	c.initLanes()
}

// Start has the lanes deliver: the message lane to receiver, and each extra rail to getRailReceiver of its index.
// After a failure the connection has ended.
func (c *Conn) Start(receiver uct.Receiver, getRailReceiver func(index int) uct.Receiver) {
	c.state = Open
	err := c.Messages.Start(receiver)
	for i := 1; i < len(c.Lanes); i++ {
		err = errors.Join(err, c.Lanes[i].Endpoint.Start((*rmaLaneReceiver)(&c.Lanes[i])))
	}
	for i := 1; i < len(c.Rails); i++ {
		err = errors.Join(err, c.Rails[i].Endpoint.Start(getRailReceiver(i)))
	}
	if err != nil {
		c.End(err)
	}
}

// EnsureStarted starts a connection that is used before its worker has run the task that does so.
func (c *Conn) EnsureStarted() {
	if c.state == Connected {
		c.engine.Sched.RunTasks()
	}
}

// Engine returns the worker's engine.
func (c *Conn) Engine() *Engine { return c.engine }

// PeerName names the peer; it is empty for a nil connection. It needs no lock.
func (c *Conn) PeerName() string {
	if c == nil {
		return ""
	}
	return c.Link.Peer
}

// WrapError names the operation, and the peer unless the connection is nil. It keeps a nil error, and needs no lock.
func WrapError(op string, c *Conn, err error) error {
	if err == nil {
		return nil
	}
	return &status.OpError{Op: op, Peer: c.PeerName(), Err: err}
}

// State returns the current state.
func (c *Conn) State() State { return c.state }

// IsOpen reports whether the state is Open.
func (c *Conn) IsOpen() bool { return c.state == Open }

// HasEnded reports whether the connection can carry nothing more.
func (c *Conn) HasEnded() bool { return c.state >= Ended }

// Err returns why the connection has ended, or nil.
func (c *Conn) Err() error { return c.err }

// CheckUsable returns why no new operation may start, or nil.
func (c *Conn) CheckUsable() error {
	if c.close.local {
		return ErrClosed
	}
	return c.err
}

// End stops the connection for good. Transports cannot be closed from inside a poll, so the teardown is deferred.
func (c *Conn) End(cause error) {
	if c.HasEnded() {
		return
	}
	c.state, c.err = Ended, cause
	c.DisableFastPaths()
	c.engine.pendingTeardown = append(c.engine.pendingTeardown, c)
	c.engine.Sched.Defer()
}

// Abort ends and tears down the connection, outside a poll, because the named operation could not be canceled otherwise.
func (c *Conn) Abort(op string) {
	c.End(fmt.Errorf("%w to cancel a %s that was in progress", ErrClosed, op))
	c.engine.TearDownEnded()
}

// TearDownEnded tears down the connections that have ended, outside a poll, and returns their number.
func (e *Engine) TearDownEnded() (count int) {
	for ; len(e.pendingTeardown) > 0; count++ {
		c := e.pendingTeardown[0]
		e.pendingTeardown[0] = nil
		e.pendingTeardown = e.pendingTeardown[1:]
		c.tearDown()
	}
	return count
}

func (c *Conn) tearDown() {
	c.Link.Release()
	c.closeLanes() // from then on they hold no buffer
	c.state = TornDown
	c.backlogLink.Remove()
	c.control = nil
	c.engine.failOperations(c)
	for i := range c.Lanes {
		c.Lanes[i].closeMappings(func(*mapping) bool { return true })
	}
}

// Trim frees what an idle connection does not need.
func (c *Conn) Trim() {
	if c.MapLane != nil {
		c.MapLane.closeMappings(func(m *mapping) bool { return m.remote.Err() != nil })
	}
	if len(c.control) == 0 && cap(c.control) > maxIdleControlRecords {
		c.control = nil
	}
}

// DisableFastPaths sends every operation through its queue, until the limits are set again.
func (c *Conn) DisableFastPaths() { c.FastPathLimit = [wire.ClassCount]int{} }

// CanUseFastPaths reports whether a record that Messages accepts now would be complete, and would overtake no backlog.
func (c *Conn) CanUseFastPaths() bool { return c.IsOpen() && !c.coalesces && !c.IsBacklogged() }

// FitsFastPath reports whether a payload of that length may go straight to Messages.
func (c *Conn) FitsFastPath(class wire.Class, length int) bool {
	return uint(length) < uint(c.FastPathLimit[class])
}

// JoinBacklog has the connection's queues progressed after each poll, until LeaveBacklog.
func (c *Conn) JoinBacklog() {
	if !c.IsBacklogged() && !c.HasEnded() {
		c.DisableFastPaths()
		c.engine.backlog.Push(&c.backlogLink)
		c.engine.Sched.Defer()
	}
}

// LeaveBacklog says that nothing waits for space in the message lane.
func (c *Conn) LeaveBacklog() { c.backlogLink.Remove() }

// IsBacklogged reports whether the connection is in the backlog.
func (c *Conn) IsBacklogged() bool { return c.backlogLink.Queued() }

// Backlog returns the connections whose queues have to be progressed.
func (e *Engine) Backlog() *pool.Queue[*Conn] { return &e.backlog }
