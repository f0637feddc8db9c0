// Package driver binds libcuda and libgdrapi, which it loads at run time without cgo.
//
// The driver keeps the current context for each thread, and goroutines change threads.
// So every call belongs between [Context.Enter] and [Scope.Leave], unless its comment
// says that it needs no context. The calls that a transfer makes do not allocate.
package driver

import (
	"fmt"
	"sync"

	"github.com/ebitengine/purego"

	"github.com/gocx-project/gocx/ucs/status"
)

// library is a shared object and the functions to look up in it.
type library struct {
	file      string
	functions []*function
}

// function is an entry point. Its address is zero if the library is too old to have it.
type function struct {
	name    string
	address uintptr
}

// declare names a function for load to find.
func (l *library) declare(name string) *function {
	f := &function{name: name}
	l.functions = append(l.functions, f)
	return f
}

// load opens the library permanently: the driver's threads would outlive an unload.
func (l *library) load() error {
	handle, err := purego.Dlopen(l.file, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return fmt.Errorf("%w: %w: %w", status.ErrUnsupported, ErrNoLibrary, err)
	}
	for _, f := range l.functions {
		f.address, _ = purego.Dlsym(handle, f.name)
	}
	return nil
}

// arguments has room for the longest call.
type arguments [11]uintptr

// argumentsPool saves the allocation that a variadic call of SyscallN makes.
var argumentsPool = sync.Pool{New: func() any { return new(arguments) }}

// outputWordPool saves the allocation of a 32-bit output argument.
var outputWordPool = sync.Pool{New: func() any { return new(uint32) }}

// invoke returns the function's result register. An argument that points to Go memory
// must point to the heap, and the caller keeps it alive.
func (f *function) invoke(args ...uintptr) uintptr {
	pooled := argumentsPool.Get().(*arguments)
	result, _, _ := purego.SyscallN(f.address, pooled[:copy(pooled[:], args)]...)
	argumentsPool.Put(pooled)
	return result
}
