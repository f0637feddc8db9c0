package e2e

import (
	"math"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp"
)

// A crashFixture is a connection with a victim at one end. The survivor at the other also talks to a bystander.
type crashFixture struct {
	survivor, victim connectionEnd
	toBystander      connectionEnd
	bystander        connectionEnd
}

func newCrashFixture(t *testing.T, l lane, kind workerKind, options ...option) (d crashFixture) {
	t.Helper()
	survivor := l.start(t, kind, options...)
	d.bystander, d.toBystander = l.join(l.start(t, singleOwner), survivor)
	d.victim, d.survivor = l.join(l.start(t, singleOwner, options...), survivor)
	return d
}

// kill checks that the victim's death fails its requests within a second, and no others.
// The outcome waits for the request that the test is about.
func (d crashFixture) kill(outcome func()) {
	t := d.survivor.t
	t.Helper()
	began := time.Now()
	d.victim.kill()
	outcome()
	requireErrorIs(t, "a later receive", d.survivor.startReceive(unsentTag, 8).wait(), ucp.ErrPeerLost)
	requireWithin(t, "detecting the peer's exit", began, time.Second)
	requireErrorIs(t, "a later send", d.survivor.startSend(0, 8).wait(), ucp.ErrPeerLost)
	exchangeMessages(d.toBystander, d.bystander)
}

func (d crashFixture) killAndRequirePeerLost(r request) {
	r.t.Helper()
	d.kill(func() { requireErrorIs(r.t, "the request", r.wait(), ucp.ErrPeerLost) })
}

func TestReceiverKilledInARendezvous(t *testing.T) {
	eachLaneAndKind(t, func(t *testing.T, l lane, kind workerKind) {
		eachStep(t, []step{rtsSent, unmatched, matched, midTransfer}, func(t *testing.T, s step) {
			d := newCrashFixture(t, l, kind)
			d.killAndRequirePeerLost(advanceTransfer(d.survivor, d.victim, l.largeSize(), s).send)
		})
	})
}

func TestSenderKilledInARendezvous(t *testing.T) {
	eachLaneAndKind(t, func(t *testing.T, l lane, kind workerKind) {
		eachStep(t, []step{posted, rtsSent, unmatched, matched, midTransfer}, func(t *testing.T, s step) {
			d := newCrashFixture(t, l, kind)
			x := advanceTransfer(d.victim, d.survivor, l.largeSize(), s)
			d.kill(func() {
				if x.receive.peer == nil {
					x.startReceive()
				}
				allowed := []error{ucp.ErrPeerLost}
				if l == cma && kind == defaultWorker && s >= matched { // it reads on by itself, and may get it all
					allowed = append(allowed, nil)
				}
				requireErrorIs(t, "the receive", x.receive.wait(), allowed...)
			})
		})
	})
}

func TestKilledInAFragmentedMessage(t *testing.T) {
	allEager := withEnv("GOCX_RNDV_THRESH=inf", "GOCX_EAGER_CREDIT=64M")
	eachLaneAndKind(t, func(t *testing.T, l lane, kind workerKind) {
		t.Run("receiver", func(t *testing.T) {
			d := newCrashFixture(t, l, kind, allEager)
			d.killAndRequirePeerLost(d.survivor.startSend(transferTag, l.largeSize()))
		})
		t.Run("sender", func(t *testing.T) {
			d := newCrashFixture(t, l, kind, allEager)
			x := advanceTransfer(d.victim, d.survivor, l.largeSize(), posted)
			x.startSend()
			pollUntil("data arrives", x.receive.touched, d.survivor.peer, d.victim.peer)
			requireEqual(t, "rendezvous sends", 0, getCounter.run(d.victim.peer, "rendezvous_sends"))
			d.killAndRequirePeerLost(x.receive)
		})
	})
}

