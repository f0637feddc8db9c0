//go:build cuda

package driver

import "slices"

// BoundFunctions lists the names that the binding looks up.
func BoundFunctions() (names []string) {
	for _, l := range []*library{libcuda, libgdrapi} {
		for _, f := range l.functions {
			names = append(names, f.name)
		}
	}
	return names
}

// SubmitUnchecked submits copies of one size as a batch, without the checks of [Batch.Add].
func SubmitUnchecked(s Stream, dsts, srcs []Pointer, size uint64) error {
	b := Batch{dsts: dsts, srcs: srcs, sizes: slices.Repeat([]uint64{size}, len(dsts))}
	return b.Submit(s)
}
