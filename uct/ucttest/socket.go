package ucttest

import (
	"crypto/rand"
	"net"
	"testing"
)

// A Socket is a kind of connection within this host.
type Socket string

// The kinds of socket.
const (
	IPv4 Socket = "tcp4"
	IPv6 Socket = "tcp6"
	Unix Socket = "unix"
	// TLS is IPv4 whose pairs are each a [uct.TLSConn], for a transport with [uct.CapEncrypts].
	TLS Socket = "tls"
)

// Listen returns a listener on a free local address, which the test's end
// closes. It skips the test if s is IPv6 and the machine has none.
func (s Socket) Listen(t testing.TB) net.Listener {
	t.Helper()
	if s == TLS {
		return IPv4.Listen(t)
	}
	address := map[Socket]string{IPv4: "127.0.0.1:0", IPv6: "[::1]:0", Unix: "@gocx-test-" + rand.Text()}[s]
	listener, err := net.Listen(string(s), address)
	if err != nil && s == IPv6 {
		t.Skipf("no IPv6 on loopback: %v", err)
	}
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// Pair returns the two ends of a new connection, which the test's end closes.
func (s Socket) Pair(t testing.TB) (dialed, accepted net.Conn) {
	t.Helper()
	if s == TLS {
		return tlsPair(t)
	}
	listener := s.Listen(t)
	dialed, err := net.Dial(string(s), listener.Addr().String())
	must(t, err)
	t.Cleanup(func() { _ = dialed.Close() })
	accepted, err = listener.Accept()
	must(t, err)
	t.Cleanup(func() { _ = accepted.Close() })
	return dialed, accepted
}
