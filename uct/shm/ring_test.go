package shm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// A ringEnd is an endpoint with its own loop, and its receiver.
type ringEnd struct {
	*endpoint
	receive func(id uint8, header uint64, payload []byte)
	failure error
}

func (e *ringEnd) Receive(id uint8, header uint64, payload []byte) bool {
	e.receive(id, header, payload)
	return true
}

func (*ringEnd) Place(uint8, uint64, int) []byte { return nil }
func (e *ringEnd) Fail(err error)                { e.failure = err }

// heapRing returns the two ends of a ring on Go's heap, which the race detector can see.
// It is as if start bytes had gone through.
func heapRing(t testing.TB, start uint64) (sender, receiver *ringEnd) {
	pages := make([]byte, fileSize)
	doorbells, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	var ends [2]*ringEnd
	for i := range ends {
		loop, err := poll.NewLoop()
		if err != nil {
			t.Fatal(err)
		}
		ends[i] = &ringEnd{endpoint: newEndpoint(loop, pages, doorbells[i], i == 0)}
		if err := ends[i].Start(ends[i]); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { ends[i].entry.Remove(); loop.Close(); closeAll(doorbells[i]) })
	}
	sender, receiver = ends[0], ends[1]
	for _, e := range ends {
		e.tx.head, e.rx.tail, e.rx.released = start, start, start
		e.tx.control.consumed.Store(start)
	}
	return sender, receiver
}

