package rc

import "errors"

// A segment is a registered buffer for one outgoing message.
type segment struct {
	bytes []byte
	lkey  uint32
}

// segments is an interface's pool of them. It grows on demand, and never shrinks.
type segments struct {
	domain     *domain
	free       []*segment
	total      int
	softLimit  int  // past this many, only an endpoint with nothing in flight gets more
	growFailed bool // growing has failed since the last Trim
	arenas     []arena
}

// get returns nil if the caller must wait for a completion. Peers that have
// stopped can hold any number of segments, and must not keep the others waiting.
func (s *segments) get(idle bool) *segment {
	if len(s.free) == 0 {
		if s.growFailed || s.total >= s.softLimit && !idle {
			return nil
		}
		s.growFailed = s.grow() != nil
		if s.growFailed {
			return nil
		}
	}
	last := len(s.free) - 1
	taken := s.free[last]
	s.free = s.free[:last]
	return taken
}

func (s *segments) put(taken *segment) { s.free = append(s.free, taken) }

// mostlyFree reports whether a segment may stay with a send that is not signaled, perhaps indefinitely.
func (s *segments) mostlyFree() bool { return 2*len(s.free) > s.total }

func (s *segments) grow() error {
	n := min(s.softLimit, 32)
	a, err := s.domain.newArena(n*slotSize, 0)
	if err != nil {
		return err
	}
	s.arenas = append(s.arenas, a)
	s.total = s.total + n
	added := make([]segment, n)
	for i := range added {
		added[i] = segment{a.bytes[i*slotSize:][:slotSize], a.mr.LKey}
		s.put(&added[i])
	}
	return nil
}

func (s *segments) close() (err error) {
	for _, a := range s.arenas {
		err = errors.Join(err, a.close())
	}
	return err
}
