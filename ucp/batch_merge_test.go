package ucp

import (
	"slices"
	"testing"

	"github.com/gocx-project/gocx/ucp/internal/wire"
	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
)

// A transferLog has the length of each put and get that an endpoint has given its transports, as an operation or a record.
type transferLog struct{ lengths []int }

func (l *transferLog) record(length int, err error) error {
	if err != uct.ErrFull { //nolint:errorlint // never wrapped
		l.lengths = append(l.lengths, length)
	}
	return err
}

type loggedEndpoint struct {
	uct.Endpoint
	log      *transferLog
	reserved []byte
}

func (e *loggedEndpoint) recordMessage(kind uint8, payload []byte, err error) error {
	switch kind {
	case wire.Put:
		return e.log.record(len(payload)-wire.OffsetSize, err)
	case wire.Get:
		return e.log.record(int(loadWord(payload, wire.OffsetSize)), err)
	}
	return err
}

func (e *loggedEndpoint) Send(kind uint8, header uint64, payload []byte) error {
	return e.recordMessage(kind, payload, e.Endpoint.Send(kind, header, payload))
}

func (e *loggedEndpoint) Reserve(size int) (_ []byte, err error) {
	e.reserved, err = e.Endpoint.Reserve(size)
	return e.reserved, err
}

func (e *loggedEndpoint) Commit(kind uint8, header uint64) {
	_ = e.recordMessage(kind, e.reserved, nil)
	e.Endpoint.Commit(kind, header)
}

func (e *loggedEndpoint) Import(key []byte) (uct.Remote, error) {
	remote, err := e.Endpoint.Import(key)
	if err != nil {
		return nil, err
	}
	return loggedRemote{remote, e.log}, nil
}

type loggedRemote struct {
	uct.Remote
	log *transferLog
}

func (r loggedRemote) Put(local memory.Span, region uct.Region, offset int, done uct.Completion) error {
	return r.log.record(local.Len(), r.Remote.Put(local, region, offset, done))
}

func (r loggedRemote) Get(local memory.Span, region uct.Region, offset int, done uct.Completion) error {
	return r.log.record(local.Len(), r.Remote.Get(local, region, offset, done))
}

// logTransfers wraps the lanes of ep, whose worker has a single owner. It covers the keys that are imported afterwards.
func logTransfers(ep *Endpoint) *transferLog {
	log := new(transferLog)
	for i := range ep.conn.Lanes {
		l := &ep.conn.Lanes[i]
		l.Endpoint = &loggedEndpoint{Endpoint: l.Endpoint, log: log}
	}
	ep.conn.Messages = ep.conn.MessageLane().Endpoint
	return log
}

func TestAdjacentPiecesMoveAsOne(t *testing.T) {
	const size, slotCount = 33, 8
	cases := map[string]struct {
		local, remote []int // the slots of the pieces
		separate      bool  // the capacity of each local slice ends with it, as that of a separate array does
		inRegion      bool
		expected      []int // the slots in each transfer
	}{
		"slices":          {local: []int{1, 2, 3, 4}, remote: []int{3, 4, 5, 6}, expected: []int{4}},
		"region slices":   {local: []int{1, 2, 3, 4}, remote: []int{3, 4, 5, 6}, inRegion: true, expected: []int{4}},
		"three runs":      {local: []int{0, 1, 2, 3, 4, 6}, remote: []int{5, 6, 0, 1, 2, 3}, expected: []int{2, 3, 1}},
		"only local":      {local: []int{0, 1, 2}, remote: []int{0, 2, 4}, expected: []int{1, 1, 1}},
		"only remote":     {local: []int{0, 2, 4}, remote: []int{0, 1, 2}, inRegion: true, expected: []int{1, 1, 1}},
		"descending":      {local: []int{2, 1, 0}, remote: []int{2, 1, 0}, expected: []int{1, 1, 1}},
		"separate arrays": {local: []int{0, 1, 2}, remote: []int{0, 1, 2}, separate: true, expected: []int{1, 1, 1}},
	}
	transports := []transportConfig{overSelf, overShm, overCMA, overTCP, overTLS, overSim, overLatePutSim}
	runForEachOrigin(t, keepSingleOwner(combineSetups(transports, byCost)), func(f *fixture, origin memoryOrigin) {
		log := logTransfers(f.ab)
		remote, local := f.newRemoteRegion(origin, size*slotCount), f.newRegion(registered, size*slotCount, RegionConfig{})
		for name, c := range cases {
			var pieces []Piece
			for i, slot := range c.local {
				buffer := Bytes(local.Bytes()[slot*size:][:size])
				if c.separate {
					buffer = Bytes(slices.Clip(local.Bytes()[slot*size:][:size]))
				} else if c.inRegion {
					buffer = local.Slice(slot*size, size)
				}
				pieces = append(pieces, Piece{buffer, remote.key, c.remote[i] * size})
			}
			var expectedLengths []int
			for _, slots := range c.expected {
				expectedLengths = append(expectedLengths, slots*size)
			}
			if remote.key.Bytes() != nil { // the CPU copies through the mapping
				expectedLengths = nil
			}
			check := func(start func(*Request, []Piece, *Notice), dst, src []byte, dstSlots, srcSlots []int) {
				copy(src, getPayload(1, len(src)))
				clear(dst)
				expected := make([]byte, len(dst))
				for i, slot := range dstSlots {
					copy(expected[slot*size:], src[srcSlots[i]*size:][:size])
				}
				log.lengths = nil
				var request Request
				start(&request, pieces, nil)
				f.requireSuccess(&request)
				f.requireBytes(dst, expected)
				f.requireEqual("lengths of the transfers for "+name, log.lengths, expectedLengths)
			}
			check(f.ab.StartPutBatch, remote.memory, local.Bytes(), c.remote, c.local)
			check(f.ab.StartGetBatch, local.Bytes(), remote.memory, c.local, c.remote)
		}
	})
}

func TestPiecesOfDifferentKeysAreNotMerged(t *testing.T) {
	runForEachOrigin(t, keepSingleOwner(combineSetups(peerTransports, byCost)), func(f *fixture, origin memoryOrigin) {
		first, second, data := f.newRemoteRegion(origin, 16), f.newRemoteRegion(origin, 16), slices.Clone(getPayload(1, 16))
		var request Request
		f.ab.StartPutBatch(&request, []Piece{{Bytes(data[:8]), first.key, 0}, {Bytes(data[8:]), second.key, 8}}, nil)
		f.requireSuccess(&request)
		f.requireBytes(first.memory, slices.Concat(data[:8], make([]byte, 8)))
		f.requireBytes(second.memory, slices.Concat(make([]byte, 8), data[8:]))
	})
}
