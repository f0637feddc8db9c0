package ucp

import (
	"slices"
	"testing"
)

// The delay of a small message is measured in bulk bytes that arrive meanwhile, which depends on no clock.
// It suits only lanes that move data inside a poll.
func TestSmallMessagesHavePriorityOverBulkTransfers(t *testing.T) {
	t.Run("host", func(t *testing.T) {
		runForEachOrigin(t, keepSingleOwner(slices.Concat(combineSetups([]transportConfig{overCMA}, byCost), combineSetups([]transportConfig{overShm}, forceRendezvousCopy))), checkSmallMessagePriority)
	})
	// During the round trip of a rendezvous, the kernel's buffers could take all of the bulk.
	t.Run("tcp", func(t *testing.T) {
		runForEachOrigin(t, keepSingleOwner(combineSetups([]transportConfig{overTCP}, forceEager)), checkSmallMessagePriority)
	})
}

func checkSmallMessagePriority(f *fixture, o memoryOrigin) {
	const bulkSize, step = 16 << 20, 64 << 10
	source, target := f.newRegion(o, bulkSize, RegionConfig{Access: RemoteRead}), f.newRemoteRegion(registered, bulkSize)
	for at := 0; at < bulkSize; at += step {
		source.Bytes()[at] = 1
	}
	arrived := func() (bytes int) {
		for bytes < bulkSize && target.memory[bytes] != 0 {
			bytes += step
		}
		return bytes
	}
	var bulk, receive Request
	for name, start := range map[string]func(){
		"send": func() {
			f.ba.StartRecv(&receive, Match{Tag: 1}, Bytes(target.memory))
			f.ab.StartSend(&bulk, 1, source.Slice(0, bulkSize))
		},
		"put": func() { target.key.StartPut(&bulk, 0, source.Slice(0, bulkSize)) },
		"get": func() { f.importKey(f.ba, source).StartGet(&bulk, 0, Bytes(target.memory)) },
	} {
		for _, size := range []int{8, 32 << 10} {
			clear(target.memory)
			start()
			f.waitUntil("the bulk transfer to start", func() bool { return arrived() > 0 })
			before, small := arrived(), startRecv(f.ba, Match{Tag: 2}, size)
			var send Request
			f.ab.StartSend(&send, 2, source.Slice(0, size))
			f.requireReceived(small, f.ba, 2, source.Bytes()[:size])
			if ahead := arrived() - before; ahead > bulkSize/2 {
				f.Errorf("%d bytes of a %s arrived while a message of %d was in flight", ahead, name, size)
			}
			f.requireSuccess(&send, &bulk, &receive)
			f.flushRMA()
		}
	}
}
