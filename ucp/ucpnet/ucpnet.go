// Package ucpnet offers gocx as [net.Listener] and [net.Conn], so that a program
// written for sockets moves to shared memory or RDMA by changing a line:
//
//	l, err := ucpnet.Listen(":7000")                 // for http.Serve or grpc.Server.Serve
//	&http.Transport{DialContext: ucpnet.DialContext} // net/http
//	grpc.WithContextDialer(ucpnet.Dial)              // gRPC
//
// Both ends must use gocx. Addresses are those of [ucp.Worker.Listen]. The
// package's functions share one worker, which the environment configures and which
// lasts as long as the process; a [Network] uses the caller's. Any goroutine may call them.
package ucpnet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/gocx-project/gocx/ucp"
)

// A Network makes connections on one worker. It is safe for concurrent use.
type Network struct {
	worker  *ucp.Worker // nil for the package's own
	options []ucp.Option
}

// New returns a network that listens and dials on w, with options such as
// [ucp.WithTLS]. A nil w means the package's own worker. Closing w ends the
// connections. On a single-owner worker every call fails with [ucp.ErrInvalid].
func New(w *ucp.Worker, options ...ucp.Option) *Network {
	return &Network{w, slices.Clone(options)}
}

// Listen is [Network.Listen] on the package's own worker.
func Listen(address string) (net.Listener, error) { return New(nil).Listen(address) }

// Dial is [Network.Dial] on the package's own worker.
func Dial(ctx context.Context, address string) (net.Conn, error) { return New(nil).Dial(ctx, address) }

// DialContext is [Network.DialContext] on the package's own worker.
func DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return New(nil).DialContext(ctx, network, address)
}

// Listen listens on "host:port", or on a Unix socket if address contains a slash
// or starts with "@". Each connection that it accepts is a [*Conn].
func (n *Network) Listen(address string) (net.Listener, error) {
	w, err := n.usableWorker()
	if err != nil {
		return nil, netError("listen", nil, nil, err)
	}
	inner, err := w.Listen(address, n.options...)
	if err != nil {
		return nil, netError("listen", nil, nil, err)
	}
	return listener{inner}, nil
}

// Dial connects to a listener, and returns a [*Conn]. The context bounds only the dialing.
// A Unix socket may also be written as gRPC passes it: "unix:path" or "unix:///path".
func (n *Network) Dial(ctx context.Context, address string) (net.Conn, error) {
	if path, found := strings.CutPrefix(address, "unix:"); found {
		return n.DialContext(ctx, "unix", strings.TrimPrefix(path, "//"))
	}
	return n.dial(ctx, address)
}

func (n *Network) dial(ctx context.Context, address string) (net.Conn, error) {
	w, err := n.usableWorker()
	if err != nil {
		return nil, netError("dial", nil, nil, err)
	}
	ep, err := w.Dial(ctx, address, n.options...)
	if err != nil {
		return nil, netError("dial", nil, nil, err)
	}
	return newConn(ep), nil
}

// DialContext is [Network.Dial] in the form of [net.Dialer.DialContext]. The
// network is "tcp", "tcp4", "tcp6" or "unix". The first three are alike, and take a socket's path too.
func (n *Network) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	if !slices.Contains([]string{"tcp", "tcp4", "tcp6", "unix"}, network) {
		return nil, netError("dial", nil, nil, fmt.Errorf("%w: the network %q is neither tcp nor unix", ucp.ErrInvalid, network))
	}
	if network == "unix" && !strings.Contains(address, "/") && !strings.HasPrefix(address, "@") {
		address = "./" + address
	}
	return n.dial(ctx, address)
}

var errSingleOwner = fmt.Errorf("%w: a net.Conn serves many goroutines, and a single-owner worker only one", ucp.ErrInvalid)

func (n *Network) usableWorker() (*ucp.Worker, error) {
	switch {
	case n.worker == nil:
		return getSharedWorker()
	case n.worker.SingleOwner():
		return nil, errSingleOwner
	}
	return n.worker, nil
}

var shared struct {
	sync.Mutex
	worker *ucp.Worker
}

// getSharedWorker tries again after a failure, which may have been a lack of descriptors.
func getSharedWorker() (*ucp.Worker, error) {
	shared.Lock()
	defer shared.Unlock()
	if shared.worker == nil {
		c, err := ucp.Open(ucp.Config{})
		if err != nil {
			return nil, err
		}
		if shared.worker, err = c.NewWorker(ucp.WorkerConfig{Name: "ucpnet"}); err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	return shared.worker, nil
}

type listener struct{ *ucp.Listener }

func (l listener) Accept() (net.Conn, error) {
	ep, err := l.Listener.Accept(context.Background())
	if err != nil {
		return nil, netError("accept", nil, l.Addr(), err)
	}
	return newConn(ep), nil
}
