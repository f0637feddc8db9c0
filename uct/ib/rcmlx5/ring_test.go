package rcmlx5

import (
	"bytes"
	"encoding/binary"
	"errors"
	"testing"
	"unsafe"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct/ib/internal/rc"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

// These tests need no device and no library, so they also run the arm64 assembly under emulation.

const (
	testQP   = 0x123456
	testSlot = 64
)

// memoryQueues are queues, with one sender, whose rings and registers are on the heap.
type memoryQueues struct {
	*queues
	sender            *sender
	entries           *[4][64]byte
	register          *[512]byte
	page              *[64]byte
	sendRecs, cqRecs  *[2]uint32
	receiveRecord     *uint32
	receiveListMemory *[4][32]byte
}

func newMemoryQueues() *memoryQueues {
	m := &memoryQueues{
		entries: new([4][64]byte), register: new([512]byte), page: new([64]byte),
		sendRecs: new([2]uint32), cqRecs: new([2]uint32), receiveRecord: new(uint32), receiveListMemory: new([4][32]byte),
	}
	for i := range 4 {
		m.entries[i][63] = kindUnwritten << 4
		m.receiveListMemory[i][3] = byte(i+1) % 4
	}
	m.queues = &queues{
		setup:        &rc.Setup{Buffers: make([]byte, 3*testSlot), SlotSize: testSlot},
		threadDomain: new(verbs.ThreadDomain),
		completions:  newCompletionRing(&directCQ{ring: unsafe.Pointer(m.entries), records: m.cqRecs, count: 4, size: 64, page: unsafe.Pointer(m.page), number: 0xabc}),
		receives:     newReceiveList(&directSRQ{ring: unsafe.Pointer(m.receiveListMemory), record: m.receiveRecord, stride: 32, tail: 3}),
	}
	ring := new([4]block)
	m.sender = newSender(m.queues, &verbs.QP{Number: testQP}, rc.MaxInline,
		&directQP{records: m.sendRecs, ring: &ring[0], blocks: 4, register: unsafe.Pointer(m.register), registerSize: 256})
	m.senders.add(m.sender)
	return m
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, got, expected T) {
	t.Helper()
	if diff := cmp.Diff(expected, got); diff != "" {
		t.Fatalf("%s (-expected +got):\n%s", what, diff)
	}
}

func TestBlueFlameWrapsAndAlternates(t *testing.T) {
	m := newMemoryQueues()
	m.sender.posted = 0xffff
	payload := bytes.Repeat([]byte("0123456789"), 10)
	must(t, m.sender.SendInline(rc.Work{Signal: true}, 0x01020304, 0x1122334455667788, payload))
	must(t, m.sender.Send(rc.Work{}, 5, rc.Buffer{}))

	var expected [512]byte
	copy(expected[:], "\x00\xff\xff\x0b\x12\x34\x56\x08\x00\x00\x00\x08\x01\x02\x03\x04"+
		"\x80\x00\x00\x6c\x88\x77\x66\x55\x44\x33\x22\x11"+string(payload))
	copy(expected[256:], "\x00\x00\x01\x0b\x12\x34\x56\x01") // a lone control segment goes by doorbell
	equal(t, "the register", *m.register, expected)
	equal(t, "the records", *m.sendRecs, [2]uint32{0, swap32(2)})
}

func TestConsumedCounterWraps(t *testing.T) {
	for _, start := range []uint32{1<<24 - 1, 1<<32 - 1} {
		m := newMemoryQueues()
		m.completions.consumed = start
		m.sender.ids[0], m.sender.ids[1] = 7, 8
		copy(m.entries[3][56:], "\x0b\x12\x34\x56\x00\x00\x00\x01")
		copy(m.entries[0][56:], "\x0b\x12\x34\x56\x00\x01\x00\x00")
		copy(m.entries[1][56:], "\x0b\x12\x34\x56\x00\x02\x00\x01") // left from the pass before

		got := make([]rc.Completion, 4)
		n, err := m.Poll(got)
		must(t, err)
		equal(t, "completions", got[:n], []rc.Completion{{QP: testQP, ID: 7}, {QP: testQP, ID: 8}})
		for range 5 {
			m.Notified()
		}
		must(t, m.Arm())
		equal(t, "the records", *m.cqRecs, [2]uint32{swap32(1), swap32(1<<28 | 1)})
		equal(t, "the request", binary.BigEndian.Uint64(m.page[armRegister:]), 0x1000_0001_0000_0abc)
	}
}

func TestCompletionOfClosedSenderIsDropped(t *testing.T) {
	m := newMemoryQueues()
	equal(t, "the sender is found", m.senders.find(testQP) == m.sender, true)
	m.senders.remove(m.sender)
	copy(m.entries[0][56:], "\x0b\x12\x34\x56\x00\x00\x00\xd0")
	n, err := m.Poll(make([]rc.Completion, 4))
	must(t, err)
	equal(t, "completions", n, 0)
	equal(t, "consumed", swap32(m.cqRecs[consumedRecord]), 1)
}

func FuzzPoll(f *testing.F) {
	for _, tail := range []string{
		"\x0b\x12\x34\x56\x00\x00\x00\x00", "\x10\x12\x34\x56\xff\xff\x00\x04", "\x00\x12\x34\x56\x00\x01\x00\x34",
		"\x00\x12\x34\x56\x00\x04\x00\x30", "\x00\x12\x34\x56\x00\x00\x00\xec", "\x00\x12\x34\x56\x00\x00\x00\x50",
	} {
		f.Add(append(bytes.Repeat([]byte{0xff}, 56), tail...))
	}
	f.Fuzz(func(t *testing.T, entry []byte) {
		m := newMemoryQueues()
		must(t, m.Receive([]uint16{2, 0, 1}))
		m.completions.consumed = 1 // a scattered payload may precede its entry
		copy(m.entries[1][:], entry)
		got := make([]rc.Completion, 4)
		n, err := m.Poll(got)
		if n > 1 || n == 1 && got[0].IsReceive && got[0].ID > 2 || err != nil && !errors.Is(err, status.ErrProtocol) {
			t.Errorf("Poll gave %+v, %v", got[:n], err)
		}
	})
}
