package sys

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
)

// A file with these seals keeps its size, so no holder can make another's access fault.
const fixedSize = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL

// NewSharedFile returns a zeroed memfd whose size is sealed. It has no path, and
// is freed with its last descriptor and mapping.
func NewSharedFile(name string, size int) (fd int, err error) {
	fd, err = unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return -1, fmt.Errorf("memfd_create: %w", AnnotateFDLimit(err))
	}
	if err = unix.Ftruncate(fd, int64(size)); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, fixedSize)
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, fmt.Errorf("sizing %d bytes of shared memory: %w", size, err)
	}
	return fd, nil
}

// MapSharedFile maps a file from [NewSharedFile], which may be a peer's: it
// refuses one of another size, or one that could shrink. Release it with unix.Munmap.
func MapSharedFile(fd, size int) ([]byte, error) {
	var stat unix.Stat_t
	var filesystem unix.Statfs_t
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if err != nil || seals&fixedSize != fixedSize ||
		unix.Fstat(fd, &stat) != nil || stat.Size != int64(size) ||
		unix.Fstatfs(fd, &filesystem) != nil || filesystem.Type != unix.TMPFS_MAGIC { // huge pages can run out and fault
		return nil, fmt.Errorf("%w: shared memory is not a sealed file of %d bytes", status.ErrProtocol, size)
	}
	pages, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("mapping %d bytes of shared memory: %w", size, err)
	}
	return pages, nil
}
