package memory

import "runtime"

// OnHeap reports whether b is in an object on Go's heap: not in a global, a constant or a mapping. It is false
// for an empty b. Unlike [InHeapRange] it is exact, and too slow to call for every message.
func OnHeap(b []byte) (onHeap bool) {
	if len(b) == 0 {
		return false
	}
	// The runtime has no query for this, but AddCleanup tells the three apart: it
	// panics for foreign memory, and returns the zero Cleanup for a global.
	defer func() { _ = recover() }()
	cleanup := runtime.AddCleanup(&b[0], func(struct{}) {}, struct{}{})
	cleanup.Stop()
	runtime.KeepAlive(b)
	return cleanup != runtime.Cleanup{}
}
