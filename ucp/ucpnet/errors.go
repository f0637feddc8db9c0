package ucpnet

import (
	"context"
	"errors"
	"net"

	"github.com/gocx-project/gocx/ucp"
)

// netError gives err the shape that users of package net test for.
func netError(op string, local, remote net.Addr, err error) error {
	if cause, ok := err.(*ucp.OpError); ok { //nolint:errorlint // only the outermost
		err = gocxError{cause}
	}
	return &net.OpError{Op: op, Net: "gocx", Source: local, Addr: remote, Err: err}
}

// A gocxError also matches package net's names for its kind.
type gocxError struct{ error }

func (e gocxError) Unwrap() error { return e.error }

func (e gocxError) Is(kind error) bool {
	return kind == net.ErrClosed && errors.Is(e.error, ucp.ErrClosed)
}

func (e gocxError) Timeout() bool { return errors.Is(e.error, context.DeadlineExceeded) }
