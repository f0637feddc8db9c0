// Package ib holds what users of the RDMA transports, rcverbs and rcmlx5, give to either.
package ib

import "github.com/gocx-project/gocx/ucs/memory"

// An Exporter makes device memory available to a network adapter. It must be safe for concurrent use.
type Exporter interface {
	// Types lists the memory types that it knows.
	Types() []memory.Type
	// ExportDMABuf returns a dma-buf that holds span from offset on. The caller
	// closes the descriptor. After an error, the span is registered by its
	// address, which takes a peer-memory module such as nvidia-peermem.
	ExportDMABuf(span memory.Span) (fd int, offset uint64, err error)
}
