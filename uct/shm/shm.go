// Package shm is the shared-memory transport.
//
// Two peers share one sealed memfd, passed over a Unix socket, that holds a
// ring for each direction. It has no path, so the size of /dev/shm does not
// matter and nothing is left when its holders are killed. Memory from
// Domain.Allocate can be mapped by a peer of the same user, for put, get and atomics.
package shm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
)

// Component is the transport "shm".
type Component struct{}

// Name returns "shm".
func (Component) Name() string { return "shm" }

// Open returns the one domain, if this process may create sealed memory files.
func (Component) Open(config uct.Config) ([]uct.Domain, error) {
	fd, err := sys.NewSharedFile("gocx-probe", 0)
	if err != nil {
		return nil, &uct.UnusableError{Cause: err, Remedy: "allow memfd_create in the seccomp profile, and leave descriptors free"}
	}
	_ = unix.Close(fd)
	sys.RegisterMembarrier()
	return []uct.Domain{&domain{direct: !config.NoDirect}}, nil
}

type domain struct {
	uct.NoMemory
	direct bool
}

// A cache line crosses between cores in 50 to 300 ns, by where they are at the moment.
const lineLatency = 120

func (d *domain) Attr() uct.Attr {
	attr := uct.Attr{
		Caps:     uct.CapMessages | uct.CapSharedRing,
		Reach:    uct.Host,
		MaxShort: maxPayload, MaxBuffered: maxPayload, MaxZeroCopy: maxPayload,
		Message: uct.Cost{Latency: lineLatency, Overhead: 10, PerByte: 2 * sys.CopyCost()},
	}
	if d.direct {
		attr.Caps |= uct.CapPut | uct.CapGet | uct.CapAtomic32 | uct.CapAtomic64 | uct.CapSyncTransfer | uct.CapMappable
		attr.MaxTransfer = 1 << 20
		attr.MaxKey = maxKey
		attr.Allocates = []memory.Type{memory.Host}
		attr.Transfer = uct.Cost{Latency: lineLatency, Overhead: 10, PerByte: sys.CopyCost()}
	}
	return attr
}

func (*domain) Devices() []uct.Device { return []uct.Device{{Name: "memory"}} }

func (d *domain) Allocate(size int, kind memory.Type, access uct.Access) (uct.Region, error) {
	if !d.direct || kind != memory.Host {
		return d.NoMemory.Allocate(size, kind, access)
	}
	return allocate(size, access)
}

func (d *domain) Open(loop *uct.Loop) (uct.Interface, error) { return &iface{loop, d.direct}, nil }

func (*domain) Close() error { return nil }

type iface struct {
	loop   *uct.Loop
	direct bool
}

func (*iface) Close() error { return nil }

// Connect has the initiator make the file and a socket pair for the doorbell, and pass them on.
func (i *iface) Connect(ctx context.Context, channel *uct.Channel) (uct.Endpoint, error) {
	peer, err := channel.Local(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = peer.Conn.SetDeadline(time.Unix(1, 0)) })()
	share := receiveFiles
	if channel.Initiator() {
		share = sendFiles
	}
	file, doorbell, err := share(channel, peer.Conn)
	if err != nil {
		return nil, err
	}
	defer closeAll(file)
	pages, err := sys.MapSharedFile(file, fileSize)
	if err != nil {
		_ = unix.Close(doorbell)
		return nil, err
	}
	e := newEndpoint(i.loop, pages, doorbell, channel.Initiator())
	if i.direct && peer.SameUser {
		e.peerPID = peer.PID
	}
	return e, nil
}

// sendFiles announces the descriptors first: conn may be the channel's own
// socket, where the peer must know that they come next.
func sendFiles(channel *uct.Channel, conn *net.UnixConn) (file, doorbell int, err error) {
	if file, err = sys.NewSharedFile("gocx-ring", fileSize); err != nil {
		return -1, -1, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		_ = unix.Close(file)
		return -1, -1, fmt.Errorf("socketpair: %w", sys.AnnotateFDLimit(err))
	}
	defer closeAll(pair[1])
	if _, err = channel.Exchange(nil); err == nil {
		if _, _, err = conn.WriteMsgUnix([]byte{0}, unix.UnixRights(file, pair[1]), nil); err != nil {
			_, _ = conn.Write([]byte{0}) // the peer waits for the byte
		}
	}
	if err != nil {
		closeAll(file, pair[0])
		return -1, -1, err
	}
	return file, pair[0], nil
}

func receiveFiles(channel *uct.Channel, conn *net.UnixConn) (file, doorbell int, err error) {
	if _, err = channel.Exchange(nil); err != nil {
		return -1, -1, err
	}
	rights := make([]byte, unix.CmsgSpace(2*4))
	_, length, flags, _, err := conn.ReadMsgUnix(make([]byte, 1), rights)
	if err != nil {
		return -1, -1, fmt.Errorf("%w during the handshake: %w", status.ErrPeerLost, err)
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(rights[:length]); len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	if len(fds) == 2 {
		return fds[0], fds[1], nil
	}
	closeAll(fds...)
	if flags&unix.MSG_CTRUNC != 0 {
		return -1, -1, sys.AnnotateFDLimit(unix.EMFILE)
	}
	return -1, -1, errors.New("the peer could not pass its shared memory")
}

func closeAll(fds ...int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
