package wireup

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

var (
	errRailLimit    = errors.New("MAX_RNDV_RAILS allows no more, here or on the peer")
	errFewerDomains = errors.New("the peer has fewer domains of this transport")
	errRailTimeout  = errors.New("connection timed out, as when a firewall drops its packets")
)

func railError(device string, cause error) error {
	return fmt.Errorf("no rail on %s: %w", cmp.Or(device, "a further domain"), cause)
}

func noRail(t *Transport, device string, cause error) Rejection {
	return Rejection{status.Printable(t.Name), status.Printable(railError(device, cause).Error())}
}

// A railBuilder gives a link one rail, with a socket of its own, for each
// further pair of devices. These exchanges go over the link's channel:
//
//	dialer                      acceptor
//	device list       <->       device list     the end, if no devices pair up
//	                  <-        ports, tokens
//	   on each rail's socket at once: authentication with the token, then uct.Connect
//	outcomes          ->
//	                  <-        outcomes
//
// A rail is kept if both outcomes report success. Only a failure of the channel fails the link.
type railBuilder struct {
	link    *Link
	channel *uct.Channel
	as      role
	limit   int           // of the message lane and the rails together
	timeout time.Duration // for all rails, which are connected concurrently
	tls     *tls.Config   // the link's, which each rail repeats; may be nil
}

// A rail is a lane that is being connected.
type rail struct {
	railPath
	endpoint uct.Endpoint
	err      error // why there is no endpoint
	cancel   context.CancelFunc
	done     chan struct{} // orders the writing of endpoint and err before their reading
}

// addRails runs a [railBuilder] if both sides know that it may find something.
func (h *handshake) addRails(ctx context.Context, link *Link, selector *laneSelector, as role) error {
	// A Unix socket or a relay to one means that the peers are not connected by a network.
	if selector.first.traits&hasMultipleDevices == 0 || selector.atRailLimit() || isUnix(h.conn) || h.peer.unixSocket {
		return nil
	}
	b := railBuilder{link, selector.channel, as, selector.railLimit, h.handshakeLimits.railTimeout, h.tls}
	if !h.deadline.IsZero() { // a rail is not worth failing the call for
		b.timeout = min(b.timeout, time.Until(h.deadline)/2)
	}
	defer interruptOn(ctx, h.conn)()
	plan, err := b.negotiatePlan()
	if err != nil || len(plan) == 0 {
		return err
	}
	return b.build(ctx, plan)
}

func (b *railBuilder) exchange(message []byte) ([]byte, error) {
	reply, err := b.channel.Exchange(message)
	if err != nil {
		return nil, fmt.Errorf("%w: agreeing on rails: %w", status.ErrUnreachable, err)
	}
	return reply, nil
}

func (b *railBuilder) negotiatePlan() ([]railPath, error) {
	var localDevices deviceList
	// A socket on loopback leads to this host, or into a tunnel that rails would bypass.
	if !localIP(b.channel.Conn()).IsLoopback() {
		var rejected []Rejection
		localDevices, rejected = listRailDevices(b.link.Lanes[0])
		b.link.Rejected = append(b.link.Rejected, rejected...)
	}
	body, err := b.exchange(localDevices.encode())
	if err != nil {
		return nil, err
	}
	peerDevices, err := decodeDeviceList(body)
	return planRails(localDevices, peerDevices, b.as), err
}

// build adds to the link the planned rails that work, and the reasons for the rest.
// When it returns, its goroutines have ended and its ports are closed.
func (b *railBuilder) build(ctx context.Context, plan []railPath) error {
	rails := make([]rail, len(plan))
	for i, path := range plan {
		rails[i].railPath = path
	}
	defer func() {
		for i := range rails {
			rails[i].discard()
		}
	}()
	run := b.dialRails
	if b.as == roleAcceptor {
		run = b.acceptRails
	}
	peerOutcomes, err := run(ctx, rails)
	if err != nil {
		return err
	}
	transport := b.link.Lanes[0].Transport
	for i := range rails {
		r := &rails[i]
		cause := cmp.Or(r.err, peerOutcomes[i])
		if cause == nil && r.endpoint == nil {
			return malformedError("outcome of a rail that had no port")
		}
		if cause == nil && 1+len(b.link.Rails) >= b.limit {
			cause = errRailLimit
		}
		if cause != nil {
			b.link.Rejected = append(b.link.Rejected, noRail(transport, fmt.Sprintf("%s to %s", r.local.device, r.remote.ip), cause))
			continue
		}
		b.link.Rails = append(b.link.Rails, Lane{transport, r.endpoint, r.local.device})
		r.endpoint = nil
	}
	return nil
}

