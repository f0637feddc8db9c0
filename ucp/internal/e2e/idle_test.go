package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/gocx-project/gocx/ucp"
)

func TestIdleWorkerSleeps(t *testing.T) {
	const window = 1200 * time.Millisecond // takes in a trim and a liveness check
	eachInParallel(t, func(t *testing.T, l lane, kind workerKind) {
		client, server := newPair(t, l, kind)
		exchangeMessages(client, server)
		assertIdle := func(when string) {
			assertCPUShare(server.peer, "waiting "+when, 0.01, func() { waitInWorker.run(server.peer, window) })
			if kind == defaultWorker {
				assertCPUShare(server.peer, "in no call "+when, 0.01, func() { time.Sleep(window) })
			}
		}
		assertIdle("with a peer")
		client.kill()
		assertIdle("after it left")
		requireErrorIs(t, "the endpoint", endpointError.tryRun(server.peer, server.id), ucp.ErrPeerLost)
	})
}

func TestIdleEndpointReleasesItsMemory(t *testing.T) {
	eachInParallel(t, func(t *testing.T, l lane, kind workerKind) {
		// A first connection, which carries nothing, sets up what a process needs only once.
		first, second := newPair(t, l, kind)
		bases := measureBaselines(first.peer, second.peer)
		a, b := l.join(first.peer, second.peer)
		for _, size := range []int{4 << 10, 100 << 10, 2 << 20, 8 << 20} {
			transmit(a, b, 8<<20/size, size)
			transmit(b, a, 8<<20/size, size)
		}
		waitForUsage(bases, hasNoMemoryGrowth)

		transmit(a, b, 100, 8) // a side that only sends must give its receive buffer back too
		waitForUsage(bases, hasNoMemoryGrowth)
		exchangeMessages(a, b)
	})
}

var (
	dialAndClose = defineVoidCommand(func(n *node, c churn) error {
		return c.repeat(func() (*ucp.Endpoint, error) {
			ep, err := n.worker.Dial(n.ctx, c.Address)
			if err == nil {
				err = ep.Send(n.ctx, 0, make([]byte, 8))
			}
			return ep, err
		})
	})
	acceptAndClose = defineVoidCommand(func(n *node, c churn) error {
		return c.repeat(func() (*ucp.Endpoint, error) {
			ep, err := n.listener.Accept(n.ctx)
			if err == nil {
				_, err = ep.Recv(n.ctx, ucp.AnyTag, make([]byte, 8))
			}
			return ep, err
		})
	})
)

type churn struct {
	Address string
	Count   int
}

func (c churn) repeat(use func() (*ucp.Endpoint, error)) error {
	for i := range c.Count {
		ep, err := use()
		if err == nil {
			err = ep.Close()
		}
		if err != nil {
			return fmt.Errorf("endpoint %d: %w", i, err)
		}
	}
	return nil
}

// checkChurn opens and closes count endpoints, in batches that the listener's backlog holds.
func checkChurn(client, server *peer, count int) {
	const batch = 50
	c := churn{listen.run(server, loopback), batch}
	run := func(count int) {
		for range count / batch {
			accepted := acceptAndClose.start(server, c)
			dialAndClose.run(client, c)
			accepted.get()
		}
	}
	run(batch)
	bases := measureBaselines(client, server)
	run(count)
	waitForUsage(bases, hasNoGrowth)
}

func TestClosedEndpointsLeakNothing(t *testing.T) {
	eachInParallel(t, func(t *testing.T, l lane, kind workerKind) {
		a, b := newPair(t, l, kind)
		checkChurn(a.peer, b.peer, 300)
	})
}
