// Halo solves the heat equation on a plate that is partitioned into one square
// tile per rank. Each step exchanges the tiles' edges, averages every cell's four
// neighbours, and sums the heat over all ranks.
//
// The plate starts as x² + y² and its boundary rises by 1 per step. Every cell then
// rises by exactly 1, so each step can verify its tile and the sum.
//
//	mpiexec -n 8 halo [--tile 32] [--time 200ms]
package main

import (
	"context"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/gocx-project/gocx/examples/internal/spmd"
	"github.com/gocx-project/gocx/ucp"
)

const (
	edgeTag ucp.Tag = 1
	// The sums are exact only below 2^53, which a longer plate would exceed.
	maxPlate = 4096
)

var side = pflag.Int("tile", 32, "the cells along a tile's side")

func main() { spmd.Main("halo", setUp) }

// A tile has n by n cells, within a halo of one cell. Steps alternate between its two grids.
type tile struct {
	*spmd.Rank
	n, step         int
	grids           [2][]float64
	edges           []edge
	rim             []int // the cells of the halo that are outside the plate
	heat, plateHeat float64
	requests        [8]ucp.Request
}

// An edge is shared with a neighbour. Its buffers are indexed by grid.
type edge struct {
	peer       *ucp.Endpoint
	own, outer [2]ucp.Buffer
}

// squares is the sum of x² for count values of x from first on.
func squares(first, count int) (sum float64) {
	for x := first; x < first+count; x++ {
		sum += float64(x * x)
	}
	return sum
}

func setUp(ctx context.Context, r *spmd.Rank) (spmd.Step, error) {
	n, columns := *side, 1
	for c := 1; c*c <= r.Size(); c++ {
		if r.Size()%c == 0 {
			columns = c
		}
	}
	rows := r.Size() / columns
	if n < 1 || n > maxPlate/rows {
		return nil, fmt.Errorf("--tile is from 1 to %d on %d ranks, not %d", maxPlate/rows, r.Size(), n)
	}
	row, column, width := r.Rank()/columns, r.Rank()%columns, n+2
	t := &tile{
		Rank: r, n: n,
		heat:      float64(n) * (squares(column*n+1, n) + squares(row*n+1, n)),
		plateHeat: float64(rows*n)*squares(1, columns*n) + float64(columns*n)*squares(1, rows*n),
	}
	for g := range t.grids {
		t.grids[g] = make([]float64, width*width)
	}
	for i := range t.grids[0] {
		t.grids[0][i] = squares(column*n+i%width, 1) + squares(row*n+i/width, 1)
	}
	for _, s := range []struct {
		shared                   bool
		rank, own, outer, stride int
	}{
		{row > 0, r.Rank() - columns, width + 1, 1, 1},
		{row < rows-1, r.Rank() + columns, n*width + 1, (n+1)*width + 1, 1},
		{column > 0, r.Rank() - 1, width + 1, width, width},
		{column < columns-1, r.Rank() + 1, width + n, width + n + 1, width},
	} {
		if !s.shared {
			for i := range n {
				t.rim = append(t.rim, s.outer+i*s.stride)
			}
			continue
		}
		peer, err := r.Endpoint(ctx, s.rank)
		if err != nil {
			return nil, err
		}
		t.edges = append(t.edges, edge{peer, t.line(s.own, s.stride), t.line(s.outer, s.stride)})
	}
	return t.once, nil
}

// line describes n cells of a row or a column, in each grid.
func (t *tile) line(first, stride int) (buffers [2]ucp.Buffer) {
	for g, grid := range t.grids {
		if buffers[g] = ucp.Slice(grid[first : first+t.n]); stride > 1 {
			buffers[g] = ucp.Strided(ucp.Slice(grid[first:]), t.n, 8, 8*stride)
		}
	}
	return buffers
}

func (t *tile) once(ctx context.Context) error {
	g := t.step % 2
	for i := range t.edges {
		e := &t.edges[i]
		e.peer.StartRecv(&t.requests[2*i], ucp.Match{Tag: edgeTag}, e.outer[g])
		e.peer.StartSend(&t.requests[2*i+1], edgeTag, e.own[g])
	}
	if err := spmd.WaitAll(ctx, t.requests[:2*len(t.edges)]); err != nil {
		return err
	}
	old, next := t.grids[g], t.grids[1-g]
	heat := relax(next, old, t.n)
	for _, i := range t.rim {
		next[i] = old[i] + 1
	}
	t.step++
	plateHeat, err := t.Sum(ctx, heat)
	cells := float64(t.n * t.n)
	t.heat, t.plateHeat = t.heat+cells, t.plateHeat+cells*float64(t.Size())
	if err == nil && (heat != t.heat || plateHeat != t.plateHeat) {
		err = fmt.Errorf("step %d: the tile holds %v of %v, and should hold %v of %v", t.step, heat, plateHeat, t.heat, t.plateHeat)
	}
	return err
}

// relax returns the heat of the new cells.
func relax(next, old []float64, n int) (heat float64) {
	width := n + 2
	for start := width + 1; start < (n+1)*width; start += width {
		cells := next[start:][:n]
		above, below, left, right := old[start-width:][:n], old[start+width:][:n], old[start-1:][:n], old[start+1:][:n]
		for x := range cells {
			cell := (above[x] + below[x] + left[x] + right[x]) / 4
			cells[x] = cell
			heat += cell
		}
	}
	return heat
}
