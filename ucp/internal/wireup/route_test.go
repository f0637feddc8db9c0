package wireup

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

var excluded = &uct.UnusableError{Cause: errors.New("not in NET_DEVICES"), Remedy: "add it"}

func ports(l *net.TCPListener) []netip.AddrPort { return []netip.AddrPort{portOf(l)} }

func device(name string, unusable *uct.UnusableError, addresses ...string) uct.Device {
	d := uct.Device{Name: name, Unusable: unusable}
	for _, address := range addresses {
		d.Addresses = append(d.Addresses, netip.MustParseAddr(address))
	}
	return d
}

func devices(list ...uct.Device) option {
	return edit("tcp", func(t *Transport) { t.Devices = list })
}

// The addresses in this test and the next are only sorted, never bound or dialed.
func TestDeviceAddresses(t *testing.T) {
	w := newWorker(t, "shm tcp", devices(
		device("lo", nil, "127.0.0.9", "::1"),
		device("eth0", nil, "192.0.2.1", "fe80::1", "2001:db8::1"),
		device("eth1", excluded, "192.0.2.2"),
		device("bond0", nil, "::ffff:192.0.2.1"),
	))
	expected := device("", nil, "192.0.2.1", "2001:db8::1", "127.0.0.9", "::1").Addresses
	if diff := cmp.Diff(expected, w.deviceAddresses(), cmpopts.EquateComparable(netip.Addr{})); diff != "" {
		t.Error(diff)
	}
}

func TestRouteOrder(t *testing.T) {
	const loopback, external, socket = "127.0.0.1:1", "192.0.2.1:2", "@gocx-0000000000000001"
	both := []netip.AddrPort{netip.MustParseAddrPort(loopback), netip.MustParseAddrPort(external)}
	for name, c := range map[string]struct {
		transports string
		address    workerAddress
		expected   []string
	}{
		"a local peer":       {"shm tcp", workerAddress{loopback: loopbackID(), hasUnix: true, ports: both}, []string{socket, external, loopback}},
		"another host":       {"shm tcp", workerAddress{loopback: ^loopbackID(), hasUnix: true, ports: both}, []string{socket, external}},
		"we lack shm":        {"cma tcp", workerAddress{loopback: loopbackID(), hasUnix: true, ports: both}, []string{"", external, loopback}},
		"the peer lacks shm": {"shm tcp", workerAddress{loopback: loopbackID(), ports: both}, []string{"", external, loopback}},
	} {
		c.address.id = 1
		unixName, tcp := newWorker(t, c.transports).listRoutes(&c.address)
		assertEqual(t, name, c.expected, slices.Insert(tcp, 0, unixName))
	}
}

func TestPortsOpenAtFirstAddress(t *testing.T) {
	for transports, expected := range map[string]int{"self cma": 1, "shm": 1, "tcp": 1, "shm tcp": 2} {
		w := newWorker(t, transports)
		before := openDescriptors(t)
		first := w.mustAddress()
		second := w.mustAddress()
		assertEqual(t, "the second address", first, second)
		assertEqual(t, transports+": sockets", expected, openDescriptors(t)-before)
		clear(first)
		assertEqual(t, "the address after a caller has changed its copy", second, w.mustAddress())
	}
}

func TestPortsAreBoundToTheirDevices(t *testing.T) {
	a := newWorker(t, "tcp")
	b := newWorker(t, "tcp", devices(device("lo", excluded, "127.0.0.3"), device("lo:1", nil, "127.0.0.2")))
	address, err := decodeAddress(b.mustAddress())
	must(t, err)
	assertEqual(t, "ports", 1, len(address.ports))
	// Had the worker bound the wildcard, the port would be taken on every address.
	b.mustListen(netip.AddrPortFrom(netip.MustParseAddr("127.0.0.3"), address.ports[0].Port()).String(), "")
	assertContains(t, a.mustConnect(b.mustAddress()).Peer, "via 127.0.0.2:")
}

