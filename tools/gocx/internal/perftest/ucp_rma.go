package perftest

import (
	"github.com/gocx-project/gocx/ucp"
)

// ucpRMA is the rmaLayer of a ucp test. The trial's context frees its region.
type ucpRMA struct {
	*ucpConn
	key *ucp.Key // nil on a side that is only a target
}

func openUCPRMA(t *trial) (*driver, error) {
	l, err := openUCPConn(t)
	if err != nil {
		return nil, err
	}
	return openOneSided(t, &l.payloads, &ucpRMA{ucpConn: l})
}

func (a *ucpRMA) exportRegion(size int) (region, key []byte, err error) {
	r, err := a.allocate(size, a.RecvMemory, ucp.RemoteAll)
	if err != nil {
		return nil, nil, err
	}
	if a.RecvMemory.OnHost() {
		return r.Bytes(), r.Key(), nil
	}
	a.target = a.newMirror(r.Slice(0, size))
	return a.target.host, r.Key(), nil
}

func (a *ucpRMA) importKey(key []byte) (direct bool, err error) {
	if a.key, err = a.ep.Import(key); err != nil {
		return false, err
	}
	a.addCloser(a.key.Close)
	direct = a.key.Bytes() != nil
	if a.IdleTarget && !direct && !a.Multi {
		return false, invalidf("-o: the peer's memory is not mapped here, so its worker must serve each access: add -M multi")
	}
	return direct, nil
}

func (a *ucpRMA) put(slot, offset int, from *buffer) error {
	a.key.StartPut(&a.started[slot], offset, from.ucpBuffer)
	return nil
}

func (a *ucpRMA) get(slot, offset int, into *buffer) error {
	a.key.StartGet(&a.started[slot], offset, into.ucpBuffer)
	return nil
}

func (a *ucpRMA) apply(slot int, op ucp.Atomic, fetch bool) error {
	if fetch {
		a.key.StartFetch(&a.started[slot], 0, op)
	} else {
		a.key.StartApply(&a.started[slot], 0, op)
	}
	return nil
}

func (a *ucpRMA) getFetched(slot int) uint64 { return a.started[slot].Fetched() }
func (a *ucpRMA) progress() int              { return a.worker.Progress() }

func (a *ucpRMA) fence() error {
	a.ep.Fence()
	return nil
}

func (a *ucpRMA) flush() error {
	if err := a.waitSend(a.Window, 0); err != nil {
		return err
	}
	a.ep.StartFlush(&a.started[a.Window])
	return a.waitSend(a.Window, 0)
}

// quiesce keeps progressing a target's worker until the initiator has flushed.
func (a *ucpRMA) quiesce() error {
	if a.IdleTarget || a.control == nil {
		return nil
	}
	return a.exchangeSignal(a.sends(), a.receives())
}
