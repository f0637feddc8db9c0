package load

import (
	"context"
	"testing"
)

// A copier gets blobs from memory, and passes each to damage for fault injection.
type copier struct {
	Client
	blobs  Blobs
	store  []byte
	damage func(into []byte)
}

func (c copier) Get(_ context.Context, blob uint32, into []byte) error {
	offset, length := c.blobs.Find(blob)
	copy(into, c.store[offset:][:length])
	c.damage(into)
	return nil
}

func TestTheCheckFindsWrongBlobs(t *testing.T) {
	o := options{shardMiB: 1}
	store := make([]byte, o.blobs().Size())
	o.blobs().Fill(store)
	for name, damage := range map[string]func([]byte){
		"intact":       func([]byte) {},
		"another blob": func(into []byte) { copy(into, store) },
		"last byte":    func(into []byte) { into[len(into)-1]++ },
	} {
		for _, blob := range []uint32{1, smallBlobs + shards - 1} {
			_, length := o.blobs().Find(blob)
			err := o.get(t.Context(), copier{blobs: o.blobs(), store: store, damage: damage}, blob, make([]byte, length))
			if (err == nil) != (name == "intact") {
				t.Errorf("%s, blob %d: got %v", name, blob, err)
			}
		}
	}
}
