package ucp

import (
	"slices"
	"testing"
)

const splitPieceSize = 45 << 10

// newSplitGetBatch returns a region with known contents, and a batch that reads it into back and is long enough to be split between initiator and target.
func (f *fixture) newSplitGetBatch() (remote remoteRegion, pieces []Piece, back []byte) {
	const count = limitSplitBatchBytes/splitPieceSize + 1
	remote, back = f.newRemoteRegion(registered, count*splitPieceSize), make([]byte, count*splitPieceSize)
	for i := range count {
		copy(remote.memory[i*splitPieceSize:], getPayload(i, splitPieceSize))
		pieces = append(pieces, Piece{Bytes(back[i*splitPieceSize:][:splitPieceSize]), remote.key, i * splitPieceSize})
	}
	slices.Reverse(pieces)
	f.syncWithWorkers()
	return remote, pieces, back
}

func TestSplitGetBatchCompletesWheneverTheTargetStopsPolling(t *testing.T) {
	runParallel(t, keepSingleOwner(combineSetups([]transportConfig{overCMA}, byCost)), func(f *fixture) {
		remote, pieces, back := f.newSplitGetBatch()
		notices := f.countNotices(func([]byte) {})
		for round, peerPolls := range []int{0, 1, 3, 20, 1 << 30} {
			var request Request
			f.ab.StartGetBatch(&request, pieces, &Notice{ID: noticeID})
			for ; peerPolls > 0 && !request.Test(); peerPolls-- {
				f.b.Progress()
			}
			_, err := request.Wait(f.ctx)
			f.requireNoError(err)
			f.requireBytes(back, remote.memory)

			clear(back)
			f.requireNoticeCount(notices, int32(round+1))
			f.waitForRMAIdle()
			f.requireBytes(back, make([]byte, len(back))) // late replies were discarded
		}
	})
}

func TestSplitGetBatchIsCanceledOrDenied(t *testing.T) {
	runParallel(t, keepSingleOwner(combineSetups([]transportConfig{overCMA}, byCost)), func(f *fixture) {
		remote, pieces, back := f.newSplitGetBatch()
		var request Request
		f.ab.StartGetBatch(&request, pieces, nil)
		f.requireEqual("pieces requested from the target", testEndpointLoad(f.ab).RMAWindow, limitSplitBatchWindow)
		f.b.Progress()
		request.Cancel()
		f.requireFailure(&request, ErrCanceled)
		clear(back)
		f.waitForRMAIdle()
		f.requireBytes(back, make([]byte, len(back)))

		f.ab.StartGetBatch(&request, pieces, nil)
		f.requireNoError(remote.region.Close())
		f.requireFailure(&request, ErrAccess)
		f.waitForRMAIdle()
	})
}

func TestNonTemporalRMA(t *testing.T) {
	runParallel(t, keepSingleOwner(combineSetups([]transportConfig{overShm}, byCost)), func(f *fixture) {
		const odd = splitPieceSize + 3
		remote, data := f.newRemoteRegion(allocated, limitNonTemporalBytes+odd), slices.Repeat(getPayload(1, odd), limitNonTemporalBytes/odd+1)
		var pieces []Piece
		for offset := 0; offset < len(data); offset += odd {
			pieces = append(pieces, Piece{Bytes(data[offset:][:odd]), remote.key, offset + 1})
		}
		f.requireNoError(f.ab.PutBatch(f.ctx, pieces, nil))
		f.requireGet(startGet(remote.key, 1, len(data)), data)

		pieces[len(pieces)-1].Local = Bytes(f.mapProtected(odd, 0))
		f.requireErrorIs(f.ab.PutBatch(f.ctx, pieces, nil), ErrBadAddress)
		f.requireErrorIs(f.ab.GetBatch(f.ctx, pieces, nil), ErrBadAddress)
	})
}
