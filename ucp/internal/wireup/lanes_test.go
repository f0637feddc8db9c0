package wireup

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
)

// reader makes a transport look like one that reads memory, with or without messages.
// Unlike cma, it works whatever the kernel allows.
func reader(name string, also uct.Caps) option {
	return edit(name, func(t *Transport) {
		t.Attr.Caps, t.Attr.Registers = uct.CapGet|also, []memory.Type{memory.Host}
	})
}

func withLatency(name string, latency float64) option {
	return edit(name, func(t *Transport) { t.Attr.Message = uct.Cost{Latency: latency} })
}

func withUnavailable(name, reason string) option {
	return func(s *setup) { s.Unavailable = append(s.Unavailable, Rejection{name, reason}) }
}

func TestLaneChoice(t *testing.T) {
	type side struct {
		transports string
		options    []option
		reasons    map[string]string
	}
	type why = map[string]string
	broken := errors.New("no cable")
	for name, c := range map[string]struct {
		roleDialer, roleAcceptor side
		lanes                    []string
	}{
		"the cheapest wins, whatever the order": {
			side{"tcp self shm", nil, why{"tcp": "shm costs less", "self": "it connects a worker only to itself"}},
			side{"tcp shm", nil, why{"tcp": "shm costs less"}},
			[]string{"shm"},
		},
		"the dialer's costs decide": {
			side{"shm tcp", []option{withLatency("tcp", 1), withLatency("shm", 2)}, why{"shm": "tcp costs less"}},
			side{"shm tcp", nil, why{"shm": "tcp costs less"}},
			[]string{"tcp"},
		},
		"a failure on one side moves both on": {
			side{"shm tcp", nil, why{"shm": "on the peer: no cable"}},
			side{"shm tcp", []option{withConnectError("shm", broken)}, why{"shm": "no cable"}},
			[]string{"tcp"},
		},
		"what one side lacks": {
			side{"shm other=shm tcp", []option{withUnavailable("rc", "no device")}, why{
				"shm": "on the peer: not in TLS", "other": "the peer does not have it", "rc": "no device", "gpu": "on the peer: no driver",
			}},
			side{"tcp", []option{withUnavailable("shm", "not in TLS"), withUnavailable("gpu", "no driver")}, why{
				"shm": "not in TLS", "other": "only the peer has it", "rc": "on the peer: no device", "gpu": "no driver",
			}},
			[]string{"tcp"},
		},
		"readers follow the message lane": {
			side{"get=shm bad=shm tcp", []option{reader("get", 0), reader("bad", 0), withConnectError("bad", broken)}, why{"bad": "no cable"}},
			side{"tcp bad=shm get=shm", []option{reader("get", 0), reader("bad", 0)}, why{"bad": "on the peer: no cable"}},
			[]string{"tcp", "get"},
		},
		"a transport with both abilities is one lane": {
			side{"rc=shm", []option{reader("rc", uct.CapMessages)}, why{}},
			side{"rc=shm", []option{reader("rc", uct.CapMessages)}, why{}},
			[]string{"rc"},
		},
		"a dearer message transport still reads": {
			side{"rc=tcp shm", []option{reader("rc", uct.CapMessages)}, why{}},
			side{"rc=tcp shm", []option{reader("rc", uct.CapMessages)}, why{}},
			[]string{"shm", "rc"},
		},
		"an ability counts only if both have it": {
			side{"get=shm tcp", []option{reader("get", 0)}, why{"get": "it neither carries messages nor reads host memory"}},
			side{"get=shm tcp", nil, why{"get": "it neither carries messages nor reads host memory"}},
			[]string{"tcp"},
		},
		"domains of one name pair up in order": {
			side{"shm shm", []option{withConnectError("shm", broken)}, why{"shm": "no cable"}},
			side{"shm shm", nil, why{"shm": "on the peer: no cable"}},
			[]string{"shm"},
		},
	} {
		for _, network := range []string{"tcp", "unix"} {
			t.Run(name+"/"+network, func(t *testing.T) {
				a := newWorker(t, c.roleDialer.transports, c.roleDialer.options...)
				b := newWorker(t, c.roleAcceptor.transports, c.roleAcceptor.options...)
				address := anyPort
				if network == "unix" {
					address = b.self.id.socketName()
				}
				atA, atB := a.mustDial(b.mustListen(address, ""), "")
				assertEqual(t, "lanes", c.lanes, laneNames(atA))
				assertEqual(t, "the dialer's reasons", c.roleDialer.reasons, reasons(atA))
				assertEqual(t, "the acceptor's reasons", c.roleAcceptor.reasons, reasons(atB))
				exchangeMessages(a, atA, b, atB)
				assertEqual(t, "warnings", 0, a.logs.Len()+b.logs.Len())
			})
		}
	}
}

