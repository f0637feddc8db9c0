package perftest

import (
	"fmt"
	"slices"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// uctRMA is the rmaLayer of a uct test.
type uctRMA struct {
	*uctConn
	region uct.Region // nil on a side that is no target
	remote uct.Remote // nil on a side that is only a target
}

func openUCTRMA(t *trial) (*driver, error) {
	l, err := openUCTConn(t, t.Size)
	if err != nil {
		return nil, err
	}
	a := &uctRMA{uctConn: l}
	if err := l.ep.Start(a); err != nil {
		return nil, err
	}
	return openOneSided(t, &l.payloads, a)
}

// Receive fails the trial, which has no messages.
func (a *uctRMA) Receive(uint8, uint64, []byte) bool {
	a.fail(fmt.Errorf("%w: a message in a one-sided test", status.ErrProtocol))
	return false
}

// Place provides no receive buffer.
func (*uctRMA) Place(uint8, uint64, int) []byte { return nil }

func (a *uctRMA) exportRegion(size int) (region, key []byte, err error) {
	const rights = uct.RemoteRead | uct.RemoteWrite | uct.RemoteAtomic
	if slices.Contains(a.domain.Attr().Allocates, memory.Host) {
		a.region, err = a.domain.Allocate(size, memory.Host, rights)
	} else {
		a.region, err = a.domain.Register(memory.HostSpan(make([]byte, size)), rights)
	}
	if err != nil {
		return nil, nil, err
	}
	a.addCloser(a.region.Close)
	return a.region.Span().Bytes(), a.region.AppendKey(nil), nil
}

func (a *uctRMA) importKey(key []byte) (direct bool, err error) {
	if a.remote, err = a.ep.Import(key); err == nil {
		a.addCloser(a.remote.Close)
	}
	return true, err
}

func (a *uctRMA) put(slot, offset int, from *buffer) error {
	c := &a.slots[slot]
	local := memory.HostSpan(from.parts[0])
	return a.startOperation(func() error { return c.recordStart(a.remote.Put(local, nil, offset, c)) })
}

func (a *uctRMA) get(slot, offset int, into *buffer) error {
	c := &a.slots[slot]
	local := memory.HostSpan(into.parts[0])
	return a.startOperation(func() error { return c.recordStart(a.remote.Get(local, nil, offset, c)) })
}

func (a *uctRMA) apply(slot int, op uct.Atomic, fetch bool) error {
	var old *uint64
	c := &a.slots[slot]
	if fetch {
		old = &c.fetched
	}
	return a.startOperation(func() error { return c.recordStart(a.remote.Atomic(op, 0, old, c)) })
}

// startOperation is retryWhileFull with a fast path for the first attempt.
func (a *uctRMA) startOperation(operation func() error) error {
	if err := operation(); err != uct.ErrFull { //nolint:errorlint // never wrapped
		return err
	}
	return a.retryWhileFull(operation)
}

func (a *uctRMA) getFetched(slot int) uint64 { return a.slots[slot].fetched }
func (a *uctRMA) progress() int              { return a.pollLoop.Progress() }
func (a *uctRMA) fence() error               { return a.flush() }

func (a *uctRMA) flush() error {
	if err := a.waitSend(a.Window, 0); err != nil {
		return err
	}
	return a.complete(a.ep.Flush)
}

// quiesce returns at once, since a transport's target is passive.
func (*uctRMA) quiesce() error { return nil }
