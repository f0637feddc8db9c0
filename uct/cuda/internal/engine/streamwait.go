package engine

import (
	"fmt"
	"slices"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

// A streamWait waits for an application's stream. It is polled from the host, so that a long kernel
// blocks none of the queue's own streams. Its event is a blocking one from the start: one that was
// recorded only to park would also follow the work that the application has queued since.
type streamWait struct {
	event  *blockingEvent
	stream driver.Stream
	done   uct.Completion
}

// After implements [uct.Copier.After].
func (q *Queue) After(stream uct.Stream, device int, done uct.Completion) error {
	context, err := q.system.Context(device)
	if err != nil {
		return err
	}
	if err := q.activate(); err != nil {
		return err
	}
	w := streamWait{stream: driver.Stream(stream), done: done}
	err = context.Do(func() (err error) {
		w.event, err = q.recordWaitEvent(context, w.stream)
		return err
	})
	if err != nil {
		return fmt.Errorf("waiting for stream %#x, which must belong to the primary context of GPU %d: %w", uintptr(stream), device, err)
	}
	q.waits = append(q.waits, w)
	return uct.ErrPending
}

var errCapturing = fmt.Errorf("%w: the stream is part of a CUDA graph capture, so its work does not run", status.ErrInvalid)

func checkNotCapturing(stream driver.Stream) error {
	capturing, err := stream.IsCapturing()
	if capturing {
		return errCapturing
	}
	return err
}

// recordWaitEvent runs with the context current.
func (q *Queue) recordWaitEvent(context driver.Context, stream driver.Stream) (*blockingEvent, error) {
	if err := checkNotCapturing(stream); err != nil {
		return nil, err
	}
	i := slices.IndexFunc(q.freeWaitEvents, func(e *blockingEvent) bool { return e.context == context && !e.watched.Load() })
	if i < 0 {
		e, err := q.system.newBlockingEvent(context)
		if err != nil {
			return nil, err
		}
		i = len(q.freeWaitEvents)
		q.freeWaitEvents = append(q.freeWaitEvents, e)
	}
	e := q.freeWaitEvents[i]
	if err := stream.Record(e.Event); err != nil {
		return nil, err
	}
	q.freeWaitEvents = slices.Delete(q.freeWaitEvents, i, i+1)
	return e, nil
}

// perThreadStream is CU_STREAM_PER_THREAD, one handle for many streams.
const perThreadStream = 2

// isFirstOfStream reports whether no older wait is for the same stream as q.waits[i].
func (q *Queue) isFirstOfStream(i int) bool {
	w := q.waits[i]
	return w.stream == perThreadStream || !slices.ContainsFunc(q.waits[:i], func(older streamWait) bool {
		return older.stream == w.stream && older.event.context == w.event.context
	})
}

// pollWaits fails a wait on any error, since none of the operation's copies has started.
func (q *Queue) pollWaits() (completed int) {
	for i := 0; i < len(q.waits); i++ {
		if !q.isFirstOfStream(i) {
			continue
		}
		w := q.waits[i]
		done, err := w.event.Done()
		if !done && err == nil {
			continue
		}
		q.waits = slices.Delete(q.waits, i, i+1)
		q.freeWaitEvents = append(q.freeWaitEvents, w.event)
		w.done.Complete(err)
		i--
		completed++
	}
	return completed
}

func (q *Queue) armWaits() {
	for i, w := range q.waits {
		if q.isFirstOfStream(i) {
			w.event.watch(q.eventFD)
		}
	}
}

func (q *Queue) closeWaits() {
	waits := q.waits
	q.waits = nil
	for _, w := range waits {
		w.event.unref()
		w.done.Complete(status.ErrClosed)
	}
	for _, e := range q.freeWaitEvents {
		e.unref()
	}
	q.freeWaitEvents = nil
}
