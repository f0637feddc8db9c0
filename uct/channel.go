package uct

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/gocx-project/gocx/ucs/status"
)

// MaxExchange is the most that one side sends in a [Channel.Exchange].
const MaxExchange = 16 << 10

// A Channel is a socket to a peer, over which transports run their handshakes one after another. It
// never reads ahead, so a transport can keep the socket as its own lane. It has one user at a time.
type Channel struct {
	conn       net.Conn
	initiator  bool
	local      *LocalPeer
	localErr   error
	peerStatus *string // the peer's, once received: empty for success
	broken     error
}

// NewChannel wraps a connected TCP or Unix socket, or a [TLSConn]. Exactly one side is the
// initiator. The channel owns conn; close it when the last transport has connected.
func NewChannel(conn net.Conn, initiator bool) *Channel {
	return &Channel{conn: conn, initiator: initiator}
}

// Conn returns the socket. A transport that keeps it takes a descriptor of its own.
func (c *Channel) Conn() net.Conn { return c.conn }

// Initiator reports whether this side is the initiator.
func (c *Channel) Initiator() bool { return c.initiator }

// Err returns the failure that has made the channel unusable, or nil.
func (c *Channel) Err() error { return c.broken }

// Close closes the channel's sockets. Endpoints made over it stay open.
func (c *Channel) Close() error {
	if c.local != nil && c.local.Conn != Socket(c.conn) {
		_ = c.local.Conn.Close()
	}
	return c.conn.Close()
}

// Connect makes an endpoint of iface to the peer, which calls Connect for the
// same transport at the same time. Both succeed or both fail, each with the
// cause. After a failure the channel can try another transport, unless [Channel.Err] is set.
// For a transport whose reach is [Process], the channel is nil.
func Connect(ctx context.Context, iface Interface, c *Channel) (Endpoint, error) {
	if c == nil {
		return iface.Connect(ctx, nil)
	}
	stop := context.AfterFunc(ctx, func() { _ = c.conn.SetDeadline(time.Unix(1, 0)) })
	defer stop()

	ep, err := iface.Connect(ctx, c)
	if err = c.exchangeStatus(err); err == nil {
		return ep, nil
	}
	if ep != nil {
		_ = ep.Close()
	}
	if ctx.Err() != nil {
		c.broken = context.Cause(ctx)
		return nil, c.broken
	}
	return nil, err
}

// Each frame is a kind, a 16-bit length and that many bytes.
const (
	frameData = iota + 1
	frameStatus
	frameHeaderSize = 3
)

// Exchange sends message and returns what the peer sent in its matching call. It fails if the peer's
// transport has failed instead.
func (c *Channel) Exchange(message []byte) (reply []byte, err error) {
	if err := CheckLength(len(message), MaxExchange); err != nil {
		return nil, err
	}
	if c.peerStatus == nil {
		c.write(frameData, message)
		reply = c.read()
	}
	if c.peerStatus != nil {
		return nil, c.peerError()
	}
	return reply, c.broken
}

// exchangeStatus sends the local result and reads the peer's. It skips the data that the peer sent
// before it received ours.
func (c *Channel) exchangeStatus(localErr error) error {
	var text string
	if localErr != nil {
		text = localErr.Error()
	}
	c.write(frameStatus, []byte(text[:min(len(text), MaxExchange)]))
	for skipped := 0; c.peerStatus == nil && c.broken == nil; skipped++ {
		c.read()
		if skipped > 1 {
			c.broken = fmt.Errorf("%w: the handshake is out of sequence", status.ErrProtocol)
		}
	}
	defer func() { c.peerStatus = nil }()
	switch {
	case c.broken != nil:
		return c.broken
	case localErr == nil && *c.peerStatus != "":
		return c.peerError()
	}
	return localErr
}

func (c *Channel) peerError() error {
	return fmt.Errorf("on the peer: %s", status.Printable(*c.peerStatus))
}

func (c *Channel) write(kind byte, body []byte) {
	if c.broken == nil {
		frame := binary.LittleEndian.AppendUint16([]byte{kind}, uint16(len(body)))
		_, err := c.conn.Write(append(frame, body...))
		c.fail(err)
	}
}

func (c *Channel) read() []byte {
	var header [frameHeaderSize]byte
	if !c.readFull(header[:]) {
		return nil
	}
	kind, length := header[0], int(binary.LittleEndian.Uint16(header[1:]))
	if kind != frameData && kind != frameStatus || length > MaxExchange {
		c.broken = fmt.Errorf("%w: handshake frame of kind %d and length %d", status.ErrProtocol, kind, length)
		return nil
	}
	body := make([]byte, length)
	if c.readFull(body) && kind == frameStatus {
		c.peerStatus = new(string(body))
	}
	return body
}

func (c *Channel) readFull(b []byte) bool {
	if c.broken == nil {
		_, err := io.ReadFull(c.conn, b)
		c.fail(err)
	}
	return c.broken == nil
}

func (c *Channel) fail(err error) {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		c.broken = fmt.Errorf("%w during the handshake: %w", status.ErrPeerLost, err)
	}
}
