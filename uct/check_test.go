package uct_test

import (
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

func TestCheckAccess(t *testing.T) {
	const read, write = uct.RemoteRead, uct.RemoteWrite
	for _, c := range []struct {
		have, expected       uct.Access
		size, offset, length int
		err                  error
	}{
		{read | write, read, 10, 0, 10, nil},
		{read, read, 10, 10, 0, nil},
		{read, read, math.MaxInt, math.MaxInt - 1, 1, nil},
		{read, write, 10, 0, 1, status.ErrAccess},
		{read, read | write, 10, 0, 1, status.ErrAccess},
		{read, read, 10, 1, 10, status.ErrAccess},
		{read, read, 10, 11, 0, status.ErrAccess},
		{read, read, 10, -1, 1, status.ErrAccess},
		{read, read, 10, 5, -1, status.ErrAccess},
		{read, read, 10, 5, math.MaxInt, status.ErrAccess},
	} {
		if err := uct.CheckAccess(c.have, c.expected, c.size, c.offset, c.length); !errors.Is(err, c.err) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestCheckLength(t *testing.T) {
	for length, expected := range map[int]error{0: nil, 8: nil, 9: status.ErrInvalid, -1: status.ErrInvalid} {
		if err := uct.CheckLength(length, 8); !errors.Is(err, expected) {
			t.Errorf("%d: got %v, expected %v", length, err, expected)
		}
	}
}

// aligned returns memory from the heap, where 64 bytes start on a word; on the stack they need not.
//
//go:noinline
func aligned() []byte { return make([]byte, 64) }

func TestAtomicAgainstArithmetic(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 1000 {
		start, operand := random.Uint64(), random.Uint64()
		op := uct.Atomic{
			Op: uct.AtomicOp(random.IntN(int(uct.CompareSwap) + 1)), Width: 4 << random.IntN(2),
			Operand: operand, Compare: start + random.Uint64N(2),
		}
		results := [...]uint64{
			uct.Add: start + operand, uct.And: start & operand, uct.Or: start | operand,
			uct.Xor: start ^ operand, uct.Swap: operand, uct.CompareSwap: operand,
		}
		if op.Compare != start {
			results[uct.CompareSwap] = start
		}
		mask := uint64(math.MaxUint64) >> (64 - 8*op.Width)
		word := binary.LittleEndian.AppendUint64(aligned()[:0], start)
		old, err := op.Apply(word)
		if got := binary.LittleEndian.Uint64(word); err != nil || old != start&mask || got != start&^mask|results[op.Op]&mask {
			t.Fatalf("%+v on %#x: left %#x, fetched %#x, with %v", op, start, got, old, err)
		}
	}
}

func TestAtomicErrors(t *testing.T) {
	words := aligned()
	for _, c := range []struct {
		op     uct.Atomic
		target []byte
		err    error
	}{
		{uct.Atomic{Width: 8}, words[4:], status.ErrAccess},
		{uct.Atomic{Width: 4}, words[2:], status.ErrAccess},
		{uct.Atomic{Width: 8}, words[:7], status.ErrAccess},
		{uct.Atomic{Width: 4}, nil, status.ErrAccess},
		{uct.Atomic{}, words, status.ErrInvalid},
		{uct.Atomic{Width: 16}, words, status.ErrInvalid},
		{uct.Atomic{Op: uct.CompareSwap + 1, Width: 8}, words, status.ErrInvalid},
	} {
		if _, err := c.op.Apply(c.target); !errors.Is(err, c.err) {
			t.Errorf("%+v on %d bytes: got %v, expected %v", c.op, len(c.target), err, c.err)
		}
	}
}
