package ucp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
)

func (f *fixture) waitForClaim(w *Worker, from *Endpoint, m Match) (c Claim) {
	f.Helper()
	f.waitUntil("a message to claim", func() (found bool) {
		var err error
		c, found, err = w.TryClaim(from, m)
		f.requireNoError(err)
		return found
	})
	return c
}

func startClaimedRecv(c Claim) *recvRequest {
	into := &recvRequest{data: make([]byte, c.Length)}
	c.StartRecv(&into.Request, Bytes(into.data))
	return into
}

func TestProbeLeavesTheMessage(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		f.requireEqual("found in an empty worker", f.hasUnexpected(f.b, AnyTag), false)
		for i, size := range protocolSizes {
			first, second := startSend(f.ab, 0x10, getPayload(i, size)), startSend(f.ab, 0x21, getPayload(i, 3))
			f.withPeersPolling(f.b, func() {
				for m, expected := range map[Match]Info{AnyTag: {0x10, size, f.ba}, {Tag: 0x20, Ignore: 0xf}: {0x21, 3, f.ba}} {
					for _, from := range []*Endpoint{nil, f.ba} {
						info, err := f.b.Probe(f.ctx, from, m)
						f.requireNoError(err)
						f.requireEqual("probed", info, expected)
					}
				}
			})
			f.requireEqual("found with another tag", f.hasUnexpected(f.b, Match{Tag: 0x11}), false)
			f.requireReceived(startRecv(f.b, AnyTag, size), f.ba, 0x10, getPayload(i, size))
			f.requireReceived(startRecv(f.b, AnyTag, 3), f.ba, 0x21, getPayload(i, 3))
			f.requireSuccess(first, second)
		}
	})
}

func TestProbeFiltersByPeer(t *testing.T) {
	runParallel(t, combineSetups(peerTransports, byCost), func(f *fixture) {
		_, other := f.dialPair(f.a, f.b)
		f.waitForUnexpected(f.b, 1, func() { startSend(f.ab, 1, nil) })
		_, found, err := f.b.TryClaim(other, AnyTag)
		f.requireNoError(err)
		f.requireEqual("found from another peer", found, false)
		_, err = f.b.Probe(f.newShortContext(), other, AnyTag)
		f.requireErrorIs(err, context.DeadlineExceeded)
		_, err = f.b.Claim(f.ctx, f.ab, AnyTag)
		f.requireErrorIs(err, ErrInvalid)
		f.requireReceived(startRecv(f.b, AnyTag, 0), f.ba, 1, nil)
	})
}

func TestClaimedMessageMatchesNothingElse(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		for i, size := range protocolSizes {
			first, second := startSyncSend(f.ab, 1, getPayload(i, size)), startSend(f.ab, 1, getPayload(i+1, 5))
			c := f.waitForClaim(f.b, nil, Match{Tag: 1})
			f.requireEqual("claimed", c.Info, Info{1, size, f.ba})
			f.requireReceived(startRecv(f.b, AnyTag, 5), f.ba, 1, getPayload(i+1, 5))

			var refused Request
			c.StartRecv(&refused, Slice([]string{"a"}))
			f.requireFailure(&refused, ErrInvalid) // and the claim stays valid
			f.requireReceived(startClaimedRecv(c), f.ba, 1, getPayload(i, size))
			f.requireSuccess(first, second)

			// The next message reuses the received one's descriptor.
			third := startSend(f.ab, 2, getPayload(i, size+1))
			next := f.waitForClaim(f.b, f.ba, AnyTag)
			f.requireFailure(&startClaimedRecv(c).Request, ErrInvalid)
			f.withPeersPolling(f.b, func() {
				short := make([]byte, size)
				info, err := next.Recv(f.ctx, short)
				f.requireErrorIs(err, ErrTruncated)
				f.requireEqual("info", info, Info{2, size + 1, f.ba})
				f.requireBytes(short, getPayload(i, size))
			})
			f.requireSuccess(third)
		}
		_, err := Claim{}.Recv(f.ctx, nil)
		f.requireErrorIs(err, ErrInvalid)
	})
}

