package rc

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

// An arena is the transport's own registered memory.
type arena struct {
	bytes []byte
	mr    *verbs.MR
}

func (d *domain) newArena(size int, remote verbs.Access) (a arena, err error) {
	page := os.Getpagesize()
	if a.bytes, err = unix.Mmap(-1, 0, (size+page-1)/page*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS); err != nil {
		return arena{}, fmt.Errorf("%w: mapping %d bytes: %w", status.ErrLimit, size, err)
	}
	if a.mr, err = d.pinOwn(a.bytes, remote); err != nil {
		return arena{}, errors.Join(err, unix.Munmap(a.bytes))
	}
	return a, nil
}

func (d *domain) pinOwn(b []byte, remote verbs.Access) (*verbs.MR, error) {
	span := memory.HostSpan(b)
	return d.pin(span, span.Address(), remote|verbs.LocalWrite)
}

func (a arena) close() error {
	if a.mr == nil {
		return nil
	}
	return errors.Join(a.mr.Close(), unix.Munmap(a.bytes))
}
