package rc

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct/ib/internal/verbs"
)

// ErrUnreachable has the caller copy instead; ErrBadAddress fails its operation.
func TestReadIntoMemoryThatIsPinnedOnlyForReading(t *testing.T) {
	for protection, expected := range map[int]error{unix.PROT_READ: status.ErrBadAddress, unix.PROT_READ | unix.PROT_WRITE: status.ErrUnreachable} {
		page, err := unix.Mmap(-1, 0, os.Getpagesize(), protection, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = unix.Munmap(page) }()
		r := &region{domain: new(domain), span: memory.HostSpan(page)}
		r.local.Store(&registration{MR: new(verbs.MR), readOnly: true})
		if _, err := r.domain.buffer(r.span, r, true); !errors.Is(err, expected) {
			t.Errorf("with protection %d: got %v, expected %v", protection, err, expected)
		}
	}
}
