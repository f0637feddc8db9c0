// Package status holds the errors that every layer of gocx reports.
//
// Each failure wraps one of the kinds below, so callers test it with [errors.Is].
package status

import (
	"errors"
	"strconv"
	"strings"
	"unicode"
)

// The kinds of failure.
var (
	// ErrInvalid reports an argument or setting that can never work.
	ErrInvalid = errors.New("invalid argument")
	// ErrUnsupported reports an operation that this transport or machine lacks.
	ErrUnsupported = errors.New("not supported")
	// ErrLimit reports that a limit of gocx or of the system was reached.
	ErrLimit = errors.New("limit reached")
	// ErrBadAddress reports a local buffer that is unmapped or lacks a permission.
	ErrBadAddress = errors.New("bad buffer address")
	// ErrAccess reports a remote access out of range, misaligned, or with a wrong or revoked key.
	ErrAccess = errors.New("remote access denied")
	// ErrTruncated reports a message longer than the buffer that received it.
	ErrTruncated = errors.New("message truncated")
	// ErrCanceled reports an operation that its caller or its context ended.
	ErrCanceled = errors.New("canceled")
	// ErrWithdrawn reports a receive whose matched send was canceled by the sender.
	ErrWithdrawn = errors.New("message withdrawn by its sender")
	// ErrClosed reports the use of something that this process has closed.
	ErrClosed = errors.New("closed")
	// ErrPeerClosed reports that the peer closed the endpoint gracefully.
	ErrPeerClosed = errors.New("closed by peer")
	// ErrPeerLost reports that the peer died, or that the link to it did.
	ErrPeerLost = errors.New("peer lost")
	// ErrUnreachable reports that no connection to the peer could be made.
	ErrUnreachable = errors.New("peer unreachable")
	// ErrDenied reports that one side failed to authenticate with the shared secret.
	ErrDenied = errors.New("authentication failed")
	// ErrVersion reports a peer with a different wire version.
	ErrVersion = errors.New("wire version mismatch")
	// ErrProtocol reports bytes from a peer that no correct peer sends.
	ErrProtocol = errors.New("protocol violation")
)

// OpError names the operation and the peer that a failure belongs to.
type OpError struct {
	Op   string // such as "send" or "dial"
	Peer string // empty when no single peer is involved
	Err  error
}

// Error returns one line, safe to print.
func (e *OpError) Error() string {
	subject := "gocx: " + e.Op
	if e.Peer != "" {
		subject += " (peer " + e.Peer + ")"
	}
	return Printable(subject + ": " + e.Err.Error())
}

// Unwrap returns the cause.
func (e *OpError) Unwrap() error { return e.Err }

// Printable escapes line breaks, terminal controls and invalid UTF-8, so that
// text from a peer or user cannot forge a log line or drive a terminal.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}
