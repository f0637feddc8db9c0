package ucp

import (
	"sync/atomic"
	"testing"
)

func TestUnhandledMessageLimitIsPerPeer(t *testing.T) {
	runParallel(t, combineSetups([]transportConfig{overShm}, byCost), func(f *fixture) {
		const each = limitUnhandledBytes/(MaxInlineData+limitUnhandledOverhead) - 1
		cb, bc := f.dialPair(f.newWorker("c"), f.b)
		for _, pair := range [][2]*Endpoint{{f.ab, f.ba}, {cb, bc}} {
			for range each {
				f.requireSuccess(startActiveMessage(pair[0], 7, nil, getPayload(1, MaxInlineData)))
			}
			f.requireDelivery(pair[0], pair[1])
		}
		for range 2 {
			startActiveMessage(f.ab, 7, nil, getPayload(1, MaxInlineData))
		}
		f.waitUntil("the failure of the peer over the limit", func() bool { return f.ba.Err() != nil })
		f.requireErrorIs(f.ba.Err(), ErrLimit)
		var handled atomic.Int64
		f.b.SetHandler(7, func(m *Message) {
			if m.Endpoint == bc {
				handled.Add(1)
			}
		})
		f.waitUntil("the other's messages", func() bool { return handled.Load() == each })
		f.requireDelivery(cb, bc)
	})
}
