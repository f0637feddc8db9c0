package ucp

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gocx-project/gocx/uct/ucttest"
)

var (
	dialSetups = combineSetups([]transportConfig{overCMA, overTCP, overTCP6, overSim}, byCost)
	// The simulated network has no device with an address.
	addressSetups = combineSetups([]transportConfig{overShm, overCMA, overTCP}, byCost)
)

func TestNothingIsReceivedBeforeAccept(t *testing.T) {
	runParallel(t, dialSetups, func(f *fixture) {
		l, err := f.b.Listen(f.transport.listenAddress)
		f.requireNoError(err)
		dialed, err := f.a.Dial(f.ctx, l.Addr().String())
		f.requireNoError(err)
		receive := startRecv(f.b, AnyTag, 8)
		f.requireSuccess(startSend(dialed, 1, getPayload(1, 8)))
		f.waitForIdle()
		f.requireEqual("received", receive.Done(), false)
		accepted, err := l.Accept(f.ctx)
		f.requireNoError(err)
		f.requireReceived(receive, accepted, 1, getPayload(1, 8))
		f.requireEqual("worker", accepted.Worker() == f.b, true)
	})
}

func TestListenOnAUnixSocket(t *testing.T) {
	runParallel(t, combineSetups([]transportConfig{overShm, overTCP}, byCost), func(f *fixture) {
		for _, address := range []string{filepath.Join(f.TempDir(), "s"), fmt.Sprintf("@gocx-test-%p-%d", f, time.Now().UnixNano())} {
			f.transport.listenAddress = address
			dialed, accepted := f.dialPair(f.a, f.b)
			f.requireEqual("lanes", dialed.Transports(), f.transport.lanes)
			f.requireDelivery(dialed, accepted)
		}
	})
}

func TestSecrets(t *testing.T) {
	f := newFixture(t, setup{transport: overTCP})
	secret := []byte("open sesame")
	l, err := f.b.Listen(f.transport.listenAddress, WithSecret(secret))
	f.requireNoError(err)
	clear(secret)
	for _, options := range [][]Option{nil, {WithSecret([]byte("open barley"))}, {WithSecret(secret)}} {
		_, err = f.a.Dial(f.ctx, l.Addr().String(), options...)
		f.requireErrorIs(err, ErrDenied)
	}
	dialed, err := f.a.Dial(f.ctx, l.Addr().String(), WithSecret([]byte("open sesame")))
	f.requireNoError(err)
	accepted, err := l.Accept(f.ctx)
	f.requireNoError(err)
	f.requireDelivery(dialed, accepted)
	f.logs.TakeAll()
}

func TestEmptySecretIsInvalid(t *testing.T) {
	f := newFixture(t, setup{transport: overTCP})
	l, err := f.b.Listen(f.transport.listenAddress)
	f.requireNoError(err)
	for _, secret := range [][]byte{nil, {}} {
		_, err = f.b.Listen(f.transport.listenAddress, WithSecret(secret))
		f.requireErrorIs(err, ErrInvalid)
		_, err = f.a.Dial(f.ctx, l.Addr().String(), WithSecret(secret))
		f.requireErrorIs(err, ErrInvalid)
	}
}

func TestDialAndListenDoNotPrintAWorkerAddress(t *testing.T) {
	f := newFixture(t, setup{transport: overTCP})
	address, err := f.b.Address()
	f.requireNoError(err)
	_, dialErr := f.a.Dial(f.ctx, string(address))
	_, listenErr := f.a.Listen(string(address))
	for op, err := range map[string]error{"dial": dialErr, "listen": listenErr} {
		f.requireErrorIs(err, ErrInvalid)
		expected := wrapError(op, nil, fmt.Errorf("%w: address is a worker's address, which only Connect takes", ErrInvalid))
		f.requireEqual("the error", err.Error(), expected.Error())
	}
}

