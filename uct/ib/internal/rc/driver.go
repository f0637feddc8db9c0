// Package rc is the reliable-connection transport that rc_verbs and rc_mlx5
// share: devices, memory, the handshake, flow control and failure. Each of the
// two supplies a [Driver], which posts work and reads completions.
//
// An interface has one completion queue and one shared receive queue, and each
// of its endpoints one queue pair. A message is a send with an immediate word
// (see message.go). The socket of the handshake stays open, unread: its end
// tells of the peer's.
package rc

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

// A Driver is a data path.
type Driver interface {
	// Supports returns nil, or why the driver cannot work the device.
	Supports(device *verbs.Context) error
	// Overhead is the nanoseconds of CPU that it adds to an operation. The lower is tried first.
	Overhead() float64
	// Open makes a completion queue and a shared receive queue, with nothing posted.
	Open(setup *Setup) (Queues, error)
}

// Setup describes the queues that a driver is to make.
type Setup struct {
	Context *verbs.Context
	PD      *verbs.PD
	// Channel gets the completion queue's events. It is nil for queues that are never armed.
	Channel *verbs.Channel
	// The most completions that can be unread, and work requests that a Sender can have outstanding.
	Completions, Depth int
	// Buffers is Receives slots of SlotSize bytes, registered under LKey.
	Buffers            []byte
	Receives, SlotSize int
	LKey               uint32
}

// Slot returns a receive buffer.
func (s *Setup) Slot(slot uint16) []byte { return s.Buffers[int(slot)*s.SlotSize:][:s.SlotSize] }

// MaxInline is the most that a [Sender] is ever given inline: three 64-byte blocks of mlx5, less their headers.
const MaxInline = 156

// CreateQP makes a queue pair with as much inline capacity as the device gives.
func (s *Setup) CreateQP(pd *verbs.PD, cq *verbs.CQ, srq *verbs.SRQ) (qp *verbs.QP, inline int, err error) {
	// Verbs has no query for the limit.
	for _, requested := range []int{MaxInline, 64, 0} {
		if qp, inline, err = pd.CreateQP(cq, srq, s.Depth, requested); !errors.Is(err, unix.EINVAL) {
			break
		}
	}
	return qp, inline, err
}

// Queues are a completion queue and a shared receive queue. They and their
// senders have one user at a time, but for NewSender.
type Queues interface {
	// NewSender makes a queue pair on both queues. Any goroutine may call it, at any time.
	NewSender() (Sender, error)
	// Receive posts slots that are not posted. They come back in any order.
	Receive(slots []uint16) error
	// Poll fills a leading part of into, and returns its length. A completion's
	// data is in its buffer by then. An error means that the queue is broken permanently.
	Poll(into []Completion) (int, error)
	// Arm has the next completion make an event on the channel. A Poll follows.
	Arm() error
	// Notified says that an event was taken from the channel.
	Notified()
	// Close frees the queues, after their senders.
	Close() error
}

// A Completion is the end of a receive, of a signaled work request and those
// before it, or of any work request that failed or was flushed.
type Completion struct {
	QP        uint32
	Status    verbs.WCStatus
	Vendor    uint32 // the device's own code for a failure
	Imm       uint32 // of a receive
	Length    uint32 // of a receive
	ID        uint16 // a receive's slot, or a work request's Work.ID
	IsReceive bool
}

// Work is what every work request has.
type Work struct {
	// ID counts a sender's work requests from 0, and wraps.
	ID     uint16
	Signal bool
}

// A Buffer is local registered memory. It may be empty, and then has no address or key.
type Buffer = verbs.SGE

// A Target is a location in the peer's memory.
type Target struct {
	Address uint64
	RKey    uint32
}

// A Sender posts to one queue pair, at once. Its caller ensures that the send queue has a free slot,
// and that inline data is readable.
type Sender interface {
	// QP returns the queue pair, which the caller connects and breaks.
	QP() *verbs.QP
	// Inline returns the most bytes that may go inline.
	Inline() int
	// SendInline sends header, in little-endian order, followed by payload.
	SendInline(w Work, imm uint32, header uint64, payload []byte) error
	Send(w Work, imm uint32, from Buffer) error
	WriteInline(w Work, from []byte, to Target) error
	Write(w Work, from Buffer, to Target) error
	Read(w Work, into Buffer, from Target) error
	FetchAdd(w Work, old Buffer, at Target, operand uint64) error
	CompareSwap(w Work, old Buffer, at Target, compare, swap uint64) error
	// Close destroys the queue pair. One that never took a message may be closed by any goroutine.
	Close() error
}
