//go:build !race

package ucp

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

// assertNoAllocations requires that round allocates nothing in its steady state, on any goroutine.
func (f *fixture) assertNoAllocations(what string, size int, round func()) {
	f.Helper()
	const windowBytes, minRounds, maxRounds = 16 << 20, 40, 600
	rounds := min(max(windowBytes/max(size, 1), minRounds), maxRounds)
	for _, report := range findRecurringAllocations(rounds, round) {
		f.Errorf("%s of %d bytes: %s", what, size, report)
	}
}

// findRecurringAllocations warms up, records every allocation in one window of rounds, and
// describes each call stack that allocated more often than allocationLimit allows.
func findRecurringAllocations(rounds int, round func()) (reports []string) {
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 0
	before := readHeapProfile()
	for range rounds / 2 {
		round()
	}
	start := time.Now()
	runtime.MemProfileRate = 1
	for range rounds {
		round()
	}
	runtime.MemProfileRate = 0
	elapsed := time.Since(start)
	for stack, total := range readHeapProfile() {
		count := int(total - before[stack])
		if count == 0 {
			continue
		}
		functions := getFunctionNames(stack)
		if limit := allocationLimit(functions, rounds, elapsed); count > limit {
			reports = append(reports, fmt.Sprintf("%d allocations in %d rounds and %v (limit %d) at\n\t%s",
				count, rounds, elapsed, limit, strings.Join(functions, "\n\t")))
		}
	}
	return reports
}

// allocationLimit returns how often a call stack may allocate in a window. No warm-up can rule these cases out.
func allocationLimit(functions []string, rounds int, elapsed time.Duration) int {
	hasCaller := func(name string) bool {
		return slices.ContainsFunc(functions, func(function string) bool { return strings.Contains(function, name) })
	}
	switch {
	case hasCaller("runtime.acquireSudog"), hasCaller("runtime.allocm"):
		// The scheduler refills its per-processor caches and starts threads, depending on the machine's load.
		return math.MaxInt
	case hasCaller("uct/ib/internal/rc.") && hasCaller(".grow"):
		// The send buffers of an RDMA interface grow 32 at a time, when more are in flight than ever before.
		return 2 * 32
	case hasCaller("ucs/pool.New"):
		// A free list grows when more operations overlap than ever before. One that leaks grows in every round.
		return rounds / 4
	}
	// A buffer grows to a new maximum, or grows again after the once-a-second trim has released
	// it. tcp's liveness check also runs once a second.
	const perTrim = 4
	trims := 1 + int(elapsed/time.Second)
	return min(perTrim*(1+trims), rounds/4)
}

var allocationSink *[64]byte

func TestAllocationCheckFindsOneAllocationInTwentyRounds(t *testing.T) {
	calls := 0
	reports := findRecurringAllocations(600, func() {
		calls++
		if calls%20 == 0 {
			allocationSink = new([64]byte)
		}
	})
	if len(reports) != 1 || !strings.HasPrefix(reports[0], "30 allocations") || !strings.Contains(reports[0], t.Name()) {
		t.Errorf("got reports %q, expected one of 30 allocations in this test", reports)
	}
}

type callStack = [32]uintptr

// readHeapProfile returns the number of sampled allocations by call stack.
func readHeapProfile() map[callStack]int64 {
	runtime.GC() // publishes the profile
	count, _ := runtime.MemProfile(nil, true)
	records := make([]runtime.MemProfileRecord, count+100)
	count, complete := runtime.MemProfile(records, true)
	if !complete {
		panic("the heap profile grew while sampling was off")
	}
	counts := map[callStack]int64{}
	for _, record := range records[:count] {
		counts[record.Stack0] += record.AllocObjects
	}
	return counts
}

func getFunctionNames(stack callStack) (names []string) {
	frames := runtime.CallersFrames((&runtime.MemProfileRecord{Stack0: stack}).Stack())
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		names = append(names, frame.Function)
	}
	return names
}
