// Package wireup turns an address into a [Link]: a set of lanes that both sides have negotiated and tested.
//
// A connection goes through these steps: find a socket (route.go, port.go), start TLS (tls.go),
// authenticate (auth.go), exchange hellos (hello.go), request the link (listener.go, pair.go), connect
// transports (lanes.go), and add rails (rails.go). handshake.go sequences them; docs/handshake.md
// has the format.
//
// This is the control plane: it blocks on ordinary goroutines and never touches
// a worker's loop. Everything is safe for concurrent use. Errors wrap a kind from
// [status], and leave the operation and the peer to the caller.
package wireup

import (
	"crypto/tls"
	"net"
	"slices"

	"go.uber.org/zap"

	"github.com/gocx-project/gocx/ucs/stats"
	"github.com/gocx-project/gocx/uct"
)

// Version is the wire version. It covers addresses, the handshake and all that
// lanes carry afterwards: raise it when any of them changes.
const Version = 2

// A Transport is one of a worker's interfaces.
type Transport struct {
	Name      string // the same on every worker; see also Family
	Attr      uct.Attr
	Devices   []uct.Device
	Interface uct.Interface
}

// A Rejection says why a transport is not used.
type Rejection struct {
	Transport, Reason string
}

// Limits is what a worker tells its peers about itself.
type Limits struct {
	// EagerCredit is how many bytes a peer may send ahead of their receives.
	EagerCredit uint64
}

// Counters counts how handshakes ended.
type Counters struct {
	Done     stats.Counter `stat:"handshakes_done" help:"Handshakes that made a link, in either direction."`
	Refused  stats.Counter `stat:"handshakes_refused" help:"Dialers refused for their version, secret, TLS or transports, or by a full backlog."`
	TimedOut stats.Counter `stat:"handshakes_timed_out" help:"Incoming connections closed by the handshake timeout."`
	Dropped  stats.Counter `stat:"handshakes_dropped" help:"Incoming connections that sent malformed data, disconnected, addressed another worker or were not needed."`
}

// Config describes the worker that a [Node] connects. E is its endpoint type.
type Config[E any] struct {
	Name       string
	Transports []Transport
	// Unavailable lists the transports that are deselected or unusable here. Peers are
	// told, for their explanations.
	Unavailable []Rejection
	// FallbackDevices lists the devices for handshakes if some transport carries messages off this host,
	// but none has an IP address. It may be nil.
	FallbackDevices func() []uct.Device
	Limits          Limits
	// MaxRails bounds a link's lanes for bulk data, the message lane included, so
	// 0 and 1 mean no [Link.Rails]. The lower of the two sides' wins, and at most 8.
	MaxRails int
	// TLS, unless nil, secures Address and Connect, and is the default of Listen and Dial.
	TLS      *tls.Config
	Log      *zap.Logger // may be nil
	Counters *Counters   // may be nil
	// NewEndpoint is called exactly once for each link that reaches the application, on any goroutine. It
	// must not block or call the node. The endpoint then owns the lanes and rails.
	NewEndpoint func(*Link) E
}

// A Lane is a transport's endpoint to the peer, not yet started.
type Lane struct {
	Transport *Transport // points into Config.Transports
	Endpoint  uct.Endpoint
	Device    string // the local device that it uses; empty if that is unknown
}

// A Link is a finished connection.
type Link struct {
	// Peer names the other side, and is safe to print.
	Peer string
	// PeerID is the other side's [Node.ID] if the link was made by Connect, and otherwise 0.
	PeerID uint64
	// LocalAddr and RemoteAddr are the ends of the handshake's socket; nil for a link to oneself.
	LocalAddr, RemoteAddr net.Addr
	// TLS describes that socket's session, if it has one.
	TLS *tls.ConnectionState
	// Limits are the peer's.
	Limits Limits
	// Lanes are in the same order on both sides, and no transport appears twice.
	// The first has CapMessages; the rest have CapGet and register memory.
	Lanes []Lane
	// Rails are further message lanes, for bulk data, of transports in the family of
	// Lanes[0]. They are in the same order on both sides, and the endpoint closes them too.
	Rails []Lane
	// Rejected says why each other transport, ours or the peer's, lost, and why
	// each rail that was tried is missing.
	Rejected []Rejection

	onRelease func() // nil unless Connect would return this link
}

// Release says that the link's endpoint has ended, so that the next Connect
// makes a new one. Any goroutine may call it, any number of times.
func (l *Link) Release() {
	if l.onRelease != nil {
		l.onRelease()
	}
}

// discard closes a link that has no endpoint.
func (l *Link) discard() {
	for _, lane := range slices.Concat(l.Lanes, l.Rails) {
		_ = lane.Endpoint.Close()
	}
}
