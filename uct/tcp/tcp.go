// Package tcp is the socket transport, for IPv4 and IPv6.
//
// The socket over which two peers ran their handshake is itself the lane, so one open
// port is enough. That may also be a Unix socket, and may carry TLS.
package tcp

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
)

// Component is the transport "tcp".
type Component struct{}

// Name returns "tcp".
func (Component) Name() string { return "tcp" }

// Open returns one domain with every network device.
func (Component) Open(config uct.Config) ([]uct.Domain, error) {
	devices, err := listDevices(config.NetDevices)
	if err != nil {
		return nil, err
	}
	d := &domain{devices: devices, restricted: len(config.NetDevices) > 0, keepalive: config.Keepalive}
	if d.keepalive == 0 {
		d.keepalive = uct.DefaultKeepalive
	}
	return []uct.Domain{d}, nil
}

type domain struct {
	uct.NoMemory
	devices    []uct.Device
	restricted bool
	keepalive  time.Duration
}

func (*domain) Attr() uct.Attr {
	// A packet's way through the stack takes about this many empty system calls' time.
	const callsPerPacket = 30
	packet := callsPerPacket * sys.SyscallCost()
	return uct.Attr{
		Caps:     uct.CapMessages | uct.CapHolds | uct.CapRecall | uct.CapEncrypts,
		Reach:    uct.Network,
		MaxShort: maxCopied, MaxBuffered: maxCopied, MaxZeroCopy: maxZeroCopy,
		Message: uct.Cost{Latency: packet, Overhead: packet, PerByte: 6 * sys.CopyCost()},
	}
}

func (d *domain) Devices() []uct.Device { return d.devices }

func (d *domain) Open(loop *uct.Loop) (uct.Interface, error) {
	return &iface{domain: d, loop: loop}, nil
}

func (*domain) Close() error { return nil }

type iface struct {
	domain  *domain
	loop    *uct.Loop
	monitor monitor
	// lastReceiver is the endpoint that last received data. Only it is read while waiting, which saves an
	// epoll call; any other endpoint is suspended as soon as it is empty.
	lastReceiver *endpoint
	// spare is a receive buffer that no endpoint has bytes in.
	spare []byte
}

func (i *iface) Close() error {
	i.monitor.stop()
	return nil
}

func (i *iface) Connect(_ context.Context, channel *uct.Channel) (uct.Endpoint, error) {
	conn, isSocket := uct.Socket(channel.Conn()).(syscall.Conn)
	if !isSocket {
		return nil, fmt.Errorf("%w: the channel is not a plain socket", status.ErrUnsupported)
	}
	local, isTCP := channel.Conn().LocalAddr().(*net.TCPAddr)
	if isTCP && i.domain.restricted && !onUsableDevice(i.domain.devices, local.AddrPort().Addr()) {
		return nil, fmt.Errorf("the connection uses %s, which is on no device in NET_DEVICES", local.IP)
	}
	keepalive, err := negotiateKeepalive(channel, i.domain.keepalive)
	if err != nil {
		return nil, err
	}
	fd, err := sys.Dup(conn)
	if err != nil {
		return nil, err
	}
	e := &endpoint{iface: i, fd: fd}
	if secured, isTLS := channel.Conn().(*uct.TLSConn); isTLS {
		e.tls = &session{conn: secured, fd: fd, unread: true}
	}
	if isTCP {
		if err := errors.Join(unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1), enableKeepalive(fd, keepalive), growReceiveWindow(fd)); err != nil {
			_ = unix.Close(fd)
			return nil, fmt.Errorf("setting socket options: %w", err)
		}
		e.watch = i.monitor.add(fd, keepalive)
	}
	return e, nil
}

// growReceiveWindow makes the kernel buffer megabytes while this process does not read.
//
// A send is complete once it is written. But when a process ends with input
// unread, or input reaches its socket afterwards, its kernel resets the
// connection and drops what it has not sent. So completed sends must not wait
// there for a slow receiver.
//
// Asking to be woken for that many bytes raises the buffer's limit permanently, up
// to net.ipv4.tcp_rmem. SO_RCVBUF would stop at the far lower net.core.rmem_max,
// and end the kernel's own tuning.
func growReceiveWindow(fd int) error {
	const window = 4 << 20
	return errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, window),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, 1),
	)
}

// negotiateKeepalive returns the shorter of the two sides' times, in the kernel's
// whole seconds. Each side counts on receiving the other's probes that often.
func negotiateKeepalive(channel *uct.Channel, localInterval time.Duration) (time.Duration, error) {
	const kernelLimit = 32767
	seconds := uint16(min(localInterval.Seconds(), kernelLimit))
	reply, err := channel.Exchange(binary.LittleEndian.AppendUint16(nil, seconds))
	if err != nil {
		return 0, err
	}
	if len(reply) != 2 {
		return 0, fmt.Errorf("%w: a keepalive time of %d bytes", status.ErrProtocol, len(reply))
	}
	return time.Duration(max(min(seconds, binary.LittleEndian.Uint16(reply)), 1)) * time.Second, nil
}
