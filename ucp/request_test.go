package ucp

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

func TestZeroRequestIsComplete(t *testing.T) {
	var request Request
	request.Cancel()
	if info, err := request.Wait(t.Context()); !request.Done() || !request.Test() || info != (Info{}) || err != nil {
		t.Errorf("got %v, %v, done %v", info, err, request.Done())
	}
}

func TestRequestInProgress(t *testing.T) {
	runParallel(t, combineSetups([]transportConfig{overSelf}, byCost), func(f *fixture) {
		receive := startRecv(f.b, AnyTag, 8)
		_, err := receive.Result()
		f.requireErrorIs(err, ErrInvalid)
		if capturePanic(func() { f.ab.StartSend(&receive.Request, 1, Buffer{}) }) == nil {
			f.Error("a request in progress was started again")
		}
		f.requireSuccess(startSend(f.ab, 1, getPayload(1, 8)))
		f.requireReceived(receive, f.ba, 1, getPayload(1, 8))
	})
}

func TestTestMakesProgress(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		receive := startRecv(f.b, AnyTag, rendezvousSize)
		f.requireEqual("done before the send", receive.Test(), false)
		send := startSend(f.ab, 1, getPayload(1, rendezvousSize))
		f.withPeersPolling(f.b, func() {
			for !receive.Test() {
				f.requireNoError(f.ctx.Err())
				runtime.Gosched()
			}
		})
		f.requireReceived(receive, f.ba, 1, getPayload(1, rendezvousSize))
		f.requireSuccess(send)
	})
}

func TestCallbacksRunOnceAndMayRestart(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		var sent, got []Info
		var calls atomic.Int32
		var send, receive Request
		buffer := make([]byte, rendezvousSize)
		record := func(request *Request, list *[]Info) (more bool) {
			info, err := request.Result()
			if err != nil {
				f.Error(err)
			}
			*list = append(*list, info)
			return len(*list) < len(protocolSizes)
		}
		send.OnComplete = func(request *Request) {
			if record(request, &sent) {
				f.ab.StartSend(request, Tag(len(sent)), Bytes(getPayload(1, protocolSizes[len(sent)])))
			}
			calls.Add(1)
		}
		receive.OnComplete = func(request *Request) {
			if record(request, &got) {
				f.b.StartRecv(request, AnyTag, Bytes(buffer))
			}
			calls.Add(1)
		}
		f.b.StartRecv(&receive, AnyTag, Bytes(buffer))
		f.ab.StartSend(&send, 0, Buffer{})
		f.waitUntil("the callbacks", func() bool { return int(calls.Load()) == 2*len(protocolSizes) })
		f.requireDelivery(f.ab, f.ba)
		f.requireEqual("callbacks", int(calls.Load()), 2*len(protocolSizes))
		for i, size := range protocolSizes {
			f.requireEqual("send", sent[i], Info{Tag(i), size, f.ab})
			f.requireEqual("receive", got[i], Info{Tag(i), size, f.ba})
		}
	})
}

func TestCallbacksRunForFailures(t *testing.T) {
	runParallel(t, combineSetups([]transportConfig{overShm}, byCost), func(f *fixture) {
		results := make(chan error, 4)
		report := func(request *Request) {
			_, err := request.Result()
			results <- err
		}
		next := func() error {
			f.waitUntil("a callback", func() bool { return len(results) > 0 })
			return <-results
		}
		request := Request{OnComplete: report}
		f.b.StartRecv(&request, AnyTag, Buffer{})
		request.Cancel()
		f.requireErrorIs(next(), ErrCanceled)
		f.b.StartRecv(&request, AnyTag, Buffer{})
		f.requireNoError(f.b.Close())
		f.requireErrorIs(next(), ErrClosed)
		f.ba.StartSend(&request, 1, Buffer{})
		f.requireErrorIs(next(), ErrClosed)
		f.requireEqual("further callbacks", len(results), 0)
	})
}

