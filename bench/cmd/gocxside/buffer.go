package main

import (
	"bytes"
	"errors"
	"sync/atomic"
	"unsafe"
)

const (
	cacheLine = 64
	wordSize  = 8
)

var errWrongData = errors.New("a message arrived with the wrong data")

// stampEnd returns the end for stamp that covers length bytes.
func stampEnd(length int) int { return length - wordSize + 1 }

// stamp writes seq to the first word of each cache line that starts before end.
// Like verify it uses pointers, since the C counterpart pays for no bounds checks.
func stamp(b []byte, end, seq int) {
	base := unsafe.Pointer(unsafe.SliceData(b))
	for at := 0; at < end; at += cacheLine {
		*(*int)(unsafe.Add(base, at)) = seq
	}
}

// isStamped reports whether b holds what stamp wrote.
func isStamped(b []byte, end, seq int) bool {
	base := unsafe.Pointer(unsafe.SliceData(b))
	wrong := 0
	for at := 0; at < end; at += cacheLine {
		wrong |= *(*int)(unsafe.Add(base, at)) ^ seq
	}
	return wrong == 0
}

func verify(b []byte, end, seq int) {
	if !isStamped(b, end, seq) {
		fail(errWrongData)
	}
}

// markAddresses returns the stamped words of a message's first line and of its last.
func markAddresses(b []byte) (first, last *int) {
	base := unsafe.Pointer(unsafe.SliceData(b))
	return (*int)(base), (*int)(unsafe.Add(base, (len(b)-wordSize)&^(cacheLine-1)))
}

// mark stamps only the first line and the last.
func mark(b []byte, seq int) {
	first, last := markAddresses(b)
	*first, *last = seq, seq
}

func isMarked(b []byte, seq int) bool {
	first, last := markAddresses(b)
	return *first == seq && *last == seq
}

func verifyMarks(b []byte, seq int) {
	if !isMarked(b, seq) {
		fail(errWrongData)
	}
}

// verifyMarked checks a buffer that was filled, and then marked with seq.
func verifyMarked(b []byte, fill, seq int) {
	verifyMarks(b, seq)
	mark(b, fill)
	verify(b, stampEnd(len(b)), fill)
}

// load reads a word that the peer writes.
func load(b []byte) int { return int(atomic.LoadInt64((*int64)(unsafe.Pointer(&b[0])))) }

// fromHeap returns length bytes that start a cache line, prefaulted.
func fromHeap(length int) []byte {
	b := bytes.Repeat([]byte{1}, length+2*cacheLine)
	skip := -uintptr(unsafe.Pointer(&b[0])) % cacheLine
	return b[skip:][:length]
}
