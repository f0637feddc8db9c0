package transfer

import (
	"time"

	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/sys"
)

// Rendezvous by copy over several rails, at the receiver: a RailRTR for each chunk, RailData on that
// chunk's rail, and ATS after the last. The sender keeps the message until then, so the
// chunks of a rail that fails or stalls are simply requested again on the others.

// tryStripe requests the data over several rails, if the message can use them.
func (r *Recv) tryStripe() bool {
	p := r.peer
	if len(p.rails.rails) == 0 || r.expected < MinMultiRailLength || r.sequential || r.request.Buffer.IsSequential() {
		return false
	}
	r.striped, r.requestedEnd = true, 0
	p.rails.striped.Push(&r.Link)
	p.requestChunks()
	p.armWatchdog()
	return true
}

// requestChunks fills the rails' windows.
func (p *Peer) requestChunks() {
	set := &p.rails
	for !p.conn.HasEnded() && (!set.retries.Empty() || !set.striped.Empty()) {
		r := set.selectRail((*rail).hasWindowSpace)
		if r == nil {
			return
		}
		r.requestChunk(r.takeNextChunk())
	}
}

func (r *rail) takeNextChunk() *recvChunk {
	set := &r.peer.rails
	if !set.retries.Empty() {
		c := set.retries.First()
		c.link.Remove()
		return c
	}
	recv := set.striped.First()
	c := r.newChunk(recv, recv.requestedEnd)
	recv.requestedEnd = c.end
	if c.end == recv.expected {
		recv.Link.Remove()
	}
	return c
}

func (r *rail) requestChunk(c *recvChunk) {
	set := &r.peer.rails
	set.lastSerial++
	c.serial = set.lastSerial<<8 | uint64(r.index)
	r.beginChunk(c)
	r.requested.Push(&c.link)
	payload := wire.ControlPayload{First: uint64(c.offset), Second: uint64(c.end - c.offset), Third: c.serial}
	r.peer.conn.QueueControl(lane.Control{Kind: wire.RailRTR, Header: c.recv.id, Payload: payload})
}

// findChunk returns the chunk that a RailData record belongs to; nil for one of a message that was given up.
// It need not be the first: the Cancel of an earlier one comes by the message lane.
func (r *rail) findChunk(serial uint64) *recvChunk {
	for c := range r.requested.All() {
		if c.serial == serial {
			return c
		}
	}
	return nil
}

// PlaceRailData is PlaceData for a RailData record on the message lane.
func (p *Peer) PlaceRailData(serial uint64) []byte {
	if len(p.rails.rails) == 0 {
		return nil
	}
	return p.rails.rails[0].placeData(serial)
}

func (r *rail) placeData(serial uint64) []byte {
	if c := r.findChunk(serial); c != nil && c.recv.err == nil {
		return r.peer.engine.Requests.Place(c.recv.request, c.offset, c.end)
	}
	return nil
}

// OnRailData takes a RailData record from the message lane.
func (p *Peer) OnRailData(serial uint64, data []byte) error {
	if len(p.rails.rails) == 0 {
		return newRailIndexError(serial & 0xff)
	}
	return p.rails.rails[0].onData(serial, data)
}

func (r *rail) onData(serial uint64, data []byte) error {
	r.watchdog.receivedData = true
	c := r.findChunk(serial)
	if c == nil {
		return nil
	}
	recv := c.recv
	if len(data) > c.end-c.offset {
		return newFragmentError(recv.id, len(data), c.end-c.offset)
	}
	if recv.err == nil {
		recv.err = recv.request.Buffer.Unpack(c.offset, data)
	}
	recv.received += len(data)
	r.receivedBytes += len(data)
	c.offset += len(data)
	if c.offset < c.end {
		return nil
	}
	r.endChunk(c)
	if recv.received == recv.expected {
		recv.acknowledge()
	}
	r.peer.requestChunks()
	return nil
}

// dropChunks forgets the chunks of a message that will not be finished.
func (r *Recv) dropChunks() {
	drop := func(queue *pool.Queue[*recvChunk]) {
		for c := range queue.All() {
			if c.recv == r {
				c.free()
			}
		}
	}
	drop(&r.peer.rails.retries)
	for _, rail := range r.peer.rails.rails {
		drop(&rail.requested)
	}
	r.peer.requestChunks()
}

// reassignChunks leaves what was requested on the rail to the others.
func (r *rail) reassignChunks() {
	for c := range r.requested.All() {
		c.link.Remove()
		c.rail = nil
		r.outstanding--
		r.peer.rails.retries.Push(&c.link)
	}
}

// Only a transport can say that a rail is dead, and it takes seconds to be sure. The receiver need not
// be: it requests a stalled rail's chunks on the others, drops them if they still
// arrive, and tries that rail again after a back-off.
const (
	watchdogInterval = 100 * time.Millisecond
	// MinRailBackoff is the shortest time for which a stalled rail is not used.
	MinRailBackoff = time.Second
	maxRailBackoff = 30 * time.Second
)

type railWatchdog struct {
	receivedData   bool          // since the last check
	awaitedData    bool          // chunks were requested at the last check
	backoff        time.Duration // doubles until a chunk arrives whole
	suspendedUntil time.Duration // 0 unless the rail is suspended
}

func (p *Peer) armWatchdog() {
	if !p.rails.watchdogPending {
		p.rails.watchdogPending = true
		p.engine.Lanes.Sched.PostAfter(watchdogInterval, p.checkRails)
	}
}

func (p *Peer) checkRails() {
	rails := p.rails.rails
	p.rails.watchdogPending = false
	if p.conn.HasEnded() {
		return
	}
	// A sender that is stopped, or not polling, sends nothing on any rail.
	senderResponds := rails[0].requested.Empty()
	for _, r := range rails {
		senderResponds = senderResponds || r.watchdog.receivedData
	}
	now := sys.Now()
	for _, r := range rails[1:] {
		if w := &r.watchdog; w.awaitedData && !r.requested.Empty() && !w.receivedData && senderResponds {
			w.backoff = min(max(2*w.backoff, MinRailBackoff), maxRailBackoff)
			w.suspendedUntil = now + w.backoff
			r.reassignChunks()
		} else if now >= w.suspendedUntil {
			w.suspendedUntil = 0
		}
	}
	p.requestChunks()
	for _, r := range rails {
		w := &r.watchdog
		w.receivedData = false
		w.awaitedData = !r.requested.Empty()
		if w.awaitedData || w.suspendedUntil != 0 {
			p.armWatchdog()
		}
	}
}
