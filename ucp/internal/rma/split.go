package rma

import (
	"time"

	"github.com/gocx-project/gocx/ucp/internal/proto"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
)

// The kernel's copy from another process pins every page, and is half as fast as two
// cores that copy through a shared ring. But it needs nothing of the target. So a long batch
// of gets is split between both: it requests a few pieces at a time from the target, and gets
// others itself while no reply arrives. In the end it reclaims what is still
// unanswered, so it never waits for the target.
type splitState struct {
	active        bool
	receivedReply bool // since the last step
	reclaiming    bool // every piece has been requested or read
	lastReplyAt   time.Duration
}

const (
	// MinSplitLength is the shortest batch that is split.
	MinSplitLength = 4 << 20
	// SplitWindow is how many of its pieces are requested at once.
	SplitWindow = 16

	splitReplyTimeout = 50 * time.Microsecond
)

func (o *operation) canSplit() bool {
	return o.length >= MinSplitLength && o.isBatch && o.kind == Get && o.peer.conn.MessageLane().Has(uct.CapSharedRing)
}

func (o *operation) canSplitPiece(direct *path) bool {
	piece := &o.merged
	return direct != nil && direct != piece.Key.mapping && direct.lane.Has(uct.CapSyncTransfer) &&
		piece.Local.IsContiguous() && piece.Local.Len() <= proto.MaxEager && o.offset == 0
}

// stepSplit is a step with the next piece, or with none left. All but a request end the quantum, so that replies get in.
func (o *operation) stepSplit(direct *path) (bytes int, err error) {
	switch split := &o.split; {
	case direct != nil && !split.reclaiming && o.requestPiece():
		return 0, nil
	case split.receivedReply:
		split.receivedReply = false
		split.lastReplyAt = sys.Now()
	case sys.Now()-split.lastReplyAt < splitReplyTimeout:
	case direct != nil:
		_, err = o.issueDirect(direct)
	default:
		o.reclaimPiece()
	}
	return Quantum, err
}

func (o *operation) requestPiece() bool {
	p, piece := o.peer, &o.merged
	if p.windowUsed >= SplitWindow || !p.isLaneInOrder() || p.conn.TrySendControl(newGetRecord(piece.Key.token, piece.Offset, piece.Local.Len())) != nil {
		return false
	}
	sub := o.newSubRequest()
	sub.awaitReply(piece.Local, Get)
	sub.isReclaimable, sub.pieceIndex = true, o.index
	o.advancePiece()
	return true
}

// reclaimPiece moves the cursor to the piece that would be answered last, or ends the split if there is none.
func (o *operation) reclaimPiece() {
	var last *subRequest
	for sub := range o.subRequests.All() {
		if sub.isReclaimable {
			last = sub
		}
	}
	o.split.reclaiming = true
	o.split.active = last != nil
	if last != nil {
		o.seek(last.pieceIndex)
		last.abandon(status.ErrCanceled)
	}
}
