package ucp

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gocx-project/gocx/uct/ucttest"
)

// A tcpProxy passes one connection on to a listener, and records both directions.
type tcpProxy struct {
	address     string
	seen        [2]bytes.Buffer
	running     sync.WaitGroup
	corruptNext atomic.Bool // flips a bit of the next bytes towards the listener
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(b []byte) (int, error) { return f(b) }

// newProxy has wrap, unless nil, turn the dialer's and the listener's socket into what it copies between.
func (f *fixture) newProxy(to *Listener, wrap func(near, far net.Conn) (net.Conn, net.Conn)) *tcpProxy {
	l := ucttest.IPv4.Listen(f)
	proxy := &tcpProxy{address: l.Addr().String()}
	far, err := net.Dial("tcp", to.Addr().String())
	f.requireNoError(err)
	proxy.running.Go(func() {
		near, err := l.Accept()
		if err != nil {
			_ = far.Close()
			return
		}
		if wrap != nil {
			near, far = wrap(near, far)
		}
		for i, ends := range [][2]net.Conn{{near, far}, {far, near}} {
			proxy.running.Go(func() {
				_, _ = io.Copy(writerFunc(func(b []byte) (int, error) {
					if proxy.seen[i].Write(b); i == 0 && proxy.corruptNext.Swap(false) {
						b[len(b)-1] ^= 1
					}
					return ends[1].Write(b)
				}), ends[0])
				_ = ends[1].Close()
			})
		}
	})
	return proxy
}

// connectWorkers connects two new workers, by way of the address that via returns.
func (f *fixture) connectWorkers(listen string, config *tls.Config, via func(*Listener) string) {
	f.a, f.b = f.newWorker("the-dialing-worker"), f.newWorker("the-accepting-worker")
	l, err := f.b.Listen(listen, WithTLS(config))
	f.requireNoError(err)
	f.ab, err = f.a.Dial(f.ctx, via(l), WithTLS(config))
	f.requireNoError(err)
	f.ba, err = l.Accept(f.ctx)
	f.requireNoError(err)
}

func getListenerAddress(l *Listener) string { return l.Addr().String() }

func (f *fixture) sendAndVerify(from, to *Endpoint, data []byte) {
	var receive Request
	got := make([]byte, len(data))
	to.StartRecv(&receive, AnyTag, Bytes(got))
	f.requireNoError(from.Send(f.ctx, 1, data))
	_, err := receive.Wait(f.ctx)
	f.requireNoError(err)
	f.requireEqual("intact", bytes.Equal(got, data), true)
}

// The run without TLS shows that the proxy would see each text.
func TestTLSLeavesNoPlaintextOnTheSocket(t *testing.T) {
	for name, config := range map[string]*tls.Config{"plain": nil, "tls": ucttest.LoopbackTLS()} {
		t.Run(name, func(t *testing.T) {
			f := newEmptyFixture(t, setup{transport: overTCP})
			var proxy *tcpProxy
			f.connectWorkers(overTCP.listenAddress, config, func(l *Listener) string { proxy = f.newProxy(l, nil); return proxy.address })
			texts := []string{"gocx\r\n", "ing-worker", "short message", "eager message", "long message", "stream bytes", "remote memory"}
			for _, ends := range [][2]*Endpoint{{f.ab, f.ba}, {f.ba, f.ab}} {
				from, to := ends[0], ends[1]
				for i, count := range []int{1, 5000, rendezvousSize} {
					f.sendAndVerify(from, to, bytes.Repeat([]byte(texts[2+i]), count))
				}
				_, err := from.Stream().Write(f.ctx, []byte(texts[5]))
				f.requireNoError(err)
				region, err := f.context.Register(Bytes(make([]byte, 64)), RegionConfig{Access: RemoteAll})
				f.requireNoError(err)
				key, err := from.Import(region.Key())
				f.requireNoError(err)
				f.requireNoError(from.PutBatch(f.ctx, []Piece{{Local: Bytes([]byte(texts[6])), Key: key}}, nil))
			}
			f.requireNoError(errors.Join(f.ab.Close(), f.ba.Close()))
			proxy.running.Wait()
			for i := range proxy.seen {
				for _, text := range texts {
					f.requireEqual(fmt.Sprintf("%q seen in direction %d", text, i), bytes.Contains(proxy.seen[i].Bytes(), []byte(text)), config == nil)
				}
			}
		})
	}
}

func TestTLSFailsAnEndpointWhoseBytesWereAltered(t *testing.T) {
	f := newEmptyFixture(t, setup{transport: overTCP})
	var proxy *tcpProxy
	f.connectWorkers(overTCP.listenAddress, ucttest.LoopbackTLS(), func(l *Listener) string { proxy = f.newProxy(l, nil); return proxy.address })
	f.sendAndVerify(f.ab, f.ba, []byte("whole"))
	proxy.corruptNext.Store(true)
	f.requireNoError(f.ab.Send(f.ctx, 1, []byte("damaged")))
	_, err := f.ba.Recv(f.ctx, AnyTag, make([]byte, 16))
	f.assertErrorContains(err, ErrProtocol, "bad record MAC")
	f.waitForWarning("bad record MAC")
}

func (f *fixture) assertErrorContains(err, kind error, text string) {
	f.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		f.Errorf("got %v, expected %v with %q", err, kind, text)
	}
}

