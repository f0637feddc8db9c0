package ucp

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"go.uber.org/zap"

	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/sched"
)

// UnsentError reports what a close could not deliver.
type UnsentError struct {
	// Sends is the number of sends that were still in progress, and failed.
	Sends int
	// Unconfirmed says that sends which had completed were still on their way
	// at the deadline, to a peer that had stopped reading.
	Unconfirmed bool
}

// Error says how much was not delivered.
func (e *UnsentError) Error() string {
	text := fmt.Sprintf("%d unfinished sends failed", e.Sends)
	if e.Unconfirmed {
		text += ", and the peer had not received all of the completed ones"
	}
	return text
}

// Unwrap returns [ErrClosed].
func (*UnsentError) Unwrap() error { return ErrClosed }

// Close is [Endpoint.Shutdown] with the deadline of the setting CLOSE_TIMEOUT.
func (ep *Endpoint) Close() error {
	ctx, stop := context.WithTimeout(context.Background(), ep.worker.context.settings.CloseTimeout)
	defer stop()
	return ep.Shutdown(ctx)
}

// Shutdown closes the endpoint gracefully. Transfers in progress finish, and
// the peer can receive every completed send even if this process then exits. Its
// own receives fail, and its messages that nobody has received are dropped. If
// ctx ends first the remaining sends fail, and an [UnsentError] says how many.
// Repeating it does nothing.
//
// An endpoint that has failed frees its resources by itself, all but those messages.
func (ep *Endpoint) Shutdown(ctx context.Context) error {
	w := ep.worker
	w.sched.Lock()
	if ep.conn.IsClosedLocally() {
		w.sched.Unlock()
		return nil
	}
	ep.beginClose()
	err := w.waitClosed(ctx, []*Endpoint{ep})
	ep.rma.CloseKeys()
	w.sched.Dispatch()
	w.sched.Unlock()
	return wrapError("close", ep, err)
}

// beginClose starts a graceful close, which polling then completes.
func (ep *Endpoint) beginClose() {
	ep.conn.EnsureStarted()
	if ep.conn.IsClosedLocally() {
		return
	}
	ep.conn.BeginClose()
	ep.tag.BeginClose()
	ep.stream.core.BeginClose()
	ep.worker.am.RetryUnhandled() // which drops this endpoint's
	if ep.conn.State() == lane.TornDown {
		ep.rma.ClearDirty()
	}
}

// advanceClose returns false if the message lane is full.
func (ep *Endpoint) advanceClose() bool {
	if ep.conn.ActiveSends() == 0 && ep.rma.ClearDirty() {
		ep.conn.FlushRMALanes()
	}
	return ep.conn.AdvanceClose()
}

// waitClosed waits for endpoints that have begun to close, and forces the rest when ctx ends.
func (w *Worker) waitClosed(ctx context.Context, endpoints []*Endpoint) error {
	remaining := endpoints
	w.sched.Wait(ctx, &sched.Condition{Check: func() bool {
		for len(remaining) > 0 && remaining[0].conn.State() == lane.TornDown {
			remaining = remaining[1:]
		}
		return len(remaining) == 0
	}})
	for _, ep := range remaining {
		ep.conn.ForceClose()
	}
	w.lanes.TearDownEnded()
	var total UnsentError
	for _, ep := range endpoints {
		failedSends, unconfirmed := ep.conn.GetUndelivered()
		total.Sends += failedSends
		total.Unconfirmed = total.Unconfirmed || unconfirmed
	}
	if total == (UnsentError{}) {
		return nil
	}
	return &total
}

// Close is [Worker.Shutdown] with the deadline of the setting CLOSE_TIMEOUT.
func (w *Worker) Close() error { return w.closeWithTimeout(sched.IsInCallback()) }

func (w *Worker) closeWithTimeout(inCallback bool) error {
	ctx, stop := context.WithTimeout(context.Background(), w.context.settings.CloseTimeout)
	defer stop()
	return w.shutdown(ctx, inCallback)
}

