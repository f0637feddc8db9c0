package statseg

import (
	"errors"
	"os"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
)

func newSegment(t testing.TB) *Segment {
	b, err := New("w")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(b.Close)
	return b
}

func mustRead(t *testing.T, b *Segment) Snapshot {
	t.Helper()
	p, _, err := Read(b.Path())
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// newFilledRecord returns a record with no field at zero, so that one which the codec lacks is noticed.
func newFilledRecord[T any]() (record T) {
	next := int64(0)
	var fill func(v reflect.Value)
	fill = func(v reflect.Value) {
		next++
		switch v.Kind() {
		case reflect.Struct:
			for _, field := range v.Fields() {
				fill(field)
			}
		case reflect.String:
			v.SetString(strings.Repeat("x", int(next)))
		case reflect.Bool:
			v.SetBool(true)
		case reflect.Uint64:
			v.SetUint(^uint64(next))
		case reflect.Int, reflect.Int64:
			v.SetInt(-next)
		}
	}
	fill(reflect.ValueOf(&record).Elem())
	return record
}

func publishAllFields(b *Segment) Snapshot {
	p := Snapshot{newFilledRecord[Summary](), map[string]uint64{"parks": 3}, []Peer{newFilledRecord[Peer]()}, []Request{newFilledRecord[Request]()}, []Message{newFilledRecord[Message]()}}
	b.AddCounter("parks", 3)
	b.AddPeer(&p.Peers[0])
	b.AddRequest(&p.Pending[0])
	b.AddMessage(&p.Unexpected[0])
	b.Publish(&p.Summary)
	return p
}

func TestEveryFieldRoundTrips(t *testing.T) {
	b := newSegment(t)
	if _, _, err := Read(b.Path()); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("before the first snapshot: %v", err)
	}
	expected := publishAllFields(b)
	b.AddPeer(&Peer{Name: "of a snapshot that its stopped writer never ends"})
	if diff := cmp.Diff(expected, mustRead(t, b)); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}

func TestFullSegmentKeepsItsSummary(t *testing.T) {
	b, peer := newSegment(t), newFilledRecord[Peer]()
	peer.Name = strings.Repeat("n", 10*maxText)
	for range 2000 {
		b.AddPeer(&peer)
	}
	b.Publish(&Summary{Endpoints: 2000})
	if p := mustRead(t, b); p.Endpoints != 2000 || len(p.Peers) == 0 || len(p.Peers) == 2000 {
		t.Errorf("%d of %d endpoints", len(p.Peers), p.Endpoints)
	}
}

func TestReaderNeverSeesATornSnapshot(t *testing.T) {
	b := newSegment(t)
	b.Publish(&Summary{})
	var stop atomic.Bool
	done := make(chan struct{})
	go func() {
		defer close(done)
		for n := 0; !stop.Load(); n++ {
			for range n % 100 {
				b.AddPeer(&Peer{Sends: n})
			}
			b.Publish(&Summary{Sends: n})
		}
	}()
	for range 50 {
		p, _, err := Read(b.Path())
		if err != nil && !errors.Is(err, status.ErrLimit) || len(p.Peers) != p.Sends%100 || len(p.Peers) > 0 && p.Peers[0].Sends != p.Sends {
			t.Errorf("snapshot %d has %d peers: %v", p.Sends, len(p.Peers), err)
		}
	}
	stop.Store(true)
	<-done
}

func FuzzSnapshot(f *testing.F) {
	b := newSegment(f)
	publishAllFields(b)
	data, err := readSnapshot(b.Path())
	if err != nil {
		f.Fatal(err)
	}
	f.Add(data)
	f.Add(data[:len(data)/2])
	f.Add([]byte{messageRecord, 2, 0x1b, '\n', 0, 0})
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := decode(data)
		if err != nil && !errors.Is(err, status.ErrProtocol) {
			t.Fatal(err)
		}
		for _, m := range p.Unexpected {
			if m.Peer != status.Printable(m.Peer) {
				t.Fatalf("decoded %q", m.Peer)
			}
		}
	})
}

func TestPagesOfLongSnapshotsAreReleased(t *testing.T) {
	b := newSegment(t)
	resident := func() int {
		var stat unix.Stat_t
		if err := unix.Fstat(b.fd, &stat); err != nil {
			t.Fatal(err)
		}
		return int(stat.Blocks) * 512
	}
	publishAllFields(b)
	publishAllFields(b)
	before, request := resident(), newFilledRecord[Request]()
	for range 2 {
		for range snapshotSize / 16 {
			b.AddRequest(&request)
		}
		b.Publish(&Summary{})
	}
	if full := resident(); full < snapshotSize {
		t.Fatalf("two full snapshots take only %d bytes", full)
	}
	for range 2 {
		if diff := cmp.Diff(publishAllFields(b), mustRead(t, b)); diff != "" {
			t.Error(diff)
		}
	}
	if after := resident(); after > before+os.Getpagesize() { // the last of the file is a part of one
		t.Errorf("%d bytes are in memory, where %d were", after, before)
	}
}
