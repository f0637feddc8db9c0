package ucpnet_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/net/nettest"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucp/ucpnet"
	"github.com/gocx-project/gocx/uct/ucttest"
)

const (
	anyPort = "127.0.0.1:0"
	credit  = 256 << 10
)

type transportConfig struct {
	transport string
	tls       *tls.Config
}

var transportConfigs = map[string]transportConfig{"shm": {"shm", nil}, "tcp": {"tcp", nil}, "tcp+tls": {"tcp", ucttest.LoopbackTLS()}}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertEqual[T any](t testing.TB, what string, expected, got T) {
	t.Helper()
	if diff := cmp.Diff(expected, got); diff != "" {
		t.Errorf("%s (-expected +got):\n%s", what, diff)
	}
}

func assertError(t testing.TB, what string, err, kind error) {
	t.Helper()
	if _, shaped := err.(*net.OpError); !shaped || !errors.Is(err, kind) { //nolint:errorlint // callers assert so too
		t.Errorf("%s: got %#v, expected a net.OpError for %v", what, err, kind)
	}
}

func (m transportConfig) worker(t testing.TB, config ucp.WorkerConfig) *ucp.Worker {
	c, err := ucp.Open(ucp.Config{Transports: m.transport, NetDevices: "lo", EagerCredit: credit})
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	w, err := c.NewWorker(config)
	must(t, err)
	return w
}

func (m transportConfig) pair(t testing.TB) (dialed, accepted *ucpnet.Conn) {
	l, err := ucpnet.New(m.worker(t, ucp.WorkerConfig{}), ucp.WithTLS(m.tls)).Listen(anyPort)
	must(t, err)
	a, err := ucpnet.New(m.worker(t, ucp.WorkerConfig{}), ucp.WithTLS(m.tls)).Dial(t.Context(), l.Addr().String())
	must(t, err)
	b, err := l.Accept()
	must(t, errors.Join(err, l.Close()))
	dialed, accepted = a.(*ucpnet.Conn), b.(*ucpnet.Conn)
	assertEqual(t, "transport", m.transport, dialed.Endpoint().Transports()[0])
	assertEqual(t, "TLS", m.tls != nil, dialed.Endpoint().TLS() != nil)
	return dialed, accepted
}

func onPairs(t *testing.T, check func(t *testing.T, a, b *ucpnet.Conn)) {
	for name, m := range transportConfigs {
		t.Run(name, func(t *testing.T) {
			a, b := m.pair(t)
			check(t, a, b)
		})
	}
}

func TestNettest(t *testing.T) {
	for name, m := range transportConfigs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
				a, b := m.pair(t)
				return a, b, func() { _, _ = a.Close(), b.Close() }, nil
			})
		})
	}
}

func TestHalfClose(t *testing.T) {
	onPairs(t, func(t *testing.T, a, b *ucpnet.Conn) {
		_, err := a.Write([]byte("question"))
		must(t, errors.Join(err, a.SetWriteDeadline(time.Now()), a.CloseWrite(), a.CloseWrite(), a.SetWriteDeadline(time.Time{})))
		_, err = a.Write([]byte("more"))
		assertError(t, "a write after CloseWrite", err, ucp.ErrClosed)
		question, err := io.ReadAll(b)
		must(t, err)
		_, err = b.Write([]byte("answer"))
		must(t, errors.Join(err, b.Close()))
		answer, err := io.ReadAll(a)
		must(t, err)
		assertEqual(t, "read", []string{"question", "answer"}, []string{string(question), string(answer)})
	})
}

// A proxy passes the end of its input on, whether or not the far side still reads.
func TestHalfCloseAfterThePeerHasClosed(t *testing.T) {
	onPairs(t, func(t *testing.T, a, b *ucpnet.Conn) {
		must(t, b.Close())
		_, err := io.ReadAll(a)
		must(t, errors.Join(err, a.CloseWrite(), a.Close()))
	})
}

func TestTimedOutWriteSaysWhatArrives(t *testing.T) {
	onPairs(t, func(t *testing.T, a, b *ucpnet.Conn) {
		data := make([]byte, 3*credit)
		_, _ = rand.Read(data)
		must(t, a.SetWriteDeadline(time.Now().Add(20*time.Millisecond)))
		n, err := a.Write(data)
		assertError(t, "a write that nobody reads", err, os.ErrDeadlineExceeded)
		must(t, a.SetWriteDeadline(time.Time{}))
		written := make(chan error)
		go func() {
			_, err := a.Write(data[n:])
			written <- errors.Join(err, a.Close())
		}()
		got, err := io.ReadAll(b)
		must(t, errors.Join(err, <-written))
		assertEqual(t, "intact", true, bytes.Equal(data, got))
	})
}

