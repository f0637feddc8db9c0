package simulation

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/uct/ucttest"
)

// injectFault fails a rail, a connection or a node, or closes a stream, an endpoint or a worker.
func (s *side) injectFault() {
	if len(s.rails) > 1 && s.oneIn(2) {
		s.recordEvent("rail fails", s.id)
		if rail := pick(s.simulation, s.rails[1:]...); s.oneIn(2) {
			rail.injectFailure()
		} else {
			rail.dropsRecords = true
		}
		return
	}
	pick(s.simulation, s.cutConnection, s.cutConnection, s.crash, s.closeWrite, s.closeWrite, s.closeWithTimeout, s.closeWithTimeout, s.shutDownWithTimeout, s.closeWithoutTimeout, s.closeWithoutTimeout)()
}

func (s *side) cutConnection() {
	s.recordEvent("cut", s.id)
	s.broken, s.peer.broken = true, true
	s.rails[0].injectFailure()
}

func (n *node) crash() {
	for _, s := range n.localSides {
		s.cutConnection()
	}
}

// detectAbort records that a cancellation has taken its own endpoint down, as it may.
func (s *side) detectAbort() {
	if o := s.canceling; o != nil && (o.side == nil || o.side == s) && !s.closed && !s.suspended && errors.Is(s.ep.Err(), ucp.ErrClosed) {
		s.broken, s.peer.broken = true, true
	}
}

// allowedErrors returns how the side's operations may fail, given the faults and closes of its own connection.
func (s *side) allowedErrors() (kinds []error) {
	if s.detectAbort(); s.broken || s.closed {
		kinds = append(kinds, ucp.ErrClosed)
	}
	if s.broken || s.peer.closeTimedOut || s.peer.closed && s.closed {
		kinds = append(kinds, ucp.ErrPeerLost)
	}
	if s.peer.closed {
		kinds = append(kinds, ucp.ErrPeerClosed)
	}
	return kinds
}

// mustDeliver reports whether the peer must be able to receive all that this side has completed.
func (s *side) mustDeliver() bool { return !s.broken && !s.unconfirmed && !s.peer.closed }

func (n *node) onDisconnect(ep *ucp.Endpoint, err error) {
	s := n.findSide(ep)
	if n.recordEvent("disconnected", s.id, getErrorKind(err)); s.disconnected || !isAny(err, s.allowedErrors()) {
		failf("side %d was disconnected twice, or for no reason: %v", s.id, err)
	}
	s.disconnected = true
}

// shutdown closes the sides by call. Until that returns, the close may still time out.
func (n *node) shutdown(limit time.Duration, call func(context.Context) error, sides ...*side) {
	sides = slices.DeleteFunc(slices.Clone(sides), func(s *side) bool { return s.closed })
	for _, s := range sides {
		n.recordEvent("close", s.id, int(limit))
		s.closed, s.closedAt, s.closeTimedOut = true, n.serial, limit > 0
	}
	n.startBlockingCall(limit, func(ctx context.Context) {
		err := call(ctx)
		unsent, isUnsent := errors.AsType[*ucp.UnsentError](err)
		if !isUnsent {
			must(err)
		}
		for _, s := range sides {
			s.closeTimedOut = ctx.Err() != nil
			s.unconfirmed = isUnsent && unsent.Unconfirmed
		}
	})
}

func (s *side) closeWithTimeout() { s.shutdown(s.pickTimeout(), s.ep.Shutdown, s) }

func (n *node) shutDownWithTimeout() {
	n.shutDown = true
	n.shutdown(n.pickTimeout(), n.worker.Shutdown, n.localSides...)
}

// closeWithoutTimeout closes one end or both with no deadline, while the others receive.
func (s *side) closeWithoutTimeout() {
	s.waitForBlockingCalls()
	for _, end := range []*side{s, s.peer}[:pick(s.simulation, 1, 1, 2)] {
		end.startDeferredReceives()
		end.shutdown(0, end.ep.Shutdown, end)
	}
	s.waitForBlockingCalls()
}

