package main

import (
	"testing"
	"unsafe"
)

func TestEveryLineIsStampedAndChecked(t *testing.T) {
	for _, size := range []int{8, 64, 71, 72, 4096} {
		b, end := fromHeap(size), stampEnd(size)
		if address := uintptr(unsafe.Pointer(&b[0])); address%cacheLine != 0 || len(b) != size {
			t.Fatalf("a buffer of %d bytes has %d at %#x", size, len(b), address)
		}
		stamp(b, end, 7)
		if !isStamped(b, end, 7) {
			t.Errorf("size %d: a good message is rejected", size)
		}
		for at := 0; at+wordSize <= size; at += cacheLine {
			b[at]++
			if isStamped(b, end, 7) {
				t.Errorf("size %d: damage at byte %d is missed", size, at)
			}
			b[at]--
		}
		for _, beyond := range b[size:cap(b)] {
			if beyond != 1 {
				t.Fatalf("size %d: the stamp went past the buffer", size)
			}
		}
	}
}

func TestMarksAreTheFirstAndLastStamps(t *testing.T) {
	for _, size := range []int{8, 64, 72, 4096} {
		b := fromHeap(size)
		stamp(b, stampEnd(size), 7)
		for at := 0; at < size; at += cacheLine {
			b[at]++
			if isEnd := at == 0 || at+cacheLine >= size; isMarked(b, 7) == isEnd {
				t.Errorf("size %d: with damage at byte %d, marked is %v", size, at, isEnd)
			}
			b[at]--
		}
		if mark(b, 9); !isMarked(b, 9) {
			t.Errorf("size %d: a good mark is rejected", size)
		}
	}
}