// waitForWarning takes the warnings so far, of which the first must have text in its error.
func (f *fixture) waitForWarning(text string) {
	f.Helper()
	for f.logs.Len() == 0 && f.ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	if all := f.logs.TakeAll(); len(all) == 0 || !strings.Contains(fmt.Sprint(all[0].ContextMap()["error"]), text) {
		f.Errorf("got the warnings %v, expected one with %q", all, text)
	}
}

func TestTLSRefusalsAreClearOnBothSides(t *testing.T) {
	good, foreign := ucttest.LoopbackTLS(), ucttest.LoopbackTLS()
	modified := func(change func(*tls.Config)) *tls.Config {
		config := good.Clone()
		change(config)
		return config
	}
	const (
		peer          = "the peer rejected the TLS handshake: tls: "
		noTLS         = "the accepting side requires TLS, and the dialer has none"
		unexpectedTLS = "the dialer requires TLS, and the accepting side has none"
	)
	for name, c := range map[string]struct {
		dialer, acceptor     *tls.Config
		atDialer, atAcceptor string
	}{
		"wrong name":        {modified(func(c *tls.Config) { c.ServerName = "other" }), good, "valid for localhost, not other", peer + "bad certificate"},
		"untrusted server":  {modified(func(c *tls.Config) { c.RootCAs = x509.NewCertPool() }), good, "unknown authority", peer + "bad certificate"},
		"untrusted client":  {modified(func(c *tls.Config) { c.Certificates = foreign.Certificates }), good, peer + "unknown certificate authority", "unknown authority"},
		"no certificate":    {modified(func(c *tls.Config) { c.Certificates = nil }), good, peer + "certificate required", "didn't provide a certificate"},
		"no common version": {modified(func(c *tls.Config) { c.MaxVersion = tls.VersionTLS12 }), modified(func(c *tls.Config) { c.MinVersion = tls.VersionTLS13 }), peer + "protocol version", "unsupported versions"},
		"plain dialer":      {nil, good, noTLS, noTLS},
		"plain acceptor":    {good, nil, unexpectedTLS, unexpectedTLS},
	} {
		for _, way := range []string{"dial", "unix", "connect"} {
			t.Run(name+"/"+way, func(t *testing.T) {
				f := newEmptyFixture(t, setup{transport: overTCP})
				f.transport.tls = c.dialer
				a := f.newWorker("a")
				f.transport.tls = c.acceptor
				b := f.newWorker("b")
				if way == "connect" {
					defer func() { f.requireNoError(b.Close()); f.logs.TakeAll() }() // each of its sockets warns alike
					address, err := b.Address()
					f.requireNoError(err)
					_, err = a.Connect(f.ctx, address)
					f.assertErrorContains(err, ErrDenied, c.atDialer)
					f.waitForWarning(c.atAcceptor)
					return
				}
				l, err := b.Listen(map[string]string{"dial": overTCP.listenAddress, "unix": "@gocx-test-" + rand.Text()}[way])
				f.requireNoError(err)
				_, err = a.Dial(f.ctx, l.Addr().String())
				f.assertErrorContains(err, ErrDenied, c.atDialer)
				f.waitForWarning(c.atAcceptor)
			})
		}
	}
}

