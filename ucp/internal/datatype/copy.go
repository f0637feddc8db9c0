package datatype

import "github.com/gocx-project/gocx/ucs/memory"

// MinRun is the shortest contiguous run of a shape that is cheaper to send by itself than to pack.
const MinRun = 4 << 10

// GetRun returns contiguous bytes from offset, up to end, that a transport may use in place; or nil.
func (b Buffer) GetRun(offset, end int) []byte {
	if b.IsContiguous() {
		return b.data[offset:end]
	}
	run := b.layout.shape.Run(offset)
	if len(run) < min(MinRun, end-offset) {
		return nil
	}
	return run[:min(len(run), end-offset)]
}

// Pack fills dst with the bytes from offset. For a peer's access, call it between BeginAccess and EndAccess.
func (b Buffer) Pack(dst []byte, offset int) error {
	if !b.IsContiguous() {
		return b.layout.shape.Load(dst, offset)
	}
	return CopyFromUser(dst, b.data[offset:][:len(dst)])
}

// Unpack writes src at offset, and drops what does not fit.
func (b Buffer) Unpack(offset int, src []byte) error {
	src = src[:max(min(len(src), b.Len()-offset), 0)]
	if len(src) == 0 {
		return nil
	}
	if !b.IsContiguous() {
		return b.layout.shape.Store(src, offset)
	}
	dst := b.data[offset:][:len(src)]
	if memory.SameAddress(dst, src) { // the transport read it in place
		return nil
	}
	if err := b.BeginAccess(); err != nil {
		return err
	}
	defer b.EndAccess()
	return copyCatchingFaults(dst, src, dst)
}

// CopyFromUser copies from memory of the application's, which may fault.
func CopyFromUser(dst, src []byte) error { return copyCatchingFaults(dst, src, src) }

// copyCatchingFaults survives a fault in user, which is dst or src.
func copyCatchingFaults(dst, src, user []byte) error {
	if len(user) == 0 || memory.InHeapRange(user) {
		memory.CopyERMS(dst, src)
		return nil
	}
	return memory.Copy(dst, src)
}

// IsWords reports whether [memory.CopyWords] takes that length.
func IsWords(length int) bool { return uint(length-8) <= 8 }

// CopyShort is copy for memory that cannot fault, with no call for one or two words.
func CopyShort(dst, src []byte) {
	if IsWords(len(src)) {
		memory.CopyWords(dst, src)
	} else {
		copy(dst, src)
	}
}
