package match

import (
	"cmp"
	"slices"
)

// A Receive is an entry of [Posted]. Its owner sets Pattern and Value before Push.
type Receive[T any] struct {
	Pattern
	Value T
	next  *Receive[T] // among the recent
	node  node[*Receive[T]]
	order uint64 // among the indexed
}

// Posted holds receives that wait for a message. The zero value is empty.
type Posted[T any] struct {
	// The recent entries, which are younger than every indexed one.
	first, last *Receive[T]
	tables      []table[*Receive[T]] // none is empty
	spare       []table[*Receive[T]]
	order       uint64
}

// Empty reports whether no receive waits.
func (p *Posted[T]) Empty() bool { return p.first == nil && len(p.tables) == 0 }

// Push adds r as the youngest receive.
func (p *Posted[T]) Push(r *Receive[T]) {
	if p.first == nil {
		p.first = r
	} else {
		p.last.next = r
	}
	p.last = r
}

// Next returns the oldest receive if that costs nothing, or else nil. It is the
// way in for messages that come in order; [Posted.Pop] removes it.
func (p *Posted[T]) Next() *Receive[T] {
	if len(p.tables) != 0 {
		return nil
	}
	return p.first
}

// Pop removes r, which Next has just returned.
func (p *Posted[T]) Pop(r *Receive[T]) { p.first, r.next = r.next, nil }

// Take removes and returns the oldest receive that accepts a message, or nil.
func (p *Posted[T]) Take(tag, source uint64) *Receive[T] {
	if len(p.tables) != 0 {
		if r := p.takeIndexed(tag, source); r != nil {
			return r
		}
	}
	var previous *Receive[T]
	for r, seen := p.first, 0; seen <= scanLimit; previous, r, seen = r, r.next, seen+1 {
		if r == nil {
			return nil
		} else if r.Matches(tag, source) {
			p.unlink(previous, r)
			return r
		}
	}
	p.indexRecent()
	return p.takeIndexed(tag, source)
}

// Remove takes out r, which must be posted.
func (p *Posted[T]) Remove(r *Receive[T]) {
	if r.node.next == nil {
		var previous *Receive[T]
		for other, seen := p.first, 0; seen <= scanLimit; previous, other, seen = other, other.next, seen+1 {
			if other == r {
				p.unlink(previous, r)
				return
			}
		}
		p.indexRecent()
	}
	p.unindex(p.find(r.mask()), r)
}

// TakeAll removes and returns all receives, oldest first.
func (p *Posted[T]) TakeAll() []*Receive[T] {
	p.indexRecent()
	taken := slices.SortedFunc(p.All(), func(a, b *Receive[T]) int { return cmp.Compare(a.order, b.order) })
	for _, r := range taken {
		p.Remove(r)
	}
	return taken
}

// Trim frees the memory of indexes that are not in use.
func (p *Posted[T]) Trim() {
	p.spare = nil
	if p.first == nil {
		p.last = nil
	}
}

// unlink takes r out of the recent entries, where it follows previous.
func (p *Posted[T]) unlink(previous, r *Receive[T]) {
	if previous == nil {
		p.first = r.next
	} else {
		previous.next = r.next
	}
	if r.next == nil {
		p.last = previous
	}
	r.next = nil
}

func (p *Posted[T]) indexRecent() {
	for p.first != nil {
		r := p.first
		p.Pop(r)
		p.order++
		r.order, r.node.owner = p.order, r
		t := &p.tables[p.tableFor(r.mask())]
		t.add(r.Tag, r.Source, &r.node)
	}
}

func (p *Posted[T]) find(m mask) int {
	for i := range p.tables {
		if p.tables[i].mask == m {
			return i
		}
	}
	return -1
}

func (p *Posted[T]) tableFor(m mask) int {
	if i := p.find(m); i >= 0 {
		return i
	}
	if last := len(p.spare) - 1; last >= 0 {
		p.tables, p.spare = append(p.tables, table[*Receive[T]]{mask: m, slots: p.spare[last].slots}), p.spare[:last]
	} else {
		p.tables = append(p.tables, table[*Receive[T]]{mask: m})
	}
	return len(p.tables) - 1
}

func (p *Posted[T]) takeIndexed(tag, source uint64) (oldest *Receive[T]) {
	in := 0
	for i := range p.tables {
		if n := p.tables[i].oldest(tag, source); n != nil && (oldest == nil || n.owner.order < oldest.order) {
			oldest, in = n.owner, i
		}
	}
	if oldest != nil {
		p.unindex(in, oldest)
	}
	return oldest
}

func (p *Posted[T]) unindex(i int, r *Receive[T]) {
	t := &p.tables[i]
	t.remove(&r.node)
	if t.keys == 0 {
		p.spare = append(p.spare, *t)
		p.tables = slices.Delete(p.tables, i, i+1)
	}
}