func TestListenerClose(t *testing.T) {
	runParallel(t, dialSetups, func(f *fixture) {
		l, err := f.b.Listen(f.transport.listenAddress)
		f.requireNoError(err)
		_, err = f.a.Listen(l.Addr().String())
		f.requireEqual("listened twice on one port", err == nil, false)
		shortCtx, stop := context.WithTimeout(f.ctx, time.Millisecond)
		defer stop()
		_, err = l.Accept(shortCtx)
		f.requireErrorIs(err, context.DeadlineExceeded)

		unaccepted, err := f.a.Dial(f.ctx, l.Addr().String())
		f.requireNoError(err)
		f.requireNoError(l.Close())
		f.requireNoError(l.Close())
		_, err = l.Accept(f.ctx)
		f.requireErrorIs(err, ErrClosed)
		f.requireFailure(&startRecv(unaccepted, AnyTag, 0).Request, ErrPeerLost)
		f.requireDelivery(f.ab, f.ba)
	})
}

func TestConnectFromBothSidesAtOnce(t *testing.T) {
	runParallel(t, addressSetups, func(f *fixture) {
		for range 5 {
			workers := [2]*Worker{f.newWorker("c"), f.newWorker("d")}
			var requests [4]Request
			for i := range requests {
				address, err := workers[1-i%2].Address()
				f.requireNoError(err)
				workers[i%2].StartConnect(&requests[i], address)
				clear(address)
			}
			var ends [4]*Endpoint
			for i := range requests {
				info, err := f.waitRequest(&requests[i])
				f.requireNoError(err)
				ends[i] = info.Endpoint
			}
			f.requireEqual("endpoints", ends[2:], ends[:2])
			f.requireDelivery(ends[0], ends[1])
			f.requireDelivery(ends[1], ends[0])
			f.requireEqual("endpoints made", getCounter(workers[0], "endpoints")+getCounter(workers[1], "endpoints"), 2)
		}
	})
}

func TestConnectToSelfOnAnyTransport(t *testing.T) {
	runParallel(t, addressSetups, func(f *fixture) {
		ep := f.connect(f.a, f.a)
		f.requireEqual("lanes", ep.Transports(), []string{"self"})
		f.requireEqual("second endpoint", f.connect(f.a, f.a), ep)
		f.requireDelivery(ep, ep)
		f.requireDelivery(f.dialPair(f.a, f.a))
	})
}

func TestConnectAfterACloseMakesANewEndpoint(t *testing.T) {
	runParallel(t, addressSetups, func(f *fixture) {
		old, oldBack := f.connect(f.a, f.b), f.connect(f.b, f.a)
		f.withPeersPolling(f.a, func() { f.requireNoError(old.Close()) })
		f.requireFailure(&startRecv(oldBack, AnyTag, 0).Request, ErrPeerClosed)
		f.requireDelivery(f.connect(f.a, f.b), f.connect(f.b, f.a))
		f.requireFailure(startSend(old, 1, nil), ErrClosed)
	})
}

func TestStartDial(t *testing.T) {
	runParallel(t, dialSetups, func(f *fixture) {
		l, err := f.b.Listen(f.transport.listenAddress)
		f.requireNoError(err)
		var dial Request
		f.a.StartDial(&dial, l.Addr().String())
		info, err := dial.Wait(f.ctx)
		f.requireNoError(err)
		accepted, err := l.Accept(f.ctx)
		f.requireNoError(err)
		f.requireDelivery(info.Endpoint, accepted)

		f.a.StartDial(&dial, filepath.Join(f.TempDir(), "nobody"))
		f.requireFailure(&dial, ErrUnreachable)
		f.a.StartConnect(&dial, []byte("not an address"))
		f.requireFailure(&dial, ErrInvalid)
	})
}

func TestDialToAnUnresponsivePortCanBeCanceled(t *testing.T) {
	runParallel(t, combineSetups([]transportConfig{overTCP}, byCost), func(f *fixture) {
		silent, err := net.Listen("tcp", f.transport.listenAddress)
		f.requireNoError(err)
		defer func() { f.requireNoError(silent.Close()) }()
		var canceled, closed Request
		f.a.StartDial(&canceled, silent.Addr().String())
		f.a.StartDial(&closed, silent.Addr().String())
		canceled.Cancel()
		f.requireFailure(&canceled, ErrCanceled)
		f.withPeersPolling(f.a, func() { f.requireNoError(f.a.Close()) })
		f.requireFailure(&closed, ErrClosed)
		f.a.StartDial(&closed, silent.Addr().String())
		f.requireFailure(&closed, ErrClosed)
	})
}

