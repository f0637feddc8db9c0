// Package uct is the contract between raw transports and their users.
//
// A [Component] opens memory domains. A [Domain] registers memory and opens an
// [Interface] on a [poll.Loop]. Two interfaces that share a socket ([Channel])
// make a pair of endpoints with [Connect]. An [Endpoint] sends active messages,
// and imports keys through which it puts, gets and applies atomics.
//
// Transports move bytes and nothing more: they never match tags or choose a
// protocol, and return [ErrFull] instead of queueing. What each can do, and at what
// cost, is in its [Attr].
//
// # Ownership
//
// Components and domains are safe for concurrent use. Interfaces, endpoints and
// imported keys take no locks: they belong to the owner of their loop, who drives
// them by polling that loop. The exceptions are marked.
//
// A [Receiver] or [Completion] is called only from a poll of the loop, or from
// [Endpoint.Close]. It may start operations, but must not poll the loop or close an endpoint.
package uct

import (
	"context"
	"errors"
	"time"

	"github.com/gocx-project/gocx/ucs/poll"
)

// The two outcomes of an operation that are not failures. Compare them with ==.
var (
	// ErrFull says that nothing was done. Try again after a poll; an armed loop
	// wakes when there may be capacity.
	ErrFull = errors.New("transport full")
	// ErrPending says that the operation has started, and that its Completion
	// will be called exactly once. Until then its buffer belongs to the transport.
	ErrPending = errors.New("operation pending")
)

// A Completion receives the result of an operation that returned [ErrPending].
type Completion interface {
	Complete(err error)
}

// A Component is one transport.
type Component interface {
	// Name is the transport's name in settings and handshakes, such as "shm".
	Name() string
	// Open returns the transport's memory domains. If it cannot work here, the
	// error is an [*UnusableError].
	Open(config Config) ([]Domain, error)
}

// Config holds the settings that concern transports. The zero value works.
type Config struct {
	// NetDevices limits network transports to these devices. Empty means all.
	NetDevices []string
	// Keepalive is the interval between probes of a silent peer; four intervals without a response fail
	// the endpoint. Zero means [DefaultKeepalive].
	Keepalive time.Duration
	// NoDirect disables direct access to this process's memory by peers, and to theirs by this process.
	NoDirect bool
	// GIDIndex is the entry of an RDMA port's GID table to use. Nil chooses one for each peer.
	GIDIndex *int
	// ServiceLevel, 0 to 15, and TrafficClass mark RDMA packets for the network's queues.
	ServiceLevel, TrafficClass uint8
}

// DefaultKeepalive finds a dead link within 30 seconds.
const DefaultKeepalive = 5 * time.Second

// UnusableError says why a transport cannot work on this machine, and how to fix that.
type UnusableError struct {
	Cause  error
	Remedy string
}

// Error returns the cause and the remedy.
func (e *UnusableError) Error() string { return e.Cause.Error() + " (" + e.Remedy + ")" }

// Unwrap returns the cause.
func (e *UnusableError) Unwrap() error { return e.Cause }

// An Interface makes endpoints on one loop.
type Interface interface {
	// Connect runs this transport's side of a handshake while the peer runs
	// its own, and verifies that the transport works between them. Call it through
	// the package's [Connect], which keeps the two sides in lockstep. The channel is
	// nil for a transport whose reach is [Process].
	//
	// Unlike the other methods it blocks, may be called from any goroutine, and
	// touches nothing that the loop's owner uses.
	Connect(ctx context.Context, channel *Channel) (Endpoint, error)
	// Close frees the interface. Its endpoints must be closed first.
	Close() error
}

// Loop is what drives interfaces and their endpoints.
type Loop = poll.Loop
