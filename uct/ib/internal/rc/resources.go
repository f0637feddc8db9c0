package rc

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

const (
	minReceives, maxReceives = 16, 512
	maxDepth                 = 256
	// The work requests that all endpoints may have outstanding, for each receive buffer.
	budgetPerReceive = 8
	// Closed endpoints wait for the next Trim, unless there are this many.
	maxClosed = 32
)

// resources holds the queues and buffers that an interface's endpoints share, and is their one source
// in the loop. This file has its life cycle; progress.go polls it.
type resources struct {
	queues    Queues
	polled    []Completion // from next on, these are still to be handled
	next      int
	total     uint64 // of completions ever polled
	freeSlots []uint16
	last      *endpoint
	byQP      map[uint32]*endpoint // the started ones, until their queue pairs are destroyed
	armed     bool
	urgent    bool        // a pending endpoint has work that no completion will announce
	pending   []*endpoint // see endpoint.progress
	broken    error

	// Any work request may fail, and each then takes an entry of the completion queue.
	budget, fullBudget int
	window             int
	segments           segments
	freeWords          []uint16 // the free words of rxArena, for atomics' results
	transfers          pool.List[*transfer]
	remotes            pool.List[*remote]

	setup   Setup
	rxArena arena
	domain  *domain
	loop    *uct.Loop
	entry   *poll.Entry
	epoll   int // of the channel, wakeFD and the endpoints' sockets
	wakeFD  *poll.EventFD
	scratch [2]uintptr
	events  [16]unix.EpollEvent

	mu          sync.Mutex
	joined      bool // the loop's owner uses the queues
	unstarted   map[uint32]*endpoint
	closed      []*endpoint // oldest first
	asyncEvents []verbs.Event
}

// In the epoll set, a socket is identified by its queue pair's number.
const channelID, wakeID = -1, -2

// receivesFor leaves most of a locked-memory limit to the application's buffers.
func receivesFor(d *domain) int {
	receives := maxReceives
	bytes, limited := memlockLimit()
	for receives > minReceives && (receives > int(d.device.MaxSRQWR) || 4*budgetPerReceive*receives > int(d.device.MaxCQE) || limited && uint64(receives*slotSize) > bytes/6) {
		receives /= 2
	}
	return receives
}

func newResources(d *domain, loop *uct.Loop) (*resources, error) {
	receives := receivesFor(d)
	h := &resources{
		domain: d, loop: loop, epoll: -1, byQP: map[uint32]*endpoint{}, unstarted: map[uint32]*endpoint{},
		polled: make([]Completion, 0, pollBatch), window: receives / 4,
		budget: budgetPerReceive * receives, fullBudget: budgetPerReceive * receives,
		segments: segments{domain: d, softLimit: receives / 2},
	}
	depth := min(maxDepth, receives)
	for depth > int(d.device.MaxQPWR) {
		depth /= 2
	}
	// The slack is for entries of closed endpoints, whose budget is free at once.
	h.setup = Setup{Context: d.context, PD: d.pd, Completions: h.budget + receives + 2*depth, Depth: depth, Receives: receives, SlotSize: slotSize}
	if err := h.open(); err != nil {
		_ = h.close() // the other error says more
		return nil, explainResourceError("making queues on "+d.name, err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.allResources[h] = struct{}{}
	return h, nil
}

func (h *resources) open() (err error) {
	s := &h.setup
	if h.rxArena, err = h.domain.newArena(s.Receives*slotSize+wordSize*h.budget, 0); err != nil {
		return err
	}
	s.Buffers = h.rxArena.bytes[:s.Receives*slotSize]
	s.LKey = h.rxArena.mr.LKey
	if err = h.segments.grow(); err != nil {
		return err
	}
	if s.Channel, err = s.Context.CreateChannel(); err != nil {
		return err
	}
	if h.wakeFD, err = poll.NewEventFD(); err != nil {
		return err
	}
	if h.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return err
	}
	channel := int(s.Channel.FD)
	if err = errors.Join(unix.SetNonblock(channel, true), h.watch(channel, channelID, unix.EPOLLIN), h.watch(h.wakeFD.FD(), wakeID, unix.EPOLLIN)); err != nil {
		return err
	}
	queues, err := h.domain.driver.Open(s)
	if err != nil {
		return err
	}
	h.queues = queues
	h.freeWords = makeIndexes(h.budget)
	h.freeSlots = makeIndexes(s.Receives)
	return h.repostReceives()
}

func makeIndexes(n int) []uint16 {
	numbers := make([]uint16, n)
	for i := range numbers {
		numbers[i] = uint16(i)
	}
	return numbers
}

func (h *resources) watch(fd int, id int32, events uint32) error {
	return unix.EpollCtl(h.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: events, Fd: id})
}

