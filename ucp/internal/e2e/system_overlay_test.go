//go:build system

package e2e

import (
	"fmt"
	"testing"
)

// An overlay gives each host one address with no subnet, and a route to the others.
func TestSystemHostsWithOnlyA32AddressConnect(t *testing.T) {
	addresses := [2]string{"192.0.2.1", "198.51.100.1"}
	c := newVethLink(t, family{"overlay", addresses, "/32"}, defaultWorker)
	for i, host := range c.hosts {
		runProgram.run(host, fmt.Sprint("ip route add default via ", addresses[1-i], " dev eth0 onlink"))
	}
	exchangeMessages(c.join())
	a, b := joinByAddress(c.hosts[0], c.hosts[1])
	tcp.requireOn(a, b)
	exchangeMessages(a, b)
}
