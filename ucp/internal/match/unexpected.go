package match

import (
	"iter"
	"slices"

	"github.com/gocx-project/gocx/ucs/pool"
)

// A Message is an entry of [Unexpected]. Its owner sets the exported fields before Push.
type Message[T any] struct {
	Tag, Source  uint64
	Value        T
	prev, next   *Message[T]
	indexEntries *indexEntry[T] // one for each index that has reached this message
}

type indexEntry[T any] struct {
	node    node[*Message[T]]
	index   *index[T]
	sibling *indexEntry[T]
}

// An index covers the messages up to through, and catches up when it is next used.
type index[T any] struct {
	table[*Message[T]]
	through *Message[T]
	used    bool // since the last Trim
}

// Each index costs memory for every message, so masks beyond this many are matched by scanning.
const maxIndexes = 32

// Unexpected holds messages that wait for a receive. The zero value is empty.
type Unexpected[T any] struct {
	first, last  *Message[T]
	indexes      []*index[T]
	indexEntries pool.List[*indexEntry[T]]
}

// Empty reports whether no message waits.
func (u *Unexpected[T]) Empty() bool { return u.first == nil }

// Push adds m as the youngest message.
func (u *Unexpected[T]) Push(m *Message[T]) {
	m.prev = u.last
	if u.last == nil {
		u.first = m
	} else {
		u.last.next = m
	}
	u.last = m
}

// Find returns the oldest message that p accepts, or nil.
func (u *Unexpected[T]) Find(p *Pattern) *Message[T] {
	for m, seen := u.first, 0; m != nil; m, seen = m.next, seen+1 {
		if p.Matches(m.Tag, m.Source) {
			return m
		}
		if seen != scanLimit {
			continue
		}
		if x := u.indexFor(p.mask()); x != nil {
			if n := x.oldest(p.Tag, p.Source); n != nil {
				return n.owner
			}
			break
		}
	}
	return nil
}

// indexFor returns an index that is up to date, or nil if there are too many.
func (u *Unexpected[T]) indexFor(required mask) *index[T] {
	i := slices.IndexFunc(u.indexes, func(x *index[T]) bool { return x.mask == required })
	if i < 0 {
		i = len(u.indexes)
		if i == maxIndexes {
			return nil
		}
		u.indexes = append(u.indexes, &index[T]{table: table[*Message[T]]{mask: required}})
	}
	x, m := u.indexes[i], u.first
	x.used = true
	if x.through != nil {
		m = x.through.next
	}
	for ; m != nil; m = m.next {
		l := pool.New(&u.indexEntries)
		l.node.owner, l.index, l.sibling, m.indexEntries, x.through = m, x, m.indexEntries, l, m
		x.add(m.Tag, m.Source, &l.node)
	}
	return x
}

// Remove takes out m, which must be waiting.
func (u *Unexpected[T]) Remove(m *Message[T]) {
	for m.indexEntries != nil {
		l := m.indexEntries
		l.index.remove(&l.node)
		if l.index.through == m {
			l.index.through = m.prev
		}
		m.indexEntries, *l = l.sibling, indexEntry[T]{}
		u.indexEntries.Put(l)
	}
	if m.prev == nil {
		u.first = m.next
	} else {
		m.prev.next = m.next
	}
	if m.next == nil {
		u.last = m.prev
	} else {
		m.next.prev = m.prev
	}
	m.prev, m.next = nil, nil
}

// All yields the messages, oldest first. The one just yielded may be removed.
func (u *Unexpected[T]) All() iter.Seq[*Message[T]] {
	return func(yield func(*Message[T]) bool) {
		for m := u.first; m != nil; {
			next := m.next
			if !yield(m) {
				return
			}
			m = next
		}
	}
}

// Trim frees the indexes that are empty and were not used since the previous Trim.
func (u *Unexpected[T]) Trim() {
	u.indexes = slices.DeleteFunc(u.indexes, func(x *index[T]) bool {
		idle := !x.used && x.through == nil
		x.used = false
		return idle
	})
	u.indexEntries.Trim()
}
