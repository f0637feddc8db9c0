package memwatch

import (
	"math"
	"math/bits"
	"os"

	"golang.org/x/sys/unix"
)

const (
	callArgs = 5
	shmRemap = 0o40000
	// largestPage is arm64's largest huge page.
	largestPage = 16 << 30
	// tagBits of an address are ignored by the kernel, where pointers may carry tags.
	tagBits = 0xff << 56
)

// watchedCalls can change what private anonymous memory maps, or its permissions.
// shmdt and remap_file_pages act only on shared memory, which is never covered.
var watchedCalls = []int32{
	unix.SYS_MUNMAP, unix.SYS_MMAP, unix.SYS_MREMAP, unix.SYS_BRK, unix.SYS_SHMAT,
	unix.SYS_MADVISE, unix.SYS_PROCESS_MADVISE, unix.SYS_MPROTECT, unix.SYS_PKEY_MPROTECT,
}

var pageSize = uint64(os.Getpagesize())

// A call is a system call as it was entered. It may yet fail.
type call struct {
	number uint64
	args   [callArgs]uint64
}

// reportRanges passes changed the ranges that the call may change. No covered part of the brk heap lies above heapEnd.
func (c call) reportRanges(heapEnd uint64, changed func(start, end uint64)) {
	pages := func(address, length, unit uint64) {
		start := address &^ tagBits
		end, carry := bits.Add64(start+unit-1, length, 0)
		end &^= unit - 1
		if carry != 0 {
			end = math.MaxUint64
		}
		if start < end {
			changed(start, end)
		}
	}
	address := c.args[0]
	length := c.args[1]
	switch c.number {
	case unix.SYS_MUNMAP, unix.SYS_MPROTECT, unix.SYS_PKEY_MPROTECT:
		pages(address, length, pageSize)
	case unix.SYS_MMAP: // only with MAP_FIXED is it reported
		if c.args[3]&(unix.MAP_ANONYMOUS|unix.MAP_HUGETLB) == unix.MAP_ANONYMOUS {
			pages(address, length, pageSize)
		} else {
			pages(address, length, largestPageAt(address))
		}
	case unix.SYS_MREMAP:
		pages(address, length, largestPageAt(address))
		if c.args[3]&unix.MREMAP_FIXED != 0 {
			pages(c.args[4], c.args[2], largestPageAt(c.args[4]))
		}
	case unix.SYS_BRK:
		if address != 0 && address < heapEnd {
			pages(address, heapEnd-address, pageSize)
		}
	case unix.SYS_SHMAT: // the segment's length is not among the arguments
		if c.args[2]&shmRemap != 0 {
			changed(c.args[1]&^tagBits&^(pageSize-1), math.MaxUint64)
		}
	case unix.SYS_MADVISE:
		if !keepsPages(c.args[2]) {
			pages(address, length, pageSize)
		}
	case unix.SYS_PROCESS_MADVISE: // its ranges were in memory that may have changed since
		if !keepsPages(c.args[3]) {
			changed(0, math.MaxUint64)
		}
	}
}

// largestPageAt bounds the size of a page that starts at address. The kernel
// rounds a length up to it if the mapping is of huge pages, which a call does not show.
func largestPageAt(address uint64) uint64 {
	return max(pageSize, min(address&-address, largestPage))
}

// keepsPages reports whether advice is known to leave pinned pages where they are.
func keepsPages(advice uint64) bool {
	switch int32(advice) {
	case unix.MADV_NORMAL, unix.MADV_RANDOM, unix.MADV_SEQUENTIAL, unix.MADV_WILLNEED,
		unix.MADV_DONTFORK, unix.MADV_DOFORK, unix.MADV_DONTDUMP, unix.MADV_DODUMP,
		unix.MADV_HUGEPAGE, unix.MADV_NOHUGEPAGE, unix.MADV_COLD, unix.MADV_POPULATE_READ:
		return true
	}
	return false
}
