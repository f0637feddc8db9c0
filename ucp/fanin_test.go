package ucp

import "testing"

func TestUnmatchedMessagesStayInTheirLanesDuringFanIn(t *testing.T) {
	runParallel(t, keepSingleOwner(combineSetups([]transportConfig{overShm}, byCost)), func(f *fixture) {
		const senders, each = 4, 100
		var to, from [senders]*Endpoint
		for i := range senders {
			to[i], from[i] = f.dialPair(f.newWorker("sender"), f.b)
		}
		f.waitForIdle()
		for n := range senders * each {
			f.requireNoError(to[n%senders].Send(f.ctx, Tag(n), getPayload(n, 8)))
		}
		for n := 0; n < senders*each; n += senders {
			var round [senders]*recvRequest
			for i := range round {
				round[i] = startRecv(f.b, Match{Tag: Tag(n + i)}, 8)
			}
			for i, receive := range round {
				f.requireReceived(receive, from[i], Tag(n+i), getPayload(n+i, 8))
				if copied := testEndpointLoad(from[i]).UnexpectedMessages; copied > each/4 {
					f.Fatalf("after %d receives, %d of one sender's messages are in the unexpected queue", n+i, copied)
				}
			}
		}
	})
}
