package wireup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
)

const (
	maxSocketPath = len(unix.RawSockaddrUnix{}.Path) - 1
	// The tcp transport checks liveness, and a handshake has its own deadline.
	noKeepalive = -1
	// How soon a Unix socket whose queue was full is dialed again.
	redialDelay = 10 * time.Millisecond
)

// parseSocketAddress distinguishes "host:port" from a Unix socket's path or abstract name.
func parseSocketAddress(input string) (network, address string, err error) {
	address = strings.TrimSpace(input)
	switch {
	case strings.Contains(address, "://"):
		return "", "", fmt.Errorf("%w: %q is a URL; give host:port or a socket's path", status.ErrInvalid, address)
	case !strings.Contains(address, "/") && !strings.HasPrefix(address, "@"):
		_, port, err := net.SplitHostPort(address)
		if err == nil {
			_, err = net.LookupPort("tcp", port)
		}
		if err != nil {
			return "", "", fmt.Errorf("%w: %q is neither host:port nor a socket's path (which has a '/'): %s",
				status.ErrInvalid, address, status.Printable(err.Error()))
		}
		return "tcp", address, nil
	case len(address) > maxSocketPath:
		return "", "", fmt.Errorf("%w: a socket's path has at most %d bytes, not %d", status.ErrInvalid, maxSocketPath, len(address))
	case strings.ContainsRune(address, 0):
		return "", "", fmt.Errorf("%w: the socket's path %q contains a zero byte", status.ErrInvalid, address)
	}
	return "unix", address, nil
}

func dialSocket(ctx context.Context, input string) (net.Conn, error) {
	network, address, err := parseSocketAddress(input)
	if err != nil {
		return nil, err
	}
	dialer := net.Dialer{KeepAlive: noKeepalive}
	for {
		conn, err := dialer.DialContext(ctx, network, address)
		// Where TCP would wait for space in the listener's queue, a Unix socket fails.
		if !errors.Is(err, unix.EAGAIN) || !sleepContext(ctx, redialDelay) {
			return conn, classifyError(err, status.ErrUnreachable)
		}
	}
}

func listenConfig() *net.ListenConfig {
	config := &net.ListenConfig{KeepAlive: noKeepalive}
	config.SetMultipathTCP(false) // such a socket lacks options that a lane needs
	return config
}

func listenSocket(ctx context.Context, input string) (net.Listener, error) {
	network, address, err := parseSocketAddress(input)
	if err != nil {
		return nil, err
	}
	config := listenConfig()
	listener, err := config.Listen(ctx, network, address)
	if errors.Is(err, unix.EADDRINUSE) && network == "unix" && address[0] != '@' {
		if err = removeStaleSocket(address); err == nil {
			listener, err = config.Listen(ctx, network, address)
		}
	}
	return listener, classifyError(err, status.ErrInvalid)
}

// removeStaleSocket removes path if it is a socket that nobody listens on.
func removeStaleSocket(path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%q is not a socket: %w", path, unix.EEXIST)
	}
	conn, err := net.Dial("unix", path)
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		return os.Remove(path)
	case err == nil:
		_ = conn.Close()
	case !errors.Is(err, unix.EAGAIN):
		return err
	}
	return unix.EADDRINUSE
}

// classifyError gives a socket's error a kind: ErrLimit if it is one, or else kind.
func classifyError(err, kind error) error {
	if err == nil {
		return nil
	}
	if err = sys.AnnotateFDLimit(unwrapOpError(err)); errors.Is(err, status.ErrLimit) {
		return err
	}
	return fmt.Errorf("%w: %w", kind, err)
}

// unwrapOpError drops the operation and addresses, which our callers add themselves.
func unwrapOpError(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}

func isUnix(conn net.Conn) bool {
	_, is := uct.Socket(conn).(*net.UnixConn)
	return is
}

// ipOf returns the zero value for a Unix socket's address.
func ipOf(address net.Addr) netip.Addr {
	tcp, _ := address.(*net.TCPAddr)
	return tcp.AddrPort().Addr().Unmap()
}

func localIP(conn net.Conn) netip.Addr { return ipOf(conn.LocalAddr()) }

// peerSocket names the far end of conn, or the listener if that end has no name.
func peerSocket(conn net.Conn) string {
	if name := conn.RemoteAddr().String(); name != "" && name != "@" {
		return name
	}
	return conn.LocalAddr().String()
}
