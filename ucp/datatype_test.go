package ucp

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"unsafe"
)

// A recordingPacker packs data, and fails if an offset is out of order or it reaches failAt.
type recordingPacker struct {
	data         []byte
	length, next int
	failAt       int
	fail         func() error
}

func (p *recordingPacker) Len() int { return p.length }

func (p *recordingPacker) Pack(dst []byte, offset int) error {
	return p.advance(offset, copy(dst, p.data[offset:][:len(dst)]))
}

func (p *recordingPacker) Unpack(src []byte, offset int) error {
	return p.advance(offset, copy(p.data[offset:][:len(src)], src))
}

func (p *recordingPacker) advance(offset, n int) error {
	if offset != p.next {
		return fmt.Errorf("offset %d, where %d was next", offset, p.next)
	}
	if p.next += n; p.fail != nil && p.next > p.failAt {
		return p.fail()
	}
	return nil
}

// A testBuffer is a Buffer over zeroed memory, and the runs of that memory that it is meant to describe.
type testBuffer struct {
	Buffer
	memory []byte
	runs   [][]byte
}

func (s testBuffer) fill(data []byte) testBuffer {
	for _, run := range s.runs {
		data = data[copy(run, data):]
	}
	return s
}

// requireContents requires data at the start of s, and nothing behind it or in the gaps.
func (f *fixture) requireContents(s testBuffer, data []byte) {
	f.Helper()
	f.requireBytes(slices.Concat(s.runs...)[:len(data)], data)
	f.requireEqual("bytes written", len(s.memory)-bytes.Count(s.memory, []byte{0}), len(data))
}

func newStridedTestBuffer(within Buffer, memory []byte, size, block, stride int) testBuffer {
	s := testBuffer{Buffer: Strided(within, size/max(block, 1), block, stride), memory: memory}
	for at := 0; len(s.runs)*block < size; at += stride {
		s.runs = append(s.runs, memory[at:][:block])
	}
	return s
}

type particle struct {
	Position [2]float64
	Mass     float32
	ID       int32
}

// A bufferLayout makes test buffers of a multiple of 24 bytes out of a region of over twice that.
type bufferLayout struct {
	name string
	make func(region *Region, size int) testBuffer
}

var bufferLayouts = []bufferLayout{
	{"bytes", func(_ *Region, size int) testBuffer {
		memory := make([]byte, size+2)
		return testBuffer{Bytes(memory[1:][:size]), memory, [][]byte{memory[1:][:size]}}
	}},
	{"typed", func(_ *Region, size int) testBuffer {
		particles := make([]particle, size/24+1)
		memory := unsafe.Slice((*byte)(unsafe.Pointer(&particles[0])), size+24)
		return testBuffer{Slice(particles[:size/24]), memory, [][]byte{memory[:size]}}
	}},
	{"vector", func(_ *Region, size int) testBuffer {
		s := testBuffer{memory: make([]byte, size+8)}
		rest := s.memory
		for _, n := range []int{0, size / 24, size / 2, 0, size / 8, size / 3, 0} { // from the end backwards
			s.runs, rest = append(s.runs, rest[len(rest)-n:]), rest[:len(rest)-n-1]
		}
		s.Buffer = Vector(s.runs...)
		return s
	}},
	{"column", func(_ *Region, size int) testBuffer {
		memory := make([]byte, 2*size)
		return newStridedTestBuffer(Bytes(memory), memory, size, 8, 16)
	}},
	{"rows", func(_ *Region, size int) testBuffer {
		memory := make([]byte, size+10)
		return newStridedTestBuffer(Bytes(memory), memory, size, size/3, size/3+5)
	}},
	{"packed", func(_ *Region, size int) testBuffer {
		p := &recordingPacker{data: make([]byte, size), length: size}
		return testBuffer{Packed(p), p.data, [][]byte{p.data}}
	}},
	{"region", func(region *Region, size int) testBuffer {
		memory := region.Bytes()[:size+6]
		clear(memory)
		return testBuffer{region.Slice(3, size), memory, [][]byte{memory[3:][:size]}}
	}},
	{"strided region", func(region *Region, size int) testBuffer {
		memory := region.Bytes()[:2*size]
		clear(memory)
		return newStridedTestBuffer(region.Slice(0, 2*size), memory, size, 12, 13)
	}},
}

// A transferMethod starts to move one Buffer into another.
type transferMethod struct {
	name  string
	start func(f *fixture, send, receive *Request, from, to Buffer)
}

