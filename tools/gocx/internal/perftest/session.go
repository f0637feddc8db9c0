package perftest

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/gocx-project/gocx/ucs/status"
)

// A failing peer sends the cause on the control connection, but its endpoint may
// close first. This is how long to wait for the cause.
const causeTimeout = 300 * time.Millisecond

// peerFailureErrors are the errors of this side's operations when the peer has failed.
var peerFailureErrors = []error{status.ErrPeerLost, status.ErrPeerClosed, status.ErrUnreachable, status.ErrWithdrawn}

// A session is one side's series of tests.
type session struct {
	*options
	out     *printer
	control *control // nil with -l
	batch   []plan
	running string // the origin of the batch's test
}

// runRole runs role with conn as the control connection, and reports a failure to the peer.
func (s *session) runRole(outer context.Context, conn net.Conn, peer string, role func(context.Context) error) error {
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithCancelCause(outer)
	defer cancel(nil)
	s.control = &control{conn: conn, peer: peer, messages: make(chan controlMessage, 1)}
	go func() { cancel(s.control.readLoop(ctx, conn)) }()

	err := role(ctx)
	if err == nil {
		return nil
	}
	if slices.ContainsFunc(peerFailureErrors, func(kind error) bool { return errors.Is(err, kind) }) {
		select {
		case <-ctx.Done():
		case <-time.After(causeTimeout):
		}
	}
	err = rootCause(ctx, err)
	failure := controlMessage{Kind: controlFailed, Reason: err.Error()}
	if outer.Err() != nil {
		failure = controlMessage{Kind: controlInterrupted}
	}
	_ = s.control.send(failure) // the peer may have disconnected
	return err
}

// runClient is the client's role.
func (s *session) runClient(ctx context.Context) (err error) {
	switch {
	case s.batch != nil:
		err = s.runBatch(ctx)
	case s.test == nil:
		err = s.sweep(ctx)
	default:
		var r *result
		if r, err = s.requestTest(ctx, s.plan, s.out); err == nil {
			s.out.printFinal(r)
		}
	}
	if err == nil && s.control != nil {
		err = s.control.send(controlMessage{Kind: controlClose})
	}
	return cmp.Or(err, s.out.err)
}

// runBatch prints the results so far even after a failure, since a batch may have taken hours.
func (s *session) runBatch(ctx context.Context) error {
	results := []*result{}
	if s.json {
		defer func() { s.out.printJSON(results) }()
	}
	for _, p := range s.batch {
		s.running = p.origin
		r, err := s.requestTest(ctx, p, s.out)
		if err != nil {
			return err
		}
		s.out.printFinal(r)
		results = append(results, r)
	}
	s.running = ""
	return nil
}

// requestTest runs one test as the client.
func (s *session) requestTest(ctx context.Context, p plan, obs observer) (*result, error) {
	_, err := p.check()
	if err == nil && s.control != nil {
		err = s.control.send(controlMessage{Kind: controlTest, Params: p.params})
	}
	if err != nil {
		return nil, err
	}
	t := s.newTrial(p)
	t.client = true
	t.server = s.loopback
	return t.run(ctx, obs)
}

// serve is the server's role.
func (s *session) serve(ctx context.Context) error {
	for {
		n, err := s.control.receive(ctx, controlTest, controlClose)
		if err != nil || n.Kind == controlClose {
			return err
		}
		test, err := n.Params.check()
		if err != nil {
			return err
		}
		t := s.newTrial(plan{params: n.Params, test: test})
		t.server = true
		if s.given("d") {
			t.Device = s.Device
		}
		var obs observer = serverObserver{out: s.out}
		if t.Unannounced || s.pairServer {
			obs = nopObserver{}
		}
		if _, err := t.run(ctx, obs); err != nil {
			return err
		}
	}
}

func (s *session) newTrial(p plan) *trial {
	return &trial{plan: p, control: s.control, loopbackOnly: s.pair || s.pairServer || s.loopback, quiet: s.pairServer}
}
