package staging

import (
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/pool"
	"github.com/gocx-project/gocx/uct"
)

// A bounceBuffer is one copy of a pipeline's, with the host memory that it goes through.
type bounceBuffer struct {
	link     pool.Link[*bounceBuffer]
	pipeline *Pipeline
	bytes    []byte // nil if the host side is the caller's
	pinned   bool
	offset   int // in the device memory
	pending  bool

	done uct.Completion // takes the result, in the pipeline's place
	err  error
}

// MaxUnpinnedCopy is the longest copy of memory that is not pinned, during which a driver blocks.
const MaxUnpinnedCopy = 64 << 10

// While the pinned pool is empty, bounce buffers come from the heap: then no operation waits for another's peer, or for a pin.
const maxUnpinnedBytes = 4 << 20

func (p *Pipeline) newCopy() *bounceBuffer {
	b := pool.New(&p.engine.bounceBuffers)
	b.link.Value, b.pipeline = b, p
	return b
}

// getBounceBuffer returns one for up to size bytes at offset. Unless it is required, it may return nil.
func (p *Pipeline) getBounceBuffer(offset, size int, required bool) *bounceBuffer {
	e, pinned := p.engine, p.copier.pool
	var bytes []byte
	if !p.blocked && (required || pinned.IsUnderHalfFull()) {
		bytes = pinned.Get(size, p.span.Device())
	}
	if bytes == nil && !required {
		return nil
	}
	b := p.newCopy()
	b.offset, b.bytes, b.pinned = offset, bytes, bytes != nil
	if !b.pinned {
		if e.unpinnedBytes > maxUnpinnedBytes {
			e.drainCopiers()
		}
		b.bytes = e.heapBuffers.Get(min(size, MaxUnpinnedCopy))
		e.unpinnedBytes += cap(b.bytes)
	}
	return b
}

func (b *bounceBuffer) free() {
	e := b.pipeline.engine
	b.link.Remove()
	if b.pinned {
		b.pipeline.copier.pool.Put(b.bytes)
	} else {
		e.unpinnedBytes -= cap(b.bytes)
		e.heapBuffers.Put(b.bytes)
	}
	*b = bounceBuffer{}
	e.bounceBuffers.Put(b)
}

func (b *bounceBuffer) endOffset() int { return b.offset + len(b.bytes) }

func (b *bounceBuffer) hostSpan() memory.Span {
	if b.pinned {
		return memory.PinnedSpan(b.bytes)
	}
	return memory.HostSpan(b.bytes)
}

func (b *bounceBuffer) deviceSpan() memory.Span { return b.pipeline.span.Slice(b.offset, len(b.bytes)) }

func (b *bounceBuffer) startCopy(dst, src memory.Span) {
	p := b.pipeline
	b.pending = true
	p.activeCopies++
	p.engine.activeCopies++
	if err := p.engine.startCopy(p.copier, dst, src, b); err != uct.ErrPending { //nolint:errorlint // never wrapped
		b.Complete(err)
	}
}

// Complete implements uct.Completion.
func (b *bounceBuffer) Complete(err error) {
	p := b.pipeline
	b.pending = false
	p.engine.activeCopies--
	p.activeCopies--
	if p.activeCopies == 0 && p.finishingLink.Queued() {
		p.markReady()
	}
	if b.done != nil {
		b.err = err
		p.engine.completed.Push(&b.link)
		p.engine.sched.Defer()
		return
	}
	p.fail(err)
	if !b.link.Queued() { // else it waits to be loaded
		b.free()
	}
}

func (b *bounceBuffer) report() {
	done, err := b.done, b.err
	b.free()
	done.Complete(err)
}

func (b *bounceBuffer) writeToDevice() {
	p := b.pipeline
	b.link.Remove()
	if p.err == nil {
		p.err = p.buffer.BeginAccess()
	}
	if p.err != nil {
		b.free()
		return
	}
	defer p.buffer.EndAccess()
	b.startCopy(b.deviceSpan(), b.hostSpan())
}
