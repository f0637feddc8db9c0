//go:build system

package wireup

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func (c *child) ip(commands ...string) {
	c.t.Helper()
	for _, command := range commands {
		assertEqual(c.t, "ip "+command, `<nil> ""`, c.ask("ip", command))
	}
}

// Two network namespaces simulate hosts. Each lists first an address that both
// have, then one at which the other's packets vanish, and last the one that works.
func TestSystemTwoHosts(t *testing.T) {
	a, b := startChild(t, syscall.CLONE_NEWNET), startChild(t, syscall.CLONE_NEWNET)
	hosts := []*child{a, b}
	for i, host := range hosts {
		host.ip("link set lo up", "link add bridge0 type veth peer name guest0", "link set bridge0 up", "link set guest0 up",
			"address add 172.17.0.1/16 dev bridge0", fmt.Sprintf("address add 172.17.1.%d/16 dev bridge0", i+1))
	}
	a.ip(fmt.Sprintf("link add eth0 index 100 type veth peer name eth0 index 101 netns %d", b.command.Process.Pid))
	for i, host := range hosts {
		host.ip(fmt.Sprintf("address add 10.9.0.%d/24 dev eth0", i+1), "link set eth0 up")
	}
	for _, host := range hosts {
		waitUntil(t, "carrier", func() bool { return strings.Count(host.ask("ip", "-brief link"), " UP ") == 3 })
	}
	ofA, ofB := a.ask("open", "every device"), b.ask("open", "every device")

	assertContains(t, a.ask("connect", ofB), "via 10.9.0.2:", "[tcp]", "{shm the peer is on another host", "{cma the peer is on another host")
	assertContains(t, b.ask("connect", ofA), "via 10.9.0.1:", "[tcp]")
	// A shared directory is enough for shared memory.
	assertContains(t, a.ask("dial", b.ask("listen", filepath.Join(t.TempDir(), "s"))), "[shm")
}

func TestSystemLoopbackOfAnotherNamespace(t *testing.T) {
	a, b := startChild(t, syscall.CLONE_NEWNET), startChild(t, syscall.CLONE_NEWNET)
	a.ip("link set lo up")
	b.ip("link set lo up")
	a.ask("open", "every device")
	answer := a.ask("connect", b.ask("open", "every device"))
	assertContains(t, answer, "peer unreachable", "its loopback addresses are on another host or in another network namespace")
	if strings.Contains(answer, "127.0.0.1") {
		t.Errorf("our own loopback was tried: %s", answer)
	}
}
