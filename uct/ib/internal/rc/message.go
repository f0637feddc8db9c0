package rc

import (
	"fmt"
	"slices"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

// A message is its header and then its payload. Its immediate word has the id in
// the low byte and credits in the high half; with creditsOnly, there are no bytes.
//
// Each message takes a credit. A peer's window is a quarter of the shared
// receive queue; when several peers empty it together, their adapters retry indefinitely.
const (
	headerSize  = 8
	slotSize    = 8<<10 + 128
	maxPayload  = slotSize - headerSize
	creditsOnly = 1 << 8
	creditShift = 16
)

func (e *endpoint) takeImmediate(low uint32) uint32 {
	imm := low | uint32(e.pendingCredits)<<creditShift
	e.pendingCredits = 0
	return imm
}

func (e *endpoint) needsCreditReturn() bool { return 2*e.pendingCredits >= e.resources.window }

func (e *endpoint) Send(id uint8, header uint64, payload []byte) error {
	if headerSize+len(payload) > e.inline {
		return e.sendCopy(id, header, payload)
	}
	if e.credits == 0 || !e.canPost() {
		return uct.ErrFull
	}
	if !memory.InHeapRange(payload) {
		if err := memory.CheckReadable(payload); err != nil {
			return err
		}
	}
	e.sendInline(id, header, payload)
	return nil
}

func (e *endpoint) sendInline(id uint8, header uint64, payload []byte) {
	e.credits--
	_, w := e.beginRequest(opSend, Buffer{Length: uint32(headerSize + len(payload))}, Target{}, false)
	e.checkPost(e.sender.SendInline(w, e.takeImmediate(uint32(id)), header, payload))
}

func (e *endpoint) sendCopy(id uint8, header uint64, payload []byte) error {
	buffer, err := e.Reserve(len(payload))
	if err != nil {
		return err
	}
	if memory.InHeapRange(payload) {
		copy(buffer, payload)
	} else if err := memory.Copy(buffer, payload); err != nil {
		return err
	}
	e.Commit(id, header)
	return nil
}

func (e *endpoint) Reserve(size int) ([]byte, error) {
	if err := uct.CheckLength(size, maxPayload); err != nil {
		return nil, err
	}
	if e.credits == 0 || !e.canPost() || !e.reserve() {
		return nil, uct.ErrFull
	}
	e.reservedSize = size
	return e.reserved.bytes[headerSize:][:size:size], nil
}

func (e *endpoint) Commit(id uint8, header uint64) {
	whole := e.reserved.bytes[:headerSize+e.reservedSize]
	if len(whole) <= e.inline {
		e.sendInline(id, header, whole[headerSize:])
		e.unreserve()
		return
	}
	order.PutUint64(whole, header)
	e.credits--
	local, w := e.beginReserved(opSend, len(whole), Target{})
	e.checkPost(e.sender.Send(w, e.takeImmediate(uint32(id)), local))
}

func (e *endpoint) reserve() bool {
	if e.reserved == nil {
		e.reserved = e.resources.segments.get(!e.awaitsCompletion())
	}
	return e.reserved != nil
}

// beginReserved hands the reserved segment to a work request.
func (e *endpoint) beginReserved(kind operationKind, length int, target Target) (Buffer, Work) {
	s := e.reserved
	o, w := e.beginRequest(kind, bufferOf(s.bytes[:length], s.lkey), target, !e.resources.segments.mostlyFree())
	o.segment = s
	e.reserved = nil
	return o.local, w
}

func (e *endpoint) unreserve() {
	if e.reserved != nil {
		e.resources.segments.put(e.reserved)
		e.reserved = nil
	}
}

// SendZeroCopy copies. A message is too short to be worth registering, and a
// posted buffer could not be recalled; long data goes by Get and Put.
func (e *endpoint) SendZeroCopy(id uint8, header uint64, payload []byte, _ uct.Region, _ uct.Completion) error {
	return e.Send(id, header, payload)
}

func (*endpoint) Push(uct.Completion) error  { return nil }
func (*endpoint) Recall(uct.Completion) bool { return true }

// A message is a receive whose buffer has been posted again.
type message struct {
	Completion
	contents []byte
}

// queueMessage copies a message for later. One more than the window shows deliver that the peer ignores it.
func (e *endpoint) queueMessage(c *Completion) {
	if len(e.early) <= e.resources.window+controlSlots {
		e.early = append(e.early, message{*c, slices.Clone(e.resources.contents(c))})
	} else {
		e.early[len(e.early)-1] = message{Imm: overflowFlag}
	}
}

// overflowFlag marks that messages were dropped. No correct peer sends it.
const overflowFlag = 1 << 9

func (e *endpoint) receive(c *Completion) (more bool) {
	if len(e.early) > 0 {
		e.queueMessage(c)
		return true
	}
	return e.deliver(c, e.resources.contents(c))
}

func (e *endpoint) deliver(c *Completion, contents []byte) (more bool) {
	if e.dropReceives {
		return true
	}
	if c.Status != verbs.StatusOK {
		e.failBy(c, &operation{kind: opReceive})
		return true
	}
	e.peerActive = true
	e.credits += int(c.Imm >> creditShift)
	switch flags := uint16(c.Imm) &^ 0xff; {
	case flags == creditsOnly && len(contents) == 0:
		return true
	case flags != 0 || len(contents) < headerSize:
		e.dropReceives = true
		e.fail(fmt.Errorf("%w: a malformed message, or more than the peer had credit for (%s)", status.ErrProtocol, &e.connectionID))
		return true
	}
	e.pendingCredits++
	more = e.receiver.Receive(uint8(c.Imm), order.Uint64(contents), contents[headerSize:])
	if e.needsCreditReturn() { // no reply has carried them
		e.sendControl()
	}
	return more
}
