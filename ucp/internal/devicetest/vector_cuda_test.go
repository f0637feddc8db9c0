//go:build cuda

package devicetest

import (
	"encoding/binary"
	"slices"
	"testing"
	"time"

	"github.com/gocx-project/gocx/ucp"
	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/cuda/cudatest"
)

func slicePieces(local testBuffer, key *ucp.Key, count, size int) (pieces []ucp.Piece) {
	for offset := 0; offset < count*size; offset += size {
		pieces = append(pieces, ucp.Piece{Local: local.Slice(offset, size), Key: key, Offset: offset})
	}
	return pieces
}

func TestAdjacentDevicePiecesTakeOneRecord(t *testing.T) {
	const count, size = 1100, 4097
	for _, deviceList := range []string{"cuda", "cuda_copy"} {
		t.Run(deviceList, func(t *testing.T) {
			f, i := newInterceptedFixture(t, deviceList)
			local, target := f.newBuffer(onDevice, makePattern(1, count*size)), f.newZeroedBuffer(onDevice, count*size)
			_, key := f.registerAndImport(target)
			var puts, gets []int
			i.onRecord = func(r *record) {
				switch header := r.parseHeader(); {
				case r.kind == wire.Get:
					gets = append(gets, int(binary.LittleEndian.Uint64(r.payload[wire.OffsetSize:])))
				case r.kind == wire.Put:
					puts = append(puts, len(r.payload)-wire.OffsetSize)
				case header != nil && header.Class != wire.ClassGetReply:
					puts = append(puts, header.Length)
				}
			}
			pieces := slicePieces(local, key, count, size)
			f.expectSuccess(f.putBatch(pieces, nil))
			f.expectContents(target, makePattern(1, count*size))
			target.write(makePattern(2, count*size))
			f.expectSuccess(f.getBatch(pieces, nil))
			f.expectContents(local, makePattern(2, count*size))
			expectedGets := []int{count * size}
			if deviceList == "cuda" { // which gets without a record
				expectedGets = nil
			}
			if !slices.Equal(puts, []int{count * size}) || !slices.Equal(gets, expectedGets) {
				t.Errorf("%d adjacent pieces took puts of %v and gets of %v bytes", count, puts, gets)
			}
		})
	}
}

func TestFakeDriverAdjacentDevicePiecesTakeOneCopy(t *testing.T) {
	const count, size = 2000, 4097
	f := newFixture(t, configs[1], true)
	local, target := f.newZeroedBuffer(onDevice, count*size), f.newBuffer(onDevice, makePattern(1, count*size))
	_, key := f.registerAndImport(target)
	calls := countCallsDuring(t, func() { f.expectSuccess(f.getBatch(slicePieces(local, key, count, size), nil)) })
	f.expectContents(local, makePattern(1, count*size))
	if calls["cuMemcpyAsync"] != 1 || calls["cuMemcpyBatchAsync_v2"] != 0 {
		t.Errorf("%d adjacent pieces took these calls: %v", count, calls)
	}
}

func TestScatteredPutsTakeFewRecords(t *testing.T) {
	f, i := newInterceptedFixture(t, "cuda")
	s := newScatterFixture(f, vectorPieceCount)
	vectors, segments := 0, 0
	i.onRecord = func(r *record) {
		if header := r.parseHeader(); header != nil && header.Class == wire.ClassPutVector {
			vectors++
			segments += len(header.ClassHeader) / wire.SegmentSize
		}
	}
	f.expectSuccess(f.putBatch(s.pieces, nil))
	f.expectContents(s.target, s.applyPuts(makePattern(1, s.localSize)))
	if vectors != 3 || segments != vectorPieceCount || readCounter(f.b, "direct_reads") != vectors {
		t.Errorf("%d pieces took %d vectors with %d segments, and %d reads", vectorPieceCount, vectors, segments, readCounter(f.b, "direct_reads"))
	}
}