// dialRails is the dialer's side. It returns the peer's outcomes.
func (b *railBuilder) dialRails(ctx context.Context, rails []rail) ([]error, error) {
	body, err := b.exchange(nil)
	if err != nil {
		return nil, err
	}
	railTokens, err := decodeRailTokens(body, len(rails))
	if err != nil {
		return nil, err
	}
	// A deadline on ctx would reach the sockets, whose own timeout would then hide the cause.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer time.AfterFunc(b.timeout, func() { cancel(errRailTimeout) }).Stop()
	transport := b.link.Lanes[0].Transport
	for i, token := range railTokens {
		r := &rails[i]
		if token.port != 0 { // else the peer's outcome says why not
			token.tls = b.tls
			r.start(ctx, func(ctx context.Context) (uct.Endpoint, error) { return r.dial(ctx, transport, token) })
		}
	}
	if _, err := b.exchange(encodeOutcomes(rails)); err != nil {
		return nil, err
	}
	return b.receiveOutcomes(len(rails))
}

// acceptRails is the acceptor's side. It returns the peer's outcomes. The dialer enforces the timeout,
// so a rail that is refused at once causes no delay.
func (b *railBuilder) acceptRails(ctx context.Context, rails []rail) ([]error, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	transport := b.link.Lanes[0].Transport
	railTokens := make([]railToken, len(rails))
	for i := range rails {
		r := &rails[i]
		socket, err := r.listen(ctx, transport)
		r.err = err
		if err == nil {
			railTokens[i] = newRailToken(socket)
			railTokens[i].tls = b.tls
			r.start(ctx, func(ctx context.Context) (uct.Endpoint, error) {
				return r.accept(ctx, transport, socket, railTokens[i])
			})
		}
	}
	if _, err := b.exchange(encodeRailTokens(railTokens)); err != nil {
		return nil, err
	}
	peerOutcomes, err := b.receiveOutcomes(len(rails))
	if err != nil {
		return nil, err
	}
	// A rail that the dialer has connected lacks only bytes that are in flight.
	defer time.AfterFunc(b.timeout, func() { cancel(errRailTimeout) }).Stop()
	for i, failure := range peerOutcomes {
		if failure != nil {
			rails[i].discard()
			if errors.Is(rails[i].err, context.Canceled) {
				rails[i].err = nil // the peer's reason says more
			}
		}
	}
	_, err = b.exchange(encodeOutcomes(rails))
	return peerOutcomes, err
}

func (b *railBuilder) receiveOutcomes(count int) ([]error, error) {
	body, err := b.exchange(nil)
	if err != nil {
		return nil, err
	}
	return decodeOutcomes(body, count)
}

func (r *rail) start(ctx context.Context, connect func(context.Context) (uct.Endpoint, error)) {
	ctx, r.cancel = context.WithCancel(ctx)
	r.done = make(chan struct{})
	go func() {
		defer close(r.done)
		r.endpoint, r.err = connect(ctx)
		r.err = preferContextCause(ctx, r.err)
	}()
}

func (r *rail) wait() {
	if r.done != nil {
		<-r.done
	}
}

// discard ends the attempt, and closes an endpoint that the link has not taken.
func (r *rail) discard() {
	if r.cancel != nil {
		r.cancel()
	}
	r.wait()
	if r.endpoint != nil {
		_ = r.endpoint.Close()
		r.endpoint = nil
	}
}

// encodeOutcomes waits for each rail. An empty text means no error.
func encodeOutcomes(rails []rail) (b []byte) {
	for i := range rails {
		text := ""
		rails[i].wait()
		if rails[i].err != nil {
			text = rails[i].err.Error()
		}
		b = appendText(b, text, maxReason)
	}
	return b
}

func decodeOutcomes(b []byte, count int) ([]error, error) {
	d, outcomes := decoder{rest: b}, make([]error, count)
	for i := range outcomes {
		if text := d.text(maxReason); text != "" {
			outcomes[i] = errors.New("on the peer: " + text)
		}
	}
	if !d.finished() {
		return nil, malformedError("outcome of the rails")
	}
	return outcomes, nil
}
