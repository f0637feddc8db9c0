package ucp

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"go.uber.org/zap"

	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucp/internal/wireup"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
)

// A fakeLane replaces a transport: it discards what is sent, and the test injects what arrives.
type fakeLane struct {
	uct.Domain // only Register is used
	receiver   uct.Receiver
	full       bool
	closed     bool
	pending    []uct.Completion
	keys       int
}

var fakeLaneAttr = uct.Attr{
	Caps: uct.CapMessages | uct.CapGet | uct.CapPut, MaxShort: uct.MinPayload, MaxBuffered: uct.MinPayload, MaxZeroCopy: uct.MinPayload,
	MaxTransfer: 1000, Registers: []memory.Type{memory.Host}, Message: uct.Cost{Latency: 1, PerByte: 1},
}

func (l *fakeLane) checkCapacity() error {
	if l.closed {
		panic("a lane was used after Close")
	}
	if l.full {
		return uct.ErrFull
	}
	return nil
}

func (l *fakeLane) deferCompletion(done uct.Completion) error {
	if err := l.checkCapacity(); err != nil {
		return err
	}
	l.pending = append(l.pending, done)
	return uct.ErrPending
}

func (l *fakeLane) completeOne(err error) {
	if len(l.pending) > 0 {
		done := l.pending[0]
		l.pending = l.pending[1:]
		done.Complete(err)
	}
}

func (l *fakeLane) Start(receiver uct.Receiver) error { l.receiver = receiver; return nil }
func (l *fakeLane) Send(uint8, uint64, []byte) error  { return l.checkCapacity() }
func (l *fakeLane) Reserve(size int) ([]byte, error)  { return make([]byte, size), l.checkCapacity() }
func (*fakeLane) Commit(uint8, uint64)                {}
func (*fakeLane) Push(uct.Completion) error           { return nil }
func (*fakeLane) Flush(uct.Completion) error          { return nil }

func (l *fakeLane) Recall(done uct.Completion) bool { return !slices.Contains(l.pending, done) }

func (*fakeLane) Register(memory.Span, uct.Access) (uct.Region, error) { return nil, ErrLimit }

func (l *fakeLane) SendZeroCopy(_ uint8, _ uint64, _ []byte, _ uct.Region, done uct.Completion) error {
	return l.deferCompletion(done)
}

func (l *fakeLane) Import(key []byte) (uct.Remote, error) {
	if len(key) != 1 {
		return nil, ErrAccess
	}
	l.keys++
	return fakeRemote{lane: l}, nil
}

func (l *fakeLane) Close() error {
	for l.closed = true; len(l.pending) > 0; {
		l.completeOne(ErrClosed)
	}
	return nil
}

type fakeRemote struct {
	uct.Remote // the rest is not used
	lane       *fakeLane
}

func (k fakeRemote) Get(_ memory.Span, _ uct.Region, _ int, done uct.Completion) error {
	return k.lane.deferCompletion(done)
}

func (k fakeRemote) Put(_ memory.Span, _ uct.Region, _ int, done uct.Completion) error {
	return k.lane.deferCompletion(done)
}

func (fakeRemote) Len() int       { return fakeRegionSize }
func (fakeRemote) Mapped() []byte { return nil }

func (k fakeRemote) Close() error { k.lane.keys--; return nil }

// A fakePeer is an endpoint on a fakeLane.
type fakePeer struct {
	*fakeLane
	w  *Worker
	ep *Endpoint
}

