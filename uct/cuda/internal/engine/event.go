package engine

import (
	"sync/atomic"
	"time"

	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

// A blockingEvent can wake a parked loop. Its queue reuses it, and its watcher may outlive that queue.
type blockingEvent struct {
	driver.Event
	system  *System
	context driver.Context
	refs    atomic.Int32
	watched atomic.Bool
}

// newBlockingEvent runs with the context current.
func (s *System) newBlockingEvent(context driver.Context) (*blockingEvent, error) {
	handle, err := driver.NewBlockingEvent()
	if err != nil {
		return nil, err
	}
	e := &blockingEvent{Event: handle, system: s, context: context}
	e.refs.Store(1)
	s.Ref()
	return e, nil
}

// refusedWaitDelay keeps a loop from spinning while the driver refuses to wait.
const refusedWaitDelay = time.Millisecond

// watch signals eventFD once the event has completed. A watcher that is left from an
// earlier use serves as well, if it signals no later: the loop then arms again.
func (e *blockingEvent) watch(eventFD *poll.EventFD) {
	if e.watched.Swap(true) {
		return
	}
	e.refs.Add(1)
	go func() {
		// The poll that follows reports a fatal error.
		if err := e.Synchronize(); err != nil && !driver.IsFatal(err) {
			time.Sleep(refusedWaitDelay)
		}
		e.watched.Store(false)
		e.unref()
		eventFD.Signal()
	}()
}

func (e *blockingEvent) unref() {
	if e.refs.Add(-1) == 0 {
		_ = e.context.Do(e.Destroy) // it goes with its context otherwise
		_ = e.system.Close()        // there is no caller to tell
	}
}