// A sandbox may deny cma; it must then be explained instead.
func TestCrossMemoryAttachIsLaneOrExplained(t *testing.T) {
	a, b := newWorker(t, "self cma tcp shm"), newWorker(t, "self cma tcp shm")
	link := a.mustConnect(b.mustAddress())
	expected := []string{"shm", "cma"}
	if reasons(link)["cma"] != "" {
		expected = expected[:1]
	}
	assertEqual(t, "lanes", expected, laneNames(link))
	exchangeMessages(a, link, b, b.awaitLinks(1))
}

func TestHostTransportsAreSkippedForRemotePeer(t *testing.T) {
	var calls atomic.Int32
	options := []option{withConnectError("shm", uct.ErrNotLocal), withConnectCounter("cma", &calls)}
	a, b := newWorker(t, "shm cma tcp", options...), newWorker(t, "shm cma tcp", options...)
	atA, atB := a.mustDial(b.mustListen(anyPort, ""), "")
	assertEqual(t, "reasons", map[string]string{"shm": uct.ErrNotLocal.Error(), "cma": uct.ErrNotLocal.Error()}, reasons(atA))
	assertEqual(t, "attempts at cma", 0, calls.Load())
	exchangeMessages(a, atA, b, atB)
}

func TestRelayFromTCPToUnixSocket(t *testing.T) {
	a, b := newWorker(t, "shm cma tcp"), newWorker(t, "shm cma tcp")
	l := b.mustListen(filepath.Join(t.TempDir(), "s"), "")
	inner := rawDial(t, l.Addr())
	relay := startFakeServer(t, func(external net.Conn) {
		var copying sync.WaitGroup
		copying.Go(func() { _, _ = io.Copy(inner, external) })
		_, _ = io.Copy(external, inner)
		copying.Wait()
	})
	atA, err := a.Dial(testContext(t), relay.Addr().String(), nil, nil)
	must(t, err)
	atB, err := l.Accept(testContext(t))
	must(t, err)
	assertEqual(t, "lanes", []string{"tcp"}, laneNames(atA))
	exchangeMessages(a, atA, b, atB)
}

func TestNothingInCommon(t *testing.T) {
	for name, transports := range map[string][2]string{"over tcp": {"shm", "tcp"}, "over unix": {"tcp", "shm"}} {
		t.Run(name, func(t *testing.T) {
			localValue, peerValue := transports[0], transports[1]
			a := newWorker(t, localValue+" cma", withUnavailable(peerValue, "left out here"))
			b := newWorker(t, peerValue+" cma", withUnavailable(localValue, "left out there"))
			_, err := a.Connect(testContext(t), b.mustAddress())
			assertError(t, err, status.ErrUnreachable, localValue+": on the peer: left out there", peerValue+": left out here", "cma: it carries no messages")
			assertContains(t, b.awaitWarning(), peerValue+": on the peer: left out here", localValue+": left out there")
			assertEqual(t, "links", 0, len(a.links())+len(b.links()))
		})
	}
}

func TestLaneThatRunsOutOfDescriptorsNamesTheLimit(t *testing.T) {
	a, b := newWorker(t, "shm", withConnectError("shm", sys.AnnotateFDLimit(unix.EMFILE))), newWorker(t, "shm")
	_, err := a.Connect(testContext(t), b.mustAddress())
	assertError(t, err, status.ErrLimit, "ulimit -n")
}

func TestLinkDescribesPeer(t *testing.T) {
	a := newWorker(t, "tcp", withUnavailable("x\n", "\x1b[2J"), func(s *setup) { s.Name, s.Limits = "rank\n0", Limits{EagerCredit: 1 << 40} })
	b := newWorker(t, "tcp", func(s *setup) { s.Limits = Limits{EagerCredit: 7} })
	l := b.mustListen(anyPort, "")
	atA, atB := a.mustDial(l, "")
	host, err := os.Hostname()
	must(t, err)
	assertEqual(t, "the acceptor", fmt.Sprintf("pid %d on %s via %s", os.Getpid(), host, l.Addr()), atA.Peer)
	assertContains(t, atB.Peer, `rank\n0, pid `)
	assertEqual(t, "limits", []Limits{{7}, {1 << 40}}, []Limits{atA.Limits, atB.Limits})
	assertEqual(t, "reasons", []Rejection{{`x\n`, `on the peer: \x1b[2J`}}, atB.Rejected)
	assertEqual(t, "handshakes done", 2, a.counters.Done.Load()+b.counters.Done.Load())
}

// The acceptor is still reading its last status when the dialer's first message arrives.
func TestFirstMessageIsNotLost(t *testing.T) {
	a, b := newWorker(t, "tcp"), newWorker(t, "tcp")
	l := b.mustListen(anyPort, "")
	for range 50 {
		atA, err := a.Dial(testContext(t), l.Addr().String(), nil, nil)
		must(t, err)
		a.start(atA).sendText("first")
		a.closeAllLinks()
		atB, err := l.Accept(testContext(t))
		must(t, err)
		b.start(atB).expect("first")
	}
}