func TestTLSListenerNeedsACertificate(t *testing.T) {
	f := newEmptyFixture(t, setup{transport: overTCP})
	f.transport.tls = &tls.Config{}
	w := f.newWorker("w")
	_, err := w.Listen(overTCP.listenAddress)
	f.assertErrorContains(err, ErrInvalid, "needs a certificate")
	_, err = w.Address()
	f.assertErrorContains(err, ErrInvalid, "needs a certificate")
}

func TestTLSKeepsLanesWithinTheHost(t *testing.T) {
	for _, transport := range []transportConfig{overShm, overTCP} {
		for _, listen := range []string{overTCP.listenAddress, "@gocx-test-" + rand.Text()} {
			f := newEmptyFixture(t, setup{transport: transport})
			f.connectWorkers(listen, ucttest.LoopbackTLS(), getListenerAddress)
			f.requireEqual("lanes", f.ab.Transports(), transport.lanes)
			f.requireEqual("the dialer's name", f.ba.TLS().PeerCertificates[0].Subject.CommonName, "localhost")
			f.sendAndVerify(f.ab, f.ba, bytes.Repeat([]byte("text"), rendezvousSize))
		}
	}
}

func TestTLSNeedNotBeMutual(t *testing.T) {
	f := newEmptyFixture(t, setup{transport: overTCP})
	own := ucttest.LoopbackTLS()
	l, err := f.newWorker("b").Listen(overTCP.listenAddress, WithTLS(&tls.Config{Certificates: own.Certificates}), WithSecret([]byte("secret")))
	f.requireNoError(err)
	f.ab, err = f.newWorker("a").Dial(f.ctx, l.Addr().String(), WithTLS(&tls.Config{RootCAs: own.RootCAs, MaxVersion: tls.VersionTLS12}), WithSecret([]byte("secret")))
	f.requireNoError(err)
	f.ba, err = l.Accept(f.ctx)
	f.requireNoError(err)
	f.requireEqual("the dialer's certificates", len(f.ba.TLS().PeerCertificates), 0)
	f.sendAndVerify(f.ab, f.ba, bytes.Repeat([]byte("text"), rendezvousSize))
}

func TestTLSExcludesLanesThatCannotEncrypt(t *testing.T) {
	const reason = "TLS is on, and this transport cannot encrypt"
	both := overSim
	both.transportList += ",tcp"
	f := newEmptyFixture(t, setup{transport: both})
	f.connectWorkers(both.listenAddress, ucttest.LoopbackTLS(), getListenerAddress)
	for _, ep := range []*Endpoint{f.ab, f.ba} {
		f.requireEqual("lanes", ep.Transports(), []string{"tcp"})
		f.requireEqual("reasons", strings.Count(ep.Explain(), reason), 2)
	}

	f = newEmptyFixture(t, setup{transport: overSim})
	f.transport.tls = ucttest.LoopbackTLS()
	l, err := f.newWorker("b").Listen(both.listenAddress)
	f.requireNoError(err)
	_, err = f.newWorker("a").Dial(f.ctx, l.Addr().String())
	f.assertErrorContains(err, ErrUnreachable, reason)
	f.waitForWarning(reason)
}

func TestTLSBindsTheSecretToItsSession(t *testing.T) {
	f := newEmptyFixture(t, setup{transport: overTCP})
	config := ucttest.LoopbackTLS()
	options := []Option{WithTLS(config), WithSecret([]byte("secret"))}
	l, err := f.newWorker("b").Listen(overTCP.listenAddress, options...)
	f.requireNoError(err)
	onward := config.Clone()
	onward.ServerName = "localhost"
	proxy := f.newProxy(l, func(near, far net.Conn) (net.Conn, net.Conn) {
		return tls.Server(near, config), tls.Client(far, onward)
	})
	_, err = f.newWorker("a").Dial(f.ctx, proxy.address, options...)
	f.assertErrorContains(err, ErrDenied, "different secrets")
	f.waitForWarning("different secrets")
}
