// Package pool has free lists and intrusive queues for a single owner. Unlike sync.Pool, a free list
// uses no atomic operation, survives garbage collections, and shrinks only in Trim.
package pool

import (
	"math/bits"
	"slices"
)

// A List is a free list. The zero value is empty.
type List[T any] struct {
	free   []T
	unused int // the minimum length of free since the last Trim
}

// Get returns an object that was Put, if there is one.
func (l *List[T]) Get() (object T, ok bool) {
	last := len(l.free) - 1
	if last < 0 {
		return object, false
	}
	object, l.free[last] = l.free[last], object
	l.free, l.unused = l.free[:last], min(l.unused, last)
	return object, true
}

// Put keeps object for a later Get.
func (l *List[T]) Put(object T) { l.free = append(l.free, object) }

// Trim drops the objects that have been unused since the previous Trim.
func (l *List[T]) Trim() {
	if l.unused > 0 {
		l.free = slices.Clone(l.free[l.unused:])
		if len(l.free) == 0 {
			l.free = nil
		}
	}
	l.unused = len(l.free)
}

// New returns a recycled object as it was Put, or else a zero one.
func New[T any](l *List[*T]) *T {
	if object, ok := l.Get(); ok {
		return object
	}
	return new(T)
}

// Bytes recycles buffers in sizes that are powers of two. The zero value is empty.
type Bytes struct{ classes [bits.UintSize]List[[]byte] }

const minSizeClass = 4

func sizeClass(size int) int { return max(bits.Len(uint(size-1)), minSizeClass) }

// Get returns size bytes of arbitrary content; nil for none.
func (b *Bytes) Get(size int) []byte {
	if size == 0 {
		return nil
	}
	if buffer, ok := b.classes[sizeClass(size)].Get(); ok {
		return buffer[:size]
	}
	return make([]byte, size, 1<<sizeClass(size))
}

// Put recycles a buffer from Get.
func (b *Bytes) Put(buffer []byte) {
	if cap(buffer) > 0 {
		b.classes[sizeClass(cap(buffer))].Put(buffer)
	}
}

// Trim drops the buffers that have been unused since the previous Trim.
func (b *Bytes) Trim() {
	for i := range b.classes {
		b.classes[i].Trim()
	}
}
