package ucp

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestManyGoroutinesOnOneWorker(t *testing.T) {
	runParallel(t, keepSharedWorkers(combineSetups(allTransports, byCost, forceRendezvousAuto)), func(f *fixture) {
		const goroutines, rounds = 48, 12
		sizes := []int{0, 8, 3000, 40 << 10, 70 << 10}
		var handled atomic.Int32
		f.b.SetHandler(1, func(*Message) { handled.Add(1) })
		var all sync.WaitGroup
		run := func(round func(i int) error) {
			all.Go(func() {
				for i := range rounds {
					if err := round(i); err != nil {
						f.Error(err)
						return
					}
				}
			})
		}
		for g := range goroutines {
			data := func(i int) []byte { return getPayload(g*rounds+i, sizes[(g+i)%len(sizes)]) }
			run(func(i int) error {
				if err := f.ab.SendMessage(f.ctx, 1, nil, data(i)); err != nil {
					return err
				}
				return f.ab.Send(f.ctx, Tag(g), data(i))
			})
			run(func(i int) (err error) {
				startRecv(f.b, Match{Tag: goroutines}, 0).Cancel()
				receive := startRecv(f.b, Match{Tag: Tag(g)}, len(data(i)))
				switch g % 4 {
				case 0:
					_, err = WaitAny(f.ctx, &receive.Request)
				case 1:
					err = f.b.WaitUntil(f.ctx, receive.Done)
				case 2:
					receive.Test()
				}
				if err == nil {
					_, err = receive.Wait(f.ctx)
				}
				if err == nil && !bytes.Equal(receive.data, data(i)) {
					err = fmt.Errorf("message %d of goroutine %d is wrong", i, g)
				}
				return err
			})
		}
		all.Wait()
		f.requireNoError(f.ctx.Err())
		f.waitUntil("the active messages", func() bool { return handled.Load() == goroutines*rounds })
	})
}

func TestSharedWorkersMoveDataWithNoCall(t *testing.T) {
	runParallel(t, keepSharedWorkers(combineSetups(allTransports, allProtocols...)), func(f *fixture) {
		f.requireDelivery(f.ab, f.ba)
		send, receive := f.startTransfer(true, 1, getPayload(1, rendezvousSize), make([]byte, rendezvousSize))
		f.waitUntil("the transfer", func() bool { return send.Done() && receive.Done() })
		f.requireReceived(receive, f.ba, 1, getPayload(1, rendezvousSize))
	})
}

func TestSingleOwnerMovesDataOnlyInItsCalls(t *testing.T) {
	runParallel(t, keepSingleOwner(combineSetups(peerTransports, byCost)), func(f *fixture) {
		receive := startRecv(f.b, AnyTag, 8)
		f.requireNoError(f.ab.Send(f.ctx, 1, getPayload(1, 8)))
		time.Sleep(3 * limitBackgroundIdleDelay)
		f.requireEqual("received", receive.Done(), false)
		f.requireReceived(receive, f.ba, 1, getPayload(1, 8))
	})
}

func TestDeadlineOfOneWaiterDoesNotAffectOthers(t *testing.T) {
	runParallel(t, keepSharedWorkers(combineSetups(peerTransports, byCost)), func(f *fixture) {
		// Those that poll and those that sleep time out in every order.
		random, errs := rand.New(rand.NewPCG(1, 1)), make(chan error)
		const waiters = 16
		for i := range waiters {
			ctx, stop := f.ctx, func() {}
			if i%4 != 3 {
				ctx, stop = context.WithTimeout(ctx, time.Duration(1+random.IntN(10))*time.Millisecond)
			}
			go func() { defer stop(); _, err := f.b.Recv(ctx, AnyTag, nil); errs <- err }()
		}
		for range waiters * 3 / 4 {
			f.requireErrorIs(<-errs, context.DeadlineExceeded)
		}
		for range waiters / 4 {
			f.requireNoError(f.ab.Send(f.ctx, 1, nil))
			f.requireNoError(<-errs)
		}
	})
}

// spinFor waits more precisely than a timer can.
func spinFor(d time.Duration) {
	for start := time.Now(); time.Since(start) < d; {
		runtime.Gosched()
	}
}

