package ucttest

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"unsafe"
	"weak"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
)

// A pin is a registration's hold on host memory under [NetworkConfig.KeepsPages].
// A NIC keeps the physical pages, which a process cannot do. So a pin uses the
// address for as long as the same memory is there, and from then on a copy.
type pin struct {
	address uintptr
	old     []byte // the contents at registration

	// Go's heap is watched by a weak pointer: once the object is collected, the
	// runtime may return its pages and hand the address out again.
	object weak.Pointer[byte]
	// Other memory is watched by locking its pages, since munmap drops the lock.
	foreign []byte
	pages   []*lockedPage
}

type lockedPage struct {
	address  uintptr
	pins     int
	unmapped bool
}

// Locks belong to the process and do not nest, so all networks count them together.
var locks = struct {
	sync.Mutex
	pages map[uintptr]*lockedPage
}{pages: map[uintptr]*lockedPage{}}

var pageSize = uintptr(os.Getpagesize())

// newPin takes memory that is readable and not empty.
func newPin(b []byte) (*pin, error) {
	p := &pin{address: uintptr(memory.HostSpan(b).Address()), old: slices.Clone(b)}
	if memory.OnHeap(b) {
		p.object = weak.Make(&b[0])
		return p, nil
	}
	locks.Lock()
	defer locks.Unlock()
	for address := p.address &^ (pageSize - 1); address < p.address+uintptr(len(b)); address += pageSize {
		page := locks.pages[address]
		if page == nil || !page.mapped() {
			page = &lockedPage{address: address}
			locks.pages[address] = page
		}
		page.pins++
		p.pages = append(p.pages, page)
	}
	if err := unix.Mlock(b); err != nil {
		p.unlock()
		return nil, fmt.Errorf("%w: locking %d bytes, against ulimit -l: %w", status.ErrLimit, len(b), err)
	}
	p.foreign = b
	return p, nil
}

// mapped reports whether the page is still the one that was locked. msync refuses to invalidate a locked page.
func (l *lockedPage) mapped() bool {
	if !l.unmapped {
		_, _, errno := unix.Syscall(unix.SYS_MSYNC, l.address, pageSize, unix.MS_INVALIDATE)
		l.unmapped = errno != unix.EBUSY
	}
	return !l.unmapped
}

// bytesAt returns what the hardware finds at offset: the old contents, if any of that memory has gone.
func (p *pin) bytesAt(offset, length int) []byte {
	seen := p.old
	if first := p.object.Value(); first != nil {
		seen = unsafe.Slice(first, len(p.old))
	} else if p.foreign != nil && p.mapped(offset, length) {
		seen = p.foreign
	}
	return seen[offset:][:length]
}

func (p *pin) mapped(offset, length int) bool {
	locks.Lock()
	defer locks.Unlock()
	start := p.address%pageSize + uintptr(offset)
	touched := p.pages[start/pageSize : (start+uintptr(length)+pageSize-1)/pageSize]
	return !slices.ContainsFunc(touched, func(page *lockedPage) bool { return !page.mapped() })
}

func (p *pin) release() {
	locks.Lock()
	defer locks.Unlock()
	p.unlock()
}

func (p *pin) unlock() {
	for _, page := range p.pages {
		page.pins--
		if page.pins == 0 && locks.pages[page.address] == page {
			delete(locks.pages, page.address)
			_, _, _ = unix.Syscall(unix.SYS_MUNLOCK, page.address, pageSize, 0) // fails only on what is unmapped
		}
	}
	p.pages = nil
	p.foreign = nil
}
