package shm

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// The shared file: both controls and the fastbox, then the initiator's ring, then the acceptor's.
const (
	controlSpan = 64 << 10
	fileSize    = controlSpan + 2*ringSpan
)

type endpoint struct {
	tx       writer
	rx       reader
	receiver uct.Receiver
	fastbox  fastbox
	reserved uint64 // the length given to Reserve
	blocked  bool   // a send found the ring full, and no poll has reported free space since
	fullAt   uint64 // tx.limit at that send
	failure  error  // reported once the ring is empty
	wasIdle  bool   // the last poll found nothing
	wakeState

	trimHead uint64 // tx.head at the last Trim
	trimmed  bool

	loop    *poll.Loop
	entry   *poll.Entry
	pages   []byte
	peerPID int // 0 if the peer's regions may not be mapped
}

// newEndpoint takes over pages and the doorbell socket.
func newEndpoint(loop *poll.Loop, pages []byte, doorbell int, initiator bool) *endpoint {
	localIndex, peerIndex := 0, 1
	if !initiator {
		localIndex, peerIndex = 1, 0
	}
	e := &endpoint{loop: loop, pages: pages, trimmed: true}
	e.doorbell = doorbell
	e.tx.ring = newRing(pages[controlSpan+localIndex*ringSpan:], &ringControls(pages)[localIndex])
	e.rx.ring = newRing(pages[controlSpan+peerIndex*ringSpan:], &ringControls(pages)[peerIndex])
	e.tx.flags = validBit << 32
	e.rx.flags = validBit
	e.fastbox.out = &fastboxSlots(pages)[localIndex]
	e.fastbox.in = &fastboxSlots(pages)[peerIndex]
	return e
}

func (e *endpoint) Start(receiver uct.Receiver) (err error) {
	e.receiver = receiver
	e.entry, err = e.loop.Add(e, poll.Options{FD: e.doorbell})
	return err
}

func (e *endpoint) Send(id uint8, header uint64, payload []byte) error {
	switch {
	case len(payload) < 8 || len(payload) > slotPayload || !memory.InHeapRange(payload):
		return e.sendGeneric(id, header, payload)
	case e.fastbox.enabled:
		memory.CopyWords(e.fastbox.out.payload[:], payload)
		e.publishFastbox(id, header, uint64(len(payload)))
		e.notifyReader()
		return nil
	case !e.tx.slotFree():
		return e.sendGeneric(id, header, payload)
	}
	memory.CopyWords(e.tx.payload(e.tx.head, headerSize, slotPayload), payload)
	e.tx.publish(id, header, uint64(len(payload)), e.tx.head+slotSize)
	e.notifyReader()
	if e.tx.head%memory.PrefetchSize == 0 {
		e.tx.prefetch()
	}
	return nil
}

func (e *endpoint) sendGeneric(id uint8, header uint64, payload []byte) error {
	buffer, err := e.Reserve(len(payload))
	if err != nil {
		return err
	}
	if len(payload) == 0 || memory.InHeapRange(payload) {
		memory.CopyERMS(buffer, payload)
	} else if err := memory.Copy(buffer, payload); err != nil {
		return err
	}
	e.Commit(id, header)
	return nil
}

func (e *endpoint) Reserve(size int) ([]byte, error) {
	if uint(size) > maxPayload {
		return nil, uct.CheckLength(size, maxPayload)
	}
	e.reserved = uint64(size)
	if e.usesFastbox() {
		return e.fastbox.txPayload[:size:size], nil
	}
	buffer, ok := e.tx.reserve(uint64(size))
	if !ok {
		e.blocked = true
		e.fullAt = e.tx.limit
		e.entry.Activate()
		return nil, uct.ErrFull
	}
	return buffer, nil
}

func (e *endpoint) usesFastbox() bool { return e.fastbox.enabled && e.reserved <= slotPayload }

