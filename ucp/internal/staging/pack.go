package staging

import (
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
)

// A send is copied from its device this far ahead of the lane.
const readAheadBytes = 4 * largeBuffer

// Len implements datatype.Shape.
func (p *Pipeline) Len() int { return p.span.Len() }

// Sequential implements datatype.Shape: a pipeline reads ahead from one offset.
func (*Pipeline) Sequential() bool { return true }

// Prefetch starts the first copies from the device.
func (p *Pipeline) Prefetch() { p.readAhead(0, 0) }

// readAhead frees the bounce buffers before offset, and starts those up to requiredEnd and some beyond.
func (p *Pipeline) readAhead(offset, requiredEnd int) {
	for !p.queued.Empty() && p.queued.First().endOffset() <= offset {
		p.queued.First().free() // it was loaded, so its copy has ended
	}
	for p.err == nil && p.readOffset < min(p.Len(), offset+readAheadBytes) {
		b := p.getBounceBuffer(p.readOffset, p.Len()-p.readOffset, p.readOffset < requiredEnd)
		if b == nil {
			return
		}
		p.queued.Push(&b.link)
		p.readOffset = b.endOffset()
		b.startCopy(b.hostSpan(), b.deviceSpan())
	}
}

// Run implements datatype.Shape. The bytes last until the next load.
func (p *Pipeline) Run(offset int) []byte {
	p.readAhead(offset, offset+1)
	if p.err != nil || p.queued.Empty() || p.queued.First().pending {
		return nil
	}
	b := p.queued.First()
	return b.bytes[offset-b.offset:]
}

// Load implements datatype.Shape. It returns uct.ErrFull until the bytes have left the device.
func (p *Pipeline) Load(dst []byte, offset int) error {
	p.readAhead(offset, offset+len(dst))
	if p.err != nil {
		return p.err
	}
	for b := range p.queued.All() {
		if len(dst) == 0 {
			break
		}
		if b.pending {
			return uct.ErrFull
		}
		copied := copy(dst, b.bytes[offset-b.offset:])
		dst = dst[copied:]
		offset += copied
	}
	return nil
}

// reserve returns where the bytes from offset are to be written, if they are stored next.
func (p *Pipeline) reserve(offset int) []byte {
	if p.filling != nil && p.filling.endOffset() != offset {
		p.submitFilling()
	}
	if p.filling == nil {
		p.filling = p.getBounceBuffer(offset, p.Len()-offset, true)
		p.filling.bytes = p.filling.bytes[:0]
	}
	filled := p.filling.bytes
	return filled[len(filled):min(cap(filled), p.Len()-p.filling.offset)]
}

// Store implements datatype.Shape. A copy that fails later fails the request.
func (p *Pipeline) Store(src []byte, offset int) error {
	for len(src) > 0 && p.err == nil {
		reserved := p.reserve(offset)
		length := min(len(reserved), len(src))
		if !memory.SameAddress(reserved, src) { // else the transport read it in place
			memory.CopyERMS(reserved[:length], src[:length])
		}
		p.filling.bytes = p.filling.bytes[:len(p.filling.bytes)+length]
		if length == len(reserved) {
			p.submitFilling()
		}
		src = src[length:]
		offset += length
	}
	return p.err
}

// Place implements request.Staging.
func (p *Pipeline) Place(offset, end int) []byte {
	if p.blocked || p.err != nil {
		return nil
	}
	reserved := p.reserve(offset)
	return reserved[:min(len(reserved), end-offset)]
}

func (p *Pipeline) submitFilling() {
	b := p.filling
	p.filling = nil
	switch {
	case b == nil:
	case p.blocked:
		p.queued.Push(&b.link)
	default:
		b.writeToDevice()
	}
}

// Clear zeroes the first length bytes, before it returns. A failure is the pipeline's.
func (p *Pipeline) Clear(length int) {
	for offset := 0; offset < length && p.err == nil; {
		reserved := p.reserve(offset)
		reserved = reserved[:min(len(reserved), length-offset)]
		clear(reserved)
		_ = p.Store(reserved, offset)
		offset += len(reserved)
	}
	_ = p.Synchronize()
}

// StartCopy copies between spans of which one is the pipeline's memory. The request completes after it.
func (p *Pipeline) StartCopy(dst, src memory.Span) { p.newCopy().startCopy(dst, src) }

// CopyFrom writes, at offset, host memory that stays unchanged until done is called. It returns uct.ErrPending.
func (p *Pipeline) CopyFrom(src memory.Span, offset int, done uct.Completion) error {
	b := p.newCopy()
	b.done = done
	b.startCopy(p.span.Slice(offset, src.Len()), src)
	return uct.ErrPending
}