var (
	byExpectedTag = transferMethod{"expected", func(f *fixture, send, receive *Request, from, to Buffer) {
		f.b.StartRecv(receive, AnyTag, to)
		f.ab.StartSend(send, 0, from)
	}}
	byUnexpectedTag = transferMethod{"unexpected", func(f *fixture, send, receive *Request, from, to Buffer) {
		f.waitForUnexpected(f.b, 1, func() { f.ab.StartSend(send, 0, from) })
		f.ba.StartRecv(receive, AnyTag, to)
	}}
	byHandler = transferMethod{"active", func(f *fixture, send, receive *Request, from, to Buffer) {
		next := f.keepMessages(f.b, 1)
		f.ab.StartSendMessage(send, 1, getPayload(9, 5), from)
		m := next()
		f.requireBytes(m.Header, getPayload(9, 5))
		m.StartFetch(receive, to)
	}}
	byStream = transferMethod{"stream", func(f *fixture, send, receive *Request, from, to Buffer) {
		f.ba.Stream().StartReadFull(receive, to)
		f.ab.Stream().StartWrite(send, from)
	}}
	messageMethods = []transferMethod{byExpectedTag, byUnexpectedTag, byHandler}
	allMethods     = []transferMethod{byExpectedTag, byUnexpectedTag, byHandler, byStream}

	// Buffers are the same to both kinds of worker, and a default one is slower to test.
	datatypeSetups = append(
		keepSingleOwner(combineSetups([]transportConfig{overSelf, overCMA, overTCP, overSim, overFaultySim}, forceEager, forceRendezvousCopy, forceRendezvousGet)),
		append(keepSingleOwner(combineSetups([]transportConfig{overShm}, byCost)), keepSharedWorkers(combineSetups(peerTransports, byCost))...)...)
	datatypeSizes = []int{0, 24, 4008, 72000}
)

// A regionSet has the regions for a fixture's test buffers.
type regionSet struct {
	*fixture
	source, target *Region
}

func newRegionSet(f *fixture) regionSet {
	source, err := f.context.Allocate(2*rendezvousSize+8, RegionConfig{})
	f.requireNoError(err)
	target, err := f.context.Allocate(2*rendezvousSize+8, RegionConfig{})
	f.requireNoError(err)
	return regionSet{f, source, target}
}

func (regions regionSet) checkTransfer(by transferMethod, from, to bufferLayout, size, capacity int) {
	defer func() {
		if regions.Failed() {
			regions.Logf("%s: %d bytes from %s into %d of %s", by.name, size, from.name, capacity, to.name)
		}
	}()
	var send, receive Request
	data, target := getPayload(size, size), to.make(regions.target, capacity)
	by.start(regions.fixture, &send, &receive, from.make(regions.source, size).fill(data).Buffer, target.Buffer)
	info, err := regions.waitRequest(&receive)
	if capacity < size {
		regions.requireErrorIs(err, ErrTruncated)
	} else {
		regions.requireNoError(err)
	}
	regions.requireEqual("info", info, Info{0, size, regions.ba})
	regions.requireContents(target, data[:min(size, capacity)])
	regions.requireSuccess(&send)
}

// Each setup takes every pairing by every transfer method, and the sizes rotate among them.
func TestDatatypesInEveryPairing(t *testing.T) {
	runParallel(t, datatypeSetups, func(f *fixture) {
		regions := newRegionSet(f)
		for i, from := range bufferLayouts {
			for j, to := range bufferLayouts {
				for k, by := range allMethods {
					size := datatypeSizes[(i+j+k+len(f.Name()))%len(datatypeSizes)]
					regions.checkTransfer(by, from, to, size, size)
				}
			}
		}
	})
}

func TestLongDatatypes(t *testing.T) {
	runParallel(t, keepSingleOwner(combineSetups(peerTransports, byCost)), func(f *fixture) {
		regions := newRegionSet(f)
		for i, from := range bufferLayouts {
			regions.checkTransfer(allMethods[i%len(allMethods)], from, from, rendezvousSize, rendezvousSize)
			regions.checkTransfer(byExpectedTag, from, bufferLayouts[(i+3)%len(bufferLayouts)], rendezvousSize, rendezvousSize)
		}
	})
}

func TestDatatypesOfAnotherLength(t *testing.T) {
	runParallel(t, datatypeSetups, func(f *fixture) {
		regions := newRegionSet(f)
		for i, to := range bufferLayouts {
			for j, size := range datatypeSizes[1:] {
				by, from := messageMethods[(i+j)%len(messageMethods)], bufferLayouts[(i+j+len(f.Name()))%len(bufferLayouts)]
				regions.checkTransfer(by, from, to, size, size-24)
				regions.checkTransfer(by, from, to, size, size+24)
			}
		}
	})
}

