package ucp

import (
	"slices"
	"sync/atomic"
	"testing"
)

const noticeID = 9

// countNotices has b run check for each notice, and returns their count.
func (f *fixture) countNotices(check func(header []byte)) *atomic.Int32 {
	count := new(atomic.Int32)
	f.b.SetHandler(noticeID, func(m *Message) {
		check(m.Header)
		count.Add(1)
	})
	return count
}

func startPutBatch(ep *Endpoint, pieces ...Piece) *Request {
	request := new(Request)
	ep.StartPutBatch(request, pieces, &Notice{ID: noticeID})
	return request
}

// requireNoticeCount waits for all notices sent so far, and requires that their number is expected.
func (f *fixture) requireNoticeCount(count *atomic.Int32, expected int32) {
	f.Helper()
	var markerHandled atomic.Bool
	f.b.SetHandler(noticeID+1, func(*Message) { markerHandled.Store(true) })
	f.requireSuccess(startActiveMessage(f.ab, noticeID+1, nil, nil))
	f.waitUntil("a message behind the notices", markerHandled.Load)
	f.requireEqual("notices", count.Load(), expected)
}

// checkBatches puts pieces of these sizes through the keys in turn, and gets them back.
func (f *fixture) checkBatches(region *Region, keys []*Key, sizes []int) {
	data, back := getPayload(1, region.Len()), make([]byte, region.Len())
	var puts, gets []Piece
	offset := 0
	for i, size := range sizes {
		puts = append(puts, Piece{Bytes(data[offset:][:size]), keys[i%len(keys)], offset})
		gets = append(gets, Piece{Bytes(back[offset:][:size]), keys[(i+1)%len(keys)], offset})
		offset += size
	}
	slices.Reverse(gets)
	count := f.countNotices(func(header []byte) {
		f.syncWithWorkers()
		if string(header) == "read" {
			clear(region.Bytes())
		} else if !slices.Equal(region.Bytes()[:offset], data[:offset]) {
			f.Errorf("notice %q came before its data", header)
		}
	})
	var request Request
	for i, start := range []func(){
		func() { f.ab.StartPutBatch(&request, puts, &Notice{noticeID, []byte("written")}) },
		func() { f.ab.StartGetBatch(&request, gets, &Notice{noticeID, []byte("read")}) },
	} {
		start()
		info, err := f.waitRequest(&request)
		f.requireNoError(err)
		f.requireEqual("info", info, Info{Length: offset, Endpoint: f.ab})
		f.requireNoticeCount(count, int32(i+1))
	}
	f.requireBytes(back[:offset], data[:offset])
	f.requireBytes(region.Bytes(), make([]byte, region.Len()))
	f.waitForRMAIdle()
}

func TestBatchOverSeveralKeys(t *testing.T) {
	runForEachOrigin(t, rmaSetups(), func(f *fixture, o memoryOrigin) {
		region := f.newRegion(o, 2<<20, RegionConfig{Access: RemoteAll})
		f.checkBatches(region, f.importKeyPerPath(region), slices.Concat(slices.Repeat([]int{0, 8, 1000, 45 << 10}, 6), []int{rendezvousSize, 300 << 10, 300 << 10}))
	})
}

func TestBatchOfAHundredThousand(t *testing.T) {
	// Through a mapping, an adapter and messages.
	runParallel(t, append(keepSingleOwner(combineSetups([]transportConfig{overShm, overSim}, byCost)), setup{transport: overTCP, protocol: byCost}), func(f *fixture) {
		const count, size = 100_000, 24
		remote := f.newRemoteRegion(allocated, count*size)
		f.checkBatches(remote.region, []*Key{remote.key}, slices.Repeat([]int{size}, count))
	})
}

func TestEmptyBatchIsOnlyItsNotice(t *testing.T) {
	runParallel(t, combineSetups(allTransports, byCost), func(f *fixture) {
		f.checkBatches(f.newRegion(registered, 0, RegionConfig{}), nil, nil)
	})
}

