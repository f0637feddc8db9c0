//go:build system

package e2e

import (
	"testing"
	"time"
)

var withTLS = withEnv(tlsVariable + "=1")

func TestSystemLivenessWithTLS(t *testing.T) {
	t.Parallel()
	for _, state := range []string{"idle", "streaming", "window full", "stopped peer"} {
		t.Run(state, func(t *testing.T) {
			t.Parallel()
			c := newVethLink(t, ipv4, defaultWorker, shortKeepalive, withTimeout(time.Minute), withTLS)
			if c.lane = tcpTLS; state == "stopped peer" {
				checkStoppedPeer(t, c)
			} else {
				checkDeadLink(t, c, state, deadLinkTimeout)
			}
		})
	}
}

func TestSystemRailsWithTLS(t *testing.T) {
	t.Parallel()
	from, to := joinOnRails([]*peer{newHost(t, withTLS), newHost(t, withTLS)}, defaultWorker, 200, 200)
	tcpTLS.requireOn(from, to)
	for _, bulk := range bulkTransfers {
		bulk.run(from, to, 4<<20)
	}
	if first, second := to.getRailBytes(); first == 0 || second == 0 {
		t.Errorf("the rails received %v and %v bytes", first, second)
	}
}
