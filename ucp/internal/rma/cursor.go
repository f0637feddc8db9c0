package rma

import (
	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucp/internal/proto"
)

// A cursor is the first byte of an operation that is not issued. Pieces that are
// adjacent on both sides are merged as it reaches them, so every path moves them as one.
type cursor struct {
	index  int   // of the first piece that is not wholly issued
	merged Piece // the pieces from index to mergedEnd, if that is greater
	// mergedEnd is the index after the last piece in merged.
	mergedEnd int
	offset    int  // within merged
	byMessage bool // the direct path has failed for merged
}

func (o *operation) hasPieces() bool { return o.index < len(o.pieces) }

// getPiece returns the merged piece at the cursor.
func (o *operation) getPiece() *Piece {
	if o.mergedEnd <= o.index {
		limit := datatype.DeviceQuantum
		if o.split.active && !o.pieces[o.index].Local.IsOnDevice() { // only host memory is split
			limit = proto.MaxEager
		}
		o.merged, o.mergedEnd = mergePieces(o.pieces, o.index, limit)
	}
	return &o.merged
}

// seek moves the cursor to the start of a piece.
func (o *operation) seek(index int) { o.cursor = cursor{index: index} }

func (o *operation) advancePiece() {
	if o.split.reclaiming {
		o.seek(len(o.pieces))
	} else {
		o.seek(o.mergedEnd)
	}
}

// isFollowedInRegion reports whether the piece after index starts where that one ends, in the remote region.
func isFollowedInRegion(pieces []Piece, index int) bool {
	return index+1 < len(pieces) && pieces[index+1].Offset == pieces[index].Offset+pieces[index].Local.Len()
}

// mergePieces returns the piece at start, extended by the adjacent ones after it up to limit bytes, and the index after them.
func mergePieces(pieces []Piece, start, limit int) (merged Piece, end int) {
	merged = pieces[start]
	for end = start + 1; isFollowedInRegion(pieces, end-1); end++ {
		next := &pieces[end]
		if next.Key != merged.Key || merged.Local.Len()+next.Local.Len() > limit {
			break
		}
		local, adjacent := merged.Local.Append(next.Local)
		if !adjacent {
			break
		}
		merged.Local = local
	}
	return merged, end
}
