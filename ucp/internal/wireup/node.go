package wireup

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// handshakeLimits limits handshakes in time and number.
type handshakeLimits struct {
	acceptTimeout time.Duration // of a whole incoming handshake
	dialTimeout   time.Duration // of a caller whose context has no deadline
	gracePeriod   time.Duration // before an unauthenticated connection may be evicted
	stagger       time.Duration // between attempts on a peer's IP addresses
	railTimeout   time.Duration // to make the sockets of a link's rails
	handshakes    int           // incoming, at once, over all ports
	backlog       int           // unaccepted links of one listener
}

var defaultHandshakeLimits = handshakeLimits{
	acceptTimeout: 10 * time.Second,
	dialTimeout:   30 * time.Second,
	gracePeriod:   time.Second,
	stagger:       50 * time.Millisecond,
	railTimeout:   250 * time.Millisecond,
	handshakes:    1024,
	backlog:       4096,
}

var errNodeClosed = fmt.Errorf("the worker is %w", status.ErrClosed)

// A Node dials and accepts the connections of one worker.
type Node[E any] struct {
	*nodeState
	newEndpoint func(*Link) E
	pairs       pairTable[E]

	addressMu sync.Mutex
	address   []byte // nil until the worker's ports are open
}

// A nodeState is the part of a [Node] that does not depend on the endpoint type.
type nodeState struct {
	self             hello // but for the fields that differ between connections
	secret           [secretSize]byte
	tls              *tls.Config // may be nil
	transports       []Transport
	advertised       []*Transport // parallel to self.transportInfos
	fallback         []uct.Device
	handshakeLimits  handshakeLimits
	log              *zap.Logger
	counters         *Counters
	handshakeLimiter handshakeLimiter
	warnings         warnings

	ctx     context.Context // ends at Close
	cancel  context.CancelCauseFunc
	closeMu sync.Mutex     // orders beginCall against Close
	busy    sync.WaitGroup // goroutines, and calls that may create endpoints or hold sockets
}

// New returns a node. It opens no port and starts no goroutine.
func New[E any](config Config[E]) *Node[E] { return newNode(config, defaultHandshakeLimits) }

func newNode[E any](config Config[E], b handshakeLimits) *Node[E] {
	s := &nodeState{
		tls:              cloneTLSConfig(config.TLS),
		transports:       config.Transports,
		advertised:       peerTransports(config.Transports),
		handshakeLimits:  b,
		log:              cmp.Or(config.Log, zap.NewNop()),
		counters:         cmp.Or(config.Counters, new(Counters)),
		handshakeLimiter: handshakeLimiter{slots: make(chan struct{}, b.handshakes), gracePeriod: b.gracePeriod},
		warnings:         newWarnings(),
	}
	if config.FallbackDevices != nil && s.hasMessagesTo(uct.Network) && len(s.deviceAddresses()) == 0 {
		s.fallback = config.FallbackDevices()
	}
	s.self = newHello(config.Name, config.Limits, s.advertised, config.Unavailable)
	s.self.railLimit = min(max(config.MaxRails, 1), maxRails)
	_, _ = rand.Read(s.secret[:]) // never fails
	loopbackID()                  // read now, since descriptors may have run out by the first connection
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	return &Node[E]{
		nodeState:   s,
		newEndpoint: config.NewEndpoint,
		pairs:       pairTable[E]{self: s.self.id, byPeer: map[workerID]*pair[E]{}},
	}
}

// Close closes the node's ports and listeners, fails its handshakes with [status.ErrClosed] and waits
// for them. NewEndpoint is not called after it returns. Links that have an endpoint stay open. It is
// idempotent.
func (n *Node[E]) Close() {
	n.closeMu.Lock()
	n.cancel(errNodeClosed)
	n.closeMu.Unlock()
	n.busy.Wait()
}

// beginCall blocks Close until s.busy.Done is called.
func (s *nodeState) beginCall() error {
	s.closeMu.Lock()
	defer s.closeMu.Unlock()
	if s.ctx.Err() != nil {
		return errNodeClosed
	}
	s.busy.Add(1)
	return nil
}

// beginDial enters a call that makes a connection. The context that it returns
// ends with the caller's, at Close or at the default deadline, and its cause is
// then the error to report.
func (s *nodeState) beginDial(caller context.Context) (ctx context.Context, end func(), err error) {
	if caller.Err() != nil {
		return nil, nil, canceledError(caller)
	}
	if err := s.beginCall(); err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancelCause(s.ctx)
	stopAfterFunc := context.AfterFunc(caller, func() { cancel(canceledError(caller)) })
	stopTimer := func() {}
	if _, has := caller.Deadline(); !has {
		ctx, stopTimer = s.withDialTimeout(ctx)
	}
	return ctx, func() {
		stopAfterFunc()
		stopTimer()
		cancel(nil)
		s.busy.Done()
	}, nil
}

func (s *nodeState) withDialTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, s.handshakeLimits.dialTimeout,
		fmt.Errorf("%w: no response within %v", status.ErrUnreachable, s.handshakeLimits.dialTimeout))
}

func canceledError(caller context.Context) error {
	return fmt.Errorf("%w: %w", status.ErrCanceled, caller.Err())
}

// preferContextCause returns the cause of ctx's cancellation instead of the I/O error that resulted from it.
func preferContextCause(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// sleepContext waits for d, and reports whether ctx is still live.
func sleepContext(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
