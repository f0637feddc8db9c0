package rma

import (
	"errors"
	"math"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucp/internal/transfer"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// The scattered pieces of a batch in device memory move many at a time. Those of gets are one
// uct.VectorRemote.GetVector. Those of puts are one RTS, for which the target does the same.
type vectorState struct {
	disabled bool // a vector has failed, and pieces move one by one
	// The flush of a put batch must wait for its vectors, since it sends the pieces again from the first that was not delivered.
	needsCheck  bool
	pendingPuts int
	retryIndex  int
}

func (o *operation) canUseVector() bool {
	return o.isBatch && !o.vector.disabled && o.offset == 0 && o.merged.Local.IsOnDevice()
}

// collectSegments describes the run of pieces at the cursor, with local offsets within their device
// memory. It returns at most maxCount segments of maxBytes in all, their bytes, and the index after their pieces.
func (o *operation) collectSegments(maxCount, maxBytes int) (segments []uct.Segment, bytes, end int) {
	e, first := o.peer.engine, &o.pieces[o.index]
	segments = e.segments[:0]
	for end = o.index; end < len(o.pieces) && o.pieces[end].isInRun(first); end++ {
		piece := &o.pieces[end]
		next := uct.Segment{LocalOffset: piece.Local.DeviceOffset(), RemoteOffset: piece.Offset, Length: piece.Local.Len()}
		if bytes+next.Length > maxBytes {
			break
		}
		if count := len(segments); count > 0 && isAdjacent(&segments[count-1], &next) {
			segments[count-1].Length += next.Length
		} else if count < maxCount {
			segments = append(segments, next)
		} else {
			break
		}
		bytes += next.Length
	}
	e.segments = segments
	return segments, bytes, end
}

func isAdjacent(first, second *uct.Segment) bool {
	return second.LocalOffset == first.LocalOffset+first.Length && second.RemoteOffset == first.RemoteOffset+first.Length
}

// issueVectorGet reports whether it applied: a single segment is an ordinary get.
func (o *operation) issueVectorGet(direct *path) (bytes int, issued bool, err error) {
	source, isVector := direct.remote.(uct.VectorRemote)
	if !isVector || direct.lane.Has(uct.CapLocalRegion) {
		return 0, false, nil
	}
	segments, bytes, end := o.collectSegments(uct.MaxSegments, min(datatype.DeviceQuantum, direct.lane.Attr.MaxTransfer))
	if len(segments) < 2 {
		return 0, false, nil
	}
	sub := o.newSubRequest()
	err = sub.trackPending(source.GetVector(o.merged.Local.Device().Span, segments, sub))
	if errors.Is(err, status.ErrUnreachable) || errors.Is(err, status.ErrUnsupported) {
		o.vector.disabled = true
		return 0, false, nil
	}
	if err == nil {
		o.seek(end)
	}
	return bytes, true, err
}

var vectorPutPolicy = transfer.SendPolicy{Class: wire.ClassPutVector, Operation: proto.PutVector, AwaitsDelivery: true, ErrorOp: "put"}

// tryVectorPut reports whether it has started the pieces at the cursor: a single segment is an ordinary put.
func (o *operation) tryVectorPut() bool {
	p, k, local := o.peer, o.merged.Key, o.merged.Local
	if !k.onDevice {
		return false
	}
	l := p.transfers.SelectVectorLane(local.Device().Span.Type())
	if l == nil {
		return false
	}
	maxHeader := min(p.conn.MessageLane().Attr.MaxBuffered-wire.MaxHeaderOverhead, wire.MaxVectorHeader)
	segments, _, end := o.collectSegments(maxHeader/wire.SegmentSize, min(datatype.DeviceQuantum, l.Attr.MaxTransfer))
	if len(segments) < 2 {
		return false
	}
	sub := o.newSubRequest()
	sub.isVectorPut, sub.pieceIndex = true, o.index
	sub.joinWindow()
	if !o.vector.needsCheck {
		o.vector = vectorState{needsCheck: true, retryIndex: len(o.pieces)}
	}
	o.vector.pendingPuts++
	o.seek(end)
	p.markUnflushedRecord()
	source, header := p.engine.encodeVectorPut(local, segments)
	sub.request.Borrow(source)
	if s := p.transfers.NewAttachedSend(&sub.request, &vectorPutPolicy, k.token); s.SetHeader(header) {
		s.Start()
	}
	return true
}

// encodeVectorPut returns the range of local's device memory that the segments span, and the segments as the target sees them.
func (e *Engine) encodeVectorPut(local datatype.Buffer, segments []uct.Segment) (source datatype.Buffer, header []byte) {
	start, end := math.MaxInt, 0
	for _, segment := range segments {
		start = min(start, segment.LocalOffset)
		end = max(end, segment.LocalOffset+segment.Length)
	}
	header = e.vectorHeader[:0]
	for _, segment := range segments {
		header = wire.AppendSegment(header, uct.Segment{LocalOffset: segment.RemoteOffset, RemoteOffset: segment.LocalOffset - start, Length: segment.Length})
	}
	e.vectorHeader = header
	return local.WholeDevice().Slice(start, end-start), header
}

// onVectorPutComplete returns the error that fails the operation, if any.
func (o *operation) onVectorPutComplete(pieceIndex int, err error) error {
	o.vector.pendingPuts--
	if err != transfer.ErrVectorUnreachable { //nolint:errorlint // never wrapped
		return err
	}
	o.vector.retryIndex = min(o.vector.retryIndex, pieceIndex)
	if o.hasPieces() { // they all follow the ones that are sent again
		o.seek(len(o.pieces))
	}
	return nil
}

// checkVectorPuts waits for the operation's vectors, and then returns to the first piece that was not delivered.
// Putting the later pieces twice does no harm: they carry the same bytes, and the batch has not completed.
func (o *operation) checkVectorPuts() stepResult {
	if o.vector.pendingPuts > 0 {
		return awaitsSubRequest
	}
	o.seek(o.vector.retryIndex)
	o.vector = vectorState{disabled: true}
	return progressed
}
