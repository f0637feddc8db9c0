package uct

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
)

// A LocalPeer is a peer on this host, with the credentials that the kernel reports for it.
type LocalPeer struct {
	// Conn can pass descriptors. It is the channel's to close, and may be the
	// channel's own socket: read from it only what is known to be there.
	Conn *net.UnixConn
	// PID is the peer's process in this pid namespace, or 0 if it has none here.
	PID int
	// SameUser says that the peer runs as this process's user.
	SameUser bool
}

// ErrNotLocal is why a transport that stays within a host cannot reach a peer.
var ErrNotLocal = errors.New("the peer is on another host or in another network namespace")

// Local finds the peer on this host. Both sides call it at the same step of
// their handshakes; the answer is kept for later transports.
func (c *Channel) Local(ctx context.Context) (*LocalPeer, error) {
	if c.local != nil || c.localErr != nil {
		return c.local, c.localErr
	}
	conn, isUnix := Socket(c.conn).(*net.UnixConn)
	if !isUnix {
		var err error
		if conn, err = c.connectUnixSocket(ctx); err != nil {
			if c.peerStatus == nil { // else the peer never asked, and may yet
				c.localErr = err
			}
			return nil, err
		}
	}
	c.local = &LocalPeer{Conn: conn}
	// Without credentials the peer counts as another user, which rules out only direct access.
	_ = sys.Control(conn, func(fd int) error {
		peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		if err == nil {
			c.local.PID, c.local.SameUser = int(peer.Pid), int(peer.Uid) == os.Geteuid()
		}
		return err
	})
	return c.local, nil
}

const (
	localSocketPrefix = "@gocx-local-"
	tokenSize         = 26 // of rand.Text
	// The initiator has connected and written before the other side accepts, so only an unrelated
	// connection can make it wait.
	localAcceptTimeout = time.Second
)

// connectUnixSocket opens a Unix socket beside a TCP one. The acceptor listens on a random abstract
// name, and authenticates the initiator by a token sent over the channel. Both sides make the same two
// exchanges, whatever fails.
func (c *Channel) connectUnixSocket(ctx context.Context) (*net.UnixConn, error) {
	connect := c.acceptLocal
	if c.initiator {
		connect = c.dialLocal
	}
	conn, localErr := connect(ctx)
	var outcome []byte
	if localErr != nil {
		outcome = []byte(localErr.Error())
	}
	peerOutcome, err := c.Exchange(outcome)
	switch {
	case err == nil && localErr == nil && len(peerOutcome) == 0:
		return conn, nil
	case conn != nil:
		_ = conn.Close()
	}
	switch {
	case err != nil:
		return nil, err
	case len(peerOutcome) > 0 && string(peerOutcome) != ErrNotLocal.Error():
		return nil, fmt.Errorf("on the peer: %s", status.Printable(string(peerOutcome)))
	case localErr != nil:
		return nil, localErr
	}
	return nil, ErrNotLocal
}

func (c *Channel) dialLocal(ctx context.Context) (conn *net.UnixConn, err error) {
	nameAndToken, err := c.Exchange(nil)
	if err != nil {
		return nil, err
	}
	err = ErrNotLocal
	if len(nameAndToken) == 2*tokenSize {
		conn, err = dialWithToken(ctx, localSocketPrefix+string(nameAndToken[:tokenSize]), nameAndToken[tokenSize:])
	}
	var connected []byte
	if err == nil {
		connected = []byte{1}
	}
	_, _ = c.Exchange(connected) // a failure stays with the channel
	return conn, err
}

func dialWithToken(ctx context.Context, name string, token []byte) (*net.UnixConn, error) {
	conn, err := new(net.Dialer).DialUnix(ctx, "unix", nil, &net.UnixAddr{Net: "unix", Name: name})
	if errors.Is(err, unix.ECONNREFUSED) {
		return nil, ErrNotLocal
	} else if err != nil {
		return nil, sys.AnnotateFDLimit(err)
	}
	_, err = conn.Write(token)
	return conn, err
}

func (c *Channel) acceptLocal(context.Context) (*net.UnixConn, error) {
	name, token := rand.Text()[:tokenSize], []byte(rand.Text()[:tokenSize])
	var nameAndToken []byte
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: localSocketPrefix + name})
	if err == nil {
		defer func() { _ = listener.Close() }()
		nameAndToken = append([]byte(name), token...)
	}
	_, _ = c.Exchange(nameAndToken) // a failure stays with the channel
	connected, _ := c.Exchange(nil)
	if err != nil {
		return nil, sys.AnnotateFDLimit(err)
	}
	if !bytes.Equal(connected, []byte{1}) {
		return nil, ErrNotLocal
	}
	deadline := time.Now().Add(localAcceptTimeout)
	_ = listener.SetDeadline(deadline)
	for {
		conn, err := listener.AcceptUnix()
		if err != nil {
			return nil, sys.AnnotateFDLimit(err)
		}
		received := make([]byte, tokenSize)
		_ = conn.SetDeadline(deadline)
		if _, err := io.ReadFull(conn, received); err == nil && subtle.ConstantTimeCompare(received, token) == 1 {
			return conn, conn.SetDeadline(time.Time{})
		}
		_ = conn.Close()
	}
}
