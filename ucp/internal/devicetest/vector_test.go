package devicetest

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/gocx-project/gocx/ucp"
)

// A scatter is pieces of odd sizes at odd offsets, in a different order on each side. With cuda_ipc they move as vectors.
type scatter struct {
	localOffsets, remoteOffsets, lengths []int
	localSize, remoteSize                int
}

// newScatter leaves longer gaps on the local side, so that a vector put spans more than its target's region.
func newScatter(count int) (s scatter) {
	random := rand.New(rand.NewPCG(3, 4))
	s.remoteOffsets = make([]int, count)
	for range count {
		length := 1 + 2*random.IntN(150)
		s.lengths = append(s.lengths, length)
		s.localOffsets = append(s.localOffsets, s.localSize+3)
		s.localSize += 3 + length
	}
	for _, i := range random.Perm(count) {
		s.remoteOffsets[i] = s.remoteSize + 1
		s.remoteSize += 1 + s.lengths[i]
	}
	return s
}

// vectorPieceCount takes several vectors of gets, and more of puts.
const vectorPieceCount = 5001

func (s scatter) getPieces(local testBuffer, key *ucp.Key) (pieces []ucp.Piece) {
	for i, length := range s.lengths {
		pieces = append(pieces, ucp.Piece{Local: local.Slice(s.localOffsets[i], length), Key: key, Offset: s.remoteOffsets[i]})
	}
	return pieces
}

// applyPuts returns a zeroed region after the puts from a local buffer with these contents.
func (s scatter) applyPuts(local []byte) []byte {
	remote := make([]byte, s.remoteSize)
	for i, length := range s.lengths {
		copy(remote[s.remoteOffsets[i]:], local[s.localOffsets[i]:][:length])
	}
	return remote
}

// applyGets returns a zeroed local buffer after the gets from a region with these contents.
func (s scatter) applyGets(remote []byte) []byte {
	local := make([]byte, s.localSize)
	for i, length := range s.lengths {
		copy(local[s.localOffsets[i]:], remote[s.remoteOffsets[i]:][:length])
	}
	return local
}

// A scatterFixture has a local buffer of makePattern(1) and a zeroed target, both on the device.
type scatterFixture struct {
	*fixture
	scatter
	local, target testBuffer
	region        *ucp.Region
	pieces        []ucp.Piece
}

func newScatterFixture(f *fixture, count int) *scatterFixture {
	s := &scatterFixture{fixture: f, scatter: newScatter(count)}
	s.local = f.newBuffer(onDevice, makePattern(1, s.localSize))
	s.target = f.newZeroedBuffer(onDevice, s.remoteSize)
	s.registerTarget()
	return s
}

func (s *scatterFixture) registerTarget() {
	region, key := s.registerAndImport(s.target)
	s.region, s.pieces = region, s.getPieces(s.local, key)
	// The replies to canceled gets may still read the region, so it closes before its memory is freed.
	s.Cleanup(func() { s.must(region.Close()) })
}

func (f *fixture) putBatch(pieces []ucp.Piece, notice *ucp.Notice) *ucp.Request {
	return start(func(r *ucp.Request) { f.ab.StartPutBatch(r, pieces, notice) })
}

func (f *fixture) getBatch(pieces []ucp.Piece, notice *ucp.Notice) *ucp.Request {
	return start(func(r *ucp.Request) { f.ab.StartGetBatch(r, pieces, notice) })
}

// expectPartial requires that each byte is that of complete, or zero.
func (f *fixture) expectPartial(buffer testBuffer, complete []byte) {
	f.Helper()
	for offset, got := range buffer.read() {
		if got != 0 && got != complete[offset] {
			f.Fatalf("offset %d has %#x, expected 0 or %#x", offset, got, complete[offset])
		}
	}
}

// countPieces keeps the configs without vectors quick, since they take a message and a copy for each piece.
func (f *fixture) countPieces() int {
	if f.direct == "cuda_ipc" {
		return vectorPieceCount
	}
	return 101
}

func TestANoticeFollowsItsScatteredPieces(t *testing.T) {
	runWithManualProgress(t, func(f *fixture) {
		s, notices := newScatterFixture(f, f.countPieces()), 0
		written := s.applyPuts(makePattern(1, s.localSize))
		f.b.SetHandler(1, func(*ucp.Message) {
			if notices++; !bytes.Equal(s.target.read(), written) {
				f.Error("the notice came before its data")
			}
			s.target.write(makePattern(1+notices, s.remoteSize))
			written = s.target.read()
		})
		f.expectSuccess(f.putBatch(s.pieces, &ucp.Notice{ID: 1}))
		f.waitUntil(func() bool { return notices == 1 })

		s.local.write(make([]byte, s.localSize))
		f.expectSuccess(f.getBatch(s.pieces, &ucp.Notice{ID: 1}))
		f.waitUntil(func() bool { return notices == 2 })
		f.expectContents(s.local, s.applyGets(makePattern(2, s.remoteSize)))
		if failures := readCounter(f.a, "failed_operations") + readCounter(f.b, "failed_operations"); failures != 0 {
			f.Errorf("failed_operations is %d", failures)
		}
	})
}

