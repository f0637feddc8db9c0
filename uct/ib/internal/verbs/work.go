package verbs

import "unsafe"

// The calls in this file allocate nothing. What they are given must not be on the stack.

// An SGE is struct ibv_sge, a registered buffer.
type SGE struct {
	Address      uint64
	Length, LKey uint32
}

// An Opcode is enum ibv_wr_opcode.
type Opcode uint32

// The opcodes that gocx uses.
const (
	OpWrite       Opcode = 0
	OpSendImm     Opcode = 3
	OpRead        Opcode = 4
	OpCompareSwap Opcode = 5
	OpFetchAdd    Opcode = 6
)

// The flags of a SendWR.
const (
	SendSignaled = 1 << 1
	SendInline   = 1 << 3
)

// A SendWR is struct ibv_send_wr.
type SendWR struct {
	ID            uint64
	_             uintptr
	SGE           *SGE
	NumSGE        int32
	Opcode        Opcode
	Flags         uint32
	Imm           uint32 // big-endian
	RemoteAddress uint64
	// KeyOrOperand is the key of a read or write, or what an atomic adds or compares with.
	KeyOrOperand uint64
	Swap         uint64
	AtomicKey    uint32
	_            [7]uint64
	bad          uintptr // not C's: where the library says which request it refused
}

// Post gives the device one work request.
func (qp *QP) Post(wr *SendWR) error {
	return errnoOf(qp.context.postSend.callFast(uintptr(unsafe.Pointer(qp)), uintptr(unsafe.Pointer(wr)), uintptr(unsafe.Pointer(&wr.bad))))
}

// A RecvWR is struct ibv_recv_wr.
type RecvWR struct {
	ID     uint64
	Next   *RecvWR
	SGE    *SGE
	NumSGE int32
	bad    uintptr // as in SendWR
}

// Post gives the device a list of receives.
func (srq *SRQ) Post(wr *RecvWR) error {
	return errnoOf(srq.context.postSRQRecv.callFast(uintptr(unsafe.Pointer(srq)), uintptr(unsafe.Pointer(wr)), uintptr(unsafe.Pointer(&wr.bad))))
}

// A WC is struct ibv_wc. After a failure only ID, Status, Vendor and QP mean anything.
type WC struct {
	ID     uint64
	Status WCStatus
	_      uint32
	Vendor uint32
	Length uint32
	Imm    uint32 // big-endian
	QP     uint32
	_      [4]uint32
}

// A WCStatus is enum ibv_wc_status.
type WCStatus uint32

// The statuses that a reliable queue pair can have.
const (
	StatusOK              WCStatus = 0
	StatusLocalLength     WCStatus = 1
	StatusLocalOperation  WCStatus = 2
	StatusLocalProtection WCStatus = 4
	StatusFlushed         WCStatus = 5
	StatusWindowBind      WCStatus = 6
	StatusBadResponse     WCStatus = 7
	StatusLocalAccess     WCStatus = 8
	StatusRemoteInvalid   WCStatus = 9
	StatusRemoteAccess    WCStatus = 10
	StatusRemoteOperation WCStatus = 11
	StatusRetries         WCStatus = 12
	StatusRNRRetries      WCStatus = 13
	StatusRemoteAborted   WCStatus = 16
	StatusFatal           WCStatus = 19
	StatusGeneral         WCStatus = 21
)

// Poll fills a leading part of into, and returns its length.
func (cq *CQ) Poll(into []WC) (int, error) {
	n := cq.context.pollCQ.callFast(uintptr(unsafe.Pointer(cq)), uintptr(len(into)), uintptr(unsafe.Pointer(&into[0])))
	if n < 0 {
		return 0, errnoOf(n)
	}
	return int(n), nil
}

// Arm has the next completion make an event on the queue's channel.
func (cq *CQ) Arm() error {
	return errnoOf(cq.context.reqNotifyCQ.callFast(uintptr(unsafe.Pointer(cq)), 0, 0))
}
