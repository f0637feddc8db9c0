package uct_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucs/leaktest"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ucttest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// A handshake is one side of a transport that does nothing else.
type handshake func(ctx context.Context, c *uct.Channel) error

type closable struct {
	uct.Endpoint
	closed bool
}

func (c *closable) Close() error { c.closed = true; return nil }

type scripted struct {
	steps handshake
	made  *closable
}

func (*scripted) Close() error { return nil }

func (s *scripted) Connect(ctx context.Context, c *uct.Channel) (uct.Endpoint, error) {
	if err := s.steps(ctx, c); err != nil {
		return nil, err
	}
	s.made = new(closable)
	return s.made, nil
}

// exchanges makes so many exchanges, and then ends with the given error.
func exchanges(count int, end error) handshake {
	return func(_ context.Context, c *uct.Channel) error {
		for i := range count {
			reply, err := c.Exchange(fmt.Append(nil, i, c.Initiator()))
			if err != nil {
				return err
			}
			if expected := fmt.Sprint(i, !c.Initiator()); string(reply) != expected {
				return fmt.Errorf("got %q, expected %q", reply, expected)
			}
		}
		return end
	}
}

func channels(t *testing.T, socket ucttest.Socket) [2]*uct.Channel {
	dialed, accepted := socket.Pair(t)
	pair := [2]*uct.Channel{uct.NewChannel(dialed, true), uct.NewChannel(accepted, false)}
	t.Cleanup(func() { _, _ = pair[0].Close(), pair[1].Close() })
	return pair
}

// runHandshakes runs both sides, and checks that an endpoint is closed exactly when Connect fails.
func runHandshakes(t *testing.T, pair [2]*uct.Channel, steps [2]handshake) (errs [2]error) {
	done := make(chan bool)
	for i := range pair {
		go func() {
			iface := &scripted{steps: steps[i]}
			_, errs[i] = uct.Connect(t.Context(), iface, pair[i])
			if iface.made != nil && iface.made.closed != (errs[i] != nil) {
				t.Errorf("side %d: closed is %v after %v", i, iface.made.closed, errs[i])
			}
			done <- true
		}()
	}
	<-done
	<-done
	return errs
}

func TestBothSidesFailAndTheChannelStaysUsable(t *testing.T) {
	const steps = 3
	pair, cause := channels(t, ucttest.IPv4), errors.New("no\nluck")
	for failing := range pair {
		for at := range steps + 1 {
			sides := [2]handshake{exchanges(steps, nil), exchanges(steps, nil)}
			sides[failing] = exchanges(at, cause)
			errs := runHandshakes(t, pair, sides)
			if got := fmt.Sprint(errs[1-failing]); !errors.Is(errs[failing], cause) || got != `on the peer: no\nluck` {
				t.Errorf("side %d fails at step %d: got %q", failing, at, errs)
			}
		}
	}
	if errs := runHandshakes(t, pair, [2]handshake{exchanges(steps, nil), exchanges(steps, nil)}); errs != [2]error{} {
		t.Errorf("after the failures: %v", errs)
	}
}

func TestExchangeLimit(t *testing.T) {
	largest := func(_ context.Context, c *uct.Channel) error {
		if _, err := c.Exchange(make([]byte, uct.MaxExchange+1)); !errors.Is(err, status.ErrInvalid) {
			t.Errorf("above the limit: got %v", err)
		}
		local := bytes.Repeat([]byte{7}, uct.MaxExchange)
		reply, err := c.Exchange(local)
		if !bytes.Equal(local, reply) {
			t.Errorf("at the limit: got %d bytes", len(reply))
		}
		return err
	}
	if errs := runHandshakes(t, channels(t, ucttest.Unix), [2]handshake{largest, largest}); errs != [2]error{} {
		t.Error(errs)
	}
}

func TestCancelEndsAHandshakeWithASilentPeer(t *testing.T) {
	pair, cause := channels(t, ucttest.IPv4), errors.New("enough")
	ctx, cancel := context.WithCancelCause(t.Context())
	go func() {
		_, _ = pair[1].Conn().Read(make([]byte, 1)) // the handshake has begun
		cancel(cause)
	}()
	if _, err := uct.Connect(ctx, &scripted{steps: exchanges(1, nil)}, pair[0]); !errors.Is(err, cause) || pair[0].Err() == nil {
		t.Errorf("got %v, and the channel's error is %v", err, pair[0].Err())
	}
}

// cannedConn is a socket whose peer has sent some bytes and gone.
type cannedConn struct {
	net.Conn
	input *bytes.Reader
}

func (c cannedConn) Read(b []byte) (int, error) { return c.input.Read(b) }
func (cannedConn) Write(b []byte) (int, error)  { return len(b), nil }

