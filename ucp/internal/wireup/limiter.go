package wireup

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"time"
)

// How often a connection that waits for a slot tries to evict another.
const evictInterval = 10 * time.Millisecond

var errHandshakeTimeout = errors.New("the handshake timed out")

// A handshakeLimiter bounds the number of incoming handshakes.
//
// When it is full, new connections wait in the kernel's accept queue, so a burst is only delayed. A
// connection that has not authenticated within the grace period is evicted, so idle connections cannot
// lock out real peers.
type handshakeLimiter struct {
	slots       chan struct{}
	gracePeriod time.Duration

	mu              sync.Mutex
	unauthenticated list.List // of *pendingHandshake, the oldest first
}

// A pendingHandshake holds a slot of the limiter.
type pendingHandshake struct {
	handshakeLimiter *handshakeLimiter
	arrived          time.Time
	evict            context.CancelCauseFunc
	element          *list.Element
}

// admit waits for a slot, and returns nil if ctx ends first.
func (l *handshakeLimiter) admit(ctx context.Context, evict context.CancelCauseFunc) *pendingHandshake {
	if !l.acquireSlot(ctx) {
		return nil
	}
	g := &pendingHandshake{handshakeLimiter: l, arrived: time.Now(), evict: evict}
	l.mu.Lock()
	defer l.mu.Unlock()
	g.element = l.unauthenticated.PushBack(g)
	return g
}

func (l *handshakeLimiter) acquireSlot(ctx context.Context) bool {
	for {
		if len(l.slots) == cap(l.slots) {
			l.evictOverdue(1)
		}
		select {
		case l.slots <- struct{}{}:
			return true
		case <-ctx.Done():
			return false
		case <-time.After(evictInterval):
		}
	}
}

// evictOverdue cancels up to limit unauthenticated handshakes whose grace period has expired.
func (l *handshakeLimiter) evictOverdue(limit int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for ; limit > 0 && l.unauthenticated.Len() > 0; limit-- {
		oldest := l.unauthenticated.Front().Value.(*pendingHandshake)
		if time.Since(oldest.arrived) < l.gracePeriod {
			return
		}
		l.unauthenticated.Remove(oldest.element)
		oldest.evict(errHandshakeTimeout)
	}
}

// markAuthenticated exempts the handshake from eviction.
func (g *pendingHandshake) markAuthenticated() {
	g.handshakeLimiter.mu.Lock()
	defer g.handshakeLimiter.mu.Unlock()
	g.handshakeLimiter.unauthenticated.Remove(g.element) // does nothing the second time
}

func (g *pendingHandshake) release() {
	g.markAuthenticated()
	<-g.handshakeLimiter.slots
}
