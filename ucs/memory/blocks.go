package memory

import "unsafe"

// CopyBlocks copies count blocks of size bytes, whose starts are a stride apart in each buffer.
// Like a slice expression, it panics if they do not fit. Blocks are mostly a few
// numbers each, and a call or a bounds check for one would cost more than its copy.
func CopyBlocks(dst []byte, dstStride int, src []byte, srcStride, size, count int) {
	if count == 0 {
		return
	}
	dst, src = dst[:(count-1)*dstStride+size], src[:(count-1)*srcStride+size]
	to, from := unsafe.Pointer(unsafe.SliceData(dst)), unsafe.Pointer(unsafe.SliceData(src))
	switch {
	case size == 8:
		for i := range count {
			*(*[8]byte)(unsafe.Add(to, i*dstStride)) = *(*[8]byte)(unsafe.Add(from, i*srcStride))
		}
	case size%64 == 0 && size <= 256:
		for i := range count {
			to, from := unsafe.Add(to, i*dstStride), unsafe.Add(from, i*srcStride)
			for offset := 0; offset < size; offset += 64 {
				d, s := (*[4][2]uint64)(unsafe.Add(to, offset)), (*[4][2]uint64)(unsafe.Add(from, offset))
				d[0] = s[0]
				d[1] = s[1]
				d[2] = s[2]
				d[3] = s[3]
			}
		}
	case size%16 == 0 && size <= 128:
		for i := range count {
			to, from := unsafe.Add(to, i*dstStride), unsafe.Add(from, i*srcStride)
			for offset := 0; offset < size; offset += 16 {
				*(*[2]uint64)(unsafe.Add(to, offset)) = *(*[2]uint64)(unsafe.Add(from, offset))
			}
		}
	default:
		for i := range count {
			copy(dst[i*dstStride:][:size], src[i*srcStride:])
		}
	}
}
