package stats

import (
	"time"

	"github.com/gocx-project/gocx/ucs/debug/statseg"
)

// These bound a snapshot's cost, whatever is queued.
const (
	MaxListedRequests   = 256 // posted receives, and again all other requests
	MaxListedUnexpected = 32
)

// What a pending request can wait for.
const (
	WaitMatch        = "a matching message"
	WaitPeerReceive  = "the peer to receive it"
	WaitPeerFetch    = "the peer's handler to fetch it"
	WaitEarlier      = "earlier operations on this endpoint"
	WaitTagCredit    = "credit: the peer holds too many unexpected messages"
	WaitStreamCredit = "credit: the peer has to read its stream"
	WaitStreamData   = "bytes on the stream"
	WaitLane         = "space in the lane: the peer is not polling, or the link is slow"
	WaitTransport    = "the transport to send it: the peer is not polling, or the link is slow"
	WaitData         = "its data: the sender has to poll"
	WaitGet          = "a get from the sender's memory"
	WaitReply        = "the peer's reply, or its device's"
	WaitDevice       = "earlier work on its buffer's device stream"
)

// A Snapshot is being filled by the packages that own a worker's state.
type Snapshot struct {
	statseg.Summary

	segment      *statseg.Segment
	interval     time.Duration
	requestsLeft int
}

// BeginRequests starts a group of at most MaxListedRequests.
func (s *Snapshot) BeginRequests() { s.requestsLeft = MaxListedRequests }

// Reserve reports whether one more request may be examined, and marks the snapshot as truncated if not.
func (s *Snapshot) Reserve() bool {
	s.requestsLeft--
	if s.requestsLeft < 0 {
		s.Truncated = true
	}
	return s.requestsLeft >= 0
}

// AddRequest lists a pending request.
func (s *Snapshot) AddRequest(entry *statseg.Request) { s.segment.AddRequest(entry) }

// AddMessage lists an unexpected message.
func (s *Snapshot) AddMessage(entry *statseg.Message) { s.segment.AddMessage(entry) }

// AddTransportSends lists, as one entry, the count sends that are in no queue of ucp's because a
// transport has them. They are taken to be the same ones for as long as the endpoint sends nothing.
func (s *Snapshot) AddTransportSends(e *Endpoint, peer string, count int) {
	if count <= 0 || s.requestsLeft < 0 {
		e.transportHeldSince = 0
		return
	}
	if e.transportHeldSince == 0 || e.Traffic.SentBytes != e.meter.Total.SentBytes {
		e.transportHeldSince = s.Timestamp
	}
	s.AddRequest(&statseg.Request{Op: "sends", Peer: peer, WaitReason: WaitTransport, FirstSeenAt: e.transportHeldSince})
}

// AddPeer lists an endpoint. It fills in the entry's transports and traffic.
func (s *Snapshot) AddPeer(e *Endpoint, entry *statseg.Peer) {
	entry.Transports = e.transports
	entry.TrafficStats = e.meter.measure(e.Traffic, s.interval)
	entry.Eager = e.Traffic.Sent - e.MultiFragmentSends - e.RendezvousSends
	entry.Fragmented = e.MultiFragmentSends
	entry.Rendezvous = e.RendezvousSends
	s.segment.AddPeer(entry)
}
