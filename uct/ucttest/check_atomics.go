package ucttest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

func checkAtomics(p *pair, width int) {
	const offset, start, operand = 64, 0xfedcba98_f6543210, 0x0ff00ff0_aa55aa55
	word := func(value uint64) []byte {
		if width == 4 {
			return binary.NativeEndian.AppendUint32(nil, uint32(value))
		}
		return binary.NativeEndian.AppendUint64(nil, value)
	}
	mask := ^uint64(0) >> (64 - 8*width)
	expected := pattern(0, regionSize)
	t := p.exportRegion(expected, uct.RemoteAtomic)
	remote := p.open(t)
	run := func(op uct.Atomic, offset int, old *uint64) error {
		return p.apply(func(done uct.Completion) error { return remote.Atomic(op, offset, old, done) })
	}
	for _, c := range []struct {
		op              uct.AtomicOp
		compare, result uint64
	}{
		{op: uct.Add, result: (start + operand) % (1 << 64)},
		{op: uct.And, result: start & operand},
		{op: uct.Or, result: start | operand},
		{op: uct.Xor, result: start ^ operand},
		{op: uct.Swap, result: operand},
		{op: uct.CompareSwap, compare: start, result: operand},
		{op: uct.CompareSwap, compare: start + 1, result: start},
	} {
		for _, old := range []*uint64{new(^uint64(0)), nil} {
			copy(t.bytes[offset:], word(start))
			must(p, run(uct.Atomic{Op: c.op, Width: width, Operand: operand & mask, Compare: c.compare & mask}, offset, old))
			copy(expected[offset:], word(c.result))
			expectBytes(p, fmt.Sprint("the region after operation ", c.op), t.bytes, expected)
			if old != nil && *old != start&mask {
				p.Errorf("operation %d fetched %#x, expected %#x", c.op, *old, start&mask)
			}
		}
	}
	for _, skew := range []int{1, width / 2, width - 1} {
		expectKind(p, "a misaligned atomic", run(uct.Atomic{Op: uct.Swap, Width: width}, offset+skew, nil), status.ErrAccess)
	}
	expectKind(p, "an atomic on 2 bytes", run(uct.Atomic{Op: uct.Swap, Width: 2}, offset, nil), status.ErrInvalid)
	expectKind(p, "an unknown atomic", run(uct.Atomic{Op: uct.CompareSwap + 1, Width: width}, offset, nil), status.ErrInvalid)
	expectBytes(p, "the region after refused operations", t.bytes, expected)
}

// checkAtomicity draws tickets from one counter, remotely and with the owner's CPU at once.
func checkAtomicity(p *pair) {
	const each = 2000
	t := p.exportRegion(make([]byte, regionSize), uct.RemoteAtomic)
	remote, counter, tickets := p.open(t), (*atomic.Uint64)(unsafe.Pointer(&t.bytes[0])), make([]uint64, 2*each)
	var owner sync.WaitGroup
	defer owner.Wait()
	owner.Go(func() {
		for i := range each {
			for counter.Load() < uint64(2*i) && p.ctx.Err() == nil && !p.Failed() { // keeps the two level
				runtime.Gosched()
			}
			tickets[each+i] = counter.Add(1) - 1
		}
	})
	for i := range each {
		p.start(func(done uct.Completion) error {
			return remote.Atomic(uct.Atomic{Op: uct.Add, Width: 8, Operand: 1}, 0, &tickets[i], done)
		}, p.a)
	}
	must(p, p.do(p.a.ep.Flush, p.a))
	owner.Wait()
	expectEachOnce(p, tickets)
}

// checkAtomicsAcrossEndpoints draws tickets from one counter through two endpoints at once.
func checkAtomicsAcrossEndpoints(p *pair) {
	t := p.exportRegion(make([]byte, regionSize), uct.RemoteAtomic)
	second, far := p.connect()
	must(p, second.Start(p.a))
	defer func() { must(p, errors.Join(second.Close(), far.Close())) }()
	other, err := second.Import(t.key)
	must(p, err)
	p.a.closers = append(p.a.closers, other.Close)
	remotes, tickets := []uct.Remote{p.open(t), other}, make([]uint64, 1000)
	for i := range tickets {
		p.start(func(done uct.Completion) error {
			return remotes[i%2].Atomic(uct.Atomic{Op: uct.Add, Width: 8, Operand: 1}, 0, &tickets[i], done)
		}, p.a)
	}
	must(p, errors.Join(p.do(p.a.ep.Flush, p.a), p.do(second.Flush, p.a)))
	expectEachOnce(p, tickets)
}

func expectEachOnce(p *pair, tickets []uint64) {
	slices.Sort(tickets)
	for i, ticket := range tickets {
		if ticket != uint64(i) {
			p.Fatalf("ticket %d was lost or drawn twice", i)
		}
	}
}
