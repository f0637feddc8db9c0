package e2e

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/uct/ucttest"
)

// A node is what a peer keeps between commands.
type node struct {
	ctx        context.Context // of the running command
	context    *ucp.Context
	worker     *ucp.Worker
	listener   *ucp.Listener
	endpoints  []*ucp.Endpoint
	operations []*operation
	region     *ucp.Region
	key        *ucp.Key
}

type workerKind string

const (
	singleOwner   workerKind = "single"
	defaultWorker workerKind = "default"
)

// A lane is a transport list, which an endpoint must then use in full.
type lane string

const (
	shm lane = "shm"
	cma lane = "shm,cma"
	tcp lane = "tcp"
	// tcpTLS is tcp with TLS.
	tcpTLS lane = "tcp+tls"
)

const tlsVariable = "E2E_WITH_TLS"

func (l lane) isSocket() bool { return l == tcp || l == tcpTLS }

// settings leaves a rendezvous one way to move its data, and keeps traffic on loopback.
func (l lane) settings() option {
	return map[lane]option{
		shm:    withEnv("GOCX_TLS=posix"),
		cma:    withEnv("GOCX_TLS=posix,cma", "GOCX_RNDV_SCHEME=get_zcopy"),
		tcp:    withEnv("GOCX_TLS=tcp", "GOCX_NET_DEVICES=lo"),
		tcpTLS: withEnv("GOCX_TLS=tcp", "GOCX_NET_DEVICES=lo", tlsVariable+"=1"),
	}[l]
}

func eachLane(t *testing.T, f func(*testing.T, lane)) {
	for _, l := range []lane{shm, cma, tcp, tcpTLS} {
		t.Run(string(l), func(t *testing.T) { f(t, l) })
	}
}

func eachKind(t *testing.T, f func(*testing.T, workerKind)) {
	for _, kind := range []workerKind{singleOwner, defaultWorker} {
		t.Run(string(kind), func(t *testing.T) { f(t, kind) })
	}
}

func eachLaneAndKind(t *testing.T, f func(*testing.T, lane, workerKind)) {
	eachLane(t, func(t *testing.T, l lane) {
		eachKind(t, func(t *testing.T, kind workerKind) { f(t, l, kind) })
	})
}

// eachInParallel is eachLaneAndKind for tests that mostly wait.
func eachInParallel(t *testing.T, f func(*testing.T, lane, workerKind)) {
	t.Parallel()
	for _, l := range []lane{shm, cma, tcp, tcpTLS} {
		for _, kind := range []workerKind{singleOwner, defaultWorker} {
			t.Run(fmt.Sprint(l, "/", kind), func(t *testing.T) {
				t.Parallel()
				f(t, l, kind)
			})
		}
	}
}

var (
	open = defineVoidCommand(func(n *node, kind workerKind) (err error) {
		config := ucp.WorkerConfig{SingleOwner: kind == singleOwner}
		if os.Getenv(tlsVariable) != "" { // ucp's own tests cover the checking of certificates
			config.TLS = &tls.Config{Certificates: ucttest.LoopbackTLS().Certificates, InsecureSkipVerify: true}
		}
		if n.context, err = ucp.Open(ucp.Config{}); err == nil {
			n.worker, err = n.context.NewWorker(config)
		}
		return err
	})
	closeContext = defineVoidCommand(func(n *node, _ none) error { return n.context.Close() })

	// listen keeps the listener that the node has, if any.
	listen = defineCommand(func(n *node, address string) (_ string, err error) {
		if n.listener == nil {
			if n.listener, err = n.worker.Listen(address); err != nil {
				return "", err
			}
		}
		return n.listener.Addr().String(), nil
	})
	workerAddress = defineCommand(func(n *node, _ none) ([]byte, error) { return n.worker.Address() })

	accept  = defineCommand(func(n *node, _ none) (int, error) { return n.addEndpoint(n.listener.Accept(n.ctx)) })
	dial    = defineCommand(func(n *node, address string) (int, error) { return n.addEndpoint(n.worker.Dial(n.ctx, address)) })
	connect = defineCommand(func(n *node, address []byte) (int, error) { return n.addEndpoint(n.worker.Connect(n.ctx, address)) })

	getTransports = defineCommand(func(n *node, id int) (lane, error) {
		l := lane(strings.Join(n.endpoints[id].Transports(), ","))
		if n.endpoints[id].TLS() != nil {
			l += "+tls"
		}
		return l, nil
	})
	explain       = defineCommand(func(n *node, id int) (string, error) { return n.endpoints[id].Explain(), nil })
	endpointError = defineVoidCommand(func(n *node, id int) error { return n.endpoints[id].Err() })
	closeEndpoint = defineVoidCommand(func(n *node, id int) error { return n.endpoints[id].Close() })

	progress = defineVoidCommand(func(n *node, _ none) error {
		n.worker.Progress()
		return nil
	})
	// waitInWorker waits for a message that never comes.
	waitInWorker = defineVoidCommand(func(n *node, d time.Duration) error {
		ctx, cancel := context.WithTimeout(n.ctx, d)
		defer cancel()
		if _, err := n.worker.Recv(ctx, ucp.Match{Tag: unsentTag}, nil); !errors.Is(err, context.DeadlineExceeded) {
			return errors.Join(errors.New("a receive ended before its deadline"), err)
		}
		return nil
	})
	getCounter = defineCommand(func(n *node, name string) (uint64, error) {
		for _, sample := range n.worker.Counters() {
			if sample.Name == name {
				return sample.Value, nil
			}
		}
		return 0, fmt.Errorf("no counter is named %s", name)
	})
)

