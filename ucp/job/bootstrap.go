package job

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/gocx-project/gocx/ucp"
)

const (
	// How long a rank waits for the list of missing ranks after its own deadline.
	gracePeriod = 5 * time.Second
	// The delay between dials of a root that is not listening doubles from the minimum to the maximum.
	minRedialDelay = 2 * time.Millisecond
	maxRedialDelay = 500 * time.Millisecond
	// The key under which rank 0 publishes its address by PMI.
	rootKey = "gocx-root"
)

// A bootstrap is a rank's connection to the coordinator. It has a worker of its own, which
// always makes progress, and leaves the application all of its tags and handlers.
type bootstrap struct {
	launchInfo
	worker        *ucp.Worker
	messageCipher messageCipher
	coordinator   *ucp.Endpoint
	listener      *ucp.Listener // on rank 0, without PMI

	mu      sync.Mutex // one barrier at a time
	failure error
}

// openBootstrap finds the coordinator, and on rank 0 starts it. Closing c ends the bootstrap.
func openBootstrap(ctx context.Context, c *ucp.Context, tlsConfig *tls.Config, p launchInfo, pmi *pmiClient) (m *bootstrap, err error) {
	graceCtx, cancel := withGracePeriod(ctx)
	defer cancel()
	m = &bootstrap{launchInfo: p}
	config := ucp.WorkerConfig{Name: fmt.Sprintf("rank %d (bootstrap)", p.rank), TLS: tlsConfig}
	var server *coordinator
	if p.rank == 0 {
		server = newCoordinator(p.size, m.closeRoot)
		config.OnDisconnect = server.handleDisconnect
	}
	if m.worker, err = c.NewWorker(config); err != nil {
		return nil, err
	}
	var address []byte // the coordinator's, if it is known
	if server != nil {
		if address, err = m.worker.Address(); err != nil {
			return nil, err
		}
	}
	secret := []byte(p.secret)
	if pmi != nil {
		if address, err = m.shareByPMI(ctx, pmi, address); err != nil {
			return nil, err
		}
		secret = address
	}
	if m.messageCipher, err = newMessageCipher(secret); err != nil {
		return nil, err
	}
	if server != nil {
		server.messageCipher = m.messageCipher
		m.worker.SetHandler(requestID, server.handle)
	}
	if address == nil {
		return m, m.dialRoot(ctx)
	}
	if m.coordinator, err = m.worker.Connect(graceCtx, address); err == nil && pmi == nil {
		err = m.listenAtRoot()
	}
	return m, err
}

// shareByPMI gives every rank the address that rank 0 has.
func (m *bootstrap) shareByPMI(ctx context.Context, pmi *pmiClient, address []byte) ([]byte, error) {
	if m.rank == 0 {
		if err := pmi.publish(ctx, rootKey, address); err != nil {
			return nil, err
		}
	}
	if err := pmi.awaitAll(ctx, m.launchInfo); err != nil {
		return nil, err
	}
	return pmi.fetch(ctx, rootKey)
}

func (m *bootstrap) listenAtRoot() (err error) {
	if m.listener, err = m.worker.Listen(listenAddress(m.root), ucp.WithSecret([]byte(m.secret))); err != nil {
		return err
	}
	go func() {
		for {
			if _, err := m.listener.Accept(context.Background()); err != nil {
				return
			}
		}
	}()
	return nil
}

// closeRoot runs on the coordinator, and only after rank 0 has arrived, which it does once it listens.
func (m *bootstrap) closeRoot() {
	if m.listener != nil {
		_ = m.listener.Close() // never fails
	}
}

// listenAddress widens a root with a host's name to all of the host's addresses. The name
// may resolve to loopback here and not elsewhere, or be unknown until the pod is ready.
func listenAddress(root string) string {
	host, port, err := net.SplitHostPort(root)
	if _, notIP := netip.ParseAddr(host); err != nil || notIP == nil || strings.EqualFold(host, "localhost") || strings.ContainsAny(root, "/@") {
		return root
	}
	return ":" + port
}

