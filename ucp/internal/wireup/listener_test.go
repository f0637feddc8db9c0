package wireup

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
)

func TestAddressForms(t *testing.T) {
	a, b := newWorker(t, "tcp"), newWorker(t, "tcp")
	forms := []string{anyPort, "localhost:0", " 127.0.0.1:0\r\n", filepath.Join(t.TempDir(), "a b"), b.self.id.socketName()}
	if hasIPv6() {
		forms = append(forms, "[::1]:0")
	}
	for _, form := range forms {
		l := b.mustListen(form, "")
		atA, atB := a.mustDial(l, "")
		assertContains(t, atA.Peer, l.Addr().String())
		exchangeMessages(a, atA, b, atB)
		if again, _ := a.mustDial(l, ""); again == atA {
			t.Errorf("%q: a second Dial returned the first link", form)
		}
	}
}

func hasIPv6() bool {
	l, err := net.Listen("tcp", "[::1]:0")
	return err == nil && l.Close() == nil
}

func TestBadAddresses(t *testing.T) {
	w := newWorker(t, "tcp")
	for address, cause := range map[string]string{
		"":                             "missing port",
		"localhost":                    "missing port",
		"127.0.0.1:65536":              "invalid port",
		"::1:80":                       "too many colons",
		"tcp://127.0.0.1:80":           "is a URL",
		"/" + strings.Repeat("x", 107): "at most 107 bytes, not 108",
		"./a\x00b":                     "zero byte",
		"two\nlines":                   `two\nlines`,
	} {
		_, err := w.Listen(address, nil, nil)
		assertError(t, err, status.ErrInvalid, cause)
		_, err = w.Dial(testContext(t), address, nil, nil)
		assertError(t, err, status.ErrInvalid, cause)
	}
	_, err := w.Listen(w.mustListen(anyPort, "").Addr().String(), nil, nil)
	assertError(t, err, unix.EADDRINUSE)
	_, err = w.Dial(testContext(t), filepath.Join(t.TempDir(), "missing"), nil, nil)
	assertError(t, err, status.ErrUnreachable, "no such file")
}

func TestSocketFile(t *testing.T) {
	a, b := newWorker(t, "shm"), newWorker(t, "shm")
	path := filepath.Join(t.TempDir(), "s")

	killed, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path})
	must(t, err)
	killed.SetUnlinkOnClose(false)
	must(t, killed.Close())
	l := b.mustListen(path, "")

	_, err = a.Listen(path, nil, nil)
	assertError(t, err, unix.EADDRINUSE)
	a.mustDial(l, "")
	must(t, l.Close())
	_, err = os.Lstat(path)
	assertError(t, err, fs.ErrNotExist)

	must(t, os.WriteFile(path, []byte("precious"), 0o600))
	_, err = a.Listen(path, nil, nil)
	assertError(t, err, status.ErrInvalid, "is not a socket")
	content, err := os.ReadFile(path)
	must(t, err)
	assertEqual(t, "the file", "precious", string(content))
	assertEqual(t, "warnings", 0, b.logs.Len())
}

func TestDialRetriesFullUnixSocket(t *testing.T) {
	a, b := newWorker(t, "tcp"), newWorker(t, "tcp")
	socket, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: b.self.id.socketName()})
	must(t, err)
	defer func() { _ = socket.Close() }()
	must(t, sys.Control(socket, func(fd int) error { return unix.Listen(fd, 0) }))
	rawDial(t, socket.Addr()) // fills the queue
	ctx, cancel := context.WithTimeout(t.Context(), 5*redialDelay)
	defer cancel()
	_, err = a.Dial(ctx, socket.Addr().String(), nil, nil)
	assertError(t, err, context.DeadlineExceeded)
}

func TestBacklog(t *testing.T) {
	a, b := newWorker(t, "shm"), newWorker(t, "shm", func(s *setup) { s.backlog = 2 })
	l := b.mustListen(anyPort, "")
	dial := func() error {
		_, err := a.Dial(testContext(t), l.Addr().String(), nil, nil)
		return err
	}
	must(t, errors.Join(dial(), dial()))
	assertError(t, dial(), status.ErrLimit, "backlog")
	assertContains(t, b.awaitWarning(), "backlog")
	assertEqual(t, "links created before Accept", 0, len(b.links()))
	_, err := l.Accept(testContext(t))
	must(t, err)
	must(t, dial())
}

func TestFailedHandshakeFreesBacklogSlot(t *testing.T) {
	b := newWorker(t, "shm", func(s *setup) { s.backlog = 1 })
	l := b.mustListen(anyPort, "")
	_, err := newWorker(t, "tcp").Dial(testContext(t), l.Addr().String(), nil, nil)
	assertError(t, err, status.ErrUnreachable)
	b.awaitWarning()
	newWorker(t, "shm").mustDial(l, "")
}

func TestListenerClose(t *testing.T) {
	a, b := newWorker(t, "shm"), newWorker(t, "shm")
	l := b.mustListen(anyPort, "")
	kept, accepted := a.mustDial(l, "")
	unaccepted, err := a.Dial(testContext(t), l.Addr().String(), nil, nil)
	must(t, err)
	silent := rawDial(t, l.Addr())

	must(t, errors.Join(l.Close(), l.Close()))
	_, err = l.Accept(testContext(t))
	assertError(t, err, status.ErrClosed, "listener")
	readUntilClose(t, silent)
	in := a.start(unaccepted)
	in.await(func() bool { return in.failed })
	exchangeMessages(a, kept, b, accepted)
	assertEqual(t, "links created", 1, len(b.links()))
	a.mustDial(b.mustListen(l.Addr().String(), ""), "")
}

func TestCancellation(t *testing.T) {
	w := newWorker(t, "tcp", func(s *setup) { s.dialTimeout = 20 * time.Millisecond })
	stopped := listenWithoutAccept(t)
	address := (&workerAddress{id: 1, loopback: loopbackID(), ports: ports(stopped)}).encode()
	l := w.mustListen(anyPort, "")
	calls := map[string]func(context.Context) (*Link, error){
		"Dial":    func(ctx context.Context) (*Link, error) { return w.Dial(ctx, stopped.Addr().String(), nil, nil) },
		"Connect": func(ctx context.Context) (*Link, error) { return w.Connect(ctx, address) },
		"Accept":  l.Accept,
	}
	for name, call := range calls {
		t.Run(name, func(t *testing.T) {
			// A caller's own deadline replaces the default, even if it is later.
			ctx, cancel := context.WithTimeout(t.Context(), 60*time.Millisecond)
			defer cancel()
			for range 2 { // while waiting, then before starting
				_, err := call(ctx)
				assertError(t, err, status.ErrCanceled)
				assertError(t, err, context.DeadlineExceeded)
			}
		})
	}
	_, err := calls["Dial"](t.Context())
	assertError(t, err, status.ErrUnreachable, "no response within 20ms")
	_, err = calls["Connect"](t.Context())
	assertError(t, err, status.ErrUnreachable, "no response within 20ms", stopped.Addr().String())
}
