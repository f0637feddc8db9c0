package rma

import "github.com/gocx-project/gocx/ucs/memory"

// Fence orders the endpoint's later operations after its earlier ones.
func (p *Peer) Fence() {
	p.engine.fenceMappings()
	if p.dirtyLink.Queued() {
		p.fenced = true
	}
}

// Fence is Peer.Fence on every endpoint.
func (e *Engine) Fence() {
	e.fenceMappings()
	for p := range e.dirty.All() {
		p.fenced = true
	}
}

// fenceMappings orders stores at once. Making loads wait for them is slow, and is left to the next get.
func (e *Engine) fenceMappings() {
	memory.OrderStores()
	e.loadFencePending = true
}

func (e *Engine) orderLoads() {
	if e.loadFencePending {
		e.loadFencePending = false
		e.barrier.Add(1)
	}
}

// passFence lets the operation go once it cannot pass those before the fence. The message lane keeps short
// puts and atomics in order by itself, so an operation that follows them there need not wait, unless mayReorder.
func (o *operation) passFence(mayReorder bool) stepResult {
	p := o.peer
	recordsInFlight := p.hasUnflushedRecords || !p.awaitingReply.Empty()
	if p.issued.Empty() && p.dirtyLanes == 0 && o.subRequests.Empty() && (!mayReorder || !recordsInFlight) {
		o.fenced = false
		p.fenceOpen = recordsInFlight
		p.engine.barrier.Add(1)
		return progressed
	}
	if p.hasUnflushedRecords && mayReorder || p.dirtyLanes != 0 {
		if result := o.issueFlush(); result != progressed {
			return result
		}
		if o.subRequests.Empty() {
			return o.passFence(mayReorder)
		}
	}
	return awaitsSubRequest
}

// moveFenceAfter gives a queued operation's fence to the operation that follows it.
func (p *Peer) moveFenceAfter(o *operation) {
	isNext := false
	for other := range p.queued.All() {
		if isNext {
			other.fenced = true
			return
		}
		isNext = other == o
	}
	p.fenced = true
}
