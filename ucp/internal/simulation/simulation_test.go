package simulation

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/uct/ucttest"
)

// A simulation is one seed's workers, and all that is known of their operations.
type simulation struct {
	random    *mathrand.Rand
	network   *ucttest.Network
	transport transportKind
	logs      *observer.ObservedLogs
	nodes     []*node
	sides     []*side
	actions   []func(*side) // each as often as its weight
	sizes     []int
	arena

	serial      int   // orders the starts and completions of operations
	pending     []*op // in the order started
	messages    []*message
	receives    []*receive
	batches     []*batch
	finalChecks []func() // checks that need to know how everything ended
	floodsLeft  int      // that may still come
	draining    bool     // handlers start nothing new
	idleRounds  int      // rounds since anything happened
	digest      uint64
}

// A node models a process: a context with one worker.
type node struct {
	*simulation
	index            int
	config           ucp.Config
	context          *ucp.Context
	worker           *ucp.Worker
	localSides       []*side
	lanes            []*lane     // not yet given to a side
	deferredReceives []func()    // each takes a message that was claimed or kept
	pool             *ucp.Region // memory that a peer on the host can map
	poolLeft         []byte
	shutDown         bool
	lateHandlerUnset bool // lateHandler is not set
	canceling        *op
	blockingCall
}

// A side is one end of a connection, and what is sent from there.
type side struct {
	*node
	id            int
	ep            *ucp.Endpoint
	peer          *side
	rails         []*lane // the message lane, and then any rails
	broken        bool    // the connection was cut
	closed        bool    // by the application
	closedAt      int     // by simulation.serial
	closeTimedOut bool    // that close reached its deadline
	unconfirmed   bool    // and said that completed sends may be lost
	disconnected  bool

	tagged []*message
	active map[ucp.HandlerID][]*message // not yet handled
	stream
	rmaState
}

func pick[T any](sim *simulation, choices ...T) T { return choices[sim.random.IntN(len(choices))] }

func (sim *simulation) oneIn(n int) bool { return sim.random.IntN(n) == 0 }

func (sim *simulation) pickSize() int { return sim.random.IntN(1 + pick(sim, sim.sizes...)) }

// recordEvent adds an event to the digest.
func (sim *simulation) recordEvent(event string, numbers ...int) {
	const prime = 0x100000001b3
	sim.digest = (sim.digest ^ uint64(len(event))) * prime
	for _, n := range numbers {
		sim.digest = (sim.digest ^ uint64(n)) * prime
	}
	if *tracing {
		fmt.Println(event, append([]int{}, numbers...))
	}
}

func newSimulation(seed int) *simulation {
	sim := &simulation{random: mathrand.New(mathrand.NewPCG(uint64(seed), 0))}
	faults := ucttest.NetworkConfig{
		Seed: uint64(seed), Holds: sim.oneIn(2), Recalls: sim.oneIn(2), LatePuts: sim.oneIn(8),
		MaxDelay: pick(sim, 1, 3, 8), QueueDepth: pick(sim, 1, 4, 64),
		FullRate: pick(sim, 0, 0.3), RegisterFailRate: pick(sim, 0, 0, 0.4), GetUnsupportedRate: pick(sim, 0, 0, 0.05),
	}
	sim.network, sim.transport = ucttest.NewNetwork(faults), pick(sim, simRDMA, simRDMA, simRDMA, simRDMA, simSocket, simMultiRail, simMultiRail, sameHost)
	sim.sizes = []int{0, 16, 16, 200, 200, 2100, 2100, 4000, 4000, 20 << 10, pick(sim, 20<<10, 100<<10)}
	if sim.transport == simMultiRail {
		sim.sizes = []int{0, 16, 16, 16, 16, 200, 200, 200, 200, 2100, 2100, 4000, 4000, 20 << 10, 2 * multiRailSize}
	}
	sim.floodsLeft = pick(sim, 0, 0, 0, 1)
	if *tracing {
		fmt.Printf("%s %+v\n", sim.transport, faults)
	}
	// Each seed leaves some kinds of step out, so that the others meet more often.
	sim.addActions(20, (*side).sendTagged, (*side).receive)
	sim.addActions(4, (*side).probe)
	sim.addActions(10, (*side).sendActive)
	sim.addActions(1, (*side).toggleHandler)
	sim.addActions(6, (*side).write, (*side).read)
	sim.addActions(8, (*side).startRMA, (*side).startRMA, (*side).startAtomic, (*side).flush)
	sim.addActions(1, (*side).replaceRegion, (*side).closeBufferRegions)
	sim.addActions(8, (*side).cancel)
	sim.addActions(2, (*side).startDeferredReceives)
	sim.addActions(1, (*side).injectFault)
	sim.actions = append(sim.actions, (*side).checkBounds)
	return sim
}

