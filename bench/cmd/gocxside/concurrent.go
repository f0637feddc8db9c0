package main

import (
	"sync"

	"github.com/gocx-project/gocx/ucp"
)

// Concurrency: many senders to one worker, and many goroutines on one. Each sender or thread has a tag of its own.
var concurrentWorkloads = []workload{
	{name: "fanin", run: (*side).fanIn, trips: 1, setup: (*side).connectSenders},
	{name: "threads", run: (*side).concurrentPingPong, trips: 2, heapOnly: true, concurrent: true, setup: (*side).addThreadBuffers},
}

const (
	senderCount = 8
	threadCount = 64
)

// The senders are workers of the first rank. As processes on one CPU they would time the scheduler.
type fanInState struct {
	senders  [senderCount]*ucp.Worker
	toTarget [senderCount]*ucp.Endpoint
}

func (s *side) connectSenders() {
	for i := 0; s.first && i < senderCount; i++ {
		var err error
		s.senders[i], err = s.ucpContext.NewWorker(ucp.WorkerConfig{SingleOwner: s.worker.SingleOwner()})
		check(err)
		s.toTarget[i], err = s.senders[i].Connect(s.ctx, s.peerAddress)
		check(err)
	}
}

func (s *side) waitPollingSenders(r *ucp.Request) {
	for !r.Done() {
		for _, w := range &s.senders {
			w.Progress()
		}
	}
	s.waitRequest(r)
}

// fanIn is a stream whose messages come from each sender in turn.
func (s *side) fanIn(n int) {
	for i, slot := 0, 0; i < n+s.window; i, slot = i+1, s.nextSlot(slot) {
		r, b, sender := &s.inFlight[slot], s.buffers[slot], i%senderCount
		tag := dataTag + ucp.Tag(sender)
		switch {
		case i < s.window:
		case s.first:
			s.waitPollingSenders(r)
		default:
			s.waitRequest(r)
			verify(b, s.touchEnd, i-s.window)
		}
		switch {
		case i >= n:
		case s.first:
			stamp(b, s.touchEnd, i)
			s.toTarget[sender].StartSend(r, tag, ucp.Bytes(b))
		default:
			s.worker.StartRecv(r, ucp.Match{Tag: tag}, ucp.Bytes(b))
		}
	}
}

func (s *side) addThreadBuffers() { s.addBuffers(2*threadCount-s.window, s.size) }

// concurrentPingPong divides n ping-pongs among the goroutines, which use the blocking calls.
func (s *side) concurrentPingPong(n int) {
	var threads sync.WaitGroup
	for t := range threadCount {
		threads.Go(func() {
			out, in, tag := s.buffers[2*t], s.buffers[2*t+1], dataTag+ucp.Tag(t)
			for i := t; i < n; i += threadCount {
				if !s.first {
					s.recv(in, tag, i)
				}
				s.send(out, tag, i)
				if s.first {
					s.recv(in, tag, i)
				}
			}
		})
	}
	threads.Wait()
}
