package wireup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/gocx-project/gocx/ucs/status"
)

// Each side starts with the magic, its version and one frame, in every version of the protocol. The
// line ending makes a text-protocol server reply instead of waiting.
const magic = "gocx\r\n"

// A frame is a kind, a 16-bit length and that many bytes.
type frameKind uint8

const (
	frameAuthRequest frameKind = iota + 1
	frameChallenge
	frameAuthenticator
	frameHello
	frameGrant
	frameRefusal // in place of any frame of the acceptor's

	frameHeaderSize = 3
	// Only a hello, which follows the authenticator, may be longer.
	maxSmallFrame = 512
)

var (
	errNotGocx    = fmt.Errorf("%w: the peer does not use the gocx protocol", status.ErrUnreachable)
	errPeerClosed = fmt.Errorf("%w: the peer closed the connection during the handshake", status.ErrUnreachable)
)

func versionError(peerVersion uint16) error {
	return fmt.Errorf("%w: the peer has wire version %d, this process version %d", status.ErrVersion, peerVersion, Version)
}

func malformedError(what string) error {
	return fmt.Errorf("%w: malformed %s in the handshake", status.ErrProtocol, what)
}

func appendPreamble(b []byte) []byte { return le.AppendUint16(append(b, magic...), Version) }

func appendFrame(b []byte, kind frameKind, body []byte) []byte {
	return append(le.AppendUint16(append(b, byte(kind)), uint16(len(body))), body...)
}

// readFirstFrame reads the preamble and the first frame. The frame is consumed even
// if the version is wrong: closing with it unread would reset the connection,
// and might lose the answer.
func readFirstFrame(r io.Reader, expected frameKind) ([]byte, error) {
	var preamble [len(magic) + 2]byte
	if err := readFull(r, preamble[:]); err != nil {
		return nil, err
	}
	if expected == frameAuthRequest && string(preamble[:len(tlsRecordPrefix)]) == tlsRecordPrefix {
		return nil, fmt.Errorf("%w: %w", errNotGocx, errUnexpectedTLS)
	}
	if string(preamble[:len(magic)]) != magic {
		return nil, errNotGocx
	}
	body, err := readFrame(r, expected)
	if version := le.Uint16(preamble[len(magic):]); version != Version {
		return nil, versionError(version)
	}
	return body, err
}

// readFrame takes one frame and not a byte more, since the socket may become a
// lane. A refusal instead of it is returned as the error.
func readFrame(r io.Reader, expected frameKind) ([]byte, error) {
	var header [frameHeaderSize]byte
	if err := readFull(r, header[:]); err != nil {
		return nil, err
	}
	kind, length := frameKind(header[0]), int(le.Uint16(header[1:]))
	if kind != expected && kind != frameRefusal || kind != frameHello && length > maxSmallFrame {
		return nil, malformedError(fmt.Sprintf("frame of kind %d and length %d", kind, length))
	}
	body := make([]byte, length)
	if err := readFull(r, body); err != nil {
		return nil, err
	}
	if kind == frameRefusal {
		return nil, decodeRefusal(body)
	}
	return body, nil
}

func readFull(r io.Reader, b []byte) error {
	_, err := io.ReadFull(r, b)
	return socketError(err)
}

func writeAll(w io.Writer, b []byte) error {
	_, err := w.Write(b)
	return socketError(err)
}

func socketError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errPeerClosed
	case peerAlert(err) != nil: // in TLS 1.3 a dialer learns of its certificate only after the handshake
		return tlsError{err}
	}
	return fmt.Errorf("%w: during the handshake: %w", status.ErrUnreachable, unwrapOpError(err))
}

// pastDeadline is a deadline that has passed.
var pastDeadline = time.Unix(1, 0)

// interruptOn fails conn's reads and writes once ctx ends. If stop returns
// false, that has happened.
func interruptOn(ctx context.Context, conn net.Conn) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = conn.SetDeadline(pastDeadline) })
}