func TestCallbacksThatRestartDoNotStarveAWait(t *testing.T) {
	runParallel(t, combineSetups([]transportConfig{overShm}, byCost), func(f *fixture) {
		// Each of these sends is refused, and so is complete at once.
		var stop atomic.Bool
		defer stop.Store(true)
		tooLong := make([]byte, MaxHeader+1)
		again := Request{OnComplete: func(request *Request) {
			if !stop.Load() {
				f.ba.StartSendMessage(request, 1, tooLong, Buffer{})
			}
		}}
		again.OnComplete(&again)
		f.requireNoError(f.ab.Send(f.ctx, 1, nil))
		_, err := f.b.Recv(f.ctx, AnyTag, nil)
		f.requireNoError(err)
	})
}

func TestWaitAny(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		var requests []*Request
		for tag := range Tag(3) {
			requests = append(requests, &startRecv(f.b, Match{Tag: tag}, 5000).Request)
		}
		shortCtx, stop := context.WithTimeout(f.ctx, time.Millisecond)
		defer stop()
		_, err := WaitAny(shortCtx, requests...)
		f.requireErrorIs(err, context.DeadlineExceeded)
		f.requireEqual("completed by the deadline", slices.IndexFunc(requests, (*Request).Done), -1)
		for _, expected := range []int{2, 0, 1} {
			send := startSend(f.ab, Tag(expected), getPayload(1, 5000))
			f.withPeersPolling(f.b, func() {
				got, err := WaitAny(f.ctx, requests...)
				f.requireNoError(err)
				f.requireEqual("index", got, expected)
			})
			f.requireSuccess(send, requests[expected])
			requests[expected] = nil
		}
		_, err = WaitAny(f.ctx, requests...)
		f.requireErrorIs(err, ErrInvalid)
	})
}

func TestWaitAnyRefusesTwoWorkers(t *testing.T) {
	f := newFixture(t, setup{transport: overShm})
	_, err := WaitAny(f.ctx, &startRecv(f.a, AnyTag, 0).Request, &startRecv(f.b, AnyTag, 0).Request)
	f.requireErrorIs(err, ErrInvalid)
}

func TestCancelBeforeAMatch(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		canceled := startRecv(f.ba, AnyTag, 100)
		canceled.Cancel()
		f.requireEqual("done on return", canceled.Done(), true)
		f.requireEqual("info", f.requireFailure(&canceled.Request, ErrCanceled), Info{Endpoint: f.ba})

		shortCtx, stop := context.WithTimeout(f.ctx, time.Millisecond)
		defer stop()
		_, err := f.b.Recv(shortCtx, AnyTag, canceled.data)
		f.requireErrorIs(err, ErrCanceled)
		f.requireErrorIs(err, context.DeadlineExceeded)
		_, err = f.ba.Recv(shortCtx, AnyTag, canceled.data)
		f.requireErrorIs(err, context.DeadlineExceeded)
		f.requireErrorIs(f.ab.Send(shortCtx, 1, nil), context.DeadlineExceeded)
		f.requireErrorIs(f.ab.SendMessage(shortCtx, 1, nil, nil), context.DeadlineExceeded)

		var rendezvous *Request
		f.waitForUnexpected(f.b, 1, func() { rendezvous = startSend(f.ab, 2, getPayload(1, rendezvousSize)) })
		_, err = rendezvous.Wait(shortCtx)
		f.requireErrorIs(err, context.DeadlineExceeded)
		// The cancel record arrives before any later message.
		send, receive := f.startTransfer(true, 3, nil, nil)
		f.requireSuccess(send, &receive.Request)

		f.requireDelivery(f.ab, f.ba)
		f.requireBytes(canceled.data, make([]byte, 100))
	})
}

// cancelSteps are how many polls of each side a transfer gets before it is canceled.
var cancelSteps = []int{0, 1, 2, 3, 6, 12, 25, 60}

