//go:build !race

package ucp

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var (
	allocSetups = append(combineSetups([]transportConfig{overShm, overTCP}, forceEager, forceRendezvousCopy), combineSetups([]transportConfig{overCMA}, byCost, forceRendezvousGet)...)
	// Single-fragment, fragmented and rendezvous, unless the setup forces otherwise.
	allocSizes = []int{8, 40 << 10, rendezvousSize}
)

func TestNonBlockingCallsAllocateNothing(t *testing.T) {
	runSerial(t, allocSetups, func(f *fixture) {
		var send, receive Request
		var handled atomic.Bool
		buffer, header := make([]byte, rendezvousSize), getPayload(1, 16)
		finish := func() {
			for !send.Done() || !receive.Done() {
				f.progress()
			}
			_, err := send.Result()
			f.requireNoError(err)
			_, err = receive.Result()
			f.requireNoError(err)
		}
		f.b.SetHandler(1, func(m *Message) {
			m.StartFetch(&receive, Bytes(buffer))
			handled.Store(true)
		})
		for _, size := range allocSizes {
			data := Bytes(getPayload(1, size))
			f.assertNoAllocations("an expected message", size, func() {
				f.b.StartRecv(&receive, Match{Tag: 1}, Bytes(buffer))
				f.ab.StartSend(&send, 1, data)
				finish()
			})
			send.OnComplete = func(*Request) {}
			f.assertNoAllocations("an unexpected message with a callback", size, func() {
				f.ab.StartSend(&send, 1, data)
				for !f.hasUnexpected(f.b, AnyTag) {
					f.progress()
				}
				f.ba.StartRecv(&receive, Match{Tag: 1}, Bytes(buffer))
				finish()
			})
			f.waitUntil("the callback", func() bool { return testCallbacksIdle(f.a) })
			send.OnComplete = nil
			f.assertNoAllocations("an active message", size, func() {
				for f.ab.StartSendMessage(&send, 1, header, data); !handled.Swap(false); {
					f.progress()
				}
				finish()
			})
		}
	})
}

func TestWindowsOfMessagesAllocateNothing(t *testing.T) {
	runSerial(t, allocSetups, func(f *fixture) {
		var sends, receives [64]Request
		buffer := make([]byte, 8)
		f.assertNoAllocations("a window matched in reverse", len(buffer), func() {
			for i := range receives {
				f.b.StartRecv(&receives[i], Match{Tag: Tag(len(receives) - 1 - i)}, Bytes(buffer))
			}
			for i := range sends {
				f.ab.StartSend(&sends[i], Tag(i), Bytes(getPayload(1, len(buffer))))
			}
			for i := range sends {
				for !sends[i].Done() || !receives[i].Done() {
					f.progress()
				}
			}
		})
	})
}

func TestBlockingCallsAndParkingAllocateNothing(t *testing.T) {
	runSerial(t, allocSetups, func(f *fixture) {
		ctx, stop := context.WithCancel(f.ctx)
		var echo sync.WaitGroup
		defer echo.Wait()
		defer stop()
		f.b.SetHandler(1, func(*Message) {})
		echo.Go(func() {
			buffer := make([]byte, rendezvousSize)
			for ctx.Err() == nil {
				if _, err := f.b.Recv(ctx, AnyTag, buffer); err == nil {
					_ = f.ba.Send(ctx, 0, nil) // its loss fails the round
				}
			}
		})
		for _, size := range allocSizes {
			round := func() {
				f.requireNoError(f.ab.SendMessage(ctx, 1, nil, getPayload(1, size)))
				f.requireNoError(f.ab.Send(ctx, 1, getPayload(1, size)))
				_, err := f.ab.Recv(ctx, Match{}, nil)
				f.requireNoError(err)
			}
			f.assertNoAllocations("a round trip", size, round)
		}
		parks := testParkCount(f.b)
		f.assertNoAllocations("a round trip to a parked receiver", 8, func() {
			f.requireNoError(f.ab.Send(ctx, 1, getPayload(1, 8)))
			_, err := f.ab.Recv(ctx, Match{}, nil)
			f.requireNoError(err)
			for ; testParkCount(f.b) == parks; time.Sleep(10 * time.Microsecond) {
				f.requireNoError(ctx.Err())
			}
			parks = testParkCount(f.b)
		})
		if !f.singleOwner {
			echo.Go(func() { _, _ = f.a.Recv(ctx, Match{Tag: 99}, nil) })
			f.waitUntil("another goroutine to become the leader", func() bool {
				p, _ := f.takeSnapshot(f.a)
				return p.Waiting
			})
			f.assertNoAllocations("a round trip while another goroutine polls", 8, func() {
				f.requireNoError(f.ab.Send(ctx, 1, getPayload(1, 8)))
				_, err := f.ab.Recv(ctx, Match{}, nil)
				f.requireNoError(err)
			})
		}
	})
}
