package wireup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/gocx-project/gocx/ucs/leaktest"
	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/cma"
	"github.com/gocx-project/gocx/uct/self"
	"github.com/gocx-project/gocx/uct/shm"
	"github.com/gocx-project/gocx/uct/tcp"
)

const (
	anyPort = "127.0.0.1:0"
	// testTimeout only ends a test that would otherwise hang.
	testTimeout = 60 * time.Second
)

var (
	localhost  = netip.MustParseAddr("127.0.0.1")
	components = map[string]uct.Component{"self": self.Component{}, "shm": shm.Component{}, "cma": cma.Component{}, "tcp": tcp.Component{}}
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// A worker is a node over real transports, whose endpoints are the links themselves.
type worker struct {
	*Node[*Link]
	t    testing.TB
	loop *poll.Loop
	logs *observer.ObservedLogs

	mu      sync.Mutex
	created []*Link
}

// A setup is what options may change before the node is made.
type setup struct {
	Config[*Link]
	handshakeLimits
}

type option func(*setup)

// newWorker takes transports as a list like "shm tcp". In "slow=tcp", tcp goes by another name.
func newWorker(t testing.TB, transports string, options ...option) *worker {
	t.Helper()
	core, logs := observer.New(zap.WarnLevel)
	loop, err := poll.NewLoop()
	must(t, err)
	t.Cleanup(loop.Close)
	w := &worker{t: t, loop: loop, logs: logs}
	s := setup{Config[*Link]{Log: zap.New(core), NewEndpoint: w.recordLink}, defaultHandshakeLimits}
	for entry := range strings.FieldsSeq(transports) {
		names := strings.Split(entry, "=")
		s.Transports = append(s.Transports, openTransport(t, loop, names[0], components[names[len(names)-1]]))
	}
	for _, apply := range options {
		apply(&s)
	}
	w.Node = newNode(s.Config, s.handshakeLimits)
	t.Cleanup(func() {
		w.Close()
		w.closeAllLinks()
	})
	return w
}

func openTransport(t testing.TB, loop *poll.Loop, name string, component uct.Component) Transport {
	t.Helper()
	domains, err := component.Open(uct.Config{})
	must(t, err)
	iface, err := domains[0].Open(loop)
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(iface.Close(), domains[0].Close())) })
	return Transport{name, domains[0].Attr(), []uct.Device{{Name: "lo", Addresses: []netip.Addr{localhost}}}, iface}
}

func (w *worker) recordLink(link *Link) *Link {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.created = append(w.created, link)
	return link
}

func (w *worker) links() []*Link {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.created)
}

// closeAllLinks closes and releases what was created so far.
func (w *worker) closeAllLinks() {
	w.mu.Lock()
	links := w.created
	w.created = nil
	w.mu.Unlock()
	for _, link := range links {
		link.discard()
		link.Release()
	}
}

// awaitLinks waits for the count of created links, and returns the newest.
func (w *worker) awaitLinks(count int) *Link {
	w.t.Helper()
	waitUntil(w.t, "a link to be created", func() bool { return len(w.links()) >= count })
	links := w.links()
	assertEqual(w.t, "links created", count, len(links))
	return links[count-1]
}

func (w *worker) stageWith(peer *worker) (stage, bool) {
	w.pairs.mu.Lock()
	defer w.pairs.mu.Unlock()
	if p := w.pairs.byPeer[peer.self.id]; p != nil {
		return p.stage, true
	}
	return 0, false
}

func (w *worker) mustAddress() []byte {
	w.t.Helper()
	address, err := w.Address()
	must(w.t, err)
	return address
}

// addressWith returns the worker's address, changed by edit.
func (w *worker) addressWith(edit func(*workerAddress)) []byte {
	w.t.Helper()
	a, err := decodeAddress(w.mustAddress())
	must(w.t, err)
	edit(a)
	return a.encode()
}

func (w *worker) mustConnect(address []byte) *Link {
	w.t.Helper()
	link, err := w.Connect(testContext(w.t), address)
	must(w.t, err)
	return link
}

func (w *worker) mustListen(address, secret string) *Listener[*Link] {
	w.t.Helper()
	l, err := w.Listen(address, []byte(secret), nil)
	must(w.t, err)
	return l
}

// mustDial returns both ends of a new link.
func (w *worker) mustDial(l *Listener[*Link], secret string) (dialed, accepted *Link) {
	w.t.Helper()
	dialed, err := w.Dial(testContext(w.t), l.Addr().String(), []byte(secret), nil)
	must(w.t, err)
	accepted, err = l.Accept(testContext(w.t))
	must(w.t, err)
	return dialed, accepted
}

// awaitWarning waits for a warning, and returns its error field.
func (w *worker) awaitWarning() string {
	w.t.Helper()
	waitUntil(w.t, "a warning", func() bool { return w.logs.Len() > 0 })
	return w.logs.All()[0].ContextMap()["error"].(string)
}

// A laneReceiver receives from one lane.
type laneReceiver struct {
	uct.Endpoint
	w        *worker
	messages []string
	failed   bool
}

func (w *worker) start(link *Link) *laneReceiver {
	w.t.Helper()
	return w.startLane(link.Lanes[0])
}

func (w *worker) startLane(lane Lane) *laneReceiver {
	w.t.Helper()
	in := &laneReceiver{Endpoint: lane.Endpoint, w: w}
	must(w.t, in.Start(in))
	return in
}

func (in *laneReceiver) Receive(_ uint8, _ uint64, payload []byte) bool {
	in.messages = append(in.messages, string(payload))
	return true
}
func (*laneReceiver) Place(uint8, uint64, int) []byte { return nil }
func (in *laneReceiver) Fail(error)                   { in.failed = true }

