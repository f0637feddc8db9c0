//go:build rdma && softroce

package rdma_test

import (
	"errors"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucp/internal/wire"
)

// These tests know the guest's two devices, and break them.

func on(devices string) option { return func(c *ucp.Config) { c.NetDevices = devices } }

func TestRailsShareADirectRead(t *testing.T) {
	rails := func(c *ucp.Config) { c.MaxRendezvousRails = 4 }
	a, b := open(t, rails), open(t, rails)
	ab, ba := connect(t, a, b)
	region, err := a.Allocate(4<<20, ucp.RegionConfig{Access: ucp.RemoteRead})
	requireNoError(t, err)
	total := 0
	for _, data := range [][]byte{newRandomBytes(size), newRandomBytes(3<<20 + 1), fillRandom(region.Bytes()[99:])} {
		transferAndVerify(t, ab, ba, data)
		total += len(data)
	}
	explained := ba.Explain()
	if getCounter(b.worker.Counters(), "direct_reads") != 3 {
		t.Errorf("expected 3 direct reads:\n%s", explained)
	}
	// Shares follow each rail's rate. What is certain is a first window of chunks on each, for each long message.
	const minRailBytes = 2 * wire.RailWindow * 32 << 10
	received := 0
	for _, match := range regexp.MustCompile(`rail on rxe[01]:1, (\d+) bytes`).FindAllStringSubmatch(explained, -1) {
		railBytes, err := strconv.Atoi(match[1])
		requireNoError(t, err)
		if railBytes < minRailBytes || railBytes > total-minRailBytes {
			t.Errorf("a rail carried %d of %d bytes, expected at least %d on each:\n%s", railBytes, total, minRailBytes, explained)
		}
		received += railBytes
	}
	if received != total {
		t.Errorf("the rails carried %d bytes, expected %d:\n%s", received, total, explained)
	}
}

func TestDevicesAndGIDsCanBeNamed(t *testing.T) {
	named := func(c *ucp.Config) { c.NetDevices, c.IBGIDIndex = " RXE1:1 ", new(1) }
	a, b := open(t, named), open(t, named)
	address, err := b.worker.Address()
	requireNoError(t, err)
	ab, err := a.worker.Connect(newTestContext(t), address)
	requireNoError(t, err)
	assertContains(t, ab.Explain(), "rc_verbs   messages")
	assertContains(t, a.Explain(), "devices: rxe1:1\n")
}

// Both devices are active, but on different networks.
func TestUnreachablePortLeavesTCP(t *testing.T) {
	withTCP := func(c *ucp.Config) { c.Transports = "rc,tcp" }
	ab, ba := connect(t, open(t, withTCP, on("rxe0,lo")), open(t, withTCP, on("rxe1,lo")))
	transferAndVerify(t, ab, ba, newRandomBytes(size))
	if !slices.Equal(ab.Transports(), []string{"tcp"}) {
		t.Errorf("the lanes are %v", ab.Transports())
	}
	assertContains(t, ab.Explain(), "rc_verbs   peer unreachable", "to 10.9.1.1")
}

func TestDeadLinkEndsAnIdleEndpoint(t *testing.T) {
	quick := func(c *ucp.Config) { c.KeepaliveInterval = time.Second }
	ab, ba := connect(t, open(t, quick, on("rxe1")), open(t, quick, on("rxe1")))
	transferAndVerify(t, ab, ba, newRandomBytes(100))
	requireNoError(t, exec.Command("ip", "link", "set", "v1", "down").Run())
	defer func() { requireNoError(t, exec.Command("ip", "link", "set", "v1", "up").Run()) }()
	start := time.Now()
	_, err := ab.Recv(newTestContext(t), matchTag(9), nil)
	if t.Log(time.Since(start), err); !errors.Is(err, ucp.ErrPeerLost) || time.Since(start) > 10*time.Second {
		t.Errorf("got %v after %v", err, time.Since(start))
	}
}