func openFakePeerContext(t testing.TB) *Context {
	c, err := Open(Config{Logger: zap.NewNop(), Transports: "self", EagerCredit: smallCredit, HeaderBudget: 2,
		RendezvousThreshold: "4000", RendezvousScheme: "get_zcopy"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func newFakePeer(f *fixture, c *Context) *fakePeer {
	w, err := c.NewWorker(WorkerConfig{SingleOwner: true})
	f.requireNoError(err)
	p := &fakePeer{fakeLane: &fakeLane{}, w: w}
	p.ep = testAttachEndpoint(w, p.fakeLane, &wireup.Link{
		Peer: "fake", Limits: wireup.Limits{EagerCredit: smallCredit},
		Lanes: []wireup.Lane{{Transport: &wireup.Transport{Name: "fake", Attr: fakeLaneAttr}, Endpoint: p.fakeLane}},
	})
	w.Progress()
	return p
}

func (p *fakePeer) injectRecord(kind uint8, header uint64, payload []byte) {
	if !p.closed {
		copy(p.receiver.Place(kind, header, len(payload)), payload)
		p.receiver.Receive(kind, header, payload)
	}
}

func (p *fakePeer) injectControl(kind uint8, header, number uint64) {
	p.injectRecord(kind, header, binary.LittleEndian.AppendUint64(nil, number))
}

func (p *fakePeer) injectMessageHeader(header uint64, message wire.MessageHeader) {
	payload := make([]byte, message.Size())
	message.Put(payload)
	p.injectRecord(message.Kind(), header, payload)
}

// nextRTSID returns the message ID that the next RTS must have.
func (p *fakePeer) nextRTSID() uint64 {
	lastReceivedID, _, _ := testPeerState(p.ep)
	return lastReceivedID + 1
}

// inEagerMessage reports whether a fragmented eager message is incomplete.
func (p *fakePeer) inEagerMessage() bool {
	_, _, expected := testNextFragment(p.ep, false)
	return expected
}

func TestProtocolViolationsFailTheEndpoint(t *testing.T) {
	startRendezvous := func(p *fakePeer) { startSend(p.ep, 1, getPayload(1, 5000)) }
	violations := map[string]func(p *fakePeer){
		"unknown kind":                  func(p *fakePeer) { p.injectControl(200, 0, 0) },
		"short control":                 func(p *fakePeer) { p.injectRecord(wire.Credit, 0, nil) },
		"short message header":          func(p *fakePeer) { p.injectRecord(wire.EagerFirst, 0, make([]byte, 3)) },
		"negative length":               func(p *fakePeer) { p.injectMessageHeader(0, wire.MessageHeader{Length: -1, ID: 1}) },
		"header past data":              func(p *fakePeer) { p.injectRecord(wire.EagerAM, wire.PackAMHeader(1, 9), make([]byte, 8)) },
		"data without a first fragment": func(p *fakePeer) { p.injectRecord(wire.Data, 0, nil) },
		"data without an RTR": func(p *fakePeer) {
			p.injectMessageHeader(0, wire.MessageHeader{Length: 8, ID: 1})
			p.injectRecord(wire.Data, 1, make([]byte, 8))
		},
		"data too long": func(p *fakePeer) {
			p.injectMessageHeader(0, wire.MessageHeader{Length: 8})
			p.injectRecord(wire.Data, 0, make([]byte, 9))
		},
		"two eager messages at once": func(p *fakePeer) {
			p.injectMessageHeader(0, wire.MessageHeader{Length: 8})
			p.injectMessageHeader(0, wire.MessageHeader{Length: 8})
		},
		"ID repeated": func(p *fakePeer) {
			p.injectMessageHeader(0, wire.MessageHeader{ID: 1})
			p.injectMessageHeader(0, wire.MessageHeader{ID: 1})
		},
		"huge eager message": func(p *fakePeer) { p.injectMessageHeader(0, wire.MessageHeader{Length: MaxLength}) },
		"credit for bytes":   func(p *fakePeer) { p.injectControl(wire.Credit, 1, 0) },
		"credit for RTS":     func(p *fakePeer) { p.injectControl(wire.Credit, 0, 1) },
		"empty RTR":          func(p *fakePeer) { startRendezvous(p); p.injectControl(wire.RTR, 1, 0) },
		"RTR past end":       func(p *fakePeer) { startRendezvous(p); p.injectControl(wire.RTR, 1, 5001) },
		"RTR twice": func(p *fakePeer) {
			startRendezvous(p)
			p.injectControl(wire.RTR, 1, 1)
			p.injectControl(wire.RTR, 1, 1)
		},
		"RTR and ATS": func(p *fakePeer) {
			startRendezvous(p)
			p.injectControl(wire.RTR, 1, 1)
			p.injectControl(wire.ATS, 1, wire.StatusOK)
		},
		"short put":             func(p *fakePeer) { p.injectRecord(wire.Put, 1, make([]byte, 7)) },
		"short atomic":          func(p *fakePeer) { p.injectRecord(wire.Atomic, 1, make([]byte, 7)) },
		"unexpected reply":      func(p *fakePeer) { p.injectRecord(wire.Reply, wire.StatusOK, nil) },
		"unexpected long reply": func(p *fakePeer) { p.injectMessageHeader(0, wire.MessageHeader{Length: 8, Class: wire.ClassGetReply}) },
		"reply too long": func(p *fakePeer) {
			startGet(p.importFakeKey(), 0, 8)
			p.injectRecord(wire.Reply, wire.StatusOK, make([]byte, 9))
		},
		"fetched too little": func(p *fakePeer) {
			startFetchOp(p.importFakeKey(), 0, addOne)
			p.injectRecord(wire.Reply, wire.StatusOK, make([]byte, 4))
		},
		"long reply too long": func(p *fakePeer) {
			startGet(p.importFakeKey(), 0, 5000)
			p.injectMessageHeader(0, wire.MessageHeader{Length: 5001, Class: wire.ClassGetReply})
		},
		"long reply to an atomic": func(p *fakePeer) {
			startFetchOp(p.importFakeKey(), 0, addOne)
			p.injectMessageHeader(0, wire.MessageHeader{Class: wire.ClassGetReply})
		},
		"gets past the window": func(p *fakePeer) {
			p.full = true
			for range 2*wire.RMAWindow + 1 {
				p.injectControl(wire.Get, 1, 0)
			}
		},
		"eager past credit": func(p *fakePeer) {
			for range smallCredit/wire.EagerOverhead + 1 {
				p.injectRecord(wire.Eager, 0, nil)
			}
		},
		"RTS past credit": func(p *fakePeer) {
			for id := range uint64(wire.RTSWindow + 3) {
				p.injectMessageHeader(0, wire.MessageHeader{ID: id + 1})
			}
		},
	}
	c := openFakePeerContext(t)
	for name, violate := range violations {
		t.Run(name, func(t *testing.T) {
			f := &fixture{T: t}
			p := newFakePeer(f, c)
			receive := startRecv(p.ep, Match{Tag: 99}, 8)
			violate(p)
			p.w.Progress()
			_, err := receive.Result()
			f.requireErrorIs(err, ErrProtocol)
			f.requireEqual("lane closed", p.closed, true)
		})
	}
}

const scriptSteps = 34

// runScript reads a script in steps of four bytes, each a record from the peer or a call
// on this side. Whatever they are, the worker must then close with all of its counters at zero.
func runScript(f *fixture, c *Context, script []byte) {
	p := newFakePeer(f, c)
	ended, end := context.WithCancel(context.Background())
	end()
	var requests []*Request
	var kept []*Message
	track := func(request *Request) { requests = append(requests, request) }
	length := func(b byte) int { return []int{0, 1, 8, 100, 2048, 3000, 5000, MaxInlineData + 1}[b%8] }
	handler := func(m *Message) {
		switch len(m.Header) % 3 {
		case 0:
			track(&startFetch(m, 3000).Request)
		case 1:
			kept = append(kept, m.Keep())
		}
	}
	p.w.SetHandler(0, handler)
	accesses := newScriptedRMA(f, p, c)
	for ; len(script) >= 4; script = script[4:] {
		x, y, z := script[1], script[2], script[3]
		lastReceivedID, lastSentID, spentCredit := testPeerState(p.ep)
		switch script[0] % scriptSteps {
		case 0: // any record at all
			p.injectRecord(x%(wire.RailDown+2), uint64(y%4)<<(y/4), script[4:min(4+int(z), len(script))])
		case 1:
			p.injectRecord(wire.Eager, uint64(x%2), getPayload(0, length(y%5)))
		case 2:
			p.injectRecord(wire.EagerAM, wire.PackAMHeader(uint16(x%2), int(z%3)), getPayload(0, length(y%5)+2))
		case 3, 4:
			p.injectMessageHeader(uint64(x%2), wire.MessageHeader{Length: length(y), ID: p.nextRTSID(), Tail: getPayload(0, int(z%3))})
		case 5:
			p.injectMessageHeader(uint64(x%2), wire.MessageHeader{Length: length(7), ID: p.nextRTSID(), Class: wire.ClassAM,
				ClassHeader: getPayload(0, int(y%3)), Tail: getPayload(0, int(z%3))})
		case 6:
			if class := wire.Class(z % 2); !p.inEagerMessage() || z > 250 {
				p.injectMessageHeader(uint64(x%2), wire.MessageHeader{Length: length(y % 7), Class: class, ClassHeader: getPayload(0, int(x%3)*int(class))})
			}
		case 7, 8: // an expected data fragment, since most others end the script
			id, remaining, expected := testNextFragment(p.ep, x%2 == 0)
			if !expected {
				id, remaining, expected = testNextFragment(p.ep, false)
			}
			if expected {
				p.injectRecord(wire.Data, id, getPayload(0, min(length(y), remaining+int(z/250))))
			}
		case 9:
			p.injectControl(wire.Cancel, (lastReceivedID-uint64(x%4))*uint64(min(z%3, 1)), uint64(y%4))
		case 10:
			p.injectControl(wire.RTR+x%2, lastSentID-uint64(z%4), uint64(length(y%7)+int(1-x%2)))
		case 11:
			p.injectControl(wire.Credit, uint64(min(int(x), spentCredit)), uint64(y/250))
		case 12, 13:
			track(&startRecv([]recvScope{p.w, p.ep}[z%2], Match{Tag: Tag(x % 2)}, length(y)).Request)
		case 14:
			track(startSend(p.ep, 0, getPayload(0, length(y))))
		case 15:
			track(startActiveMessage(p.ep, 0, getPayload(0, int(x)), getPayload(0, length(y))))
		case 16:
			if len(requests) == 0 {
				break
			}
			// Cancel would first give a committed operation time to finish.
			if request := requests[int(x)%len(requests)]; !testIsInProgress(request) {
				request.Cancel()
			} else if !testIsCommitted(request) || y > 200 {
				testCancelNow(request)
			}
		case 17:
			if len(kept) > 0 && y%2 == 0 {
				track(&startFetch(kept[int(x)%len(kept)], length(z)).Request)
			} else if len(kept) > 0 {
				kept[int(x)%len(kept)].Discard()
			}
		case 18:
			p.completeOne([]error{ErrAccess, ErrUnsupported, ErrBadAddress, nil}[min(x/8, 3)])
		case 19:
			p.full = x%3 == 0
		case 20:
			p.w.SetHandler(1, []func(*Message){handler, nil}[x%2])
		case 21:
			if x < 16 {
				testBeginClose(p.ep)
			} else if x < 24 {
				p.injectControl(wire.FIN, 0, 0)
			}
		case 22, 23, 24:
			p.w.Progress()
		case 25, 26, 27:
			accesses.injectRequest(x, length(y), z)
		case 28, 29, 30:
			track(accesses.start(x, length(y), z))
		default:
			accesses.injectReply(x, length(y), z)
		}
	}
	if err := p.w.Shutdown(ended); err != nil && !errors.Is(err, ErrClosed) {
		f.Fatal(err)
	}
	for _, request := range requests {
		if !request.Done() {
			f.Fatal("a request outlived its worker")
		}
	}
	gauges := p.w.Gauges()
	f.requireEqual("references, RTS headers, unhandled bytes and transport keys after the close", [4]int{accesses.close(), gauges.Headers, gauges.UnhandledBytes, p.keys}, [4]int{})
	f.requireEqual("endpoint load after the close", testEndpointLoad(p.ep), endpointLoad{})
}

func randomScript(seed uint64) []byte {
	script := make([]byte, 4*100)
	random := rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)})
	_, _ = random.Read(script)
	for at := 0; at < len(script); at += 4 {
		if script[at]%scriptSteps == 0 && seed%4 != 0 { // would mostly end the script early
			script[at] = 22
		}
	}
	return script
}

func TestRandomRecords(t *testing.T) {
	c := openFakePeerContext(t)
	for seed := range uint64(10 * *modelSeeds) {
		runScript(&fixture{T: t}, c, randomScript(seed))
	}
}

func FuzzRecords(f *testing.F) {
	for seed := range uint64(8) {
		f.Add(randomScript(seed))
	}
	c := openFakePeerContext(f)
	f.Fuzz(func(t *testing.T, script []byte) { runScript(&fixture{T: t}, c, script) })
}
