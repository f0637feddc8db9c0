//go:build system

package wireup

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"
)

// railHosts are two network namespaces, joined by the veth pairs a0-b0, a1-b1 and a2-b2.
type railHosts struct{ a, b *child }

// joinHosts addresses pair i on host h, which is 1 or 2, as format says of the two numbers.
func joinHosts(t *testing.T, format string) railHosts {
	h := railHosts{startChild(t, syscall.CLONE_NEWNET), startChild(t, syscall.CLONE_NEWNET)}
	for i := range 3 {
		h.a.ip(fmt.Sprintf("link add a%d index 10%[1]d type veth peer name b%[1]d index 11%[1]d netns %d", i, h.b.command.Process.Pid))
		h.a.ip(fmt.Sprintf("address add "+format+" dev a%[1]d", i, 1), fmt.Sprintf("link set a%d up", i))
		h.b.ip(fmt.Sprintf("address add "+format+" dev b%[1]d", i, 2), fmt.Sprintf("link set b%d up", i))
	}
	for _, host := range []*child{h.a, h.b} {
		host.ip("link set lo up")
		host.awaitCarriers(3)
	}
	h.limit(4, 4, testTimeout)
	return h
}

func (c *child) awaitCarriers(count int) {
	waitUntil(c.t, "carrier", func() bool { return strings.Count(c.ask("ip", "-brief link"), " UP ") == count })
}

func (h railHosts) limit(atA, atB int, wait time.Duration) {
	assertEqual(h.a.t, "errors", "<nil><nil>", h.a.ask("rails", fmt.Sprint(atA, int64(wait)))+h.b.ask("rails", fmt.Sprint(atB, int64(wait))))
}

func (h railHosts) open() (addressOfB string) {
	h.a.ask("open", "every device")
	return h.b.ask("open", "every device")
}

// dial returns both sides' summaries, having checked that no port stays open for rails.
func (h railHosts) dial(verb, address string) (atA, atB string) {
	address = h.b.ask("listen", address)
	ports := h.b.ask("ss", "-Hltn")
	atA = h.a.ask(verb, address)
	assertContains(h.a.t, atA, "[tcp]")
	atB = h.b.ask("accept")
	assertEqual(h.b.t, "listening ports", ports, h.b.ask("ss", "-Hltn"))
	return atA, atB
}

// expect checks the message lane and the rails, in order, by what each carries both ways.
func (h railHosts) expect(pairs string) {
	h.a.t.Helper()
	h.a.ask("say")
	h.b.ask("say")
	assertEqual(h.a.t, "received at a", "["+strings.ReplaceAll(pairs, "#", "b")+"]", h.a.ask("receive"))
	assertEqual(h.a.t, "received at b", "["+strings.ReplaceAll(pairs, "#", "a")+"]", h.b.ask("receive"))
}

const (
	railsIPv4 = "10.9.%d.%d/24"
	railsIPv6 = "fd09:%d::%d/64 nodad"
)

func testRails(t *testing.T, format, secondOfB string) {
	h := joinHosts(t, format)
	assertContains(t, h.a.ask("connect", h.open()), "[tcp]")
	h.b.ask("await")
	h.a.ask("say")
	h.b.ask("say")
	// Connect takes whichever pair answers first.
	received := h.a.ask("receive")
	assertContains(t, received, "b0", "b1", "b2")
	assertEqual(t, "received at b", strings.ReplaceAll(received, "b", "a"), h.b.ask("receive"))

	h.dial("dial", secondOfB)
	h.expect("#1 #0 #2")
	assertContains(t, h.a.ask("ss", "-Htn"), "%a0:", "%a2:")
	assertContains(t, h.b.ask("ss", "-Htn"), "%b0:", "%b2:")
}

func TestSystemRailsIPv4(t *testing.T) { testRails(t, railsIPv4, "10.9.1.2:0") }
func TestSystemRailsIPv6(t *testing.T) { testRails(t, railsIPv6, "[fd09:1::2]:0") }

func TestSystemRailsInOneSubnet(t *testing.T) {
	h := joinHosts(t, "10.9.%d.%d/16")
	h.open()
	h.dial("dial", "10.9.0.2:0")
	h.expect("#0 #1 #2")
}

func TestSystemRailLimits(t *testing.T) {
	h := joinHosts(t, railsIPv4)
	for limits, expected := range map[[2]int]string{{2, 8}: "#0 #1", {8, 2}: "#0 #1", {1, 4}: "#0", {4, 0}: "#0"} {
		h.limit(limits[0], limits[1], testTimeout)
		h.open()
		h.dial("dial", "10.9.0.2:0")
		h.expect(expected)
	}
}

func TestSystemRailWithDroppedPackets(t *testing.T) {
	h := joinHosts(t, railsIPv4)
	h.a.ip("neighbour replace 10.9.1.2 lladdr 02:00:00:00:00:99 dev a1") // b drops frames for another MAC address
	h.limit(2, 2, defaultHandshakeLimits.railTimeout)
	h.open()
	atA, atB := h.dial("dial", "10.9.0.2:0")
	assertContains(t, atA, "no rail on a1 to 10.9.1.2: connection timed out")
	assertContains(t, atB, "no rail on b1 to 10.9.1.1: on the peer: connection timed out")
	h.expect("#0 #2")

	// The wait for a rail is bounded by the caller's deadline.
	h.limit(4, 4, testTimeout)
	h.open()
	h.dial("dial-within-2s", "10.9.0.2:0")
	h.expect("#0 #2")
}

func TestSystemRailProhibited(t *testing.T) {
	h := joinHosts(t, railsIPv6)
	h.a.ip("-6 rule add to fd09:2::2 prohibit")
	h.open()
	atA, _ := h.dial("dial", "[fd09::2]:0")
	assertContains(t, atA, "no rail on a2 to fd09:2::2: ", "permission denied")
	h.expect("#0 #1")
}

func TestSystemRailDown(t *testing.T) {
	h := joinHosts(t, railsIPv4)
	h.open()
	h.b.ip("link set b1 down")
	h.a.awaitCarriers(2)
	atA, atB := h.dial("dial", "10.9.0.2:0")
	assertContains(t, atA, "no rail on a1: "+errDeviceDown.Error())
	assertContains(t, atB, "no rail on b1: "+errDeviceDown.Error())
	h.expect("#0 #2")
}
