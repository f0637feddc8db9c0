package direct

import "sync"

// A Table recycles regions. Each keeps its index and its address permanently, so
// a stale key finds a region and never unrelated memory. It is safe for
// concurrent use, and the zero value is ready.
type Table[T any] struct {
	mu   sync.Mutex
	all  []*T
	free []int
}

// Take returns an unused item and its index. The table keeps the item alive.
func (t *Table[T]) Take() (item *T, index int) {
	t.mu.Lock()
	if last := len(t.free) - 1; last >= 0 {
		index, t.free = t.free[last], t.free[:last]
	} else {
		index, t.all = len(t.all), append(t.all, new(T))
	}
	item = t.all[index]
	t.mu.Unlock()
	return item, index
}

// Release makes the item at index unused.
func (t *Table[T]) Release(index int) {
	t.mu.Lock()
	t.free = append(t.free, index)
	t.mu.Unlock()
}

// At returns the item at index, used or not, or nil if there is none.
func (t *Table[T]) At(index uint64) (item *T) {
	t.mu.Lock()
	if index < uint64(len(t.all)) {
		item = t.all[index]
	}
	t.mu.Unlock()
	return item
}

// maxFreeItems is more than the transfers that one endpoint keeps in flight.
const maxFreeItems = 256

// FreeList is a bounded free list with one owner. The zero value is ready.
type FreeList[T any] struct{ items []*T }

// Take returns a released item as it was, or a new one.
func (s *FreeList[T]) Take() *T {
	last := len(s.items) - 1
	if last < 0 {
		return new(T)
	}
	item := s.items[last]
	s.items = s.items[:last]
	return item
}

// Release keeps item for a later Take.
func (s *FreeList[T]) Release(item *T) {
	if len(s.items) < maxFreeItems {
		s.items = append(s.items, item)
	}
}