func TestScatteredBatchesFallBackWhereMemoryCannotBeExported(t *testing.T) {
	for _, kind := range []cudatest.Kind{cudatest.Pooled, cudatest.VirtualPrivate, cudatest.Managed} {
		t.Run(string(kind), func(t *testing.T) {
			f, s := newFixture(t, configs[1], true), newScatter(vectorPieceCount)
			exportable := f.newBuffer(onDevice, makePattern(1, s.localSize))
			private, _ := f.newGPUBuffer(kind, 0, makePattern(1, s.localSize))
			target := f.newZeroedBuffer(onDevice, s.remoteSize)
			_, key := f.registerAndImport(target)
			// The failure comes between two runs that can be exported.
			pieces := s.getPieces(exportable, key)
			copy(pieces[2500:], s.getPieces(private, key)[2500:4900])
			f.expectSuccess(f.putBatch(pieces, nil))
			f.expectContents(target, s.applyPuts(makePattern(1, s.localSize)))

			source, _ := f.newGPUBuffer(kind, 0, makePattern(2, s.remoteSize))
			_, key = f.registerAndImport(source)
			exportable.write(make([]byte, s.localSize))
			f.expectSuccess(f.getBatch(s.getPieces(exportable, key), nil))
			f.expectContents(exportable, s.applyGets(makePattern(2, s.remoteSize)))
		})
	}
}

func TestFakeDriverScatteredBatchesFallBackWhereMemoryCannotBeMapped(t *testing.T) {
	p, s := newPeer(t, "CUDA_FAKE_FAIL=cuIpcOpenMemHandle_v2:801"), newScatter(2101)
	cudatest.Fail(t, "cuIpcOpenMemHandle_v2", 0, cudatest.Always, cudatest.NotSupported)
	key, err := p.ab.Import(p.runCommand(command{Operation: opRegister, Kind: cudatest.Device, Size: s.remoteSize}).Key)
	p.must(err)
	source, readback := p.newBuffer(onDevice, makePattern(1, s.localSize)), p.newZeroedBuffer(onDevice, s.localSize)
	p.expectSuccess(p.putBatch(s.getPieces(source, key), nil))
	p.expectSuccess(p.getBatch(s.getPieces(readback, key), nil))
	p.expectContents(readback, s.applyGets(s.applyPuts(makePattern(1, s.localSize))))
}

func TestAPeerDiesUnderScatteredBatches(t *testing.T) {
	p, s := newPeer(t), newScatter(vectorPieceCount)
	// Virtual memory cannot be mapped without the peer's help.
	key, err := p.ab.Import(p.runCommand(command{Operation: opRegister, Kind: cudatest.Virtual, Size: s.remoteSize}).Key)
	p.must(err)
	source, destination := p.newBuffer(onDevice, makePattern(1, s.localSize)), p.newZeroedBuffer(onDevice, s.localSize)
	p.stop()
	puts, gets := p.putBatch(s.getPieces(source, key), &ucp.Notice{}), p.getBatch(s.getPieces(destination, key), nil)
	p.pollBriefly()
	p.must(p.process.Kill())
	p.expectFailure(puts, ucp.ErrPeerLost)
	p.expectFailure(gets, ucp.ErrPeerLost)
	p.expectContents(destination, make([]byte, s.localSize))
}

