package ucp

import (
	"errors"
	"sync"
	"testing"
	"time"
)

// closeOnFailure starts a receive whose callback calls closer, as programs do on any error.
func closeOnFailure(w *Worker, closer func() error) <-chan error {
	result := make(chan error, 1)
	w.StartRecv(&Request{OnComplete: func(*Request) { result <- closer() }}, AnyTag, Buffer{})
	return result
}

func TestCallbackClosesTheWorkerThatIsClosing(t *testing.T) {
	runParallel(t, combineSetups(peerTransports, byCost), func(f *fixture) {
		shutdown := func() error { return f.a.Shutdown(f.ctx) }
		again := closeOnFailure(f.a, shutdown)
		closed := make(chan struct{})
		go func() {
			defer close(closed)
			if err := shutdown(); err != nil {
				f.Error(err)
			}
		}()
		f.requireNoError(f.b.WaitUntil(f.ctx, func() bool { return len(f.disconnects) > 0 }))
		<-closed
		f.requireNoError(<-again)
		f.requireNoError(f.ctx.Err())
	})
}

func TestCallbackClosesTheContextThatIsClosing(t *testing.T) {
	shortCloseTimeout := func(c *Config) { c.CloseTimeout = 50 * time.Millisecond }
	runParallel(t, withConfig(combineSetups([]transportConfig{overShm}, byCost), shortCloseTimeout), func(f *fixture) {
		again := closeOnFailure(f.a, f.context.Close)
		first := make(chan error, 1)
		go func() { first <- f.context.Close() }()
		for _, result := range []<-chan error{first, again} {
			select {
			case err := <-result:
				f.requireNoError(err)
			case <-f.ctx.Done():
				f.Fatal("Close did not return")
			}
		}
	})
}

func TestBothEndsCloseWithWritesPastTheirCredit(t *testing.T) {
	runParallel(t, combineSetups(peerTransports, byCost), func(f *fixture) {
		data := getPayload(1, 3*fixtureCredit)
		writes := []*Request{startWrite(f.ab, data), startWrite(f.ba, data)}
		f.waitUntil("a full window", func() bool {
			return f.a.Gauges().UnreadBytes == fixtureCredit && f.b.Gauges().UnreadBytes == fixtureCredit
		})
		var closed sync.WaitGroup
		for _, ep := range []*Endpoint{f.ab, f.ba} {
			closed.Go(func() {
				if err := ep.Shutdown(f.ctx); err != nil && !errors.Is(err, ErrClosed) {
					f.Error(err)
				}
			})
		}
		closed.Wait()
		f.requireNoError(f.ctx.Err())
		f.requireEqual("done", writes[0].Done() && writes[1].Done(), true)
	})
}
