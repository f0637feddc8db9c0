package ucp

import (
	"context"
	"crypto/tls"
	"errors"
	"hash/crc32"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gocx-project/gocx/ucs/leaktest"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ucttest"
)

// A transportConfig selects the transports of a fixture.
type transportConfig struct {
	name          string
	transportList string   // the setting TLS
	listenAddress string   // empty if the worker connects to itself
	lanes         []string // the lanes that an endpoint must get
	hasDirectGet  bool     // a receiver can read its sender's memory
	simConfig     *ucttest.NetworkConfig
	tls           *tls.Config
	// components drive hardware, whose devices the fixture does not choose.
	components []uct.Component
}

var (
	overSelf = transportConfig{name: "self", transportList: "self", lanes: []string{"self"}, hasDirectGet: true}
	overShm  = transportConfig{name: "shm", transportList: `\shm`, listenAddress: "127.0.0.1:0", lanes: []string{"shm"}}
	overCMA  = transportConfig{name: "shm+cma", transportList: "sm", listenAddress: "127.0.0.1:0", lanes: []string{"shm", "cma"}, hasDirectGet: true}
	overTCP  = transportConfig{name: "tcp4", transportList: "tcp", listenAddress: "127.0.0.1:0", lanes: []string{"tcp"}}
	overTCP6 = transportConfig{name: "tcp6", transportList: "tcp", listenAddress: "[::1]:0", lanes: []string{"tcp"}}
	overTLS  = transportConfig{name: "tcp+tls", transportList: "tcp", listenAddress: "127.0.0.1:0", lanes: []string{"tcp"}, tls: ucttest.LoopbackTLS()}
	overSim  = newSimTransport("sim", ucttest.NetworkConfig{Seed: 1})
	// overFaultySim buffers messages, and fails some sends, registrations and gets.
	overFaultySim = newSimTransport("faultysim", ucttest.NetworkConfig{Seed: 2, Holds: true, FullRate: 0.2, RegisterFailRate: 0.2, GetUnsupportedRate: 0.01})

	allTransports = []transportConfig{overSelf, overShm, overCMA, overTCP, overTCP6, overTLS, overSim, overFaultySim}
	// peerTransports have one of each kind of lane between two workers.
	peerTransports = []transportConfig{overCMA, overTCP, overTLS, overSim}
)

func newSimTransport(name string, network ucttest.NetworkConfig) transportConfig {
	return transportConfig{name: name, transportList: "sim_msg,sim_rma", listenAddress: "127.0.0.1:0", lanes: []string{"sim_msg", "sim_rma"}, hasDirectGet: true, simConfig: &network}
}

// A protocolConfig makes messages take one protocol.
type protocolConfig struct{ name, threshold, scheme string }

var (
	byCost              = protocolConfig{"default", "auto", "auto"}
	forceEager          = protocolConfig{"eager", "inf", "auto"}
	forceRendezvousCopy = protocolConfig{"am", "0", "am"}
	forceRendezvousGet  = protocolConfig{"get", "0", "get_zcopy"}
	forceRendezvousAuto = protocolConfig{"measured", "0", "auto"}
	allProtocols        = []protocolConfig{byCost, forceEager, forceRendezvousCopy, forceRendezvousGet, forceRendezvousAuto}
)

const (
	fixtureCredit = 1 << 20
	// rendezvousSize goes by rendezvous in every fixture, since it is over half the credit.
	rendezvousSize = 600 << 10
	// testTimeout ends a check that hangs.
	testTimeout = 20 * time.Second
)

// A setup says how to build a fixture.
type setup struct {
	transport   transportConfig
	protocol    protocolConfig
	singleOwner bool
	configure   func(*Config)
}

// combineSetups returns the product of transports, protocols and both kinds of worker, without those that differ in name only.
func combineSetups(transports []transportConfig, protocols ...protocolConfig) (all []setup) {
	for _, transport := range transports {
		for _, protocol := range protocols {
			if transport.hasDirectGet || protocol != forceRendezvousGet && protocol != forceRendezvousAuto {
				all = append(all, setup{transport: transport, protocol: protocol}, setup{transport: transport, protocol: protocol, singleOwner: true})
			}
		}
	}
	return all
}

func keepSingleOwner(all []setup) []setup {
	return slices.DeleteFunc(all, func(s setup) bool { return !s.singleOwner })
}

func keepSharedWorkers(all []setup) []setup {
	return slices.DeleteFunc(all, func(s setup) bool { return s.singleOwner })
}

func withConfig(all []setup, configure func(*Config)) []setup {
	for i := range all {
		all[i].configure = configure
	}
	return all
}

func (s setup) String() string {
	kind := "shared"
	if s.singleOwner {
		kind = "single"
	}
	return s.transport.name + "/" + s.protocol.name + "/" + kind
}

// runOnAllSetups runs a check on every transport config, with every protocol and both kinds of worker.
func runOnAllSetups(t *testing.T, check func(*fixture)) {
	runParallel(t, combineSetups(allTransports, allProtocols...), check)
}

// retargetSetups lets a build tag move the checks to hardware.
var retargetSetups = func(_ *testing.T, all []setup) []setup { return all }

// selectSetups returns the setups that a table has in this build. With none, the test would pass without a check.
func selectSetups(t *testing.T, all []setup) []setup {
	t.Helper()
	selected := retargetSetups(t, all)
	if len(selected) == 0 {
		t.Fatalf("none of the table's %d setups runs in this build", len(all))
	}
	return selected
}