func TestDialCanceledTooLateIsClosed(t *testing.T) {
	f := newFixture(t, setup{transport: overShm, singleOwner: true})
	f.progress()
	l, err := f.b.Listen(f.transport.listenAddress)
	f.requireNoError(err)
	var dial Request
	f.a.StartDial(&dial, l.Addr().String())
	accepted, err := l.Accept(f.ctx)
	f.requireNoError(err)
	for !testHasQueuedTask(f.a) {
		time.Sleep(100 * time.Microsecond)
	}
	dial.Cancel()
	f.requireFailure(&dial, ErrCanceled)
	f.requireFailure(&startRecv(accepted, AnyTag, 0).Request, ErrPeerClosed)
}

func (f *fixture) assertContains(text string, parts ...string) {
	f.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			f.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func TestExplain(t *testing.T) {
	runParallel(t, combineSetups([]transportConfig{overCMA}, byCost), func(f *fixture) {
		f.assertContains(f.context.Explain(), "shm", "cma", "tcp        not in the transport list")
		f.assertContains(f.a.Explain(), "worker a", "endpoints:", fmt.Sprint(fixtureCredit))
		f.requireEqual("says single owner", strings.Contains(f.a.Explain(), "single owner"), f.singleOwner)
		f.assertContains(f.ab.Explain(), f.ab.String(), "shm        messages", "cma        direct reads", "0..", "eager, on shm", "rendezvous by", "not used:", "tcp")
		f.requireNoError(f.ab.Close())
		f.assertContains(f.ab.Explain(), "ended: endpoint closed")
	})
}

func TestExplainShowsTheThreshold(t *testing.T) {
	for transport, expected := range map[*transportConfig][]string{
		&overCMA: {"0..1023          eager, on shm", "1024..           rendezvous by get, on cma"},
		&overTCP: {"0..2047          eager, on tcp", "2048..           rendezvous by copy, on tcp"},
	} {
		f := newFixture(t, setup{transport: *transport, protocol: protocolConfig{threshold: "intra:1k,inter:2k", scheme: "get_zcopy"}})
		f.assertContains(f.ab.Explain(), expected...)
	}
}

func TestExplainShowsWhatWasMeasured(t *testing.T) {
	f := newFixture(t, setup{transport: overSelf, protocol: forceRendezvousAuto, singleOwner: true})
	for range 10 {
		send, receive := f.startTransfer(true, 1, getPayload(1, rendezvousSize), make([]byte, rendezvousSize))
		f.requireSuccess(send, &receive.Request)
	}
	f.assertContains(f.ba.Explain(), "whichever is measured to be faster", "as measured", "from 256 KiB: ", "GB/s")
}

func TestDeniedReadsFallBackToCopies(t *testing.T) {
	f := newFixture(t, setup{transport: newSimTransport("sim", ucttest.NetworkConfig{GetUnsupportedRate: 1}), protocol: forceRendezvousGet})
	f.requireDelivery(f.ab, f.ba)
	f.requireDelivery(f.ab, f.ba)
	f.requireEqual("direct reads", getCounter(f.b, "direct_reads"), 0)
	f.assertContains(f.ba.Explain(), "sim_rma    no direct access: ", "denial of get")
}

func TestWorkerNameStaysText(t *testing.T) {
	f := newFixture(t, setup{transport: overTCP})
	w := f.newWorker("evil\n\x1b[2J")
	ep, _ := f.dialPair(f.a, w)
	for _, text := range []string{w.Explain(), ep.Explain(), ep.String()} {
		f.assertContains(text, `evil\n\x1b[2J`)
	}
}

func TestProtoInfoPrintsEachEndpointAtAnyLevel(t *testing.T) {
	f := newFixture(t, setup{transport: overShm, singleOwner: true, configure: func(c *Config) { c.ProtoInfo = true }})
	f.progress()
	var printed strings.Builder
	for _, entry := range f.logs.All() {
		printed.WriteString(entry.Message + "\n")
	}
	f.requireEqual("log", printed.String(), f.ab.Explain()+f.ba.Explain())
}

func TestOpenWithoutAMessageTransport(t *testing.T) {
	f := &fixture{T: t}
	_, err := Open(Config{Transports: "cma"})
	f.requireErrorIs(err, ErrUnsupported)
	f.assertContains(err.Error(), "shm: not in the transport list", "tcp: not in the transport list")
}
