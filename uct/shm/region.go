package shm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/ucs/sys"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/internal/direct"
)

// A mapped region is a sealed file of its own: a page with the header, then the
// bytes. A peer's mapping therefore covers nothing else, and is never reused.
type regionHeader struct {
	generation uint64 // atomic and random; zero once the key is revoked
	access     atomic.Uint32
}

const (
	regionFileName = "gocx-region"
	// A key is the owner's descriptor, the length and the generation.
	maxKey = 4 + 8 + 8
)

// A regionMapping is one process's view of a region's file.
type regionMapping struct {
	pages      []byte // nil once closed
	header     *regionHeader
	data       []byte
	generation uint64
}

func mapRegion(fd, size int, generation uint64) (regionMapping, error) {
	pages, err := sys.MapSharedFile(fd, os.Getpagesize()+size)
	if err != nil {
		return regionMapping{}, err
	}
	return regionMapping{pages, (*regionHeader)(unsafe.Pointer(&pages[0])), pages[os.Getpagesize():], generation}, nil
}

func (m *regionMapping) unmap() error {
	pages := m.pages
	*m = regionMapping{}
	if pages == nil {
		return nil
	}
	return unix.Munmap(pages)
}

type ownedRegion struct {
	regionMapping
	fd int // open for as long as peers may import it
}

func allocate(size int, access uct.Access) (uct.Region, error) {
	if err := direct.CheckAllocation(size); err != nil {
		return nil, err
	}
	fd, err := sys.NewSharedFile(regionFileName, os.Getpagesize()+size)
	if err != nil {
		return nil, err
	}
	mapping, err := mapRegion(fd, size, rand.Uint64()|1)
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	mapping.header.access.Store(uint32(access))
	atomic.StoreUint64(&mapping.header.generation, mapping.generation)
	return &ownedRegion{mapping, fd}, nil
}

func (r *ownedRegion) Span() memory.Span { return memory.HostSpan(r.data) }

func (r *ownedRegion) AppendKey(b []byte) []byte {
	b = binary.LittleEndian.AppendUint32(b, uint32(r.fd))
	b = binary.LittleEndian.AppendUint64(b, uint64(len(r.data)))
	return binary.LittleEndian.AppendUint64(b, r.generation)
}

func (r *ownedRegion) Revoke() {
	if r.pages != nil {
		direct.Revoke(&r.header.generation)
	}
}

func (r *ownedRegion) Close() error {
	if r.pages == nil {
		return nil
	}
	r.Revoke()
	// Without the hole, a peer that keeps its key would keep the memory.
	err := unix.Fallocate(r.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, int64(len(r.pages)))
	return errors.Join(err, r.unmap(), unix.Close(r.fd))
}

type importedRegion struct {
	regionMapping
	access uct.Access
	fence  direct.Fence
}

// importRegion maps the region that key names in a process of this user.
func importRegion(peerPID int, key []byte) (uct.Remote, error) {
	if len(key) != maxKey {
		return nil, direct.ErrBadKey
	}
	size, generation := binary.LittleEndian.Uint64(key[4:]), binary.LittleEndian.Uint64(key[12:])
	if size > math.MaxInt/2 || generation == 0 {
		return nil, direct.ErrBadKey
	}
	fd, err := openRegionFile(peerPID, binary.LittleEndian.Uint32(key))
	if err != nil {
		return nil, explainImport(peerPID, err)
	}
	mapping, err := mapRegion(fd, int(size), generation)
	_ = unix.Close(fd)
	if errors.Is(err, status.ErrProtocol) { // the descriptor has passed to a region of another size
		return nil, direct.ErrRevoked
	} else if err != nil {
		return nil, err
	}
	r := &importedRegion{regionMapping: mapping, access: uct.Access(mapping.header.access.Load())}
	if err := r.checkGeneration(); err != nil {
		_ = r.unmap()
		return nil, err
	}
	return r, nil
}

