package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

func encode(e MessageHeader) []byte {
	b := make([]byte, e.Size())
	e.Put(b)
	return b
}

var validHeaders = []MessageHeader{
	{},
	{Length: MaxLength, ID: 1<<64 - 1, Tail: make([]byte, MaxTail)},
	{Length: MaxEagerAM, Class: ClassAM, ClassHeader: []byte("header")},
	{Length: MaxEagerAM + 1, ID: 1, Class: ClassAM, ClassHeader: make([]byte, MaxUserHeader), Tail: make([]byte, MaxTail)},
	{Length: MaxInlinePayload, ID: 1, Sequential: true, InlinePayload: true, Tail: make([]byte, MaxInlinePayload)},
}

// A change here needs a new wire version.
func TestFormatIsFixed(t *testing.T) {
	got := hex.EncodeToString(encode(MessageHeader{Length: 0x010203, ID: 9, Class: ClassAM, ClassHeader: []byte{0xaa, 0xbb}, Tail: []byte{0xcc}}))
	if diff := cmp.Diff("0302010000000000"+"0900000000000000"+"01000200"+"aabb"+"cc", got); diff != "" {
		t.Errorf("message header (-expected +got):\n%s", diff)
	}
	if diff := cmp.Diff([]uint8{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20}, []uint8{Eager, EagerAM, EagerFirst, RTS, Data, RailData, Stream,
		Put, Atomic, Reply, RTR, ATS, Cancel, Credit, FIN, StreamCredit, Get, Flush, RailRTR, RailDown}); diff != "" {
		t.Errorf("kinds (-expected +got):\n%s", diff)
	}
	if got := PackAMHeader(0xabcd, 0x102); got != 0x102abcd {
		t.Errorf("AM header %#x", got)
	}
}

func TestHeadersRoundTripAndFitEveryLane(t *testing.T) {
	for _, expected := range validHeaders {
		var got MessageHeader
		if err := got.Parse(encode(expected)); err != nil || expected.Size() > uct.MinPayload {
			t.Errorf("a message header of %d bytes: %v", expected.Size(), err)
		}
		if diff := cmp.Diff(expected, got, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("(-expected +got):\n%s", diff)
		}
	}
}

func TestInvalidHeaders(t *testing.T) {
	reserved := encode(MessageHeader{})
	reserved[17] = 4
	for expected, b := range map[string][]byte{
		"payload_length=19":                       make([]byte, 19),
		"length=18446744073709551615 limit=2814":  encode(MessageHeader{Length: -1}),
		"length=281474976710657":                  encode(MessageHeader{Length: MaxLength + 1}),
		"length=8 inline_length=7":                encode(MessageHeader{Length: 8, ID: 1, InlinePayload: true, Tail: make([]byte, 7)}),
		"length=65 inline_length=65":              encode(MessageHeader{Length: 65, ID: 1, InlinePayload: true, Tail: make([]byte, 65)}),
		"length=0 inline_length=0":                encode(MessageHeader{InlinePayload: true}),
		"class=5":                                 encode(MessageHeader{Class: ClassStream}),
		"flags=4":                                 reserved,
		"class_header_length=1025":                encode(MessageHeader{Class: ClassAM, ClassHeader: make([]byte, MaxUserHeader+1)}),
		"payload_length=22 class_header_length=3": encode(MessageHeader{Class: ClassAM, ClassHeader: make([]byte, 3)})[:22],
		"payload_length=21 class_header_length=1": encode(MessageHeader{ClassHeader: make([]byte, 1)}),
		"class_header_length=0":                   encode(MessageHeader{ID: 1, Tail: make([]byte, MaxTail+1)}),
		"length=65537 message_id=0":               encode(MessageHeader{Class: ClassAM, Length: MaxEagerAM + 1}),
		"length=65536 message_id=1":               encode(MessageHeader{Class: ClassAM, Length: MaxEagerAM, ID: 1}),
	} {
		if err := new(MessageHeader).Parse(b); !errors.Is(err, status.ErrProtocol) || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected a protocol error with %q", err, expected)
		}
	}
}

func TestDecodersAllocateNothing(t *testing.T) {
	b := encode(validHeaders[3])
	var err error
	allocations := testing.AllocsPerRun(10, func() {
		var e MessageHeader
		_, controlErr := ParseControl(b[:8])
		_, _, activeErr := ParseAMHeader(PackAMHeader(1, 2), 3)
		err = errors.Join(e.Parse(b), controlErr, activeErr)
	})
	if allocations != 0 || err != nil {
		t.Errorf("%v allocations, error %v", allocations, err)
	}
}

func FuzzMessageHeader(f *testing.F) {
	for _, e := range validHeaders {
		f.Add(encode(e))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		var e MessageHeader
		if err := e.Parse(b); err != nil {
			if !errors.Is(err, status.ErrProtocol) {
				t.Fatal(err)
			}
			return
		}
		if e.Length < 0 || e.Length > MaxLength || len(e.ClassHeader) > MaxUserHeader || len(e.Tail) > MaxTail || !bytes.Equal(encode(e), b) {
			t.Fatalf("%x parsed as %+v", b, e)
		}
	})
}

func FuzzActive(f *testing.F) {
	f.Add(PackAMHeader(1, MaxUserHeader), uint32(MaxUserHeader+MaxEagerAM))
	f.Add(PackAMHeader(1, MaxUserHeader+1), uint32(MaxEagerAM))
	f.Add(PackAMHeader(1, 0), uint32(MaxEagerAM+1))
	f.Add(PackAMHeader(1, 2), uint32(1))
	f.Add(uint64(1)<<63, uint32(0))
	f.Fuzz(func(t *testing.T, header uint64, size uint32) {
		id, split, err := ParseAMHeader(header, int(size))
		data := int64(size) - int64(header>>16)
		if valid := header>>16 <= MaxUserHeader && data >= 0 && data <= MaxEagerAM; valid != (err == nil) || valid && PackAMHeader(id, split) != header {
			t.Fatalf("header %#x of %d bytes: %d, %d, %v", header, size, id, split, err)
		}
	})
}

func FuzzControl(f *testing.F) {
	f.Add([]byte{})
	f.Add([]byte("12345678"))
	f.Add([]byte("123456789"))
	f.Fuzz(func(t *testing.T, b []byte) {
		if number, err := ParseControl(b); (err == nil) != (len(b) == 8 || len(b) == 16 || len(b) == 24) || err == nil && !bytes.HasPrefix(b, number.Append(nil)) {
			t.Fatalf("%x: %#x, %v", b, number, err)
		}
	})
}
