package ucttest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// vectorSize has a slot of 256 bytes for each of [uct.MaxSegments] segments.
const vectorSize = 256 * uct.MaxSegments

// A vectorFixture is a region of pattern(0) and a local buffer of pattern(1), each a part of its allocation.
type vectorFixture struct {
	*pair
	device        *device
	source, whole memory.Span
	local         memory.Span
	target        target
	remote        uct.VectorRemote
}

const vectorMargin = 48

func checkDeviceVectors(p *pair, d *device) {
	for _, check := range []func(*vectorFixture){checkVectorContents, checkVectorOverlap, checkVectorErrors, checkVectorRevoke, checkVectorAllocations} {
		f := &vectorFixture{pair: p, device: d}
		f.source = d.allocateWith(slices.Concat(make([]byte, vectorMargin), pattern(0, vectorSize), make([]byte, vectorMargin))).Slice(vectorMargin, vectorSize)
		f.whole = d.allocateWith(make([]byte, vectorSize+2*vectorMargin))
		f.local = f.whole.Slice(vectorMargin, vectorSize)
		d.write(f.local, pattern(1, vectorSize))
		f.target = p.exportSpan(f.source, uct.RemoteRead)
		f.remote = f.openVector(f.target)
		check(f)
	}
}

func (f *vectorFixture) openVector(t target) uct.VectorRemote {
	remote, isVector := f.open(t).(uct.VectorRemote)
	if !isVector {
		f.Fatal("the transport has CapVectorGet, but its Remote is not a VectorRemote")
	}
	return remote
}

// startVector overwrites its copy of segments afterwards, since the transport must not keep them.
func (f *vectorFixture) startVector(remote uct.VectorRemote, segments []uct.Segment) *completion {
	segments = slices.Clone(segments)
	defer clear(segments)
	return f.start(func(done uct.Completion) error { return remote.GetVector(f.local, segments, done) }, f.a)
}

func (f *vectorFixture) getVector(remote uct.VectorRemote, segments []uct.Segment) error {
	c := f.startVector(remote, segments)
	f.waitUntil("a vector get", c.isDone, f.a)
	return c.err
}

// expectSegments checks that the segments have their bytes of source, and that nothing else has changed. It then resets local.
func (f *vectorFixture) expectSegments(what string, segments []uct.Segment, source []byte) {
	f.Helper()
	expected := pattern(1, vectorSize)
	for _, s := range segments {
		copy(expected[s.LocalOffset:][:s.Length], source[s.RemoteOffset:])
	}
	margin := make([]byte, vectorMargin)
	expectBytes(f, what, f.device.read(f.whole), slices.Concat(margin, expected, margin))
	f.device.write(f.local, pattern(1, vectorSize))
}

// scatterSegments returns segments that are disjoint locally, with offsets and lengths that are multiples of alignment.
func scatterSegments(count, alignment int) []uct.Segment {
	random := rand.New(rand.NewPCG(uint64(count), uint64(alignment)))
	slotUnits := vectorSize / count / alignment
	var segments []uct.Segment
	for _, slot := range random.Perm(count) {
		units := 1 + random.IntN(slotUnits)
		segments = append(segments, uct.Segment{
			LocalOffset:  (slot*slotUnits + random.IntN(slotUnits-units+1)) * alignment,
			RemoteOffset: random.IntN(vectorSize/alignment-units+1) * alignment,
			Length:       units * alignment,
		})
	}
	return segments
}

func checkVectorContents(f *vectorFixture) {
	vectors := [][]uct.Segment{
		{{Length: vectorSize}},
		{{LocalOffset: vectorSize - 1, Length: 1}, {RemoteOffset: vectorSize - 1, Length: 1}},
	}
	for _, count := range []int{1, 3, 100, uct.MaxSegments} {
		vectors = append(vectors, scatterSegments(count, 1), scatterSegments(count, 16))
	}
	for _, segments := range vectors {
		must(f, f.getVector(f.remote, segments))
		f.expectSegments(fmt.Sprint("a vector of ", len(segments)), segments, pattern(0, vectorSize))
	}
}

func checkVectorOverlap(f *vectorFixture) {
	const length = 5000
	must(f, f.getVector(f.remote, []uct.Segment{{Length: length}, {LocalOffset: 16, RemoteOffset: 2 * length, Length: length}}))
	source, got := pattern(0, vectorSize), f.device.read(f.local)
	for i := range length + 16 {
		isFromFirst := i < length && got[i] == source[i]
		isFromSecond := i >= 16 && got[i] == source[2*length+i-16]
		if !isFromFirst && !isFromSecond {
			f.Fatalf("byte %d of two overlapping segments is from neither", i)
		}
	}
}

func checkVectorErrors(f *vectorFixture) {
	valid := uct.Segment{LocalOffset: 100, Length: 8}
	for _, offset := range []int{-8, vectorSize - 7, vectorSize, 1 << 32, math.MaxInt - 7, math.MinInt} {
		err := f.getVector(f.remote, []uct.Segment{valid, {RemoteOffset: offset, Length: 8}})
		expectKind(f, fmt.Sprint("RemoteOffset ", offset), err, status.ErrAccess)
		if f.getVector(f.remote, []uct.Segment{valid, {LocalOffset: offset, Length: 8}}) == nil {
			f.Errorf("LocalOffset %d was accepted", offset)
		}
	}
	for name, segments := range map[string][]uct.Segment{
		"no segments":       nil,
		"too many segments": slices.Repeat([]uct.Segment{valid}, uct.MaxSegments+1),
		"an empty segment":  {valid, {}},
		"a negative length": {valid, {Length: -1}},
	} {
		if f.getVector(f.remote, segments) == nil {
			f.Errorf("a vector with %s was accepted", name)
		}
	}
	writeOnly := f.openVector(f.exportSpan(f.source, uct.RemoteWrite))
	expectKind(f, "without RemoteRead", f.getVector(writeOnly, []uct.Segment{valid}), status.ErrAccess)
	f.target.region.Revoke()
	expectKind(f, "with a revoked key", f.getVector(f.remote, []uct.Segment{valid}), status.ErrAccess)
	f.expectSegments("the buffer after failed vectors", nil, nil)
}

// checkVectorRevoke revokes the key, and reuses the memory, after more and more polls.
func checkVectorRevoke(f *vectorFixture) {
	segments := scatterSegments(100, 16)
	const reused = 0xfe // pattern has no even bytes
	for polls := range 8 {
		f.device.write(f.source, pattern(0, vectorSize))
		t := f.exportSpan(f.source, uct.RemoteRead)
		c := f.startVector(f.openVector(t), segments)
		for range polls {
			f.a.poll()
		}
		t.region.Revoke()
		f.device.write(f.source, slices.Repeat([]byte{reused}, vectorSize))
		f.waitUntil("a vector get", c.isDone, f.a)
		switch first := segments[0].LocalOffset; {
		case c.err == nil:
			f.expectSegments("a vector that succeeded", segments, pattern(0, vectorSize))
			continue
		case f.device.read(f.local)[first] == 0:
			f.expectSegments("a vector that was zeroed", segments, make([]byte, vectorSize))
		default:
			f.expectSegments("a vector that did not start", nil, nil)
		}
		expectKind(f, "a vector from a revoked region", c.err, status.ErrAccess)
	}
}

func checkVectorAllocations(f *vectorFixture) {
	segments := scatterSegments(8, 16)
	f.expectNoDriverAllocations("GetVector", f.repeatable(func(done uct.Completion) error { return f.remote.GetVector(f.local, segments, done) }))
}
