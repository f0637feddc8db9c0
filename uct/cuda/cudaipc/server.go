package cudaipc

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct/cuda/internal/driver"
)

// Taking a descriptor out of another process needs the right to trace it, which Ubuntu
// denies. So a peer requests it. A request is an export's key and a chunk's index. The
// reply is the chunk's size with the descriptor attached, or zero and an error's text.
const (
	requestSize     = 3 * 8
	replyHeaderSize = 8
	maxReplySize    = 256
)

// serve answers one endpoint's requests until conn closes, whatever this process's workers do.
func (x *exporter) serve(conn *net.UnixConn) {
	request := make([]byte, requestSize)
	for {
		n, err := conn.Read(request)
		if err != nil {
			return
		}
		reply := make([]byte, replyHeaderSize)
		var control []byte
		fd, size, err := x.exportDescriptor(request[:n])
		if err == nil {
			binary.LittleEndian.PutUint64(reply, size)
			control = unix.UnixRights(fd)
		} else {
			reply = append(reply, err.Error()...)
		}
		_, _, writeErr := conn.WriteMsgUnix(reply[:min(len(reply), maxReplySize)], control, nil)
		if err == nil {
			closeAll(fd)
		}
		if writeErr != nil { // such as too many descriptors in flight; the peer still waits for a reply
			_, _ = conn.Write(append(make([]byte, replyHeaderSize), writeErr.Error()...))
		}
	}
}

var errRetired = errors.New("the memory has been freed")

func (x *exporter) exportDescriptor(request []byte) (fd int, size uint64, err error) {
	if len(request) != requestSize {
		return -1, 0, fmt.Errorf("the request has %d bytes; expected %d", len(request), requestSize)
	}
	e := x.findByKey(exportKey{binary.LittleEndian.Uint64(request), binary.LittleEndian.Uint64(request[8:])})
	index := binary.LittleEndian.Uint64(request[16:])
	switch {
	case e == nil:
		return -1, 0, errRetired
	case index >= uint64(len(e.chunks)):
		return -1, 0, fmt.Errorf("chunk %d was requested, of %d", index, len(e.chunks))
	case e.pool != nil:
		fd, err = duplicateFile(e.pool.file)
	default:
		fd, err = x.exportChunk(e.device, e.chunks[index])
	}
	return fd, e.chunks[index].size, err
}

func (x *exporter) exportChunk(device int, c chunk) (fd int, err error) {
	err = x.system.Do(device, func() error {
		physical, err := driver.RetainPhysical(c.base)
		if err != nil {
			return err
		}
		defer func() { _ = physical.Release() }() // the descriptor keeps the memory
		// Checked after the retain, since the address may have been remapped just before it.
		if c.isUnverified() {
			return errRetired
		}
		fd, err = physical.Export()
		return err
	})
	return fd, err
}

// A client requests descriptors from a peer's server.
type client struct {
	// mu is locked for a whole open. That pairs replies with requests, and bounds the threads in the driver.
	mu   sync.Mutex
	conn *net.UnixConn
}

// requestDescriptor blocks until the peer replies or either side closes. The caller closes fd.
func (c *client) requestDescriptor(k exportKey, chunkIndex uint64) (fd int, size uint64, err error) {
	var request []byte
	for _, field := range []uint64{k.index, k.id, chunkIndex} {
		request = binary.LittleEndian.AppendUint64(request, field)
	}
	if _, err := c.conn.Write(request); err != nil {
		return -1, 0, fmt.Errorf("requesting a descriptor: %w", err)
	}
	reply := make([]byte, maxReplySize)
	control := make([]byte, unix.CmsgSpace(4))
	n, controlLength, flags, _, err := c.conn.ReadMsgUnix(reply, control)
	if errors.Is(err, io.EOF) {
		return -1, 0, errDisconnected
	}
	if err != nil {
		return -1, 0, fmt.Errorf("requesting a descriptor: %w", err)
	}
	fds := parseDescriptors(control[:controlLength])
	size = binary.LittleEndian.Uint64(reply)
	if len(fds) == 1 && size > 0 {
		return fds[0], size, nil
	}
	closeAll(fds...)
	if flags&unix.MSG_CTRUNC != 0 {
		return -1, 0, sys.AnnotateFDLimit(unix.EMFILE)
	}
	return -1, 0, errors.New("on the peer: " + status.Printable(string(reply[min(n, replyHeaderSize):n])))
}

func newSocketPair() (server *net.UnixConn, clientFD int, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, -1, fmt.Errorf("socketpair: %w", sys.AnnotateFDLimit(err))
	}
	defer closeAll(pair[0])
	if server, err = duplicateSocket(pair[0]); err != nil {
		closeAll(pair[1])
		return nil, -1, err
	}
	return server, pair[1], nil
}

// duplicateSocket leaves fd to the caller.
func duplicateSocket(fd int) (*net.UnixConn, error) {
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, sys.AnnotateFDLimit(err)
	}
	file := os.NewFile(uintptr(duplicate), "gocx-cuda-socket")
	defer func() { _ = file.Close() }()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, sys.AnnotateFDLimit(err)
	}
	unixConn, isUnix := conn.(*net.UnixConn)
	if !isUnix {
		return nil, errors.Join(fmt.Errorf("%w: the cuda_ipc socket is not a Unix socket", status.ErrProtocol), conn.Close())
	}
	return unixConn, nil
}

// duplicateFile may overlap file.Close.
func duplicateFile(file *os.File) (fd int, err error) {
	raw, err := file.SyscallConn()
	if err != nil {
		return -1, err
	}
	if raw.Control(func(original uintptr) { fd, err = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0) }) != nil {
		return -1, errRetired
	}
	return fd, sys.AnnotateFDLimit(err)
}

func parseDescriptors(control []byte) (fds []int) {
	if messages, _ := unix.ParseSocketControlMessage(control); len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	return fds
}

func closeAll(fds ...int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
