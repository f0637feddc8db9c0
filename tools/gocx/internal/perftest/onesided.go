package perftest

import (
	"fmt"
	"sync/atomic"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
)

// An rmaLayer is one layer's interface to the peer's memory. Operations start in a
// slot of the window, or in the spare slot after those.
type rmaLayer interface {
	connection
	// exportRegion returns a region of zeros, and its key.
	exportRegion(size int) (region, key []byte, err error)
	// importKey imports the peer's key, and reports whether its memory is accessible without its progress.
	importKey(key []byte) (direct bool, err error)

	put(slot, offset int, from *buffer) error
	get(slot, offset int, into *buffer) error
	apply(slot int, op uct.Atomic, fetch bool) error
	waitSend(slot, seq int) error
	getFetched(slot int) uint64
	fence() error
	flush() error

	progress() int
	// quiesce returns when the peer no longer needs this side's progress.
	quiesce() error
}

const (
	wordSize = 8
	// When the peer writes directly, a wait polls the word this many times before it progresses the worker or yields.
	directPollCount = 2000
)

// oneSided drives puts, gets and atomics, on either layer.
//
// Every atomic changes the word from its sequence number to the next, so the word
// counts them. In a ping-pong each side polls the last word of its region: that
// counter, or the count of puts in the last byte.
type oneSided struct {
	*trial
	*payloads
	rmaLayer
	region []byte // nil on a side that is no target

	next   uct.Atomic
	marker *buffer // follows a verified put
	copied *buffer // receives the read-back of a verified put

	word       *atomic.Uint64
	wordMirror *mirror
	pollCount  int
	spinner    poll.Spinner
}

func openOneSided(t *trial, p *payloads, a rmaLayer) (*driver, error) {
	s := &oneSided{trial: t, payloads: p, rmaLayer: a, pollCount: 1}
	if err := s.shareRegions(); err != nil {
		return nil, err
	}
	d := &driver{connection: a, waitSend: a.waitSend, finish: s.finish}
	var check step
	switch op := t.test.op; {
	case op == opPut && t.test.mode == pingPong:
		d.send = s.putMarked
		s.marker = plainBuffer(make([]byte, 1))
	case op == opPut:
		d.send = s.putNext
		check = s.readBack
	case op == opGet:
		d.send = s.getNext
		check = s.checkGet
	default:
		ops := map[operation]uct.AtomicOp{opAdd: uct.Add, opFetchAdd: uct.Add, opSwap: uct.Swap, opCompareSwap: uct.CompareSwap}
		d.send = s.applyNext
		s.next = (uct.Atomic{Op: ops[op], Width: t.Size, Operand: 1})
		if op != opAdd {
			check = s.checkFetched
		}
	}
	if t.test.mode == pingPong {
		d.accept = s.waitForPeer
	}
	if t.Verify && t.receives() {
		d.verifyTarget = s.verifyTarget
	}
	if t.Verify && check != nil {
		d.waitSend = func(slot, seq int) error {
			if err := a.waitSend(slot, seq); err != nil {
				return err
			}
			return check(slot, seq)
		}
	}
	return d, nil
}

func (s *oneSided) shareRegions() (err error) {
	local := controlMessage{Kind: controlKey}
	if s.receives() {
		if s.region, local.Key, err = s.exportRegion(s.regionSize()); err != nil {
			return err
		}
		touchPages(s.region)
		s.word = &memory.AtomicWords(s.region[len(s.region)-wordSize:])[0]
		s.word.Store(0)
		if s.test.op == opGet {
			copy(s.region, s.pattern)
		}
		s.wordMirror = s.target.getSuffix(wordSize)
		s.target.upload()
	}
	remote, err := s.control.exchange(s.ctx, local)
	if err != nil || !s.sends() {
		return err
	}
	direct, err := s.importKey(remote.Key)
	if direct {
		s.pollCount = directPollCount
	}
	return err
}

// regionSize is whole words. Under -V there is room for a put from each slot and a marker, or for the pattern.
func (s *oneSided) regionSize() int {
	size := max(s.Size, 1)
	if s.Verify && s.test.op == opPut {
		size = s.Window*s.Size + wordSize
	} else if s.Verify && s.test.op == opGet {
		size = len(s.pattern)
	}
	return (size + wordSize - 1) / wordSize * wordSize
}

func (s *oneSided) putNext(slot, seq int) error {
	if !s.Verify {
		return s.put(slot, 0, s.out[slot])
	}
	return s.put(slot, slot*s.Size, s.fill(s.out[slot], seq))
}

