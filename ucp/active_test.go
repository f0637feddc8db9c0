package ucp

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp/internal/wire"
)

// keepMessages sets a handler that keeps each message, and returns a function that waits for the next one.
func (f *fixture) keepMessages(w *Worker, id HandlerID) (next func() *Message) {
	kept := make(chan *Message, 1024)
	w.SetHandler(id, func(m *Message) { kept <- m.Keep() })
	return func() *Message {
		f.Helper()
		f.waitUntil("an active message", func() bool { return len(kept) > 0 })
		return <-kept
	}
}

func startFetch(m *Message, size int) *recvRequest {
	recv := &recvRequest{data: make([]byte, size)}
	m.StartFetch(&recv.Request, Bytes(recv.data))
	return recv
}

func TestActiveMessagesOfEverySizeInOrder(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		const id = 65535
		next, attr := f.keepMessages(f.b, id), testMessageLaneAttr(f.ab)
		type shape struct{ header, data int }
		var shapes []shape
		for _, header := range []int{0, 5, MaxHeader} {
			for _, size := range []int{0, 8, attr.MaxShort, attr.MaxShort + 1, attr.MaxBuffered - header,
				attr.MaxBuffered - header + 1, MaxInlineData + 1, MaxInlineData} {
				shapes = append(shapes, shape{header, size})
			}
		}
		var sends []*Request
		for i, s := range shapes {
			header := slices.Clone(getPayload(i+100, s.header))
			sends = append(sends, startActiveMessage(f.ab, id, header, getPayload(i, s.data)))
			clear(header)
		}
		for i, s := range shapes {
			m := next()
			f.requireEqual("id, length and endpoint", []any{m.ID, m.Length, m.Endpoint}, []any{HandlerID(id), s.data, f.ba})
			f.requireBytes(m.Header, getPayload(i+100, s.header))
			if s.data <= MaxInlineData {
				f.requireBytes(m.Data, getPayload(i, s.data))
			} else {
				f.requireEqual("data left at the sender", m.Data == nil && !sends[i].Done(), true)
			}
			f.requireReceived(startFetch(m, s.data), f.ba, 0, getPayload(i, s.data))
			f.requireFailure(&startFetch(m, s.data).Request, ErrInvalid)
		}
		f.requireSuccess(sends...)
	})
}

func TestHandlerFetchesAndReplies(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		f.b.SetHandler(1, func(m *Message) {
			header, ep, data := slices.Clone(m.Header), m.Endpoint, make([]byte, m.Length)
			m.StartFetch(&Request{OnComplete: func(*Request) { startActiveMessage(ep, 2, header, data) }}, Bytes(data))
		})
		reply := f.keepMessages(f.a, 2)
		for i, size := range protocolSizes {
			f.withPeersPolling(f.a, func() { f.requireNoError(f.ab.SendMessage(f.ctx, 1, getPayload(i+9, 10), getPayload(i, size))) })
			m := reply()
			f.requireBytes(m.Header, getPayload(i+9, 10))
			f.requireReceived(startFetch(m, size), f.ab, 0, getPayload(i, size))
		}
	})
}

func TestUnfetchedMessageCompletesItsSend(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		data := getPayload(1, rendezvousSize)
		f.b.SetHandler(1, func(*Message) {})
		f.b.SetHandler(2, (*Message).Discard)
		next := f.keepMessages(f.b, 3)
		f.requireSuccess(startActiveMessage(f.ab, 1, nil, data), startActiveMessage(f.ab, 2, nil, data))
		send := startActiveMessage(f.ab, 3, nil, data)
		m := next()
		m.Discard()
		m.Discard()
		f.requireSuccess(send)
		f.requireFailure(&startFetch(m, 1).Request, ErrInvalid)
	})
}

func TestFetchFailsAsAReceiveDoes(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		next := f.keepMessages(f.b, 1)
		for _, size := range []int{100, rendezvousSize} {
			data := getPayload(1, size)
			sends := []*Request{startActiveMessage(f.ab, 1, nil, data), startActiveMessage(f.ab, 1, nil, data)}
			short := startFetch(next(), size-1)
			f.requireEqual("info", f.requireFailure(&short.Request, ErrTruncated), Info{0, size, f.ba})
			f.requireBytes(short.data, data[:size-1])
			var fetch Request
			next().StartFetch(&fetch, Bytes(f.mapProtected(size, unix.PROT_READ)))
			f.requireFailure(&fetch, ErrBadAddress)
			f.requireSuccess(sends...)
		}

		send := startActiveMessage(f.ab, 1, nil, getPayload(1, rendezvousSize))
		m := next()
		send.Cancel()
		f.requireFailure(send, ErrCanceled)
		f.requireFailure(&startFetch(m, rendezvousSize).Request, ErrWithdrawn)
		f.requireDelivery(f.ab, f.ba)
	})
}

