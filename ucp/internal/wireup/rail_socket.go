package wireup

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// A railToken lets the dialer make one rail, once.
type railToken struct {
	port   uint16 // zero if the acceptor could open none
	secret [secretSize]byte
	tls    *tls.Config // this side's, if the link has TLS
}

func newRailToken(socket net.Listener) railToken {
	token := railToken{port: socket.Addr().(*net.TCPAddr).AddrPort().Port()}
	_, _ = rand.Read(token.secret[:]) // never fails
	return token
}

func (i railToken) credential() credential { return credential{secret: i.secret[:], tls: i.tls} }

func encodeRailTokens(railTokens []railToken) (b []byte) {
	for _, token := range railTokens {
		b = append(le.AppendUint16(b, token.port), token.secret[:]...)
	}
	return b
}

func decodeRailTokens(b []byte, count int) ([]railToken, error) {
	d, railTokens := decoder{rest: b}, make([]railToken, count)
	for i := range railTokens {
		railTokens[i] = railToken{port: d.uint16(), secret: [secretSize]byte(d.bytes(secretSize))}
	}
	if !d.finished() {
		return nil, malformedError("rail tokens")
	}
	return railTokens, nil
}

// bindToDevice keeps a socket on its device where two devices share a subnet.
// Before Linux 5.7 that takes a privilege, without which the routes decide.
func (e railEnd) bindToDevice(_, _ string, socket syscall.RawConn) error {
	var err error
	if err := socket.Control(func(fd uintptr) { err = unix.BindToDevice(int(fd), e.device) }); err != nil {
		return err
	}
	if errors.Is(err, unix.EPERM) {
		return nil
	}
	return err
}

// checkRemote covers the local devices that the device list omits, such as those outside NET_DEVICES.
func (p railPath) checkRemote(t *Transport) error {
	for _, device := range t.Devices {
		if slices.Contains(device.Addresses, p.remote.ip) {
			return fmt.Errorf("both hosts have the address %s", p.remote.ip)
		}
	}
	return nil
}

func (p railPath) listen(ctx context.Context, t *Transport) (net.Listener, error) {
	if err := p.checkRemote(t); err != nil {
		return nil, err
	}
	config := listenConfig()
	config.Control = p.local.bindToDevice
	socket, err := config.Listen(ctx, "tcp", netip.AddrPortFrom(p.local.ip, 0).String())
	return socket, classifyError(err, status.ErrUnreachable)
}

func (p railPath) dial(ctx context.Context, t *Transport, token railToken) (uct.Endpoint, error) {
	if err := p.checkRemote(t); err != nil {
		return nil, err
	}
	dialer := net.Dialer{KeepAlive: noKeepalive, Control: p.local.bindToDevice}
	conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPortFrom(p.local.ip, 0), netip.AddrPortFrom(p.remote.ip, token.port))
	if err != nil {
		return nil, classifyError(err, status.ErrUnreachable)
	}
	defer func() { _ = conn.Close() }()
	defer interruptOn(ctx, conn)()
	authenticated, err := token.credential().authenticateAsDialer(conn)
	if err != nil {
		return nil, err
	}
	return uct.Connect(ctx, t.Interface, uct.NewChannel(authenticated, true))
}

// accept connects the transport with the first dialer that authenticates with the token, and closes socket.
func (p railPath) accept(ctx context.Context, t *Transport, socket net.Listener, token railToken) (uct.Endpoint, error) {
	defer func() { _ = socket.Close() }()
	defer context.AfterFunc(ctx, func() { _ = socket.(*net.TCPListener).SetDeadline(pastDeadline) })()
	for {
		conn, err := socket.Accept()
		if err != nil {
			return nil, classifyError(err, status.ErrUnreachable)
		}
		// Connections are authenticated one at a time, so only the peer's address may try.
		if ipOf(conn.RemoteAddr()) == p.remote.ip {
			if authenticated, ok := token.authenticateConn(ctx, conn); ok {
				endpoint, err := uct.Connect(ctx, t.Interface, uct.NewChannel(authenticated, false))
				_ = conn.Close()
				return endpoint, err
			}
		}
		_ = conn.Close()
	}
}

func (i railToken) authenticateConn(ctx context.Context, socket net.Conn) (net.Conn, bool) {
	defer interruptOn(ctx, socket)()
	conn, authFrame, err := i.credential().authenticateAsAcceptor(socket)
	return conn, err == nil && writeAll(conn, authFrame) == nil
}
