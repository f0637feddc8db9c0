package memwatch

import "sync/atomic"

const (
	ringSlots = 4096
	// maxSlotSpins is how often a reader polls a slot that is being written before it treats the report as lost.
	maxSlotSpins = 2000
)

// A ring is the memory that the programs write. They never wait for a reader, and each reader keeps its own index.
type ring struct {
	head       atomic.Uint64 // the number of reports begun
	_          [120]byte
	inProgress atomic.Uint64 // reported calls that have not returned; incremented before head
	_          [120]byte
	slots      [ringSlots]slot
}

type slot struct {
	// state is twice the count of reports up to the one in the slot, and odd while a
	// writer holds it. A writer that finds it held drops its report.
	state  atomic.Uint64
	number atomic.Uint64
	args   [callArgs]atomic.Uint64
	_      uint64
}

// read returns the report at index, which is below head, unless it was overwritten or its writer is stalled.
func (r *ring) read(index uint64) (c call, ok bool) {
	s := &r.slots[index%ringSlots]
	expected := (index + 1) * 2
	for tries := 0; s.state.Load() != expected; tries++ {
		if tries == maxSlotSpins {
			return c, false
		}
	}
	c.number = s.number.Load()
	for i := range c.args {
		c.args[i] = s.args[i].Load()
	}
	return c, s.state.Load() == expected
}