// readBack checks a put before the next overwrites it. One flush covers a round of the window.
func (s *oneSided) readBack(slot, seq int) error {
	if s.copied == nil {
		s.copied = plainBuffer(make([]byte, s.Size))
	}
	if slot == 0 {
		if err := s.flush(); err != nil {
			return err
		}
	}
	if err := s.get(s.Window, slot*s.Size, s.copied); err != nil {
		return err
	}
	if err := s.waitSend(s.Window, seq); err != nil {
		return err
	}
	return s.checkMessage(s.copied, s.Size, seq)
}

// putMarked puts the count in the last byte. The bytes of a put arrive in any
// order, so under -V the count is a separate put after a fence.
func (s *oneSided) putMarked(slot, seq int) error {
	last := s.out[slot]
	if s.Verify {
		if err := s.putNext(slot, seq); err != nil {
			return err
		}
		if err := s.fence(); err != nil {
			return err
		}
		if err := s.waitSend(s.Window, seq); err != nil {
			return err
		}
		slot = s.Window
		last = s.marker
	}
	*last.lastByte() = byte(seq + 1)
	last.lastMirror.upload()
	return s.put(slot, s.regionSize()-last.ucpBuffer.Len(), last)
}

func (s *oneSided) getNext(slot, seq int) error {
	if !s.Verify {
		return s.get(slot, 0, s.out[slot])
	}
	return s.get(slot, seq%patternPeriod, s.out[slot])
}

func (s *oneSided) checkGet(slot, seq int) error { return s.checkMessage(s.out[slot], s.Size, seq) }

func (s *oneSided) applyNext(slot, seq int) error {
	op := s.next
	if op.Op != uct.Add {
		op.Compare = s.expectedCount(seq)
		op.Operand = s.expectedCount(seq + 1)
	}
	if s.Verify && s.Window > 1 { // what one fetches depends on their order
		if err := s.fence(); err != nil {
			return err
		}
	}
	return s.apply(slot, op, s.test.op != opAdd)
}

func (s *oneSided) checkFetched(slot, seq int) error { return s.checkCount(s.getFetched(slot), seq) }

// expectedCount returns the region's count after n operations.
func (s *oneSided) expectedCount(n int) uint64 {
	switch {
	case s.test.op == opPut:
		return uint64(byte(n))
	case s.Size == 4:
		return uint64(uint32(n))
	}
	return uint64(n)
}

func (s *oneSided) checkCount(got uint64, n int) error {
	if got != s.expectedCount(n) {
		return fmt.Errorf("%w: the count after %d operations is %d, expected %d", errDataMismatch, n, got, s.expectedCount(n))
	}
	return nil
}

// loadCount reads the region's count. Every machine that gocx runs on is little-endian.
func (s *oneSided) loadCount() uint64 {
	s.wordMirror.download()
	if s.test.op == opPut {
		return s.word.Load() >> 56
	}
	return s.word.Load()
}

// waitForPeer waits for the peer's operation. A direct write causes no wake-up, so
// it yields where another wait would park.
func (s *oneSided) waitForPeer(_, seq int) error {
	s.spinner.BeginWait()
	for before, idled := s.expectedCount(seq), false; ; idled = true {
		pollCount := 1
		if s.spinner.ShouldSpin() {
			pollCount = s.pollCount
		}
		for range pollCount {
			if got := s.loadCount(); got != before {
				if idled {
					s.spinner.RecordWork(sys.Now())
				}
				return s.checkArrival(got, seq)
			}
		}
		if err := s.ctx.Err(); err != nil {
			return err
		}
		if (s.IdleTarget || s.progress() == 0) && s.spinner.RecordIdle(sys.Now()) != poll.Spin {
			s.spinner.Yield()
		}
	}
}

func (s *oneSided) checkArrival(got uint64, seq int) error {
	if err := s.checkCount(got, seq+1); err != nil || !s.Verify || s.test.op != opPut {
		return err
	}
	s.target.download()
	return s.check(s.region[:s.Size], 0, seq)
}

func (s *oneSided) finish() error {
	if s.sends() {
		if err := s.flush(); err != nil {
			return err
		}
	}
	return s.quiesce()
}

// verifyTarget checks the target's memory after the last operations.
func (s *oneSided) verifyTarget() error {
	if s.test.op.atomic() {
		return s.checkCount(s.loadCount(), s.Warmup+s.Iterations)
	}
	s.target.download()
	for i := max(s.Iterations-s.Window, 0); s.test.op == opPut && i < s.Iterations; i++ {
		if err := s.check(s.region[i%s.Window*s.Size:][:s.Size], 0, s.Warmup+i); err != nil {
			return err
		}
	}
	return nil
}
