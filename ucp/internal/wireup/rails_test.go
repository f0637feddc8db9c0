package wireup

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ucttest"
)

func railLimit(limit int) option { return func(s *setup) { s.MaxRails = limit } }

// domainDevices gives each transport one device of its own, as RDMA domains have.
func domainDevices(s *setup) {
	for i := range s.Transports {
		t := &s.Transports[i]
		t.Attr.Reach, t.Attr.Message = uct.Network, uct.Cost{Latency: float64(i)}
		t.Devices = []uct.Device{{Name: fmt.Sprint("nic", i)}}
	}
}

func devicesOf(lanes []Lane) string {
	var names []string
	for _, lane := range lanes {
		names = append(names, lane.Device)
	}
	return strings.Join(names, " ")
}

func TestDomainsOfOneTransportAreRails(t *testing.T) {
	const three = "rc=shm rc=shm rc=shm"
	breakSecond := func(s *setup) {
		s.Transports[1].Interface = hookedInterface{s.Transports[1].Interface, func(context.Context) error { return errors.New("no cable") }}
	}
	allRead := func(s *setup) {
		for i := range s.Transports {
			reader("rc", uct.CapMessages)(&setup{Transports: s.Transports[i:]})
		}
	}
	for name, c := range map[string]struct {
		peerValue     string
		option        option
		rails, reason string
	}{
		"all":                  {three, railLimit(100), "nic1 nic2", ""},
		"the lower limit":      {three, railLimit(2), "nic1", "no rail on nic2: " + errRailLimit.Error()},
		"none by default":      {three, railLimit(0), "", "no rail on nic2: " + errRailLimit.Error()},
		"one fails":            {three, breakSecond, "nic2", "no rail on nic1: on the peer: no cable"},
		"the peer has too few": {"rc=shm rc=shm", railLimit(4), "nic1", "no rail on nic2: " + errFewerDomains.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			a := newWorker(t, three, domainDevices, allRead, railLimit(4))
			b := newWorker(t, c.peerValue, domainDevices, allRead, railLimit(4), c.option)
			atA, atB := a.mustDial(b.mustListen(anyPort, ""), "")
			for _, link := range []*Link{atA, atB} {
				assertEqual(t, "lanes and rails", []string{"nic0", c.rails}, []string{devicesOf(link.Lanes), devicesOf(link.Rails)})
			}
			assertEqual(t, "reason", c.reason, reasons(atA)["rc"])
			exchangeMessages(a, atA, b, atB)
		})
	}
}

func TestMessageLaneNamesItsDevice(t *testing.T) {
	// The addresses of eth0 and eth1 are never used: a link over loopback gets no rails.
	several := devices(device("eth0", nil, "192.0.2.1"), device("lo", nil, "127.0.0.1"), device("eth1", nil, "192.0.2.2"))
	a, b := newWorker(t, "tcp", several, railLimit(4)), newWorker(t, "tcp", several, railLimit(4))
	for address, expected := range map[string]string{anyPort: "lo", b.self.id.socketName(): ""} {
		atA, atB := a.mustDial(b.mustListen(address, ""), "")
		assertEqual(t, "devices", []string{expected, expected}, []string{devicesOf(atA.Lanes), devicesOf(atB.Lanes)})
		assertEqual(t, "rails and reasons", 0, len(atA.Rails)+len(atA.Rejected))
		exchangeMessages(a, atA, b, atB)
	}
}

// The acceptor stops after its lanes, so a further exchange would fail the link.
func TestSingleDeviceCostsNoExchange(t *testing.T) {
	several := devices(device("eth0", nil, "192.0.2.1"), device("eth1", nil, "192.0.2.2"))
	single := devices(device("lo", nil, "127.0.0.1"), device("eth0", nil, "192.0.2.3"), device("eth1", excluded, "192.0.2.4"))
	a, b := newWorker(t, "tcp", several, railLimit(4)), newWorker(t, "tcp", single, railLimit(4))
	l := startFakeServer(t, func(conn net.Conn) {
		h, err := b.acceptHandshake(conn, credential{}, func() {})
		if err != nil || writeAll(conn, appendFrame(nil, frameGrant, make([]byte, 8))) != nil {
			return
		}
		selector := laneSelector{channel: uct.NewChannel(conn, false), candidates: h.commonCandidates(h.peer, roleAcceptor)}
		_ = selector.connect(t.Context())
		(&Link{Lanes: selector.lanes}).discard()
	})
	_, err := a.Dial(testContext(t), l.Addr().String(), nil, nil)
	must(t, err)
}

// loopbackPath simulates a pair of devices, which an ordinary user cannot make.
func loopbackPath(i byte) railPath {
	return railPath{railEnd{"lo", netip.AddrFrom4([4]byte{127, 0, i, 2})}, railEnd{"lo", netip.AddrFrom4([4]byte{127, 0, i, 3})}}
}

// buildRails runs both sides of a plan, and returns links whose only lane is a spare.
func buildRails(ctx context.Context, a, b *worker, limit int, wait time.Duration, plan ...railPath) (atA, atB outcome) {
	l := listenWithoutAccept(a.t)
	near := rawDial(a.t, l.Addr())
	far, err := l.Accept()
	must(a.t, err)
	run := func(w *worker, conn net.Conn, as role, plan []railPath) <-chan outcome {
		return inBackground(func() (*Link, error) {
			defer func() { _ = conn.Close() }()
			defer interruptOn(ctx, conn)()
			link := &Link{Lanes: []Lane{{Transport: &w.transports[0]}}}
			err := (&railBuilder{link, uct.NewChannel(conn, as == roleDialer), as, limit, wait, w.tls}).build(ctx, plan)
			link.Lanes = nil
			return w.recordLink(link), err
		})
	}
	var mirrored []railPath
	for _, path := range plan {
		mirrored = append(mirrored, railPath{path.remote, path.local})
	}
	defer func() { _ = l.Close() }()
	left, right := run(a, near, roleDialer, plan), run(b, far, roleAcceptor, mirrored)
	return <-left, <-right
}

