package ucttest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/uct"
)

// checkTimeout bounds a check. It is reached only when something never happens.
const checkTimeout = 30 * time.Second

// A pair is two connected sides, which are one for a transport whose reach is
// the process. Unless a check says otherwise, a acts and b receives or is the target.
type pair struct {
	*testing.T
	ctx       context.Context
	attr      uct.Attr
	socket    Socket
	a, b      *side
	allocated bool // targets come from Allocate instead of Register

	completions []*completion
}

// A side is one loop with one endpoint.
type side struct {
	recorder
	loop    *uct.Loop
	domain  uct.Domain
	iface   uct.Interface
	ep      uct.Endpoint
	closers []func() error // of keys and regions, in the order to call them
}

func openDomain(t *testing.T, component uct.Component) uct.Domain {
	domains, err := component.Open(uct.Config{})
	must(t, err)
	for _, other := range domains[1:] {
		must(t, other.Close())
	}
	return domains[0]
}

func newPair(t *testing.T, component uct.Component, socket Socket) *pair {
	ctx, cancel := context.WithTimeout(context.Background(), checkTimeout)
	t.Cleanup(cancel)
	p := &pair{T: t, ctx: ctx, socket: socket}
	t.Cleanup(p.auditCompletions)
	p.a = newSide(t, component)
	p.attr = p.a.domain.Attr()
	p.b = p.a
	if p.attr.Reach != uct.Process {
		p.b = newSide(t, component)
	}
	p.a.ep, p.b.ep = p.connect()
	must(t, p.a.ep.Start(p.a))
	if p.b != p.a {
		must(t, p.b.ep.Start(p.b))
	}
	return p
}

func newSide(t *testing.T, component uct.Component) *side {
	loop, err := poll.NewLoop()
	must(t, err)
	t.Cleanup(loop.Close)
	s := &side{t: t, loop: loop, domain: openDomain(t, component)}
	s.iface, err = s.domain.Open(loop)
	must(t, err)
	t.Cleanup(func() {
		err := s.close()
		for _, closer := range s.closers {
			err = errors.Join(err, closer())
		}
		if err = errors.Join(err, s.iface.Close(), s.domain.Close()); err != nil {
			t.Errorf("closing: %v", err)
		}
	})
	return s
}

// connect returns two more endpoints, not started.
func (p *pair) connect() (a, b uct.Endpoint) {
	if p.attr.Reach == uct.Process {
		a, err := uct.Connect(p.ctx, p.a.iface, nil)
		must(p, err)
		return a, a
	}
	dialed, accepted := p.socket.Pair(p)
	handshake := func(s *side, channel *uct.Channel) (uct.Endpoint, error) {
		ep, err := uct.Connect(p.ctx, s.iface, channel)
		return ep, errors.Join(err, channel.Close())
	}
	accepting := make(chan error, 1)
	go func() {
		var err error
		b, err = handshake(p.b, uct.NewChannel(accepted, false))
		accepting <- err
	}()
	a, err := handshake(p.a, uct.NewChannel(dialed, true))
	must(p, errors.Join(err, <-accepting))
	return a, b
}

func (s *side) poll() int {
	s.calling = true
	s.refused = false
	defer func() { s.calling = false }()
	return s.loop.Progress()
}

func (s *side) close() error {
	if s.ep == nil {
		return nil
	}
	s.calling = true
	s.closed = true
	defer func() { s.calling = false }()
	return s.ep.Close()
}

// sleepUntil parks whenever a poll finds nothing. A source that loses a wake-up
// stays asleep, whatever else wakes its loop, so this then ends with ctx.
func (s *side) sleepUntil(ctx context.Context, done func() bool) error {
	for !done() {
		if s.poll() == 0 && s.loop.Arm() {
			select {
			case <-s.loop.Ready():
			case <-ctx.Done():
			}
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}

func (p *pair) poll() {
	p.a.poll()
	if p.b != p.a {
		p.b.poll()
	}
}

// waitUntil polls the given sides, or both, until done.
func (p *pair) waitUntil(what string, done func() bool, only ...*side) {
	for !done() {
		if p.ctx.Err() != nil {
			p.Helper()
			p.Fatalf("timed out waiting for %s", what)
		}
		if len(only) == 0 {
			p.poll()
		}
		for _, s := range only {
			s.poll()
		}
	}
}

// pollIdle polls long enough for an event that must not happen to show.
func (p *pair) pollIdle() {
	for range 100 {
		p.poll()
	}
}

func (p *pair) arm(s *side) { p.waitUntil("an idle loop to arm", s.loop.Arm, s) }

// A completion records how it was called.
type completion struct {
	side    *side
	pending bool
	calls   int
	err     error
	then    func()
}

func (p *pair) completion(s *side) *completion {
	c := &completion{side: s}
	p.completions = append(p.completions, c)
	return c
}

func (c *completion) Complete(err error) {
	if !c.side.calling || !c.pending {
		c.side.t.Errorf("a completion came outside a poll or Close, or for an operation that was not pending: %v", err)
	}
	c.calls = c.calls + 1
	c.err = err
	if c.then != nil {
		c.then()
	}
}

func (c *completion) isDone() bool { return !c.pending || c.calls > 0 }

// try starts op once. Unless the transport is full, c has or will get the outcome.
func (c *completion) try(op func(uct.Completion) error) (accepted bool) {
	c.pending = false
	c.calls = 0
	//nolint:errorlint // the contract promises these two unwrapped
	switch err := op(c); err {
	case uct.ErrFull:
		return false
	case uct.ErrPending:
		c.pending = true
		c.err = nil
	default:
		c.err = err
	}
	return true
}

func (p *pair) auditCompletions() {
	for _, c := range p.completions {
		if c.pending && c.calls != 1 {
			p.Errorf("a pending operation completed %d times", c.calls)
		}
	}
}

// start has a accept op, polling the given sides, or both, while it is full.
func (p *pair) start(op func(uct.Completion) error, only ...*side) *completion {
	c := p.completion(p.a)
	p.waitUntil("send capacity", func() bool { return c.try(op) }, only...)
	return c
}

// do runs op on a to its end.
func (p *pair) do(op func(uct.Completion) error, only ...*side) error {
	c := p.start(op, only...)
	p.waitUntil("a completion", c.isDone, only...)
	return c.err
}
