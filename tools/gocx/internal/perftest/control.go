package perftest

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/gocx-project/gocx/ucs/status"
)

// hello opens a control connection in both directions. Its number is the protocol version.
const hello = "gocx perftest 2\n"

const (
	dialTimeout = 10 * time.Second
	// A server handshakes with one connection at a time, so a silent one delays the client by this long.
	helloTimeout = 2 * time.Second
	writeTimeout = 5 * time.Second
)

// A controlMessage is one line of JSON on a control connection.
type controlMessage struct {
	Kind    controlKind `json:"kind"`
	Params  params      `json:"params,omitzero"`
	Address []byte      `json:"address,omitempty"`
	Key     []byte      `json:"key,omitempty"`
	Token   string      `json:"token,omitempty"`
	Reason  string      `json:"reason,omitempty"`
}

type controlKind string

const (
	controlTest    controlKind = "test"    // from the client: run Params
	controlAddress controlKind = "address" // from the server: connect to Address, and send Token if there is one
	controlKey     controlKind = "key"     // both ways, in a one-sided test: Key opens the sender's region, if it has one
	controlReady   controlKind = "ready"   // both ways, before the first message
	controlStopped controlKind = "stopped" // both ways, after the last
	controlDone    controlKind = "done"    // both ways, when all has been checked
	controlClose   controlKind = "bye"     // from the client: no more tests
	// Either side may send these at any time, and then disconnects.
	controlFailed      controlKind = "failed"
	controlInterrupted controlKind = "interrupted"
)

// A control is the connection over which client and server agree on what to do.
type control struct {
	conn net.Conn
	peer string // "client" or "server"
	// messages is buffered, since an idle target sends controlStopped long before this
	// side receives it, and its disconnect must still be detected.
	messages chan controlMessage
}

// readLoop delivers messages until the peer disconnects, and returns the cause.
func (c *control) readLoop(ctx context.Context, from io.Reader) error {
	lines := bufio.NewScanner(from)
	for lines.Scan() {
		var n controlMessage
		if err := json.Unmarshal(lines.Bytes(), &n); err != nil {
			return fmt.Errorf("%w by the %s: %w", status.ErrProtocol, c.peer, err)
		}
		switch n.Kind {
		case controlFailed:
			return fmt.Errorf("the %s failed: %s", c.peer, status.Printable(n.Reason))
		case controlInterrupted:
			return fmt.Errorf("the %s was interrupted", c.peer)
		}
		select {
		case c.messages <- n:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("%w by the %s: a line of over %d bytes", status.ErrProtocol, c.peer, bufio.MaxScanTokenSize)
	}
	return c.newPeerLostError()
}

func (c *control) newPeerLostError() error {
	return fmt.Errorf("%w: the %s disconnected before the test completed", status.ErrPeerLost, c.peer)
}

func (c *control) send(n controlMessage) error {
	if c.conn.SetWriteDeadline(time.Now().Add(writeTimeout)) != nil || json.NewEncoder(c.conn).Encode(n) != nil {
		return c.newPeerLostError()
	}
	return nil
}

// receive returns the next message, which must have one of kinds.
func (c *control) receive(ctx context.Context, kinds ...controlKind) (controlMessage, error) {
	var n controlMessage
	select {
	case n = <-c.messages:
	case <-ctx.Done():
		if len(c.messages) == 0 {
			return n, context.Cause(ctx)
		}
		n = <-c.messages // the peer sent it before it disconnected
	}
	if !slices.Contains(kinds, n.Kind) {
		return n, fmt.Errorf("%w by the %s: received %q, expected %q", status.ErrProtocol, c.peer, n.Kind, kinds[0])
	}
	return n, nil
}

// exchange sends local and returns the peer's message of the same kind. A nil control returns local.
func (c *control) exchange(ctx context.Context, local controlMessage) (controlMessage, error) {
	if c == nil {
		return local, nil
	}
	if err := c.send(local); err != nil {
		return controlMessage{}, err
	}
	return c.receive(ctx, local.Kind)
}

// barrier waits for the peer to reach the same point.
func (c *control) barrier(ctx context.Context, kind controlKind) error {
	_, err := c.exchange(ctx, controlMessage{Kind: kind})
	return err
}

// getAddresses returns the addresses of this side and of the peer.
func (c *control) getAddresses() (local, remote *net.TCPAddr) {
	local, isTCP := c.conn.LocalAddr().(*net.TCPAddr)
	if !isTCP {
		return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}
	}
	remote = c.conn.RemoteAddr().(*net.TCPAddr)
	return &net.TCPAddr{IP: local.IP, Zone: local.Zone}, &net.TCPAddr{IP: remote.IP, Zone: remote.Zone}
}

func dialServer(ctx context.Context, network, address string) (net.Conn, error) {
	return dialWithToken(ctx, &net.Dialer{}, network, address, hello)
}

// dialWithToken connects to an acceptWithToken that expects token.
func dialWithToken(ctx context.Context, dialer *net.Dialer, network, address, token string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, fmt.Errorf("%w: %w (is gocx perftest waiting there?)", status.ErrUnreachable, err)
	}
	if !handshake(ctx, conn, token, hello) {
		return nil, fmt.Errorf("%w: %s did not answer as this version of gocx perftest does", status.ErrVersion, address)
	}
	return conn, nil
}

// acceptWithToken returns the first connection that sends token, and closes the listener.
func acceptWithToken(ctx context.Context, listener net.Listener, token string, dropped func(net.Addr)) (net.Conn, error) {
	defer func() { _ = listener.Close() }()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for {
		conn, err := listener.Accept()
		if err != nil {
			return nil, err
		}
		helloCtx, cancel := context.WithTimeout(ctx, helloTimeout)
		matched := handshake(helloCtx, conn, hello, token)
		cancel()
		if matched {
			return conn, nil
		}
		dropped(conn.RemoteAddr())
	}
}

// handshake sends one string and reports whether the peer sent the expected one
// before ctx ended. If not, it closes conn.
func handshake(ctx context.Context, conn net.Conn, sent, expected string) bool {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	received := make([]byte, len(expected))
	_, err := io.WriteString(conn, sent)
	if err == nil {
		_, err = io.ReadFull(conn, received)
	}
	if stop() && err == nil && string(received) == expected {
		return true
	}
	_ = conn.Close()
	return false
}
