package ucttest

import (
	"context"
	cryptorand "crypto/rand"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

type iface struct {
	*domain
	loopSource *loopSource
	number     uint64
	closed     bool
}

func (d *domain) Open(loop *uct.Loop) (uct.Interface, error) {
	n := d.network
	n.mu.Lock()
	defer n.mu.Unlock()
	h, err := n.sourceFor(loop)
	if err != nil {
		return nil, err
	}
	n.opened++
	return &iface{domain: d, loopSource: h, number: n.opened}, nil
}

func (i *iface) Close() error {
	i.network.mu.Lock()
	defer i.network.mu.Unlock()
	if i.closed {
		return nil
	}
	i.closed = true
	return i.loopSource.release()
}

// Connect exchanges tickets over the channel. The first side to have both links the two endpoints.
func (i *iface) Connect(_ context.Context, channel *uct.Channel) (uct.Endpoint, error) {
	n, e, ticket := i.network, &endpoint{iface: i}, cryptorand.Text()
	n.mu.Lock()
	n.waiting[ticket] = e
	n.mu.Unlock()

	peerTicket, err := channel.Exchange([]byte(ticket))

	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.waiting, ticket)
	peer := n.waiting[string(peerTicket)]
	if e.peer == nil && err == nil {
		if peer == nil || peer.name != i.name {
			return nil, fmt.Errorf("%w: the peer is not on this simulated network", status.ErrUnreachable)
		}
		e.link(peer)
		peer.link(e)
	}
	if e.peer == nil {
		return nil, err
	}
	return e, nil // a failure stays with the channel, and uct.Connect then closes e
}

type endpoint struct {
	*iface
	peer   *endpoint
	random *rand.Rand // drawn on only in the owner's calls
	rank   uint64     // its position in each poll
	clock  int        // counts polls

	txQueue   []*message // not yet certain to arrive, in order
	rxQueue   []*message // in order
	transfers []*transfer
	flushErr  error // for the next Flush

	blocked bool // the peer's rxQueue was full
	retry   bool // there may be capacity since an ErrFull
	failure error
	failsAt int
	failed  bool // the receiver knows
	closed  bool

	// The rest is the owner's.
	receiver uct.Receiver
	reserved *message
	finished []outcome
}

// An outcome is a completion that waits for the network's lock to be released.
type outcome struct {
	done       uct.Completion
	err        error
	recallable bool
}

// link seeds the endpoint by who connects to whom, not by when.
func (e *endpoint) link(peer *endpoint) {
	n, pair := e.network, [2]uint64{e.number, peer.number}
	n.links[pair]++
	e.peer, e.random = peer, n.random(pair[0], pair[1], n.links[pair])
	e.rank = e.random.Uint64()
	n.endpoints[e] = true
}

func (e *endpoint) Start(receiver uct.Receiver) error {
	e.receiver = receiver
	return e.loopSource.join(e)
}

// delay returns a number of polls, at least one.
func (e *endpoint) delay() int { return 1 + e.random.IntN(e.network.config.MaxDelay) }

// enter begins a call by the owner; the caller releases the lock.
func (e *endpoint) enter() {
	if e.receiver == nil {
		panic("ucttest: an endpoint was used before Start")
	}
	e.network.mu.Lock()
	e.reserved = nil
}

// admit returns nil if a queue that holds queued operations takes another.
func (e *endpoint) admit(queued int) error {
	switch {
	case e.closed:
		return status.ErrClosed
	case e.failure != nil:
		return uct.ErrFull
	}
	e.loopSource.entry.Activate()
	switch {
	case queued >= e.network.config.QueueDepth:
		e.blocked = true
	case e.random.Float64() < e.network.config.FullRate:
		e.retry = true
	default:
		return nil
	}
	return uct.ErrFull
}

func (e *endpoint) Flush(done uct.Completion) error {
	e.enter()
	defer e.network.mu.Unlock()
	switch {
	case e.closed:
		return status.ErrClosed
	case len(e.txQueue) > 0:
		e.afterTxQueue(done, false)
	case len(e.transfers) > 0 || e.flushErr != nil:
		e.afterTransfers(done)
	default:
		return nil
	}
	return uct.ErrPending
}

// busy reports whether polling brings the endpoint nearer to anything.
func (e *endpoint) busy() bool {
	if e.failure != nil && !e.failed || e.retry || len(e.transfers) > 0 {
		return true
	}
	return e.failure == nil && len(e.txQueue) > 0 || len(e.rxQueue) > 0 && e.rxQueue[0].inFlight
}

// poll counts a step of a delay as work, so a poll without work means that nothing is in flight.
func (e *endpoint) poll() int {
	e.enter()
	if e.closed || !e.busy() {
		e.network.mu.Unlock()
		return 0
	}
	e.clock++
	e.retry = false
	e.advanceTxQueue()
	e.advanceTransfers()
	e.network.mu.Unlock()

	e.complete()
	for e.deliver() {
	}
	e.reportFailure()
	return 1
}

func (e *endpoint) finish(o outcome) {
	if o.done != nil {
		e.finished = append(e.finished, o)
	}
}

func (e *endpoint) complete() {
	for i, o := range e.finished {
		e.finished[i].done = nil
		if o.done != nil { // an earlier completion may have recalled it
			o.done.Complete(o.err)
		}
	}
	e.finished = slices.Delete(e.finished, 0, len(e.finished))
}

func (e *endpoint) reportFailure() {
	e.network.mu.Lock()
	failure := e.failure
	due := failure != nil && !e.failed && len(e.rxQueue) == 0 && e.clock >= e.failsAt
	e.failed = e.failed || due
	e.network.mu.Unlock()
	if due {
		e.receiver.Fail(failure)
	}
}

// fail has the receiver learn of err after the messages in its rxQueue.
func (e *endpoint) fail(err error, delay int) {
	if e.failure == nil {
		e.failure = err
		e.failsAt = e.clock + delay
	}
	e.loopSource.wake()
}

// failLink fails the endpoint and loses what is on its way there.
func (e *endpoint) failLink(err error) {
	e.rxQueue = nil
	e.fail(err, 0)
}

// Close loses the messages that a Flush would still have waited for.
func (e *endpoint) Close() error {
	n := e.network
	n.mu.Lock()
	if e.closed {
		n.mu.Unlock()
		return nil
	}
	e.closed = true
	e.rxQueue = nil
	delete(n.endpoints, e)
	e.peer.rxQueue = slices.DeleteFunc(e.peer.rxQueue, func(m *message) bool { return !m.committed })
	e.peer.fail(fmt.Errorf("%w: it closed the simulated link", status.ErrPeerLost), e.delay())
	for _, m := range e.txQueue {
		e.finish(outcome{m.done, status.ErrClosed, m.recallable})
	}
	for _, t := range e.transfers {
		e.finishTransfer(t, status.ErrClosed)
	}
	e.txQueue = nil
	e.transfers = nil
	n.mu.Unlock()

	if e.receiver != nil { // else the caller need not be the loop's owner
		e.loopSource.leave(e)
	}
	e.complete()
	return nil
}