// sampleSetups keeps a third of the setups under -short, for the race detector and emulators. Which third depends on the test.
func sampleSetups(t *testing.T, all []setup) (kept []setup) {
	if !testing.Short() || len(all) < 6 {
		return all
	}
	for i := int(crc32.ChecksumIEEE([]byte(t.Name())) % 3); i < len(all); i += 3 {
		kept = append(kept, all[i])
	}
	return kept
}

var leakChecked sync.Map // of tests

// checkLeaks checks a test once, since its later fixtures close while the earlier ones are still open.
func checkLeaks(t *testing.T) {
	if _, already := leakChecked.LoadOrStore(t, true); !already {
		leaktest.Check(t)
		t.Cleanup(func() { leakChecked.Delete(t) })
	}
}

// runParallel runs a check on a new fixture of each setup, in parallel.
func runParallel(t *testing.T, all []setup, check func(*fixture)) {
	checkLeaks(t)
	for _, s := range sampleSetups(t, selectSetups(t, all)) {
		t.Run(s.String(), func(t *testing.T) {
			t.Parallel()
			check(newFixture(t, s))
		})
	}
}

// runSerial is runParallel without the parallelism, for checks that measure the whole process.
func runSerial(t *testing.T, all []setup, check func(*fixture)) {
	checkLeaks(t)
	for _, s := range selectSetups(t, all) {
		t.Run(s.String(), func(t *testing.T) { check(newFixture(t, s)) })
	}
}

// A fixture is two connected workers, a and b, which over self are one. The test's
// goroutine owns them all. At its end it fails if the library has warned of
// something that the check did not consume, or has leaked a resource of the simulated network.
type fixture struct {
	*testing.T
	setup
	ctx         context.Context
	context     *Context
	logs        *observer.ObservedLogs
	network     *ucttest.Network
	workers     []*Worker
	a, b        *Worker
	ab, ba      *Endpoint // from a to b, and back
	disconnects chan disconnect
}

type disconnect struct {
	ep  *Endpoint
	err error
}

func newFixture(t *testing.T, s setup) *fixture {
	f := newEmptyFixture(t, s)
	if f.a = f.newWorker("a"); s.transport.listenAddress == "" {
		f.b, f.ab = f.a, f.connect(f.a, f.a)
		f.ba = f.ab
	} else {
		f.b = f.newWorker("b")
		f.ab, f.ba = f.dialPair(f.a, f.b)
	}
	if !slices.Contains(f.ab.Transports(), "cma") && s.transport.name == overCMA.name {
		t.Skipf("no cma here:\n%s", f.ab.Explain())
	}
	f.requireEqual("lanes", f.ab.Transports(), s.transport.lanes)
	return f
}

// newEmptyFixture returns a fixture with no workers.
func newEmptyFixture(t *testing.T, s setup) *fixture {
	if !strings.Contains(t.Name(), "/") { // subtests may run in parallel, so their parent checks
		checkLeaks(t)
	}
	if s.transport.name == overTCP6.name {
		ucttest.IPv6.Listen(t) // skips on a machine without it
	}
	ctx, stop := context.WithTimeout(context.Background(), testTimeout)
	core, logs := observer.New(zap.WarnLevel)
	f := &fixture{T: t, setup: s, ctx: ctx, logs: logs, disconnects: make(chan disconnect, 1024)}
	config := Config{
		Logger: zap.New(core), Transports: s.transport.transportList, NetDevices: "lo", EagerCredit: fixtureCredit,
		RendezvousThreshold: s.protocol.threshold, RendezvousScheme: s.protocol.scheme,
	}
	if s.transport.simConfig != nil {
		f.network = ucttest.NewNetwork(*s.transport.simConfig)
		config.Components = f.network.Components()
	}
	if s.transport.components != nil {
		config.Components, config.NetDevices, config.MaxRendezvousRails = s.transport.components, "", 1
	}
	if s.configure != nil {
		s.configure(&config)
	}
	var err error
	f.context, err = Open(config)
	f.requireNoError(err)
	t.Cleanup(func() {
		defer stop()
		for _, entry := range logs.FilterLevelExact(zap.WarnLevel).All() {
			t.Errorf("unexpected warning: %s %v", entry.Message, entry.ContextMap())
		}
		f.requireNoError(f.context.Close())
		if f.network != nil {
			f.requireEqual("resources leaked on the network", f.network.Live(), ucttest.Live{})
		}
	})
	return f
}

func (f *fixture) newWorker(name string) *Worker {
	w, err := f.context.NewWorker(WorkerConfig{
		Name: name, SingleOwner: f.singleOwner, TLS: f.transport.tls,
		OnDisconnect: func(ep *Endpoint, err error) { f.disconnects <- disconnect{ep, err} },
	})
	f.requireNoError(err)
	f.workers = append(f.workers, w)
	return w
}

// dialPair has one worker dial another.
func (f *fixture) dialPair(dialer, acceptor *Worker) (dialed, accepted *Endpoint) {
	l, err := acceptor.Listen(f.transport.listenAddress)
	f.requireNoError(err)
	dialed, err = dialer.Dial(f.ctx, l.Addr().String())
	f.requireNoError(err)
	accepted, err = l.Accept(f.ctx)
	f.requireNoError(errors.Join(err, l.Close()))
	return dialed, accepted
}

func (f *fixture) connect(from, to *Worker) *Endpoint {
	address, err := to.Address()
	f.requireNoError(err)
	ep, err := from.Connect(f.ctx, address)
	f.requireNoError(err)
	return ep
}
