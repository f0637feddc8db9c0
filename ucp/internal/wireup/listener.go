package wireup

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"

	"github.com/gocx-project/gocx/ucs/status"
)

var errListenerClosed = fmt.Errorf("the listener is %w", status.ErrClosed)

// Dial makes a new link to the listener at address: "host:port", or a Unix
// socket's path, which contains '/' or starts with '@'. The secret must be the
// listener's, or empty if that has none. Dial does not wait for the peer's Accept.
// A config that is not nil replaces [Config.TLS], here and in Listen.
func (n *Node[E]) Dial(ctx context.Context, address string, secret []byte, config *tls.Config) (none E, err error) {
	deadline, _ := ctx.Deadline()
	ctx, end, err := n.beginDial(ctx)
	if err != nil {
		return none, err
	}
	defer end()
	h, err := n.dialHandshake(ctx, address, credential{secret: secret, tls: cmp.Or(cloneTLSConfig(config), n.tls)})
	if err != nil {
		return none, err
	}
	defer func() { _ = h.conn.Close() }()
	h.deadline = deadline
	if _, err := h.request(ctx, 0); err != nil {
		return none, err
	}
	link, err := h.buildLink(ctx, roleDialer)
	if err != nil {
		return none, err
	}
	return n.newEndpoint(link), nil
}

// A Listener runs incoming handshakes in the background, and queues their links for Accept.
type Listener[E any] struct {
	node    *Node[E]
	address net.Addr
	ready   chan *Link
	slots   chan struct{} // one for each link that is in ready or on its way there
	ctx     context.Context
	cancel  context.CancelCauseFunc
	stopped chan struct{}
}

// Listen opens a listener at address, which is written as for [Node.Dial]. Unless
// secret is empty, dialers must authenticate with it. A socket file that nobody listens on is replaced.
func (n *Node[E]) Listen(address string, secret []byte, config *tls.Config) (*Listener[E], error) {
	config = cmp.Or(cloneTLSConfig(config), n.tls)
	if err := checkServerTLS(config); err != nil {
		return nil, err
	}
	if err := n.beginCall(); err != nil {
		return nil, err
	}
	defer n.busy.Done()
	socket, err := listenSocket(n.ctx, address)
	if err != nil {
		return nil, preferContextCause(n.ctx, err)
	}
	l := &Listener[E]{
		node:    n,
		address: socket.Addr(),
		ready:   make(chan *Link, n.handshakeLimits.backlog),
		slots:   make(chan struct{}, n.handshakeLimits.backlog),
		stopped: make(chan struct{}),
	}
	l.ctx, l.cancel = context.WithCancelCause(n.ctx)
	p := &port{n.nodeState, socket, credential{secret: bytes.Clone(secret), tls: config}, l.enqueueLink}
	n.busy.Go(func() {
		defer close(l.stopped)
		p.serve(l.ctx)
		close(l.ready)
		for link := range l.ready {
			link.discard()
		}
	})
	return l, nil
}

func (l *Listener[E]) enqueueLink(ctx context.Context, h *handshake) error {
	select {
	case l.slots <- struct{}{}:
	default:
		return refusedBacklog.sendTo(h.conn, nil)
	}
	link, err := h.grant(ctx, 0)
	if err != nil {
		<-l.slots
		return err
	}
	l.ready <- link
	return nil
}

// Accept returns the endpoint of the oldest queued link, or waits for one.
func (l *Listener[E]) Accept(ctx context.Context) (none E, err error) {
	if err := l.node.beginCall(); err != nil {
		return none, err
	}
	defer l.node.busy.Done()
	for l.ctx.Err() == nil {
		if ctx.Err() != nil {
			return none, canceledError(ctx)
		}
		select {
		case link, open := <-l.ready:
			if open {
				<-l.slots
				return l.node.newEndpoint(link), nil
			}
		case <-l.ctx.Done():
		case <-ctx.Done():
		}
	}
	return none, context.Cause(l.ctx)
}

// Addr returns the address that the listener is bound to.
func (l *Listener[E]) Addr() net.Addr { return l.address }

// Close frees the address, and ends the handshakes and the links that were not
// accepted. It is idempotent, and returns nil.
func (l *Listener[E]) Close() error {
	l.cancel(errListenerClosed)
	<-l.stopped
	return nil
}
