package wire

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/gocx-project/gocx/uct"
)

func TestSegmentsRoundTrip(t *testing.T) {
	const maxOffset = 1<<48 - 1
	segments := []uct.Segment{
		{},
		{LocalOffset: maxOffset},
		{RemoteOffset: maxOffset},
		{Length: math.MaxUint32},
		{LocalOffset: 0x010203040506, RemoteOffset: 0x0708090a0b0c, Length: 0x0d0e0f10},
		{LocalOffset: MaxLength - 1, RemoteOffset: MaxLength - 1, Length: 1},
	}
	var encoded []byte
	for _, segment := range segments {
		encoded = AppendSegment(encoded, segment)
	}
	if len(encoded) != len(segments)*SegmentSize {
		t.Errorf("%d segments took %d bytes", len(segments), len(encoded))
	}
	earlier := uct.Segment{Length: 1}
	if got := ParseSegments([]uct.Segment{earlier}, encoded); got[0] != earlier || !slices.Equal(got[1:], segments) {
		t.Errorf("got %v, expected %v and then %v", got, earlier, segments)
	}
}

func FuzzParseSegments(f *testing.F) {
	f.Add(AppendSegment(nil, uct.Segment{LocalOffset: 1, RemoteOffset: 2, Length: 3}))
	f.Add(bytes.Repeat([]byte{0xff}, 2*SegmentSize+1))
	f.Fuzz(func(t *testing.T, data []byte) {
		var encoded []byte
		for _, segment := range ParseSegments(nil, data) {
			if min(segment.LocalOffset, segment.RemoteOffset, segment.Length) < 0 {
				t.Errorf("%+v has a negative field", segment)
			}
			encoded = AppendSegment(encoded, segment)
		}
		if expected := data[:len(data)/SegmentSize*SegmentSize]; !bytes.Equal(encoded, expected) {
			t.Errorf("%x was encoded again as %x", expected, encoded)
		}
	})
}
