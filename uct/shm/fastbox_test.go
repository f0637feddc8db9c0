package shm

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
)

// A pingPongPeer sends numbered records, and checks those that it receives.
type pingPongPeer struct {
	*ringEnd
	sent, received uint64
}

func newPingPongPeers(t *testing.T, start uint64) (pair [2]*pingPongPeer) {
	a, b := heapRing(t, start)
	for i, end := range []*ringEnd{a, b} {
		k := &pingPongPeer{ringEnd: end}
		end.receive = func(id uint8, header uint64, payload []byte) {
			if expected := pingPongPayload(k.received); (id != uint8(k.received) || header != k.received || !bytes.Equal(payload, expected)) && !t.Failed() {
				t.Errorf("record %d came as id %d, header %d and %x, not %x", k.received, id, header, payload, expected)
			}
			k.received++
		}
		pair[i] = k
	}
	return pair
}

// pingPongPayload is short enough for the fastbox two times in three.
func pingPongPayload(n uint64) []byte {
	return ringFiller[n%maxPayload:][:n*0x9e3779b97f4a7c15>>32%(slotPayload*3/2)]
}

func (k *pingPongPeer) sendNext() {
	if k.Send(uint8(k.sent), k.sent, pingPongPayload(k.sent)) == nil {
		k.sent++
	}
}

func TestPingPongUsesOnlyTheFastbox(t *testing.T) {
	a, b := heapRing(t, 0)
	received := 0
	for round := range 1000 {
		b.receive = func(uint8, uint64, []byte) { received++ }
		b.Poll()
		if err := a.Send(1, 0, ringFiller[:round%(slotPayload+1)]); err != nil {
			t.Fatal(err)
		}
		b.Poll()
		a, b = b, a
	}
	if used := a.tx.head + b.tx.head; received != 1000 || used != slotSize {
		t.Errorf("%d records arrived, and took %d bytes of the rings, where only the first should", received, used)
	}
}

func TestFastboxAndRingKeepOneOrder(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		pair, fastbox := newPingPongPeers(t, 1<<32-seed*ringSize/8), 0
		for range 20_000 {
			k := pair[random.IntN(2)]
			if random.Uint64N(4+seed%4) >= 2 {
				k.Poll()
				continue
			}
			head := k.tx.head
			k.sendNext()
			if k.tx.head == head {
				fastbox++
			}
		}
		for pair[0].Poll()+pair[1].Poll() > 0 {
			continue
		}
		if pair[0].received != pair[1].sent || pair[1].received != pair[0].sent || fastbox == 0 {
			t.Fatalf("seed %d: %d of %d and %d of %d arrived, %d of them by fastbox",
				seed, pair[0].received, pair[1].sent, pair[1].received, pair[0].sent, fastbox)
		}
	}
}

func TestFastboxBetweenGoroutines(t *testing.T) {
	const count = 20_000
	var running sync.WaitGroup
	for _, k := range newPingPongPeers(t, 0) {
		running.Go(func() {
			for (k.received < count || k.sent < count) && k.failure == nil {
				if k.sent < count && k.sent <= k.received+k.sent/100%3 {
					k.sendNext()
				} else if k.Poll() == 0 {
					runtime.Gosched()
				}
			}
			if k.failure != nil {
				t.Error(k.failure)
			}
		})
	}
	running.Wait()
}
