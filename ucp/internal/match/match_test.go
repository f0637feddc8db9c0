package match

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

// accepts is Pattern.Matches, bit by bit.
func accepts(p Pattern, tag, source uint64) bool {
	for bit := range 64 {
		if p.Ignore>>bit&1 == 0 && p.Tag>>bit&1 != tag>>bit&1 {
			return false
		}
	}
	return p.Source == 0 || p.Source == source
}

// A model plays random operations on the two queues and on two plain lists.
type model struct {
	*testing.T
	random     *rand.Rand
	masks      int
	posted     Posted[int]
	unexpected Unexpected[int]
	receives   []*Receive[int]
	messages   []*Message[int]
}

// spread puts six bits at both ends of a tag.
func spread(n int) uint64 { return uint64(n&7) | uint64(n>>3)<<61 }

func (g *model) pattern() Pattern {
	return Pattern{Tag: spread(g.random.IntN(64)), Ignore: spread(g.random.IntN(g.masks)), Source: g.random.Uint64N(3)}
}

func (g *model) address() (tag, source uint64) {
	return spread(g.random.IntN(64)), 1 + g.random.Uint64N(2)
}

// take removes and returns the first entry that is required, or nil.
func take[T any](list *[]*T, required func(*T) bool) *T {
	i := slices.IndexFunc(*list, required)
	if i < 0 {
		return nil
	}
	entry := (*list)[i]
	*list = slices.Delete(*list, i, i+1)
	return entry
}

func (g *model) stepPosted(fill int) {
	p := &g.posted
	switch n := g.random.IntN(100); {
	case n < fill:
		r := &Receive[int]{Pattern: g.pattern()}
		p.Push(r)
		g.receives = append(g.receives, r)
	case n < 88:
		tag, source := g.address()
		got := p.Next()
		if got != nil && got.Matches(tag, source) {
			p.Pop(got)
		} else {
			got = p.Take(tag, source)
		}
		if expected := take(&g.receives, func(r *Receive[int]) bool { return accepts(r.Pattern, tag, source) }); got != expected {
			g.Fatalf("tag %#x from %d matched %+v, expected %+v", tag, source, got, expected)
		}
		if got != nil && n%2 == 0 { // entries are used again
			got.Pattern = g.pattern()
			p.Push(got)
			g.receives = append(g.receives, got)
		}
	case n < 97 && len(g.receives) > 0:
		i := g.random.IntN(len(g.receives))
		p.Remove(g.receives[i])
		g.receives = slices.Delete(g.receives, i, i+1)
	case n == 97 && g.random.IntN(20) == 0:
		if got := p.TakeAll(); !slices.Equal(got, g.receives) {
			g.Fatalf("took %v, expected %v", got, g.receives)
		}
		g.receives = nil
	default:
		p.Trim()
	}
	if p.Empty() != (len(g.receives) == 0) {
		g.Fatalf("Empty is %v with %d receives", p.Empty(), len(g.receives))
	}
}

func (g *model) stepUnexpected(fill int) {
	u := &g.unexpected
	switch n := g.random.IntN(100); {
	case n < fill:
		m := new(Message[int])
		m.Tag, m.Source = g.address()
		u.Push(m)
		g.messages = append(g.messages, m)
	case n < 88:
		p := g.pattern()
		got, expected := u.Find(&p), take(&g.messages, func(m *Message[int]) bool { return accepts(p, m.Tag, m.Source) })
		if got != expected {
			g.Fatalf("%+v found %+v, expected %+v", p, got, expected)
		}
		if got != nil {
			u.Remove(got)
		}
	case n < 97 && len(g.messages) > 0:
		i := g.random.IntN(len(g.messages))
		u.Remove(g.messages[i])
		g.messages = slices.Delete(g.messages, i, i+1)
	default:
		u.Trim()
	}
	if !slices.Equal(slices.Collect(u.All()), g.messages) || u.Empty() != (len(g.messages) == 0) {
		g.Fatal("the queue differs from the list")
	}
}