func (e *endpoint) Commit(id uint8, header uint64) {
	if e.usesFastbox() {
		e.fastbox.out.payload = e.fastbox.txPayload
		e.publishFastbox(id, header, e.reserved)
	} else {
		e.tx.commit(id, header, e.reserved)
	}
	e.notifyReader()
}

func (e *endpoint) SendZeroCopy(id uint8, header uint64, payload []byte, _ uct.Region, _ uct.Completion) error {
	return e.sendGeneric(id, header, payload)
}

// Push and Flush have nothing to wait for: the peer's mapping outlives this process.
func (e *endpoint) Push(uct.Completion) error  { return nil }
func (e *endpoint) Flush(uct.Completion) error { return nil }

func (e *endpoint) Recall(uct.Completion) bool { return true }

func (e *endpoint) Import(key []byte) (uct.Remote, error) {
	if e.peerPID == 0 {
		return nil, fmt.Errorf("%w: regions are mapped only between processes of one user "+
			"that see each other's pids, with direct access on", status.ErrUnsupported)
	}
	return importRegion(e.peerPID, key)
}

// Poll delivers records up to the next release, for fairness to other endpoints. Their contents are
// untrusted, and may change while they are read.
func (e *endpoint) Poll() int {
	rx := &e.rx
	word, ok := rx.peek()
	if !ok {
		word, ok = e.peekFastbox()
		if ok {
			return e.receiveFastbox(word)
		}
		e.wasIdle = true
		if e.blocked || e.failure != nil {
			return e.pollEmpty()
		}
		return 0
	}
	start, stop := rx.tail, rx.released+releaseStep
	if e.wasIdle { // another record is unlikely, and polling for it would be a cache miss
		e.updateFastbox(word)
		stop = 0
	}
	for at := start; ; {
		first, length := rx.slot(at), word&lengthMask
		payload, size := first.payload[:], uint64(slotSize)
		if length > slotPayload {
			if length > maxPayload {
				return e.fail(recordTooLongError(length, maxPayload))
			}
			var offset uint64
			offset, size = recordLayout(at, length)
			payload = rx.payload(at, offset, length)
		}
		rx.tail = at + size
		if !e.receiver.Receive(uint8(word>>idShift), first.header, payload[:length:length]) {
			break
		}
		at = rx.tail
		if at >= stop {
			break
		}
		word, ok = rx.peek()
		if !ok {
			break
		}
	}
	e.wasIdle = false
	if rx.tail-rx.released >= releaseStep {
		e.release()
	}
	e.countSlots(min(int(rx.tail-start)/slotSize, busyAfter/8))
	return 1
}

func (e *endpoint) pollEmpty() int {
	if e.failure != nil {
		return e.fail(e.failure)
	}
	if !e.spaceAvailable() {
		return 0
	}
	e.blocked = false
	return 1
}

func (e *endpoint) spaceAvailable() bool { return e.tx.currentLimit() != e.fullAt }

func (e *endpoint) release() {
	if e.rx.release() {
		e.ringDoorbell()
	}
}

func (e *endpoint) fail(err error) int {
	e.entry.Remove()
	e.receiver.Fail(err)
	return 1
}

// Trim frees the pages of the ring that this side writes. Only the writer can
// know that no record is on its way into them.
func (e *endpoint) Trim() {
	if e.rx.tail != e.rx.released {
		e.release()
	}
	if e.tx.head != e.trimHead {
		e.trimHead = e.tx.head
		e.trimmed = false
	} else if !e.trimmed && e.tx.control.consumed.Load() == e.tx.head {
		e.trimmed = true
		_ = unix.Madvise(e.tx.span(), unix.MADV_REMOVE) // on failure the pages merely stay
	}
}

func (e *endpoint) Close() error {
	if e.pages == nil {
		return nil
	}
	if e.entry != nil {
		e.entry.Remove()
	}
	pages := e.pages
	e.pages = nil
	_ = unix.Close(e.doorbell)
	return unix.Munmap(pages)
}
