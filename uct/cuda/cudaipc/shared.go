package cudaipc

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/sys"
)

// createShared returns a zeroed T, which has no pointers, in a new memory file.
func createShared[T any](name string) (shared *T, fd int, err error) {
	if fd, err = sys.NewSharedFile(name, int(unsafe.Sizeof(*shared))); err != nil {
		return nil, -1, err
	}
	if shared, err = mapShared[T](fd); err != nil {
		_ = unix.Close(fd)
		return nil, -1, err
	}
	return shared, fd, nil
}

func mapShared[T any](fd int) (shared *T, err error) {
	pages, err := sys.MapSharedFile(fd, int(unsafe.Sizeof(*shared)))
	if err != nil {
		return nil, err
	}
	return (*T)(unsafe.Pointer(&pages[0])), nil
}

func unmapShared[T any](shared *T) error {
	return unix.Munmap(unsafe.Slice((*byte)(unsafe.Pointer(shared)), unsafe.Sizeof(*shared)))
}
