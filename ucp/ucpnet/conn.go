package ucpnet

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/gocx-project/gocx/ucp"
)

// A Conn is a [net.Conn] on an endpoint's byte stream. Its methods may be called
// at the same time, and none keeps a buffer after it returns. Errors other than
// [io.EOF] are [*net.OpError]s, which match [os.ErrDeadlineExceeded], [net.ErrClosed]
// or one of ucp's kinds.
type Conn struct {
	ep               *ucp.Endpoint
	stream           *ucp.Stream
	reading, writing deadline
	closed           atomic.Bool
	writeClosed      atomic.Bool
}

func newConn(ep *ucp.Endpoint) *Conn {
	c := &Conn{ep: ep, stream: ep.Stream()}
	c.reading.renew()
	c.writing.renew()
	return c
}

// Endpoint returns the endpoint, for its Explain and TLS methods, or to send
// messages beside the stream. Its stream and its closing are the connection's.
func (c *Conn) Endpoint() *ucp.Endpoint { return c.ep }

// Read waits for at least one byte. After the last it returns [io.EOF] if the peer
// called Close or CloseWrite, and [ucp.ErrPeerLost] if it ended without either.
func (c *Conn) Read(b []byte) (int, error) {
	n, err := c.stream.Read(c.reading.context(), b)
	if err != nil && err != io.EOF { //nolint:errorlint // never wrapped
		err = c.wrapError("read", err)
	}
	return n, err
}

// Write returns once b will arrive with no further call. It waits while the peer
// has EAGER_CREDIT bytes unread. Concurrent writes do not interleave.
func (c *Conn) Write(b []byte) (int, error) {
	n, err := c.stream.Write(c.writing.context(), b)
	if err != nil {
		err = c.wrapError("write", err)
	}
	return n, err
}

// CloseWrite ends this direction after the earlier writes: the peer reads them,
// and then [io.EOF]. Reading goes on. Like a socket's, it ignores the write
// deadline, and does nothing if it is repeated or the peer has closed.
func (c *Conn) CloseWrite() error {
	if c.writeClosed.Swap(true) && !c.closed.Load() {
		return nil
	}
	if err := c.stream.CloseWrite(context.Background()); err != nil && (c.closed.Load() || !errors.Is(err, ucp.ErrPeerClosed)) {
		return c.wrapError("close", err)
	}
	return nil
}

// Close fails the calls that wait, and returns once the peer can read all that was
// written even if this process exits. If the peer is stopped, that may take CLOSE_TIMEOUT and fail.
func (c *Conn) Close() error {
	if c.closed.Swap(true) {
		return c.wrapError("close", net.ErrClosed)
	}
	c.reading.close()
	c.writing.close()
	err := c.ep.Close()
	// A write that was interrupted has told its own caller.
	if unsent, ok := errors.AsType[*ucp.UnsentError](err); err == nil || ok && !unsent.Unconfirmed {
		return nil
	}
	return netError("close", c.LocalAddr(), c.RemoteAddr(), err)
}

func (c *Conn) wrapError(op string, err error) error {
	switch {
	case c.closed.Load():
		err = net.ErrClosed
	case errors.Is(err, ucp.ErrCanceled):
		err = os.ErrDeadlineExceeded
	}
	return netError(op, c.LocalAddr(), c.RemoteAddr(), err)
}

// LocalAddr returns this end of the socket that was dialed, whatever carries the bytes now.
func (c *Conn) LocalAddr() net.Addr { return c.ep.LocalAddr() }

// RemoteAddr returns the peer's end of that socket.
func (c *Conn) RemoteAddr() net.Addr { return c.ep.RemoteAddr() }

// SetDeadline sets both deadlines.
func (c *Conn) SetDeadline(t time.Time) error {
	if err := c.SetReadDeadline(t); err != nil {
		return err
	}
	return c.SetWriteDeadline(t)
}

// SetReadDeadline bounds waiting and later reads; the zero time means no bound. A
// read that times out loses nothing.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadline(&c.reading, t) }

// SetWriteDeadline bounds waiting and later writes. A write that times out says
// how much of it the peer will get, and the connection stays usable.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(&c.writing, t) }

func (c *Conn) setDeadline(d *deadline, t time.Time) error {
	if !d.set(t) {
		return c.wrapError("set", net.ErrClosed)
	}
	return nil
}