// openRegionFile opens a descriptor of the peer, which by now may be anything:
// opening a pipe or a device could block or have effects. So it first pins the
// file without opening it, and looks at what it is.
func openRegionFile(pid int, descriptor uint32) (int, error) {
	pinned, err := unix.Open(fmt.Sprintf("/proc/%d/fd/%d", pid, descriptor), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer func() { _ = unix.Close(pinned) }()
	path := "/proc/self/fd/" + strconv.Itoa(pinned)
	name, err := os.Readlink(path)
	if err != nil {
		return -1, err
	}
	var stat unix.Stat_t
	if name != "/memfd:"+regionFileName+" (deleted)" || unix.Fstat(pinned, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return -1, unix.ENOENT
	}
	return unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
}

func explainImport(pid int, err error) error {
	if err = sys.AnnotateFDLimit(err); errors.Is(err, status.ErrLimit) {
		return err
	}
	switch self, _ := os.Readlink("/proc/self"); {
	case self != strconv.Itoa(os.Getpid()):
		return fmt.Errorf("%w: mapping a peer's region needs /proc mounted for this pid namespace", status.ErrUnsupported)
	case processEnded(pid):
		return fmt.Errorf("%w: process %d has ended", status.ErrPeerLost, pid)
	case errors.Is(err, unix.ENOENT):
		return direct.ErrRevoked
	}
	return fmt.Errorf("%w: opening a region of process %d, which must be dumpable and have our credentials: %w",
		status.ErrUnsupported, pid, err)
}

// processEnded is true from the moment that an exiting process releases its memory,
// which is before it closes its descriptors.
func processEnded(pid int) bool {
	_, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH)
}

func (r *importedRegion) checkGeneration() error {
	if r.pages == nil {
		return status.ErrClosed
	}
	if atomic.LoadUint64(&r.header.generation) != r.generation {
		return direct.ErrRevoked
	}
	return nil
}

// sliceFor returns the part of the region that a put or get of local covers.
func (r *importedRegion) sliceFor(required uct.Access, local memory.Span, offset int) ([]byte, error) {
	if err := r.checkGeneration(); err != nil {
		return nil, err
	}
	if err := direct.CheckTransfer(r.access, required, len(r.data), offset, local); err != nil {
		return nil, err
	}
	return r.data[offset:][:local.Len()], nil
}

// copyMapped copies between a region, which cannot fault, and the caller's buffer local.
func copyMapped(dst, src, local []byte) error {
	if !memory.InHeapRange(local) {
		return memory.Copy(dst, src)
	}
	copy(dst, src)
	return nil
}

func (r *importedRegion) Len() int       { return len(r.data) }
func (r *importedRegion) Mapped() []byte { return r.data }

func (r *importedRegion) Err() error {
	r.fence.Loads()
	return r.checkGeneration()
}

func (r *importedRegion) Put(local memory.Span, _ uct.Region, offset int, _ uct.Completion) error {
	target, err := r.sliceFor(uct.RemoteWrite, local, offset)
	if err != nil {
		return err
	}
	return copyMapped(target, local.Bytes(), local.Bytes())
}

func (r *importedRegion) Get(local memory.Span, _ uct.Region, offset int, _ uct.Completion) error {
	source, err := r.sliceFor(uct.RemoteRead, local, offset)
	if err != nil {
		return err
	}
	if err := copyMapped(local.Bytes(), source, local.Bytes()); err != nil {
		return err
	}
	if err = r.Err(); err != nil {
		_ = memory.Clear(local.Bytes()) // it was just written
	}
	return err
}

func (r *importedRegion) Atomic(op uct.Atomic, offset int, old *uint64, _ uct.Completion) error {
	if err := r.checkGeneration(); err != nil {
		return err
	}
	if err := uct.CheckAccess(r.access, uct.RemoteAtomic, len(r.data), offset, op.Width); err != nil {
		return err
	}
	previous, err := op.Apply(r.data[offset:])
	if err == nil && old != nil {
		*old = previous
	}
	return err
}

func (r *importedRegion) Close() error { return r.unmap() }
