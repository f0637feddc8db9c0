//go:build !race

package ucp

import "testing"

func TestAccessesAllocateNothing(t *testing.T) {
	runSerial(t, allocSetups, func(f *fixture) {
		var request, receive Request
		complete := func(request *Request) {
			for !request.Done() {
				f.progress()
			}
			_, err := request.Result()
			f.requireNoError(err)
		}
		f.b.SetHandler(noticeID, func(*Message) {})
		local, into, notice := f.newFilledRegion(1, rendezvousSize), make([]byte, rendezvousSize), &Notice{noticeID, getPayload(1, 8)}
		for _, o := range []memoryOrigin{allocated, registered} {
			remote := f.newRemoteRegion(o, 8+rendezvousSize)
			for _, size := range allocSizes {
				pieces := []Piece{{local.Slice(0, size), remote.key, 8}, {Bytes(into[:size]), remote.key, 8}}
				starts := []func(){
					func() { remote.key.StartPut(&request, 8, local.Slice(0, size)) },
					func() { f.ab.Fence(); remote.key.StartGet(&request, 8, Bytes(into[:size])) },
					func() { remote.key.StartApply(&request, 0, addOne) },
					func() { remote.key.StartFetch(&request, 0, addOne) },
					func() { f.a.StartFlush(&request) },
					func() { f.ab.StartGetBatch(&request, pieces[1:], notice) },
					func() { f.ab.StartPutBatch(&request, pieces, notice) },
					func() {
						f.b.StartRecv(&receive, AnyTag, Bytes(into))
						f.ab.StartSend(&request, 1, local.Slice(0, size))
						complete(&receive)
					},
				}
				f.assertNoAllocations("non-blocking accesses to "+string(o)+" memory", size, func() {
					for _, start := range starts {
						start()
						complete(&request)
					}
				})
				f.withPeersPolling(f.a, func() {
					f.assertNoAllocations("blocking accesses to "+string(o)+" memory", size, func() {
						f.requireNoError(remote.key.Put(f.ctx, 8, getPayload(1, size)))
						f.requireNoError(f.ab.Flush(f.ctx))
						f.requireNoError(remote.key.Get(f.ctx, 8, into[:size]))
						_, err := remote.key.Fetch(f.ctx, 0, addOne)
						f.requireNoError(err)
					})
				})
			}
		}
	})
}
