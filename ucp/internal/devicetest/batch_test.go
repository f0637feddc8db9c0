//go:build cuda

package devicetest

import (
	"context"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"

	"github.com/gocx-project/gocx/ucp"
)

const pieceCount, pieceSize = 100_000, 64

// scatterPieces returns pieces of local whose offsets in the key's region are a permutation, and the bytes
// that local has when they match a region of makePattern(seed).
func scatterPieces(local testBuffer, key *ucp.Key, seed int) (pieces []ucp.Piece, contents []byte) {
	remote := makePattern(seed, pieceCount*pieceSize)
	for slot, block := range rand.New(rand.NewPCG(1, 2)).Perm(pieceCount) {
		pieces = append(pieces, ucp.Piece{Local: local.Slice(slot*pieceSize, pieceSize), Key: key, Offset: block * pieceSize})
		contents = append(contents, remote[block*pieceSize:][:pieceSize]...)
	}
	return pieces, contents
}

func TestScatteredBatchesBetweenProcesses(t *testing.T) {
	p := newPeer(t)
	const size = pieceCount * pieceSize
	for _, kind := range directKinds {
		key, err := p.ab.Import(p.runCommand(command{Operation: opRegister, Kind: kind, Size: size, Seed: 1, Keep: true}).Key)
		p.must(err)
		local, _ := p.newGPUBuffer(kind, 0, make([]byte, size))
		pieces, expected := scatterPieces(local, key, 1)
		p.must(p.ab.GetBatch(p.ctx, pieces, nil))
		p.expectContents(local, expected)

		_, next := scatterPieces(local, key, 2)
		local.write(next)
		p.must(p.ab.PutBatch(p.ctx, pieces, nil))
		p.runCommand(command{Operation: opCheck, Size: size, Seed: 2})
	}
}

// Both workers are in this process, so the counts include the target's.
func TestFakeDriverABatchTakesNoCallOrAllocationPerPiece(t *testing.T) {
	f := newFixture(t, configs[1], false)
	const size, limit = pieceCount * pieceSize, pieceCount / 20
	target, local := f.newBuffer(onDevice, makePattern(1, size)), f.newZeroedBuffer(onDevice, size)
	_, key := f.registerAndImport(target)
	pieces, expected := scatterPieces(local, key, 1)
	measure := func(name string, batch func(context.Context, []ucp.Piece, *ucp.Notice) error) {
		var before, after runtime.MemStats
		calls := countCallsDuring(t, func() {
			runtime.ReadMemStats(&before)
			f.must(batch(f.ctx, pieces, nil))
			runtime.ReadMemStats(&after)
		})
		callCount := 0
		for function, count := range calls {
			// Polls depend on how long the fake driver takes, and each enters and leaves the context.
			if !strings.HasSuffix(function, "Query") && !strings.HasPrefix(function, "cuCtx") && !strings.HasPrefix(function, "cuThread") {
				callCount += count
			}
		}
		if allocations := after.Mallocs - before.Mallocs; callCount > limit || allocations > limit {
			t.Errorf("a %s batch of %d pieces took %d allocations and these calls: %v", name, pieceCount, allocations, calls)
		}
	}
	measure("get", f.ab.GetBatch)
	f.expectContents(local, expected)
	target.write(make([]byte, size))
	measure("put", f.ab.PutBatch)
	f.expectContents(target, makePattern(1, size))
}
