package pool

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func drain(l *List[int]) (objects []int) {
	for object, ok := l.Get(); ok; object, ok = l.Get() {
		objects = append(objects, object)
	}
	return objects
}

func TestTrimDropsUnusedObjects(t *testing.T) {
	for needed, expected := range [][]int{nil, {3}, {2, 3}} {
		var l List[int]
		for object := range 4 {
			l.Put(object)
		}
		l.Trim() // they are new, and all stay
		var taken []int
		for range needed {
			object, _ := l.Get()
			taken = append(taken, object)
		}
		for _, object := range taken {
			l.Put(object)
		}
		l.Trim()
		if diff := cmp.Diff(expected, drain(&l)); diff != "" {
			t.Errorf("after %d were needed (-expected +got):\n%s", needed, diff)
		}
	}
}

func TestNewRecycles(t *testing.T) {
	var l List[*int]
	first := New(&l)
	*first = 7
	l.Put(first)
	if again, fresh := New(&l), New(&l); again != first || *again != 7 || *fresh != 0 {
		t.Errorf("got %d and %d", *again, *fresh)
	}
	if held := l.free[:1][0]; held != nil {
		t.Error("the list still points to an object that it gave out")
	}
}

func TestBytes(t *testing.T) {
	var b Bytes
	b.Put(nil)
	if b.Get(0) != nil {
		t.Error("no bytes are not nil")
	}
	for size, capacity := range map[int]int{1: 16, 16: 16, 17: 32, 4096: 4096, 4097: 8192} {
		buffer := b.Get(size)
		if len(buffer) != size || cap(buffer) != capacity {
			t.Errorf("Get(%d) has length %d and capacity %d", size, len(buffer), cap(buffer))
		}
		b.Put(buffer[:1])
		b.Trim()
		if again := b.Get(capacity); &again[0] != &buffer[0] || len(again) != capacity {
			t.Errorf("a buffer of %d bytes was not recycled", size)
		}
		b.Put(buffer)
		b.Trim()
		b.Trim()
		if &b.Get(size)[0] == &buffer[0] {
			t.Errorf("an idle buffer of %d bytes was kept", size)
		}
	}
}

func TestQueuesAgreeWithSlices(t *testing.T) {
	var queues [2]Queue[int]
	var expected [2][]int
	var links [12]Link[int]
	random := rand.New(rand.NewPCG(1, 1))
	for range 3000 {
		n, q := random.IntN(len(links)), random.IntN(2)
		link := &links[n]
		if in := slices.Contains(expected[q], n); link.In(&queues[q]) != in || link.Queued() != (in || slices.Contains(expected[1-q], n)) {
			t.Fatalf("link %d is wrong about its queue", n)
		}
		link.Remove()
		for i := range expected {
			expected[i] = slices.DeleteFunc(expected[i], func(other int) bool { return other == n })
		}
		switch random.IntN(20) {
		case 0: // removing while ranging
			for value := range queues[q].All() {
				links[value].Remove()
			}
			expected[q] = nil
		case 1, 2, 3, 4, 5:
		default:
			link.Value, expected[q] = n, append(expected[q], n)
			queues[q].Push(link)
		}
		for i := range queues {
			if diff := cmp.Diff(expected[i], slices.Collect(queues[i].All()), cmpopts.EquateEmpty()); diff != "" {
				t.Fatalf("(-expected +got):\n%s", diff)
			}
			if queues[i].Empty() != (len(expected[i]) == 0) || len(expected[i]) > 0 && queues[i].First() != expected[i][0] {
				t.Fatalf("Empty or First disagrees with %v", expected[i])
			}
		}
	}
}