func (m *bootstrap) dialRoot(ctx context.Context) error {
	var last error
	for delay := minRedialDelay; ; delay = min(2*delay, maxRedialDelay) {
		ep, err := m.worker.Dial(ctx, m.root, ucp.WithSecret([]byte(m.secret)))
		switch {
		case errors.Is(err, ucp.ErrUnreachable):
			last = err
		case !errors.Is(err, ucp.ErrCanceled):
			m.coordinator = ep
			return err
		case last == nil:
			last = err
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return &MissingError{Ranks: []int{0}, Unseen: m.size - 2, cause: fmt.Errorf("%w; %w", canceledError(ctx), stripPrefix(last))}
		}
	}
}

// exchangeAddresses runs the first barrier, and returns every rank's workerInfo.
func (m *bootstrap) exchangeAddresses(ctx context.Context, local workerInfo) ([]workerInfo, error) {
	a, err := m.sendRequest(ctx, request{Verb: verbJoin, Rank: m.rank, Size: m.size, Worker: local})
	return a.Workers, err
}

func (m *bootstrap) barrier(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.failure == nil {
		_, m.failure = m.sendRequest(ctx, request{Verb: verbBarrier})
	}
	return m.failure
}

// sendRequest waits at a barrier. If ctx ends, it cancels the barrier for all ranks and reports the missing ones.
func (m *bootstrap) sendRequest(ctx context.Context, r request) (a response, err error) {
	sealed, err := m.exchange(ctx, r)
	if err != nil {
		if errors.Is(err, ucp.ErrPeerClosed) || errors.Is(err, ucp.ErrPeerLost) {
			err = rankLeftError(0)
		}
		return a, err
	}
	if a, err = unseal(m.messageCipher, sealed, func(a *response) bool { return a.isValid(r.Verb, m.size) }); err != nil {
		return a, err
	}
	return a, a.err(ctx)
}

// err is nil if the barrier is passed.
func (a *response) err(ctx context.Context) error {
	switch {
	case a.Refusal != "":
		return fmt.Errorf("%w: rank 0 refused this process: %.200s", ucp.ErrInvalid, a.Refusal)
	case a.Left != nil:
		return rankLeftError(*a.Left)
	case len(a.Missing) > 0 && ctx.Err() != nil:
		return &MissingError{Ranks: a.Missing, cause: canceledError(ctx)}
	case len(a.Missing) > 0:
		return &MissingError{Ranks: a.Missing}
	}
	return nil
}

func rankLeftError(rank int) error {
	return fmt.Errorf("%w: rank %d has left the job", ucp.ErrPeerLost, rank)
}

// withGracePeriod returns a context that ends gracePeriod after ctx. It is for steps that wait for no
// other rank, so that a timeout is always reported by a barrier, with the missing ranks.
func withGracePeriod(ctx context.Context) (context.Context, context.CancelFunc) {
	graceCtx, cancel := context.WithCancel(context.Background())
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(gracePeriod, cancel) })
	return graceCtx, func() {
		stop()
		cancel()
	}
}

func (m *bootstrap) exchange(ctx context.Context, r request) ([]byte, error) {
	graceCtx, cancel := withGracePeriod(ctx)
	defer cancel()

	// If a send fails so does the receive, unless a coordinator that has since closed left the reason.
	_ = m.coordinator.SendMessage(graceCtx, requestID, nil, seal(m.messageCipher, r))
	if _, err := m.worker.Probe(ctx, m.coordinator, ucp.Match{Tag: responseTag}); errors.Is(err, ucp.ErrCanceled) {
		_ = m.coordinator.SendMessage(graceCtx, requestID, nil, seal(m.messageCipher, request{Verb: verbCancel}))
	}
	sealed, _, err := m.worker.RecvNew(graceCtx, m.coordinator, ucp.Match{Tag: responseTag}, m.size*maxResponsePerRank)
	if errors.Is(err, ucp.ErrCanceled) {
		err = fmt.Errorf("%w, and rank 0 does not answer", canceledError(ctx))
	}
	return sealed, err
}
