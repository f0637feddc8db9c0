package ucp

import (
	"context"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucp/internal/stream"
)

// A Stream is an endpoint's byte stream, one in each direction, with no message
// boundaries. It is independent of the endpoint's messages, and has its own flow
// control. Writes, and reads, take effect in the order started. One that its
// context ends reports how far it got, and leaves the stream usable.
// It is as safe for concurrent use as its worker, and keeps no buffer after an operation completes.
type Stream struct {
	endpoint *Endpoint
	core     stream.Peer
}

// Stream returns the endpoint's byte stream. Any goroutine may call it.
func (ep *Endpoint) Stream() *Stream { return &ep.stream }

// Write sends data, and returns when it may be reused. It waits while the peer has EAGER_CREDIT bytes unread.
func (s *Stream) Write(ctx context.Context, data []byte) (int, error) {
	if ctx.Err() != nil {
		return 0, wrapError("write", s.endpoint, newCanceledError(ctx))
	}
	w := s.endpoint.worker
	w.sched.Lock()
	if w.sched.IsApplicationWaiting() {
		w.sched.RecordConcurrentSend()
	}
	if s.core.TryWriteFast(data) {
		w.sched.Unlock()
		return len(data), nil
	}
	r := w.takeRequest()
	s.core.StartWrite(&r.core, datatype.Bytes(data))
	info, _, err := w.finishBlocking(ctx, r)
	return info.Length, err
}

// StartWrite is the non-blocking form of [Stream.Write]. Info.Length is how much was written.
func (s *Stream) StartWrite(r *Request, buffer Buffer) {
	w, data := s.endpoint.worker, buffer.core.Data()
	r.mustBeComplete()
	w.sched.Lock()
	if r.OnComplete == nil && buffer.core.IsPlain() && s.core.TryWriteFast(data) {
		r.succeed(0, len(data), s.endpoint)
		w.sched.Unlock()
		return
	}
	s.core.StartWrite(w.bind(r), buffer.core)
	w.endStart()
}

// CloseWrite ends this direction after the earlier writes: the peer reads them, and then [io.EOF].
func (s *Stream) CloseWrite(ctx context.Context) error {
	_, err := s.endpoint.worker.block(ctx, "write", s.endpoint, s.core.StartCloseWrite)
	return err
}

// Read waits for at least one byte, and returns as many as have arrived and fit.
// After the last byte it returns [io.EOF] if the peer closed gracefully.
func (s *Stream) Read(ctx context.Context, data []byte) (int, error) { return s.read(ctx, data, false) }

// ReadFull waits until data is full. If the stream ends part-way, the error is [io.ErrUnexpectedEOF].
func (s *Stream) ReadFull(ctx context.Context, data []byte) (int, error) {
	return s.read(ctx, data, true)
}

func (s *Stream) read(ctx context.Context, data []byte, waitAll bool) (int, error) {
	info, err := s.endpoint.worker.block(ctx, "read", s.endpoint, func(r *request.Request) { s.core.StartRead(r, datatype.Bytes(data), waitAll) })
	return info.Length, err
}

// StartRead is the non-blocking form of [Stream.Read]. Info.Length is how much was read.
func (s *Stream) StartRead(r *Request, buffer Buffer) { s.startRead(r, buffer, false) }

// StartReadFull is the non-blocking form of [Stream.ReadFull].
func (s *Stream) StartReadFull(r *Request, buffer Buffer) { s.startRead(r, buffer, true) }

func (s *Stream) startRead(r *Request, buffer Buffer, waitAll bool) {
	w := s.endpoint.worker
	r.mustBeComplete()
	w.sched.Lock()
	s.core.StartRead(w.bind(r), buffer.core, waitAll)
	w.endStart()
}
