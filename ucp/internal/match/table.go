package match

import (
	"math/bits"
	"math/rand/v2"
)

// A node is an entry's position in a table. The entries with one key form a ring,
// oldest first, and only the oldest is in a slot's chain.
type node[T any] struct {
	prev, next *node[T]
	chain      *node[T]
	key        key
	owner      T
}

// A table indexes entries by one mask. It is not a Go map because its nodes are
// the entries' own, so that filling it allocates only the slots, in one piece.
type table[T any] struct {
	mask  mask
	slots []*node[T] // a power of two
	keys  int
}

// The seeds keep a peer from choosing tags that collide.
var seeds = [2]uint64{rand.Uint64(), rand.Uint64()}

func (t *table[T]) slot(k key) **node[T] {
	high, low := bits.Mul64(k.tag^seeds[0], k.source^seeds[1])
	high, low = bits.Mul64(high^low, 0x9e3779b97f4a7c15)
	return &t.slots[(high^low)&uint64(len(t.slots)-1)]
}

// link returns the pointer to the oldest node with key k, or else the nil at the end of its chain.
func (t *table[T]) link(k key) **node[T] {
	link := t.slot(k)
	for *link != nil && (*link).key != k {
		link = &(*link).chain
	}
	return link
}

// oldest returns nil if no entry has the key of a message or a pattern.
func (t *table[T]) oldest(tag, source uint64) *node[T] {
	if t.keys == 0 {
		return nil
	}
	return *t.link(t.mask.key(tag, source))
}

func (t *table[T]) add(tag, source uint64, n *node[T]) {
	if t.keys == len(t.slots) {
		t.grow()
	}
	n.key = t.mask.key(tag, source)
	if link := t.link(n.key); *link != nil {
		n.prev, n.next = (*link).prev, *link
		n.prev.next, n.next.prev = n, n
	} else {
		n.prev, n.next, *link = n, n, n
		t.keys++
	}
}

func (t *table[T]) grow() {
	old := t.slots
	t.slots = make([]*node[T], max(8*len(old), 32))
	for _, n := range old {
		for n != nil {
			slot, following := t.slot(n.key), n.chain
			n.chain, *slot = *slot, n
			n = following
		}
	}
}

func (t *table[T]) remove(n *node[T]) {
	switch link := t.link(n.key); {
	case n.next == n:
		*link = n.chain
		t.keys--
	case *link == n:
		*link, n.next.chain = n.next, n.chain
	}
	n.prev.next, n.next.prev = n.next, n.prev
	n.prev, n.next, n.chain = nil, nil, nil
}