func TestBadActiveMessageIsNeverHandled(t *testing.T) {
	runParallel(t, combineSetups(allTransports, byCost), func(f *fixture) {
		next := f.keepMessages(f.b, 1)
		f.requireDelivery(f.ab, f.ba)
		f.requireFailure(startActiveMessage(f.ab, 1, make([]byte, MaxHeader+1), nil), ErrInvalid)
		f.requireFailure(startActiveMessage(f.ab, 1, f.mapProtected(16, unix.PROT_NONE), nil), ErrBadAddress)
		for _, size := range []int{8, 2000, MaxInlineData} {
			f.requireFailure(startActiveMessage(f.ab, 1, nil, f.mapProtected(size, unix.PROT_NONE)), ErrBadAddress)
			f.requireFailure(startActiveMessage(f.ab, 1, []byte("header"), f.mapProtected(size, unix.PROT_NONE)), ErrBadAddress)
		}
		f.requireSuccess(startActiveMessage(f.ab, 1, []byte("good"), nil))
		f.requireEqual("header", string(next().Header), "good")
	})
}

func TestMessagesWaitForTheirHandler(t *testing.T) {
	runParallel(t, combineSetups(allTransports, byCost), func(f *fixture) {
		var sends []*Request
		for i, size := range protocolSizes {
			sends = append(sends, startActiveMessage(f.ab, 7, getPayload(i, 3), getPayload(i, size)))
		}
		other := f.keepMessages(f.b, 1)
		sends = append(sends, startActiveMessage(f.ab, 1, nil, nil))
		other()
		next := f.keepMessages(f.b, 7)
		for i, size := range protocolSizes {
			m := next()
			f.requireBytes(m.Header, getPayload(i, 3))
			f.requireReceived(startFetch(m, size), f.ba, 0, getPayload(i, size))
		}
		f.requireSuccess(sends...)
	})
}

func TestHandlerSetByAHandlerKeepsTheOrder(t *testing.T) {
	runParallel(t, combineSetups([]transportConfig{overSelf, overShm}, byCost), func(f *fixture) {
		got := make(chan string, 4)
		f.b.SetHandler(1, func(*Message) { f.b.SetHandler(2, func(m *Message) { got <- string(m.Data) }) })
		for i, id := range []HandlerID{2, 2, 1, 2, 2} {
			startActiveMessage(f.ab, id, nil, fmt.Append(nil, i))
		}
		f.waitUntil("the messages", func() bool { return len(got) == 4 })
		f.requireEqual("order", <-got+<-got+<-got+<-got, "0134")
	})
}

func TestUnhandledMessageLimitFailsTheEndpoint(t *testing.T) {
	runParallel(t, combineSetups(peerTransports, byCost), func(f *fixture) {
		for range limitUnhandledBytes/MaxInlineData + 1 {
			startActiveMessage(f.ab, 7, nil, getPayload(1, MaxInlineData))
		}
		f.waitUntil("the endpoint to end", func() bool { return f.ba.Err() != nil })
		f.requireErrorIs(f.ba.Err(), ErrLimit)
	})
}

func TestActiveMessagesDoNotWaitForTagCredit(t *testing.T) {
	runParallel(t, withConfig(combineSetups(allTransports, forceRendezvousCopy), func(c *Config) { c.HeaderBudget = 1 }), func(f *fixture) {
		var last *Request
		for range 2 * wire.RTSWindow {
			last = startSend(f.ab, 1, nil)
		}
		f.waitUntil("the warning", func() bool { return f.logs.Len() > 0 })
		f.logs.TakeAll()
		next := f.keepMessages(f.b, 1)
		for i, size := range protocolSizes {
			send := startActiveMessage(f.ab, 1, nil, getPayload(i, size))
			f.requireReceived(startFetch(next(), size), f.ba, 0, getPayload(i, size))
			f.requireSuccess(send)
		}
		f.requireEqual("the tagged send done", last.Done(), false)
	})
}

func TestMessageIsInvalidAfterItsHandler(t *testing.T) {
	f := newFixture(t, setup{transport: overSelf, singleOwner: true})
	var expired *Message
	f.b.SetHandler(1, func(m *Message) { expired = m })
	startActiveMessage(f.ab, 1, nil, nil)
	f.waitUntil("the handler", func() bool { return expired != nil })
	if capturePanic(func() { startFetch(expired, 0) }) == nil {
		t.Error("a message was fetched after its handler")
	}
}

func TestHandlerMayClose(t *testing.T) {
	closers := map[string]func(*fixture) error{
		"endpoint": func(f *fixture) error { return f.ba.Close() },
		"worker":   func(f *fixture) error { return f.b.Close() },
	}
	for name, closeTarget := range closers {
		t.Run(name, func(t *testing.T) {
			runParallel(t, combineSetups(peerTransports, byCost), func(f *fixture) {
				closed := make(chan error, 2)
				f.b.SetHandler(1, func(m *Message) {
					err := closeTarget(f)
					if string(m.Data) != "first" {
						err = fmt.Errorf("handled %q after the close", m.Data)
					}
					closed <- err
				})
				startActiveMessage(f.ab, 1, nil, []byte("first"))
				startActiveMessage(f.ab, 1, nil, []byte("second"))
				f.withPeersPolling(f.b, func() {
					f.requireErrorIs(f.b.WaitUntil(f.ctx, func() bool { return len(closed) > 0 }), nil, ErrClosed)
					f.requireNoError(<-closed)
				})
				f.waitUntil("the peer to detect the failure", func() bool { return f.ab.Err() != nil })
				f.requireErrorIs(f.ab.Err(), ErrPeerClosed)
				f.requireEqual("further messages handled", len(closed), 0)
			})
		})
	}
}

