package uct

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
)

// A TLSConn is a TLS session on a TCP or Unix socket, for a [Channel]. A transport
// with [CapEncrypts] continues the session as its lane; any other whose reach is
// [Network] must not be connected over it.
type TLSConn struct {
	*tls.Conn
	transport *recordConn
}

// A record starts with its type, its version and then the 16-bit length of its body.
const recordHeaderSize = 5

// A recordConn is the socket as crypto/tls sees it.
type recordConn struct {
	net.Conn
	records    io.ReadWriter
	header     [recordHeaderSize]byte
	headerRead int
	bodyLeft   int
}

// Read stops at the end of each record. Reading ahead, crypto/tls could run into a
// message that carries a descriptor, and would double the buffer that it keeps permanently.
func (p *recordConn) Read(b []byte) (int, error) {
	if p.bodyLeft > 0 {
		n, err := p.records.Read(b[:min(len(b), p.bodyLeft)])
		p.bodyLeft -= n
		return n, err
	}
	n, err := p.records.Read(b[:min(len(b), recordHeaderSize-p.headerRead)])
	p.headerRead += copy(p.header[p.headerRead:], b[:n])
	if p.headerRead == recordHeaderSize {
		p.headerRead, p.bodyLeft = 0, int(binary.BigEndian.Uint16(p.header[3:]))
	}
	return n, err
}

func (p *recordConn) Write(b []byte) (int, error) { return p.records.Write(b) }

// StartTLS runs the TLS handshake on socket, with the initiator as the client. On success
// the result owns socket. The errors are those of crypto/tls.
func StartTLS(ctx context.Context, socket net.Conn, config *tls.Config, initiator bool) (*TLSConn, error) {
	c := &TLSConn{transport: &recordConn{Conn: socket, records: socket}}
	if initiator {
		c.Conn = tls.Client(c.transport, config)
	} else {
		c.Conn = tls.Server(c.transport, config)
	}
	if err := c.HandshakeContext(ctx); err != nil {
		return nil, err
	}
	return c, nil
}

// SetRecordIO makes the session read and write its TLS records through records from now on. A
// transport calls it once the channel is closed, in [Endpoint.Start].
func (c *TLSConn) SetRecordIO(records io.ReadWriter) { c.transport.records = records }

// Close closes the socket without ending the session, which a lane may have kept.
func (c *TLSConn) Close() error { return c.transport.Close() }

// Socket returns the socket below a [TLSConn], and any other connection as it is.
func Socket(conn net.Conn) net.Conn {
	if c, encrypted := conn.(*TLSConn); encrypted {
		return c.transport.Conn
	}
	return conn
}
