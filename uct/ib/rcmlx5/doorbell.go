package rcmlx5

import "unsafe"

// A register is write-combining device memory, whose stores wait in a buffer of
// the core that made them. A goroutine may change cores between any two Go
// statements, but not inside an assembly function: so each of these flushes
// before it returns. Their stores are aligned, ascend and never overlap.

// ringDoorbell stores count in a doorbell record, after all earlier stores, and
// then word in a register. Both are in the device's byte order.
//
//go:noescape
func ringDoorbell(record *uint32, count uint32, register unsafe.Pointer, word uint64)

// ringBlueFlame is ringDoorbell with a whole entry in place of its first word,
// which saves the device a read. The entry is blocks long, starts at index and
// wraps round the ring, whose length in blocks is mask+1.
//
//go:noescape
func ringBlueFlame(record *uint32, count uint32, register unsafe.Pointer, ring *block, index, mask, blocks uint32)
