package perftest

import (
	"crypto/rand"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// A uctConn is the endpoint of a uct test, and the state common to the uct drivers.
type uctConn struct {
	*trial
	payloads
	domain   uct.Domain
	device   uct.Device // zero without -d
	pollLoop *poll.Loop
	spinner  poll.Spinner
	iface    uct.Interface
	ep       uct.Endpoint
	slots    []completion // one for each of the window, and a spare
}

type completion struct {
	pending bool
	fetched uint64
	fail    func(error)
}

func (c *completion) Complete(err error) {
	c.pending = false
	if err != nil {
		c.fail(err)
	}
}

func (c *completion) done() bool { return !c.pending }

// recordStart takes the result of the call that was given c.
func (c *completion) recordStart(err error) error {
	c.pending = err == uct.ErrPending //nolint:errorlint // never wrapped
	if c.pending {
		return nil
	}
	return err
}

// openUCTConn connects the trial's transport, with buffers of this size. The caller starts the endpoint.
func openUCTConn(t *trial, size int) (l *uctConn, err error) {
	l = &uctConn{trial: t, slots: slices.Repeat([]completion{{fail: t.fail}}, t.Window+1)}
	if l.domain, l.device, err = t.openDomain(t.control == nil, t.loopbackOnly); err != nil {
		return nil, err
	}
	t.addCloser(l.domain.Close)
	if l.pollLoop, err = poll.NewLoop(); err != nil {
		return nil, err
	}
	events := l.pollLoop
	t.addCloser(func() error { events.Close(); return nil })
	if l.iface, err = l.domain.Open(l.pollLoop); err != nil {
		return nil, err
	}
	t.addCloser(l.iface.Close)
	var channel *uct.Channel
	if t.control != nil {
		conn, err := l.connect()
		if err != nil {
			return nil, err
		}
		channel = uct.NewChannel(conn, t.client)
		defer func() { _ = channel.Close() }()
	}
	if l.ep, err = uct.Connect(t.ctx, l.iface, channel); err != nil {
		return nil, fmt.Errorf("connecting by %s: %w", t.Transport, err)
	}
	t.addCloser(l.ep.Close)
	l.payloads, err = newPayloads(t, nil, size)
	return l, err
}

// connect opens a second socket to the peer, which the transport uses for its handshake and may
// keep. It uses the control connection's addresses, unless the device has its own.
func (l *uctConn) connect() (net.Conn, error) {
	local, remote := l.control.getAddresses()
	if addresses := l.device.Addresses; len(addresses) > 0 {
		sameFamily := slices.IndexFunc(addresses, func(a netip.Addr) bool { return a.Is4() == (local.IP.To4() != nil) })
		local = &net.TCPAddr{IP: addresses[max(sameFamily, 0)].AsSlice()}
	}
	if l.server {
		return l.listen(local)
	}
	addressMessage, err := l.control.receive(l.ctx, controlAddress)
	if err != nil {
		return nil, err
	}
	target, err := netip.ParseAddrPort(string(addressMessage.Address))
	if err != nil {
		return nil, fmt.Errorf("%w by the server: %w", status.ErrProtocol, err)
	}
	remote.Port = int(target.Port())
	if !target.Addr().IsUnspecified() {
		remote = net.TCPAddrFromAddrPort(target)
	}
	var dialer net.Dialer
	if len(l.device.Addresses) > 0 {
		dialer.LocalAddr = local
	}
	return dialWithToken(l.ctx, &dialer, "tcp", remote.String(), addressMessage.Token)
}

func (l *uctConn) listen(local *net.TCPAddr) (net.Conn, error) {
	listener, err := net.ListenTCP("tcp", local)
	if err != nil {
		return nil, err
	}
	address := listener.Addr().(*net.TCPAddr).AddrPort()
	if len(l.device.Addresses) == 0 { // the client knows best how it reached this host
		address = netip.AddrPortFrom(netip.IPv4Unspecified(), address.Port())
	}
	token := rand.Text()
	if err := l.control.send(controlMessage{Kind: controlAddress, Address: []byte(address.String()), Token: token}); err != nil {
		_ = listener.Close()
		return nil, err
	}
	return acceptWithToken(l.ctx, listener, token, func(net.Addr) {})
}

// waitUntil polls until done. Its first burst lets a short wait avoid the loop's clock read.
func (l *uctConn) waitUntil(done func() bool) error {
	if done() {
		return nil
	}
	if l.spinner.ShouldSpin() {
		for range l.pollLoop.BurstSize() {
			if l.pollLoop.Poll() != 0 && done() {
				return nil
			}
		}
	}
	return l.pollLoop.Until(l.ctx, &l.spinner, done)
}

// retryWhileFull repeats operation while it returns uct.ErrFull.
func (l *uctConn) retryWhileFull(operation func() error) error {
	var outcome error
	if err := l.waitUntil(func() bool {
		outcome = operation()
		return outcome != uct.ErrFull //nolint:errorlint // never wrapped
	}); err != nil {
		return err
	}
	return outcome
}

func (l *uctConn) waitSend(slot, _ int) error {
	if c := &l.slots[slot]; c.pending {
		return l.waitUntil(c.done)
	}
	return nil
}

// complete runs an operation to its end, in the spare slot.
func (l *uctConn) complete(operation func(uct.Completion) error) error {
	c := &l.slots[l.Window]
	if err := l.retryWhileFull(func() error { return c.recordStart(operation(c)) }); err != nil {
		return err
	}
	return l.waitUntil(c.done)
}

// Fail ends the trial.
func (l *uctConn) Fail(err error) { l.fail(err) }

func (l *uctConn) transports() []string { return []string{l.Transport} }

func (l *uctConn) explain() string {
	attr := l.domain.Attr()
	if l.test.op.oneSided() {
		return fmt.Sprintf("transport %s: puts and gets of up to %d bytes\n", l.Transport, attr.MaxTransfer)
	}
	return fmt.Sprintf("transport %s: payloads of up to %d bytes by short, %d by bcopy and %d by zcopy\n",
		l.Transport, attr.MaxShort, attr.MaxBuffered, attr.MaxZeroCopy)
}
