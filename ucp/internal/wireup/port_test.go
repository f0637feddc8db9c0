package wireup

import (
	"bytes"
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
)

func TestForeignConnectionsAreDroppedWithoutWarning(t *testing.T) {
	authRequest := appendFrame(appendPreamble(nil), frameAuthRequest, make([]byte, 8+nonceSize))
	for name, c := range map[string]struct {
		sent []byte
		slow bool
	}{
		"HTTP":                           {sent: []byte("GET / HTTP/1.1\r\nHost: x\r\n\r\n")},
		"binary":                         {sent: bytes.Repeat([]byte{0xff, 0, 0x80}, 1000)},
		"a short authentication request": {sent: appendFrame(appendPreamble(nil), frameAuthRequest, []byte{1})},
		"a long authentication request":  {sent: append(appendPreamble(nil), byte(frameAuthRequest), 0xff, 0xff)},
		"an early hello":                 {sent: append(appendPreamble(nil), byte(frameHello), 0xff, 0xff)},
		"a refusal":                      {sent: appendFrame(appendPreamble(nil), frameRefusal, []byte{byte(refusedWrongSecret)})},
		"silence":                        {slow: true},
		"half an authentication request": {sent: authRequest[:len(authRequest)/2], slow: true},
		"no authenticator":               {sent: authRequest, slow: true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorker(t, "tcp", func(s *setup) {
				if c.slow {
					s.acceptTimeout = 20 * time.Millisecond
				}
			})
			conn := rawDial(t, w.mustListen(anyPort, "").Addr())
			must(t, writeAll(conn, c.sent))
			readUntilClose(t, conn)
			expected := []uint64{0, 1}
			if c.slow {
				expected = []uint64{1, 0}
			}
			assertEqual(t, "timed out and dropped", expected, []uint64{w.counters.TimedOut.Load(), w.counters.Dropped.Load()})
			assertEqual(t, "warnings", 0, w.logs.Len())
		})
	}
}

func TestIdleConnectionsAreEvicted(t *testing.T) {
	const slots, silent = 4, 12
	a := newWorker(t, "tcp")
	b := newWorker(t, "tcp", func(s *setup) { s.handshakes, s.gracePeriod, s.acceptTimeout = slots, 20*time.Millisecond, time.Hour })
	l := b.mustListen(anyPort, "")
	authenticated, err := a.dialHandshake(testContext(t), l.Addr().String(), credential{})
	must(t, err)
	defer func() { _ = authenticated.conn.Close() }()
	var conns []net.Conn
	for range silent {
		conns = append(conns, rawDial(t, l.Addr()))
	}
	a.mustDial(l, "")
	for _, conn := range conns[:silent-slots] {
		readUntilClose(t, conn)
	}
	_, err = authenticated.request(testContext(t), 0) // the oldest of all has kept its slot
	must(t, err)
}

func TestBurstOfDialers(t *testing.T) {
	for name, c := range map[string]struct {
		dialers int
		bound   option
	}{
		"default bounds":    {1000, func(*setup) {}},
		"beyond the bounds": {100, func(s *setup) { s.handshakes, s.gracePeriod = 4, testTimeout }},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newWorker(t, "tcp"), newWorker(t, "tcp", c.bound)
			l, ctx := b.mustListen(anyPort, "secret"), testContext(t)
			var results []<-chan outcome
			for range c.dialers {
				results = append(results, inBackground(func() (*Link, error) { return a.Dial(ctx, l.Addr().String(), []byte("secret"), nil) }))
			}
			for _, result := range results {
				awaitSuccess(t, result)
			}
			for range c.dialers {
				_, err := l.Accept(ctx)
				must(t, err)
			}
			assertEqual(t, "warnings", 0, b.logs.Len())
		})
	}
}

// exhaustDescriptors leaves the process without descriptors until the result is called.
func exhaustDescriptors(t *testing.T) (restore func()) {
	var limit unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: limit.Max}))
	restore = func() { must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }
	t.Cleanup(restore)
	return restore
}

func TestOutOfDescriptors(t *testing.T) {
	a, b := newWorker(t, "shm tcp"), newWorker(t, "shm tcp")
	l, address := b.mustListen(anyPort, ""), b.mustAddress()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(t, err)
	early := os.NewFile(uintptr(fd), "early")
	defer func() { _ = early.Close() }()

	restore := exhaustDescriptors(t)
	_, dialErr := a.Dial(testContext(t), l.Addr().String(), nil, nil)
	_, connectErr := a.Connect(testContext(t), address)
	_, listenErr := a.Listen(anyPort, nil, nil)
	_, addressErr := a.Address()
	for _, err := range []error{dialErr, connectErr, listenErr, addressErr} {
		assertError(t, err, status.ErrLimit, "ulimit -n")
	}
	if err := unix.Connect(fd, &unix.SockaddrInet4{Addr: localhost.As4(), Port: int(portOf(l).Port())}); !errors.Is(err, unix.EINTR) {
		must(t, err)
	}
	assertContains(t, b.awaitWarning(), "ulimit -n")
	time.Sleep(8 * minAcceptDelay) // several more accepts fail

	restore()
	must(t, credential{}.respondToChallenge(early))
	a.mustDial(l, "")
	b.mustConnect(a.mustAddress())
	assertEqual(t, "warnings", 1, b.logs.Len())
}
