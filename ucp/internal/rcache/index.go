package rcache

import (
	"cmp"
	"math/rand/v2"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
)

// An extent is a range of host addresses, end excluded, and the rights to it.
type extent struct {
	start, end uint64
	access     uct.Access
}

func extentOf(span memory.Span, access uct.Access) extent {
	return extent{span.Address(), span.Address() + uint64(span.Len()), access}
}

func (x extent) length() int { return int(x.end - x.start) }

func (x extent) compare(y extent) int {
	if x.start != y.start {
		return cmp.Compare(x.start, y.start)
	}
	return cmp.Or(cmp.Compare(x.end, y.end), cmp.Compare(x.access, y.access))
}

// An index is an interval tree of entries, which may overlap but not be equal.
// It is a treap: ordered by extent, and balanced by random priorities.
type index struct{ root *Entry }

type node struct {
	left, right *Entry
	priority    uint32
	maxEnd      uint64 // the greatest end in this subtree
}

// find returns an entry that serves requested, or nil.
func (x *index) find(requested extent) *Entry {
	if requested.access == 0 {
		return x.findContaining(requested)
	}
	e := x.root
	for e != nil && e.extent != requested {
		e = *e.childFor(requested)
	}
	return e
}

func (x *index) findContaining(requested extent) *Entry {
	for e := x.root; e != nil; {
		switch {
		case e.start > requested.start:
			e = e.left
		case e.end >= requested.end:
			return e
		case e.left != nil && e.left.maxEnd >= requested.end: // and all of those start early enough
			e = e.left
		default:
			e = e.right
		}
	}
	return nil
}

// appendOverlapping appends the entries of a subtree that overlap the range.
func (e *Entry) appendOverlapping(found []*Entry, start, end uint64) []*Entry {
	for ; e != nil && e.maxEnd > start; e = e.right {
		found = e.left.appendOverlapping(found, start, end)
		if e.start >= end {
			break
		}
		if e.end > start {
			found = append(found, e)
		}
	}
	return found
}

func (x *index) insert(e *Entry) {
	e.node = node{priority: rand.Uint32(), maxEnd: e.end}
	below, above := split(x.root, e.extent)
	x.root = merge(merge(below, e), above)
}

func (x *index) remove(e *Entry) {
	x.root = removeNode(x.root, e)
	e.node = node{}
}

// childFor returns the child under which x belongs.
func (e *Entry) childFor(x extent) **Entry {
	if x.compare(e.extent) < 0 {
		return &e.left
	}
	return &e.right
}

// updateMaxEnd recomputes furthest after a child has changed.
func (e *Entry) updateMaxEnd() *Entry {
	e.maxEnd = e.end
	for _, child := range [...]*Entry{e.left, e.right} {
		if child != nil {
			e.maxEnd = max(e.maxEnd, child.maxEnd)
		}
	}
	return e
}

func split(tree *Entry, at extent) (below, above *Entry) {
	switch {
	case tree == nil:
		return nil, nil
	case tree.compare(at) < 0:
		tree.right, above = split(tree.right, at)
		return tree.updateMaxEnd(), above
	}
	below, tree.left = split(tree.left, at)
	return below, tree.updateMaxEnd()
}

func merge(below, above *Entry) *Entry {
	switch {
	case below == nil || above == nil:
		return cmp.Or(below, above)
	case below.priority > above.priority:
		below.right = merge(below.right, above)
		return below.updateMaxEnd()
	}
	above.left = merge(below, above.left)
	return above.updateMaxEnd()
}

func removeNode(tree, e *Entry) *Entry {
	if tree == e {
		return merge(e.left, e.right)
	}
	child := tree.childFor(e.extent)
	*child = removeNode(*child, e)
	return tree.updateMaxEnd()
}
