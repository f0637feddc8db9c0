package transfer

import "github.com/gocx-project/gocx/ucp/internal/proto"

// A protocol is the sender's implementation of a [proto.Protocol].
type protocol struct {
	// start sends the first record, and returns how much of the data that carried. After uct.ErrFull
	// it has sent nothing, and the send chooses again. Later records are Data fragments: see sendNextFragment.
	start func(*Send) (sent int, err error)
	// acceptsRTR says that the receiver may request the data through the message lanes.
	acceptsRTR bool
}

var protocols = [proto.ProtocolCount]protocol{
	proto.Eager:            {start: (*Send).startEager},
	proto.EagerMulti:       {start: (*Send).startEagerMulti},
	proto.Stream:           {start: (*Send).sendStreamBytes},
	proto.RendezvousInline: {start: (*Send).startRendezvousInline},
	proto.RendezvousCopy:   {start: (*Send).startRendezvousCopy, acceptsRTR: true},
	proto.RendezvousGet:    {start: (*Send).startRendezvousGet, acceptsRTR: true},
	proto.RendezvousMap:    {start: (*Send).startRendezvousMap, acceptsRTR: true},
	proto.RendezvousVector: {start: (*Send).startRendezvousVector},
}