func (n *node) receiveEverything() {
	if n.lateHandlerUnset {
		n.toggleHandler()
	}
	n.receiveAll()
	n.startDeferredReceives()
	for _, s := range n.localSides {
		s.keepReading()
	}
	n.collectCompleted()
}

func (n *node) checkBounds() {
	g, peers := n.worker.Gauges(), len(n.localSides)
	if credit := peers * n.config.EagerCredit; g.UnreceivedBytes > credit || g.UnreadBytes > credit || g.Headers > g.HeaderBudget+peers*wire.RTSWindow {
		failf("node %d holds too much from %d peers: %+v", n.index, peers, g)
	}
}

// finish completes every operation, and checks the final state.
func (sim *simulation) finish() {
	sim.draining = true
	sim.waitForBlockingCalls()
	for _, s := range sim.sides {
		s.flush()
	}
	sim.runUntil("an operation", func() bool { return !slices.ContainsFunc(sim.pending, func(o *op) bool { return !o.waitsForPeer() }) })
	sim.runUntilIdle()
	sim.runUntil("the rest of a canceled get", func() bool { // a stalled rail delays it without any sign
		return !slices.ContainsFunc(sim.nodes, func(n *node) bool { return n.worker.Gauges().Sends > 0 })
	})
	sim.runUntilIdle()
	for _, o := range slices.Clone(sim.pending) {
		if o.side != nil && len(o.side.allowedErrors()) > 0 && o.completed == 0 {
			failf("%v outlives its endpoint", o)
		}
		o.canceled, o.canceledAt = true, sim.serial+1
		o.request.Cancel()
		sim.collectCompleted()
	}
	for _, s := range sim.sides {
		s.checkIdle()
	}
	sim.checkMatching()
	for _, check := range sim.finalChecks {
		check()
	}
	sim.close()
}

func (s *side) checkIdle() {
	healthy := len(s.allowedErrors()) == 0
	if err := s.ep.Err(); healthy != (err == nil) || !healthy && !s.closed && !s.disconnected {
		failf("side %d is expected to be healthy: %v, and has the error %v, reported: %v", s.id, healthy, err, s.disconnected)
	}
	if healthy {
		s.rails[0].checkCreditReturned()
	}
	if g := s.worker.Gauges(); g.Backlogged+g.Sends+g.UnreceivedBytes+g.UnreadBytes+g.UnhandledBytes+g.Headers != 0 && !s.shutDown {
		failf("node %d is idle, and holds %+v", s.index, g)
	}
	s.checkStream()
	for _, t := range s.targets {
		if s.closeTargetRegion(t); t.key != nil {
			must(t.key.Close())
		}
	}
}

func (sim *simulation) close() {
	sim.advanceClock(2 * time.Second) // workers trim their idle resources
	sim.runUntilIdle()
	// Each domain keeps what its cache may, and a worker's validation words.
	const domains = 3
	var allowed ucttest.Live
	for _, n := range sim.nodes {
		cached, _ := strconv.Atoi(n.config.CacheMaxRegions)
		allowed.Regions += domains*cached + 2
		for _, s := range n.localSides {
			if s.ep.Err() == nil {
				allowed.Endpoints += len(s.rails) + len(s.ep.Transports()) - 1
			}
		}
	}
	sim.checkNetwork(allowed)
	for _, n := range sim.nodes {
		n.shutDown = true
		n.shutdown(0, n.worker.Shutdown, n.localSides...)
	}
	sim.waitForBlockingCalls()
	sim.checkPoison()
	for _, n := range sim.nodes {
		must(n.context.Close())
	}
	sim.checkNetwork(ucttest.Live{})
	for _, entry := range sim.logs.All() {
		if !strings.Contains(entry.Message, "GOCX_HEADER_BUDGET") && !strings.Contains(entry.Message, "left open") {
			failf("a warning: %s %v", entry.Message, entry.ContextMap())
		}
	}
}
