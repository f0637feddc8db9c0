package staging

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/lane"
	"github.com/gocx-project/gocx/ucp/internal/request"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// A Pipeline stands for device memory in one request, as a [datatype.Shape]. A load finds its
// bounce buffer read ahead, or returns uct.ErrFull; a store fills a bounce buffer that is copied behind it.
//
// A request that has succeeded is held back until its copies have ended. One that fails drains
// them at once, so that canceling and closing stay as immediate as they are for host memory.
type Pipeline struct {
	engine  *Engine
	request *request.Request // nil once closed
	buffer  datatype.Buffer  // what the request was given
	span    memory.Span
	layout  datatype.Layout
	copier  *copier
	err     error

	blocked       bool // by the buffer's stream: the memory must not be touched
	streamPending bool // the copier will call Complete for that

	queued       pool.Queue[*bounceBuffer] // read ahead, or stored while blocked
	filling      *bounceBuffer
	readOffset   int // the first byte that no bounce buffer reads
	activeCopies int

	// The result of a request that is held back.
	info      request.Info
	resultErr error

	readyLink, finishingLink pool.Link[*Pipeline]
}

// Interpose puts a pipeline between r and its device memory. Waiting for the buffer's stream is left to the caller.
func (e *Engine) Interpose(r *request.Request) *Pipeline {
	p := pool.New(&e.pipelines)
	p.engine, p.request = e, r
	p.buffer, p.span = r.Buffer, r.Buffer.Span()
	p.copier = e.findCopier(r.Buffer.Device().Accelerator)
	p.readyLink.Value, p.finishingLink.Value = p, p
	r.SetStaging(p, r.Buffer.WithShape(&p.layout, p))
	if e.sched.IsClosed() {
		p.err = request.ErrWorkerClosed
	} else if p.copier == nil {
		p.err = fmt.Errorf("%w: the device memory was described by another context", status.ErrInvalid)
	}
	return p
}

// GetPipeline returns r's pipeline, or nil if its buffer is in host memory.
func GetPipeline(r *request.Request) *Pipeline {
	p, _ := r.Staging().(*Pipeline)
	return p
}

// Err returns the first failure of a copy, or of the wait for the stream.
func (p *Pipeline) Err() error { return p.err }

func (p *Pipeline) fail(err error) { p.err = cmp.Or(p.err, err) }

// IsBlocked implements request.Staging.
func (p *Pipeline) IsBlocked() bool { return p.blocked }

// WaitForStream blocks the pipeline until the buffer's stream, if it names one, has done what is in it now.
func (p *Pipeline) WaitForStream() {
	device := p.buffer.Device()
	if !device.WaitsForStream || p.err != nil {
		return
	}
	if err := p.copier.After(device.Stream, p.span.Device(), p); err == uct.ErrPending { //nolint:errorlint // never wrapped
		p.blocked, p.streamPending = true, true
	} else {
		p.fail(err)
	}
}

// Complete implements uct.Completion, for the stream.
func (p *Pipeline) Complete(err error) {
	p.streamPending = false
	if p.request == nil {
		p.recycle()
		return
	}
	p.fail(err)
	p.markReady()
}

func (p *Pipeline) markReady() {
	if !p.readyLink.Queued() {
		p.engine.ready.Push(&p.readyLink)
		p.engine.sched.Defer()
	}
}

// advance unblocks the pipeline, or completes the request, if it is time.
func (p *Pipeline) advance() {
	p.readyLink.Remove()
	unblocked := p.blocked && !p.streamPending
	if unblocked {
		p.blocked = false
		for b := range p.queued.All() {
			b.writeToDevice()
		}
	}
	if p.finishingLink.Queued() && !p.blocked && p.activeCopies == 0 {
		p.completeRequest()
	} else if operation, resumes := p.request.Operation().(request.Resumer); unblocked && resumes {
		operation.Resume()
	}
}

// Finish implements request.Staging.
func (p *Pipeline) Finish(info request.Info, err error) {
	p.submitFilling() // even after an error, since a stream's read reports how far it got
	p.info, p.resultErr = info, err
	if (p.blocked || p.activeCopies > 0) && deliversData(err) {
		p.engine.finishing.Push(&p.finishingLink)
		p.request.Begin(p)
		return
	}
	p.completeRequest()
}

func deliversData(err error) bool { return err == nil || errors.Is(err, status.ErrTruncated) }

func (p *Pipeline) completeRequest() {
	p.drain()
	requests, r := p.engine.requests, p.request
	info, resultErr, copyErr := p.info, p.resultErr, p.err
	p.Close()
	if copyErr != nil && deliversData(resultErr) {
		requests.CompleteOp(r, "copy", info, copyErr)
	} else {
		requests.Complete(r, info, resultErr)
	}
}

func (p *Pipeline) drain() {
	if p.activeCopies > 0 {
		p.engine.drainCopiers()
	}
}

// Synchronize returns once all that was stored is on the device.
func (p *Pipeline) Synchronize() error {
	p.submitFilling()
	p.drain()
	return p.err
}

// IsCommitted implements request.Operation. A message that waits here for its buffer's stream has left the queues, and cannot go back.
func (p *Pipeline) IsCommitted() bool { return p.blocked && !p.queued.Empty() }

// Cancel implements request.Operation.
func (p *Pipeline) Cancel(cause error) {
	conn, losesMessage := p.info.Conn, p.IsCommitted()
	switch {
	case losesMessage:
		p.resultErr = lane.WrapError("receive", conn, cause)
	case p.blocked && conn == nil: // it was waiting for the stream alone
		p.fail(cause)
	}
	p.completeRequest()
	if losesMessage {
		conn.Abort("receive")
	}
}

// Close implements request.Staging.
func (p *Pipeline) Close() {
	p.drain()
	if p.filling != nil {
		p.filling.free()
	}
	for b := range p.queued.All() {
		b.free()
	}
	p.readyLink.Remove()
	p.finishingLink.Remove()
	p.request.SetStaging(nil, p.buffer)
	p.request = nil
	if !p.streamPending {
		p.recycle()
	}
}

func (p *Pipeline) recycle() {
	e := p.engine
	*p = Pipeline{}
	e.pipelines.Put(p)
}
