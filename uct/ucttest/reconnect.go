package ucttest

import (
	"errors"
	"slices"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// reconnect connects the pair again if a refused access has ended it, as CapFatalAccess allows.
func (p *pair) reconnect() {
	if !p.attr.Caps.Has(uct.CapFatalAccess) || p.do(p.a.ep.Flush, p.a) == nil {
		return
	}
	p.waitUntil("the endpoint's failure", func() bool { return p.a.failure != nil }, p.a)
	expectKind(p, "the endpoint's failure", p.a.failure, status.ErrPeerLost)
	must(p, errors.Join(p.a.close(), p.b.close()))
	p.a.ep, p.b.ep = p.connect()
	for _, s := range []*side{p.a, p.b} {
		s.closed = false
		s.failure = nil
		must(p, s.ep.Start(s))
	}
}

// importKey imports a key on a, so that it stays usable after reconnect.
func (p *pair) importKey(key []byte) (uct.Remote, error) {
	p.reconnect()
	remote, err := p.a.ep.Import(key)
	if err != nil || !p.attr.Caps.Has(uct.CapFatalAccess) {
		return remote, err
	}
	return &reimportingRemote{remote, p.a, p.a.ep, slices.Clone(key)}, nil
}

// A reimportingRemote imports its key again when its side has a new endpoint.
type reimportingRemote struct {
	uct.Remote
	side *side
	ep   uct.Endpoint
	key  []byte
}

func (l *reimportingRemote) current() uct.Remote {
	if l.ep != l.side.ep {
		remote, err := l.side.ep.Import(l.key)
		must(l.side.t, errors.Join(err, l.Close()))
		l.Remote = remote
		l.ep = l.side.ep
	}
	return l.Remote
}

func (l *reimportingRemote) Put(local memory.Span, region uct.Region, offset int, done uct.Completion) error {
	return l.current().Put(local, region, offset, done)
}

func (l *reimportingRemote) Get(local memory.Span, region uct.Region, offset int, done uct.Completion) error {
	return l.current().Get(local, region, offset, done)
}

func (l *reimportingRemote) Atomic(op uct.Atomic, offset int, old *uint64, done uct.Completion) error {
	return l.current().Atomic(op, offset, old, done)
}