func connectTo(input []byte) (unread int, broken, err error) {
	conn := cannedConn{input: bytes.NewReader(input)}
	channel := uct.NewChannel(conn, true)
	_, err = uct.Connect(context.Background(), &scripted{steps: exchanges(1, nil)}, channel)
	return conn.input.Len(), channel.Err(), err
}

const (
	goodData   = "\x01\x07\x000 false"
	goodStatus = "\x02\x00\x00"
)

func TestBadHandshakes(t *testing.T) {
	for input, expected := range map[string]error{
		"":                          status.ErrPeerLost,
		goodData[:5]:                status.ErrPeerLost,
		goodData:                    status.ErrPeerLost,
		"GET / HTTP/1.1\r\n\r\n":    status.ErrProtocol,
		"\x01\xff\xff":              status.ErrProtocol,
		strings.Repeat(goodData, 9): status.ErrProtocol,
	} {
		if _, broken, err := connectTo([]byte(input)); !errors.Is(err, expected) || broken == nil {
			t.Errorf("%q: got %v with the channel's error %v, expected %v", input, err, broken, expected)
		}
	}
}

func TestChannelDoesNotReadAhead(t *testing.T) {
	if unread, _, err := connectTo([]byte(goodData + goodStatus + "lane")); err != nil || unread != len("lane") {
		t.Errorf("got %v, with %d bytes unread", err, unread)
	}
}

func FuzzHandshake(f *testing.F) {
	f.Add([]byte(goodData + goodStatus))
	f.Add([]byte("\x02\x02\x00\x1b\n"))
	f.Fuzz(func(t *testing.T, input []byte) {
		_, _, err := connectTo(input)
		if err == nil && !bytes.HasPrefix(input, []byte(goodData)) {
			t.Error("the handshake succeeded without the peer's data")
		}
		if err != nil && strings.ContainsAny(err.Error(), "\n\r\x1b") {
			t.Errorf("the peer's text is not escaped: %q", err)
		}
	})
}

func TestLocal(t *testing.T) {
	connectLocal := func(ctx context.Context, c *uct.Channel) error {
		peer, err := c.Local(ctx)
		if err != nil {
			return err
		}
		if diff := cmp.Diff(uct.LocalPeer{PID: os.Getpid(), SameUser: true}, uct.LocalPeer{PID: peer.PID, SameUser: peer.SameUser}); diff != "" {
			t.Error(diff)
		}
		if again, _ := c.Local(ctx); again != peer {
			t.Error("the answer was not kept")
		}
		_, writing := peer.Conn.Write([]byte{1})
		_, reading := peer.Conn.Read(make([]byte, 1))
		return errors.Join(writing, reading)
	}
	for _, socket := range []ucttest.Socket{ucttest.IPv4, ucttest.IPv6, ucttest.Unix} {
		t.Run(string(socket), func(t *testing.T) {
			if errs := runHandshakes(t, channels(t, socket), [2]handshake{connectLocal, connectLocal}); errs != [2]error{} {
				t.Error(errs)
			}
		})
	}
}

func findLocally(ctx context.Context, c *uct.Channel) error {
	_, err := c.Local(ctx)
	return err
}

func TestLocalWorksAfterOneSideFailedBeforeIt(t *testing.T) {
	for early := range 2 {
		pair, sides := channels(t, ucttest.IPv4), [2]handshake{findLocally, findLocally}
		sides[early] = exchanges(0, status.ErrUnsupported)
		if errs := runHandshakes(t, pair, sides); errs[0] == nil || errs[1] == nil {
			t.Errorf("side %d failed: got %v", early, errs)
		}
		if errs := runHandshakes(t, pair, [2]handshake{findLocally, findLocally}); errs != [2]error{} {
			t.Errorf("after side %d failed: got %v", early, errs)
		}
	}
}

// remoteHostConn is the socket of a peer on another host: the local socket that it names does not exist here.
type remoteHostConn struct {
	net.Conn
	written bool
}

func (e *remoteHostConn) Write(b []byte) (int, error) {
	if !e.written {
		e.written, b = true, bytes.Clone(b)
		b[3] = '-' // the first byte of the name
	}
	return e.Conn.Write(b)
}

func TestLocalWithARemotePeer(t *testing.T) {
	pair := channels(t, ucttest.IPv4)
	pair[1] = uct.NewChannel(&remoteHostConn{Conn: pair[1].Conn()}, false)
	for range 2 {
		errs := runHandshakes(t, pair, [2]handshake{findLocally, findLocally})
		if !errors.Is(errs[0], uct.ErrNotLocal) || !errors.Is(errs[1], uct.ErrNotLocal) || pair[0].Err() != nil {
			t.Errorf("got %v", errs)
		}
	}
}
