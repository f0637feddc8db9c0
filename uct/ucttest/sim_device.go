package ucttest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/internal/direct"
)

// DeviceComponents returns two copiers of [memory.Device], which work beside any
// transports. "sim_copy" is the accelerator: its copies end late, in any order,
// and touch their memory only then. "sim_bar" makes short ones at once.
func (n *Network) DeviceComponents() []uct.Component {
	late, quick := uct.Cost{Latency: 1000, Overhead: 100, PerByte: 0.05}, uct.Cost{Overhead: 100, PerByte: 1}
	types := []memory.Type{memory.Device}
	return []uct.Component{
		&deviceComponent{component{n, "sim_copy", uct.Attr{
			Caps: uct.CapCopy | uct.CapAccelerator | uct.CapSettle, MaxTransfer: math.MaxInt, Copies: types, ToDevice: late, FromDevice: late,
		}}},
		&deviceComponent{component{n, "sim_bar", uct.Attr{Caps: uct.CapCopy, MaxTransfer: 4 << 10, Copies: types, ToDevice: quick, FromDevice: quick}}},
	}
}

type deviceComponent struct{ component }

func (c *deviceComponent) Open(config uct.Config) ([]uct.Domain, error) {
	domains, err := c.component.Open(config)
	if err != nil {
		return nil, err
	}
	return []uct.Domain{&accelerator{domain: domains[0].(*domain), copiers: map[*copier]bool{}}}, nil
}

type accelerator struct {
	*domain
	copiers map[*copier]bool
}

func (a *accelerator) Locate(address uint64, length int) (memory.Span, error) {
	n := a.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if span := memory.SpanAt(memory.Pinned, 0, address, length); n.isPinned(span) {
		return span, nil
	}
	span := memory.SpanAt(memory.Device, 0, address, length)
	_, err := n.contentsOf(span)
	return span, err
}

func (a *accelerator) AllocateOn(kind memory.Type, device, size int) (memory.Span, func() error, error) {
	switch {
	case kind != memory.Device:
		return memory.Span{}, nil, fmt.Errorf("%w: %s does not allocate %s memory", status.ErrUnsupported, a.name, kind)
	case device != 0 || size == 0:
		return memory.Span{}, nil, fmt.Errorf("%w: %d bytes on device %d, where there is only device 0", status.ErrInvalid, size, device)
	}
	r, err := a.allocate(size, kind, 0)
	if err != nil {
		return memory.Span{}, nil, err
	}
	return r.Span(), r.Close, nil
}

func (a *accelerator) Pin(pages []byte, _ int) (func() error, error) {
	n, span := a.network, new(memory.HostSpan(pages))
	n.mu.Lock()
	defer n.mu.Unlock()
	if a.random.Float64() < n.config.RegisterFailRate {
		return nil, errNoLockedMemory
	}
	n.pinned[span] = true
	return func() error {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.pinned, span)
		return nil
	}, nil
}

func (n *Network) isPinned(span memory.Span) bool {
	for pin := range n.pinned {
		if offset := span.Address() - pin.Address(); offset <= uint64(pin.Len()) && span.Len() <= pin.Len()-int(offset) {
			return true
		}
	}
	return false
}

func (a *accelerator) Settle() {
	a.network.mu.Lock()
	defer a.network.mu.Unlock()
	for c := range a.copiers {
		c.executeCopies(math.MaxInt)
	}
}

func (a *accelerator) Open(loop *uct.Loop) (uct.Interface, error) {
	eventFD, err := poll.NewEventFD()
	if err != nil {
		return nil, err
	}
	c := &copier{accelerator: a, eventFD: eventFD}
	if c.entry, err = loop.Add(c, poll.Options{FD: eventFD.FD()}); err != nil {
		eventFD.Close()
		return nil, err
	}
	n := a.network
	n.mu.Lock()
	defer n.mu.Unlock()
	n.opened++
	a.copiers[c], c.random = true, n.random(n.opened)
	return c, nil
}

type copier struct {
	direct.Unconnected
	*accelerator
	random      *rand.Rand
	entry       *poll.Entry
	eventFD     *poll.EventFD
	clock       int
	copies      []deviceCopy
	streamWaits []streamWait
	ended       []outcome
	spare       []outcome
}

type deviceCopy struct {
	dst, src memory.Span
	done     uct.Completion
	dueAt    int
}

type streamWait struct {
	stream *Stream
	done   uct.Completion
}

func (c *copier) Copy(dst, src memory.Span, done uct.Completion) error {
	if _, err := direct.CheckCopy(&c.attr, dst, src); err != nil || dst.Len() == 0 {
		return err
	}
	n := c.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if _, _, err := n.sidesOf(dst, src); err != nil {
		return err
	}
	if !c.attr.Caps.Has(uct.CapAccelerator) {
		if c.random.Float64() < n.config.RegisterFailRate {
			return errNoLockedMemory
		}
		return n.copy(dst, src)
	}
	c.entry.Activate()
	c.copies = append(c.copies, deviceCopy{dst, src, done, c.clock + 1 + c.random.IntN(n.config.MaxDelay)})
	return uct.ErrPending
}

