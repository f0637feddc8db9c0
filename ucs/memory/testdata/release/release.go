// Package release is compiled, but never run, by TestCompilerKeepsReleaseOrder.
package release

import "github.com/gocx-project/gocx/ucs/memory"

// A slot has sequence at offset 64, between two payload fields that a compiler might merge with it.
type slot struct {
	header   uint64
	length   uint32
	kind     uint8
	data     [40]byte
	before   uint64
	sequence uint64
	after    uint64
}

func storeFields(s *slot, header uint64, length uint32, sequence uint64) {
	s.after = header
	s.header = header
	s.kind = 1
	s.length = length
	s.before = header
	memory.StoreRelease(&s.sequence, sequence)
}

func storeConstants(s *slot) {
	s.before = 0
	s.after = 0
	memory.StoreRelease(&s.sequence, 0)
}

// The sequence number is available long before the payload, which invites a scheduler to store it first.
func storeSlowPayload(s *slot, dividend, divisor uint64) {
	s.header = dividend / (divisor | 1)
	memory.StoreRelease(&s.sequence, 1)
}

func copyWords(s *slot, data *[16]byte, sequence uint64) {
	memory.CopyWords(s.data[:16], data[:])
	memory.StoreRelease(&s.sequence, sequence)
}

// A consumer's loads must not sink to their uses, past the store that frees the slot.
func loadFields(s *slot, sequence uint64) uint64 {
	header := s.header
	after := s.after
	memory.StoreRelease(&s.sequence, sequence)
	return header*sequence + after
}

// The test must reject these three.

func wrongStoreOrder(s *slot, header, sequence uint64) {
	memory.StoreRelease(&s.sequence, sequence)
	s.header = header
}

func wrongLoadOrder(s *slot, sequence uint64) uint64 {
	memory.StoreRelease(&s.sequence, sequence)
	return s.header
}

func missingRelease(s *slot, header uint64) { s.header = header }
