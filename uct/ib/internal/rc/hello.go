package rc

import (
	"encoding/binary"
	"fmt"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

// A portInfo is the first handshake message: how the sender's port is reached.
type portInfo struct {
	portAttrs
	gids []gid
}

type portAttrs struct {
	Domain                         uint64 // which its keys name
	LID                            uint16
	MTU                            uint8 // a verbs.MTU
	InitiatorReads, ResponderReads uint8
	RoCE, NeedsGID, Direct         bool
	Atomics                        bool
}

const maxGIDs = 256

// A queueInfo is the second handshake message: the sender's queue pairs and self-test memory.
type queueInfo struct {
	QP, SelfTestQP, PSN uint32
	Window              uint16 // messages that the peer may send ahead of credits
	SelfTest            Target
	Seed                [32]byte // of the bytes that this side sends, writes and exposes for reading
}

var order = binary.LittleEndian

func pack[T any](b []byte, fixed T) []byte {
	b, _ = binary.Append(b, order, fixed) // fails only for a type without a fixed size
	return b
}

func (c *portInfo) encode() []byte { return pack(pack(nil, c.portAttrs), c.gids) }

func malformedError(what string) error {
	return fmt.Errorf("%w: a malformed %s", status.ErrProtocol, what)
}

func decodePortInfo(b []byte) (*portInfo, error) {
	c, each := new(portInfo), binary.Size(gid{})
	n, err := binary.Decode(b, order, &c.portAttrs)
	b = b[n:]
	if err != nil || len(b)%each != 0 || len(b) > maxGIDs*each || verbs.MTU(c.MTU) < verbs.MTU256 || verbs.MTU(c.MTU) > verbs.MTU4096 {
		return nil, malformedError("description of a port")
	}
	c.gids = make([]gid, len(b)/each)
	_, err = binary.Decode(b, order, c.gids)
	return c, err
}

func decodeQueueInfo(b []byte) (c queueInfo, err error) {
	if n, err := binary.Decode(b, order, &c); err != nil || n != len(b) || c.Window < 2 || (c.QP|c.SelfTestQP|c.PSN)>>24 != 0 {
		return c, malformedError("description of a queue pair")
	}
	return c, nil
}
