package spmd

import (
	"context"
	"math/bits"

	"github.com/gocx-project/gocx/ucp"
)

const (
	sumTag = ^ucp.Tag(0)
	// A message costs far less than a wait, so each round of a sum combines this many ranks.
	radix = 8
)

type summing struct {
	terms    [radix]float64
	requests [2 * radix]ucp.Request
	started  int
	err      error
}

// Sum returns the sum of every rank's x, identical on all ranks, as MPI_Allreduce does. Ranks above the
// highest power of two send their x to a proxy rank below it, and receive the sum from it.
func (r *Rank) Sum(ctx context.Context, x float64) (float64, error) {
	me, hosts := r.Rank(), 1<<(bits.Len(uint(r.Size()))-1)
	if me >= hosts {
		r.terms[0] = x
		r.send(ctx, me-hosts, 0)
		r.receive(ctx, me-hosts, 1)
		r.wait(ctx)
		return r.terms[1], r.err
	}
	guest := me + hosts
	if guest < r.Size() {
		r.receive(ctx, guest, 0)
		r.wait(ctx)
		x += r.terms[0]
	}
	for stride := 1; stride < hosts; stride *= radix {
		x = r.sumGroup(ctx, x, stride, min(radix, hosts/stride))
	}
	if guest < r.Size() {
		r.terms[0] = x
		r.send(ctx, guest, 0)
		r.wait(ctx)
	}
	return x, r.err
}

// sumGroup sums x over count ranks that are stride apart, in the same order on each.
func (r *Rank) sumGroup(ctx context.Context, x float64, stride, count int) (sum float64) {
	mine := r.Rank() / stride % count
	first := r.Rank() - mine*stride
	r.terms[mine] = x
	for i := 1; i < count; i++ {
		r.send(ctx, first+(mine^i)*stride, mine)
	}
	for i := 1; i < count; i++ {
		r.receive(ctx, first+(mine^i)*stride, mine^i)
	}
	r.wait(ctx)
	for _, term := range r.terms[:count] {
		sum += term
	}
	return sum
}

func (r *Rank) send(ctx context.Context, to, term int) {
	if ep, request := r.next(ctx, to); ep != nil {
		ep.StartSend(request, sumTag, ucp.Slice(r.terms[term:term+1]))
	}
}

func (r *Rank) receive(ctx context.Context, from, term int) {
	if ep, request := r.next(ctx, from); ep != nil {
		ep.StartRecv(request, ucp.Match{Tag: sumTag}, ucp.Slice(r.terms[term:term+1]))
	}
}

// next returns a rank's endpoint and a free request, or nil after any failure.
func (r *Rank) next(ctx context.Context, rank int) (ep *ucp.Endpoint, request *ucp.Request) {
	if r.err == nil {
		ep, r.err = r.Endpoint(ctx, rank)
	}
	if r.err != nil {
		return nil, nil
	}
	r.started++
	return ep, &r.requests[r.started-1]
}

func (r *Rank) wait(ctx context.Context) {
	if r.err == nil {
		r.err, r.started = WaitAll(ctx, r.requests[:r.started]), 0
	}
}
