package job

import (
	"fmt"
	"slices"

	"github.com/gocx-project/gocx/ucp"
)

// The coordinator implements the barriers, on rank 0. It runs only in its worker's handlers, one at a
// time, so it needs neither a lock nor the application.
type coordinator struct {
	messageCipher messageCipher
	// closeRoot is called before any rank is released. A rank that joined its next job at once would
	// otherwise connect to this job's root, and find its rank in use.
	closeRoot func()

	ranks       []rankState // by rank
	rankOf      map[*ucp.Endpoint]int
	waiting     int
	started     bool      // all ranks have joined, so none can be replaced
	failure     *response // to every barrier from now on
	failureSent bool      // every registered rank has been sent the failure
}

type rankState struct {
	ep         *ucp.Endpoint // nil until the rank registers
	workerInfo workerInfo
	waiting    bool
}

func newCoordinator(size int, closeRoot func()) *coordinator {
	return &coordinator{closeRoot: closeRoot, ranks: make([]rankState, size), rankOf: map[*ucp.Endpoint]int{}}
}

func (c *coordinator) handle(m *ucp.Message) {
	r, err := unseal(c.messageCipher, m.Data, (*request).isValid)
	rank, registered := c.rankOf[m.Endpoint]
	switch {
	case err != nil:
		c.refuse(m.Endpoint, "it could not read the request, which may be from another version of gocx")
	case r.Verb == verbCancel:
		if registered && c.ranks[rank].waiting { // or else its answer is on the way
			c.failure = &response{Missing: c.missingRanks()}
			c.broadcastFailure()
		}
	case c.failure != nil && registered:
		c.broadcastFailure()
	case c.failure != nil:
		reply(m.Endpoint, seal(c.messageCipher, *c.failure))
	case r.Verb == verbJoin && !registered:
		c.register(m.Endpoint, r)
	case r.Verb == verbBarrier && registered && !c.ranks[rank].waiting:
		c.enterBarrier(rank)
	default:
		c.refuse(m.Endpoint, "the request is out of sequence")
	}
}

func (c *coordinator) register(ep *ucp.Endpoint, r request) {
	switch {
	case r.Size != len(c.ranks):
		c.refuse(ep, fmt.Sprintf("its job has %d ranks, not %d", len(c.ranks), r.Size))
	case c.ranks[r.Rank].ep != nil:
		c.refuse(ep, fmt.Sprintf("rank %d is taken, by %s", r.Rank, c.ranks[r.Rank].ep))
	default:
		c.ranks[r.Rank], c.rankOf[ep] = rankState{ep: ep, workerInfo: r.Worker}, r.Rank
		c.enterBarrier(r.Rank)
	}
}

func (c *coordinator) enterBarrier(rank int) {
	c.ranks[rank].waiting = true
	c.waiting++
	if c.waiting < len(c.ranks) {
		return
	}
	var passed response
	if !c.started {
		c.closeRoot()
		for _, s := range c.ranks {
			passed.Workers = append(passed.Workers, s.workerInfo)
		}
	}
	c.started = true
	c.release(passed)
}

// handleDisconnect unregisters a rank that leaves before the job starts, since Kubernetes and torchrun
// restart it. After the start, its leaving fails every barrier.
func (c *coordinator) handleDisconnect(ep *ucp.Endpoint, _ error) {
	rank, registered := c.rankOf[ep]
	if !registered || c.failure != nil {
		return
	}
	if c.started {
		// With nobody waiting, this may be the job's orderly end.
		c.failure = (&response{Left: &rank})
		if c.waiting > 0 {
			c.broadcastFailure()
		}
		return
	}
	delete(c.rankOf, ep)
	c.ranks[rank] = rankState{}
	c.waiting--
}

func (c *coordinator) missingRanks() (ranks []int) {
	for rank, s := range c.ranks {
		if !s.waiting {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// broadcastFailure also notifies the ranks that have not entered the barrier. Rank 0 may have exited
// by then, and would be reported as the cause.
func (c *coordinator) broadcastFailure() {
	if !c.failureSent {
		c.failureSent = true
		c.release(*c.failure)
	}
}

// release answers rank 0 last, because that may then close the worker.
func (c *coordinator) release(a response) {
	sealed := seal(c.messageCipher, a)
	for rank, s := range slices.Backward(c.ranks) {
		if s.ep != nil {
			c.ranks[rank].waiting = false
			reply(s.ep, sealed)
		}
	}
	c.waiting = 0
}

func (c *coordinator) refuse(ep *ucp.Endpoint, reason string) {
	reply(ep, seal(c.messageCipher, response{Refusal: reason}))
}

// reply ignores the result: a send fails only with its endpoint, which handleDisconnect handles.
func reply(ep *ucp.Endpoint, sealed []byte) {
	ep.StartSend(new(ucp.Request), responseTag, ucp.Bytes(sealed))
}
