// Package statseg is the statistics segment: it publishes a worker's state to the other processes of the same user.
//
// The worker writes snapshots into a memfd, which is freed with the process. Readers open it through /proc,
// so the kernel controls access, and the worker is unaware of them. The format may change.
package statseg

// A Snapshot is a worker's state at one time. Its lists may be truncated.
type Snapshot struct {
	Summary
	Counters   map[string]uint64 `json:"counters"`
	Peers      []Peer            `json:"peers"`
	Pending    []Request         `json:"pending"`
	Unexpected []Message         `json:"unexpected"`
}

// Summary holds the worker-wide values.
type Summary struct {
	Timestamp   int64 `json:"-"` // as from eventlog.Now
	Rank        int   `json:"-"` // negative if unknown
	SingleOwner bool  `json:"single_owner"`
	// Waiting is set if the application was blocked in a call.
	Waiting bool `json:"waiting"`
	TrafficStats
	Endpoints int `json:"endpoints"`
	Sends     int `json:"sends"`
	// Receives counts the posted receives that are listed. Truncated is set if some request is not listed.
	Receives        int  `json:"receives"`
	Truncated       bool `json:"truncated"`
	UnexpectedCount int  `json:"unreceived"`
	Headers         int  `json:"headers"`
	HeaderBudget    int  `json:"header_budget"`
	UnhandledBytes  int  `json:"unhandled_bytes"`
	// UnhandledAMCount counts the active messages whose handler is not set.
	UnhandledAMCount int `json:"handlerless"`
}

// Traffic counts tagged and active messages, and their bytes with those of streams.
type Traffic struct {
	Sent          uint64 `json:"sent"`
	SentBytes     uint64 `json:"sent_bytes"`
	Received      uint64 `json:"received"`
	ReceivedBytes uint64 `json:"received_bytes"`
	// RMABytes counts the bytes of this side's puts, gets and atomics.
	RMABytes uint64 `json:"accessed_bytes"`
}

// TrafficStats is the total traffic, and that of the last second.
type TrafficStats struct {
	Total Traffic `json:"total"`
	Rate  Traffic `json:"per_second"`
}

// A Peer holds an endpoint's statistics.
type Peer struct {
	Name       string `json:"name"`
	Transports string `json:"transports"` // joined by "+", the message lane's first
	Rails      int    `json:"rails"`
	Closing    bool   `json:"closing"`
	TrafficStats
	// The message counts by protocol, and the length from which rendezvous is used.
	Eager               uint64 `json:"eager"`
	Fragmented          uint64 `json:"fragmented"`
	Rendezvous          uint64 `json:"rendezvous"`
	RendezvousThreshold int    `json:"rendezvous_from"`

	Sends           int  `json:"sends"`
	LaneFull        bool `json:"lane_full"`
	UnexpectedCount int  `json:"unreceived"`
	UnreadBytes     int  `json:"unread_bytes"`
	// This side's remaining send credit: eager bytes, RTS records and stream bytes.
	EagerCredit  int `json:"eager_credit"`
	RTSCredit    int `json:"offer_credit"`
	StreamCredit int `json:"stream_credit"`
}

// A Message is an unexpected tagged message.
type Message struct {
	Peer   string `json:"peer"`
	Tag    uint64 `json:"tag"`
	Length int    `json:"length"`
}

// A Request is an operation that has not completed.
type Request struct {
	Op               string  `json:"op"`
	Peer             string  `json:"peer"` // empty for any
	Tagged           bool    `json:"tagged"`
	Tag              uint64  `json:"tag"`
	Ignore           uint64  `json:"ignore"`
	Length           int     `json:"length"`
	TransferredBytes int     `json:"moved"`
	WaitReason       string  `json:"waits_for"`
	FirstSeenAt      int64   `json:"-"`           // the Timestamp of the first snapshot that listed it
	Age              float64 `json:"age_seconds"` // set by the reader
}