func (sim *simulation) addActions(weight int, actions ...func(*side)) {
	for range weight * pick(sim, 0, 1, 1, 2) {
		sim.actions = append(sim.actions, actions...)
	}
}

func (sim *simulation) build() {
	core, logs := observer.New(zap.WarnLevel)
	sim.logs = logs
	for number := range pick(sim, 2, 3, 3, 4) {
		n := &node{simulation: sim, index: number}
		n.config = ucp.Config{
			Logger: zap.New(core), NoMemoryEvents: true, NetDevices: "all", MaxRendezvousRails: 4, CacheMaxSize: "inf",
			RendezvousThreshold: pick(sim, "auto", "0", "100", "8k", "inf"), RendezvousScheme: pick(sim, "auto", "am", "get_zcopy"),
			EagerCredit: pick(sim, 64<<10, 256<<10), HeaderBudget: pick(sim, 1, 20, 1000), CacheMaxRegions: pick(sim, "0", "3", "100"),
		}
		n.config.Components, n.config.Transports = n.newTransports()
		n.open()
		if sim.nodes = append(sim.nodes, n); number > 0 {
			sim.connect(n, sim.nodes[sim.random.IntN(number)])
		}
	}
	if sim.oneIn(2) { // closes a ring, or doubles a connection
		sim.connect(sim.nodes[0], sim.nodes[len(sim.nodes)-1])
	}
}

func (n *node) open() {
	var err error
	n.context, err = ucp.Open(n.config)
	must(err)
	n.worker, err = n.context.NewWorker(ucp.WorkerConfig{SingleOwner: n.oneIn(2), OnDisconnect: n.onDisconnect})
	must(err)
	if !n.worker.SingleOwner() {
		stopBackgroundGoroutine(n.worker)
	}
	if n.transport == sameHost {
		n.pool, err = n.context.Allocate(256<<10, ucp.RegionConfig{})
		must(err)
		n.poolLeft = n.pool.Bytes()
	}
	n.worker.SetHandler(readyHandler, n.handle)
	n.worker.SetHandler(lateHandler, n.handle)
	n.worker.SetHandler(noticeHandler, n.onNotice)
}

func (sim *simulation) connect(dialer, acceptor *node) {
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()
	l, err := acceptor.worker.Listen("@gocx-simulation-" + rand.Text())
	must(err)
	dialed, err := dialer.worker.Dial(ctx, l.Addr().String())
	must(err)
	accepted, err := l.Accept(ctx)
	must(errors.Join(err, l.Close()))
	a, b := dialer.addSide(dialed), acceptor.addSide(accepted)
	a.peer, b.peer = b, a
}

func (n *node) addSide(ep *ucp.Endpoint) *side {
	s := &side{node: n, id: len(n.sides), ep: ep, rails: n.lanes, active: map[ucp.HandlerID][]*message{}}
	for _, l := range s.rails {
		l.side = s
	}
	n.sides, n.localSides, n.lanes = append(n.sides, s), append(n.localSides, s), nil
	return s
}

func (n *node) findSide(ep *ucp.Endpoint) *side {
	for _, s := range n.localSides {
		if s.ep == ep {
			return s
		}
	}
	return nil
}

const steps = 400

func (sim *simulation) run() {
	maxPolls := pick(sim, 2, 6, 20)
	for range steps {
		if s := pick(sim, sim.sides...); s.isBlocked() || sim.oneIn(2) {
			for range 1 + sim.random.IntN(maxPolls) {
				s.pollOnce()
			}
		} else {
			pick(sim, sim.actions...)(s)
			sim.collectCompleted()
		}
		if sim.oneIn(10) {
			sim.advanceClock(pick(sim, time.Microsecond, 100*time.Microsecond, time.Millisecond, 10*time.Millisecond, 30*time.Millisecond, pick(sim, 0, 0, time.Second)))
		}
	}
	sim.finish()
}
