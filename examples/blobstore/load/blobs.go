package load

import "encoding/binary"

const (
	smallBlobs = 4096
	smallSize  = 128
	shards     = 4
)

// Blobs is the layout of a store: the small blobs, numbered from 0, and then the shards.
// Each word is computed from its offset, so a client can verify it.
type Blobs struct{ shardSize int }

// Size returns the store's length in bytes.
func (b Blobs) Size() int { return smallBlobs*smallSize + shards*b.shardSize }

// Fill writes every blob into store, which has [Blobs.Size] bytes.
func (b Blobs) Fill(store []byte) {
	for at := 0; at < len(store); at += 8 {
		binary.LittleEndian.PutUint64(store[at:], wordAt(at))
	}
}

// Find returns a blob's offset and length. The length is 0 if the blob does not exist.
func (b Blobs) Find(blob uint32) (offset, length int) {
	switch {
	case blob < smallBlobs:
		return int(blob) * smallSize, smallSize
	case blob < smallBlobs+shards:
		return smallBlobs*smallSize + int(blob-smallBlobs)*b.shardSize, b.shardSize
	}
	return 0, 0
}

// matches reports whether data equals the store's content at offset.
func matches(data []byte, offset int) bool {
	for ; len(data) >= 8; data, offset = data[8:], offset+8 {
		if binary.LittleEndian.Uint64(data) != wordAt(offset) {
			return false
		}
	}
	return true
}

func wordAt(offset int) uint64 { return ^uint64(offset) }
