package main

import (
	"context"
	"slices"
	"time"

	"github.com/gocx-project/gocx/ucp"
)

const (
	maxWindow   = 32
	batchPieces = 1000

	dataTag  ucp.Tag = 1
	ackTag   ucp.Tag = 1 << 30
	doneTag          = ackTag + 1
	setupTag         = ackTag + 2
)

var data = ucp.Match{Tag: dataTag}

// A workload is what a cell times. Both ranks call every function; only run is timed.
type workload struct {
	name                           string
	run                            func(s *side, n int)
	trips                          int // one-way trips in an iteration
	oneSided, heapOnly, concurrent bool
	unit                           int                  // the size is a positive multiple of this, unless it is zero
	slots                          int                  // buffers in the mapped memory, if not one for each message in flight
	setup                          func(*side)          // once
	before                         func(*side)          // each pass
	after                          func(s *side, n int) // each pass
}

var workloads = slices.Concat(tagWorkloads, concurrentWorkloads, activeWorkloads, rmaWorkloads, atomicWorkloads, batchWorkloads, channelWorkloads, datatypeWorkloads)

func findWorkload(candidates []workload, name string) (w workload, found bool) {
	if at := slices.IndexFunc(candidates, func(w workload) bool { return w.name == name }); at >= 0 {
		return candidates[at], true
	}
	return w, false
}

// A side is one rank. The first sends, or in a ping-pong sends first.
type side struct {
	ctx          context.Context
	ucpContext   *ucp.Context
	peerAddress  []byte
	worker       *ucp.Worker
	ep           *ucp.Endpoint
	first        bool
	size, window int
	touchEnd     int
	base         int // the iterations of earlier passes, so that no pass can succeed on another's data
	out, in      ucp.Request
	inFlight     [maxWindow]ucp.Request

	memory
	messageCounters
	fanInState
	channel channel
	pieces  []ucp.Piece
	posted  []ucp.Request // further receives
}

// runPass returns the time that n iterations took.
func (s *side) runPass(w workload, n int) time.Duration {
	if w.before != nil {
		w.before(s)
	}
	s.barrier()
	start := time.Now()
	w.run(s, n)
	s.barrier()
	elapsed := time.Since(start)
	if w.after != nil {
		w.after(s, n)
	}
	s.base += n
	return elapsed
}

// windowFor returns the number of messages that a stream keeps in flight.
func windowFor(size int) int {
	switch {
	case size > 1<<20:
		return 2
	case size > 1<<16:
		return 4
	}
	return maxWindow
}

func (s *side) nextSlot(slot int) int {
	if slot+1 == s.window {
		return 0
	}
	return slot + 1
}

func (s *side) waitRequest(r *ucp.Request) {
	if _, err := r.Wait(s.ctx); err != nil {
		fail(err)
	}
}

func (s *side) flush() { check(s.ep.Flush(s.ctx)) }

// sendRecv sends local, receives into remote, and returns the received part.
func (s *side) sendRecv(tag ucp.Tag, local, remote []byte) []byte {
	s.worker.StartRecv(&s.in, ucp.Match{Tag: tag}, ucp.Bytes(remote))
	s.ep.StartSend(&s.out, tag, ucp.Bytes(local))
	s.waitRequest(&s.out)
	info, err := s.in.Wait(s.ctx)
	check(err)
	return remote[:info.Length]
}

func (s *side) barrier() { s.sendRecv(ackTag, nil, nil) }

// prefaultQueues cycles once through the library's queues, so that a short pass takes no page faults.
func (s *side) prefaultQueues() {
	const length, rounds = 4 << 10, 128
	local, remote := make([]byte, length), make([]byte, length)
	for range rounds {
		s.sendRecv(setupTag, local, remote)
	}
}

// progressUntilDone makes the target of one-sided operations poll, without parking, until the initiator calls it too.
func (s *side) progressUntilDone() {
	if s.first {
		check(s.ep.Send(s.ctx, doneTag, nil))
		return
	}
	s.worker.StartRecv(&s.in, ucp.Match{Tag: doneTag}, ucp.Bytes(nil))
	for !s.in.Done() {
		s.worker.Progress()
	}
	s.waitRequest(&s.in)
}
