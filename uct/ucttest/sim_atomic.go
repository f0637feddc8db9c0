package ucttest

import (
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/internal/direct"
)

// An atomicUnit applies atomics as a NIC does: it reads the word, and writes the
// result some polls later, over whatever the CPU has stored in between. It has
// one in flight at a time, which makes them atomic against each other.
type atomicUnit struct {
	current *transfer // has read, and not yet written
	word    []byte
	result  []byte
}

// begin reads the word for t. It does not wait for the previous atomic's second
// step, whose endpoint may never be polled again, but writes that result first.
func (u *atomicUnit) begin(t *transfer, word []byte) error {
	u.write()
	var err error
	if t.previous, err = load(word); err != nil {
		return err
	}
	if err := store(u.result[:len(word)], t.previous); err != nil {
		return err
	}
	if err := direct.Apply(t.atomic, u.result, nil); err != nil {
		return err
	}
	u.current = t
	u.word = word
	return nil
}

// finish writes t's result, if that is still to do.
func (u *atomicUnit) finish(t *transfer) {
	if u.current == t {
		u.write()
	}
}

// flushRegion ends the unit's work in a region whose key is being revoked.
func (u *atomicUnit) flushRegion(r *region) {
	if u.current != nil && u.current.remote.number == r.number {
		u.write()
	}
}

func (u *atomicUnit) write() {
	if u.current == nil {
		return
	}
	// The read has passed, so only memory that was unmapped since can fail, and nobody sees that.
	result, _ := load(u.result[:len(u.word)])
	_ = store(u.word, result)
	u.current = nil
	u.word = nil
}

// load and store are each atomic, so that the race detector leaves the race to the test.
func load(word []byte) (value uint64, err error) {
	err = direct.Apply(uct.Atomic{Op: uct.Or, Width: len(word)}, word, &value)
	return value, err
}

func store(word []byte, value uint64) error {
	return direct.Apply(uct.Atomic{Op: uct.Swap, Width: len(word), Operand: value}, word, nil)
}
