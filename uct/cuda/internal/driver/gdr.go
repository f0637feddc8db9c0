package driver

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
)

var (
	libgdrapi = &library{file: "libgdrapi.so.2"}
	loadGDR   = sync.OnceValue(libgdrapi.load)

	gdrOpen            = libgdrapi.declare("gdr_open")
	gdrClose           = libgdrapi.declare("gdr_close")
	gdrPinBuffer       = libgdrapi.declare("gdr_pin_buffer")
	gdrUnpinBuffer     = libgdrapi.declare("gdr_unpin_buffer")
	gdrMap             = libgdrapi.declare("gdr_map")
	gdrUnmap           = libgdrapi.declare("gdr_unmap")
	gdrCopyToMapping   = libgdrapi.declare("gdr_copy_to_mapping")
	gdrCopyFromMapping = libgdrapi.declare("gdr_copy_from_mapping")

	// gdrMutex guards all but the copies. The library has no locks, and counts mappings globally.
	gdrMutex sync.Mutex
)

// GDRPage is the unit in which device memory is pinned.
const GDRPage = 64 << 10

// GDR is a connection to gdrcopy, which maps device memory for the CPU.
// It is safe for concurrent use, and needs no context.
type GDR struct{ handle uintptr }

// OpenGDR loads libgdrapi and connects to its kernel side.
func OpenGDR() (*GDR, error) {
	if err := loadGDR(); err != nil {
		return nil, err
	}
	gdrMutex.Lock()
	defer gdrMutex.Unlock()
	handle := gdrOpen.invoke()
	if handle == 0 {
		return nil, fmt.Errorf("%w: gdr_open: neither /dev/gdrdrv nor mappable dma-bufs are available", status.ErrUnsupported)
	}
	return &GDR{handle}, nil
}

// Close disconnects. Close the windows first.
func (g *GDR) Close() error {
	gdrMutex.Lock()
	defer gdrMutex.Unlock()
	return gdrClose.errno(gdrClose.invoke(g.handle))
}

// Window is device memory that is pinned and mapped for the CPU. It takes BAR1 space.
// Once the allocation is freed it must not be used: it faults, or reaches the old pages.
// Its copies are ordered against no stream.
type Window struct {
	Base Pointer
	Size uint64

	gdr          *GDR
	pin, mapping uintptr
}

// Map opens a window on the whole [GDRPage]s that hold a range of one device allocation.
func (g *GDR) Map(p Pointer, size uint64) (*Window, error) {
	w := &Window{gdr: g, Base: p &^ (GDRPage - 1)}
	w.Size = (uint64(p-w.Base) + size + GDRPage - 1) &^ (GDRPage - 1)
	gdrMutex.Lock()
	defer gdrMutex.Unlock()
	result := gdrPinBuffer.invokeOut(g.handle, uintptr(w.Base), uintptr(w.Size), 0, 0, uintptr(unsafe.Pointer(&w.pin)))
	if err := gdrPinBuffer.errno(result); err != nil {
		return nil, err
	}
	// Base is aligned, so the mapping starts exactly there.
	result = gdrMap.invokeOut(g.handle, w.pin, uintptr(unsafe.Pointer(&w.mapping)), uintptr(w.Size))
	if err := gdrMap.errno(result); err != nil {
		return nil, errors.Join(err, w.unpin())
	}
	return w, nil
}

// Close unmaps and unpins the window.
func (w *Window) Close() error {
	gdrMutex.Lock()
	defer gdrMutex.Unlock()
	return errors.Join(gdrUnmap.errno(gdrUnmap.invoke(w.gdr.handle, w.pin, w.mapping, uintptr(w.Size))), w.unpin())
}

func (w *Window) unpin() error {
	return gdrUnpinBuffer.errno(gdrUnpinBuffer.invoke(w.gdr.handle, w.pin))
}

// Write copies src to the device address dst, and fences the stores.
// A fault on src, which the library reads, is fatal.
func (w *Window) Write(dst Pointer, src []byte) error {
	return w.copy(dst, src, true)
}

// Read copies from the device address src. It is far slower than Write.
// A fault on dst, which the library writes, is fatal.
func (w *Window) Read(dst []byte, src Pointer) error {
	return w.copy(src, dst, false)
}

func (w *Window) copy(device Pointer, host []byte, write bool) error {
	offset := uint64(device - w.Base)
	if offset > w.Size || uint64(len(host)) > w.Size-offset {
		return fmt.Errorf("%w: %d bytes at %#x are outside the window of %d bytes at %#x",
			status.ErrInvalid, len(host), device, w.Size, w.Base)
	}
	keepOffStack(host)
	f, dst, src := gdrCopyToMapping, w.mapping+uintptr(offset), uintptr(HostPointer(host))
	if !write {
		f, dst, src = gdrCopyFromMapping, src, dst
	}
	result := f.invoke(w.pin, dst, src, uintptr(len(host)))
	runtime.KeepAlive(host)
	return f.errno(result)
}

// escape is never written. The compiler cannot know that.
var escape struct {
	enabled bool
	bytes   []byte
}

// keepOffStack makes callers keep b on the heap, since a stack may move under a bare address.
func keepOffStack(b []byte) {
	if escape.enabled {
		escape.bytes = b
	}
}

// errno converts the result of a libgdrapi function.
func (f *function) errno(result uintptr) error {
	errno := unix.Errno(int32(result))
	switch errno {
	case 0:
		return nil
	case unix.ENOMEM, unix.EMFILE:
		return fmt.Errorf("%w: %s: %w", status.ErrLimit, f.name, errno)
	default:
		return fmt.Errorf("%w: %s: %w", status.ErrUnsupported, f.name, errno)
	}
}
