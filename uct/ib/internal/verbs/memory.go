package verbs

import "unsafe"

// A PD is struct ibv_pd, a protection domain.
type PD struct{ Context *Context }

// AllocPD returns a new protection domain.
func (c *Context) AllocPD() (*PD, error) { return Object[PD](lib.allocPD, uintptr(unsafe.Pointer(c))) }

// Close frees the domain.
func (pd *PD) Close() error { return Status(lib.deallocPD, uintptr(unsafe.Pointer(pd))) }

// Access is a set of enum ibv_access_flags.
type Access uint32

// The access flags.
const (
	LocalWrite Access = 1 << iota
	RemoteWrite
	RemoteRead
	RemoteAtomic
)

// An MR is struct ibv_mr, registered memory.
type MR struct {
	_          [4]uintptr
	_          uint32
	LKey, RKey uint32
}

// Register pins the pages at start, which work requests then call address. Both have one offset in a page.
func (pd *PD) Register(start uint64, length int, address uint64, access Access) (*MR, error) {
	return Object[MR](lib.regMR, uintptr(unsafe.Pointer(pd)), uintptr(start), uintptr(length), uintptr(address), uintptr(access))
}

// RegisterDMABuf registers a dma-buf from offset, which work requests then call address.
func (pd *PD) RegisterDMABuf(fd int, offset, address uint64, length int, access Access) (*MR, error) {
	return Object[MR](lib.regDMABufMR, uintptr(unsafe.Pointer(pd)), uintptr(offset), uintptr(length), uintptr(address), uintptr(fd), uintptr(access))
}

// Close invalidates both keys, and unpins the pages.
func (mr *MR) Close() error { return Status(lib.deregMR, uintptr(unsafe.Pointer(mr))) }
