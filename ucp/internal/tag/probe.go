package tag

import (
	"fmt"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/transfer"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/status"
)

// BeginProbe makes a waiting probe show in snapshots, until EndProbe.
func (e *Engine) BeginProbe(filter Filter) *request.Request {
	probe := pool.New(&e.spareProbes)
	probe.Post(filter.Tag, filter.Ignore, filter.getSource(), datatype.Buffer{})
	probe.SetSource(filter.Conn())
	e.probes.Push(&probe.ConnLink)
	return probe
}

// EndProbe undoes BeginProbe.
func (e *Engine) EndProbe(probe *request.Request) {
	probe.ConnLink.Remove()
	probe.Reset()
	e.spareProbes.Put(probe)
}

// A Claim is the handle of a matched probe. Its descriptor is reused once the message is received, and then has another ID.
type Claim struct {
	message *transfer.Recv
	id      uint64
}

// Claim takes an unexpected message out of matching.
func (e *Engine) Claim(message *transfer.Recv) Claim {
	getHolder(message).removeUnexpected(message)
	return Claim{message, message.Claim()}
}

// IsZero reports whether the claim never had a message.
func (c Claim) IsZero() bool { return c.message == nil }

// ErrNoClaim is the error of a receive from a claim that has no message.
var ErrNoClaim = fmt.Errorf("%w: no message is claimed, or it was received already", status.ErrInvalid)

// StartClaimedRecv receives a claimed message, which came from conn.
func (e *Engine) StartClaimedRecv(r *request.Request, claim Claim, conn *lane.Conn, buffer datatype.Buffer) {
	message, err := claim.message, ErrNoClaim
	if message.ClaimID() == claim.id {
		if tryDeliverFast(message, r, buffer) {
			return
		}
		err = e.transfers.Staging.Attach(r, buffer)
	}
	if err != nil {
		e.transfers.Requests.Reject(r, "receive", conn, err)
		return
	}
	getHolder(message).deliver(message, r)
}
