package monitor

import (
	"syscall"
	"unsafe"
)

// IsSetID reports whether this process acts as another user or group than the one that started it.
func IsSetID() bool {
	return syscall.Getuid() != syscall.Geteuid() || syscall.Getgid() != syscall.Getegid()
}

// The runtime promises to keep it: see go.dev/issue/57336.
//
//go:linkname auxiliaryVector runtime.getAuxv
func auxiliaryVector() []uintptr

// gainedPrivileges reports whether exec granted this process privileges, as file capabilities do (AT_SECURE).
func gainedPrivileges() bool {
	const atSecure = 23
	for pairs := auxiliaryVector(); len(pairs) >= 2; pairs = pairs[2:] {
		if pairs[0] == atSecure {
			return pairs[1] != 0
		}
	}
	return false
}

// dropCapabilities affects one thread, which is enough: an initialiser stays on the first.
func dropCapabilities() (ok bool) {
	const version3 = 0x20080522
	header := [2]uint32{version3}
	none := [6]uint32{}
	_, _, errno := syscall.RawSyscall(syscall.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&none)), 0)
	return errno == 0
}