func TestBadBatchMovesNothing(t *testing.T) {
	runForEachOrigin(t, combineSetups(peerTransports, byCost), func(f *fixture, o memoryOrigin) {
		remote, count := f.newRemoteRegion(o, 64), f.countNotices(func([]byte) {})
		local, closed := f.newRegion(allocated, 8, RegionConfig{}), f.importKey(f.ab, remote.region)
		copy(local.Bytes(), getPayload(1, 8))
		f.requireNoError(closed.Close())
		good := Piece{local.Slice(0, 8), remote.key, 0}
		for _, bad := range []struct {
			Piece
			kind error
		}{
			{Piece{good.Local, nil, 0}, ErrInvalid},
			{Piece{good.Local, f.importKey(f.ba, remote.region), 0}, ErrInvalid},
			{Piece{local.Slice(0, 9), remote.key, 0}, ErrInvalid},
			{Piece{good.Local, closed, 0}, ErrClosed},
			{Piece{good.Local, remote.key, 57}, ErrAccess},
		} {
			_, err := startPutBatch(f.ab, good, good, bad.Piece, good).Result()
			f.requireErrorIs(err, bad.kind)
			f.assertContains(err.Error(), "piece 2")
		}
		f.requireErrorIs(f.ab.PutBatch(f.ctx, []Piece{good}, &Notice{noticeID, make([]byte, MaxHeader+1)}), ErrInvalid)
		f.waitForRMAIdle()
		f.requireNoticeCount(count, 0)
		f.requireBytes(remote.memory, make([]byte, 64))
		f.requireEqual("references", []int{testKeyReferences(remote.key), testRegionReferences(local)}, []int{0, 1})
	})
}

func TestNoNoticeAfterAFailure(t *testing.T) {
	runForEachOrigin(t, rmaSetups(), func(f *fixture, o memoryOrigin) {
		remote, revoked, count := f.newRemoteRegion(o, rendezvousSize), f.newRemoteRegion(o, rendezvousSize), f.countNotices(func([]byte) {})
		f.requireNoError(revoked.region.Close())
		good := Piece{Bytes(getPayload(1, 8)), remote.key, 0}
		for _, size := range rmaSizes {
			f.requireFailure(startPutBatch(f.ab, good, Piece{Bytes(getPayload(1, 8)), f.importRevokedKey(f.ab), 0}, Piece{Bytes(getPayload(1, size)), revoked.key, 0}), ErrAccess)
			f.requireFailure(startPutBatch(f.ab, good, Piece{Bytes(getPayload(1, size)), revoked.key, 0}), ErrAccess)
			var get Request
			f.ab.StartGetBatch(&get, []Piece{{Bytes(make([]byte, size)), revoked.key, 0}, {Bytes(make([]byte, 8)), remote.key, 0}}, &Notice{ID: noticeID})
			f.requireFailure(&get, ErrAccess)
			f.requireSuccess(startPutBatch(f.ab, good)) // does not report those errors
		}
		f.requireNoticeCount(count, int32(len(rmaSizes)))
	})
}

func TestConcurrentBatchesReportTheirOwnErrors(t *testing.T) {
	runParallel(t, rmaSetups(), func(f *fixture) {
		remote, count := f.newRemoteRegion(registered, rendezvousSize+8), f.countNotices(func([]byte) {})
		slow := startPutBatch(f.ab, Piece{Bytes(getPayload(1, rendezvousSize)), f.importEmulatedKey(remote.region), 8})
		bad := startPutBatch(f.ab, Piece{Bytes(getPayload(1, 8)), f.importRevokedKey(f.ab), 0})
		quick := startPutBatch(f.ab, Piece{Bytes(getPayload(1, 8)), remote.key, 0})
		f.requireSuccess(slow, quick)
		f.requireFailure(bad, ErrAccess)
		f.requireNoticeCount(count, 2)
	})
}
