package engine

import (
	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

// A streamKey is a device and a direction. Each has a stream of its own, since a
// GPU copies in and out at the same time.
type streamKey struct {
	device           int
	toHost, fromHost bool
}

func (c *Copy) streamKey() streamKey {
	return streamKey{c.Device, c.Dst.Type().OnHost(), c.Src.Type().OnHost()}
}

// A copyStream is one of a queue's streams. The queue's mutex guards it.
type copyStream struct {
	driver.Stream
	key        streamKey
	system     *System
	context    driver.Context
	freeEvents []driver.Event

	// These are created when the loop first parks.
	wakeStream driver.Stream
	wakeEvent  *blockingEvent
}

func (q *Queue) getStream(key streamKey) (*copyStream, error) {
	for _, s := range q.streams {
		if s.key == key {
			return s, nil
		}
	}
	context, err := q.system.Context(key.device)
	if err != nil {
		return nil, err
	}
	s := &copyStream{key: key, system: q.system, context: context}
	err = context.Do(func() (err error) {
		s.Stream, err = driver.NewStream()
		return err
	})
	if err != nil {
		return nil, err
	}
	q.streams = append(q.streams, s)
	return s, nil
}

// recordEvent marks the end of the work so far. It returns zero if the driver refuses. The context is current.
func (s *copyStream) recordEvent() driver.Event {
	if len(s.freeEvents) == 0 {
		event, err := driver.NewEvent()
		if err != nil {
			return 0
		}
		s.freeEvents = append(s.freeEvents, event)
	}
	last := len(s.freeEvents) - 1
	event := s.freeEvents[last]
	if s.Record(event) != nil {
		return 0
	}
	s.freeEvents = s.freeEvents[:last]
	return event
}

// hasEnded reports whether the work before event will touch memory no more, and the error if it failed.
// Without the event's answer it queries the stream, and without either the work counts as running.
func (s *copyStream) hasEnded(event driver.Event) (ended bool, err error) {
	if event != 0 {
		ended, err = event.Done()
	}
	if event == 0 || err != nil {
		err = s.context.Do(func() (err error) {
			ended, err = s.Done()
			return err
		})
	}
	if driver.IsFatal(err) {
		return true, err
	}
	return ended, nil
}

// watch signals eventFD once event, the stream's oldest, has completed. The blocking event follows
// it in a second stream: in this one, it would also wait for all that was submitted later.
func (s *copyStream) watch(event driver.Event, eventFD *poll.EventFD) error {
	if s.wakeEvent != nil && s.wakeEvent.watched.Load() {
		return nil // for this event or an older one
	}
	scope, err := s.context.Enter()
	if err != nil {
		return err
	}
	defer scope.Leave()
	if s.wakeStream == 0 {
		stream, err := driver.NewStream()
		if err != nil {
			return err
		}
		s.wakeStream = stream
	}
	if s.wakeEvent == nil {
		if s.wakeEvent, err = s.system.newBlockingEvent(s.context); err != nil {
			return err
		}
	}
	if err := s.wakeStream.WaitEvent(event); err != nil {
		return err
	}
	if err := s.wakeStream.Record(s.wakeEvent.Event); err != nil {
		return err
	}
	s.wakeEvent.watch(eventFD)
	return nil
}

// destroy drops errors: what is left goes with the context.
func (s *copyStream) destroy() {
	for _, event := range s.freeEvents {
		_ = s.context.Do(event.Destroy)
	}
	_ = s.context.Do(s.Destroy)
	if s.wakeStream != 0 {
		_ = s.context.Do(s.wakeStream.Destroy)
	}
	if s.wakeEvent != nil {
		s.wakeEvent.unref()
	}
}
