package rcache

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gocx-project/gocx/uct"
)

func serves(have, expected extent) bool {
	return have == expected || expected.access == 0 && have.start <= expected.start && expected.end <= have.end
}

func TestIndexAgreesWithAList(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var tree index
	var list []*Entry
	for range 30_000 {
		start := random.Uint64N(400)
		expected := extent{start, start + 1 + random.Uint64N(64)>>random.IntN(6), uct.Access(random.IntN(3))}
		got, exists := tree.find(expected), slices.ContainsFunc(list, func(e *Entry) bool { return serves(e.extent, expected) })
		if exists != (got != nil) || exists && (!serves(got.extent, expected) || !slices.Contains(list, got)) {
			t.Fatalf("for %+v found %+v, where the list has one: %v", expected, got, exists)
		}
		touched := tree.root.appendOverlapping(nil, expected.start, expected.end)
		for _, e := range list {
			if overlaps := e.start < expected.end && expected.start < e.end; overlaps != slices.Contains(touched, e) {
				t.Fatalf("%+v overlaps %+v: %v, but the index says otherwise", e.extent, expected, overlaps)
			}
		}
		if i := random.IntN(200); i < len(list) {
			tree.remove(list[i])
			list = slices.Delete(list, i, i+1)
		} else if got == nil {
			list = append(list, &Entry{extent: expected})
			tree.insert(list[len(list)-1])
		}
	}
}

func depth(e *Entry) int {
	if e == nil {
		return 0
	}
	return 1 + max(depth(e.left), depth(e.right))
}

// A lookup follows one path, so the depth bounds its time.
func TestIndexStaysShallow(t *testing.T) {
	const bits = 15
	var tree index
	for i := range uint64(1 << bits) {
		tree.insert(&Entry{start: i, end: i + 1})
	}
	if got := depth(tree.root); got > 5*bits {
		t.Errorf("2^%d ascending entries are %d deep", bits, got)
	}
}
