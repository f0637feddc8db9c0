package ucttest

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/internal/direct"
)

// NetworkConfig sets the delays and faults of a [Network]. The zero value works.
type NetworkConfig struct {
	// Seed decides every random choice.
	Seed uint64
	// MaxDelay is the most polls that one step of an operation takes. Zero means 8.
	MaxDelay int
	// QueueDepth is how many operations an endpoint has in flight. Zero means 16.
	QueueDepth int
	// FullRate is the share of operations that get [uct.ErrFull] although there is capacity.
	FullRate float64
	// RegisterFailRate is the share of registrations that fail with [status.ErrLimit].
	RegisterFailRate float64
	// GetUnsupportedRate is the share of gets that fail, at once or late, with [status.ErrUnsupported].
	GetUnsupportedRate float64
	// Holds enables send coalescing, [uct.CapHolds], on sim_msg: a message leaves only when its sender polls.
	Holds bool
	// Recalls lets sim_msg detach zero-copy sends from their buffers, with [uct.CapRecall]. Without it,
	// Recall of a pending send fails.
	Recalls bool
	// LatePuts gives sim_rma [uct.CapLatePut]: a put that has completed lands even if its target is closed first.
	LatePuts bool
	// KeepsPages makes a registration of host memory hold pages, as a NIC's does,
	// and not an address or a Go object. Once the memory is unmapped or collected,
	// operations reach what it held at registration, whatever is at its address
	// now. Memory outside Go's heap then counts against ulimit -l.
	KeepsPages bool
}

// A Network simulates hardware between loops of one process. It has what
// copying transports hide: late completion, registration, lanes that overtake
// each other, and memory that the CPU cannot touch.
//
// Delays count polls, so a run with one seed repeats exactly if one goroutine
// opens the interfaces and drives the loops without parking. Loops may also
// have a goroutine each, and park.
//
// A call that the contract forbids, such as closing a region twice, panics.
type Network struct {
	config NetworkConfig

	// mu guards all state of the network and what it made, unless marked as its
	// owner's. It is never held during a call of a Receiver or Completion.
	mu        sync.Mutex
	opened    uint64 // domains and interfaces, ever
	sources   map[*uct.Loop]*loopSource
	waiting   map[string]*endpoint // in a handshake, by ticket
	links     map[[2]uint64]uint64 // how many each pair of interfaces has made
	endpoints map[*endpoint]bool
	regions   map[uint64]*region
	devices   map[*region]bool // the regions that own device memory
	keys      int
	atomics   atomicUnit

	pinned        map[*memory.Span]bool
	streams       []*Stream
	failingCopies bool

	freeMessages  direct.FreeList[message]
	freeTransfers direct.FreeList[transfer]
}

// NewNetwork returns a network with no links. It needs no closing.
func NewNetwork(config NetworkConfig) *Network {
	config.MaxDelay = cmp.Or(max(config.MaxDelay, 0), 8)
	config.QueueDepth = cmp.Or(max(config.QueueDepth, 0), 16)
	return &Network{
		config:  config,
		sources: map[*uct.Loop]*loopSource{}, waiting: map[string]*endpoint{}, links: map[[2]uint64]uint64{},
		endpoints: map[*endpoint]bool{}, regions: map[uint64]*region{}, devices: map[*region]bool{},
		atomics: atomicUnit{result: make([]byte, 8)}, pinned: map[*memory.Span]bool{},
	}
}

// Components returns the two transports: "sim_msg" carries messages, and
// "sim_rma" puts, gets and applies atomics, on host and device memory.
func (n *Network) Components() []uct.Component {
	// With these costs a get beats messages from about 8 KiB.
	registration := uct.Cost{Overhead: 200, PerByte: 0.001}
	messages := uct.Attr{
		Caps:     uct.CapMessages | uct.CapLocalRegion,
		Reach:    uct.Network,
		MaxShort: uct.MinPayload, MaxBuffered: 3000, MaxZeroCopy: 12 << 10,
		MaxKey:       keySize,
		Registers:    []memory.Type{memory.Host},
		Message:      uct.Cost{Latency: 1000, Overhead: 100, PerByte: 0.5},
		Registration: registration,
	}
	if n.config.Holds {
		messages.Caps |= uct.CapHolds
	}
	if n.config.Recalls {
		messages.Caps |= uct.CapRecall
	}
	both := []memory.Type{memory.Host, memory.Device}
	transfers := uct.Attr{
		Caps:        uct.CapPut | uct.CapGet | uct.CapAtomic32 | uct.CapAtomic64 | uct.CapDeviceAtomics | uct.CapLocalRegion,
		Reach:       uct.Network,
		MaxTransfer: 32 << 10,
		MaxKey:      keySize,
		Registers:   both, Allocates: both,
		Transfer:     uct.Cost{Latency: 1000, Overhead: 100, PerByte: 0.05},
		Registration: registration,
	}
	if n.config.LatePuts {
		transfers.Caps |= uct.CapLatePut
	}
	return []uct.Component{&component{n, "sim_msg", messages}, &component{n, "sim_rma", transfers}}
}

// Cut disconnects every link: each fails with [status.ErrPeerLost], and loses what is in flight. New links work.
func (n *Network) Cut() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for e := range n.endpoints {
		e.failLink(fmt.Errorf("%w: the simulated link was cut", status.ErrPeerLost))
	}
}

// Live counts the open resources of a [Network].
type Live struct {
	Endpoints int
	Regions   int
	Keys      int // imported ones
	Pins      int
}

// Live returns the counts of open resources, which are zero when nothing has leaked.
func (n *Network) Live() Live {
	n.mu.Lock()
	defer n.mu.Unlock()
	return Live{len(n.endpoints), len(n.regions), n.keys, len(n.pinned)}
}

// random returns the generator for the thing that the numbers identify.
func (n *Network) random(identity ...uint64) *rand.Rand {
	var stream uint64
	for _, number := range identity {
		stream = rand.NewPCG(stream, number).Uint64()
	}
	return rand.New(rand.NewPCG(n.config.Seed, stream))
}

type component struct {
	network *Network
	name    string
	attr    uct.Attr
}

func (c *component) Name() string { return c.name }

func (c *component) Open(config uct.Config) ([]uct.Domain, error) {
	if config.NoDirect && c.attr.Caps.Has(uct.CapGet) {
		return nil, direct.ErrDisabled
	}
	n := c.network
	n.mu.Lock()
	defer n.mu.Unlock()
	n.opened++
	return []uct.Domain{&domain{component: c, random: n.random(n.opened)}}, nil
}
