package main

import "github.com/gocx-project/gocx/ucp"

// Batches with a notification. The second rank answers each, so that it can check one batch before the next begins.
var batchWorkloads = []workload{
	{name: "put_batch", run: func(s *side, n int) { s.runBatches(n, true) }, trips: 1, oneSided: true, unit: wordSize, slots: batchPieces,
		setup: (*side).setUpBatch, before: (*side).beforePut, after: (*side).checkPutBatch},
	{name: "get_batch", run: func(s *side, n int) { s.runBatches(n, false) }, trips: 1, oneSided: true, unit: wordSize, slots: batchPieces,
		setup: (*side).setUpBatch, before: (*side).beforeGetBatch, after: func(s *side, _ int) { s.checkGets(batchPieces) }},
}

const (
	lastPiece = batchPieces - 1
	scatter   = 37 // coprime with batchPieces
)

// remoteSlot returns the second rank's slot for the first's slot i. Consecutive pieces are not adjacent, so that no pieces can be merged.
func remoteSlot(i int) int { return i * scatter % batchPieces }

func (s *side) setUpBatch() {
	for i, local := range s.local {
		s.pieces = append(s.pieces, ucp.Piece{Local: local, Key: s.key, Offset: remoteSlot(i) * s.stride})
	}
	s.worker.SetHandler(handlerID, func(*ucp.Message) { s.receivedCount++ })
}

// runBatches puts the marks in the last piece.
func (s *side) runBatches(n int, put bool) {
	notice := &ucp.Notice{ID: handlerID}
	for seq := s.base; seq < s.base+n; seq++ {
		if s.first {
			mark(s.buffers[lastPiece], seq)
			if put {
				check(s.ep.PutBatch(s.ctx, s.pieces, notice))
			} else {
				check(s.ep.GetBatch(s.ctx, s.pieces, notice))
				verifyMarks(s.buffers[lastPiece], s.fillValue(lastPiece))
			}
			_, err := s.worker.Recv(s.ctx, data, nil)
			check(err)
			continue
		}
		for s.receivedCount <= seq {
			s.worker.Progress()
		}
		if put {
			verifyMarks(s.buffers[remoteSlot(lastPiece)], seq)
		}
		check(s.ep.Send(s.ctx, dataTag, nil))
	}
}

func (s *side) beforeGetBatch() {
	for i := 0; !s.first && i < batchPieces; i++ {
		stamp(s.buffers[remoteSlot(i)], s.touchEnd, s.fillValue(i))
	}
}

func (s *side) checkPutBatch(n int) {
	if s.first {
		return
	}
	for i := range lastPiece {
		verify(s.buffers[remoteSlot(i)], s.touchEnd, s.fillValue(i))
	}
	verifyMarked(s.buffers[remoteSlot(lastPiece)], s.fillValue(lastPiece), s.base+n-1)
}
