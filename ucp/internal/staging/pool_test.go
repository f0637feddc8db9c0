package staging

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucs/memory"
)

type fakePinner struct {
	bytes, calls int
	err          error
	resume       chan struct{} // if set, Pin waits for it
}

func (p *fakePinner) Pin(pages []byte, _ int) (func() error, error) {
	if p.resume != nil {
		<-p.resume
	}
	if p.calls++; p.err != nil {
		return nil, p.err
	}
	p.bytes += len(pages)
	return func() error { p.bytes -= len(pages); return nil }, nil
}

// getAfterPin is Get on a pool whose pins have finished, the one that this call needs too.
func getAfterPin(pool *pinnedPool, size int) []byte {
	buffer := pool.Get(size, 0)
	waitForPin(pool)
	if buffer == nil {
		buffer = pool.Get(size, 0)
		waitForPin(pool)
	}
	return buffer
}

func waitForPin(pool *pinnedPool) {
	for pool.pollPending(); pool.pending != nil; pool.pollPending() {
		runtime.Gosched()
	}
}

func TestGetNeverWaitsForAPinAndCloseDoes(t *testing.T) {
	driver := fakePinner{resume: make(chan struct{})}
	pool := newPinnedPool(&driver)
	for _, size := range []int{1, largeBuffer, 1} {
		if pool.Get(size, 0) != nil {
			t.Errorf("got a buffer of %d bytes before any was pinned", size)
		}
	}
	close(driver.resume)
	if err := pool.Close(); err != nil || driver.calls != 1 || driver.bytes != 0 {
		t.Errorf("after %d pins, Close left %d bytes pinned: %v", driver.calls, driver.bytes, err)
	}
}

func TestBuffersAreApartAndBounded(t *testing.T) {
	var driver fakePinner
	var bytesInUse [][]byte
	pool, random := newPinnedPool(&driver), rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		size := []int{1, smallBuffer, smallBuffer + 1, largeBuffer, largeBuffer + 1}[random.IntN(5)]
		if len(bytesInUse) > 0 && random.IntN(3) == 0 {
			i := random.IntN(len(bytesInUse))
			pool.Put(bytesInUse[i])
			bytesInUse = slices.Delete(bytesInUse, i, i+1)
		} else if buffer := getAfterPin(pool, size); buffer != nil {
			if len(buffer) != min(size, largeBuffer) || slices.ContainsFunc(bytesInUse, func(other []byte) bool { return memory.SameAddress(other, buffer) }) {
				t.Fatalf("asked for %d bytes, and got %d, or some that are in use", size, len(buffer))
			}
			bytesInUse = append(bytesInUse, buffer)
		}
	}
	if driver.bytes != maxPinnedBytes {
		t.Errorf("%d bytes are pinned", driver.bytes)
	}
	if err := pool.Close(); err != nil || driver.bytes != 0 {
		t.Errorf("Close left %d bytes pinned: %v", driver.bytes, err)
	}
}

func TestSmallBuffersLeaveRoomForLargeOnes(t *testing.T) {
	pool := newPinnedPool(new(fakePinner))
	var bytesInUse [][]byte
	for buffer := getAfterPin(pool, 1); buffer != nil; buffer = getAfterPin(pool, 1) {
		bytesInUse = append(bytesInUse, buffer)
	}
	scarce := !pool.IsUnderHalfFull()
	for _, buffer := range bytesInUse {
		pool.Put(buffer)
	}
	large := 0
	for getAfterPin(pool, largeBuffer) != nil {
		large++
	}
	if expected := (maxPinnedBytes - maxSmallSlabs*slabSize) / largeBuffer; large != expected || !scarce {
		t.Errorf("got %d large buffers, expected %d; an empty pool is scarce: %v", large, expected, scarce)
	}
	if err := pool.Close(); err != nil {
		t.Error(err)
	}
}

func TestAFailureIsNotRetriedAtOnce(t *testing.T) {
	driver := fakePinner{err: errors.New("no locked memory")}
	pool := newPinnedPool(&driver)
	got := []bool{getAfterPin(pool, 1) != nil, getAfterPin(pool, largeBuffer) != nil, errors.Is(pool.Err(), driver.err), driver.calls == 1}
	driver.err, pool.failedAt = nil, pool.failedAt-retryAfter
	got = append(got, getAfterPin(pool, 1) != nil, pool.Err() == nil, pool.Close() == nil)
	if diff := cmp.Diff([]bool{false, false, true, true, true, true, true}, got); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}