func TestRailsRepeatTheLinksTLS(t *testing.T) {
	with := func(config *tls.Config) option { return func(s *setup) { s.TLS = config } }
	config := ucttest.TLSConfig("node")
	config.ServerName = "node"
	a, b := newWorker(t, "tcp", with(config)), newWorker(t, "tcp", with(config))
	atA, atB := buildRails(testContext(t), a, b, maxRails, testTimeout, loopbackPath(1))
	must(t, errors.Join(atA.err, atB.err))
	assertEqual(t, "rails", []int{1, 1}, []int{len(atA.link.Rails), len(atB.link.Rails)})
	a.startLane(atA.link.Rails[0]).sendText("secured")
	b.startLane(atB.link.Rails[0]).expect("secured")

	for reason, other := range map[string]*tls.Config{"the accepting side has none": nil, "unknown authority": ucttest.TLSConfig("node")} {
		atA, _ := buildRails(testContext(t), a, newWorker(t, "tcp", with(other)), maxRails, testTimeout, loopbackPath(2))
		must(t, atA.err)
		assertEqual(t, "rails", 0, len(atA.link.Rails))
		assertContains(t, reasons(atA.link)["tcp"], reason)
	}
}

func TestRailSockets(t *testing.T) {
	noDialer, noAcceptor, ownAddress := loopbackPath(2), loopbackPath(3), loopbackPath(4)
	noDialer.local.device, noAcceptor.remote.device, ownAddress.remote.ip = "gone0", "gone1", netip.MustParseAddr("127.0.9.9")
	a, b := newWorker(t, "tcp", devices(device("br0", excluded, "127.0.9.9"))), newWorker(t, "tcp")
	before := openDescriptors(t)
	atA, atB := buildRails(testContext(t), a, b, 3, testTimeout, loopbackPath(1), noDialer, noAcceptor, ownAddress, loopbackPath(5), loopbackPath(6))
	must(t, errors.Join(atA.err, atB.err))
	assertEqual(t, "the dialer's reasons", []Rejection{
		{"tcp", "no rail on gone0 to 127.0.2.3: peer unreachable: no such device"},
		{"tcp", "no rail on lo to 127.0.3.3: on the peer: peer unreachable: no such device"},
		{"tcp", "no rail on lo to 127.0.9.9: both hosts have the address 127.0.9.9"},
		{"tcp", "no rail on lo to 127.0.6.3: " + errRailLimit.Error()},
	}, atA.link.Rejected)
	assertContains(t, fmt.Sprint(atB.link.Rejected), "lo to 127.0.2.2: on the peer: peer unreachable: no such device", "gone1 to 127.0.3.2: peer")
	assertEqual(t, "rails", []int{2, 2}, []int{len(atA.link.Rails), len(atB.link.Rails)})
	assertEqual(t, "descriptors", 4, openDescriptors(t)-before)
	for i := range atA.link.Rails {
		a.startLane(atA.link.Rails[i]).sendText(fmt.Sprint(i))
		b.startLane(atB.link.Rails[i]).expect(fmt.Sprint(i))
	}
}

func TestSlowRailIsLeftOut(t *testing.T) {
	a, b := newWorker(t, "tcp"), newWorker(t, "tcp", hook("tcp", newConnectGate().pass))
	before := openDescriptors(t)
	atA, atB := buildRails(testContext(t), a, b, maxRails, 20*time.Millisecond, loopbackPath(1))
	for _, o := range []outcome{atA, atB} {
		must(t, o.err)
		assertEqual(t, "rails and reasons", []int{0, 1}, []int{len(o.link.Rails), len(o.link.Rejected)})
	}
	assertContains(t, reasons(atA.link)["tcp"], errRailTimeout.Error())
	assertEqual(t, "descriptors", before, openDescriptors(t))
}

func TestHandshakeThatEndsAmidRailsLeavesNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(testContext(t))
	a, b := newWorker(t, "tcp"), newWorker(t, "tcp", hook("tcp", func(ctx context.Context) error {
		cancel()
		<-ctx.Done()
		return nil
	}))
	before := openDescriptors(t)
	buildRails(ctx, a, b, maxRails, testTimeout, loopbackPath(1), loopbackPath(2))
	a.closeAllLinks()
	b.closeAllLinks()
	assertEqual(t, "descriptors", before, openDescriptors(t))
}

func TestRailAdmitsOnlyThePeerWithItsToken(t *testing.T) {
	a, b := newWorker(t, "tcp"), newWorker(t, "tcp")
	ctx, path := testContext(t), loopbackPath(1)
	back := railPath{path.remote, path.local}
	socket, err := back.listen(ctx, &b.transports[0])
	must(t, err)
	token := newRailToken(socket)
	accepted := inBackground(func() (*Link, error) {
		endpoint, err := back.accept(ctx, &b.transports[0], socket, token)
		return &Link{Lanes: []Lane{{Endpoint: endpoint}}}, err
	})

	readUntilClose(t, rawDial(t, socket.Addr())) // silent, and from another address
	_, err = path.dial(ctx, &a.transports[0], railToken{port: token.port})
	assertError(t, err, status.ErrDenied)
	endpoint, err := path.dial(ctx, &a.transports[0], token)
	must(t, err)
	must(t, endpoint.Close())
	awaitSuccess(t, accepted).discard()
	_, err = path.dial(ctx, &a.transports[0], token)
	assertError(t, err, status.ErrUnreachable, "connection refused")
}