func (n *Network) sidesOf(dst, src memory.Span) (to, from []byte, err error) {
	if dst.Type() == memory.Pinned && !n.isPinned(dst) || src.Type() == memory.Pinned && !n.isPinned(src) {
		panic("ucttest: a copy's pinned memory is not pinned, or no longer")
	}
	if to, err = n.contentsOf(dst); err == nil {
		from, err = n.contentsOf(src)
	}
	return to, from, err
}

func (n *Network) copy(dst, src memory.Span) error {
	to, from, err := n.sidesOf(dst, src)
	if err != nil {
		panic("ucttest: device memory was freed under a copy")
	}
	if n.failingCopies {
		return errCopyFailed
	}
	copy(to, from)
	return nil
}

var errCopyFailed = fmt.Errorf("%w: a simulated fault of the device", status.ErrBadAddress)

// FailCopies makes the copies of [Network.DeviceComponents] fail with [status.ErrBadAddress], or work again.
func (n *Network) FailCopies(failing bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.failingCopies = failing
}

// executeCopies makes the copies that are due by then, the youngest first.
func (c *copier) executeCopies(then int) {
	for i, p := range slices.Backward(c.copies) {
		if p.dueAt <= then {
			c.ended = append(c.ended, outcome{done: p.done, err: c.network.copy(p.dst, p.src)})
			c.copies = slices.Delete(c.copies, i, i+1)
		}
	}
}

// A Stream is an application's queue of work on the simulated device. It is busy until Finish.
type Stream struct {
	network  *Network
	handle   uct.Stream
	finished bool
	eventFDs []*poll.EventFD
}

// NewStream returns a busy stream. Stream 0 exists already, and is never busy.
func (n *Network) NewStream() *Stream {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.streams = append(n.streams, &Stream{network: n, handle: uct.Stream(len(n.streams) + 1)})
	return n.streams[len(n.streams)-1]
}

// Handle returns what names the stream to a copier.
func (s *Stream) Handle() uct.Stream { return s.handle }

// Finish ends the stream's work. Any goroutine may call it.
func (s *Stream) Finish() {
	s.network.mu.Lock()
	defer s.network.mu.Unlock()
	s.finished = true
	for _, eventFD := range s.eventFDs {
		eventFD.Signal()
	}
}

func (c *copier) After(stream uct.Stream, _ int, done uct.Completion) error {
	n := c.network
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case !c.attr.Caps.Has(uct.CapAccelerator):
		return fmt.Errorf("%w: %s does not follow streams", status.ErrUnsupported, c.name)
	case stream > uct.Stream(len(n.streams)):
		return fmt.Errorf("%w: there is no stream %#x", status.ErrInvalid, uintptr(stream))
	case stream == 0:
		return nil
	}
	s := n.streams[stream-1]
	c.streamWaits = append(c.streamWaits, streamWait{s, done})
	s.eventFDs = append(s.eventFDs, c.eventFD)
	c.entry.Activate()
	return uct.ErrPending
}

// Poll counts a step of a delay as work.
func (c *copier) Poll() int {
	c.network.mu.Lock()
	work := len(c.copies)
	c.clock++
	c.executeCopies(c.clock)
	c.completeStreamWaits(nil)
	return work + c.completeAndUnlock()
}

// completeStreamWaits ends those whose stream has finished, and with an error all others too.
func (c *copier) completeStreamWaits(err error) {
	c.streamWaits = slices.DeleteFunc(c.streamWaits, func(g streamWait) bool {
		passes := g.stream.finished || err != nil
		if passes {
			c.ended = append(c.ended, outcome{done: g.done, err: err})
		}
		return passes
	})
}

func (c *copier) completeAndUnlock() int {
	ended := c.ended
	c.ended = c.spare[:0]
	c.spare = ended
	c.network.mu.Unlock()
	for _, o := range ended {
		o.done.Complete(o.err)
	}
	return len(ended)
}

func (c *copier) Drain() {
	c.network.mu.Lock()
	c.executeCopies(math.MaxInt)
	c.completeAndUnlock()
}

func (c *copier) Arm() bool {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	return len(c.copies)+len(c.ended) == 0 && !slices.ContainsFunc(c.streamWaits, func(g streamWait) bool { return g.stream.finished })
}

func (c *copier) Notify() { c.eventFD.Clear() }
func (*copier) Trim()     {}

func (c *copier) Close() error {
	c.network.mu.Lock()
	c.executeCopies(math.MaxInt)
	c.completeStreamWaits(status.ErrClosed)
	delete(c.copiers, c)
	c.completeAndUnlock()
	c.entry.Remove()
	c.eventFD.Close()
	return nil
}
