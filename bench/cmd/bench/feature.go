package main

import (
	"slices"
	"strings"
)

const batchPieces = 1000

var (
	transfers = []string{"put_lat", "put_bw", "get_lat", "get_bw"}
	atomics   = []string{"add_bw", "fadd_lat", "cswap_lat"}
	batches   = []string{"put_batch", "get_batch"}
)

// isFeature reports whether the workload goes beyond plain tagged messages from the heap.
func (c cell) isFeature() bool { return strings.Contains(c.workload, "_") }

func (c cell) isAtomic() bool   { return slices.Contains(atomics, c.workload) }
func (c cell) isTransfer() bool { return slices.Contains(transfers, c.workload) }
func (c cell) isOneSided() bool {
	return c.isTransfer() || c.isAtomic() || c.isBatch() || c.workload == "fence_lat"
}

// featureCells returns each feature at a small and a large size.
func featureCells() []cell {
	withRegions := func(workloads []string, sizes ...int) []cell {
		return slices.Concat(crossProduct(shm, workloads, allocated, sizes...), crossProduct(bothTransports, workloads, registered, sizes...))
	}
	tags, longStreams := []string{"tag_lat", "tag_bw"}, []string{"put_bw", "get_bw"}
	return slices.Concat(
		crossProduct(bothTransports, []string{"am_lat", "am_bw", "stream_lat", "stream_bw", "sync_lat", "probe_lat", "epoll_lat", "packed_bw"}, "", 8, miB),
		crossProduct(bothTransports, []string{"iov_bw"}, "", 32, miB),
		crossProduct(bothTransports, []string{"strided_bw"}, "", 256, miB),
		crossProduct(shm, tags, allocated, 8, miB),
		crossProduct(shm, tags, allocated+"/"+untouched, miB, 4*miB, 16*miB),
		withRegions(transfers, 8, miB),
		// Over TCP the memory type matters only for large transfers, which may be received in place.
		crossProduct(tcp, longStreams, allocated, miB),
		crossProduct(shm, longStreams, registered+"/"+noCMA, miB),
		withRegions([]string{"fence_lat"}, 8, miB),
		withRegions(atomics, 4, 8),
		withRegions(batches, 256, 45*kiB),
		// The thread mode and blocking calls affect only the cost of small operations.
		crossProduct(shm, []string{"am_lat", "am_bw", "stream_lat", "stream_bw"}, multi, 8),
		crossProduct(shm, []string{"put_bw", "get_bw", "add_bw"}, allocated+"/"+multi, 8),
		crossProduct(shm, []string{"am_lat", "stream_lat"}, multi+"/"+blocking, 8),
		crossProduct(shm, []string{"put_lat", "get_lat", "fadd_lat"}, allocated+"/"+multi+"/"+blocking, 8),
		crossProduct(shm, []string{"put_lat", "get_lat", "fadd_lat"}, registered+"/"+blocking, 8),
	)
}
