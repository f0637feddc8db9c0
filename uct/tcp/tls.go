package tcp

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
)

const (
	recordSize = 16 << 10 // the most plaintext in one record
	// batchSize is the plaintext of one system call.
	batchSize = 8 * recordSize
	// recordsSize holds a batch and the overhead of its records.
	recordsSize = batchSize + recordSize
)

// Buffers are held only while they have bytes in them, so an idle lane has none.
var recordBuffers = sync.Pool{New: func() any { return new([recordsSize]byte) }}

// A session runs crypto/tls on a socket without ever waiting. Its send and
// receive behave as the system calls do, so the endpoint's accounting holds: a
// byte counts as sent only once the kernel has its whole record.
type session struct {
	conn    *uct.TLSConn
	fd      int
	in, out records
	covered int // the plaintext that out encodes
	// unread says that input may wait here or in crypto/tls, where epoll does not see it.
	unread  bool
	readErr error
}

// records is ciphertext on its way.
type records struct {
	buffer *[recordsSize]byte
	rest   []byte
}

func (r *records) acquireBuffer() {
	if r.buffer == nil {
		r.buffer = recordBuffers.Get().(*[recordsSize]byte)
		r.rest = r.buffer[:0]
	}
}

func (r *records) advance(n int) {
	r.rest = r.rest[n:]
	if len(r.rest) == 0 && r.buffer != nil {
		recordBuffers.Put(r.buffer)
		*r = records{}
	}
}

// Read gives crypto/tls what has arrived. It takes EAGAIN as temporary, and keeps a partial record.
func (s *session) Read(b []byte) (int, error) {
	if len(s.in.rest) == 0 {
		return 0, unix.EAGAIN
	}
	n := copy(b, s.in.rest)
	s.in.advance(n)
	return n, nil
}

// Write takes a record from crypto/tls, which could not resume a short write.
func (s *session) Write(b []byte) (int, error) {
	s.out.acquireBuffer()
	if len(s.out.rest)+len(b) > 2*recordsSize {
		return 0, errors.New("the peer asks for new keys, and reads none")
	}
	s.out.rest = append(s.out.rest, b...)
	return len(b), nil
}

// send returns how much of parts has left. The next call must begin with the rest.
func (s *session) send(parts [][]byte) (sent int, err error) {
	for {
		if len(s.out.rest) > 0 {
			n, err := sys.Send(s.fd, s.out.rest)
			s.out.advance(n)
			if len(s.out.rest) > 0 {
				return sent, err
			}
		}
		sent += s.covered
		if s.covered, err = s.encrypt(parts, sent); s.covered == 0 || err != nil {
			return sent, err
		}
	}
}

// encrypt turns a batch of parts, after skip bytes, into records, and returns its length.
// It gathers the batch first, so that short parts share a record and a fault stays out of the cipher.
func (s *session) encrypt(parts [][]byte, skip int) (int, error) {
	buffer := recordBuffers.Get().(*[recordsSize]byte)
	defer recordBuffers.Put(buffer)
	size := 0
	for _, part := range parts {
		skipped := min(skip, len(part))
		part, skip = part[skipped:], skip-skipped
		part = part[:min(len(part), batchSize-size)]
		if memory.InHeapRange(part) {
			copy(buffer[size:], part)
		} else if len(part) > 0 && memory.Copy(buffer[size:], part) != nil {
			return 0, unix.EFAULT
		}
		size += len(part)
	}
	return s.conn.Write(buffer[:size])
}

// receive fills first and then second, with at most one system call. No bytes and no error mean the end.
func (s *session) receive(first, second []byte) (int, error) {
	if s.readErr != nil {
		return 0, s.readErr
	}
	if !s.unread {
		s.in.acquireBuffer()
		n, err := sys.Recv(s.fd, s.in.buffer[:])
		s.in.rest = s.in.buffer[:n]
		s.in.advance(0)
		if n == 0 {
			return 0, err
		}
	}
	n, err := s.decrypt(first)
	if err == nil {
		var more int
		more, err = s.decrypt(second)
		n += more
	}
	s.unread = !errors.Is(err, unix.EAGAIN)
	if s.unread && err != nil {
		s.readErr = fmt.Errorf("%w: TLS: %w", status.ErrProtocol, err)
		if errors.Is(err, io.EOF) {
			s.readErr = errors.New("it ended the TLS session")
		}
		err = s.readErr
	}
	if n > 0 {
		return n, nil
	}
	return 0, err
}

// decrypt returns nil if it has filled b.
func (s *session) decrypt(b []byte) (n int, err error) {
	for n < len(b) && err == nil {
		var more int
		more, err = s.conn.Read(b[n:])
		n += more
	}
	return n, err
}
