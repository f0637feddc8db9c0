package datatype

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/status"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// randomShape returns a shape within memory, and the index in memory of each of its bytes.
func randomShape(t *testing.T, random *rand.Rand, memory []byte) (s Shape, places []int) {
	count, size, gap := random.IntN(8), []int{random.IntN(10), 16 * random.IntN(10)}[random.IntN(2)], random.IntN(3)
	isVector := random.IntN(2) == 0
	var parts [][]byte
	for at := 0; len(parts) < count; at += size + gap {
		if isVector {
			size = random.IntN(10)
		}
		parts = append(parts, memory[at:][:size])
		for i := range size {
			places = append(places, at+i)
		}
	}
	s, err := newStrided(memory, count, size, size+gap)
	if isVector {
		s, err = newVector(parts)
	}
	must(t, err)
	return s, places
}

func TestEveryRangeAgainstAListOfPlaces(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 5000 {
		memory := make([]byte, 1200)
		s, places := randomShape(t, random, memory)
		offset := random.IntN(len(places) + 1)
		data, expected := make([]byte, random.IntN(len(places)-offset+1)), make([]byte, len(memory))
		for i := range data {
			data[i] = byte(i + 1)
			expected[places[offset+i]] = data[i]
		}
		loaded := make([]byte, len(data))
		must(t, errors.Join(s.Store(data, offset), s.Load(loaded, offset)))
		if s.Len() != len(places) || !bytes.Equal(memory, expected) || !bytes.Equal(loaded, data) {
			t.Fatalf("%+v at %d: loaded %v; memory (-expected +got):\n%s", s, offset, loaded, cmp.Diff(expected, memory))
		}
		run := s.Run(offset)
		if (len(run) == 0) != (offset == len(places)) {
			t.Fatalf("%+v: a run of %d bytes at %d", s, len(run), offset)
		}
		for i := range run {
			if &run[i] != &memory[places[offset+i]] {
				t.Fatalf("%+v: byte %d of the run at %d is elsewhere", s, i, offset)
			}
		}
	}
}

func TestAFaultIsAnError(t *testing.T) {
	page, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must(t, err)
	defer func() { must(t, unix.Munmap(page)) }()
	vector, err := newVector([][]byte{make([]byte, 8), page[:8]})
	must(t, err)
	strided, err := newStrided(page, 2, 8, 16)
	must(t, err)
	for _, s := range []Shape{vector, strided} {
		for _, err := range []error{s.Load(make([]byte, 16), 0), s.Store(make([]byte, 16), 0)} {
			if !errors.Is(err, status.ErrBadAddress) {
				t.Errorf("%T: got %v, expected a bad address", s, err)
			}
		}
	}
}
