package ucttest

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
)

// A loopSource is the one source for all of a network's endpoints on a loop. A loop
// orders its sources, and lets idle ones sleep, by the clock; the source keeps
// both out of the simulation.
type loopSource struct {
	network    *Network
	doorbell   int // an eventfd
	armed      bool
	interfaces int

	// The rest is the owner's.
	loop      *uct.Loop
	entry     *poll.Entry
	endpoints []*endpoint // replaced, never changed, since a poll may be ranging over it
	polledAt  time.Duration
}

// sourceFor returns loop's source, with one more interface counted.
func (n *Network) sourceFor(loop *uct.Loop) (*loopSource, error) {
	h := n.sources[loop]
	if h == nil {
		doorbell, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
		if err != nil {
			return nil, fmt.Errorf("eventfd: %w", sys.AnnotateFDLimit(err))
		}
		h = &loopSource{network: n, doorbell: doorbell, loop: loop}
		n.sources[loop] = h
	}
	h.interfaces++
	return h, nil
}

func (h *loopSource) release() error {
	h.interfaces--
	if h.interfaces > 0 {
		return nil
	}
	delete(h.network.sources, h.loop)
	h.armed = false
	return unix.Close(h.doorbell)
}

func (h *loopSource) join(e *endpoint) (err error) {
	if h.entry == nil {
		if h.entry, err = h.loop.Add(h, poll.Options{FD: h.doorbell}); err != nil {
			return err
		}
	}
	h.entry.Activate()
	h.endpoints = slices.SortedFunc(slices.Values(append(slices.Clip(h.endpoints), e)),
		func(a, b *endpoint) int { return cmp.Compare(a.rank, b.rank) })
	return nil
}

func (h *loopSource) leave(e *endpoint) {
	h.endpoints = slices.DeleteFunc(slices.Clone(h.endpoints), func(other *endpoint) bool { return other == e })
	if len(h.endpoints) == 0 && h.entry != nil {
		h.entry.Remove()
		h.entry = nil
	}
}

// wake makes an armed loop poll.
func (h *loopSource) wake() {
	if h.armed {
		h.armed = false
		one := [8]byte{1}
		_, _ = unix.Write(h.doorbell, one[:]) // fails only on a counter that is already high
	}
}

func (h *loopSource) Poll() (work int) {
	h.polledAt = h.loop.Now()
	for _, e := range h.endpoints {
		work += e.poll()
	}
	return work
}

// Arm agrees only when the loop is about to park, which it does after a poll.
// Its sweep for idle sources comes between reading the clock and polling.
func (h *loopSource) Arm() bool {
	h.network.mu.Lock()
	defer h.network.mu.Unlock()
	h.armed = h.polledAt == h.loop.Now() && !slices.ContainsFunc(h.endpoints, (*endpoint).busy)
	return h.armed
}

func (h *loopSource) Notify() {
	var count [8]byte
	_, _ = unix.Read(h.doorbell, count[:]) // only to reset it
}

func (*loopSource) Trim() {}
