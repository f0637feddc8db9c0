package wireup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gocx-project/gocx/ucs/status"
)

// ID identifies this worker. It is random, never 0, and not secret.
func (n *Node[E]) ID() uint64 { return uint64(n.self.id) }

// Connect returns the endpoint to the worker whose [Node.Address] is given. There
// is one for each pair of workers until it is released, whichever side asked first.
//
// Concurrent calls share one attempt. If all are canceled after the link was requested, it is still
// built and passed to NewEndpoint, since the peer may already depend on it.
func (n *Node[E]) Connect(ctx context.Context, address []byte) (none E, err error) {
	a, err := decodeAddress(address)
	if err != nil {
		return none, err
	}
	ctx, end, err := n.beginDial(ctx)
	if err != nil {
		return none, err
	}
	defer end()
	for ctx.Err() == nil {
		p, attempt := n.pairs.addWaiter(n.ctx, a.id)
		if attempt != nil {
			n.busy.Go(func() { n.runAttempt(attempt, p, a) })
		}
		select {
		case <-p.done:
			// When the peer's attempt fails, ours has yet to be made.
			if p.err == nil || !p.incoming {
				return p.endpoint, p.err
			}
		case <-ctx.Done():
			n.pairs.removeWaiter(p)
		}
	}
	return none, n.annotateTimeout(ctx, a)
}

// annotateTimeout adds to a timeout the sockets that were tried, which the caller cannot read from the address.
func (s *nodeState) annotateTimeout(ctx context.Context, a *workerAddress) error {
	err := context.Cause(ctx)
	if !errors.Is(err, status.ErrUnreachable) && !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	unixName, tcp := s.listRoutes(a)
	if unixName != "" {
		tcp = slices.Insert(tcp, 0, unixName)
	}
	return fmt.Errorf("%w (the worker's sockets: %s)", err, strings.Join(tcp, ", "))
}

func (n *Node[E]) runAttempt(ctx context.Context, p *pair[E], a *workerAddress) {
	link, err := n.dialPair(ctx, p, a)
	if n.pairs.becomeBuilder(p) {
		n.completePair(p, link, preferContextCause(ctx, err))
	}
}

func (n *Node[E]) dialPair(ctx context.Context, p *pair[E], a *workerAddress) (*Link, error) {
	if a.id == n.self.id {
		if !n.pairs.becomeBuilder(p) {
			return nil, errSuperseded
		}
		return n.linkToSelf(ctx)
	}
	h, err := n.findPeer(ctx, a)
	if err != nil {
		return nil, err
	}
	defer func() { _ = h.conn.Close() }()
	attempt, err := n.pairs.beginRequest(p)
	if err != nil {
		return nil, err
	}
	ctx, cancel := n.withDialTimeout(ctx) // callers' deadlines no longer end it
	defer cancel()
	peerAttempts, err := h.request(ctx, attempt)
	if err != nil {
		return nil, err
	}
	if !n.pairs.becomeBuilder(p) {
		return nil, errSuperseded
	}
	p.peerAttempts = peerAttempts
	return h.buildLink(ctx, roleDialer)
}

// acceptPair handles a peer's Connect.
func (n *Node[E]) acceptPair(ctx context.Context, h *handshake) error {
	if h.peer.id == n.self.id {
		return malformedError("link request")
	}
	p, attempts, err := n.pairs.admit(ctx, h.peer.id, h.peer.attempt)
	if err != nil {
		return err
	}
	link, err := h.grant(ctx, attempts)
	n.completePair(p, link, err)
	return err
}

// completePair finishes p with a link or an error. NewEndpoint runs outside the table's lock, which
// Release takes while the endpoint's owner holds its own locks.
func (n *Node[E]) completePair(p *pair[E], link *Link, err error) {
	p.err = err
	if err == nil {
		link.PeerID, link.onRelease = uint64(p.peer), func() { n.pairs.release(p) }
		p.endpoint = n.newEndpoint(link)
	}
	n.pairs.publish(p)
}
