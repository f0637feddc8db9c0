package tcp

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
)

const (
	rxBufferSize = 128 << 10
	// A payload with this much remaining is read directly into the buffer from Receiver.Place.
	minDirectRead = 16 << 10
	// For largeFrameWindow frames after a large payload another is likely, so little
	// is read ahead that would then have to be copied.
	largeFrameWindow = 3
	shortReadAhead   = 256
)

// An rxBuffer is what was read and is not yet delivered.
type rxBuffer struct {
	buffer              []byte // borrowed from the interface while it is in use
	start, end          int
	current             frame // a fragmentable frame, with the length that is still to come
	largeFrameCountdown int   // counts down the frames since the last large one
	writeError          error
}

// hasMessage reports whether deliver has something to do without reading.
func (in *rxBuffer) hasMessage() bool {
	buffered := in.end - in.start
	if in.current.length > 0 || buffered < frameSize {
		return in.current.length > 0 && buffered > 0
	}
	f, err := parseFrame(in.buffer[in.start:])
	return err != nil || f.fragmentable || buffered >= frameSize+f.length
}

func (e *endpoint) pollReceives() (work int, err error) {
	more := true
	if !e.rx.hasMessage() {
		work, more, err = e.read()
		if work == 0 {
			return 0, err
		}
	}
	for in := &e.rx; more && in.start < in.end; work++ {
		if in.current.length == 0 {
			if in.end-in.start < frameSize {
				break
			}
			f, err := parseFrame(in.buffer[in.start:])
			if err != nil {
				return work, err
			}
			if !f.fragmentable && in.end-in.start < frameSize+f.length {
				break
			}
			in.start += frameSize
			in.current = f
			in.largeFrameCountdown = max(in.largeFrameCountdown-1, 0)
			if f.length >= 2*minDirectRead {
				in.largeFrameCountdown = largeFrameWindow
			}
			if f.length > 0 && in.start == in.end {
				return work + 1, nil
			}
		}
		fragment := in.buffer[in.start:min(in.start+in.current.length, in.end)]
		in.start += len(fragment)
		more = e.deliver(fragment)
	}
	return work, nil
}

func (e *endpoint) deliver(fragment []byte) bool {
	current := &e.rx.current
	current.length -= len(fragment)
	return e.receiver.Receive(current.id, current.header, fragment[:len(fragment):len(fragment)])
}

// read makes one system call. Work is 0 if nothing had arrived.
func (e *endpoint) read() (work int, more bool, err error) {
	in := &e.rx
	if in.buffer == nil {
		in.buffer, e.iface.spare = e.iface.spare, nil
		if in.buffer == nil {
			in.buffer = make([]byte, rxBufferSize)
		}
	}
	in.start, in.end = 0, copy(in.buffer, in.buffer[in.start:in.end])
	buffer := in.buffer[in.end:]
	if in.largeFrameCountdown > 0 && in.end < frameSize {
		buffer = buffer[:shortReadAhead]
	}
	var destination []byte
	if in.current.length >= minDirectRead || in.current.length > 0 && in.largeFrameCountdown > 0 {
		destination = e.receiver.Place(in.current.id, in.current.header, in.current.length)
		destination = destination[:min(len(destination), in.current.length)]
	}

	var n int
	if e.tls != nil {
		if !memory.InHeapRange(destination) { // crypto/tls would not survive a fault
			destination = nil
		}
		if len(destination) == 0 {
			buffer = in.buffer[in.end:]
		}
		n, err = e.tls.receive(destination, buffer)
	} else if len(destination) > 0 {
		n, err = sys.RecvVector(e.fd, []unix.Iovec{sys.Iovec(destination), sys.Iovec(buffer)})
	} else if in.current.length > 0 {
		n, err = sys.Recv(e.fd, in.buffer)
	} else {
		n, err = sys.Recv(e.fd, buffer)
	}
	if errors.Is(err, unix.EFAULT) { // the bytes are still there, and the receiver's own copy will fail
		destination = nil
		n, err = sys.Recv(e.fd, in.buffer)
	}
	if n == 0 {
		return 0, false, e.readFailure(err)
	}
	directBytes := min(n, len(destination))
	in.end += n - directBytes
	return 1, directBytes == 0 || e.deliver(destination[:directBytes]), nil
}

// readFailure explains a read of no bytes; nil means that none had arrived.
func (e *endpoint) readFailure(err error) error {
	switch {
	case errors.Is(err, unix.EAGAIN):
		return nil
	case e.watch != nil && (e.watch.dead.Load() || errors.Is(err, unix.ETIMEDOUT)):
		return fmt.Errorf("%w: its host has not responded for %v; check the network and KEEPALIVE_INTERVAL", status.ErrPeerLost, e.watch.limit)
	case errors.Is(e.rx.writeError, unix.EFAULT):
		return fmt.Errorf("%w: a buffer was unmapped while it was being sent", status.ErrBadAddress)
	case errors.Is(err, status.ErrProtocol):
		return err
	case err != nil:
		return fmt.Errorf("%w: %w", status.ErrPeerLost, err)
	}
	return fmt.Errorf("%w: its process ended or dropped the connection", status.ErrPeerLost)
}

// releaseRxBuffer hands an empty buffer back, so that idle endpoints hold none.
func (e *endpoint) releaseRxBuffer() {
	if in := &e.rx; in.buffer != nil && in.start == in.end {
		e.iface.spare = in.buffer
		in.buffer = nil
		in.start = 0
		in.end = 0
	}
}
