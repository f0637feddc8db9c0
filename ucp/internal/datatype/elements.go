package datatype

import (
	"fmt"
	"reflect"
	"sync"
	"unsafe"

	"github.com/gocx-project/gocx/ucs/status"
)

// Elements describes the memory of s, without a copy. T must hold no pointers.
func Elements[T any](s []T) Buffer {
	if t := reflect.TypeFor[T](); !isNumber(t.Kind()) && !isPointerFree(t) {
		return Invalid(fmt.Errorf("%w: type %s holds pointers, which mean nothing to a peer", status.ErrInvalid, t))
	}
	var element T
	size := int(unsafe.Sizeof(element))
	return Bytes(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), cap(s)*size)[:len(s)*size])
}

func isNumber(kind reflect.Kind) bool { return kind >= reflect.Bool && kind <= reflect.Complex128 }

var pointerFreeTypes sync.Map // of reflect.Type

func isPointerFree(t reflect.Type) bool {
	if _, known := pointerFreeTypes.Load(t); known || isNumber(t.Kind()) {
		return true
	}
	free := t.Kind() == reflect.Struct || t.Kind() == reflect.Array && isPointerFree(t.Elem())
	for i := 0; free && t.Kind() == reflect.Struct && i < t.NumField(); i++ {
		free = isPointerFree(t.Field(i).Type)
	}
	if free {
		pointerFreeTypes.Store(t, nil)
	}
	return free
}
