package ucp

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"

	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/wireup"
	"github.com/gocx-project/gocx/ucs/debug/eventlog"
	"github.com/gocx-project/gocx/ucs/pool"
)

// An Option adjusts [Worker.Listen] or [Worker.Dial].
type Option func(*options)

type options struct {
	secret    []byte
	hasSecret bool
	tls       *tls.Config
}

// WithSecret admits only peers that know secret too. It is copied, proven both ways, and never sent.
// An empty secret fails the call with [ErrInvalid].
func WithSecret(secret []byte) Option {
	secret = slices.Clone(secret)
	return func(o *options) {
		o.secret = secret
		o.hasSecret = true
	}
}

// WithTLS requires TLS with this configuration, in place of [WorkerConfig.TLS]; nil
// leaves that in force. The listener is the server, and its ClientAuth makes TLS
// mutual. A dialer without a ServerName expects the host that it dials, or
// "localhost" on a Unix socket. A lane that leaves the host is then encrypted or not used.
func WithTLS(config *tls.Config) Option { return func(o *options) { o.tls = config } }

// parseOptions checks the arguments of Listen and Dial. If it fails, address must not be printed.
func parseOptions(address string, list []Option) (o options, err error) {
	if wireup.IsWorkerAddress(address) {
		return o, fmt.Errorf("%w: address is a worker's address, which only Connect takes", ErrInvalid)
	}
	for _, apply := range list {
		apply(&o)
	}
	if o.hasSecret && len(o.secret) == 0 {
		return o, fmt.Errorf("%w: the secret of WithSecret is empty; omit the option to connect without one", ErrInvalid)
	}
	return o, nil
}

// A Listener accepts peers that dial it. It is safe for concurrent use, on either kind of worker.
type Listener struct {
	inner  *wireup.Listener[*Endpoint]
	events *eventlog.Log
}

// Listen listens on "host:port", or on a Unix socket if address contains a
// slash or starts with "@". Any goroutine may call it.
func (w *Worker) Listen(address string, options ...Option) (*Listener, error) {
	o, err := parseOptions(address, options)
	if err != nil {
		return nil, wrapError("listen", nil, err)
	}
	inner, err := w.node.Listen(address, o.secret, o.tls)
	if err != nil {
		return nil, &OpError{Op: "listen on " + address, Err: err}
	}
	return &Listener{inner, w.stats.EventLog()}, nil
}

// Accept returns the next peer. Nothing that it has sent is received before this.
func (l *Listener) Accept(ctx context.Context) (*Endpoint, error) {
	defer l.events.BeginCall("accept", "any, at "+l.Addr().String())()
	ep, err := l.inner.Accept(ctx)
	return ep, wrapError("accept", nil, err)
}

// Addr returns the address, with the port that was chosen if 0 was asked for.
func (l *Listener) Addr() net.Addr { return l.inner.Addr() }

// Close stops listening and drops the peers that were not accepted. Repeating it does nothing.
func (l *Listener) Close() error { return wrapError("close", nil, l.inner.Close()) }

// Dial connects to a listener, and then moves to the fastest transport that works
// between the two. The peer need not be in a call. Any goroutine may call it.
func (w *Worker) Dial(ctx context.Context, address string, options ...Option) (*Endpoint, error) {
	o, err := parseOptions(address, options)
	if err != nil {
		return nil, wrapError("dial", nil, err)
	}
	defer w.stats.EventLog().BeginCall("dial", address)()
	ep, err := w.node.Dial(ctx, address, o.secret, o.tls)
	if err != nil {
		return nil, w.recordConnectError(&OpError{Op: "dial", Peer: address, Err: err})
	}
	return ep, nil
}

// Address returns what another worker passes to [Worker.Connect], and opens this
// worker's ports. It holds a secret: whoever has it can connect. Any goroutine may call it.
func (w *Worker) Address() ([]byte, error) {
	address, err := w.node.Address()
	return address, wrapError("address", nil, err)
}

