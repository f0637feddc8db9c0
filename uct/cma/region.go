package cma

import (
	"encoding/binary"
	"math"
	"math/bits"
	"math/rand/v2"
	"unsafe"

	"github.com/gocx-project/gocx/ucs/memory"
	"github.com/gocx-project/gocx/uct"
	"github.com/gocx-project/gocx/uct/internal/direct"
)

// A key names memory of its owner, and a generation word there that shows whether the region is still registered.
type key struct {
	address           uint64
	length            int
	access            uct.Access
	generationAddress uint64
	nonce             uint64
}

const keySize = 4*8 + 1

// generation returns what the word holds while the region is registered, never zero. It depends on
// every field, so that a corrupt key reaches nothing.
func (k *key) generation() uint64 {
	const odd = 0x9e3779b97f4a7c15
	mix := func(sum, field uint64) uint64 { return bits.RotateLeft64(sum*odd, 29) + field }
	return max(mix(mix(mix(k.nonce, k.address), uint64(k.length)), uint64(k.access)), 1)
}

func (k *key) append(b []byte) []byte {
	b = binary.LittleEndian.AppendUint64(b, k.address)
	b = binary.LittleEndian.AppendUint64(b, uint64(k.length))
	b = binary.LittleEndian.AppendUint64(b, k.generationAddress)
	b = binary.LittleEndian.AppendUint64(b, k.nonce)
	return append(b, byte(k.access))
}

// parse fills k in place: copying a key that was just written stalls the CPU.
func (k *key) parse(b []byte) error {
	if len(b) != keySize {
		return direct.ErrBadKey
	}
	address, length := binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint64(b[8:])
	if length > math.MaxInt || address+length < address {
		return direct.ErrBadKey
	}
	k.address, k.length, k.access = address, int(length), uct.Access(b[32])
	k.generationAddress, k.nonce = binary.LittleEndian.Uint64(b[16:]), binary.LittleEndian.Uint64(b[24:])
	return nil
}

type region struct {
	generation uint64 // read by peers, through the kernel
	key        key
	span       memory.Span
	index      int
	open       bool
}

// Peers may hold keys for longer than a domain lives, so the words are the process's.
var regions direct.Table[region]

func (domain) Register(span memory.Span, access uct.Access) (uct.Region, error) {
	if err := direct.CheckHost(span.Type()); err != nil {
		return nil, err
	}
	return register(span, access), nil
}

func register(span memory.Span, access uct.Access) *region {
	r, index := regions.Take()
	r.span = span
	r.index = index
	r.open = true
	k := &r.key
	k.address, k.length, k.access = span.Address(), span.Len(), access
	k.generationAddress, k.nonce = uint64(uintptr(unsafe.Pointer(&r.generation))), rand.Uint64()
	memory.StoreRelease(&r.generation, k.generation())
	return r
}

func (r *region) Span() memory.Span { return r.span }

func (r *region) AppendKey(b []byte) []byte { return r.key.append(b) }

func (r *region) Revoke() { direct.Revoke(&r.generation) }

// Close clears the word before the caller can write to the memory again: on
// arm64 it is the table's lock that keeps those stores behind this one.
func (r *region) Close() error {
	if r.open {
		memory.StoreRelease(&r.generation, 0)
		r.span = memory.Span{}
		r.open = false
		regions.Release(r.index)
	}
	return nil
}
