package cudaipc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/cuda/internal/engine"
	"github.com/gocx-project/gocx/uct/internal/direct"
)

type iface struct {
	*domain
	loop *uct.Loop
}

func (iface) Close() error { return nil }

// Connect exchanges tables, and sockets on which to request descriptors. Whether one
// GPU can map another's memory shows only at a transfer, which is the first to need a context.
func (i iface) Connect(ctx context.Context, channel *uct.Channel) (uct.Endpoint, error) {
	local, err := channel.Local(ctx)
	switch {
	case err != nil:
		return nil, err
	case !local.SameUser:
		return nil, fmt.Errorf("%w: the peer runs as another user", status.ErrUnsupported)
	}
	defer context.AfterFunc(ctx, func() { _ = local.Conn.SetDeadline(time.Unix(1, 0)) })()
	server, clientFD, err := newSocketPair()
	if err != nil {
		return nil, err
	}
	defer closeAll(clientFD)
	e := &endpoint{domain: i.domain, loop: i.loop, server: server, queue: i.system.NewQueue(&queues, i.loop)}
	if err := e.handshake(channel, local.Conn, clientFD); err != nil {
		return nil, errors.Join(err, server.Close())
	}
	if e.peer != nil {
		e.exporter.addConnection()
		go func() {
			e.exporter.serve(server)
			e.peer.disconnect()
			e.exporter.removeConnection()
		}()
	}
	return e, nil
}

// The descriptors that each side sends in the handshake.
const (
	regionsFD = iota
	exportsFD
	socketFD
	handshakeFDCount
)

// handshake sends the exporter's id first: conn may be the channel's own socket, where the peer must know that descriptors come next.
func (e *endpoint) handshake(channel *uct.Channel, conn *net.UnixConn, clientFD int) error {
	id, err := channel.Exchange(e.exporter.id[:])
	if err != nil {
		return err
	}
	if _, _, err := conn.WriteMsgUnix([]byte{0}, unix.UnixRights(e.regions.fd, e.exporter.fd, clientFD), nil); err != nil {
		_, _ = conn.Write([]byte{0}) // the peer waits for the byte, and then fails both sides
	}
	control := make([]byte, unix.CmsgSpace(handshakeFDCount*4))
	_, controlLength, flags, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return fmt.Errorf("%w during the handshake: %w", status.ErrPeerLost, err)
	}
	fds := parseDescriptors(control[:controlLength])
	defer closeAll(fds...)
	switch {
	case flags&unix.MSG_CTRUNC != 0:
		return sys.AnnotateFDLimit(unix.EMFILE)
	case len(fds) != handshakeFDCount || len(id) != len(exporterID{}):
		return fmt.Errorf("%w: a cuda_ipc handshake of %d bytes and %d descriptors", status.ErrProtocol, len(id), len(fds))
	}
	if e.peerRegions, err = mapShared[regionSlots](fds[regionsFD]); err != nil {
		return err
	}
	if exporterID(id) == e.exporter.id {
		return nil
	}
	if err := e.attachPeer(exporterID(id), fds); err != nil {
		return errors.Join(err, unmapShared(e.peerRegions))
	}
	return nil
}

func (e *endpoint) attachPeer(id exporterID, fds []int) (err error) {
	if e.client.conn, err = duplicateSocket(fds[socketFD]); err != nil {
		return err
	}
	if e.peer, err = openPeer(id, fds[exportsFD], e.system); err != nil {
		return errors.Join(err, e.client.conn.Close())
	}
	return nil
}

type endpoint struct {
	*domain
	loop        *uct.Loop
	queue       *engine.Queue
	freeRemotes direct.FreeList[remote]
	closed      bool

	peerRegions *regionSlots
	peer        *peer // nil if the peer is in this process
	server      *net.UnixConn
	client      client

	// The endpoint joins its loop at its first transfer, so it costs a peer without GPU memory nothing.
	entry    *poll.Entry
	wakeup   *poll.EventFD // signalled when a mapping that the endpoint waits for is open, or has failed
	notified bool
}

var errNoMessages = fmt.Errorf("%w: cuda_ipc carries no messages", status.ErrUnsupported)

func (*endpoint) Start(uct.Receiver) error          { return nil }
func (*endpoint) Send(uint8, uint64, []byte) error  { return errNoMessages }
func (*endpoint) Reserve(int) ([]byte, error)       { return nil, errNoMessages }
func (*endpoint) Commit(uint8, uint64)              {}
func (*endpoint) Push(uct.Completion) error         { return nil }
func (*endpoint) Recall(uct.Completion) bool        { return true }
func (e *endpoint) Flush(done uct.Completion) error { return e.queue.Flush(done) }

func (*endpoint) SendZeroCopy(uint8, uint64, []byte, uct.Region, uct.Completion) error {
	return errNoMessages
}

// Import makes no driver call.
func (e *endpoint) Import(packed []byte) (uct.Remote, error) {
	if e.closed {
		return nil, status.ErrClosed
	}
	k, err := parseKey(packed)
	if err != nil {
		return nil, err
	}
	info, err := e.peerRegions.read(k)
	if err != nil {
		return nil, err
	}
	r := e.freeRemotes.Take()
	*r = remote{e, k, info}
	return r, nil
}

// acquireMapping returns [uct.ErrFull] while the mapping is being opened.
func (e *endpoint) acquireMapping(info *exportInfo, device int) (*mapping, error) {
	if e.entry == nil {
		if err := e.joinLoop(); err != nil {
			return nil, newMappingError(device, err)
		}
	}
	return e.peer.acquire(info, device, &e.client, e.wakeup)
}

func (e *endpoint) joinLoop() (err error) {
	if e.wakeup, err = poll.NewEventFD(); err != nil {
		return err
	}
	if e.entry, err = e.loop.Add(e, poll.Options{FD: e.wakeup.FD()}); err != nil {
		e.wakeup.Close()
	}
	return err
}

// Poll reports a wake-up as work, so that the caller retries what got [uct.ErrFull].
func (e *endpoint) Poll() int {
	if !e.notified {
		return 0
	}
	e.notified = false
	return 1
}

func (e *endpoint) Notify() {
	e.wakeup.Clear()
	e.notified = true
}

func (e *endpoint) Arm() bool { return !e.notified }
func (*endpoint) Trim()       {}

// Close does not wait for the goroutines that serve requests and open mappings: they may be blocked in the driver.
func (e *endpoint) Close() error {
	if e.closed {
		return nil
	}
	e.queue.Close()
	e.closed = true
	if e.entry != nil {
		e.entry.Remove()
		e.wakeup.Close()
	}
	err := errors.Join(e.server.Close(), unmapShared(e.peerRegions))
	if e.peer != nil {
		err = errors.Join(err, e.client.conn.Close(), e.peer.close())
	}
	return err
}
