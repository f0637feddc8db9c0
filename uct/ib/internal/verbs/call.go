// Package verbs binds libibverbs, which it loads at run time.
//
// Its structs have the layout of those in <infiniband/verbs.h>. The ones that
// the library allocates may be truncated, so they are only ever used by pointer.
package verbs

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Func is a C function of up to six integers or pointers. It must not call back into Go.
type Func uintptr

// A frame is one call, as the trampoline reads it.
type frame struct {
	fn      Func
	args    [6]uintptr
	errnoAt Func // __errno_location, or 0 if errno is not needed
	result  uintptr
	errno   uintptr
}

// cgocall runs fn on the thread's own stack, as for any cgo call; purego sets the
// runtime up for that. purego.SyscallN goes the same way, but allocates, copies
// 64 words and loses errno. The frame cannot move meanwhile, since nothing calls back.
//
//go:linkname cgocall runtime.cgocall
//go:noescape
func cgocall(fn uintptr, arg unsafe.Pointer) int32

// trampoline is the address of assembly that makes the call in a frame.
var trampoline uintptr

// Call returns f's result, and errno, which means something only after a failure.
// Convert pointers to uintptr in the argument list itself.
//
//go:uintptrescapes
func (f Func) Call(args ...uintptr) (uintptr, unix.Errno) {
	call := frame{fn: f, errnoAt: lib.errnoLocation}
	copy(call.args[:], args)
	cgocall(trampoline, unsafe.Pointer(&call))
	return call.result, unix.Errno(call.errno)
}

// callFast is Call for the data path. The caller keeps what the arguments point to alive, and off its stack.
func (f Func) callFast(a, b, c uintptr) int32 {
	call := frame{fn: f, args: [6]uintptr{a, b, c}}
	cgocall(trampoline, unsafe.Pointer(&call))
	return int32(call.result)
}

// Object makes a call that returns a C object, or else sets errno.
//
//go:uintptrescapes
func Object[T any](f Func, args ...uintptr) (*T, error) {
	result, errno := f.Call(args...)
	if result == 0 {
		return nil, errnoOrEIO(errno)
	}
	return *(**T)(unsafe.Pointer(&result)), nil
}

// Status makes a call that returns 0, an error number, or -1 with errno set.
//
//go:uintptrescapes
func Status(f Func, args ...uintptr) error {
	result, errno := f.Call(args...)
	if int32(result) == -1 {
		return errnoOrEIO(errno)
	}
	return errnoOf(int32(result))
}

// errnoOf accepts either sign, as providers differ.
func errnoOf(result int32) error {
	if result == 0 {
		return nil
	}
	return unix.Errno(max(result, -result))
}

func errnoOrEIO(errno unix.Errno) error {
	if errno == 0 {
		return unix.EIO
	}
	return errno
}
