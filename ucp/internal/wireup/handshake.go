package wireup

import (
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/gocx-project/gocx/uct"
)

// A handshake is a socket on which both sides have authenticated:
//
//	dialer                  acceptor
//	TLS              <->    TLS             if asked for; it carries the rest
//	auth request      ->
//	                  <-    challenge
//	authenticator     ->
//	                  <-    authenticator, hello
//	hello             ->                    on one socket, of those tried
//	                  <-    grant
//	lanes            <->    lanes
//	rails            <->    rails           if both have more devices
//
// Its holder closes conn; lanes that keep the socket have their own descriptor.
type handshake struct {
	*nodeState
	conn     net.Conn
	tls      *tls.Config // that of conn, for its rails; may be nil
	peer     *hello
	deadline time.Time // at which the dialer's caller would end it; may be zero
}

func (h *handshake) helloFrame(prefix []byte, attempt uint64) []byte {
	localHello := h.self
	localHello.attempt = attempt
	localHello.unixSocket = isUnix(h.conn)
	return appendFrame(prefix, frameHello, localHello.encode())
}

// dialHandshake dials and runs the handshake up to the acceptor's hello. Until then the acceptor has
// committed nothing, so several sockets may race.
func (s *nodeState) dialHandshake(ctx context.Context, address string, c credential) (*handshake, error) {
	conn, err := dialSocket(ctx, address)
	if err != nil {
		return nil, preferContextCause(ctx, err)
	}
	c = c.forAddress(address)
	h := &handshake{nodeState: s, tls: c.tls}
	stop := interruptOn(ctx, conn)
	if h.conn, err = c.authenticateAsDialer(conn); err == nil {
		h.peer, err = readHello(h.conn)
	}
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return h, nil
}

// request asks the acceptor for a link, and returns the count of attempts in its grant.
func (h *handshake) request(ctx context.Context, attempt uint64) (peerAttempts uint64, err error) {
	defer interruptOn(ctx, h.conn)()
	if err := writeAll(h.conn, h.helloFrame(nil, attempt)); err != nil {
		return 0, preferContextCause(ctx, err)
	}
	grant, err := readFrame(h.conn, frameGrant)
	if err != nil {
		return 0, preferContextCause(ctx, err)
	}
	d := decoder{rest: grant}
	peerAttempts = d.uint64()
	if !d.finished() {
		return 0, malformedError("grant")
	}
	return peerAttempts, nil
}

// acceptHandshake runs the acceptor's side up to the dialer's hello.
func (s *nodeState) acceptHandshake(conn net.Conn, c credential, onAuthenticated func()) (*handshake, error) {
	conn, authFrame, err := c.authenticateAsAcceptor(conn)
	if err != nil {
		return nil, err
	}
	onAuthenticated()
	h := &handshake{nodeState: s, conn: conn, tls: c.tls}
	if err := writeAll(conn, h.helloFrame(authFrame, 0)); err != nil {
		return nil, err
	}
	h.peer, err = readHello(conn)
	return h, err
}

// grant accepts the dialer's request, and builds the link.
func (h *handshake) grant(ctx context.Context, attempts uint64) (*Link, error) {
	if err := writeAll(h.conn, appendFrame(nil, frameGrant, le.AppendUint64(nil, attempts))); err != nil {
		return nil, err
	}
	return h.buildLink(ctx, roleAcceptor)
}

// buildLink connects the lanes and closes the socket.
func (h *handshake) buildLink(ctx context.Context, as role) (*Link, error) {
	link := &Link{Peer: h.peer.describe(peerSocket(h.conn)), Limits: h.peer.limits, LocalAddr: h.conn.LocalAddr(), RemoteAddr: h.conn.RemoteAddr()}
	channel := uct.NewChannel(h.conn, as == roleDialer)
	defer func() { _ = channel.Close() }()
	selector := laneSelector{
		channel:    channel,
		candidates: h.commonCandidates(h.peer, as),
		railLimit:  min(h.self.railLimit, h.peer.railLimit),
		// A relay joins sockets of two kinds, and passes no descriptors.
		remote: h.peer.unixSocket != isUnix(h.conn),
	}
	if secured, isTLS := h.conn.(*uct.TLSConn); isTLS {
		link.TLS = new(secured.ConnectionState())
		selector.requireEncryption()
	}
	err := h.addLanes(ctx, link, &selector, h.peer)
	if err == nil {
		err = h.addRails(ctx, link, &selector, as)
	}
	return h.finishLink(ctx, link, err)
}

// linkToSelf makes the link of a worker to its own address.
func (s *nodeState) linkToSelf(ctx context.Context) (*Link, error) {
	link := &Link{Peer: s.self.describe("its own address"), Limits: s.self.limits}
	return s.finishLink(ctx, link, s.addLanes(ctx, link, &laneSelector{candidates: s.inProcessCandidates()}, nil))
}

// addLanes gives link its lanes and its explanation. The peer is nil for a link to oneself.
func (s *nodeState) addLanes(ctx context.Context, link *Link, selector *laneSelector, peer *hello) error {
	err := selector.connect(ctx)
	link.Lanes = selector.lanes
	link.Rails = selector.rails
	link.Rejected = s.listRejections(selector, peer)
	if err == nil && len(link.Lanes) == 0 {
		return &noLaneError{rejected: link.Rejected, limit: selector.hitResourceLimit()}
	}
	return err
}

// finishLink counts a link that was made, or closes one whose making failed with err.
func (s *nodeState) finishLink(ctx context.Context, link *Link, err error) (*Link, error) {
	if err != nil {
		link.discard()
		return nil, preferContextCause(ctx, err)
	}
	s.counters.Done.Inc()
	return link, nil
}