// runAtEachStage starts a transfer, polls for each of cancelSteps, and then calls check.
func runAtEachStage(t *testing.T, check func(f *fixture, send *Request, data []byte, receive *recvRequest)) {
	transports := []transportConfig{overSelf, overShm, overCMA, overTCP, overTLS, overSim, overFaultySim}
	runParallel(t, keepSingleOwner(combineSetups(transports, forceEager, forceRendezvousCopy, forceRendezvousGet)), func(f *fixture) {
		for _, steps := range cancelSteps {
			data := slices.Clone(getPayload(steps, 400<<10))
			send, receive := f.startTransfer(true, 1, data, make([]byte, len(data)))
			for range steps {
				f.progress()
			}
			check(f, send, data, receive)
			switch {
			case f.ab.Err() == nil && f.ba.Err() == nil:
			case f.a == f.b:
				f.ab = f.connect(f.a, f.a)
				f.ba = f.ab
			default:
				f.ab, f.ba = f.dialPair(f.a, f.b)
			}
			f.requireDelivery(f.ab, f.ba)
		}
	})
}

func TestCancelSendAtEachStage(t *testing.T) {
	runAtEachStage(t, func(f *fixture, send *Request, data []byte, receive *recvRequest) {
		expected := slices.Clone(data)
		send.Cancel()
		f.requireEqual("done on return", send.Done(), true)
		clear(data)
		_, sendErr := send.Result()
		f.requireErrorIs(sendErr, nil, ErrCanceled)
		if f.ab.Err() != nil {
			f.waitUntil("the peer to detect the failure", func() bool { return f.ba.Err() != nil })
		} else {
			marker, mark := f.startTransfer(true, 2, nil, nil)
			f.requireSuccess(marker, &mark.Request)
		}
		if testIsPosted(&receive.Request) && sendErr != nil { // the send never started
			receive.Cancel()
		} else if _, err := f.waitRequest(&receive.Request); err == nil || sendErr == nil && f.ab.Err() == nil {
			f.requireReceived(receive, f.ba, 1, expected)
		} else {
			f.requireErrorIs(err, ErrWithdrawn, ErrPeerLost)
		}
	})
}

func TestCancelReceiveAtEachStage(t *testing.T) {
	runAtEachStage(t, func(f *fixture, send *Request, data []byte, receive *recvRequest) {
		matched := !testIsPosted(&receive.Request)
		receive.Cancel()
		f.requireEqual("done on return", receive.Done(), true)
		_, err := receive.Result()
		if err == nil {
			f.requireReceived(receive, f.ba, 1, data)
		}
		clear(receive.data)
		switch f.requireErrorIs(err, nil, ErrCanceled); {
		case !matched:
			f.requireReceived(startRecv(f.b, AnyTag, len(data)), f.ba, 1, data)
			f.requireSuccess(send)
		case err == nil:
			f.requireSuccess(send)
		default: // the message must not be dropped without an error
			f.requireErrorIs(f.ba.Err(), ErrClosed)
			f.requireFailure(send, nil, ErrPeerLost, ErrClosed)
			f.waitUntil("the peer to detect the failure", func() bool { return f.ab.Err() != nil })
		}
		f.requireBytes(receive.data, make([]byte, len(data)))
	})
}

func TestCancelFromAnotherGoroutineEndsAWait(t *testing.T) {
	waits := map[string]func(*fixture, *Request) error{
		"Wait":      func(f *fixture, request *Request) error { _, _ = request.Wait(f.ctx); return nil },
		"WaitAny":   func(f *fixture, request *Request) error { _, err := WaitAny(f.ctx, request); return err },
		"WaitUntil": func(f *fixture, request *Request) error { return f.b.WaitUntil(f.ctx, request.Done) },
	}
	for name, wait := range waits {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, setup{transport: overShm})
			f.requireDelivery(f.ab, f.ba)
			receive := startRecv(f.b, AnyTag, 0)
			time.AfterFunc(10*time.Millisecond, receive.Cancel)
			f.requireNoError(wait(f, &receive.Request))
			f.requireFailure(&receive.Request, ErrCanceled)
		})
	}
}
