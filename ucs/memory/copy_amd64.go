package memory

import "golang.org/x/sys/cpu"

//go:noescape
func repMovsb(dst, src *byte, n int)

// CopyERMS copies as the built-in does, between buffers that do not overlap, where
// dst is not in this core's cache: a peer has read it, or it is large.
//
// REP MOVSB writes whole cache lines without a read for ownership, which between distant cores is
// three times as fast as vector stores. Its stores are ordered before later stores.
func CopyERMS(dst, src []byte) {
	if n := min(len(dst), len(src)); n >= minERMSLength && cpu.X86.HasERMS {
		repMovsb(&dst[0], &src[0], n)
	} else {
		copy(dst, src)
	}
}

// The length from which REP MOVSB amortizes its start-up cost.
const minERMSLength = 1024

// PrefetchForWrite hints that this core will soon write these cache lines. Stores commit in order, so without
// it each store would wait in turn for its line to be fetched from the last reader's cache.
//
//go:noescape
func PrefetchForWrite(lines *[PrefetchSize]byte)

// copyLinesNonTemporal copies n bytes, a positive multiple of the cache line size, to a line-aligned dst.
//
//go:noescape
func copyLinesNonTemporal(dst, src *byte, n int)

// CopyNonTemporal is [CopyERMS] for a fragment of a transfer that exceeds the caches. Its
// stores bypass them, which is faster and does not evict the application's data.
func CopyNonTemporal(dst, src []byte) {
	const line, minLength = 64, 4 << 10
	n := min(len(dst), len(src))
	if n < minLength || !cpu.X86.HasAVX {
		CopyERMS(dst, src)
		return
	}
	head := int(-addressOf(dst) % line)
	tail := n - (n-head)%line
	copy(dst[:head], src)
	copyLinesNonTemporal(&dst[head], &src[head], tail-head)
	copy(dst[tail:], src[tail:])
}
