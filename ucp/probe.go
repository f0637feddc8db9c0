package ucp

import (
	"context"
	"fmt"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucp/internal/sched"
	"github.com/gocx-project/gocx/ucp/internal/tag"
	"github.com/gocx-project/gocx/ucp/internal/transfer"
)

// Probe waits for a message that a receive with m would get next, and describes
// it without receiving it. It looks at from's messages alone, or at any peer's if
// from is nil. Where other goroutines receive too, use [Worker.Claim].
func (w *Worker) Probe(ctx context.Context, from *Endpoint, m Match) (info Info, err error) {
	w.sched.Lock()
	message, err := w.waitUnexpected(ctx, from, m)
	if err == nil {
		info = toInfo(message.Info())
	}
	w.sched.Unlock()
	return info, err
}

// TryProbe is [Worker.Probe] without the wait: it makes progress once, and reports whether there is a message.
func (w *Worker) TryProbe(from *Endpoint, m Match) (info Info, found bool, err error) {
	w.sched.Lock()
	message, err := w.pollUnexpected(from, m)
	if message != nil {
		info = toInfo(message.Info())
	}
	w.sched.Dispatch()
	w.sched.Unlock()
	return info, message != nil, err
}

// A Claim is the message handle of a matched probe: a message that no other receive can match any more.
// Receive it exactly once. Its data stays with the worker, or the sender, until then.
type Claim struct {
	Info
	core tag.Claim
}

// Claim is a matched probe: [Worker.Probe] that also takes the message out of matching, as MPI_Mprobe does.
func (w *Worker) Claim(ctx context.Context, from *Endpoint, m Match) (c Claim, err error) {
	w.sched.Lock()
	message, err := w.waitUnexpected(ctx, from, m)
	if err == nil {
		c = w.claimMessage(message)
	}
	w.sched.Unlock()
	return c, err
}

// TryClaim is a non-blocking matched probe: [Worker.Claim] without the wait.
func (w *Worker) TryClaim(from *Endpoint, m Match) (c Claim, found bool, err error) {
	w.sched.Lock()
	message, err := w.pollUnexpected(from, m)
	if message != nil {
		c = w.claimMessage(message)
	}
	w.sched.Dispatch()
	w.sched.Unlock()
	return c, message != nil, err
}

func (w *Worker) claimMessage(message *transfer.Recv) Claim {
	return Claim{toInfo(message.Info()), w.tag.Claim(message)}
}

// Recv receives the message, as [Worker.Recv] would.
func (c Claim) Recv(ctx context.Context, data []byte) (Info, error) {
	if c.core.IsZero() {
		return Info{}, wrapError("receive", nil, tag.ErrNoClaim)
	}
	w := c.Endpoint.worker
	w.sched.Lock() // the message has matched, so it is received even if ctx has ended
	r := w.takeRequest()
	w.tag.StartClaimedRecv(&r.core, c.core, toConn(c.Endpoint), datatype.Bytes(data))
	info, _, err := w.finishBlocking(ctx, r)
	return info, err
}

// StartRecv is the non-blocking form of [Claim.Recv]. It panics on the zero Claim.
func (c Claim) StartRecv(r *Request, buffer Buffer) {
	w := c.Endpoint.worker
	r.mustBeComplete()
	w.sched.Lock()
	w.tag.StartClaimedRecv(w.bind(r), c.core, toConn(c.Endpoint), buffer.core)
	w.endStart()
}

// RecvNew receives a message of unknown length into a new slice; from is as for
// [Worker.Probe]. One longer than limit fails with [ErrLimit] and a valid Info,
// and is left for another receive.
func (w *Worker) RecvNew(ctx context.Context, from *Endpoint, m Match, limit int) ([]byte, Info, error) {
	var c Claim
	w.sched.Lock()
	message, err := w.waitUnexpected(ctx, from, m)
	if err == nil {
		c.Info = toInfo(message.Info())
		err = wrapError("receive", c.Endpoint, checkAllocation(c.Length, limit))
	}
	if err == nil {
		c = w.claimMessage(message)
	}
	w.sched.Unlock()
	if err != nil {
		return nil, c.Info, err
	}
	data := make([]byte, c.Length)
	if _, err = c.Recv(ctx, data); err != nil {
		return nil, c.Info, err
	}
	return data, c.Info, nil
}

// A shorter message is not worth asking the kernel how much memory there is.
const minCheckedAllocation = 64 << 20

func checkAllocation(length, limit int) error {
	if length > limit {
		return fmt.Errorf("%w: a message of %d bytes exceeds the limit of %d", ErrLimit, length, limit)
	}
	if length > minCheckedAllocation {
		return region.CheckFitsInMemory(length) // or else make would end the process
	}
	return nil
}

func (w *Worker) pollUnexpected(from *Endpoint, m Match) (*transfer.Recv, error) {
	filter := m.toFilter(from)
	message, err := w.tag.FindUnexpected(filter)
	if message == nil && err == nil {
		w.sched.Poll()
		message, err = w.tag.FindUnexpected(filter)
	}
	return message, wrapError("probe", from, err)
}

func (w *Worker) waitUnexpected(ctx context.Context, from *Endpoint, m Match) (message *transfer.Recv, err error) {
	if ctx.Err() != nil {
		return nil, wrapError("probe", from, newCanceledError(ctx))
	}
	filter := m.toFilter(from)
	find := func() bool {
		message, err = w.tag.FindUnexpected(filter)
		return message != nil || err != nil
	}
	found := find()
	if !found {
		w.sched.PollAndDispatch()
		found = find()
	}
	if !found {
		probe := w.tag.BeginProbe(filter)
		if !w.sched.Wait(ctx, &sched.Condition{Check: find}) {
			err = newCanceledError(ctx)
		}
		w.tag.EndProbe(probe)
	}
	return message, wrapError("probe", from, err)
}
