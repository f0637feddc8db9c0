// Package proto chooses protocols by cost. Each protocol gives cost lines for an operation
// on an endpoint's lanes; the lower envelope of all lines is a [Table] by size.
package proto

import (
	"math"

	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/uct"
)

// Protocol is a way to send a message. Package transfer implements each.
type Protocol uint8

// The protocols.
const (
	// Eager sends the message at once, as one record.
	Eager Protocol = iota
	// EagerMulti sends it at once, in several fragments.
	EagerMulti
	// Stream sends as many of its bytes as the byte stream's credit allows.
	Stream
	// RendezvousInline sends an RTS that contains the data, and waits for the receive.
	RendezvousInline
	// RendezvousCopy sends an RTS, and the data after the receiver's RTR.
	RendezvousCopy
	// RendezvousGet sends an RTS with a key, so that the receiver may also get the data itself.
	RendezvousGet
	// RendezvousMap sends an RTS with the key of an allocated region, which the receiver maps.
	RendezvousMap
	// RendezvousVector sends an RTS with a key and a list of segments, which the receiver gets in one operation.
	RendezvousVector
	// ProtocolCount is the number of protocols.
	ProtocolCount
)

var protocols = [ProtocolCount]struct {
	name     string
	getLines func(*costModel) []line
}{
	Eager:            {"eager", getEagerLines},
	EagerMulti:       {"multi-fragment eager", getEagerMultiLines},
	Stream:           {"stream", getOnlyLine},
	RendezvousInline: {"rendezvous with an inline payload", getInlineLines},
	RendezvousCopy:   {"rendezvous by copy", getCopyLines},
	RendezvousGet:    {"rendezvous by get", getGetLines},
	RendezvousMap:    {"rendezvous through a mapping", getMapLines},
	RendezvousVector: {"rendezvous by vector get", getOnlyLine},
}

// String names the protocol.
func (p Protocol) String() string { return protocols[p].name }

// IsRendezvous reports whether the protocol starts with an RTS.
func (p Protocol) IsRendezvous() bool { return p >= RendezvousInline }

// Operation is a kind of send, with the protocols that suit it.
type Operation uint8

// The operations.
const (
	TagSend Operation = iota
	TagSendSync
	TagSendWithoutCredit
	AMSend
	Put
	PutVector
	GetReply
	StreamWrite
	OperationCount
)

// A protocolSet has a bit for each protocol.
type protocolSet uint16

const (
	eagerProtocols      protocolSet = 1<<Eager | 1<<EagerMulti
	rendezvousProtocols protocolSet = 1<<RendezvousCopy | 1<<RendezvousGet | 1<<RendezvousMap
)

func (s protocolSet) has(p Protocol) bool { return s&(1<<p) != 0 }

type operationLimits struct {
	protocols protocolSet
	maxSingle int // the longest single fragment, with its class header, unless 0
	// Up to minEager a message is eager whatever the costs and settings say, and above maxEager, unless that is 0, it never is.
	minEager, maxEager int
	// alwaysExpected says that the receiver has the buffer when the message starts, so it never copies twice.
	alwaysExpected bool
}

// MaxSingleReply is the longest get reply in one record. A longer one is worth sending in place.
const MaxSingleReply = 4 << 10

var operations = [OperationCount]operationLimits{
	TagSend: {protocols: eagerProtocols | rendezvousProtocols},
	// The ID that the ATS names travels in the header of a first fragment.
	TagSendSync: {protocols: 1<<EagerMulti | rendezvousProtocols},
	// There may be a million of these, too many to register each.
	TagSendWithoutCredit: {protocols: 1<<RendezvousInline | 1<<RendezvousCopy | 1<<RendezvousMap},
	// A handler can count on getting data of up to that length, and no longer.
	AMSend:    {protocols: eagerProtocols | rendezvousProtocols, maxSingle: wire.MaxEagerAM, minEager: wire.MaxEagerAM, maxEager: wire.MaxEagerAM},
	Put:       {protocols: eagerProtocols | rendezvousProtocols, alwaysExpected: true},
	PutVector: {protocols: 1 << RendezvousVector},
	// The initiator would have read the region itself if it could.
	GetReply:    {protocols: eagerProtocols | 1<<RendezvousCopy, maxSingle: MaxSingleReply, minEager: MaxEager, alwaysExpected: true},
	StreamWrite: {protocols: 1 << Stream},
}

// Scheme is the setting for how a rendezvous moves its data.
type Scheme uint8

// The schemes.
const (
	Auto Scheme = iota // whichever is measured to be faster
	Copy               // through the message lane
	Get                // by a get, where a lane can
)

const (
	// MaxEager is the longest eager message, unless a threshold says otherwise.
	MaxEager = 256 << 10
	// MaxExpectedEager takes its place where a rendezvous could gain neither a buffer nor a better lane.
	// Other messages wait behind an eager one, which is the only reason for a limit.
	MaxExpectedEager = 2 << 20
)

// Options describes an endpoint and one kind of memory. It is what a table is built from.
type Options struct {
	Message *uct.Attr // the message lane
	// Get is the lane through which the peer can get the memory, and Map the one through which it can map it. Either may be nil.
	Get, Map *GetCosts
	// HasBulkLane says that a rendezvous might move its data otherwise than through the message lane.
	HasBulkLane bool
	// Staging lists the ways to copy device memory to the host here and back at the peer. It is empty for host memory.
	Staging   []StagingCost
	CopyCost  float64 // nanoseconds a byte, in local memory
	Threshold int     // rendezvous from this size on; negative to choose by cost
	Scheme    Scheme
	// EagerLimit is the longest eager message that the peer's credit could ever allow.
	EagerLimit int
}

// GetCosts is what a get through a lane costs.
type GetCosts struct {
	Transfer, Registration uct.Cost
	Cached                 bool // registrations are kept for reuse
}

// A StagingCost is the cost of both copies of a staged message of up to MaxLength bytes.
type StagingCost struct {
	Cost      uct.Cost
	MaxLength int
}

// MinGetLength returns the length from which an RMA get through a lane is preferred to
// asking the peer. Asking needs the peer to poll, so it must be cheaper even for one record of that length.
func MinGetLength(message, direct *uct.Attr) int {
	if getFixedCost(direct.Transfer) <= 2*getFixedCost(message.Message) {
		return 0
	}
	return message.MaxShort / 4
}

const unlimited = math.MaxInt