func TestReceivedClaimDoesNotMatchAnActiveMessage(t *testing.T) {
	runParallel(t, combineSetups([]transportConfig{overShm}, byCost), func(f *fixture) {
		f.requireSuccess(startSend(f.ab, 1, getPayload(0, 5)))
		c := f.waitForClaim(f.b, nil, AnyTag)
		f.requireReceived(startClaimedRecv(c), f.ba, 1, getPayload(0, 5))

		// The active message reuses the received one's descriptor.
		next := f.keepMessages(f.b, 1)
		send := startActiveMessage(f.ab, 1, nil, getPayload(1, rendezvousSize))
		m := next()
		f.requireFailure(&startClaimedRecv(c).Request, ErrInvalid)
		f.requireReceived(startFetch(m, rendezvousSize), f.ba, 0, getPayload(1, rendezvousSize))
		f.requireSuccess(send)
	})
}

func TestRecvNew(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		for i, size := range protocolSizes {
			send := startSend(f.ab, 7, getPayload(i, size+1))
			f.withPeersPolling(f.b, func() {
				data, info, err := f.b.RecvNew(f.ctx, nil, AnyTag, size)
				f.requireErrorIs(err, ErrLimit)
				f.requireEqual("info", info, Info{7, size + 1, f.ba})
				f.requireEqual("data", data, []byte(nil))

				data, info, err = f.b.RecvNew(f.ctx, f.ba, Match{Tag: 7}, size+1)
				f.requireNoError(err)
				f.requireEqual("info", info, Info{7, size + 1, f.ba})
				f.requireBytes(data, getPayload(i, size+1))
			})
			f.requireSuccess(send)
		}
	})
}

func TestRecvNewRejectsALengthBeyondMemory(t *testing.T) {
	f := newFixture(t, setup{transport: overShm, protocol: byCost})
	var send Request
	f.ab.StartSend(&send, 1, Packed(&recordingPacker{length: MaxLength}))
	_, info, err := f.b.RecvNew(f.ctx, nil, AnyTag, math.MaxInt)
	f.requireErrorIs(err, ErrLimit)
	f.requireEqual("info", info, Info{1, MaxLength, f.ba})
	f.requireFailure(&startRecv(f.b, AnyTag, 0).Request, ErrTruncated)
	f.requireSuccess(&send)
}

func TestWithdrawalAfterAProbeOrClaim(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		var probed, claimed *Request
		f.waitForUnexpected(f.b, 2, func() {
			claimed, probed = startSend(f.ab, 1, getPayload(1, rendezvousSize)), startSend(f.ab, 2, getPayload(2, rendezvousSize))
		})
		c := f.waitForClaim(f.b, nil, AnyTag)
		f.requireEqual("probed", f.hasUnexpected(f.b, Match{Tag: 2}), true)
		claimed.Cancel()
		probed.Cancel()
		f.waitUntil("the cancel record", func() bool { return !f.hasUnexpected(f.b, AnyTag) })
		f.requireFailure(&startClaimedRecv(c).Request, ErrWithdrawn)
		f.requireDelivery(f.ab, f.ba)
	})
}

