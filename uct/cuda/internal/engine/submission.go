package engine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

// Everything in this file runs with the queue locked.

// A submission is consecutive copies that were given to one stream together, and share an event.
type submission struct {
	count       int
	stream      *copyStream  // nil if the driver was given nothing
	event       driver.Event // zero if it could not be recorded
	revalidated bool         // the copies have ended, and the event follows the zeroing of those that were invalid
}

// A submission ends once it is this long, so that its user can go on with it while the next is copied.
const maxHostSubmissionBytes, maxDeviceSubmissionBytes = 256 << 10, 16 << 20

// canBatch reports whether a batch can take the copy. The driver stages pageable memory by itself,
// and a batch needs the address that the device has for registered memory.
func (q *Queue) canBatch(c *Copy) bool {
	dst, src := c.Dst.Type(), c.Src.Type()
	if c.size == 0 || dst == memory.Host || src == memory.Host {
		return false
	}
	return dst != memory.Pinned && src != memory.Pinned || q.system.checkDevice(c.Device) == nil && q.system.gpus[c.Device].hostPointers
}

// countSubmission returns how many of the first copies form the next submission.
func (q *Queue) countSubmission(copies []Copy) (count int) {
	key := copies[0].streamKey()
	capacity := maxDeviceSubmissionBytes
	if key.toHost || key.fromHost {
		capacity = maxHostSubmissionBytes
	}
	for count < len(copies) && capacity > 0 && copies[count].streamKey() == key && q.canBatch(&copies[count]) {
		capacity -= copies[count].size
		count++
	}
	return max(count, 1)
}

func (q *Queue) submit() {
	for q.submittedCount < len(q.copies) {
		copies := q.copies[q.submittedCount:]
		copies = copies[:q.countSubmission(copies)]
		s := submission{count: len(copies)}
		if copies[0].size > 0 {
			failAll(copies, q.startSubmission(&s, copies))
		}
		q.submissions = append(q.submissions, s)
		q.submittedCount += len(copies)
	}
}

func failAll(copies []Copy, err error) {
	for i := 0; err != nil && i < len(copies); i++ {
		copies[i].err = err
	}
}

// startSubmission returns an error only if it has started no copy.
func (q *Queue) startSubmission(s *submission, copies []Copy) error {
	stream, err := q.getStream(copies[0].streamKey())
	if err != nil {
		return err
	}
	scope, err := stream.context.Enter()
	if err != nil {
		return err
	}
	defer scope.Leave()
	for i := range copies {
		c := &copies[i]
		if c.Key != nil {
			c.err = c.Key.Err()
		}
		c.started = c.err == nil
	}
	if q.copyInBatches(stream.Stream, copies) != nil {
		// One bad address must not fail the other copies, for which running twice is harmless.
		copyOneByOne(stream.Stream, copies)
	}
	s.stream = stream
	s.event = stream.recordEvent()
	return nil
}

func (q *Queue) copyInBatches(stream driver.Stream, copies []Copy) error {
	for i := range copies {
		if !copies[i].started {
			continue
		}
		for d := range copies[i].ranges {
			for !q.batch.Add(d.Dst, d.Src, d.Size) {
				if err := q.batch.Submit(stream); err != nil {
					return err
				}
			}
		}
	}
	return q.batch.Submit(stream)
}

func copyOneByOne(stream driver.Stream, copies []Copy) {
	for i := range copies {
		c := &copies[i]
		for d := range c.ranges {
			if c.err != nil {
				break
			}
			c.err = annotateCopyError(stream.Copy(d.Dst, d.Src, d.Size))
		}
	}
}

func annotateCopyError(err error) error {
	if errors.Is(err, driver.InvalidValue) {
		return fmt.Errorf("%w: the memory was freed, or is shorter than the buffer: %w", status.ErrBadAddress, err)
	}
	return err
}

// collect finishes the submissions that have ended, oldest first, and reports whether there was one.
func (q *Queue) collect() bool {
	count := 0
	for count < len(q.submissions) {
		s := &q.submissions[count]
		if s.stream != nil && !s.tryFinish(q.copies[q.finishedCount:][:s.count]) {
			break
		}
		q.finishedCount += s.count
		count++
	}
	q.submissions = slices.Delete(q.submissions, 0, count)
	return count > 0
}

// tryFinish reports whether the copies have ended and have their results.
func (s *submission) tryFinish(copies []Copy) bool {
	ended, err := s.stream.hasEnded(s.event)
	if !ended {
		return false
	}
	failAll(copies, err)
	if s.event != 0 {
		s.stream.freeEvents = append(s.stream.freeEvents, s.event)
		s.event = 0
	}
	if s.revalidated {
		return true
	}
	s.revalidated = true
	zeroing := false
	for i := range copies {
		zeroing = copies[i].revalidate(s.stream) || zeroing
	}
	if zeroing {
		_ = s.stream.context.Do(func() error { // without an event, the stream is queried
			s.event = s.stream.recordEvent()
			return nil
		})
	}
	return !zeroing
}

// revalidate undoes a copy whose source may have been reused while it was read.
// It reports whether it may have queued work for that in the stream.
func (c *Copy) revalidate(stream *copyStream) (zeroing bool) {
	if !c.started || !c.Revalidate {
		return false
	}
	err := c.Key.Err()
	switch {
	case err == nil:
		return false
	case stream.key.toHost:
		c.err = errors.Join(err, memory.Clear(c.Dst.Bytes()))
		return false
	}
	c.err = errors.Join(err, stream.context.Do(func() error {
		for d := range c.ranges {
			if err := stream.Fill(d.Dst, 0, d.Size); err != nil {
				return err
			}
		}
		return nil
	}))
	return true
}