var ringFiller = func() []byte {
	b := make([]byte, 2*maxPayload)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

// nthPayload comes in runs of like sizes, so that the fast path for one slot gets whole laps.
func nthPayload(n uint64) []byte {
	limit := []uint64{slotPayload + 1, 2 * alignedFrom, slotPayload + 1, slotPayload + 1, maxPayload + 1}[n/10_000%5]
	if limit > maxPayload && n%16 != 0 {
		limit = 100
	}
	return ringFiller[n%maxPayload:][:n*0x9e3779b97f4a7c15>>32%limit]
}

func TestRingBetweenGoroutines(t *testing.T) {
	const count = 80_000
	for _, start := range []uint64{0, 1<<32 - 2*ringSize} { // sequence numbers repeat from 4 GiB on
		sender, receiver := heapRing(t, start)
		next := uint64(0)
		receiver.receive = func(id uint8, header uint64, payload []byte) {
			if (id != uint8(next) || header != ^next || !bytes.Equal(payload, nthPayload(next))) && !t.Failed() {
				t.Errorf("record %d came as id %d, header %d, %d bytes", next, id, ^header, len(payload))
			}
			next++
		}
		go func() {
			for n := uint64(0); n < count; {
				if sender.Send(uint8(n), ^n, nthPayload(n)) == nil {
					n++
				} else {
					runtime.Gosched()
				}
			}
			receiver.loop.Wake()
		}()
		for next < count && receiver.failure == nil {
			if receiver.Poll() == 0 {
				runtime.Gosched()
			}
		}
		if receiver.failure != nil {
			t.Fatal(receiver.failure)
		}
		<-receiver.loop.Ready()
	}
}

func TestOldPayloadIsNeverReadAsARecord(t *testing.T) {
	for _, flags := range []uint64{validBit, validBit | phaseBit} {
		checkOldPayload(t, flags)
	}
}

func checkOldPayload(t *testing.T, flags uint64) {
	sender, receiver := heapRing(t, 0)
	received := 0
	receiver.receive = func(uint8, uint64, []byte) { received++ }
	// Every slot of this payload looks like the record that is due there one lap later.
	buffer, err := sender.Reserve(maxPayload)
	if err != nil {
		t.Fatal(err)
	}
	for at := 0; at < len(buffer); at += slotSize {
		binary.NativeEndian.PutUint64(buffer[at:], (uint64(ringSize+lineSize+at)|flags)<<32)
	}
	sender.Commit(0, 0)
	for sent := 1; sender.tx.head < 3*ringSize; sent++ {
		// The phase change comes just as the old payload does.
		sender.fastbox.enabled = sender.tx.head == ringSize+lineSize && sender.tx.flags>>32 != flags
		if err := sender.Send(1, 0, ringFiller[:8]); err != nil {
			t.Fatal(err)
		}
		for work := 1; work > 0; {
			work = receiver.Poll()
		}
		if received != sent+1 {
			t.Fatalf("%d records were sent and %d received", sent+1, received)
		}
	}
}

func TestFullRingWakesItsWriter(t *testing.T) {
	for _, size := range []int{0, 8, alignedFrom, maxPayload} {
		sender, receiver := heapRing(t, 0)
		sent, received := 0, 0
		receiver.receive = func(uint8, uint64, []byte) { received++ }
		for sender.Send(1, 0, ringFiller[:size]) == nil {
			sent++
		}
		if !sender.Arm() || sender.Poll() != 0 {
			t.Fatalf("size %d: the writer of a full ring has work", size)
		}
		for work := 1; work > 0; {
			work = receiver.Poll()
		}
		if n, err := unix.Read(sender.doorbell, make([]byte, 8)); n != 1 || received != sent {
			t.Errorf("size %d: %d of %d received, and the doorbell rang %d times (%v)", size, received, sent, n, err)
		}
		if sender.Poll() == 0 || sender.Send(1, 0, ringFiller[:size]) != nil {
			t.Errorf("size %d: the writer found no space", size)
		}
	}
}

func TestReaderThatArmsAsARecordComesIsWoken(t *testing.T) {
	const rounds = 20_000
	sender, receiver := heapRing(t, 0)
	receiver.receive = func(uint8, uint64, []byte) {}
	var begun, sent atomic.Int64
	await := func(counter *atomic.Int64, round int64) {
		for spins := 1; counter.Load() < round; spins++ {
			if spins%2000 == 0 {
				runtime.Gosched()
			}
		}
	}
	go func() {
		for round := int64(1); round <= rounds; round++ {
			await(&begun, round)
			sender.fastbox.enabled = round%3 == 0
			if sender.Send(1, 0, ringFiller[:8]) != nil {
				t.Error("the ring is full")
			}
			sent.Store(round)
		}
	}()
	lost, wakeups := 0, make([]byte, 8)
	for round := int64(1); round <= rounds; round++ {
		begun.Store(round)
		for range round % 512 { // sweeps Arm across the moment of the send
			begun.Load()
		}
		asleep := receiver.Arm()
		await(&sent, round)
		if n, _ := unix.Read(receiver.doorbell, wakeups); asleep && n < 1 {
			lost++
		}
		receiver.Poll()
		receiver.rx.control.reader.Store(readerMaySleep)
	}
	if lost > 0 {
		t.Errorf("%d of %d wake-ups were lost", lost, rounds)
	}
}

func TestOversizedRecordFailsTheReader(t *testing.T) {
	sender, receiver := heapRing(t, 0)
	sender.tx.publish(1, 0, maxPayload+1, slotSize)
	receiver.Poll()
	if !errors.Is(receiver.failure, status.ErrProtocol) {
		t.Errorf("got %v", receiver.failure)
	}
}

// FuzzRingContents lets the peer write what it likes. Each four bytes of the script are the
// id and length of a record with a valid sequence number, or else nothing would be read at all.
// Those with an even id go by the fastbox.
func FuzzRingContents(f *testing.F) {
	f.Add(uint32(0), uint64(0), []byte{8, 0, 0, 1, 0, 1, 0, 2})
	f.Add(uint32(ringSize-slotSize), uint64(math.MaxUint64), bytes.Repeat([]byte{0, 0x80, 0, 1}, 20))
	f.Add(uint32(math.MaxUint32), uint64(1<<63), []byte{0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, start uint32, controlWord uint64, script []byte) {
		peer, e := heapRing(t, uint64(start)&^(slotSize-1))
		span := e.rx.span()
		e.receive = func(_ uint8, _ uint64, payload []byte) {
			if len(payload) > maxPayload || cap(payload) != len(payload) {
				t.Fatalf("a payload of %d bytes with capacity %d", len(payload), cap(payload))
			}
			at := memory.HostSpan(payload).Address() - memory.HostSpan(span).Address()
			if len(payload) > slotPayload && at > uint64(len(span)-len(payload)) {
				t.Fatalf("%d bytes at offset %d of the ring", len(payload), at)
			}
		}
		for ; len(script) >= 4 && e.failure == nil; script = script[4:] {
			word := uint64(binary.LittleEndian.Uint32(script))
			target, flags, limit := peer.tx.slot(e.rx.tail), e.rx.flags, uint64(maxPayload)
			if word>>idShift%2 == 0 {
				target, flags, limit = peer.fastbox.out, flags^phaseBit, slotPayload
				peer.tx.slot(e.rx.tail).word = 0
			}
			target.word = (e.rx.tail|uint64(flags))<<32 | word
			for _, c := range []*control{e.rx.control, e.tx.control} {
				c.consumed.Store(controlWord + word)
				c.reader.Store(controlWord % 4)
				c.writerBlocked.Store(controlWord)
			}
			e.Poll()
			if err := e.Send(1, 0, ringFiller[:word%maxPayload]); err != nil && !errors.Is(err, uct.ErrFull) {
				t.Fatal(err)
			}
			e.Arm()
			if recordTooLongError := word&lengthMask > limit; recordTooLongError && !errors.Is(e.failure, status.ErrProtocol) {
				t.Fatalf("record %#x gave %v", word, e.failure)
			}
		}
	})
}
