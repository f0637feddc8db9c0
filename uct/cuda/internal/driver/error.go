package driver

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
)

// ErrNoLibrary reports that libcuda or libgdrapi could not be loaded.
var ErrNoLibrary = errors.New("cannot load the library")

// Result is a CUresult. errors.Is finds it in the error of a failed call.
type Result int32

// The results that gocx tells apart.
const (
	InvalidValue          Result = 1
	OutOfMemory           Result = 2
	Deinitialized         Result = 4
	StubLibrary           Result = 34
	NoDevice              Result = 100
	InvalidDevice         Result = 101
	InvalidContext        Result = 201
	MapFailed             Result = 205
	AlreadyMapped         Result = 208
	InvalidHandle         Result = 400
	NotFound              Result = 500
	NotReady              Result = 600
	IllegalAddress        Result = 700
	ContextIsDestroyed    Result = 709
	TooManyPeers          Result = 711
	AlreadyRegistered     Result = 712
	NotPermitted          Result = 800
	NotSupported          Result = 801
	SystemNotReady        Result = 802
	SystemDriverMismatch  Result = 803
	StreamCaptureImplicit Result = 906
)

// fatalResults are the results after which a context runs no more work. Cuda.h describes each.
var fatalResults = []Result{
	Deinitialized, IllegalAddress, ContextIsDestroyed,
	46,            // the device is unavailable
	214, 220, 226, // hardware errors that cannot be corrected
	702, 710, 714, 715, 716, 717, 718, 719, 721, // a kernel timed out or faulted
	810, 911, // MPS or an external device ended the context
	999, // an internal error, as when the GPU has left the bus
}

// IsFatal reports whether err means that the context's queued work will never touch memory again.
// After any other error it may still run.
func IsFatal(err error) bool {
	result, found := errors.AsType[Result](err)
	return found && slices.Contains(fatalResults, result)
}

var (
	cuGetErrorName   = libcuda.declare("cuGetErrorName")
	cuGetErrorString = libcuda.declare("cuGetErrorString")
)

// Error gives the driver's description of the result.
func (r Result) Error() string {
	name := r.describe(cuGetErrorName)
	if name == "" {
		return fmt.Sprintf("CUDA error %d", int32(r))
	}
	return r.describe(cuGetErrorString) + " (" + name + ")"
}

func (r Result) describe(f *function) string {
	var text *byte
	if f.address != 0 {
		f.invokeOut(uintptr(r), uintptr(unsafe.Pointer(&text)))
	}
	return unix.BytePtrToString(text)
}

// Unwrap returns the result's kind in [status].
func (r Result) Unwrap() error {
	switch r {
	case OutOfMemory, TooManyPeers:
		return status.ErrLimit
	case InvalidValue, InvalidDevice, InvalidContext, InvalidHandle, NotFound:
		return status.ErrInvalid
	case IllegalAddress:
		return status.ErrBadAddress
	case Deinitialized, ContextIsDestroyed:
		return status.ErrClosed
	default:
		return status.ErrUnsupported
	}
}

// invokeOut is invoke for arguments that point to the caller's variables. It allocates.
//
//go:uintptrescapes
func (f *function) invokeOut(args ...uintptr) uintptr { return f.invoke(args...) }

// call invokes a function that returns a CUresult.
func (f *function) call(args ...uintptr) error {
	if f.address == 0 {
		return f.missing()
	}
	return f.check(f.invoke(args...))
}

// callOut is call for arguments that point to the caller's variables. It allocates.
//
//go:uintptrescapes
func (f *function) callOut(args ...uintptr) error { return f.call(args...) }

// query invokes a function that answers NotReady while work is in flight.
func (f *function) query(handle uintptr) (done bool, err error) {
	result := f.invoke(handle)
	if Result(result) == NotReady {
		return false, nil
	}
	err = f.check(result)
	return err == nil, err
}

// check drops the register's upper half, which a C int leaves undefined.
func (f *function) check(result uintptr) error {
	if Result(result) == 0 {
		return nil
	}
	return fmt.Errorf("%s: %w", f.name, Result(result))
}

func (f *function) missing() error {
	return fmt.Errorf("%w: the installed library is too old to have %s", status.ErrUnsupported, f.name)
}
