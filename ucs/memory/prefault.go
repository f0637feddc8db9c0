package memory

// On a read fault the kernel also maps the pages around, in aligned groups of
// this size by default. On a write fault it maps only the one page.
const faultAround = 64 << 10

// Prefault reads a few bytes of shared memory that is about to be written, so that
// pages which this process has not used yet cost one fault a group, not one each.
func Prefault(b []byte) {
	for offset := 0; offset < len(b); offset += faultAround - int((addressOf(b)+uintptr(offset))%faultAround) {
		loadByte(&b[offset])
	}
}
