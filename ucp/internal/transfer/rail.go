package transfer

import (
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
)

// A railSet is the multi-rail scheduler, which spreads long messages over an endpoint's rails.
//
// The receiver keeps a few chunks outstanding on each rail, and starts the next as one
// arrives, so each rail carries in proportion to its bandwidth with nothing to configure.
// A chunk is a RailRTR (rail_recv.go) or a get (rail_get.go), and both kinds share the window.
type railSet struct {
	rails []*rail // empty without an extra rail; the first is the message lane
	next  int     // the rail that selectRail tries first

	striped         pool.Queue[*Recv]      // have bytes that no RailRTR has requested
	retries         pool.Queue[*recvChunk] // were requested on a rail that failed or stalled
	lastSerial      uint64
	watchdogPending bool
	link            pool.Link[*Peer] // in Engine.railPeers
}

type rail struct {
	lane  *lane.Lane
	peer  *Peer
	index int
	err   error // why it is down

	outstanding   int // chunks of either kind
	pendingGets   int // those that are gets
	chunkSize     int
	minRoundTrip  time.Duration // from starting a chunk to having it
	receivedBytes int
	requested     pool.Queue[*recvChunk] // by RailRTR, in the order that they will arrive
	watchdog      railWatchdog

	queued      pool.Queue[*sendChunk] // to be sent
	queuedCount int
	inFlight    pool.Queue[*sendChunk] // were passed to the transport, which still has their memory
}

// A recvChunk is a range of a message that is outstanding on one rail.
type recvChunk struct {
	link        pool.Link[*recvChunk]
	rail        *rail
	recv        *Recv
	serial      uint64
	offset, end int
	startedAt   time.Duration
}

const (
	// MinMultiRailLength is the shortest message that uses several rails.
	MinMultiRailLength         = 256 << 10
	minChunkSize, maxChunkSize = 32 << 10, 4 << 20
	// A rail is kept this far ahead, or twice its round trip: enough to keep it
	// busy, and little enough that a slow rail does not hold up a message's end.
	railLeadTime = 4 * time.Millisecond
)

func (s *railSet) init(p *Peer) {
	s.link.Value = p
	for i, l := range p.conn.Rails {
		s.rails = append(s.rails, &rail{lane: l, peer: p, index: i, chunkSize: 2 * minChunkSize, minRoundTrip: time.Hour})
	}
}

// selectRail returns the next rail in turn that is up and that accept takes, or nil.
func (s *railSet) selectRail(accept func(*rail) bool) *rail {
	for range s.rails {
		r := s.rails[s.next]
		s.next = (s.next + 1) % len(s.rails)
		if r.err == nil && r.watchdog.suspendedUntil == 0 && accept(r) {
			return r
		}
	}
	return nil
}

func (r *rail) hasWindowSpace() bool { return r.outstanding < wire.RailWindow }

// newChunk returns the rail's next chunk of a message, from offset. It leaves some of a short message for every rail.
func (r *rail) newChunk(recv *Recv, offset int) *recvChunk {
	c := pool.New(&r.peer.engine.recvChunks)
	c.link.Value, c.recv = c, recv
	length := min(r.chunkSize, max(recv.expected/(2*len(r.peer.rails.rails)), minChunkSize))
	c.offset, c.end = offset, min(offset+length, recv.expected)
	return c
}

func (r *rail) beginChunk(c *recvChunk) {
	c.rail, c.startedAt = r, sys.Now()
	r.outstanding++
}

// endChunk frees a chunk that has arrived, and adapts the rail's chunk size to the time that it took.
func (r *rail) endChunk(c *recvChunk) {
	elapsed := sys.Now() - c.startedAt
	r.minRoundTrip = min(r.minRoundTrip, elapsed)
	if lead := max(railLeadTime, 2*r.minRoundTrip); elapsed < lead {
		r.chunkSize = min(r.chunkSize+r.chunkSize/4, maxChunkSize)
	} else if elapsed > 2*lead {
		r.chunkSize = max(r.chunkSize-r.chunkSize/4, minChunkSize)
	}
	r.watchdog.backoff = 0
	c.free()
}

func (c *recvChunk) free() {
	engine := c.recv.peer.engine
	if c.rail != nil {
		c.rail.outstanding--
	}
	c.link.Remove()
	*c = recvChunk{}
	engine.recvChunks.Put(c)
}

// GetRailReceiver returns the receiver of an extra rail.
func (p *Peer) GetRailReceiver(index int) uct.Receiver { return p.rails.rails[index] }

// Receive implements uct.Receiver.
func (r *rail) Receive(kind uint8, header uint64, payload []byte) bool {
	conn := r.peer.conn
	r.peer.engine.Requests.EndPlacement()
	if conn.HasEnded() || r.err != nil {
		return false
	}
	if kind != wire.RailData {
		conn.End(wire.NewProtocolError("unexpected record on an extra rail: kind=%d", uint64(kind)))
	} else if err := r.onData(header, payload); err != nil {
		conn.End(err)
	}
	return true
}

// Place implements uct.Receiver.
func (r *rail) Place(kind uint8, header uint64, _ int) []byte {
	if kind != wire.RailData || r.peer.conn.HasEnded() {
		return nil
	}
	return r.placeData(header)
}

// Fail implements uct.Receiver.
func (r *rail) Fail(err error) {
	p, conn := r.peer, r.peer.conn
	if r.err != nil || conn.HasEnded() {
		return
	}
	r.err = err
	recorder := p.engine.Lanes.Stats
	recorder.Counters.FailedRails.Inc()
	recorder.Log.Info("a rail failed, and the others continue", zap.String("peer", conn.PeerName()), zap.String("device", r.lane.Device), zap.Error(err))
	if !conn.HasSentFIN() {
		conn.SendControl(wire.RailDown, uint64(r.index), 0)
	}
	r.reassignChunks()
	p.requestChunks()
	p.scheduleRails()
}

var errRailDown = fmt.Errorf("%w: the rail failed at the peer's end", status.ErrPeerLost)

func newRailIndexError(index uint64) error {
	return wire.NewProtocolError("no such rail: index=%d", index)
}

// OnRailDown takes a RailDown record.
func (p *Peer) OnRailDown(index uint64) error {
	if index == 0 || index >= uint64(len(p.rails.rails)) {
		return newRailIndexError(index)
	}
	p.rails.rails[index].Fail(errRailDown)
	return nil
}
