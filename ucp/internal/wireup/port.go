package wireup

import (
	"context"
	"errors"
	"math"
	"net"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
)

// The delay after a failed accept doubles from the minimum to the maximum.
const (
	minAcceptDelay = 5 * time.Millisecond
	maxAcceptDelay = 200 * time.Millisecond
)

// A port runs the acceptor's side of handshakes on one listening socket.
type port struct {
	*nodeState
	socket     net.Listener
	credential credential
	// onRequest grants or refuses an authenticated dialer's request.
	onRequest func(context.Context, *handshake) error
}

// serve runs until ctx ends. When it returns, the socket is closed and every handshake is over.
func (p *port) serve(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		<-ctx.Done()
		_ = p.socket.Close()
	})
	for conn := p.accept(ctx); conn != nil; conn = p.accept(ctx) {
		connCtx, end := context.WithCancelCause(ctx)
		g := p.handshakeLimiter.admit(ctx, end)
		running.Go(func() {
			defer end(nil)
			if g != nil {
				defer g.release()
				p.runHandshake(connCtx, conn, g)
			}
			_ = conn.Close()
		})
	}
}

// accept retries after failures, and returns nil only when ctx has ended.
func (p *port) accept(ctx context.Context) net.Conn {
	for delay := minAcceptDelay; ; delay = min(2*delay, maxAcceptDelay) {
		conn, err := p.socket.Accept()
		if err == nil {
			return conn
		}
		if ctx.Err() != nil {
			return nil
		}
		p.warnings.accept.Do(func() {
			p.log.Warn("cannot accept connections; retrying", printableField("address", p.socket.Addr().String()),
				printableField("error", sys.AnnotateFDLimit(unwrapOpError(err)).Error()))
		})
		p.handshakeLimiter.evictOverdue(math.MaxInt) // they may hold the descriptors that are lacking
		sleepContext(ctx, delay)
	}
}

func (p *port) runHandshake(ctx context.Context, conn net.Conn, g *pendingHandshake) {
	ctx, cancel := context.WithTimeoutCause(ctx, p.handshakeLimits.acceptTimeout, errHandshakeTimeout)
	defer cancel()
	defer interruptOn(ctx, conn)()
	peer := peerSocket(conn)
	h, err := p.acceptHandshake(conn, p.credential, g.markAuthenticated)
	if err == nil {
		peer = h.peer.describe(peer)
		err = p.onRequest(ctx, h)
	}
	if err != nil {
		p.reportFailure(peer, preferContextCause(ctx, err))
	}
}

// reportFailure counts a failed incoming handshake, and warns of it if a real peer was refused.
func (s *nodeState) reportFailure(peer string, err error) {
	fields := []zap.Field{printableField("peer", peer), printableField("error", err.Error())}
	switch {
	case errors.Is(err, status.ErrClosed):
		return
	case isRefusal(err):
		s.counters.Refused.Inc()
		s.warnings.refusal.Do(func() { s.log.Warn("refused a connection", fields...) })
		return
	case errors.Is(err, errHandshakeTimeout):
		s.counters.TimedOut.Inc()
	default:
		s.counters.Dropped.Inc()
	}
	s.log.Debug("dropped a connection", fields...)
}

func isRefusal(err error) bool {
	if sent, ok := errors.AsType[sentRefusalError](err); ok {
		return sent.refusal != refusedOtherWorker // routine, where hosts have an address in common
	}
	_, noLane := errors.AsType[*noLaneError](err)
	_, rejected := errors.AsType[tlsError](err)
	return noLane || rejected || errors.Is(err, status.ErrVersion)
}

// warnings rate-limits the log messages that unauthenticated peers can trigger.
type warnings struct{ accept, refusal *rate.Sometimes }

func newWarnings() warnings {
	return warnings{
		accept:  &rate.Sometimes{Interval: time.Hour},
		refusal: &rate.Sometimes{First: 10, Interval: time.Minute},
	}
}

func printableField(key, text string) zap.Field { return zap.String(key, status.Printable(text)) }