func TestFailingPackers(t *testing.T) {
	errPacker := errors.New("the packer's own error")
	runParallel(t, datatypeSetups, func(f *fixture) {
		for expected, fail := range map[error]func() error{errPacker: func() error { return errPacker }, ErrInvalid: func() error { panic("a bug") }} {
			for _, size := range datatypeSizes[1:] {
				failing := func() Buffer {
					return Packed(&recordingPacker{data: slices.Clone(getPayload(1, size)), length: size, failAt: size - 1, fail: fail})
				}
				var send, receive Request
				for _, by := range messageMethods {
					by.start(f, &send, &receive, Bytes(getPayload(1, size)), failing())
					f.requireFailure(&receive, expected)
					f.requireSuccess(&send)
				}

				// The receive gets the next message if nothing of the first had been sent.
				recv := startRecv(f.b, AnyTag, size)
				f.ab.StartSend(&send, 1, failing())
				f.requireFailure(&send, expected)
				next := startSend(f.ab, 2, getPayload(2, 8))
				if _, err := f.waitRequest(&recv.Request); err != nil {
					f.requireErrorIs(err, ErrWithdrawn)
					recv = startRecv(f.b, AnyTag, size)
				}
				f.requireReceived(recv, f.ba, 2, getPayload(2, 8))
				f.requireSuccess(next)

				f.ab.Stream().StartWrite(&send, failing())
				f.requireStreamData(f.ba, getPayload(1, f.requireFailure(&send, expected).Length))
				byStream.start(f, &send, &receive, Bytes(getPayload(3, size)), failing())
				f.requireStreamData(f.ba, getPayload(3, size)[f.requireFailure(&receive, expected).Length:])
				f.requireSuccess(&send)
			}
		}
	})
}

func TestBadBuffersFailEveryOperation(t *testing.T) {
	f := newFixture(t, setup{transport: overShm, protocol: byCost, singleOwner: true})
	region, err := f.context.Allocate(64, RegionConfig{})
	f.requireNoError(err)
	memory := Bytes(make([]byte, 64))
	type nested struct {
		N     int
		Inner [2]struct{ P *int }
	}
	next := f.keepMessages(f.b, 1)
	requireRejected := func(buffer Buffer, kind error, text string) {
		f.requireSuccess(startActiveMessage(f.ab, 1, nil, nil))
		for _, start := range []func(*Request, Buffer){
			func(q *Request, b Buffer) { f.ab.StartSend(q, 1, b) },
			func(q *Request, b Buffer) { f.ab.StartSendSync(q, 1, b) },
			func(q *Request, b Buffer) { f.ab.StartSendMessage(q, 1, nil, b) },
			func(q *Request, b Buffer) { f.b.StartRecv(q, AnyTag, b) },
			func(q *Request, b Buffer) { f.ba.StartRecv(q, AnyTag, b) },
			next().StartFetch, f.ab.Stream().StartWrite, f.ba.Stream().StartRead, f.ba.Stream().StartReadFull,
		} {
			var request Request
			start(&request, buffer)
			_, err := request.Result()
			f.requireErrorIs(err, kind)
			f.assertContains(err.Error(), text)
		}
	}
	for text, buffers := range map[string][]Buffer{
		"holds pointers": {
			Slice([]*int{nil}), Slice([]string{}), Slice([][]byte{nil}), Slice([]any{1}), Slice([]map[int]int{nil}), Slice([]func(){nil}),
			Slice([]chan int{nil}), Slice([]unsafe.Pointer{nil}), Slice([]nested{{}}), Strided(Slice([]*int{nil}), 0, 0, 0),
		},
		"with a stride of":     {Strided(memory, -1, 8, 8), Strided(memory, 1, -8, 8), Strided(memory, 2, 8, 7), Strided(memory, 2, 8, -8)},
		"do not fit in 64":     {Strided(memory, 1, 65, 65), Strided(memory, 2, 8, 57), Strided(memory, math.MaxInt, 2, math.MaxInt)},
		"a contiguous one":     {Strided(Vector(nil), 0, 0, 0), Strided(Strided(memory, 2, 8, 16), 1, 1, 1)},
		"a region of 64":       {region.Slice(-1, 1), region.Slice(1, 64), region.Slice(1, math.MaxInt), Strided(region.Slice(0, 65), 1, 1, 1)},
		"a nil Packer":         {Packed(nil)},
		"exceeds the limit of": {Packed(&recordingPacker{length: -1}), Packed(&recordingPacker{length: MaxLength + 1})},
	} {
		for _, buffer := range buffers {
			requireRejected(buffer, ErrInvalid, text)
		}
	}
	plain, strided := region.Slice(0, 8), Strided(region.Slice(0, 64), 2, 8, 16)
	f.requireNoError(region.Close())
	requireRejected(plain, ErrClosed, "region")
	requireRejected(strided, ErrClosed, "region")
	f.requireDelivery(f.ab, f.ba)
}