func (in *laneReceiver) await(done func() bool) {
	in.w.t.Helper()
	must(in.w.t, in.w.loop.Until(testContext(in.w.t), new(poll.Spinner), done))
}

func (in *laneReceiver) sendText(text string) {
	in.w.t.Helper()
	must(in.w.t, in.Send(1, 0, []byte(text)))
	in.w.loop.Progress()
}

func (in *laneReceiver) expect(text string) {
	in.w.t.Helper()
	in.await(func() bool { return len(in.messages) > 0 || in.failed })
	assertEqual(in.w.t, "messages", []string{text}, in.messages)
}

// exchangeMessages proves that two links are the ends of one connection.
func exchangeMessages(a *worker, atA *Link, b *worker, atB *Link) {
	a.t.Helper()
	assertEqual(a.t, "lanes of the two sides", laneNames(atA), laneNames(atB))
	assertEqual(a.t, "rails of the two sides", len(atA.Rails), len(atB.Rails))
	for i := range atA.Rails {
		a.startLane(atA.Rails[i]).sendText(fmt.Sprint("rail ", i))
		b.startLane(atB.Rails[i]).expect(fmt.Sprint("rail ", i))
	}
	left, right := a.start(atA), b.start(atB)
	left.sendText("ping")
	right.expect("ping")
	right.sendText("pong")
	left.expect("pong")
}

func laneNames(link *Link) (names []string) {
	for _, lane := range link.Lanes {
		names = append(names, lane.Transport.Name)
	}
	return names
}

func reasons(link *Link) map[string]string {
	byName := map[string]string{}
	for _, r := range link.Rejected {
		byName[r.Transport] = r.Reason
	}
	return byName
}

// edit changes the transport of that name.
func edit(name string, change func(*Transport)) option {
	return func(s *setup) {
		change(&s.Transports[slices.IndexFunc(s.Transports, func(t Transport) bool { return t.Name == name })])
	}
}

// hookedInterface runs a function before each Connect of a real interface, and fails if that does.
type hookedInterface struct {
	uct.Interface
	before func(context.Context) error
}

func (h hookedInterface) Connect(ctx context.Context, channel *uct.Channel) (uct.Endpoint, error) {
	if err := h.before(ctx); err != nil {
		return nil, err
	}
	return h.Interface.Connect(ctx, channel)
}

func hook(name string, before func(context.Context) error) option {
	return edit(name, func(t *Transport) { t.Interface = hookedInterface{t.Interface, before} })
}

func withConnectError(name string, err error) option {
	return hook(name, func(context.Context) error { return err })
}

func withConnectCounter(name string, calls *atomic.Int32) option {
	return hook(name, func(context.Context) error {
		calls.Add(1)
		return nil
	})
}

// A connectGate holds a transport's Connect until it is opened.
type connectGate struct{ dialUpToHello, opened chan struct{} }

func newConnectGate() connectGate { return connectGate{make(chan struct{}, 16), make(chan struct{})} }

func (g connectGate) pass(ctx context.Context) error {
	g.dialUpToHello <- struct{}{}
	select {
	case <-g.opened:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// An outcome is the result of a call that runs in the background.
type outcome struct {
	link *Link
	err  error
}

func inBackground(call func() (*Link, error)) <-chan outcome {
	result := make(chan outcome, 1)
	go func() {
		link, err := call()
		result <- outcome{link, err}
	}()
	return result
}

func (w *worker) startConnect(ctx context.Context, address []byte) <-chan outcome {
	return inBackground(func() (*Link, error) { return w.Connect(ctx, address) })
}

func awaitSuccess(t testing.TB, result <-chan outcome) *Link {
	t.Helper()
	o := <-result
	must(t, o.err)
	return o.link
}

// listenWithoutAccept returns a listening socket that nobody accepts from, like a stopped process's.
func listenWithoutAccept(t testing.TB) *net.TCPListener {
	t.Helper()
	l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(localhost, 0)))
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// startFakeServer serves one connection with script.
func startFakeServer(t testing.TB, script func(net.Conn)) *net.TCPListener {
	l := listenWithoutAccept(t)
	go func() {
		if conn, err := l.Accept(); err == nil {
			script(conn)
			_ = conn.Close()
		}
	}()
	return l
}

func portOf(l interface{ Addr() net.Addr }) netip.AddrPort {
	return netip.MustParseAddrPort(l.Addr().String())
}

func rawDial(t testing.TB, address net.Addr) net.Conn {
	t.Helper()
	conn, err := net.Dial(address.Network(), address.String())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(testTimeout)))
	return conn
}

// readUntilClose returns what arrives until the peer closes conn.
func readUntilClose(t testing.TB, conn net.Conn) []byte {
	t.Helper()
	received, err := io.ReadAll(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the connection was left open")
	}
	return received
}

func openDescriptors(t testing.TB) int {
	t.Helper()
	entries, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return len(entries)
}

func testContext(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	t.Cleanup(cancel)
	return ctx
}

func waitUntil(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !condition(); time.Sleep(200 * time.Microsecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertEqual[T any](t testing.TB, what string, expected, got T) {
	t.Helper()
	if diff := cmp.Diff(expected, got); diff != "" {
		t.Fatalf("%s (-expected +got):\n%s", what, diff)
	}
}

func assertContains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q lacks %q", text, part)
		}
	}
}

func assertError(t testing.TB, err, kind error, parts ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got error %v, expected %v", err, kind)
	}
	assertContains(t, err.Error(), parts...)
}