func TestAFenceOrdersScatteredBatches(t *testing.T) {
	runWithManualProgress(t, func(f *fixture) {
		s := newScatterFixture(f, f.countPieces())
		key := s.pieces[0].Key
		second, readback := f.newBuffer(onDevice, makePattern(2, s.localSize)), f.newZeroedBuffer(onDevice, s.localSize)
		var requests []*ucp.Request
		for _, begin := range []func() *ucp.Request{
			func() *ucp.Request { return f.putBatch(s.pieces, nil) },
			func() *ucp.Request { return f.getBatch(s.getPieces(readback, key), nil) },
			func() *ucp.Request { return f.putBatch(s.getPieces(second, key), nil) },
		} {
			requests = append(requests, begin())
			f.ab.Fence()
		}
		f.expectSuccess(requests...)
		f.expectContents(readback, s.applyGets(s.applyPuts(makePattern(1, s.localSize))))
		f.expectContents(s.target, s.applyPuts(makePattern(2, s.localSize)))
	})
}

func TestNothingReadsACanceledPutBatch(t *testing.T) {
	runWithManualProgress(t, func(f *fixture) {
		s := newScatterFixture(f, f.countPieces())
		for _, steps := range pollCounts {
			s.local.write(makePattern(1, s.localSize))
			request := f.putBatch(s.pieces, nil)
			f.progress(steps)
			if request.Cancel(); !request.Done() {
				f.Fatal("the batch is in progress after Cancel")
			}
			s.local.write(bytes.Repeat([]byte{0xfe}, s.localSize)) // makePattern has no even bytes
			f.drainAndReconnect()
			f.must(s.region.Close()) // which waits for the target's copies
			f.expectPartial(s.target, s.applyPuts(makePattern(1, s.localSize)))
			_, _ = f.wait(start(f.ab.StartFlush)) // it may report a put that the closed region refused
			s.target.write(make([]byte, s.remoteSize))
			s.registerTarget()
		}
	})
}

func TestNothingWritesToACanceledGetBatch(t *testing.T) {
	runWithManualProgress(t, func(f *fixture) {
		s := newScatterFixture(f, f.countPieces())
		s.target.write(makePattern(2, s.remoteSize))
		for _, steps := range pollCounts {
			request := f.getBatch(s.pieces, nil)
			f.progress(steps)
			if request.Cancel(); !request.Done() {
				f.Fatal("the batch is in progress after Cancel")
			}
			s.local.write(makePattern(3, s.localSize))
			f.drainAndReconnect()
			f.expectContents(s.local, makePattern(3, s.localSize))
			s.registerTarget()
		}
	})
}

func TestARegionClosesUnderAScatteredBatch(t *testing.T) {
	runWithManualProgress(t, func(f *fixture) {
		s := newScatterFixture(f, f.countPieces())
		overwritten := bytes.Repeat([]byte{0xfe}, s.remoteSize)
		// closeUnder returns the error of a batch whose region is closed and overwritten after some polls.
		closeUnder := func(request *ucp.Request, steps int, atClose func()) error {
			f.progress(steps)
			f.must(s.region.Close())
			atClose()
			s.target.write(overwritten)
			_, err := f.wait(request)
			if err != nil {
				f.expectError(err, ucp.ErrAccess)
			}
			f.pollBriefly()
			f.expectContents(s.target, overwritten)
			s.registerTarget()
			return err
		}
		for _, steps := range pollCounts {
			s.local.write(makePattern(1, s.localSize))
			s.target.write(make([]byte, s.remoteSize))
			var written []byte
			err := closeUnder(f.putBatch(s.pieces, nil), steps, func() { written = s.target.read() })
			if err == nil && !bytes.Equal(written, s.applyPuts(makePattern(1, s.localSize))) {
				f.Fatalf("after %d polls, a put batch succeeded without its data", steps)
			}

			s.local.write(make([]byte, s.localSize))
			s.target.write(makePattern(2, s.remoteSize))
			expected := s.applyGets(makePattern(2, s.remoteSize))
			if closeUnder(f.getBatch(s.pieces, nil), steps, func() {}) == nil {
				f.expectContents(s.local, expected)
			} else {
				f.expectPartial(s.local, expected)
			}
		}
	})
}

func TestAScatteredPutNeedsRemoteWrite(t *testing.T) {
	runWithManualProgress(t, func(f *fixture) {
		s := newScatterFixture(f, 101)
		region, err := f.context.Register(s.target.Buffer, ucp.RegionConfig{Access: ucp.RemoteRead})
		f.must(err)
		key, err := f.ab.Import(region.Key())
		f.must(err)
		f.expectFailure(f.putBatch(s.getPieces(s.local, key), nil), ucp.ErrAccess)
		f.expectContents(s.target, make([]byte, s.remoteSize))
	})
}