func TestQueuesAgreeWithPlainLists(t *testing.T) {
	for seed := range uint64(120) {
		// 64 masks are more than get an index.
		g := &model{T: t, random: rand.New(rand.NewPCG(seed, 0)), masks: []int{1, 4, 64}[seed%3]}
		for _, fill := range []int{60, 5, 30, 70, 0, 20} {
			for range 300 {
				g.stepPosted(fill)
				g.stepUnexpected(fill)
			}
		}
	}
}

const maskCount = 8

// nthPattern accepts the nth message alone, through one of eight masks.
func nthPattern(n int) Pattern { return Pattern{Tag: nthTag(n), Ignore: 1 << (n % maskCount)} }

func nthTag(n int) uint64 { return uint64(n) << maskCount }

// Each workload fills a queue and matches it from the youngest, which is the worst order for a list.
var workloads = map[string]func(t *testing.T, entries int) (round func()){
	"posted": func(t *testing.T, entries int) func() {
		var p Posted[int]
		receives := make([]Receive[int], entries)
		return func() {
			for n := range receives {
				receives[n].Pattern = nthPattern(n)
				p.Push(&receives[n])
			}
			for n := entries - 1; n >= 0; n-- {
				if p.Take(nthTag(n), 1) != &receives[n] {
					t.Fatalf("message %d missed its receive", n)
				}
			}
		}
	},
	"unexpected": func(t *testing.T, entries int) func() {
		var u Unexpected[int]
		messages := make([]Message[int], entries)
		return func() {
			for n := range messages {
				messages[n].Tag, messages[n].Source = nthTag(n), 1
				u.Push(&messages[n])
			}
			for n := entries - 1; n >= 0; n-- {
				if p := nthPattern(n); u.Find(&p) != &messages[n] {
					t.Fatalf("receive %d missed its message", n)
				}
				u.Remove(&messages[n])
			}
		}
	},
}

func getThreadTime() int64 {
	var spent unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &spent)
	return spent.Nano()
}

// measureMinTimePerEntry takes the least processor time of several rounds, so that other load on the machine does not count.
func measureMinTimePerEntry(round func(), entries int) float64 {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	best := math.Inf(1)
	for range 7 {
		start := getThreadTime()
		round()
		best = min(best, float64(getThreadTime()-start)/float64(entries))
	}
	return best
}

func TestCostDoesNotGrowWithEntries(t *testing.T) {
	// A list would cost 100 times as much for each entry; caches explain a few.
	const few, many, allowed = 100, 10_000, 20
	for name, workload := range workloads {
		ratio := measureMinTimePerEntry(workload(t, many), many) / measureMinTimePerEntry(workload(t, few), few)
		if t.Logf("%s: %.1f times", name, ratio); ratio > allowed {
			t.Errorf("%s: a match among %d entries costs %.0f times one among %d", name, many, ratio, few)
		}
	}
}

func TestMatchesInOrderBuildNoIndex(t *testing.T) {
	var p Posted[int]
	var u Unexpected[int]
	const entries = 1000
	for n := range entries {
		p.Push(&Receive[int]{Pattern: nthPattern(n)})
		u.Push(&Message[int]{Tag: nthTag(n)})
	}
	for n := range entries {
		pattern := nthPattern(n)
		u.Remove(u.Find(&pattern))
		p.Take(nthTag(n), 1)
	}
	if diff := cmp.Diff([]int{0, 0}, []int{len(p.tables) + len(p.spare), len(u.indexes)}); diff != "" || !p.Empty() {
		t.Errorf("indexes (-expected +got):\n%s", diff)
	}
}

func TestTrimFreesIdleIndexes(t *testing.T) {
	var u Unexpected[int]
	for n := range 2 * scanLimit {
		u.Push(&Message[int]{Tag: nthTag(n)})
	}
	u.Find(&Pattern{Tag: 1})
	for m := range u.All() {
		u.Remove(m)
	}
	var left []int
	for range 2 {
		u.Trim()
		left = append(left, len(u.indexes))
	}
	if diff := cmp.Diff([]int{1, 0}, left); diff != "" {
		t.Errorf("indexes after each Trim (-expected +got):\n%s", diff)
	}
}
