//go:build rdma

package rdma_test

import (
	"errors"
	"testing"

	"github.com/gocx-project/gocx/ucp"
)

func TestConnectWithoutTCP(t *testing.T) {
	a, b := open(t), open(t)
	here, err := a.worker.Address()
	requireNoError(t, err)
	there, err := b.worker.Address()
	requireNoError(t, err)
	ab, err := a.worker.Connect(newTestContext(t), there)
	requireNoError(t, err)
	ba, err := b.worker.Connect(newTestContext(t), here)
	requireNoError(t, err)
	transferAndVerify(t, ab, ba, newRandomBytes(100))
	assertContains(t, ab.Explain(), "rc_verbs   messages", "not in the transport list")
}

func TestRDMAComesBeforeTCP(t *testing.T) {
	withTCP := func(c *ucp.Config) { c.Transports = "rc,tcp" }
	ab, _ := connect(t, open(t, withTCP), open(t, withTCP))
	assertContains(t, ab.Explain(), "rc_verbs   messages", "rc_verbs costs less")
}

func TestUnlinkedTransportIsExplained(t *testing.T) {
	bare := func(c *ucp.Config) { c.Components, c.Transports = nil, "all" }
	ab, _ := connect(t, open(t, bare), open(t, bare))
	assertContains(t, ab.Explain(), "the program has no RDMA transport")
}

func TestAbsentGIDIndex(t *testing.T) {
	p := open(t, func(c *ucp.Config) { c.Transports, c.IBGIDIndex = "rc,tcp", new(250) })
	assertContains(t, p.Explain(), "no GID at index 250")
	if _, err := ucp.Open(ucp.Config{Transports: "rc"}); !errors.Is(err, ucp.ErrUnsupported) {
		t.Errorf("with only RDMA selected, and none linked in: %v", err)
	}
}
