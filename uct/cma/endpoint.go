package cma

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/internal/direct"
)

const tokenSize = 16

type iface struct{}

func (iface) Close() error { return nil }

// Connect takes the peer's pid from the kernel. Each side then reads a token
// from the other, which shows that the copy is allowed and that the pid is right.
func (iface) Connect(ctx context.Context, channel *uct.Channel) (uct.Endpoint, error) {
	peer, err := channel.Local(ctx)
	switch {
	case err != nil:
		return nil, err
	case !peer.SameUser:
		return nil, fmt.Errorf("%w: the peer runs as another user", status.ErrUnsupported)
	case peer.PID == 0:
		return nil, fmt.Errorf("%w: the peer is outside this pid namespace", status.ErrUnsupported)
	}

	token := make([]byte, tokenSize)
	rand.Read(token)
	tokenRegion := register(memory.HostSpan(token), uct.RemoteRead)
	defer func() { _ = tokenRegion.Close() }()
	hello, err := channel.Exchange(tokenRegion.AppendKey(slices.Clone(token)))
	if err != nil {
		return nil, err
	}
	e := &endpoint{pid: peer.PID}
	if err := e.verifyPeer(hello); err != nil {
		return nil, err
	}
	// The token must stay registered until the peer has read it.
	if _, err := channel.Exchange(nil); err != nil {
		return nil, err
	}
	return e, nil
}

func (e *endpoint) verifyPeer(hello []byte) error {
	if len(hello) != tokenSize+keySize {
		return fmt.Errorf("%w: a cma hello of %d bytes", status.ErrProtocol, len(hello))
	}
	var read [tokenSize]byte
	r, err := e.Import(hello[tokenSize:])
	if err == nil {
		err = errors.Join(r.Get(memory.HostSpan(read[:]), nil, 0, nil), r.Close())
	}
	if errors.Is(err, status.ErrAccess) || err == nil && read != [tokenSize]byte(hello) {
		return fmt.Errorf("%w: process %d opened the socket, but is not the peer", status.ErrUnsupported, e.pid)
	}
	return err
}

// An endpoint needs no polling: each operation is complete when it returns.
type endpoint struct {
	pid         int
	closed      bool
	fence       direct.Fence
	freeRemotes direct.FreeList[remote]
}

var errNoMessages = fmt.Errorf("%w: cma carries no messages", status.ErrUnsupported)

func (*endpoint) Start(uct.Receiver) error         { return nil }
func (*endpoint) Send(uint8, uint64, []byte) error { return errNoMessages }
func (*endpoint) Reserve(int) ([]byte, error)      { return nil, errNoMessages }
func (*endpoint) Commit(uint8, uint64)             {}
func (*endpoint) Push(uct.Completion) error        { return nil }
func (*endpoint) Recall(uct.Completion) bool       { return true }
func (*endpoint) Flush(uct.Completion) error       { return nil }

func (*endpoint) SendZeroCopy(uint8, uint64, []byte, uct.Region, uct.Completion) error {
	return errNoMessages
}

// Import makes no system call, so a revoked key fails only when it is used.
func (e *endpoint) Import(packed []byte) (uct.Remote, error) {
	r := e.freeRemotes.Take()
	if err := r.key.parse(packed); err != nil {
		return nil, err
	}
	r.endpoint = e
	r.revoked = nil
	return r, nil
}

func (e *endpoint) Close() error {
	e.closed = true
	return nil
}
