package pool

import "iter"

// A Link is an intrusive list node: it puts its Value into one [Queue] at a time, with no allocation.
type Link[T any] struct {
	Value      T
	prev, next *Link[T]
	queue      *Queue[T]
}

// A Queue is a FIFO of links. The zero value is empty. It must not be copied unless it is empty.
type Queue[T any] struct{ first, last *Link[T] }

// Empty reports whether the queue has no links.
func (q *Queue[T]) Empty() bool { return q.first == nil }

// First returns the oldest value of a queue that is not empty.
func (q *Queue[T]) First() T { return q.first.Value }

// Push appends a link that is in no queue.
func (q *Queue[T]) Push(l *Link[T]) {
	l.queue, l.prev = q, q.last
	if q.last == nil {
		q.first = l
	} else {
		q.last.next = l
	}
	q.last = l
}

// All yields the values, oldest first. The one just yielded may be removed.
func (q *Queue[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		for l := q.first; l != nil; {
			next := l.next
			if !yield(l.Value) {
				return
			}
			l = next
		}
	}
}

// Queued reports whether the link is in a queue.
func (l *Link[T]) Queued() bool { return l.queue != nil }

// In reports whether the link is in q.
func (l *Link[T]) In(q *Queue[T]) bool { return l.queue == q }

// Remove takes the link out of its queue, if it is in one.
func (l *Link[T]) Remove() {
	q := l.queue
	if q == nil {
		return
	}
	if l.prev == nil {
		q.first = l.next
	} else {
		l.prev.next = l.next
	}
	if l.next == nil {
		q.last = l.prev
	} else {
		l.next.prev = l.prev
	}
	l.prev, l.next, l.queue = nil, nil, nil
}
