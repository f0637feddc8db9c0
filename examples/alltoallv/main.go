// Alltoallv sends a block of a different length from every rank to every rank, as
// MPI_Alltoallv does, and verifies each received word. Some blocks are empty.
//
//	mpiexec -n 8 alltoallv [--words 2048] [--time 200ms]
package main

import (
	"context"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/gocx-project/gocx/examples/internal/spmd"
	"github.com/gocx-project/gocx/ucp"
)

const (
	partTag  ucp.Tag = 1
	maxWords         = 1 << 24
)

var longest = pflag.Int("words", 2048, "the 8-byte words in the longest part")

func main() { spmd.Main("alltoallv", setUp) }

// words returns the length of a block: from 0 to the maximum, in quarters.
func words(from, to int) int { return (3*from + to + 1) % 5 * *longest / 4 }

// firstWord returns the first word of a block. The following words count up from it.
func firstWord(from, to int, step uint64) uint64 {
	return (step<<32 | uint64(from)<<16 | uint64(to)) * 0x9e3779b97f4a7c15
}

type exchange struct {
	me       int
	step     uint64
	peers    []*ucp.Endpoint
	out, in  [][]uint64 // by rank
	requests []ucp.Request
}

func setUp(ctx context.Context, r *spmd.Rank) (spmd.Step, error) {
	if *longest < 0 || *longest > maxWords {
		return nil, fmt.Errorf("--words is from 0 to %d, not %d", maxWords, *longest)
	}
	peers, err := r.Endpoints(ctx)
	x := &exchange{me: r.Rank(), peers: peers, requests: make([]ucp.Request, 2*len(peers))}
	for rank := range peers {
		x.out = append(x.out, make([]uint64, words(x.me, rank)))
		x.in = append(x.in, make([]uint64, words(rank, x.me)))
	}
	return x.once, err
}

func (x *exchange) once(ctx context.Context) error {
	x.step++
	for to, part := range x.out {
		fill(part, firstWord(x.me, to, x.step))
	}
	if err := x.alltoallv(ctx); err != nil {
		return err
	}
	for from, part := range x.in {
		if !counts(part, firstWord(from, x.me, x.step)) {
			return fmt.Errorf("step %d: rank %d got a wrong part from rank %d", x.step, x.me, from)
		}
	}
	return nil
}

// alltoallv starts each rank on a different peer, to avoid incast.
func (x *exchange) alltoallv(ctx context.Context) error {
	size, started := len(x.peers), 0
	for i := 1; i < size; i++ {
		if from := (x.me + size - i) % size; len(x.in[from]) > 0 {
			x.peers[from].StartRecv(&x.requests[started], ucp.Match{Tag: partTag}, ucp.Slice(x.in[from]))
			started++
		}
	}
	for i := 1; i < size; i++ {
		if to := (x.me + i) % size; len(x.out[to]) > 0 {
			x.peers[to].StartSend(&x.requests[started], partTag, ucp.Slice(x.out[to]))
			started++
		}
	}
	copy(x.in[x.me], x.out[x.me])
	return spmd.WaitAll(ctx, x.requests[:started])
}

func fill(part []uint64, first uint64) {
	for i := range part {
		part[i] = first + uint64(i)
	}
}

func counts(part []uint64, first uint64) bool {
	for i, word := range part {
		if word != first+uint64(i) {
			return false
		}
	}
	return true
}
