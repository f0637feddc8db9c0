package wireup

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// listRoutes returns the sockets at which to look for a worker: first the Unix one,
// if any, then the TCP ones in order.
func (s *nodeState) listRoutes(a *workerAddress) (unixName string, tcp []string) {
	var loopback []string
	for _, port := range a.ports {
		if !port.Addr().IsLoopback() {
			tcp = append(tcp, port.String())
		} else if a.loopback == loopbackID() {
			loopback = append(loopback, port.String())
		}
	}
	tcp = append(tcp, loopback...)
	// With no other route, the Unix socket at least yields the peer's rejection reasons.
	if a.hasUnix && (s.hasMessagesTo(uct.Host) || len(tcp) == 0) {
		unixName = a.id.socketName()
	}
	return unixName, tcp
}

// findPeer returns the first socket on which the worker at a authenticates.
func (s *nodeState) findPeer(ctx context.Context, a *workerAddress) (*handshake, error) {
	search := routeSearch{nodeState: s, credential: credential{a.id, a.secret[:], s.tls}}
	unixName, tcp := s.listRoutes(a)
	// The Unix socket is not raced: it is refused at once unless the peer is on this host.
	if unixName != "" {
		if h := search.record(search.try(ctx, unixName)); h != nil {
			return h, nil
		}
	}
	if h := search.race(ctx, tcp); h != nil {
		return h, nil
	}
	switch {
	case search.fatalErr != nil:
		return nil, search.fatalErr
	case len(tcp) < len(a.ports):
		search.failures = append(search.failures, "its loopback addresses are on another host or in another network namespace")
	case len(a.ports) == 0:
		search.failures = append(search.failures, "it has no network transport with a usable address")
	}
	return nil, fmt.Errorf("%w: %s", status.ErrUnreachable, strings.Join(search.failures, "; "))
}

// A routeSearch tries the sockets of one worker, and keeps why each failed.
type routeSearch struct {
	nodeState  *nodeState
	credential credential
	failures   []string
	fatalErr   error // a failure that says more than "not here"
}

type routeResult struct {
	route     string
	handshake *handshake
	err       error
}

func (r *routeSearch) try(ctx context.Context, route string) routeResult {
	h, err := r.nodeState.dialHandshake(ctx, route, r.credential)
	if err != nil {
		return routeResult{route: route, err: err}
	}
	if err := r.nodeState.checkSource(h.conn); err != nil {
		_ = h.conn.Close()
		return routeResult{route: route, err: err}
	}
	return routeResult{route: route, handshake: h}
}

// checkSource fails a socket that leaves by a device which the settings rule
// out. It could not become a lane, whereas one to another address may.
func (s *nodeState) checkSource(conn net.Conn) error {
	var err error
	source := localIP(conn)
	for device := range s.networkDevices {
		switch {
		case !slices.Contains(device.Addresses, source):
		case device.Unusable == nil:
			return nil
		default:
			err = fmt.Errorf("the route is through %s: %w", device.Name, device.Unusable)
		}
	}
	return err
}

func (r *routeSearch) record(result routeResult) *handshake {
	if errors.Is(result.err, status.ErrDenied) || errors.Is(result.err, status.ErrLimit) {
		r.fatalErr = result.err
	} else if result.err != nil {
		cause := strings.TrimPrefix(result.err.Error(), status.ErrUnreachable.Error()+": ")
		r.failures = append(r.failures, result.route+": "+cause)
	}
	return result.handshake
}

// race starts each route when an earlier one has failed or the stagger delay has expired. It returns
// once every other socket is closed.
func (r *routeSearch) race(ctx context.Context, routes []string) (winner *handshake) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	results := make(chan routeResult)
	for running := 0; running > 0 || len(routes) > 0; {
		var next <-chan time.Time
		if len(routes) > 0 {
			go func(route string) { results <- r.try(ctx, route) }(routes[0])
			routes = routes[1:]
			running++
			next = time.After(r.nodeState.handshakeLimits.stagger)
		}
		select {
		case <-next:
		case result := <-results:
			running--
			switch h := r.record(result); {
			case h == nil:
			case winner == nil:
				winner, routes = h, nil
				stop()
			default:
				_ = h.conn.Close()
			}
		}
	}
	return winner
}
