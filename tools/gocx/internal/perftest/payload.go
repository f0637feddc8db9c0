package perftest

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucs/memory"
)

// Under -V, message seq is a slice of one random pattern, at offset seq modulo this prime. A
// stale, shifted or reordered message thus differs in nearly every byte.
const patternPeriod = 65521

var errDataMismatch = errors.New("wrong data")

// A buffer is the memory of one message.
type buffer struct {
	parts     [][]byte // one, unless it is an iovec
	ucpBuffer ucp.Buffer
	// In device memory, the one part is the host side of these: the whole, and its last byte.
	mirror, lastMirror *mirror
}

func plainBuffer(b []byte) *buffer { return &buffer{parts: [][]byte{b}, ucpBuffer: ucp.Bytes(b)} }

func (b *buffer) store(data []byte) {
	for _, part := range b.parts {
		data = data[copy(part, data):]
	}
	b.mirror.upload()
}

// lastByte is for a buffer that is not empty.
func (b *buffer) lastByte() *byte {
	for i := len(b.parts) - 1; ; i-- {
		if part := b.parts[i]; len(part) > 0 {
			return &part[len(part)-1]
		}
	}
}

// payloads holds a buffer for each slot of the window. Unless bytes are
// checked, all slots share one, as they do in ucx_perftest.
type payloads struct {
	out, in []*buffer // a one-sided test has only out, for gets too
	pattern []byte    // nil without -V
	target  *mirror   // of this side's region, if that is device memory
}

// newPayloads needs l only for device memory.
func newPayloads(t *trial, l *ucpConn, size int) (p payloads, err error) {
	if t.sends() && !t.test.op.atomic() {
		p.out, err = newBuffers(t, l, size, t.SendVector, t.SendMemory)
	}
	if t.receives() && !t.test.op.oneSided() && err == nil {
		p.in, err = newBuffers(t, l, size, t.RecvVector, t.RecvMemory)
	}
	if t.Verify {
		p.pattern = make([]byte, max(size, ucp.MaxHeader)+patternPeriod)
		_, _ = rand.NewChaCha8([32]byte{}).Read(p.pattern) // never fails
	}
	return p, err
}

func newBuffers(t *trial, l *ucpConn, size int, vector bool, kind memory.Type) ([]*buffer, error) {
	buffers := make([]*buffer, 1)
	extent := size
	if t.Verify {
		buffers = make([]*buffer, t.Window)
	}
	if vector {
		extent = t.getExtent()
	}
	block, region, err := newBlock(t, len(buffers)*extent, kind)
	if err != nil {
		return nil, err
	}
	for slot := range buffers {
		if !kind.OnHost() {
			buffers[slot] = l.deviceBuffer(region.Slice(slot*extent, extent))
			continue
		}
		b := plainBuffer(block[slot*extent:][:extent:extent])
		if vector {
			b.parts = t.scatter(b.parts[0])
			b.ucpBuffer = ucp.Vector(b.parts...)
		} else if region != nil {
			b.ucpBuffer = region.Slice(slot*extent, extent)
		}
		buffers[slot] = b
	}
	return slices.Repeat(buffers, t.Window/len(buffers)), nil
}

// newBlock returns memory, and with -z or -m the region that it is, which the trial's context frees.
func newBlock(t *trial, size int, kind memory.Type) (block []byte, region *ucp.Region, err error) {
	if (t.Registered || kind != memory.Host) && t.ucpContext != nil {
		if region, err = t.allocate(size, kind, 0); err != nil {
			return nil, nil, err
		}
		block = region.Bytes()
	} else {
		block = make([]byte, size)
	}
	touchPages(block)
	return block, region, nil
}

// touchPages writes to every page, or a sender would read the kernel's one page of zeros.
func touchPages(b []byte) {
	const smallestPage = 4 << 10
	for index := 0; index < len(b); index += smallestPage {
		b[index] = 1
	}
}

// scatter cuts the parts of -s from block.
func (p *params) scatter(block []byte) (parts [][]byte) {
	if len(p.Parts) == 0 {
		return [][]byte{block}
	}
	for _, size := range p.Parts {
		parts = append(parts, block[:size])
		block = block[max(size, p.Stride):]
	}
	return parts
}

// fill makes b the start of message number seq, and returns it.
func (p *payloads) fill(b *buffer, seq int) *buffer {
	if p.pattern != nil {
		b.store(p.pattern[seq%patternPeriod:])
	}
	return b
}

// check compares got with what message number seq holds from offset on.
func (p *payloads) check(got []byte, offset, seq int) error {
	expected := p.pattern[seq%patternPeriod+offset:][:len(got)]
	if bytes.Equal(got, expected) {
		return nil
	}
	index := 0
	for got[index] == expected[index] {
		index++
	}
	return fmt.Errorf("%w: byte %d of message %d is 0x%02x, expected 0x%02x", errDataMismatch, offset+index, seq, got[index], expected[index])
}

// checkMessage is check for a message that came with this length, into b.
func (p *payloads) checkMessage(b *buffer, length, seq int) error {
	if expected := b.ucpBuffer.Len(); length != expected {
		return fmt.Errorf("%w: message %d has %d bytes, expected %d", errDataMismatch, seq, length, expected)
	}
	b.mirror.download()
	offset := 0
	for _, part := range b.parts {
		if err := p.check(part, offset, seq); err != nil {
			return err
		}
		offset += len(part)
	}
	return nil
}
