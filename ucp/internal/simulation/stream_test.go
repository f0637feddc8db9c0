package simulation

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/gocx-project/gocx/ucp"
)

// A stream is what a side has written and read. A canceled call reports how far
// it got, so the two sequences can be compared only at the end.
type stream struct {
	writes, reads []*span
	writeClosed   bool // or so it was asked
	sawEOF        bool
	doneReading   bool
}

type span struct {
	op
	data []byte
}

func (s *side) write() {
	w := &span{data: getPayload(s.serial, s.pickSize())}
	s.writes = append(s.writes, w)
	b, outcomes := s.newSource(w.data), []error{nil}
	if s.writeClosed {
		outcomes = append(outcomes, ucp.ErrClosed)
	}
	s.ep.Stream().StartWrite(s.beginOp(&w.op, "write", s, func() {
		if w.expectOutcome(outcomes...); w.err == nil && w.info.Length != len(w.data) {
			failf("%v wrote %d of %d bytes", &w.op, w.info.Length, len(w.data))
		}
		w.data = w.data[:w.info.Length]
	}, b), b.Buffer)
}

func (s *side) closeWrite() {
	s.recordEvent("close write", s.id)
	s.writeClosed = true
	s.startBlockingCall(s.pickTimeout(), func(ctx context.Context) {
		s.canceling = &op{side: s} // if the deadline comes first
		s.recordEvent("closed write", getErrorKind(s.ep.Stream().CloseWrite(ctx)))
		s.detectAbort()
		s.canceling = nil
	})
}

func (s *side) read() { s.startRead(s.pickSize(), s.oneIn(2)) }

func (s *side) startRead(size int, full bool) {
	r, b := &span{}, s.newBuffer(size)
	s.reads = append(s.reads, r)
	request := s.beginOp(&r.op, "read", s, func() {
		for _, run := range b.runs {
			r.data = append(r.data, run[:min(len(run), r.info.Length-len(r.data))]...)
		}
		switch eof := errors.Is(r.err, io.EOF) || errors.Is(r.err, io.ErrUnexpectedEOF); {
		case eof && !s.peer.writeClosed && !s.peer.closed:
			failf("%v, and the writer has not closed", &r.op)
		case eof:
			s.sawEOF = true
		case r.err != nil:
			r.expectOutcome()
			s.doneReading = s.doneReading || !errors.Is(r.err, ucp.ErrCanceled)
		case full && len(r.data) < size, len(r.data) == 0 && size > 0:
			failf("%v got %d of %d bytes", &r.op, len(r.data), size)
		}
	}, b)
	if full {
		s.ep.Stream().StartReadFull(request, b.Buffer)
	} else {
		s.ep.Stream().StartRead(request, b.Buffer)
	}
}

// keepReading has a read waiting whenever there can be something for it.
func (s *side) keepReading() {
	if len(s.peer.writes) == 0 || s.sawEOF || s.doneReading {
		return
	}
	if len(s.reads) == 0 || s.reads[len(s.reads)-1].completed != 0 {
		s.startRead(8<<10, false)
	}
}

func concatSpans(spans []*span) []byte {
	parts := make([][]byte, len(spans))
	for i, s := range spans {
		parts[i] = s.data
	}
	return slices.Concat(parts...)
}

func (s *side) checkStream() {
	s.doneReading = true
	written, read := concatSpans(s.writes), concatSpans(s.peer.reads)
	if !bytes.HasPrefix(written, read) {
		failf("side %d wrote %d bytes, and the %d read are not the first of them", s.id, len(written), len(read))
	}
	if len(read) < len(written) && (s.mustDeliver() || s.peer.sawEOF) {
		failf("side %d wrote %d bytes, and %d were read", s.id, len(written), len(read))
	}
}
