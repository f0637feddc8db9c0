package sys

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// From linux/membarrier.h.
const (
	membarrierGlobalExpedited         = 1 << 1
	membarrierRegisterGlobalExpedited = 1 << 2
)

var (
	registerOnce sync.Once
	registered   atomic.Bool
)

// RegisterMembarrier makes this process a target of other processes'
// [GlobalMembarrier]. Registration takes milliseconds, so it runs in the background.
func RegisterMembarrier() {
	registerOnce.Do(func() {
		go func() { registered.Store(membarrier(membarrierRegisterGlobalExpedited)) }()
	})
}

// MembarrierRegistered reports whether [RegisterMembarrier] has taken effect.
func MembarrierRegistered() bool { return registered.Load() }

// GlobalMembarrier runs a full memory barrier on every running thread of each
// registered process. It reports whether the kernel allowed it.
func GlobalMembarrier() bool { return membarrier(membarrierGlobalExpedited) }

func membarrier(command uintptr) bool {
	_, _, errno := unix.Syscall(unix.SYS_MEMBARRIER, command, 0, 0)
	return errno == 0
}
