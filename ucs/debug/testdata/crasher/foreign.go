//go:build foreign

package main

// #cgo LDFLAGS: -lfault
// void store_one(volatile int *where);
// void give_up(void);
// __attribute__((noinline)) void store_two(volatile int *where) { *where = 2; }
import "C"

func init() {
	scenarios["library"] = callLibrary
	scenarios["abort"] = func() { C.give_up() }
	scenarios["linked"] = func() { C.store_two(nil) }
}

func callLibrary() { C.store_one(nil) }
