package wireup

import (
	"bytes"
	"io"
	"net"
	"testing"

	"github.com/gocx-project/gocx/ucs/status"
)

func TestSecrets(t *testing.T) {
	for name, c := range map[string]struct{ roleDialer, listener, cause string }{
		"equal":       {"open sesame", "open sesame", ""},
		"different":   {"open barley", "open sesame", "different secrets"},
		"zero padded": {"open sesame\x00", "open sesame", "different secrets"},
		"missing":     {"", "open sesame", "the listener requires a secret"},
		"unexpected":  {"open sesame", "", "the listener has none"},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newWorker(t, "tcp"), newWorker(t, "tcp")
			l := b.mustListen(anyPort, c.listener)
			_, err := a.Dial(testContext(t), l.Addr().String(), []byte(c.roleDialer), nil)
			if c.cause == "" {
				must(t, err)
				return
			}
			assertError(t, err, status.ErrDenied, c.cause)
			assertContains(t, b.awaitWarning(), c.cause)
			assertEqual(t, "refused", 1, b.counters.Refused.Load())
			assertEqual(t, "links waiting", 0, len(l.ready))
		})
	}
}

func TestAddressWithWrongSecret(t *testing.T) {
	a, b := newWorker(t, "shm tcp"), newWorker(t, "shm tcp")
	_, err := a.Connect(testContext(t), b.addressWith(func(a *workerAddress) { a.secret[0]++ }))
	assertError(t, err, status.ErrDenied, "different secrets")
	assertEqual(t, "links", 0, len(b.links()))
}

// A recorder keeps both directions of a conversation.
type recorder struct {
	net.Conn
	sent, received bytes.Buffer
}

func (r *recorder) Read(b []byte) (int, error)  { return io.TeeReader(r.Conn, &r.received).Read(b) }
func (r *recorder) Write(b []byte) (int, error) { return io.MultiWriter(&r.sent, r.Conn).Write(b) }

func TestReplayedHandshakeIsRefused(t *testing.T) {
	const secret = "a secret of some length"
	a, b := newWorker(t, "tcp"), newWorker(t, "tcp")
	l := b.mustListen(anyPort, secret)
	tape := &recorder{Conn: rawDial(t, l.Addr())}
	must(t, credential{secret: []byte(secret)}.respondToChallenge(tape))
	if bytes.Contains(tape.sent.Bytes(), []byte(secret)) || bytes.Contains(tape.received.Bytes(), []byte(secret)) {
		t.Error("the secret was sent")
	}

	again := rawDial(t, l.Addr())
	must(t, writeAll(again, tape.sent.Bytes()))
	_, err := readFirstFrame(again, frameChallenge)
	must(t, err)
	_, err = readFrame(again, frameAuthenticator)
	assertError(t, err, status.ErrDenied)
	assertEqual(t, "bytes after the refusal", 0, len(readUntilClose(t, again)))

	player := startFakeServer(t, func(conn net.Conn) {
		_ = writeAll(conn, tape.received.Bytes())
		_, _ = io.Copy(io.Discard, conn)
	})
	_, err = a.Dial(testContext(t), player.Addr().String(), []byte(secret), nil)
	assertError(t, err, status.ErrDenied, "does not know the secret")
}

func TestReflectedAuthenticatorIsRefused(t *testing.T) {
	mirror := startFakeServer(t, func(conn net.Conn) {
		_, _ = readFirstFrame(conn, frameAuthRequest)
		_ = writeAll(conn, appendFrame(appendPreamble(nil), frameChallenge, newNonce()))
		peerValue, _ := readFrame(conn, frameAuthenticator)
		_ = writeAll(conn, appendFrame(nil, frameAuthenticator, peerValue))
	})
	_, err := newWorker(t, "tcp").Dial(testContext(t), mirror.Addr().String(), []byte("secret"), nil)
	assertError(t, err, status.ErrDenied, "does not know the secret")
}

func openingOfVersion(version uint16, kind frameKind) []byte {
	return appendFrame(le.AppendUint16([]byte(magic), version), kind, []byte("whatever that version says"))
}

func TestVersionMismatch(t *testing.T) {
	const both = "the peer has wire version 99, this process version 2"
	t.Run("dialer", func(t *testing.T) {
		future := startFakeServer(t, func(conn net.Conn) {
			_, _ = readFirstFrame(conn, frameAuthRequest)
			_ = writeAll(conn, openingOfVersion(99, frameChallenge))
		})
		_, err := newWorker(t, "tcp").Dial(testContext(t), future.Addr().String(), nil, nil)
		assertError(t, err, status.ErrVersion, both)
	})
	t.Run("listener", func(t *testing.T) {
		w := newWorker(t, "tcp")
		l := w.mustListen(anyPort, "")
		const dialers = 30
		for range dialers {
			conn := rawDial(t, l.Addr())
			must(t, writeAll(conn, openingOfVersion(99, frameAuthRequest)))
			assertEqual(t, "answer", []byte("gocx\r\n\x02\x00\x02\x00\x00"), readUntilClose(t, conn))
		}
		assertContains(t, w.awaitWarning(), both)
		assertEqual(t, "refused", dialers, w.counters.Refused.Load())
		assertEqual(t, "warnings", 10, w.logs.Len())
	})
}

func TestDialNonGocxServer(t *testing.T) {
	w := newWorker(t, "tcp")
	for answer, cause := range map[string]string{
		"HTTP/1.1 400 Bad Request\r\n\r\n": "does not use the gocx protocol",
		"":                                 "closed the connection",
	} {
		server := startFakeServer(t, func(conn net.Conn) {
			_, _ = readFirstFrame(conn, frameAuthRequest)
			_ = writeAll(conn, []byte(answer))
		})
		_, err := w.Dial(testContext(t), server.Addr().String(), nil, nil)
		assertError(t, err, status.ErrUnreachable, cause)
	}
	a, err := decodeAddress(newWorker(t, "tcp").mustAddress())
	must(t, err)
	_, err = w.Dial(testContext(t), a.ports[0].String(), a.secret[:], nil)
	assertError(t, err, status.ErrUnreachable, "belongs to a worker's address")
}
