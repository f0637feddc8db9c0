package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

var (
	regionKeys = []*RegionKey{
		{},
		{Token: 1 << 63, Length: MaxLength, Access: uct.RemoteAtomic, AtomicDomain: "nic",
			Transports: []TransportKey{{"shm", []byte{1, 2, 3}}, {"nic", make([]byte, MaxTransportKey)}, {"none", nil}}},
	}
	offerKeys = []RendezvousKey{
		{},
		{Lane: 1, Key: []byte{1, 2}},
		{Lane: 255, Key: make([]byte, MaxTransportKey), Offset: MaxLength, ValidationKey: make([]byte, MaxTransportKey), Slot: 4095, Generation: 1 << 63},
	}
)

func TestKeysSurvive(t *testing.T) {
	for _, expected := range regionKeys {
		got, err := ParseRegionKey(expected.Encode())
		if diff := cmp.Diff(expected, got, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("region key: %v (-expected +got):\n%s", err, diff)
		}
	}
	for _, expected := range offerKeys {
		var got RendezvousKey
		encoded := expected.Append(nil)
		if !got.Parse(encoded) || len(encoded) > MaxTail || !cmp.Equal(expected, got, cmpopts.EquateEmpty()) {
			t.Errorf("rendezvous key %+v came back from %d bytes as %+v", expected, len(encoded), got)
		}
	}
}

func unsealed(k *RegionKey) []byte {
	b := k.Encode()
	return b[:len(b)-crc32.Size]
}

func sealed(b []byte) []byte {
	return binary.LittleEndian.AppendUint32(bytes.Clone(b), crc32.ChecksumIEEE(b))
}

func TestBadRegionKeysWithAGoodChecksum(t *testing.T) {
	for name, b := range map[string][]byte{
		"no domain":          unsealed(&RegionKey{})[:regionKeyFixed],
		"next version":       append([]byte("gk\x02"), unsealed(&RegionKey{})[len(regionKeyPrefix):]...),
		"absurd length":      unsealed(&RegionKey{Length: MaxLength + 1}),
		"name without a key": append(unsealed(&RegionKey{}), 1, 'x'),
		"field past the end": append(unsealed(&RegionKey{}), 1, 'x', 2, 0),
		"too long":           append(unsealed(&RegionKey{}), make([]byte, MaxRegionKey)...),
	} {
		if _, err := ParseRegionKey(sealed(b)); !errors.Is(err, status.ErrInvalid) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func FuzzRegionKey(f *testing.F) {
	for _, k := range regionKeys {
		f.Add(unsealed(k))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		for _, b := range [][]byte{input, sealed(input)} { // a fuzzer would not get past the checksum
			k, err := ParseRegionKey(b)
			if err != nil && !errors.Is(err, status.ErrInvalid) || err == nil && (uint(k.Length) > MaxLength || !bytes.Equal(k.Encode(), b)) {
				t.Fatalf("%x gave %+v, %v", b, k, err)
			}
		}
	})
}

func FuzzRendezvousKey(f *testing.F) {
	for _, k := range offerKeys {
		f.Add(k.Append(nil))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		var k RendezvousKey
		if k.Parse(b) && (uint(k.Offset) > MaxLength || !bytes.Equal(k.Append(nil), b)) {
			t.Fatalf("%x gave %+v", b, k)
		}
	})
}

func FuzzAtomic(f *testing.F) {
	f.Add(AppendAtomic(nil, uct.Atomic{Op: uct.CompareSwap, Width: 8, Operand: 1, Compare: 2}, MaxLength-8, true))
	f.Add(AppendAtomic(nil, uct.Atomic{Width: 4}, 0, false))
	f.Fuzz(func(t *testing.T, b []byte) {
		op, offset, fetch, err := ParseAtomic(b)
		if err != nil {
			return
		}
		before, _ := ParseControl(b)
		if after, err := ParseControl(AppendAtomic(nil, op, offset, fetch)); err != nil || after != before || offset < 0 {
			t.Fatalf("%x gave %+v at %d, which encodes as %x: %v", b, op, offset, after, err)
		}
	})
}
