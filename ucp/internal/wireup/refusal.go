package wireup

import (
	"fmt"
	"io"

	"github.com/gocx-project/gocx/ucs/status"
)

// A refusal is why an acceptor refuses a dialer. Only its code is sent, so an unauthenticated peer
// cannot put its own text into an error.
type refusal uint8

const (
	refusedOtherWorker refusal = iota
	refusedNotListener
	refusedNoSecret
	refusedUnexpectedSecret
	refusedWrongSecret
	refusedBacklog
	refusedNoTLS
	refusedUnexpectedTLS
)

var refusals = [...]struct {
	kind error
	text string
}{
	refusedOtherWorker:      {status.ErrUnreachable, "another worker listens there"},
	refusedNotListener:      {status.ErrUnreachable, "that port belongs to a worker's address, not to a listener"},
	refusedNoSecret:         {status.ErrDenied, "the listener requires a secret, and the dialer has none"},
	refusedUnexpectedSecret: {status.ErrDenied, "the dialer has a secret, and the listener has none"},
	refusedWrongSecret:      {status.ErrDenied, "the two sides have different secrets"},
	refusedBacklog:          {status.ErrLimit, "the listener's backlog of unaccepted connections is full"},
	refusedNoTLS:            {status.ErrDenied, "the accepting side requires TLS, and the dialer has none"},
	refusedUnexpectedTLS:    {status.ErrDenied, "the dialer requires TLS, and the accepting side has none"},
}

func (r refusal) Error() string { return fmt.Sprintf("%v: %s", r.Unwrap(), refusals[r].text) }
func (r refusal) Unwrap() error { return refusals[r].kind }

// sendTo sends the refusal after prefix, and returns it as this side's error too.
func (r refusal) sendTo(w io.Writer, prefix []byte) error {
	_ = writeAll(w, appendFrame(prefix, frameRefusal, []byte{byte(r)})) // the connection ends either way
	return sentRefusalError{r}
}

// A sentRefusalError is a refusal of our own, as opposed to one that a peer sent.
type sentRefusalError struct{ refusal }

func decodeRefusal(body []byte) error {
	if len(body) != 1 || int(body[0]) >= len(refusals) {
		return malformedError("refusal")
	}
	return refusal(body[0])
}
