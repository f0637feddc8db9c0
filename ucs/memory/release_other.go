//go:build !amd64 || race

package memory

import "sync/atomic"

// StoreRelease stores v at p after all earlier loads and stores, without
// ordering later loads. Read p with sync/atomic.
func StoreRelease(p *uint64, v uint64) { atomic.StoreUint64(p, v) }

// OrderStores orders earlier loads and stores before later stores.
func OrderStores() {
	var word atomic.Uint64
	word.Add(1)
}
