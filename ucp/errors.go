package ucp

import (
	"context"
	"fmt"

	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucs/status"
)

// The kinds of failure, for [errors.Is]. Package status describes each. An
// operation that its context ended matches both ErrCanceled and the context's error.
var (
	ErrInvalid     = status.ErrInvalid
	ErrUnsupported = status.ErrUnsupported
	ErrLimit       = status.ErrLimit
	ErrBadAddress  = status.ErrBadAddress
	ErrAccess      = status.ErrAccess
	ErrTruncated   = status.ErrTruncated
	ErrCanceled    = status.ErrCanceled
	ErrWithdrawn   = status.ErrWithdrawn
	ErrClosed      = status.ErrClosed
	ErrPeerClosed  = status.ErrPeerClosed
	ErrPeerLost    = status.ErrPeerLost
	ErrUnreachable = status.ErrUnreachable
	ErrDenied      = status.ErrDenied
	ErrVersion     = status.ErrVersion
	ErrProtocol    = status.ErrProtocol
)

// OpError is the type of the package's errors. It names the operation and the peer.
type OpError = status.OpError

// wrapError names the operation, and the peer unless ep is nil. It keeps a nil error.
func wrapError(op string, ep *Endpoint, err error) error { return lane.WrapError(op, toConn(ep), err) }

func newCanceledError(ctx context.Context) error { return fmt.Errorf("%w: %w", ErrCanceled, ctx.Err()) }
