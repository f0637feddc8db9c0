package sys

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// MeasureMinTime returns the minimum time of five runs of f, in nanoseconds. The
// minimum excludes page faults and preemption.
func MeasureMinTime(f func()) float64 {
	best := time.Hour
	for range 5 {
		start := Now()
		f()
		best = min(best, Now()-start)
	}
	return float64(max(best, 1))
}

// CopyCost returns the nanoseconds per byte of a copy within a core's L2 cache, measured once.
var CopyCost = sync.OnceValue(func() float64 {
	const size = 64 << 10
	buffer := make([]byte, 2*size)
	return MeasureMinTime(func() { copy(buffer[:size], buffer[size:]) }) / size
})

// SyscallCost returns the nanoseconds of an empty system call, measured once.
var SyscallCost = sync.OnceValue(func() float64 {
	const calls = 16
	return MeasureMinTime(func() {
		for range calls {
			unix.Getppid()
		}
	}) / calls
})
