package proto

import (
	"fmt"
	"math"
	"sort"
	"strings"
)

// A Range is the sizes from the previous range's Last up to this one's.
type Range struct {
	Last     int
	Protocol Protocol
}

// A Table gives the cheapest protocol for every size. Its last range ends at math.MaxInt.
type Table []Range

// NewTable returns the lower envelope of the costs of the protocols that the operation allows.
func NewTable(operation Operation, options Options) (table Table) {
	lines := newCostModel(operation, options).getLines()
	for size := 0; ; {
		best := findCheapest(lines, size)
		last := findLastSize(lines, best, size)
		if count := len(table); count > 0 && table[count-1].Protocol == best.protocol {
			table = table[:count-1]
		}
		table = append(table, Range{last, best.protocol})
		if last == unlimited {
			return table
		}
		size = last + 1
	}
}

func findCheapest(lines []line, size int) (best line) {
	lowest := math.Inf(1)
	for _, l := range lines {
		if l.first <= size && size <= l.last && l.getCost(size) < lowest {
			best, lowest = l, l.getCost(size)
		}
	}
	return best
}

// findLastSize returns a size up to which best, the cheapest line at first, stays the cheapest.
func findLastSize(lines []line, best line, first int) (last int) {
	last = best.last
	for _, other := range lines {
		if other.first > first {
			last = min(last, other.first-1)
		} else if other.last > first && other.perByte < best.perByte {
			crossing := (other.fixed - best.fixed) / (best.perByte - other.perByte)
			if crossing < 1<<50 {
				last = min(last, max(int(crossing), first))
			}
		}
	}
	return last
}

// Choose returns the protocol for size bytes. A class header has to fit into a single fragment with them.
func (t Table) Choose(size, headerLength int) Protocol {
	index := 0
	for size > t[index].Last {
		index++
	}
	if t[index].Protocol == Eager && size+headerLength > t[index].Last {
		return EagerMulti
	}
	return t[index].Protocol
}

// GetSingleFragmentLimit returns one more than the longest size up to which the table chooses only Eager; 0 if it starts with another protocol.
func (t Table) GetSingleFragmentLimit() int {
	if t[0].Protocol != Eager {
		return 0
	}
	return t[0].Last + 1
}

// GetRendezvousThreshold returns the size from which the table chooses only rendezvous protocols, or math.MaxInt.
func (t Table) GetRendezvousThreshold() (threshold int) {
	for _, r := range t {
		if !r.Protocol.IsRendezvous() {
			threshold = min(r.Last, unlimited-1) + 1
		}
	}
	return threshold
}

// Format lists the sizes from first on, one range a line, with what describe says of each size and its protocol.
// Within one range of the table, describe must never return to a description that it has left.
func (t Table) Format(indent string, first int, describe func(protocol Protocol, size int) string) string {
	var out strings.Builder
	for _, r := range t {
		for first <= r.Last {
			text := describe(r.Protocol, first)
			last := first + sort.Search(r.Last-first, func(more int) bool { return describe(r.Protocol, first+more+1) != text })
			if last == unlimited {
				fmt.Fprintf(&out, "%s%-16s %s\n", indent, fmt.Sprintf("%d..", first), text)
				return out.String()
			}
			fmt.Fprintf(&out, "%s%-16s %s\n", indent, fmt.Sprintf("%d..%d", first, last), text)
			first = last + 1
		}
	}
	return out.String()
}
