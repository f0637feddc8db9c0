//go:build system

package e2e

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
)

var hugeLengths = []int{1 << 31, 1<<31 + 1, 1 << 32, 1<<32 + 1}

// eachHugeLength passes prefixes of one buffer, since touching new memory takes longer than sending it.
func eachHugeLength(f func(tag ucp.Tag, b []byte) error) error {
	whole := make([]byte, hugeLengths[len(hugeLengths)-1])
	_ = unix.Madvise(whole, unix.MADV_HUGEPAGE) // only for speed
	for i, length := range hugeLengths {
		if err := f(ucp.Tag(i), whole[:length]); err != nil {
			return fmt.Errorf("%d bytes: %w", length, err)
		}
	}
	return nil
}

var (
	sendHuge = defineVoidCommand(func(n *node, id int) error {
		return eachHugeLength(func(tag ucp.Tag, b []byte) error { return n.endpoints[id].Send(n.ctx, tag, fill(b, tag)) })
	})
	receiveHuge = defineVoidCommand(func(n *node, id int) error {
		return eachHugeLength(func(tag ucp.Tag, b []byte) error {
			info, err := n.endpoints[id].Recv(n.ctx, ucp.AnyTag, b)
			if err != nil {
				return err
			}
			return verify(b, tag, info)
		})
	})
)

func TestSystemHugeMessages(t *testing.T) {
	eachLane(t, func(t *testing.T, l lane) {
		from, to := newPair(t, l, defaultWorker, withTimeout(5*time.Minute))
		sent := sendHuge.start(from.peer, from.id)
		receiveHuge.run(to.peer, to.id)
		sent.get()
		exchangeMessages(from, to)
	})
}

func TestSystemTenMillionUnexpectedMessages(t *testing.T) {
	for _, l := range []lane{shm, tcp} {
		t.Run(string(l), func(t *testing.T) {
			from, to := newPair(t, l, defaultWorker, withTimeout(5*time.Minute))
			bases := measureBaselines(from.peer, to.peer)
			checkFlood(from, to, 10_000_000, 4<<20, 1_000_000)
			waitForUsage(bases, hasNoGrowth)
		})
	}
}

func TestSystemHundredThousandEndpoints(t *testing.T) {
	t.Parallel()
	for l, kind := range map[lane]workerKind{cma: defaultWorker, tcp: singleOwner} {
		t.Run(string(l), func(t *testing.T) {
			t.Parallel()
			// Closed connections keep their ports for a minute, so they get a loopback of their own.
			server := newHost(t, l.settings())
			runProgram.run(server, "sysctl -w net.ipv4.tcp_max_tw_buckets=1000")
			open.run(server, kind)
			client := l.start(t, kind, inNamespaceOf(server))
			l.join(client, server)
			checkChurn(client, server, 100_000)
		})
	}
}