// Each case changes the RTS of a vector put, as a faulty peer might have written it.
func TestAMalformedVectorPutIsRefused(t *testing.T) {
	const guardSize, protocolError = 4096, -1
	type vectorPut struct {
		*record
		header                   *wire.MessageHeader
		hostToken, readOnlyToken uint64
		regionSize               int
	}
	setLastSegment := func(v vectorPut, segment uct.Segment) {
		wire.AppendSegment(v.header.ClassHeader[:len(v.header.ClassHeader)-wire.SegmentSize], segment)
	}
	cases := map[string]struct {
		change   func(v vectorPut)
		expected int // the status in the ATS
	}{
		"past the region": {func(v vectorPut) { setLastSegment(v, uct.Segment{LocalOffset: v.regionSize - 1, Length: 2}) }, wire.StatusUnreachable},
		"past the source": {func(v vectorPut) { setLastSegment(v, uct.Segment{RemoteOffset: v.header.Length - 1, Length: 2}) }, wire.StatusUnreachable},
		"empty segment":   {func(v vectorPut) { setLastSegment(v, uct.Segment{}) }, wire.StatusUnreachable},
		"largest fields": {func(v vectorPut) {
			setLastSegment(v, uct.Segment{LocalOffset: 1<<48 - 1, RemoteOffset: 1<<48 - 1, Length: 1<<32 - 1})
		}, wire.StatusUnreachable},
		"host region":      {func(v vectorPut) { v.label = v.hostToken }, wire.StatusUnreachable},
		"read-only region": {func(v vectorPut) { v.label = v.readOnlyToken }, wire.StatusDenied},
		"unknown region":   {func(v vectorPut) { v.label++ }, wire.StatusDenied},
		"unknown lane":     {func(v vectorPut) { v.header.Tail[0] = 200 }, wire.StatusUnreachable},
		"message lane":     {func(v vectorPut) { v.header.Tail[0] = 0 }, wire.StatusUnreachable},
		"malformed key":    {func(v vectorPut) { v.header.Tail[1] = 255 }, wire.StatusUnreachable},
		"zeroed key":       {func(v vectorPut) { clear(v.header.Tail[2:]) }, wire.StatusUnreachable},
		"eager": {func(v vectorPut) {
			v.header.ID, v.kind = 0, wire.EagerFirst
			v.header.Put(v.payload)
		}, protocolError},
		"partial segment": {func(v vectorPut) {
			v.header.ClassHeader = v.header.ClassHeader[:len(v.header.ClassHeader)-1]
			v.header.Put(v.payload)
		}, protocolError},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			f, i := newInterceptedFixture(t, "cuda")
			s := newScatter(11)
			source := f.newBuffer(onDevice, makePattern(1, s.localSize))
			guarded := f.newZeroedBuffer(onDevice, s.remoteSize+2*guardSize)
			_, key := f.registerAndImport(testBuffer{Buffer: guarded.Slice(guardSize, s.remoteSize)})
			registerOther := func(buffer testBuffer, access ucp.Access) (token uint64) {
				region, err := f.context.Register(buffer.Buffer, ucp.RegionConfig{Access: access})
				f.must(err)
				parsed, err := wire.ParseRegionKey(region.Key())
				f.must(err)
				return parsed.Token
			}
			host, readOnly := f.newZeroedBuffer(onHost, s.remoteSize), f.newZeroedBuffer(onDevice, s.remoteSize)
			v := vectorPut{hostToken: registerOther(host, ucp.RemoteAll), readOnlyToken: registerOther(readOnly, ucp.RemoteRead), regionSize: s.remoteSize}
			status := protocolError
			i.onRecord = func(r *record) {
				if header := r.parseHeader(); header != nil && header.Class == wire.ClassPutVector {
					v.record, v.header = r, header
					c.change(v)
				} else if r.kind == wire.ATS && r.label == v.header.ID {
					status = int(binary.LittleEndian.Uint64(r.payload))
				}
			}
			request, expected := f.putBatch(s.getPieces(source, key), nil), make([]byte, guarded.Len())
			switch c.expected {
			case protocolError:
				f.waitUntil(request.Done)
				f.expectError(f.ba.Err(), ucp.ErrProtocol)
				if warnings := f.logs.TakeAll(); len(warnings) != 1 {
					t.Errorf("expected one warning of the dropped peer, got %v", warnings)
				}
			case wire.StatusDenied:
				f.expectFailure(request, ucp.ErrAccess)
			default: // the pieces are sent again, one by one
				f.expectSuccess(request)
				copy(expected[guardSize:], s.applyPuts(makePattern(1, s.localSize)))
			}
			if status != c.expected {
				t.Errorf("the ATS has status %d, expected %d", status, c.expected)
			}
			f.expectContents(guarded, expected)
			f.expectContents(host, make([]byte, s.remoteSize))
			f.expectContents(readOnly, make([]byte, s.remoteSize))
		})
	}
}

func TestFakeDriverAllocateWaitsForTheMemoryOfAClosedRegion(t *testing.T) {
	f := newSingleWorkerFixture(t, configs[1], true)
	config := ucp.RegionConfig{Memory: f.gpu.kind()}
	t.Setenv("CUDA_FAKE_MEMORY_MIB", "64")
	const size = 40 << 20
	region, err := f.context.Allocate(size, config)
	f.must(err)
	_, err = f.context.Allocate(size, config)
	f.expectError(err, ucp.ErrLimit)

	finishKernel := cudatest.StartKernel(t, 0) // which the free waits for
	f.must(region.Close())
	time.AfterFunc(50*time.Millisecond, finishKernel)
	_, err = f.context.Allocate(size, config)
	f.must(err)
}
