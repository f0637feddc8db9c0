package memory_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/gocx-project/gocx/ucs/memory"
)

func TestCopyBlocksCopiesExactlyItsBlocksAtEverySize(t *testing.T) {
	const count, longest = 3, 320
	source := make([]byte, count*(longest+1))
	_, _ = rand.NewChaCha8([32]byte{}).Read(source) // it cannot fail
	for size := range longest + 1 {
		dstStride, srcStride := size+3, size+1
		got, expected := make([]byte, count*dstStride), make([]byte, count*dstStride)
		for i := range count {
			copy(expected[i*dstStride:][:size], source[i*srcStride:])
		}
		memory.CopyBlocks(got, dstStride, source, srcStride, size, count)
		if !bytes.Equal(got, expected) {
			t.Fatalf("blocks of %d bytes: got %x, expected %x", size, got, expected)
		}
	}
}
