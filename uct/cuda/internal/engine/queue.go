package engine

import (
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

// A Queue gathers the copies of one poll, gives them to the driver together at
// the next, and completes them in order. It belongs to the owner of its loop,
// which it joins only when it is first used.
type Queue struct {
	system  *System
	group   *Group
	loop    *uct.Loop
	entry   *poll.Entry
	eventFD *poll.EventFD // wakes a parked loop
	closed  bool

	waits          []streamWait
	freeWaitEvents []*blockingEvent
	calls          []*backgroundCall
	completing     []Copy          // the buffer of completeFinished
	freeSegments   [][]uct.Segment // from vectors that have completed

	// mu lets any goroutine synchronize the queue. Only the owner changes the length of copies.
	// It is never held while a call waits for the device, except in a copy with pageable memory.
	mu             sync.Mutex
	copies         []Copy       // oldest first
	submittedCount int          // of copies
	finishedCount  int          // of those, how many have ended and have their result
	completedTotal uint64       // how many have ever left copies
	submissions    []submission // cover copies[finishedCount:submittedCount]
	streams        []*copyStream
	batch          driver.Batch
	inspected      [2]driver.Allocation // of a destination and of a source that are not yet submitted
}

// NewQueue returns an empty queue.
func (s *System) NewQueue(group *Group, loop *uct.Loop) *Queue {
	return &Queue{system: s, group: group, loop: loop}
}

func (q *Queue) activate() (err error) {
	switch {
	case q.closed:
		return status.ErrClosed
	case q.entry != nil:
		q.entry.Activate()
		return nil
	}
	if q.eventFD, err = poll.NewEventFD(); err != nil {
		return err
	}
	if q.entry, err = q.loop.Add((*source)(q), poll.Options{FD: q.eventFD.FD()}); err != nil {
		q.eventFD.Close()
		return err
	}
	q.group.add(q)
	return nil
}

// Start returns [uct.ErrPending], or a failure after which c.Reference is still the caller's.
func (q *Queue) Start(c Copy) error {
	c.size = c.Dst.Len()
	return q.enqueue(&c)
}

// StartVector is [Queue.Start] for the segments of c, which are copied in no order from their RemoteOffset
// in c.Src to their LocalOffset in c.Dst. Both are device memory. It checks the segments, and does not keep them.
func (q *Queue) StartVector(c Copy, segments []uct.Segment) (err error) {
	if c.size, err = checkSegments(segments, c.Dst.Len(), c.Src.Len()); err != nil {
		return err
	}
	if last := len(q.freeSegments) - 1; last >= 0 {
		c.segments = q.freeSegments[last]
		q.freeSegments = q.freeSegments[:last]
	}
	c.segments = append(c.segments, segments...)
	return q.enqueue(&c)
}

func (q *Queue) enqueue(c *Copy) error {
	if err := c.checkSelfOverlap(); err != nil {
		return err
	}
	if err := q.activate(); err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.submittedCount == len(q.copies) {
		clear(q.inspected[:])
	}
	for i, side := range [...]memory.Span{c.Dst, c.Src} {
		if !side.Type().OnHost() && side.Address() != c.ValidatedAddress {
			if err := checkAllocated(side, &q.inspected[i]); err != nil {
				return err
			}
		}
	}
	q.copies = append(q.copies, *c)
	return uct.ErrPending
}

// checkAllocated refuses memory that has been freed. The driver would take its address for the host's, and fault.
// Consecutive copies within the cached allocation take one call.
func checkAllocated(span memory.Span, cached *driver.Allocation) (err error) {
	if Contains(cached, span) {
		return nil
	}
	if *cached, err = driver.Inspect(driver.Pointer(span.Address())); err != nil {
		return err
	}
	if !Contains(cached, span) {
		return ErrNotAllocated(span)
	}
	return nil
}

// Flush completes after every earlier copy.
func (q *Queue) Flush(done uct.Completion) error {
	if len(q.copies) == 0 {
		return nil
	}
	return q.Start(Copy{Done: done})
}

// A synchronize polls without a pause for this long, and then sleeps between polls.
const synchronizeSpinDuration, synchronizeSleep = 200 * time.Microsecond, 50 * time.Microsecond

// synchronize returns when the copies that are queued now have ended. It polls instead of
// waiting in the driver, so the owner can go on meanwhile, and a refused call is repeated.
func (q *Queue) synchronize() {
	q.mu.Lock()
	defer q.mu.Unlock()
	target := q.completedTotal + uint64(len(q.copies))
	q.submit()
	for start := sys.Now(); q.completedTotal+uint64(q.finishedCount) < target; {
		if q.collect() {
			q.eventFD.Signal()
			continue
		}
		q.mu.Unlock()
		if sys.Now()-start < synchronizeSpinDuration {
			runtime.Gosched()
		} else {
			time.Sleep(synchronizeSleep)
		}
		q.mu.Lock()
	}
}

// Drain blocks until every copy has ended, and completes them.
func (q *Queue) Drain() {
	q.synchronize()
	q.completeFinished()
}

// completeFinished calls the completions without the lock, since they may start copies.
func (q *Queue) completeFinished() int {
	q.mu.Lock()
	finished := append(q.completing[:0], q.copies[:q.finishedCount]...)
	q.completing = nil
	q.copies = slices.Delete(q.copies, 0, len(finished))
	q.submittedCount -= len(finished)
	q.completedTotal += uint64(len(finished))
	q.finishedCount = 0
	q.mu.Unlock()
	for i := range finished {
		c := &finished[i]
		if c.segments != nil {
			q.freeSegments = append(q.freeSegments, c.segments[:0])
		}
		if c.Reference != nil {
			c.Reference.Release()
		}
		if c.Done != nil {
			c.Done.Complete(c.err)
		}
	}
	clear(finished)
	q.completing = finished
	return len(finished)
}

// Close ends what has not started with [status.ErrClosed], and returns when the other copies have ended.
func (q *Queue) Close() {
	wasActive := !q.closed && q.entry != nil
	q.closed = true
	if !wasActive {
		return
	}
	q.mu.Lock()
	unsubmitted := q.copies[q.submittedCount:]
	failAll(unsubmitted, status.ErrClosed)
	q.submissions = append(q.submissions, submission{count: len(unsubmitted)})
	q.submittedCount = len(q.copies)
	q.mu.Unlock()
	q.Drain()
	q.group.remove(q)
	q.closeWaits()
	calls := q.calls
	q.calls = nil
	for _, c := range calls {
		if c.done != nil {
			c.done.Complete(status.ErrClosed)
		}
	}
	for _, stream := range q.streams {
		stream.destroy()
	}
	q.entry.Remove()
	q.eventFD.Close()
}

// A source is a queue as its loop sees it.
type source Queue

func (s *source) Poll() (work int) {
	q := (*Queue)(s)
	if len(q.copies) > 0 {
		work = q.pollCopies()
	}
	if len(q.waits) > 0 {
		work += q.pollWaits()
	}
	if len(q.calls) > 0 {
		work += q.pollCalls()
	}
	return work
}

func (q *Queue) pollCopies() (work int) {
	q.mu.Lock()
	work = len(q.copies) - q.submittedCount
	q.submit()
	q.collect()
	finished := q.finishedCount > 0
	q.mu.Unlock()
	if finished {
		work += q.completeFinished()
	}
	return work
}

func (s *source) Arm() bool {
	q := (*Queue)(s)
	if slices.ContainsFunc(q.calls, (*backgroundCall).hasReturned) || !q.armCopies() {
		return false
	}
	q.armWaits()
	return true
}

func (q *Queue) armCopies() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.finishedCount > 0 || q.submittedCount < len(q.copies):
		return false
	case len(q.submissions) == 0:
		return true
	}
	oldest := q.submissions[0]
	return oldest.event != 0 && oldest.stream.watch(oldest.event, q.eventFD) == nil
}

func (s *source) Notify() { s.eventFD.Clear() }

func (s *source) Trim() {
	if len(s.copies) == 0 {
		s.freeSegments = nil
	}
}