func TestUnixSocketComesFirst(t *testing.T) {
	b := newWorker(t, "shm tcp")
	assertContains(t, newWorker(t, "shm tcp").mustConnect(b.mustAddress()).Peer, "via @gocx-")
	assertContains(t, newWorker(t, "tcp").mustConnect(b.mustAddress()).Peer, "via 127.0.0.1:")
}

func TestBadRoutesAreSkipped(t *testing.T) {
	a, b, other := newWorker(t, "shm tcp"), newWorker(t, "tcp"), newWorker(t, "tcp")
	elsewhere, err := decodeAddress(other.mustAddress())
	must(t, err)
	bad := []netip.AddrPort{
		portOf(listenWithoutAccept(t)),
		elsewhere.ports[0],
		portOf(other.mustListen(anyPort, "")),
		portOf(startFakeServer(t, func(net.Conn) {})),
	}
	link := a.mustConnect(b.addressWith(func(a *workerAddress) { a.hasUnix, a.ports = true, append(bad, a.ports...) }))
	exchangeMessages(a, link, b, b.awaitLinks(1))
	other.Close()
	assertEqual(t, "links and warnings of the bystander", 0, len(other.links())+other.logs.Len())
}

func TestOnlyOneSocketContinues(t *testing.T) {
	a := newWorker(t, "tcp", func(s *setup) { s.stagger = time.Nanosecond })
	b := newWorker(t, "tcp", devices(device("lo", nil, "127.0.0.1", "127.0.0.2", "127.0.0.3", "127.0.0.4")))
	for range 30 {
		exchangeMessages(a, a.mustConnect(b.mustAddress()), b, b.awaitLinks(1))
		a.closeAllLinks()
		b.closeAllLinks()
	}
	b.Close()
	assertEqual(t, "handshakes done", 30, b.counters.Done.Load())
}

func TestRouteByExcludedDeviceIsSkipped(t *testing.T) {
	a := newWorker(t, "tcp", devices(device("lo4", excluded, "127.0.0.1"), device("lo6", nil, "::1")))
	_, err := a.Connect(testContext(t), newWorker(t, "tcp").mustAddress())
	assertError(t, err, status.ErrUnreachable, "through lo4: not in NET_DEVICES")
	if hasIPv6() {
		b := newWorker(t, "tcp", devices(device("lo", nil, "127.0.0.1", "::1")))
		assertContains(t, a.mustConnect(b.mustAddress()).Peer, "via [::1]:")
	}
}

func TestUnreachableNamesEachRoute(t *testing.T) {
	a, b, other := newWorker(t, "shm tcp"), newWorker(t, "shm"), newWorker(t, "tcp")
	successor := portOf(other.mustListen(anyPort, ""))
	gone := b.addressWith(func(a *workerAddress) { a.ports = []netip.AddrPort{successor} })
	b.Close()
	_, err := a.Connect(testContext(t), gone)
	assertError(t, err, status.ErrUnreachable, b.self.id.socketName()+": connect: connection refused", successor.String()+": another worker listens there")

	_, err = a.Connect(testContext(t), other.addressWith(func(a *workerAddress) { a.loopback++ }))
	assertError(t, err, status.ErrUnreachable, "its loopback addresses are on another host")
	_, err = a.Connect(testContext(t), newWorker(t, "self").addressWith(func(a *workerAddress) { a.id++ }))
	assertError(t, err, status.ErrUnreachable, "no network transport")
}

func TestWorkerThatNothingReachesGivesItsReasons(t *testing.T) {
	a := newWorker(t, "self shm", withUnavailable("tcp", "left out here"))
	b := newWorker(t, "self", withUnavailable("shm", "left out there"), withUnavailable("tcp", "left out there"))
	_, err := a.Connect(testContext(t), b.mustAddress())
	assertError(t, err, status.ErrUnreachable,
		"self: it connects a worker only to itself", "shm: on the peer: left out there", "tcp: left out here")
}
