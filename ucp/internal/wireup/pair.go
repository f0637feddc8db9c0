package wireup

import (
	"context"
	"errors"
	"sync"
)

var errSuperseded = errors.New("another connection between the two workers superseded this one")

// A pairTable ensures that Connect makes one link for each pair of workers.
//
// A dialer that has found its peer requests the link, and the peer grants the
// request unless its own has priority:
//
//   - A request wins over an attempt that is still looking for a socket, so two
//     workers connect even if only one can reach the other.
//   - In a simultaneous open, the lower id's request wins. The higher id grants it
//     and closes its own. The lower id holds the other's request meanwhile, and
//     grants it if its own fails.
//   - Each worker numbers its requests, and a link records the peer's last number.
//     A request up to that number is the delayed loser of a simultaneous open. A
//     later one shows that the peer has released the link, and replaces it.
type pairTable[E any] struct {
	self workerID

	mu       sync.Mutex
	attempts uint64 // link requests that this worker has made
	byPeer   map[workerID]*pair[E]
}

type stage uint8

const (
	stageDialing    stage = iota // our attempt looks for a socket
	stageRequesting              // our attempt awaits the grant
	stageBuilding                // one attempt, ours or the peer's, owns the pair
	stageDone                    // done is closed
)

// A pair is a link to one peer, complete or in progress. A failed pair is removed from the table.
type pair[E any] struct {
	peer workerID
	done chan struct{}

	// Under the table's lock.
	stage    stage
	waiters  int
	abort    context.CancelCauseFunc // ends our attempt; nil if we made none
	incoming bool                    // the peer's attempt has it; fixed from building on

	// Written by the builder, and read from stageDone on.
	peerAttempts uint64
	endpoint     E
	err          error
}

func (t *pairTable[E]) add(peer workerID) *pair[E] {
	p := &pair[E]{peer: peer, done: make(chan struct{})}
	t.byPeer[peer] = p
	return p
}

func (t *pairTable[E]) remove(p *pair[E]) {
	if t.byPeer[p.peer] == p {
		delete(t.byPeer, p.peer)
	}
}

// addWaiter returns the pair to wait for. If it is new, the caller must start an attempt with the
// returned context.
func (t *pairTable[E]) addWaiter(parent context.Context, peer workerID) (p *pair[E], attempt context.Context) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p = t.byPeer[peer]
	if p == nil {
		p = t.add(peer)
		attempt, p.abort = context.WithCancelCause(parent)
	}
	p.waiters++
	return p, attempt
}

// removeWaiter undoes addWaiter. The last waiter cancels an attempt that has sent no request.
func (t *pairTable[E]) removeWaiter(p *pair[E]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p.waiters--
	if p.waiters == 0 && p.stage == stageDialing {
		t.remove(p)
		p.abort(nil)
	}
}

// isOwnAttempt reports whether our attempt has been neither abandoned nor superseded.
func (t *pairTable[E]) isOwnAttempt(p *pair[E]) bool { return t.byPeer[p.peer] == p && !p.incoming }

// beginRequest numbers the request that our attempt is about to send.
func (t *pairTable[E]) beginRequest(p *pair[E]) (attempt uint64, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.isOwnAttempt(p) {
		return 0, errSuperseded
	}
	p.stage = stageRequesting
	t.attempts++
	return t.attempts, nil
}

// becomeBuilder makes our attempt the builder, who must publish. It fails if the
// attempt has lost the pair; once it has succeeded, it does so until then.
func (t *pairTable[E]) becomeBuilder(p *pair[E]) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.isOwnAttempt(p) {
		return false
	}
	p.stage = stageBuilding
	return true
}

// admit decides on a peer's request, and waits for a competing attempt if necessary. On success the
// caller is the builder, and sends the peer our attempt count.
func (t *pairTable[E]) admit(ctx context.Context, peer workerID, attempt uint64) (p *pair[E], attempts uint64, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for p = t.byPeer[peer]; p != nil && (p.stage == stageBuilding || p.stage == stageRequesting && t.self < peer); p = t.byPeer[peer] {
		t.mu.Unlock()
		select {
		case <-p.done:
		case <-ctx.Done():
		}
		t.mu.Lock()
		if ctx.Err() != nil {
			return nil, 0, context.Cause(ctx)
		}
	}
	switch {
	case p != nil && p.stage != stageDone:
		p.abort(errSuperseded) // its waiters get the peer's link instead
	case p != nil && attempt <= p.peerAttempts:
		return nil, 0, errSuperseded
	default:
		p = t.add(peer)
	}
	p.stage = stageBuilding
	p.incoming = true
	p.peerAttempts = attempt
	return p, t.attempts, nil
}

// publish wakes those who wait for the builder's result.
func (t *pairTable[E]) publish(p *pair[E]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p.err != nil {
		t.remove(p)
	}
	if p.abort != nil {
		p.abort(nil) // frees the context
	}
	p.stage = stageDone
	close(p.done)
}

func (t *pairTable[E]) release(p *pair[E]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.remove(p)
}