// A message that had arrived completely outlives its endpoint. One that had not fails.
func TestClaimOutlivesItsEndpoint(t *testing.T) {
	for name, c := range map[string]struct {
		end      func(*fixture)
		expected error
	}{
		"peer crashes":           {func(f *fixture) { f.simulateCrash(f.ab) }, ErrPeerLost},
		"peer's close times out": {func(f *fixture) { f.requireErrorIs(f.ab.Shutdown(f.newShortContext()), ErrClosed) }, ErrPeerClosed},
		"closed here":            {func(f *fixture) { f.closeEndpoint(f.ba) }, ErrClosed},
		"worker closed":          {func(f *fixture) { f.withPeersPolling(f.b, func() { f.requireNoError(f.b.Close()) }) }, ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			runParallel(t, combineSetups([]transportConfig{overCMA, overTCP}, byCost), func(f *fixture) {
				startSend(f.ab, 1, getPayload(1, 100))
				startSend(f.ab, 2, getPayload(2, rendezvousSize))
				whole, rendezvous := f.waitForClaim(f.b, nil, AnyTag), f.waitForClaim(f.b, nil, AnyTag)
				c.end(f)
				f.waitUntil("the endpoint's end", func() bool { return f.ba.Err() != nil })
				f.requireReceived(startClaimedRecv(whole), f.ba, 1, getPayload(1, 100))

				var called atomic.Bool
				request := Request{OnComplete: func(*Request) { called.Store(true) }}
				rendezvous.StartRecv(&request, Bytes(make([]byte, rendezvousSize)))
				if name == "worker closed" {
					f.requireEqual("called back with nobody left to poll", called.Load(), true)
				}
				f.requireEqual("info", f.requireFailure(&request, c.expected), Info{2, rendezvousSize, f.ba})
				_, _, err := f.b.TryProbe(f.ba, AnyTag)
				f.requireErrorIs(err, c.expected)
			})
		})
	}
}

func TestWaitingProbesEnd(t *testing.T) {
	runParallel(t, keepSharedWorkers(combineSetups(peerTransports, byCost)), func(f *fixture) {
		fromOne, fromAny := make(chan error), make(chan error)
		go func() { _, err := f.b.Probe(f.ctx, f.ba, AnyTag); fromOne <- err }()
		go func() { _, _, err := f.b.RecvNew(f.ctx, nil, AnyTag, 1); fromAny <- err }()
		f.waitForIdle()
		f.simulateCrash(f.ab)
		f.requireErrorIs(<-fromOne, ErrPeerLost)
		f.requireNoError(f.b.Close())
		f.requireErrorIs(<-fromAny, ErrClosed)
	})
}

func TestGoroutinesClaimEachMessageOnce(t *testing.T) {
	runParallel(t, keepSharedWorkers(combineSetups(peerTransports, byCost, forceRendezvousCopy, forceRendezvousGet)), func(f *fixture) {
		const goroutines, each = 16, 20
		sizeOf := func(tag Tag) int { return []int{0, 8, 5000, 70 << 10}[tag%4] }
		receive := func(byClaim bool) (data []byte, info Info, err error) {
			if !byClaim {
				return f.b.RecvNew(f.ctx, f.ba, AnyTag, 1<<20)
			}
			c, err := f.b.Claim(f.ctx, nil, AnyTag)
			if err == nil {
				data = make([]byte, c.Length)
				info, err = c.Recv(f.ctx, data)
			}
			return data, info, err
		}
		got, errs := make([][]Tag, goroutines), make([]error, goroutines)
		var group sync.WaitGroup
		for g := range goroutines {
			group.Go(func() {
				for len(got[g]) < each && errs[g] == nil {
					data, info, err := receive(g%2 == 0)
					if err == nil && !bytes.Equal(data, getPayload(int(info.Tag), sizeOf(info.Tag))) {
						err = fmt.Errorf("message %d has the wrong bytes", info.Tag)
					}
					got[g], errs[g] = append(got[g], info.Tag), err
				}
			})
		}
		var expected []Tag
		var sends []*Request
		for tag := range Tag(goroutines * each) {
			expected, sends = append(expected, tag), append(sends, startSend(f.ab, tag, getPayload(int(tag), sizeOf(tag))))
		}
		group.Wait()
		f.requireNoError(errors.Join(errs...))
		f.requireSuccess(sends...)
		for _, tags := range got {
			f.requireEqual("in order", slices.IsSorted(tags), true)
		}
		f.requireEqual("tags", slices.Sorted(slices.Values(slices.Concat(got...))), expected)
	})
}
