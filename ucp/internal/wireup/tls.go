package wireup

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// A TLS connection opens with these two bytes: a handshake record, and the major version.
const tlsRecordPrefix = "\x16\x03"

var (
	errUnexpectedTLS = errors.New("the connection opens with TLS")
	errUnencrypted   = errors.New("TLS is on, and this transport cannot encrypt")
)

// A tlsError is a TLS handshake that one side rejected.
type tlsError struct{ cause error }

func (e tlsError) Error() string {
	text := e.cause.Error()
	if alert := peerAlert(e.cause); alert != nil {
		text = "the peer rejected the TLS handshake: " + alert.Error()
	}
	return fmt.Sprintf("%v: %s", status.ErrDenied, status.Printable(text))
}

func (e tlsError) Unwrap() []error { return []error{status.ErrDenied, e.cause} }

// peerAlert returns the TLS alert that err reports, or nil.
func peerAlert(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return op.Err
	}
	return nil
}

// cloneTLSConfig returns a copy of config, which may be nil, that suits a lane.
func cloneTLSConfig(config *tls.Config) *tls.Config {
	config = config.Clone()
	if config != nil {
		config.SessionTicketsDisabled = true      // every connection presents its certificate
		config.DynamicRecordSizingDisabled = true // a partial message cannot be delivered
	}
	return config
}

// checkServerTLS finds at once what would otherwise fail every dialer.
func checkServerTLS(config *tls.Config) error {
	if config != nil && len(config.Certificates) == 0 && config.GetCertificate == nil && config.GetConfigForClient == nil {
		return fmt.Errorf("%w: accepting TLS connections needs a certificate, and the tls.Config has none", status.ErrInvalid)
	}
	return nil
}

// forAddress returns the credential for dialing address. The peer's certificate must be
// for its host, or for localhost on a Unix socket, unless the configuration names another.
func (c credential) forAddress(address string) credential {
	if c.tls == nil || c.tls.ServerName != "" {
		return c
	}
	c.tls = c.tls.Clone()
	c.tls.ServerName = "localhost"
	if network, address, _ := parseSocketAddress(address); network == "tcp" {
		if host, _, _ := net.SplitHostPort(address); host != "" {
			c.tls.ServerName = host
		}
	}
	return c
}

// startTLS starts TLS on socket if c has it. It returns the connection and the credential to
// authenticate with. Deadlines on socket interrupt it.
func (c credential) startTLS(socket net.Conn, as role) (net.Conn, credential, error) {
	if c.tls == nil {
		return socket, c, nil
	}
	conn, err := uct.StartTLS(context.Background(), socket, c.tls, as == roleDialer)
	if err != nil {
		return nil, c, explainTLS(socket, as, err)
	}
	if len(c.secret) > 0 { // binds the authenticator to this TLS session
		state := conn.ConnectionState()
		binding, err := state.ExportKeyingMaterial("EXPORTER-gocx-secret", nil, secretSize)
		if err != nil {
			return nil, c, tlsError{err}
		}
		c.secret = slices.Concat(c.secret, binding)
	}
	return conn, c, nil
}

// explainTLS gives a failed TLS handshake its kind, and has an acceptor tell the dialer.
func explainTLS(socket net.Conn, as role, err error) error {
	header, notTLS := errors.AsType[tls.RecordHeaderError](err)
	op, _ := errors.AsType[*net.OpError](err)
	switch {
	case notTLS && !strings.HasPrefix(magic, string(header.RecordHeader[:])):
		return errNotGocx
	case notTLS && as == roleDialer:
		return refusedUnexpectedTLS
	case notTLS:
		err = refusedNoTLS.sendTo(socket, appendPreamble(nil))
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), op != nil && (op.Op == "read" || op.Op == "write"):
		return socketError(err)
	default:
		err = tlsError{err}
	}
	if as == roleAcceptor {
		drainConn(socket)
	}
	return err
}

// drainConn lets a dialer that is still sending read the refusal: closing first would reset the connection.
func drainConn(r io.Reader) { _, _ = io.CopyN(io.Discard, r, 64<<10) }

// authenticateAsDialer starts TLS if configured, and runs the mutual authentication.
func (c credential) authenticateAsDialer(socket net.Conn) (net.Conn, error) {
	conn, c, err := c.startTLS(socket, roleDialer)
	if err != nil {
		return nil, err
	}
	return conn, c.respondToChallenge(conn)
}

// authenticateAsAcceptor is the counterpart. authFrame is as [credential.verifyDialer] returns it.
func (c credential) authenticateAsAcceptor(socket net.Conn) (conn net.Conn, authFrame []byte, err error) {
	if conn, c, err = c.startTLS(socket, roleAcceptor); err != nil {
		return nil, nil, err
	}
	if authFrame, err = c.verifyDialer(conn); errors.Is(err, errUnexpectedTLS) {
		err = refusedUnexpectedTLS.sendTo(conn, appendPreamble(nil))
		drainConn(conn)
	}
	return conn, authFrame, err
}

// requireEncryption rules out the candidates that would leave the host in the clear.
func (l *laneSelector) requireEncryption() {
	for i := range l.candidates {
		if c := &l.candidates[i]; c.transport.Attr.Reach == uct.Network && c.traits&encrypts == 0 {
			c.tried = true
			c.err = errUnencrypted
		}
	}
}
