package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
)

// A cell is one benchmark case: a transport, a workload, a message size and options.
type cell struct {
	transport string // sameHost or overTCP
	workload  string
	size      int
	variant   string // options of the side programs, joined by "/"
}

const (
	sameHost = "shm"
	overTCP  = "tcp"

	kiB = 1 << 10
	miB = 1 << 20
	giB = 1 << 30

	cacheLine   = 64
	deepEntries = 10_000
)

// Variant options. Without allocated or registered, buffers come from the heap.
const (
	allocated  = "alloc"
	registered = "reg"
	multi      = "multi"
	blocking   = "blocking"
	untouched  = "untouched"
	noCMA      = "nocma"
	oneCore    = "onecore"
)

var (
	gridSizes = []int{8, 256, 4 * kiB, 16 * kiB, 64 * kiB, miB, 64 * miB}

	shm, tcp, bothTransports = []string{sameHost}, []string{overTCP}, []string{sameHost, overTCP}
	latAndBW                 = []string{"lat", "bw"}
)

// String returns the name that --cells matches.
func (c cell) String() string {
	return strings.TrimSuffix(fmt.Sprintf("%s/%s/%d/%s", c.transport, c.workload, c.size, c.variant), "/")
}

func (c cell) options() []string {
	return strings.FieldsFunc(c.variant, func(r rune) bool { return r == '/' })
}

func (c cell) hasOption(word string) bool { return slices.Contains(c.options(), word) }
func (c cell) isDeep() bool               { return strings.HasPrefix(c.workload, "deep") }
func (c cell) isBatch() bool              { return strings.HasSuffix(c.workload, "_batch") }
func (c cell) isRandom() bool             { return strings.HasPrefix(c.variant, "at=") }

// isPlain reports whether the cell is lat or bw with no options, at any size.
func (c cell) isPlain() bool { return c.variant == "" && slices.Contains(latAndBW, c.workload) }

func (c cell) inGrid() bool { return c.isPlain() && slices.Contains(gridSizes, c.size) }

// tripCount is the number of one-way trips in an iteration.
func (c cell) tripCount() int {
	if slices.Contains([]string{"lat", "bibw", "threads", "fence_lat"}, c.workload) || strings.HasSuffix(c.workload, "_lat") && !c.isOneSided() {
		return 2
	}
	return 1
}

// tripBytes returns the bytes that one trip transfers.
func (c cell) tripBytes() int {
	if c.isBatch() {
		return batchPieces * c.size
	}
	return c.size
}

func allCells(seed uint64) []cell {
	return slices.Concat(
		crossProduct(bothTransports, latAndBW, "", gridSizes...),
		randomCells(seed),
		crossProduct(shm, latAndBW, "", kiB, 8*kiB, 256*kiB, 8*miB),
		crossProduct(tcp, latAndBW, "", 256*kiB),
		[]cell{{sameHost, "lat", 256 * miB, ""}, {sameHost, "bw", giB, ""}},
		crossProduct(shm, latAndBW, multi, 8, 4*kiB, miB),
		crossProduct(tcp, latAndBW, multi, 8),
		crossProduct(shm, latAndBW, blocking, 8, 64*kiB),
		crossProduct(shm, latAndBW, multi+"/"+blocking, 8, 64*kiB),
		crossProduct(tcp, latAndBW, multi+"/"+blocking, 8),
		crossProduct(shm, latAndBW, untouched, 4*kiB, 64*kiB, miB),
		crossProduct(tcp, latAndBW, untouched, miB),
		crossProduct(shm, latAndBW, noCMA, 64*kiB, miB, 8*miB),
		crossProduct(shm, []string{"bw"}, noCMA, 64*miB),
		crossProduct(bothTransports, []string{"bibw", "fanin"}, "", 8, 4*kiB, miB),
		crossProduct(bothTransports, []string{"threads"}, multi, 8, 64*kiB),
		crossProduct(bothTransports, []string{"lat"}, oneCore, 8),
		crossProduct(shm, []string{"deep", "deepwild"}, "", 8),
		featureCells(),
	)
}

func crossProduct(transports, workloads []string, variant string, sizes ...int) (cells []cell) {
	for _, transport := range transports {
		for _, workload := range workloads {
			for _, size := range sizes {
				cells = append(cells, cell{transport, workload, size, variant})
			}
		}
	}
	return cells
}

// randomCells draws a size from each gap of the grid, evenly on a logarithmic scale, and an alignment for each rank.
func randomCells(seed uint64) []cell {
	random := rand.New(rand.NewPCG(seed, 0))
	cells := crossProduct(bothTransports, latAndBW, "", gridSizes[:len(gridSizes)-1]...)
	for i, c := range cells {
		low, high := float64(c.size+1), float64(gridSizes[slices.Index(gridSizes, c.size)+1])
		cells[i].size = int(low * math.Pow(high/low, random.Float64()))
		cells[i].variant = fmt.Sprintf("at=%d,%d", random.IntN(cacheLine), random.IntN(cacheLine))
	}
	return cells
}
