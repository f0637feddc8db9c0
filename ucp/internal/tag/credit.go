package tag

import (
	"go.uber.org/zap"

	"github.com/gocx-project/gocx/ucp/internal/wire"
)

// Two credits bound the tagged messages that wait at a receiver.
//
// Eager data draws on a credit of bytes for each endpoint, returned as messages are
// received. A sender without it sends an RTS instead, which leaves the data where it
// is. RTS records draw on a small window, returned on arrival for as long as the worker's
// header budget lasts, and after that only as they are received. A sender with neither waits.

// OnCredit takes a Credit record.
func (p *Peer) OnCredit(bytes, rtsCount uint64) error {
	if !p.eagerCredit.Restore(bytes) || !p.rtsCredit.Restore(rtsCount) {
		return wire.NewProtocolError("credit that was never spent: bytes=%d rts_count=%d", bytes, rtsCount)
	}
	p.transfers.OnCreditReceived(wire.ClassTag)
	return nil
}

// ConsumeEager says that an eager message no longer occupies this side. ReturnCredit must follow if IsCreditDue.
func (p *Peer) ConsumeEager(length int) {
	p.eagerReturn.Add(wire.GetEagerCost(length))
	p.conn.Stats.CountReceive(length)
}

// IsCreditDue reports whether enough eager credit is pending to return it.
func (p *Peer) IsCreditDue() bool { return p.eagerReturn.IsDue() }

// ReturnCredit sends all pending credit.
func (p *Peer) ReturnCredit() {
	bytes, rtsCount := p.eagerReturn.Take(), p.rtsReturn.Take()
	p.yieldsBatches = false
	if !p.conn.HasSentFIN() {
		p.conn.SendControl(wire.Credit, bytes, rtsCount)
	}
}

func (p *Peer) releaseEager(length int) {
	p.ConsumeEager(length)
	if p.IsCreditDue() {
		p.ReturnCredit()
	}
}

// checkEagerCredit refuses to store more than the peer had credit for.
func (p *Peer) checkEagerCredit(length int) error {
	if limit := p.engine.transfers.Settings.EagerCredit; p.unexpectedBytes+wire.GetEagerCost(length) > limit {
		return wire.NewProtocolError("eager message beyond its credit: length=%d credit=%d", uint64(length), uint64(limit))
	}
	return nil
}

// releaseRTS returns the window that count RTS records took. A peer whose credit is being withheld gets it at once.
func (p *Peer) releaseRTS(count int) {
	p.rtsReturn.Add(count)
	if p.rtsReturn.IsDue() || p.rtsReturn.Pending() > 0 && p.withheldRTS > 0 {
		p.ReturnCredit()
	}
}

// chargeHeaderBudget accounts for an RTS that no receive has matched.
func (p *Peer) chargeHeaderBudget() error {
	e := p.engine
	budget := e.transfers.Settings.HeaderBudget
	e.unexpectedRTS++
	if e.unexpectedRTS <= budget {
		p.releaseRTS(1)
		return nil
	}
	p.withheldRTS++
	if p.withheldRTS > wire.RTSWindow {
		return wire.NewProtocolError("RTS records without credit: count=%d", uint64(p.withheldRTS))
	}
	if !p.blockedLink.Queued() {
		e.creditBlocked.Push(&p.blockedLink)
	}
	p.releaseRTS(0)
	if p.withheldRTS < wire.RTSWindow {
		return nil
	}
	recorder := e.transfers.Lanes.Stats
	recorder.Counters.HeaderBudgetStalls.Inc()
	if !e.budgetWarned {
		e.budgetWarned = true
		recorder.Log.Warn("too many messages wait for a receive, so their senders now wait too; receive them, or raise GOCX_HEADER_BUDGET",
			zap.Int("budget", budget), zap.String("peer", p.conn.PeerName()))
	}
	return nil
}

// refundHeaderBudget undoes chargeHeaderBudget. The credit goes to the same peer if that lacks any,
// so that a receiver can always work through one peer's messages, whatever others send.
func (p *Peer) refundHeaderBudget() {
	e := p.engine
	e.unexpectedRTS--
	if p.withheldRTS > 0 {
		p.releaseWithheld(1)
	}
	if e.unexpectedRTS < e.transfers.Settings.HeaderBudget && !e.creditBlocked.Empty() {
		blocked := e.creditBlocked.First()
		blocked.releaseWithheld(blocked.withheldRTS)
	}
}

func (p *Peer) releaseWithheld(count int) {
	p.releaseRTS(count)
	p.withheldRTS -= count
	if p.withheldRTS == 0 {
		p.blockedLink.Remove()
	}
}
