package ucp

import (
	"encoding/binary"

	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/uct"
)

const fakeRegionSize = MaxInlineData + 64

// importFakeKey returns a key to a region that the fake peer pretends to have.
func (p *fakePeer) importFakeKey(transports ...wire.TransportKey) *Key {
	key, err := p.ep.Import((&wire.RegionKey{Token: 1, Length: fakeRegionSize, Access: RemoteAll, Transports: transports}).Encode())
	if err != nil {
		panic(err)
	}
	return key
}

// scriptedRMA is the one-sided part of a script.
type scriptedRMA struct {
	*fakePeer
	fixture *fixture
	region  *Region // has a margin of zeros at each end of memory
	token   uint64
	memory  []byte
	keys    [2]*Key // by messages, and direct
}

const guardBytes = 64

func newScriptedRMA(f *fixture, p *fakePeer, c *Context) *scriptedRMA {
	a := &scriptedRMA{fakePeer: p, fixture: f, memory: make([]byte, fakeRegionSize+2*guardBytes)}
	var err error
	a.region, err = c.Register(Bytes(a.memory[guardBytes:][:fakeRegionSize]), RegionConfig{Access: RemoteAll})
	f.requireNoError(err)
	a.token = f.parseKey(a.region).Token
	a.keys = [2]*Key{p.importFakeKey(), p.importFakeKey(wire.TransportKey{Name: "fake", Key: []byte{1}})}
	return a
}

// injectRequest has the peer access the region, or a range just outside it.
func (a *scriptedRMA) injectRequest(x byte, length int, z byte) {
	token := a.token + uint64(x/240)
	offset := []uint64{0, 8, 3, uint64(fakeRegionSize - length), uint64(fakeRegionSize - length + 1), fakeRegionSize, 1 << 63, ^uint64(7)}[z%8]
	header := binary.LittleEndian.AppendUint64(nil, offset)
	switch x % 8 {
	case 0:
		a.injectRecord(wire.Put, token, append(header, getPayload(0, length)...))
	case 1, 2:
		a.injectMessageHeader(token, wire.MessageHeader{Length: length, ID: a.nextRTSID(), Class: wire.ClassPut, ClassHeader: header, Tail: getPayload(0, int(z/8%4))})
	case 3:
		if !a.inEagerMessage() {
			a.injectMessageHeader(token, wire.MessageHeader{Length: length, Class: wire.ClassPut, ClassHeader: header})
		}
	case 4:
		op := Atomic{Op: uct.AtomicOp(x / 8 % 7), Width: int(z / 8 % 4 * 4), Operand: 1}
		a.injectRecord(wire.Atomic, token, wire.AppendAtomic(nil, op, int(offset%MaxLength), z > 128))
	case 5, 6:
		a.injectRecord(wire.Get, token, wire.ControlPayload{First: offset, Second: uint64(length)}.Append(nil))
	default:
		if a.injectControl(wire.Flush, 0, 0); z > 240 {
			a.fixture.requireNoError(a.region.Close())
		}
	}
}

// start makes a call on this side.
func (a *scriptedRMA) start(x byte, length int, z byte) *Request {
	key, request := a.keys[z%2], new(Request)
	if z > 200 {
		a.ep.Fence()
	}
	if z == 255 {
		defer func() { a.fixture.requireNoError(key.Close()) }()
	}
	pieces := []Piece{{Bytes(make([]byte, length)), key, 0}, {Bytes(make([]byte, z)), a.keys[x/8%2], 8}}
	switch x % 8 {
	case 0:
		return startPut(key, 0, getPayload(0, length))
	case 1:
		return &startGet(key, 0, length).Request
	case 2:
		return startApply(key, 0, addOne)
	case 3:
		return startFetchOp(key, 0, addOne)
	case 4:
		return startFlush(a.ep)
	case 5:
		return startFlush(a.w)
	case 6:
		a.ep.StartPutBatch(request, pieces, &Notice{})
	default:
		a.ep.StartGetBatch(request, pieces, &Notice{})
	}
	return request
}

// injectReply delivers the expected reply, since most others end the script.
func (a *scriptedRMA) injectReply(x byte, length int, z byte) {
	expectedLength, isGet, expected := testNextReply(a.ep)
	if !expected {
		return
	}
	if z < 250 {
		length = expectedLength
	}
	switch {
	case x%8 == 0:
		a.injectRecord(wire.Reply, wire.StatusDenied, nil)
	case x%8 < 4 || !isGet || a.inEagerMessage():
		a.injectRecord(wire.Reply, wire.StatusOK, getPayload(0, length))
	default:
		a.injectMessageHeader(0, wire.MessageHeader{Length: length, ID: uint64(x%2) * a.nextRTSID(), Class: wire.ClassGetReply})
	}
}

// close checks the margins, and returns how many references the region and the keys still have.
func (a *scriptedRMA) close() int {
	a.fixture.requireNoError(a.region.Close())
	a.fixture.requireBytes(a.memory[:guardBytes], make([]byte, guardBytes))
	a.fixture.requireBytes(a.memory[guardBytes+fakeRegionSize:], make([]byte, guardBytes))
	return testRegionReferences(a.region) + testKeyReferences(a.keys[0]) + testKeyReferences(a.keys[1])
}