// Shutdown closes the worker's listeners, and its endpoints as [Endpoint.Shutdown]
// does. Waiting receives fail with [ErrClosed]. What was left unfinished is
// logged. A repeated call only waits for the first.
//
// Unless a handler or callback calls it, it then waits for those that another
// goroutine is running, until ctx ends and for CLOSE_TIMEOUT at most.
func (w *Worker) Shutdown(ctx context.Context) error { return w.shutdown(ctx, sched.IsInCallback()) }

func (w *Worker) shutdown(ctx context.Context, inCallback bool) error {
	w.node.Close()
	w.sched.Lock()
	err := w.closeEndpoints(ctx)
	if w.sched.IsClosed() && !inCallback {
		w.waitCallbacks(ctx)
	}
	w.sched.Unlock()
	return wrapError("close", nil, err)
}

// waitCallbacks waits for the callbacks of a closed worker that another goroutine is running, until ctx ends and for CLOSE_TIMEOUT at most.
func (w *Worker) waitCallbacks(ctx context.Context) {
	s := &w.sched
	if !s.IsShared() || !s.IsDispatching() {
		return
	}
	bounded, stop := context.WithTimeout(ctx, w.context.settings.CloseTimeout)
	defer stop()
	if !s.Wait(bounded, &sched.Condition{Check: func() bool { return !s.IsDispatching() && !s.HasCallbacks() }}) {
		w.stats.Log.Info("closed a worker while a handler or callback was still running")
	}
}

func (w *Worker) closeEndpoints(ctx context.Context) error {
	if w.sched.IsClosed() || !w.inShutdown.CompareAndSwap(false, true) {
		// The first call may be running the very callback that made this one.
		if w.sched.Wait(ctx, &sched.Condition{Check: func() bool { return w.sched.IsClosed() || len(w.endpoints) == 0 }}) {
			w.free()
		}
		return nil
	}
	defer w.inShutdown.Store(false) // if a handler panics, the next call carries on
	w.closing = true
	w.sched.RunTasks()
	for attempt := range w.connecting.All() {
		attempt.Cancel(request.ErrWorkerClosed)
	}
	receiveCount, messageCount := w.tag.BeginClose()
	messageCount += w.am.UnhandledCount()
	endpoints := slices.SortedFunc(maps.Keys(w.endpoints), func(a, b *Endpoint) int { return cmp.Compare(a.conn.ID, b.conn.ID) })
	for _, ep := range endpoints {
		ep.beginClose()
	}
	err := w.waitClosed(ctx, endpoints)
	w.logOpenResources(len(endpoints), receiveCount, w.rma.CloseKeys(), messageCount, err)
	w.free()
	return err
}

// free ends a worker that has no endpoints left, unless another call has.
func (w *Worker) free() {
	if w.sched.IsClosed() {
		return
	}
	w.rma.CloseKeys()
	w.requests.Refs.Close()
	w.transfers.Close()
	w.sched.Close()
	w.closeTransports()
	w.context.removeWorker(w)
	w.sched.Notify()
	w.sched.Dispatch()
}

// logOpenResources warns only if a message may have been lost: open endpoints
// and receives that wait for a next message are how servers end.
func (w *Worker) logOpenResources(endpointCount, receiveCount, keyCount, messageCount int, unsent error) {
	level := zap.InfoLevel
	if messageCount > 0 || unsent != nil {
		level = zap.WarnLevel
	}
	if level == zap.WarnLevel || endpointCount+receiveCount+keyCount > 0 {
		w.stats.Log.Log(level, "closed a worker with resources left open", zap.Int("endpoints", endpointCount), zap.Int("keys", keyCount),
			zap.Int("waiting_receives", receiveCount), zap.Int("unreceived_messages", messageCount), zap.NamedError("sends", unsent))
	}
}