func (h *resources) close() (err error) {
	h.domain.mu.Lock()
	delete(h.domain.allResources, h)
	h.domain.mu.Unlock()
	if h.entry != nil {
		h.entry.Remove()
	}
	for _, e := range h.closed {
		err = errors.Join(err, e.destroy())
	}
	if h.queues != nil {
		err = errors.Join(err, h.queues.Close())
	}
	if h.setup.Channel != nil {
		err = errors.Join(err, h.setup.Channel.Close())
	}
	if h.wakeFD != nil {
		h.wakeFD.Close()
	}
	if h.epoll >= 0 {
		err = errors.Join(err, unix.Close(h.epoll))
	}
	return errors.Join(err, h.segments.close(), h.rxArena.close())
}

// newEndpoint may be called by any goroutine.
func (h *resources) newEndpoint() (*endpoint, error) {
	sender, err := h.queues.NewSender()
	if err != nil {
		return nil, explainResourceError("making a queue pair on "+h.domain.name, err)
	}
	e := &endpoint{
		resources: h, sender: sender, inline: sender.Inline(), socket: -1, ring: make([]operation, h.setup.Depth),
		connectionID: connectionID{port: h.domain.port, qp: sender.QP().Number},
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.unstarted[e.connectionID.qp] = e
	return e, nil
}

// startEndpoint hands an endpoint to the loop's owner.
func (h *resources) startEndpoint(e *endpoint) (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.joined {
		if h.entry, err = h.loop.Add(h, poll.Options{FD: h.epoll}); err != nil {
			return err
		}
		h.joined = true
	}
	// Data is no event: a tcp lane may be using the socket.
	if err := h.watch(e.socket, int32(e.connectionID.qp), unix.EPOLLRDHUP); err != nil {
		return fmt.Errorf("watching a descriptor (fs.epoll.max_user_watches): %w", err)
	}
	delete(h.unstarted, e.connectionID.qp)
	h.byQP[e.connectionID.qp] = e
	return nil
}

// deferDestroy takes a closed endpoint, from any goroutine. Destroying its queue pair would lose the
// receive buffers whose completions are outstanding, so that is deferred, unless the queues are never
// polled.
func (h *resources) deferDestroy(e *endpoint) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.unstarted, e.connectionID.qp)
	if !h.joined && e.connectionID.peerQP == 0 {
		return e.destroy()
	}
	h.closed = append(h.closed, e)
	if len(h.closed) > maxClosed {
		if !h.joined {
			h.reapLocked(maxClosed / 2)
		}
		h.wakeFD.Signal()
	}
	return nil
}

// reapClosed destroys the queue pairs of closed endpoints, but for the newest few.
func (h *resources) reapClosed(keep int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reapLocked(keep)
}

func (h *resources) reapLocked(keep int) {
	n := len(h.closed) - keep
	if n <= 0 {
		return
	}
	h.drainCQ()
	for _, e := range h.closed[:n] {
		h.destroyQP(e)
	}
	h.closed = slices.Delete(h.closed, 0, n)
	// Nobody may poll for a long time yet.
	h.polled = slices.DeleteFunc(h.polled, func(c Completion) bool {
		if c.QP == 0 && c.IsReceive {
			h.freeSlots = append(h.freeSlots, c.ID)
		}
		return c.QP == 0
	})
	h.failAll(h.repostReceives())
}

// destroyQP destroys a queue pair, after drainCQ. Its number may then come back for another.
func (h *resources) destroyQP(e *endpoint) {
	if e.destroyed {
		return
	}
	for i := range h.polled {
		if h.polled[i].QP == e.connectionID.qp {
			h.polled[i].QP = 0
		}
	}
	delete(h.byQP, e.connectionID.qp)
	h.last = nil
	_ = e.destroy() // there is no caller to report to, and closing the context frees it
}

// queueEvent passes an asynchronous event to the owner.
func (h *resources) queueEvent(event verbs.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.joined {
		h.asyncEvents = append(h.asyncEvents, event)
		h.wakeFD.Signal()
	}
}

// handleWakeup fails the endpoints that events name. One that is not started finds out by its first work request.
func (h *resources) handleWakeup() {
	h.wakeFD.Clear()
	h.mu.Lock()
	asyncEvents, tooManyClosed := h.asyncEvents, len(h.closed) > maxClosed
	h.asyncEvents = nil
	h.mu.Unlock()
	for _, event := range asyncEvents {
		for _, e := range h.byQP {
			if event.Type == verbs.EventDeviceFatal || event.Element == uintptr(unsafe.Pointer(e.sender.QP())) {
				e.fail(e.connectionID.newLostError(eventTexts[event.Type]))
			}
		}
	}
	if tooManyClosed {
		h.reapClosed(maxClosed / 2)
	}
}
