//go:build !amd64

package memory

// CopyERMS copies as the built-in does, between buffers that do not overlap, where
// dst is not in this core's cache: a peer has read it, or it is large.
func CopyERMS(dst, src []byte) { copy(dst, src) }

// PrefetchForWrite hints that this core will soon write these cache lines. It does nothing on this architecture.
func PrefetchForWrite(*[PrefetchSize]byte) {}

// CopyNonTemporal is [CopyERMS] for a fragment of a transfer that exceeds the caches.
func CopyNonTemporal(dst, src []byte) { copy(dst, src) }
