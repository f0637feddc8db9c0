package rcmlx5

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct/ib/internal/rc"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

type driver struct{}

func (driver) Supports(context *verbs.Context) error {
	if err := load(); err != nil {
		return err
	}
	if !isMLX5(context.Device) {
		return fmt.Errorf("%w: not an mlx5 device", status.ErrUnsupported)
	}
	return nil
}

func (driver) Overhead() float64 { return 20 }

func (driver) Open(setup *rc.Setup) (rc.Queues, error) {
	cq, err := setup.Context.CreateCQ(setup.Completions, setup.Channel)
	if err != nil {
		return nil, err
	}
	srq, err := setup.PD.CreateSRQ(setup.Receives)
	if err != nil {
		return nil, errors.Join(err, cq.Close())
	}
	q := &queues{setup: setup, cq: cq, srq: srq}
	objects := directObjects{cq: cq, cqOut: new(directCQ), srq: srq, srqOut: new(directSRQ)}
	if err := objects.describe(objectCQ | objectSRQ); err != nil {
		return nil, errors.Join(err, q.Close())
	}
	q.completions = newCompletionRing(objects.cqOut)
	q.receives = newReceiveList(objects.srqOut)
	// Registers are few, and absent where memory cannot be write-combining. Plain doorbells do without.
	q.threadDomain, _ = setup.PD.AllocThreadDomain()
	return q, nil
}

type queues struct {
	completions completionRing
	receives    receiveList
	// buffer is the offset of the register's half that is written next. The halves
	// alternate, so that the device can read one while the other fills.
	buffer uint32

	setup        *rc.Setup
	cq           *verbs.CQ
	srq          *verbs.SRQ
	threadDomain *verbs.ThreadDomain // nil if the senders share a register with other queues
	senders      senderTable
}

func (q *queues) NewSender() (rc.Sender, error) {
	pd := q.setup.PD
	if q.threadDomain != nil {
		pd = q.threadDomain.PD
	}
	qp, inline, err := q.setup.CreateQP(pd, q.cq, q.srq)
	if err != nil {
		return nil, err
	}
	objects := directObjects{qp: qp, qpOut: new(directQP)}
	if err := objects.describe(objectQP); err != nil {
		return nil, errors.Join(err, qp.Close())
	}
	s := newSender(q, qp, inline, objects.qpOut)
	q.senders.add(s)
	return s, nil
}

func (q *queues) Close() error {
	err := errors.Join(q.srq.Close(), q.cq.Close())
	if q.threadDomain != nil {
		err = errors.Join(err, q.threadDomain.Close())
	}
	return err
}

// A senderTable finds senders by number, mostly without a lock, while other goroutines add and remove some.
type senderTable struct {
	recent [256]atomic.Pointer[sender]
	lock   sync.Mutex
	all    map[uint32]*sender
}

func (t *senderTable) add(s *sender) {
	t.lock.Lock()
	defer t.lock.Unlock()
	if t.all == nil {
		t.all = map[uint32]*sender{}
	}
	t.all[s.number] = s
}

func (t *senderTable) remove(s *sender) {
	t.lock.Lock()
	defer t.lock.Unlock()
	delete(t.all, s.number)
	t.recent[uint8(s.number)].CompareAndSwap(s, nil)
}

func (t *senderTable) find(number uint32) *sender {
	if s := t.recent[uint8(number)].Load(); s != nil && s.number == number {
		return s
	}
	return t.findSlow(number)
}

func (t *senderTable) findSlow(number uint32) *sender {
	t.lock.Lock()
	defer t.lock.Unlock()
	s := t.all[number]
	t.recent[uint8(number)].Store(s)
	return s
}
