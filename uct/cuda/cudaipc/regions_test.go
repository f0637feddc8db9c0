package cudaipc

import (
	"bytes"
	"errors"
	"testing"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

func newTable(t testing.TB) *regionTable {
	table := new(regionTable)
	if err := table.create(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := table.close(); err != nil {
			t.Error(err)
		}
	})
	return table
}

// FuzzKey checks that only a region's own key opens it, and only if it lies within its export.
func FuzzKey(f *testing.F) {
	f.Add([]byte{}, uint64(4096), uint64(100))
	f.Add([]byte{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}, uint64(4095), uint64(1))
	f.Add([]byte{0, 0x40, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0}, uint64(8191), ^uint64(0))
	table := newTable(f)
	open := func(packed []byte) error {
		k, err := parseKey(packed)
		if err == nil {
			_, err = table.slots.read(k)
		}
		return err
	}
	f.Fuzz(func(t *testing.T, packed []byte, address, length uint64) {
		region, err := table.add(memory.Span{}, &regionInfo{exportInfo{base: 4096, size: 4096}, address, length, 0}, nil)
		if err != nil {
			t.Fatal(err)
		}
		own := region.AppendKey(nil)
		if err := open(packed); !errors.Is(err, status.ErrAccess) && !bytes.Equal(packed, own) {
			t.Errorf("the key %x gave %v", packed, err)
		}
		if inside := length == 0 || address >= 4096 && address < 8192 && length <= 8192-address; (open(own) == nil) != inside {
			t.Errorf("%d bytes at %d gave %v", length, address, open(own))
		}
		if err := region.Close(); err != nil || open(own) == nil {
			t.Errorf("a closed region's key works: %v", err)
		}
	})
}

func TestAFullTable(t *testing.T) {
	table := newTable(t)
	var last uct.Region
	for range maxRegions {
		var err error
		if last, err = table.add(memory.Span{}, new(regionInfo), nil); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := table.add(memory.Span{}, new(regionInfo), nil); !errors.Is(err, status.ErrLimit) {
		t.Errorf("got %v, expected %v", err, status.ErrLimit)
	}
	if err := last.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := table.add(memory.Span{}, new(regionInfo), nil); err != nil {
		t.Errorf("after a region was closed: %v", err)
	}
}
