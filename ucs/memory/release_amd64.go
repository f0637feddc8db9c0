//go:build !race

package memory

// StoreRelease stores v at p after all earlier loads and stores, without
// ordering later loads. Read p with sync/atomic.
//
// sync/atomic's store is XCHG here, which waits for the store buffer to drain and costs a
// ring most of its message rate. A plain store suffices: amd64 keeps stores in order, and so
// does the compiler, which chains every store to the previous one. The language does not
// promise that, so TestCompilerKeepsReleaseOrder checks it.
func StoreRelease(p *uint64, v uint64) { *p = v }

// OrderStores orders earlier loads and stores before later stores, as amd64 always does.
func OrderStores() {}
