package verbs

import "unsafe"

// A Channel is struct ibv_comp_channel. Its descriptor is readable when an armed CQ has a completion.
type Channel struct {
	_  uintptr
	FD int32
}

// CreateChannel returns a new completion channel.
func (c *Context) CreateChannel() (*Channel, error) {
	return Object[Channel](lib.createChannel, uintptr(unsafe.Pointer(c)))
}

// Close frees the channel, after its CQs.
func (c *Channel) Close() error { return Status(lib.destroyChannel, uintptr(unsafe.Pointer(c))) }

// TakeEvent reads and acknowledges one event, and reports whether there was one.
// The CQ's address is put in scratch, which must not be on the stack.
func (c *Channel) TakeEvent(scratch *[2]uintptr) bool {
	if lib.getCQEvent.callFast(uintptr(unsafe.Pointer(c)), uintptr(unsafe.Pointer(&scratch[0])), uintptr(unsafe.Pointer(&scratch[1]))) != 0 {
		return false
	}
	lib.ackCQEvents.callFast(scratch[0], 1, 0)
	return true
}

// A CQ is struct ibv_cq, a completion queue.
type CQ struct{ context *Context }

// CreateCQ returns a queue of at least size entries. The channel may be nil.
func (c *Context) CreateCQ(size int, channel *Channel) (*CQ, error) {
	return Object[CQ](lib.createCQ, uintptr(unsafe.Pointer(c)), uintptr(size), 0, uintptr(unsafe.Pointer(channel)), 0)
}

// Close frees the queue, after its queue pairs.
func (cq *CQ) Close() error { return Status(lib.destroyCQ, uintptr(unsafe.Pointer(cq))) }

// An SRQ is struct ibv_srq, a shared receive queue.
type SRQ struct{ context *Context }

type srqInitAttr struct {
	_                uintptr
	maxWR, maxSGE, _ uint32
}

// CreateSRQ returns a queue for at least size receives of one buffer each.
func (pd *PD) CreateSRQ(size int) (*SRQ, error) {
	attr := srqInitAttr{maxWR: uint32(size), maxSGE: 1}
	return Object[SRQ](lib.createSRQ, uintptr(unsafe.Pointer(pd)), uintptr(unsafe.Pointer(&attr)))
}

// Close frees the queue, after its queue pairs.
func (srq *SRQ) Close() error { return Status(lib.destroySRQ, uintptr(unsafe.Pointer(srq))) }

// A QP is struct ibv_qp, a queue pair.
type QP struct {
	context *Context
	_       [5]uintptr
	_       uint32
	Number  uint32
}

type qpCap struct{ maxSendWR, _, maxSendSGE, _, maxInline uint32 }

type qpInitAttr struct {
	_              uintptr
	sendCQ, recvCQ *CQ
	srq            *SRQ
	limits         qpCap
	kind           uint32
	_              int32
}

const qpReliable = 2

// CreateQP returns a reliable queue pair for depth work requests, each of one
// buffer or up to granted inline bytes, which complete only if signaled or failed.
// Asked for too many inline bytes, some providers refuse and others grant fewer.
func (pd *PD) CreateQP(cq *CQ, srq *SRQ, depth, inline int) (qp *QP, granted int, err error) {
	attr := qpInitAttr{
		sendCQ: cq, recvCQ: cq, srq: srq, kind: qpReliable,
		limits: qpCap{maxSendWR: uint32(depth), maxSendSGE: 1, maxInline: uint32(inline)},
	}
	qp, err = Object[QP](lib.createQP, uintptr(unsafe.Pointer(pd)), uintptr(unsafe.Pointer(&attr)))
	return qp, min(inline, int(attr.limits.maxInline)), err
}

// Close frees the queue pair. The device then no longer works on it.
func (qp *QP) Close() error { return Status(lib.destroyQP, uintptr(unsafe.Pointer(qp))) }

// An Address is struct ibv_ah_attr, the path to a peer's port.
type Address struct {
	_            [0]uint64
	GID          [16]byte
	_            uint32
	SourceGID    uint8
	HopLimit     uint8
	TrafficClass uint8
	_            uint8
	LID          uint16
	ServiceLevel uint8
	_            [2]uint8
	Global, Port uint8
}

type qpAttr struct {
	state, _                       uint32
	mtu                            MTU
	_                              [2]uint32
	receivePSN, sendPSN, peer      uint32
	access                         Access
	_                              qpCap
	address, _                     Address
	_                              [2]uint16
	_                              [2]uint8
	initiatorReads, responderReads uint8
	rnrTimer, port                 uint8
	timeout, retries, rnrRetries   uint8
	_                              [2]uint8
	_                              uint32
}

const (
	stateInit           = 1
	stateReadyToReceive = 2
	stateReadyToSend    = 3
	stateError          = 6

	maskState = 1 << 0
	// What the specification requires for each step of a reliable queue pair.
	maskInit           = maskState | 1<<3 | 1<<4 | 1<<5
	maskReadyToReceive = maskState | 1<<7 | 1<<8 | 1<<12 | 1<<15 | 1<<17 | 1<<20
	maskReadyToSend    = maskState | 1<<9 | 1<<10 | 1<<11 | 1<<13 | 1<<16
)

// A Connection is what a queue pair needs to know to talk to another.
type Connection struct {
	Address                        Address
	MTU                            MTU
	Access                         Access
	Peer, SendPSN, ReceivePSN      uint32
	InitiatorReads, ResponderReads uint8
	// Timeout is how long an acknowledgement may take, as 4.096 µs << Timeout. There are Tries tries.
	Timeout uint8
}

// Tries is how often a packet is sent. It could be one more, but Soft-RoCE would take that for no limit.
const Tries = 7

// Connect makes a new queue pair ready to send. It waits indefinitely for a peer that has no receive posted.
func (qp *QP) Connect(c *Connection) error {
	const rnrTimer, forever = 13, 7 // 0.96 ms
	attr := qpAttr{
		mtu: c.MTU, receivePSN: c.ReceivePSN, sendPSN: c.SendPSN, peer: c.Peer, access: c.Access,
		address: c.Address, port: c.Address.Port, initiatorReads: c.InitiatorReads, responderReads: c.ResponderReads,
		rnrTimer: rnrTimer, timeout: c.Timeout, retries: Tries - 1, rnrRetries: forever,
	}
	for _, step := range [][2]uint32{{stateInit, maskInit}, {stateReadyToReceive, maskReadyToReceive}, {stateReadyToSend, maskReadyToSend}} {
		attr.state = step[0]
		if err := qp.modify(&attr, step[1]); err != nil {
			return err
		}
	}
	return nil
}

// Break stops the queue pair. All its work requests then complete, with [StatusFlushed].
func (qp *QP) Break() error { return qp.modify(&qpAttr{state: stateError}, maskState) }

func (qp *QP) modify(attr *qpAttr, mask uint32) error {
	return Status(lib.modifyQP, uintptr(unsafe.Pointer(qp)), uintptr(unsafe.Pointer(attr)), uintptr(mask))
}