func TestCloseFailsWaitingAndLaterCalls(t *testing.T) {
	onPairs(t, func(t *testing.T, a, b *ucpnet.Conn) {
		var calls sync.WaitGroup
		use := func(what string, call func([]byte) (int, error)) {
			_, err := call(make([]byte, 2*credit))
			assertError(t, what, err, net.ErrClosed)
		}
		calls.Go(func() { use("a waiting read", a.Read) })
		calls.Go(func() { use("a waiting write", a.Write) })
		_, err := b.Read(make([]byte, 1))
		must(t, errors.Join(err, a.Close()))
		calls.Wait()
		use("read", a.Read)
		use("write", a.Write)
		for what, err := range map[string]error{"Close": a.Close(), "CloseWrite": a.CloseWrite(), "SetDeadline": a.SetDeadline(time.Time{})} {
			assertError(t, what, err, net.ErrClosed)
		}
		_, err = io.ReadAll(b)
		must(t, err)
		_, err = b.Write([]byte("late"))
		assertError(t, "a write to a closed peer", err, ucp.ErrPeerClosed)
	})
}

func TestAddresses(t *testing.T) {
	onPairs(t, func(t *testing.T, a, b *ucpnet.Conn) {
		assertEqual(t, "ends", []net.Addr{a.LocalAddr(), a.RemoteAddr()}, []net.Addr{b.RemoteAddr(), b.LocalAddr()})
		assertEqual(t, "host", "127.0.0.1", a.LocalAddr().(*net.TCPAddr).IP.String())
	})
}

// crypto/tls allocates for each record that it reads, so that configuration is left out.
func TestNoAllocation(t *testing.T) {
	for _, name := range []string{"shm", "tcp"} {
		a, b := transportConfigs[name].pair(t)
		go func() { _, _ = io.Copy(b, b) }()
		for _, size := range []int{8, 64 << 10} {
			data := make([]byte, size)
			assertEqual(t, name+": allocations", 0, testing.AllocsPerRun(200, func() {
				must(t, a.SetDeadline(time.Now().Add(time.Minute)))
				_, err := a.Write(data)
				must(t, err)
				_, err = io.ReadFull(a, data)
				must(t, err)
			}))
		}
	}
}

func TestHTTP(t *testing.T) {
	l, err := ucpnet.Listen(anyPort)
	must(t, err)
	server := &http.Server{ReadTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a short one fails the comparison
		_, _ = w.Write(body)
	})}
	served := make(chan error)
	go func() { served <- server.Serve(l) }()
	client := &http.Client{Transport: &http.Transport{DialContext: ucpnet.DialContext}}
	var callers sync.WaitGroup
	for caller := range 8 {
		callers.Go(func() {
			for i := range 20 {
				sent := bytes.Repeat([]byte{byte(caller)}, 1<<i)
				response, err := client.Post("http://"+l.Addr().String(), "", bytes.NewReader(sent))
				if err != nil {
					t.Error(err)
					return
				}
				got, err := io.ReadAll(response.Body)
				if err = errors.Join(err, response.Body.Close()); err != nil || !bytes.Equal(sent, got) {
					t.Errorf("sent %d bytes, and got %d: %v", len(sent), len(got), err)
				}
			}
		})
	}
	callers.Wait()
	client.CloseIdleConnections()
	must(t, server.Close())
	assertEqual(t, "a clean end", true, errors.Is(<-served, http.ErrServerClosed))
}

func TestUnixSocketsAsOtherPackagesNameThem(t *testing.T) {
	t.Chdir(t.TempDir())
	l, err := ucpnet.Listen("./s")
	must(t, err)
	check := func(conn net.Conn, err error) {
		t.Helper()
		must(t, err)
		accepted, err := l.Accept()
		must(t, err)
		must(t, errors.Join(conn.Close(), accepted.Close()))
	}
	// gRPC hands a dialer its target with the scheme.
	check(ucpnet.Dial(t.Context(), "unix:///proc/self/cwd/s"))
	check(ucpnet.Dial(t.Context(), "unix:s"))
	check(ucpnet.DialContext(t.Context(), "unix", "s"))
	must(t, l.Close())
}

func TestListenAndDialErrors(t *testing.T) {
	l, err := ucpnet.Listen(anyPort)
	must(t, err)
	_, err = ucpnet.DialContext(t.Context(), "udp", l.Addr().String())
	assertError(t, "udp", err, ucp.ErrInvalid)
	_, err = ucpnet.Listen("nonsense")
	assertError(t, "a bad address", err, ucp.ErrInvalid)
	single := ucpnet.New(transportConfigs["shm"].worker(t, ucp.WorkerConfig{SingleOwner: true}))
	_, err = single.Listen(anyPort)
	assertError(t, "Listen on a single-owner worker", err, ucp.ErrInvalid)
	_, err = single.Dial(t.Context(), l.Addr().String())
	assertError(t, "Dial on a single-owner worker", err, ucp.ErrInvalid)

	late, stop := context.WithTimeout(t.Context(), 0)
	defer stop()
	_, err = ucpnet.Dial(late, l.Addr().String())
	assertEqual(t, "a timeout", true, os.IsTimeout(err))

	must(t, l.Close())
	_, err = l.Accept()
	assertError(t, "Accept after Close", err, net.ErrClosed)
}
