package lane

import (
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/uct"
)

// A graceful close never blocks: BeginClose starts it, each round of the backlog advances it, and
// it is over when the state is TornDown. Operations in progress finish, then FIN is sent and flushed.
type closeState struct {
	local       bool // this side has closed the endpoint
	finSent     bool
	failedSends int
	unconfirmed bool
}

// BeginClose starts a graceful close. The caller fails what the application was waiting for.
func (c *Conn) BeginClose() {
	c.close.local = true
	c.Link.Release()
	if c.IsOpen() {
		c.state = Closing
		c.JoinBacklog()
	}
}

// IsClosedLocally reports whether this side has closed the endpoint.
func (c *Conn) IsClosedLocally() bool { return c.close.local }

// HasSentFIN reports whether the last record has been sent.
func (c *Conn) HasSentFIN() bool { return c.close.finSent }

// ActiveSends returns the number of sends and RMA operations in progress.
func (c *Conn) ActiveSends() int { return c.activeSends }

// ActiveReceives returns the number of matched messages whose data has yet to arrive.
func (c *Conn) ActiveReceives() int { return c.activeReceives }

// BeginSend counts a send or an RMA operation, which a close waits for.
func (c *Conn) BeginSend() { c.activeSends++ }

// EndSend undoes BeginSend. Failed says that a close has to report the operation as undelivered.
func (c *Conn) EndSend(failed bool) {
	c.activeSends--
	if failed && c.close.local {
		c.close.failedSends++
	}
	c.resumeClose()
}

// BeginReceive counts a matched message, which a close waits for.
func (c *Conn) BeginReceive() { c.activeReceives++ }

// EndReceive undoes BeginReceive.
func (c *Conn) EndReceive() {
	c.activeReceives--
	c.resumeClose()
}

func (c *Conn) resumeClose() {
	if c.state == Closing {
		c.JoinBacklog()
	}
}

// FlushRMALanes has the close wait for completed puts on the other lanes, which FIN would overtake.
func (c *Conn) FlushRMALanes() {
	for i := 1; i < len(c.Lanes); i++ {
		if c.Lanes[i].Endpoint.Flush((*rmaFlushCompletion)(c)) == uct.ErrPending { //nolint:errorlint // never wrapped
			c.BeginSend()
		}
	}
}

type rmaFlushCompletion Conn

func (c *rmaFlushCompletion) Complete(error) { (*Conn)(c).EndSend(false) }

// AdvanceClose sends FIN once nothing is in progress. It returns false if the lane is full.
func (c *Conn) AdvanceClose() bool {
	if c.activeSends > 0 || c.activeReceives > 0 || c.close.finSent {
		return true
	}
	if c.writeControl(Control{Kind: wire.FIN}) != nil {
		return false
	}
	c.close.finSent = true
	if c.Messages.Flush((*finCompletion)(c)) != uct.ErrPending { //nolint:errorlint // never wrapped
		c.End(ErrClosed)
	}
	return true
}

type finCompletion Conn

func (c *finCompletion) Complete(error) { (*Conn)(c).End(ErrClosed) }

// IgnoredCompletion is the completion of an operation that is started only for its immediate result.
type IgnoredCompletion struct{}

// Complete implements uct.Completion.
func (IgnoredCompletion) Complete(error) {}

// ForceClose ends a close whose deadline has passed.
func (c *Conn) ForceClose() {
	if !c.HasEnded() {
		c.close.unconfirmed = c.Messages.Flush(IgnoredCompletion{}) != nil
		c.SendControl(wire.FIN, 0, 0)
		c.End(ErrClosed)
	}
}

// GetUndelivered returns how many sends failed during the close, and whether completed ones may not have arrived.
func (c *Conn) GetUndelivered() (failedSends int, unconfirmed bool) {
	return c.close.failedSends, c.close.unconfirmed
}

// FailMessageLane takes the error of the message lane's transport.
func (c *Conn) FailMessageLane(err error) {
	if c.close.finSent { // the peer disconnects when it receives FIN
		err = ErrClosed
	}
	c.End(err)
}
