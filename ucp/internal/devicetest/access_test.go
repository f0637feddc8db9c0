package devicetest

import (
	"slices"
	"testing"

	"github.com/gocx-project/gocx/ucp"
)

func TestPutAndGet(t *testing.T) {
	runOnAllConfigs(t, func(f *fixture) {
		f.forEachLocationPair(func(f *fixture, from, to location) {
			for _, size := range []int{1, 2049, 70_000, 600_001} {
				source, target, readback := f.newBuffer(from, makePattern(size, size)), f.newZeroedBuffer(to, size+10), f.newZeroedBuffer(from, size)
				region, key := f.registerAndImport(target)
				f.expectSuccess(put(key, 7, source.Buffer))
				source.write(make([]byte, size))
				f.flush()
				f.expectContents(target, slices.Concat(make([]byte, 7), makePattern(size, size), make([]byte, 3)))
				f.expectSuccess(get(key, 7, readback.Buffer), get(key, 0, readback.Slice(0, 0)), put(key, size, readback.Slice(0, 0)))
				f.expectContents(readback, makePattern(size, size))
				f.flush()
				f.must(region.Close())
			}
		})
	})
}

func TestBatches(t *testing.T) {
	const count, pieceSize = 600, 2100
	runOnAllConfigs(t, func(f *fixture) {
		notices := make(chan struct{}, 1)
		f.b.SetHandler(1, func(*ucp.Message) { notices <- struct{}{} })
		f.forEachLocationPair(func(f *fixture, from, to location) {
			source, target, readback := f.newBuffer(from, makePattern(1, count*pieceSize)), f.newZeroedBuffer(to, count*pieceSize), f.newZeroedBuffer(from, count*pieceSize)
			_, key := f.registerAndImport(target)
			var puts, gets []ucp.Piece
			for at := 0; at < count*pieceSize; at += pieceSize {
				puts = append(puts, ucp.Piece{Local: source.Slice(at, pieceSize), Key: key, Offset: at})
				gets = append(gets, ucp.Piece{Local: readback.Slice(at, pieceSize), Key: key, Offset: at})
			}
			putRequest := start(func(q *ucp.Request) { f.ab.StartPutBatch(q, puts, &ucp.Notice{ID: 1}) })
			f.waitUntil(func() bool { return len(notices) > 0 })
			<-notices
			f.expectContents(target, makePattern(1, count*pieceSize))
			f.expectSuccess(putRequest, start(func(q *ucp.Request) { f.ab.StartGetBatch(q, gets, nil) }))
			f.expectContents(readback, makePattern(1, count*pieceSize))
		})
	})
}

func TestAFenceWaitsForTheDevice(t *testing.T) {
	runOnAllConfigs(t, func(f *fixture) {
		target, readback := f.newZeroedBuffer(onDevice, 1500), f.newZeroedBuffer(onHost, 1500)
		_, key := f.registerAndImport(target)
		for round := range 20 {
			first := put(key, 0, ucp.Bytes(makePattern(round, 1500)))
			f.ab.Fence()
			second := put(key, 0, ucp.Bytes([]byte("over")))
			f.ab.Fence()
			f.expectSuccess(get(key, 0, readback.Buffer), first, second)
			f.expectContents(readback, slices.Concat([]byte("over"), makePattern(round, 1500)[4:]))
		}
	})
}

func TestAccessesThatAreRefused(t *testing.T) {
	runOnAllConfigs(t, func(f *fixture) {
		target, local := f.newBuffer(onDevice, makePattern(1, 5000)), f.newZeroedBuffer(onDevice, 5000)
		region, key := f.registerAndImport(target)
		f.expectFailure(put(key, 1, local.Buffer), ucp.ErrAccess)
		f.expectFailure(start(func(q *ucp.Request) { key.StartFetch(q, 0, ucp.Atomic{Op: ucp.Add, Width: 8}) }), ucp.ErrAccess)
		f.must(region.Close())
		f.expectFailure(get(key, 0, local.Buffer), ucp.ErrAccess)
		if _, err := f.wait(put(key, 0, local.Buffer)); err == nil {
			f.expectFailure(start(f.ab.StartFlush), ucp.ErrAccess)
		} else {
			f.expectError(err, ucp.ErrAccess)
		}
		f.expectContents(target, makePattern(1, 5000))
		f.expectContents(local, make([]byte, 5000))
	})
}

func TestNothingIsWrittenToAClosedRegion(t *testing.T) {
	runWithManualProgress(t, func(f *fixture) {
		f.forEachLocationPair(func(f *fixture, from, to location) {
			for _, size := range []int{1500, 600_001} {
				source, target := f.newBuffer(from, makePattern(1, size)), f.newZeroedBuffer(to, size)
				for _, steps := range pollCounts {
					region, key := f.registerAndImport(target)
					putRequest := put(key, 0, source.Buffer)
					f.progress(steps)
					f.must(region.Close())
					target.write(makePattern(2, size))
					_, _ = f.wait(putRequest) // either outcome is right
					_, _ = f.wait(start(f.ab.StartFlush))
					f.expectContents(target, makePattern(2, size))
				}
			}
		})
	})
}
