package ucp

import "fmt"

// Format prints the buffer's length and memory type for every verb, and never its contents.
func (b Buffer) Format(state fmt.State, _ rune) {
	_, _ = fmt.Fprintf(state, "buffer of %d bytes in %s memory", b.Len(), b.Type())
}

// Format prints the region's length for every verb, and never its contents.
func (r *Region) Format(state fmt.State, _ rune) {
	_, _ = fmt.Fprintf(state, "region of %d bytes", r.Len())
}

// Format prints the remote region's length for every verb, and never its contents or what grants access to it.
func (k *Key) Format(state fmt.State, _ rune) {
	_, _ = fmt.Fprintf(state, "key of %d bytes", k.Len())
}
