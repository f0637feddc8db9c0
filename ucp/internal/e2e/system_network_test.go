//go:build system

package e2e

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
)

// unshared starts the peer in new namespaces, which end with it.
func unshared(flags uintptr) option {
	return func(p *peer) { p.cmd.SysProcAttr.Cloneflags |= flags }
}

func withTimeout(d time.Duration) option { return func(p *peer) { p.timeout = d } }

// runProgram runs a program in the peer's namespaces.
var runProgram = defineVoidCommand(func(_ *node, line string) error {
	words := strings.Fields(line)
	if output, err := exec.Command(words[0], words[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", line, err, output)
	}
	return nil
})

var isRunning = defineCommand(func(_ *node, device string) (bool, error) {
	nic, err := net.InterfaceByName(device)
	return err == nil && nic.Flags&net.FlagRunning != 0, err
})

func (p *peer) awaitCarrier(device string) {
	waitUntil(p.t, func() error {
		if !isRunning.run(p, device) {
			return errors.New("the link has no carrier")
		}
		return nil
	})
}

// newHost returns a peer, not yet opened, in a network namespace that has only loopback.
func newHost(t *testing.T, options ...option) *peer {
	t.Helper()
	p := spawn(t, append(options, unshared(unix.CLONE_NEWNET))...)
	runProgram.run(p, "ip link set lo up")
	return p
}

// inNamespaceOf starts a peer in another's network namespace.
func inNamespaceOf(host *peer) option {
	return withWrapper("nsenter", "--net", "--target", strconv.Itoa(host.pid()))
}

// A family has the addresses of a link's two ends.
type family struct {
	name      string
	addresses [2]string
	suffix    string
}

var (
	ipv4 = family{"IPv4", [2]string{"192.0.2.1", "192.0.2.2"}, "/24"}
	ipv6 = family{"IPv6", [2]string{"2001:db8::1", "2001:db8::2"}, "/64 nodad"}
)

// A vethLink is a veth pair between two hosts, which have no other way out.
type vethLink struct {
	family
	hosts [2]*peer
	lane  lane // what its endpoints must use
}

func newVethLink(t *testing.T, f family, kind workerKind, options ...option) vethLink {
	t.Helper()
	c := vethLink{f, [2]*peer{newHost(t, options...), newHost(t, options...)}, tcp}
	runProgram.run(c.hosts[0], fmt.Sprint("ip link add eth0 type veth peer name eth0 netns ", c.hosts[1].pid()))
	for i, host := range c.hosts {
		runProgram.run(host, "ip link set eth0 up")
		runProgram.run(host, "ip address add dev eth0 "+f.addresses[i]+f.suffix)
	}
	for _, host := range c.hosts {
		host.awaitCarrier("eth0")
		open.run(host, kind)
	}
	return c
}

func (c vethLink) join() (connectionEnd, connectionEnd) {
	a, b := joinAt(net.JoinHostPort(c.addresses[1], "0"), c.hosts[0], c.hosts[1])
	c.lane.requireOn(a, b)
	return a, b
}

// cut sends both hosts' packets to a hardware address that nobody has, so that neither kernel hears of a failure.
func (c vethLink) cut() {
	c.setNeighbours("replace", "lladdr", "02:00:00:00:00:99", "nud", "permanent")
}

// reconnect undoes cut.
func (c vethLink) reconnect() { c.setNeighbours("delete") }

func (c vethLink) setNeighbours(verb string, how ...string) {
	for i, host := range c.hosts {
		args := []string{"--net", "--target", strconv.Itoa(host.pid()), "ip", "neighbour", verb, c.addresses[1-i], "dev", "eth0"}
		requireNoError(host.t, exec.Command("nsenter", append(args, how...)...).Run())
	}
}

func eachFamily(t *testing.T, f func(*testing.T, family, workerKind)) {
	for _, family := range []family{ipv4, ipv6} {
		for _, kind := range []workerKind{singleOwner, defaultWorker} {
			t.Run(fmt.Sprint(family.name, "/", kind), func(t *testing.T) {
				t.Parallel()
				f(t, family, kind)
			})
		}
	}
}

func TestSystemTwoHostsUseTCPWithNoSettings(t *testing.T) {
	eachFamily(t, func(t *testing.T, f family, kind workerKind) {
		c := newVethLink(t, f, kind)
		exchangeMessages(c.join())
		a, b := joinByAddress(c.hosts[0], c.hosts[1])
		tcp.requireOn(a, b)
		exchangeMessages(a, b)
	})
}

var shortKeepalive = withEnv("GOCX_KEEPALIVE_INTERVAL=1s")

// Four silent intervals, and a second each for the last probe heard and for the check.
const deadLinkTimeout = 6 * time.Second

// fillWindow leaves a send stuck behind the full window of a stopped peer.
func fillWindow(from, to connectionEnd) *transfer {
	x := advanceTransfer(from, to, 64<<20, unmatched)
	from.stop() // or a default worker would send it all before the receiver can be stopped
	x.startReceive()
	waitInWorker.run(to.peer, 10*time.Millisecond)
	to.stop()
	from.resume()
	waitInWorker.run(from.peer, 300*time.Millisecond)
	requireEqual(from.t, "the send is complete", false, x.send.done())
	return x
}

func checkDeadLink(t *testing.T, c vethLink, state string, bound time.Duration) {
	from, to := c.join()
	exchangeMessages(from, to)
	var outcomes []future[none]
	wait := func(r request) { outcomes = append(outcomes, await.start(r.peer, r.id)) }
	switch state {
	case "idle":
		wait(from.startReceive(0, 8))
		wait(to.startReceive(0, 8))
	case "streaming":
		outcomes = append(outcomes, send.start(from.peer, from.series(1<<30, 1<<20)), receive.start(to.peer, to.series(1<<30, 1<<20)))
		time.Sleep(50 * time.Millisecond)
	case "window full":
		wait(fillWindow(from, to).send)
		time.Sleep(3 * time.Second) // the probes of the window grow rare
	}
	c.cut()
	began := time.Now()
	for _, outcome := range outcomes {
		_, err := outcome.wait()
		requireErrorIs(t, "the request", err, ucp.ErrPeerLost)
		requireContains(t, err.Error(), "KEEPALIVE_INTERVAL")
	}
	t.Logf("failed after %v", time.Since(began))
	requireWithin(t, "detecting the dead link", began, bound)
}

func TestSystemDeadLink(t *testing.T) {
	t.Parallel()
	for _, state := range []string{"idle", "streaming", "window full"} {
		t.Run(state, func(t *testing.T) {
			t.Parallel()
			eachFamily(t, func(t *testing.T, f family, kind workerKind) {
				checkDeadLink(t, newVethLink(t, f, kind, shortKeepalive), state, deadLinkTimeout)
			})
		})
		t.Run(state+" by default", func(t *testing.T) {
			t.Parallel()
			checkDeadLink(t, newVethLink(t, ipv4, defaultWorker, withTimeout(time.Minute)), state, 30*time.Second)
		})
	}
}

func TestSystemStoppedPeerIsNotDead(t *testing.T) {
	t.Parallel()
	eachFamily(t, func(t *testing.T, f family, kind workerKind) {
		checkStoppedPeer(t, newVethLink(t, f, kind, shortKeepalive, withTimeout(time.Minute)))
	})
}

func checkStoppedPeer(t *testing.T, c vethLink) {
	from, to := c.join()
	x := fillWindow(from, to)
	sent := await.start(from.peer, x.send.id)
	time.Sleep(3 * deadLinkTimeout)
	to.resume()
	requireNoError(t, x.receive.wait())
	sent.get()
	exchangeMessages(from, to)
}

// The kernel's probes keep a connection that nobody uses alive.
func TestSystemIdleLinkStaysUp(t *testing.T) {
	t.Parallel()
	eachFamily(t, func(t *testing.T, f family, kind workerKind) {
		a, b := newVethLink(t, f, kind, shortKeepalive).join()
		time.Sleep(2 * deadLinkTimeout)
		exchangeMessages(a, b)
	})
}