func TestPanicInAHandlerLeavesTheWorkerUsable(t *testing.T) {
	calls := map[string]func(f *fixture, buffer []byte){
		"Progress":  func(f *fixture, _ []byte) { f.waitUntil("a panic", func() bool { return false }) },
		"WaitUntil": func(f *fixture, _ []byte) { _ = f.b.WaitUntil(f.ctx, func() bool { return false }) },
		"Recv":      func(f *fixture, buffer []byte) { _, _ = f.ba.Recv(f.ctx, AnyTag, buffer) },
		"WaitAny":   func(f *fixture, _ []byte) { _, _ = WaitAny(f.ctx, &startRecv(f.b, Match{Tag: 99}, 0).Request) },
		"Close": func(f *fixture, _ []byte) {
			ep, _ := f.dialPair(f.b, f.a)
			_ = ep.Close()
		},
	}
	for name, call := range calls {
		for _, locking := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/locking=%v", name, locking), func(t *testing.T) {
				f := newFixture(t, setup{transport: overShm, singleOwner: true})
				if locking {
					testEnableLocking(f.b)
				}
				f.b.SetHandler(1, func(*Message) { panic("in the handler") })
				next := f.keepMessages(f.b, 2)
				sends := []*Request{startActiveMessage(f.ab, 1, nil, getPayload(1, rendezvousSize)), startActiveMessage(f.ab, 2, []byte("next"), nil)}
				buffer := make([]byte, 100)
				f.requireEqual("panic", capturePanic(func() { call(f, buffer) }), "in the handler")
				f.requireEqual("header", string(next().Header), "next")
				f.requireSuccess(sends...)
				f.requireDelivery(f.ab, f.ba)
				f.requireBytes(buffer, make([]byte, 100))
			})
		}
	}
}

func TestCloseCanBeRepeatedAfterAPanic(t *testing.T) {
	f := newFixture(t, setup{transport: overShm, singleOwner: true})
	testEnableLocking(f.b)
	f.b.StartRecv(&Request{OnComplete: func(*Request) { panic("in the callback") }}, AnyTag, Buffer{})
	f.requireEqual("panic", capturePanic(func() { _ = f.b.Close() }), "in the callback")
	f.requireNoError(f.b.Close())
	f.requireEqual("open workers", len(f.context.Workers()), 1)
	_, err := f.b.Descriptor()
	f.requireErrorIs(err, ErrClosed)
}

func TestDeadlinesExpireUnderAMessageFlood(t *testing.T) {
	runParallel(t, combineSetups([]transportConfig{overSelf}, byCost), func(f *fixture) {
		var stop atomic.Bool
		defer stop.Store(true)
		f.b.SetHandler(1, func(m *Message) {
			if !stop.Load() && f.ctx.Err() == nil {
				startActiveMessage(m.Endpoint, 1, nil, nil)
			}
		})
		startActiveMessage(f.ab, 1, nil, nil)
		shortCtx, cancel := context.WithTimeout(f.ctx, 5*time.Millisecond)
		defer cancel()
		f.requireErrorIs(f.b.WaitUntil(shortCtx, func() bool { return false }), context.DeadlineExceeded)
		_, err := startRecv(f.b, AnyTag, 0).Wait(shortCtx)
		f.requireErrorIs(err, context.DeadlineExceeded)
		f.requireNoError(f.ctx.Err())
	})
}

func TestWaiterReturnsWhileHandlersStayQueued(t *testing.T) {
	f := newFixture(t, setup{transport: overSelf, singleOwner: true})
	testEnableLocking(f.b)
	receive := startRecv(f.b, AnyTag, 0)
	ctx, stop := context.WithCancel(f.ctx)
	polled := make(chan error, 1)
	var first atomic.Bool
	f.b.SetHandler(1, func(*Message) {
		if !first.Swap(true) { // on the waiter's goroutine; another now polls, and keeps handlers queued
			go func() { polled <- f.b.WaitUntil(ctx, func() bool { return false }) }()
			time.Sleep(5 * time.Millisecond)
		} else if !receive.Done() {
			startSend(f.ab, 1, nil)
		}
		if ctx.Err() == nil {
			startActiveMessage(f.ab, 1, nil, nil)
			time.Sleep(time.Millisecond)
		}
	})
	startActiveMessage(f.ab, 1, nil, nil)
	_, err := receive.Wait(f.ctx)
	stop()
	f.requireNoError(err)
	f.requireNoError(f.ctx.Err())
	f.requireErrorIs(<-polled, ErrCanceled)
}
