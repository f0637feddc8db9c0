package ucp

import (
	"slices"
	"testing"
)

// Each size goes twice, since the fast paths accept only memory that a slow path has validated.
func TestShortPutsAndGetsStayWithinTheirBuffers(t *testing.T) {
	runForEachOrigin(t, keepSingleOwner(combineSetups([]transportConfig{overSelf, overCMA, overTCP}, byCost)), func(f *fixture, o memoryOrigin) {
		const length, offset, longest = 256, 8, 33
		remote, own, heap := f.newRemoteRegion(o, length), f.newRegion(allocated, length, RegionConfig{}), make([]byte, length)
		for size := range longest {
			for _, inRegion := range []bool{false, false, true, true} {
				local, localMemory, remoteMemory := Bytes(heap[offset:][:size]), heap, remote.memory
				if inRegion {
					local, localMemory = own.Slice(offset, size), own.Bytes()
				}
				check := func(start func(*Request, int, Buffer), dst, src []byte) {
					copy(dst, getPayload(1, length))
					copy(src, getPayload(2, length))
					expected := slices.Concat(dst[:offset], src[offset:][:size], dst[offset+size:])
					f.syncWithWorkers()
					var request Request
					start(&request, offset, local)
					f.requireSuccess(&request)
					f.flushRMA()
					f.requireBytes(dst, expected)
				}
				check(remote.key.StartPut, remoteMemory, localMemory)
				check(remote.key.StartGet, localMemory, remoteMemory)
			}
		}
	})
}