// Every message before the failure must be whole, though the victim dies as it writes one.
func TestKilledInAStream(t *testing.T) {
	const size = 3000
	eachLaneAndKind(t, func(t *testing.T, l lane, kind workerKind) {
		for name, roles := range map[string][2]command[series, none]{"sender": {send, receive}, "receiver": {receive, send}} {
			t.Run(name, func(t *testing.T) {
				d := newCrashFixture(t, l, kind)
				roles[0].start(d.victim.peer, d.victim.series(math.MaxInt32, size))
				roles[1].run(d.survivor.peer, d.survivor.series(100, size))
				rest := roles[1].start(d.survivor.peer, series{d.survivor.id, 100, size, math.MaxInt32})
				time.Sleep(2 * time.Millisecond)
				d.kill(func() {
					_, err := rest.wait()
					requireErrorIs(t, "the stream", err, ucp.ErrPeerLost)
				})
			})
		}
	})
}

const fetchedHandler ucp.HandlerID = 1

var (
	startActive = defineCommand(func(n *node, s series) (int, error) {
		o, id := n.newOperation(s, false)
		n.endpoints[s.Endpoint].StartSendMessage(&o.Request, fetchedHandler, nil, ucp.Bytes(fill(o.buffer, 0)))
		return id, nil
	})
	// startFetch returns once an active message has come and its data was asked for.
	startFetch = defineCommand(func(n *node, s series) (int, error) {
		o, id := n.newOperation(s, true)
		kept := make(chan *ucp.Message, 1)
		n.worker.SetHandler(fetchedHandler, func(m *ucp.Message) { kept <- m.Keep() })
		if err := n.worker.WaitUntil(n.ctx, func() bool { return len(kept) > 0 }); err != nil {
			return 0, err
		}
		(<-kept).StartFetch(&o.Request, ucp.Bytes(o.buffer))
		return id, nil
	})
)

func TestKilledInAnActiveMessage(t *testing.T) {
	begin := func(from, to connectionEnd, size int) (sent, fetched request) {
		sent = request{from.peer, startActive.run(from.peer, from.series(1, size))}
		progress.run(from.peer, none{})
		return sent, request{to.peer, startFetch.run(to.peer, to.series(1, size))}
	}
	eachLane(t, func(t *testing.T, l lane) {
		t.Run("receiver", func(t *testing.T) {
			d := newCrashFixture(t, l, defaultWorker)
			sent, _ := begin(d.survivor, d.victim, l.largeSize())
			d.killAndRequirePeerLost(sent)
		})
		t.Run("sender", func(t *testing.T) {
			d := newCrashFixture(t, l, singleOwner)
			_, fetched := begin(d.victim, d.survivor, l.largeSize())
			d.killAndRequirePeerLost(fetched)
		})
	})
}

func TestKilledWhileTheSurvivorIsParked(t *testing.T) {
	eachLaneAndKind(t, func(t *testing.T, l lane, kind workerKind) {
		d := newCrashFixture(t, l, kind)
		waiting := receive.start(d.survivor.peer, d.survivor.series(1, 8))
		time.Sleep(20 * time.Millisecond)
		d.kill(func() {
			_, err := waiting.wait()
			requireErrorIs(t, "the receive", err, ucp.ErrPeerLost)
		})
	})
}

type killArgs struct{ Endpoint, PID int }

// closeAndKill kills the peer once the close has begun, which a receive shows by failing.
var closeAndKill = defineVoidCommand(func(n *node, v killArgs) error {
	ep := n.endpoints[v.Endpoint]
	observer := &ucp.Request{OnComplete: func(*ucp.Request) { _ = unix.Kill(v.PID, unix.SIGKILL) }}
	ep.StartRecv(observer, ucp.AnyTag, ucp.Buffer{})
	return ep.Close()
})

func TestKilledDuringAClose(t *testing.T) {
	eachLaneAndKind(t, func(t *testing.T, l lane, kind workerKind) {
		from, to := l.join(l.start(t, kind), l.start(t, singleOwner))
		x := advanceTransfer(from, to, l.largeSize(), unmatched)
		began := time.Now()
		_, err := closeAndKill.start(from.peer, killArgs{from.id, to.pid()}).wait()
		to.kill()
		requireWithin(t, "the close", began, time.Second)
		requireErrorIs(t, "the send", x.send.wait(), ucp.ErrPeerLost)
		requireErrorIs(t, "the close", err, ucp.ErrClosed)
		requireContains(t, err.Error(), "1 unfinished")
	})
}
