package ucttest

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/gocx-project/gocx/ucs/leaktest"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// A check runs on a fresh pair of endpoints, if the transport has what it needs.
type check struct {
	name  string
	needs uct.Caps
	// unless are the capabilities that excuse a transport.
	unless uct.Caps
	// twoEnds says that the check makes no sense for an endpoint that is its own peer.
	twoEnds bool
	run     func(*pair)
}

var generalChecks = []check{
	{name: "Attr", run: checkAttr},
	{name: "Unsupported", run: checkUnsupported},
	{name: "IdleFlushAndPush", run: checkIdle},
	{name: "CloseBeforeStart", run: checkCloseBeforeStart},
}

// Run tests that a transport keeps the contract of package uct, as far as its
// capabilities go. It connects two loops of this process over each kind of
// socket given, by default [IPv4], and fails on a leaked descriptor, mapping or
// goroutine: so no other test may run in parallel.
func Run(t *testing.T, component uct.Component, sockets ...Socket) {
	t.Helper()
	if len(sockets) == 0 {
		sockets = []Socket{IPv4}
	}
	attr := queryAttr(t, component)
	for _, socket := range sockets {
		t.Run(string(socket), func(t *testing.T) {
			socket.Pair(t) // skips a kind that the machine lacks, and starts Go's netpoller
			runChecks(t, component, socket, attr, slices.Concat(generalChecks, messageChecks, recallChecks, lifecycleChecks), false)
			if attr.Caps&remoteCaps == 0 {
				return
			}
			checks := slices.Concat(remoteChecks, keyChecks)
			if slices.Contains(attr.Registers, memory.Host) {
				t.Run("Registered", func(t *testing.T) { runChecks(t, component, socket, attr, checks, false) })
			}
			if slices.Contains(attr.Allocates, memory.Host) {
				t.Run("Allocated", func(t *testing.T) { runChecks(t, component, socket, attr, checks, true) })
			}
		})
	}
}

const remoteCaps = uct.CapPut | uct.CapGet | uct.CapAtomic32 | uct.CapAtomic64

func queryAttr(t *testing.T, component uct.Component) uct.Attr {
	domain := openDomain(t, component)
	defer func() { must(t, domain.Close()) }()
	return domain.Attr()
}

func runChecks(t *testing.T, component uct.Component, socket Socket, attr uct.Attr, checks []check, allocated bool) {
	for _, c := range checks {
		if socket == TLS && strings.HasSuffix(c.name, "NotAllocate") { // crypto/tls does, for each record that it reads
			continue
		}
		if attr.Caps.Has(c.needs) && attr.Caps&c.unless == 0 && (!c.twoEnds || attr.Reach != uct.Process) {
			t.Run(c.name, func(t *testing.T) {
				leaktest.CheckIncludingDriver(t)
				p := newPair(t, component, socket)
				p.allocated = allocated
				c.run(p)
			})
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectKind(t testing.TB, what string, err, kind error) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Errorf("%s: got %v, expected %v", what, err, kind)
	}
}

func checkAttr(p *pair) {
	attr := p.attr
	if attr.Caps&(uct.CapMessages|remoteCaps) == 0 {
		p.Error("the transport can do nothing")
	}
	if attr.Caps.Has(uct.CapMessages) {
		if least := min(attr.MaxShort, attr.MaxBuffered, attr.MaxZeroCopy); least < uct.MinPayload {
			p.Errorf("a payload limit is %d, below %d", least, uct.MinPayload)
		}
		checkCost(p, "a message", attr.Message)
	}
	if attr.Caps&remoteCaps != 0 {
		if attr.MaxTransfer < regionSize || attr.MaxKey <= 0 || len(attr.Registers)+len(attr.Allocates) == 0 {
			p.Errorf("remote access needs keys, memory, and transfers of %d bytes: %+v", regionSize, attr)
		}
		checkCost(p, "a transfer", attr.Transfer)
	}
	for qualifier, of := range map[uct.Caps]uct.Caps{
		uct.CapRecall: uct.CapMessages, uct.CapLatePut: uct.CapPut, uct.CapDeviceAtomics: uct.CapAtomic32 | uct.CapAtomic64,
	} {
		if attr.Caps.Has(qualifier) && attr.Caps&of == 0 {
			p.Errorf("capability %#x describes operations that the transport lacks", qualifier)
		}
	}
	if attr.Caps.Has(uct.CapLocalRegion) && !slices.Contains(attr.Registers, memory.Host) {
		p.Error("local buffers need regions, but host memory cannot be registered")
	}
	if !slices.ContainsFunc(p.a.domain.Devices(), func(d uct.Device) bool { return d.Name != "" && d.Unusable == nil }) {
		p.Error("the domain lists no usable device")
	}
}

func checkCost(p *pair, what string, cost uct.Cost) {
	if valid := cost.Latency >= 0 && cost.Overhead > 0 && cost.PerByte > 0; !valid {
		p.Errorf("the cost of %s is %+v", what, cost)
	}
}

func checkUnsupported(p *pair) {
	if !p.attr.Caps.Has(uct.CapMessages) {
		for _, m := range sendMethods {
			expectKind(p, m.name, p.do(func(done uct.Completion) error { return m.send(p.a, 1, 1, buffer{}, done) }), status.ErrUnsupported)
		}
	}
	if p.attr.Caps&remoteCaps == 0 {
		_, err := p.a.ep.Import(make([]byte, p.attr.MaxKey))
		expectKind(p, "Import", err, status.ErrUnsupported)
	}
	spans := map[memory.Type]memory.Span{memory.Host: memory.HostSpan(make([]byte, 8)), memory.Device: deviceSpan(p, 8)}
	for kind, span := range spans {
		if !slices.Contains(p.attr.Registers, kind) {
			_, err := p.a.domain.Register(span, 0)
			expectKind(p, "Register of "+kind.String()+" memory", err, status.ErrUnsupported)
		}
		if !slices.Contains(p.attr.Allocates, kind) {
			_, err := p.a.domain.Allocate(8, kind, 0)
			expectKind(p, "Allocate of "+kind.String()+" memory", err, status.ErrUnsupported)
			continue
		}
		_, err := p.a.domain.Allocate(-1, kind, 0)
		expectKind(p, "Allocate of -1 bytes", err, status.ErrInvalid)
		_, err = p.a.domain.Allocate(1<<63-1, kind, 0)
		expectKind(p, "Allocate of 2^63-1 bytes", err, status.ErrLimit)
	}
}

func checkIdle(p *pair) {
	must(p, p.a.ep.Push(p.completion(p.a)))
	if !p.a.ep.Recall(p.completion(p.a)) {
		p.Error("Recall failed with nothing pending")
	}
	must(p, p.do(p.a.ep.Flush))
	p.arm(p.a)
	p.arm(p.b)
}

func checkCloseBeforeStart(p *pair) {
	a, b := p.connect()
	closed := make(chan error)
	go func() { closed <- a.Close() }()
	p.poll()
	must(p, errors.Join(<-closed, a.Close(), b.Close()))
}
