package staging

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucp/internal/region"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
)

// The two sizes of buffer, and the most that a pool pins.
const (
	smallBuffer    = 16 << 10
	largeBuffer    = 256 << 10
	maxPinnedBytes = 32 << 20
)

const (
	slabSize = 2 << 20
	// Small buffers get at most this many slabs, which then cannot serve large ones.
	maxSmallSlabs = 4
	// With fewer free buffers of a size than this, the next slab is pinned, so that it is ready before they run out.
	lowWatermark = slabSize / largeBuffer
	retryAfter   = time.Second
)

// A pinnedPool is the bounded pool of bounce buffers. It has one owner. A driver may wait for the application's
// kernels before it pins or unpins, so the pool grows in the background, and shrinks only when it is closed.
type pinnedPool struct {
	pinner       region.Pinner
	slabs        []*slab
	pending      *slab // is being pinned
	smallSlabs   int
	small, large [][]byte
	bytesInUse   int

	err      error
	failedAt time.Duration
}

type slab struct {
	pages      []byte
	bufferSize int
	pin        *region.Pin
}

// newPinnedPool returns a pool that has pinned nothing yet.
func newPinnedPool(pinner region.Pinner) *pinnedPool { return &pinnedPool{pinner: pinner} }

// Get returns size bytes, or largeBuffer if that is less, for use with a device; nil if it has none now.
func (p *pinnedPool) Get(size, device int) (buffer []byte) {
	p.pollPending()
	list := &p.small
	if size > smallBuffer || len(p.small) == 0 {
		list = &p.large
	}
	if last := len(*list) - 1; last >= 0 {
		buffer = (*list)[last]
		*list = (*list)[:last]
		p.bytesInUse += cap(buffer)
	}
	switch {
	case size <= smallBuffer && len(p.small) >= lowWatermark:
	case size <= smallBuffer && p.smallSlabs < maxSmallSlabs:
		p.startGrowing(smallBuffer, device)
	case len(p.large) < lowWatermark:
		p.startGrowing(largeBuffer, device)
	}
	return buffer[:min(size, cap(buffer))]
}

// Put takes back a buffer from Get.
func (p *pinnedPool) Put(buffer []byte) {
	p.bytesInUse -= cap(buffer)
	if cap(buffer) == smallBuffer {
		p.small = append(p.small, buffer)
	} else {
		p.large = append(p.large, buffer)
	}
}

// IsUnderHalfFull reports whether buffers can be spared for what is not needed yet.
func (p *pinnedPool) IsUnderHalfFull() bool { return p.bytesInUse < maxPinnedBytes/2 }

// Err returns why the pool could not grow when it last tried, or nil.
func (p *pinnedPool) Err() error {
	p.pollPending()
	return p.err
}

func (p *pinnedPool) fail(err error) {
	p.err = err
	p.failedAt = sys.Now()
}

func (p *pinnedPool) startGrowing(bufferSize, device int) {
	if p.pending != nil || len(p.slabs) == maxPinnedBytes/slabSize || p.err != nil && sys.Now()-p.failedAt < retryAfter {
		return
	}
	pages, err := mapSlab()
	if err != nil {
		p.fail(err)
		return
	}
	p.pending = &slab{pages, bufferSize, region.StartPin(p.pinner, pages, device)}
}

func mapSlab() ([]byte, error) {
	pages, err := unix.Mmap(-1, 0, slabSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("%w: mapping %d bytes: %w", status.ErrLimit, slabSize, err)
	}
	// After a fork, a write would move us to a copy of a page while the device keeps the original.
	if err := unix.Madvise(pages, unix.MADV_DONTFORK); err != nil {
		return nil, errors.Join(err, unix.Munmap(pages))
	}
	return pages, nil
}

// pollPending adds the pending slab's buffers to their list, if it has been pinned.
func (p *pinnedPool) pollPending() {
	s := p.pending
	if s == nil {
		return
	}
	finished, err := s.pin.Poll()
	if !finished {
		return
	}
	p.pending = nil
	if err != nil {
		p.fail(errors.Join(err, unix.Munmap(s.pages)))
		return
	}
	p.err = nil
	p.slabs = append(p.slabs, s)
	list := &p.large
	if s.bufferSize == smallBuffer {
		list = &p.small
		p.smallSlabs++
	}
	*list = slices.AppendSeq(*list, slices.Chunk(s.pages, s.bufferSize))
}

// Close waits for the driver, and frees the memory, none of which may be in use. What cannot be unpinned stays mapped.
func (p *pinnedPool) Close() (err error) {
	if p.pending != nil {
		p.slabs = append(p.slabs, p.pending)
	}
	for _, s := range p.slabs {
		if unpinErr := s.pin.Release(); unpinErr != nil {
			err = errors.Join(err, unpinErr)
		} else {
			err = errors.Join(err, unix.Munmap(s.pages))
		}
	}
	*p = pinnedPool{pinner: p.pinner}
	return err
}