const (
	loopback          = "127.0.0.1:0"
	unsentTag ucp.Tag = 1 << 60
)

func (n *node) addEndpoint(ep *ucp.Endpoint, err error) (int, error) {
	if err == nil {
		n.endpoints = append(n.endpoints, ep)
	}
	return len(n.endpoints) - 1, err
}

// start returns a peer with a worker.
func start(t *testing.T, kind workerKind, options ...option) *peer {
	t.Helper()
	p := spawn(t, options...)
	p.checkLeaks()
	open.run(p, kind)
	return p
}

// A connectionEnd is one of a peer's endpoints.
type connectionEnd struct {
	*peer
	id int
}

// joinAt has the client dial the server, which listens at address.
func joinAt(address string, client, server *peer) (connectionEnd, connectionEnd) {
	client.t.Helper()
	return connectionEnd{client, dial.run(client, listen.run(server, address))}, connectionEnd{server, accept.run(server, none{})}
}

// joinByAddress has both connect to the other's worker address at once.
func joinByAddress(a, b *peer) (connectionEnd, connectionEnd) {
	a.t.Helper()
	toA, toB := workerAddress.run(a, none{}), workerAddress.run(b, none{})
	first, second := connect.start(a, toB), connect.start(b, toA)
	return connectionEnd{a, first.get()}, connectionEnd{b, second.get()}
}

// start returns a peer that has only this lane.
func (l lane) start(t *testing.T, kind workerKind, options ...option) *peer {
	t.Helper()
	return start(t, kind, slices.Insert(options, 0, l.settings())...)
}

// join connects two peers over loopback, and checks that they get this lane.
func (l lane) join(client, server *peer) (connectionEnd, connectionEnd) {
	client.t.Helper()
	a, b := joinAt(loopback, client, server)
	l.requireOn(a, b)
	return a, b
}

func (l lane) requireOn(ends ...connectionEnd) {
	for _, e := range ends {
		e.t.Helper()
		got := getTransports.run(e.peer, e.id)
		if got == l {
			continue
		}
		why := explain.run(e.peer, e.id)
		if l == cma && (strings.Contains(why, "Yama") || strings.Contains(why, "seccomp")) {
			e.t.Skipf("this system denies cma:\n%s", why)
		}
		e.t.Fatalf("the lanes are %s, expected %s:\n%s", got, l, why)
	}
}

// newPair returns the ends of a connection between two new peers.
func newPair(t *testing.T, l lane, kind workerKind, options ...option) (connectionEnd, connectionEnd) {
	t.Helper()
	return l.join(l.start(t, kind, options...), l.start(t, kind, options...))
}

// pollUntil has the peers poll in turn until done, and no further.
func pollUntil(what string, done func() bool, peers ...*peer) {
	t := peers[0].t
	t.Helper()
	waitUntil(t, func() error {
		for _, p := range peers {
			if done() {
				return nil
			}
			progress.run(p, none{})
		}
		return fmt.Errorf("timed out waiting until %s", what)
	})
}