// Connect returns the endpoint to the worker with that address, which may be this
// one. Two workers have one such endpoint, whichever connects, even both at once.
// The peer need not be in a call, and address is not kept. Any goroutine may call it.
func (w *Worker) Connect(ctx context.Context, address []byte) (*Endpoint, error) {
	defer w.stats.EventLog().BeginCall("connect", "a worker, by its address")() // which holds a secret
	ep, err := w.node.Connect(ctx, address)
	if err != nil {
		return nil, w.recordConnectError(wrapError("connect", nil, err))
	}
	return ep, nil
}

// recordConnectError returns err. It needs no lock.
func (w *Worker) recordConnectError(err error) error {
	w.stats.EventLog().Record(err.Error())
	return err
}

// ID tells this worker from all others. It is random, never 0, and no secret. Any goroutine may call it.
func (w *Worker) ID() uint64 { return w.node.ID() }

// PeerID returns the peer's [Worker.ID] if either side made the endpoint by [Worker.Connect].
// It is 0 after a Dial or an Accept, whose peer holds no address. Any goroutine may call it.
func (ep *Endpoint) PeerID() uint64 { return ep.conn.Link.PeerID }

// LocalAddr returns this end of the socket of the two workers' handshake, whatever
// lanes they use now; nil on a worker's endpoint to itself. Any goroutine may call it.
func (ep *Endpoint) LocalAddr() net.Addr { return ep.conn.Link.LocalAddr }

// RemoteAddr is [Endpoint.LocalAddr] for the peer's end.
func (ep *Endpoint) RemoteAddr() net.Addr { return ep.conn.Link.RemoteAddr }

// TLS describes the endpoint's TLS session, with the peer's certificates, or is
// nil without one. It must not be changed. Any goroutine may call it.
func (ep *Endpoint) TLS() *tls.ConnectionState { return ep.conn.Link.TLS }

// StartConnect is the non-blocking form of [Worker.Connect]. The endpoint is in the request's Info.
// It copies the address. Like any request, this one is for a single-owner worker's owner to start.
func (w *Worker) StartConnect(r *Request, address []byte) {
	address = slices.Clone(address)
	w.startConnecting(r, "connect", func(ctx context.Context) (*Endpoint, error) { return w.Connect(ctx, address) })
}

// StartDial is the non-blocking form of [Worker.Dial]; see [Worker.StartConnect].
func (w *Worker) StartDial(r *Request, address string, options ...Option) {
	options = slices.Clone(options)
	w.startConnecting(r, "dial", func(ctx context.Context) (*Endpoint, error) { return w.Dial(ctx, address, options...) })
}

// A connectAttempt is the operation of a request whose handshake runs on a goroutine of its own.
type connectAttempt struct {
	link    pool.Link[*connectAttempt]
	worker  *Worker
	op      string
	request *request.Request
	stop    context.CancelFunc
}

func (w *Worker) startConnecting(r *Request, op string, connect func(context.Context) (*Endpoint, error)) {
	r.mustBeComplete()
	w.sched.Lock()
	if w.closing {
		w.requests.Reject(w.bind(r), op, nil, request.ErrWorkerClosed)
		w.endStart()
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	attempt := &connectAttempt{worker: w, op: op, request: w.bind(r), stop: stop}
	attempt.link.Value = attempt
	w.connecting.Push(&attempt.link)
	attempt.request.Begin(attempt)
	w.endStart()
	go func() {
		ep, err := connect(ctx)
		w.sched.Post(func() {
			if attempt.link.Queued() {
				attempt.complete(ep, err)
			} else if err == nil && op == "dial" { // canceled too late, and nobody else can know of the endpoint
				ep.beginClose()
			}
		})
	}()
}

func (c *connectAttempt) complete(ep *Endpoint, err error) {
	c.link.Remove()
	c.stop()
	c.worker.requests.Complete(c.request, request.Info{Conn: toConn(ep)}, err)
}

func (*connectAttempt) IsCommitted() bool { return false }

func (c *connectAttempt) Cancel(cause error) { c.complete(nil, wrapError(c.op, nil, cause)) }