// runWithWatchdog calls round for a while, and fails if one call gets stuck.
//
// A loop's first tick, which would make up for a lost wake-up, comes a second
// after the fixture was made. The rounds end early enough to be found stuck before
// that. The watchdog counts its own checks, so a stalled machine causes no false alarm.
func (f *fixture) runWithWatchdog(round func(random *rand.Rand) error) {
	const runTime, checkInterval, stuckAfter = 100 * time.Millisecond, 5 * time.Millisecond, 120
	var rounds atomic.Int64
	ended := make(chan error, 1)
	go func() {
		var err error
		random := rand.New(rand.NewPCG(1, 1))
		for start := time.Now(); err == nil && (time.Since(start) < runTime || testParkCount(f.b) == 0); rounds.Add(1) {
			err = round(random)
		}
		ended <- err
	}()
	for seen, idleChecks := int64(0), 0; ; idleChecks++ {
		select {
		case err := <-ended:
			f.requireNoError(err)
			return
		case <-time.After(checkInterval):
		}
		if now := rounds.Load(); now != seen {
			seen, idleChecks = now, 0
		} else if idleChecks == stuckAfter {
			f.Errorf("round %d is stuck: a wake-up was lost", now)
		}
	}
}

// pickDelayNearPark returns a pause about as long as a waiter spins: 20 µs at first, and up to 500.
func pickDelayNearPark(random *rand.Rand) time.Duration {
	return time.Duration(random.Int64N(int64(40*time.Microsecond) << random.IntN(5)))
}

func TestNoWakeUpIsLost(t *testing.T) {
	// A burst makes a ring's reader take on the fence; a long message makes its writer sleep too.
	sizes, bursts := []int{8, 8, 8, 8, 8, 8, 300 << 10, rendezvousSize}, []int{1, 1, 1, 1, 1, 1, 1, 300}
	runSerial(t, combineSetups([]transportConfig{overShm, overCMA, overTCP, overTLS, overSim}, forceEager), func(f *fixture) {
		ctx, stop := context.WithCancel(f.ctx)
		var echo sync.WaitGroup
		echo.Go(func() {
			buffer, random := make([]byte, rendezvousSize), rand.New(rand.NewPCG(2, 2))
			for ctx.Err() == nil {
				if info, err := f.b.Recv(ctx, AnyTag, buffer); err == nil && info.Tag == 0 {
					spinFor(pickDelayNearPark(random))
					_ = f.ba.Send(ctx, 0, nil) // its loss shows as a stall
				}
			}
		})
		defer echo.Wait()
		defer stop()
		f.runWithWatchdog(func(random *rand.Rand) error {
			spinFor(pickDelayNearPark(random))
			for left := bursts[random.IntN(len(bursts))] - 1; left > 0; left-- {
				startSend(f.ab, Tag(left), nil)
			}
			if err := f.ab.Send(ctx, 0, getPayload(1, sizes[random.IntN(len(sizes))])); err != nil {
				return err
			}
			_, err := f.a.Recv(ctx, AnyTag, nil)
			return err
		})
	})
}

// Here the leader role passes between a waiter, the background goroutine and callers that never wait.
func TestNoWakeUpIsLostBetweenGoroutines(t *testing.T) {
	runSerial(t, keepSharedWorkers(combineSetups([]transportConfig{overSelf, overShm, overTCP, overSim}, byCost)), func(f *fixture) {
		called := make(chan struct{}, 1)
		request := Request{OnComplete: func(*Request) { called <- struct{}{} }}
		f.runWithWatchdog(func(random *rand.Rand) error {
			errs := make(chan error, 2)
			waiters := random.IntN(3)
			for range waiters {
				go func() { _, err := f.b.Recv(f.ctx, Match{Tag: 1}, nil); errs <- err }()
			}
			f.b.StartRecv(&request, Match{Tag: 2}, Buffer{})
			for _, i := range random.Perm(waiters + 1) {
				spinFor(pickDelayNearPark(random))
				if startSend(f.ab, Tag(max(2-i, 1)), nil); random.IntN(3) == 0 {
					f.b.Progress()
				}
			}
			for range waiters {
				if err := <-errs; err != nil {
					return err
				}
			}
			select {
			case <-called:
			case <-f.ctx.Done():
			}
			return f.ctx.Err()
		})
	})
}
