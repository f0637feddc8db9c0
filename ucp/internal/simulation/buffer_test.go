package simulation

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"

	"github.com/gocx-project/gocx/ucp"
)

// poison fills memory that the library must no longer access. No content has this byte, or a zero.
const poison = 0xdd

var randomBytes = func() []byte {
	b, random := make([]byte, 2<<20), rand.NewPCG(1, 1)
	for at := 0; at < len(b); at += 8 {
		binary.LittleEndian.PutUint64(b[at:], random.Uint64()&0x7f7f7f7f7f7f7f7f|0x0101010101010101)
	}
	return b
}()

var poisonBytes = bytes.Repeat([]byte{poison}, len(randomBytes))

// getPayload returns read-only bytes that differ by number.
func getPayload(number, size int) []byte { return randomBytes[number*131%(1<<20):][:size:size] }

// slab serves one seed after another, so that addresses lie alike in each run of one.
var slab = make([]byte, 128<<20)

// An arena never hands memory out twice, so poisoned memory must stay poisoned.
type arena struct {
	used     int
	poisoned [][]byte
}

func (a *arena) allocate(size int) []byte {
	b := slab[a.used:][:size:size]
	a.used += (size + 15) &^ 7
	clear(b)
	return b
}

func (a *arena) poisonMemory(b []byte) {
	copy(b, poisonBytes)
	a.poisoned = append(a.poisoned, b)
}

func (a *arena) checkPoison() {
	for _, b := range a.poisoned {
		if !bytes.Equal(b, poisonBytes[:len(b)]) {
			failf("%d bytes of memory were written to after their operation had completed or their region closed", len(b))
		}
	}
}

// A buffer is an operation's memory, in one of the layouts.
type buffer struct {
	ucp.Buffer
	memory []byte
	runs   [][]byte    // what the layout covers
	region *ucp.Region // if it is a region's slice
}

func (n *node) newBuffer(size int) *buffer {
	b := &buffer{}
	switch layout := n.random.IntN(12); {
	case layout == 0:
		cut := n.random.IntN(size + 1)
		b.memory = n.allocate(size + 3)
		b.runs = [][]byte{b.memory[size-cut+3:], nil, b.memory[:size-cut]}
		b.Buffer = ucp.Vector(b.runs...)
	case layout == 1 && size > 0:
		count := 7
		for size%count != 0 {
			count--
		}
		block := size / count
		b.memory = n.allocate(count * (block + 5))
		for i := range count {
			b.runs = append(b.runs, b.memory[i*(block+5):][:block])
		}
		b.Buffer = ucp.Strided(ucp.Bytes(b.memory), count, block, block+5)
	case layout < 6 && len(n.poolLeft) > size:
		b.memory, n.poolLeft = n.poolLeft[:size+1], n.poolLeft[size+1:]
		b.runs = [][]byte{b.memory[:size]}
		b.Buffer = pick(n.simulation, ucp.Bytes(b.runs[0]), n.pool.Slice(n.pool.Len()-len(n.poolLeft)-size-1, size))
	default:
		b.memory = n.allocate(size + 1)
		b.runs, b.Buffer = [][]byte{b.memory[:size]}, ucp.Bytes(b.memory[:size])
		switch layout {
		case 2:
			b.Buffer = ucp.Packed(packer(b.runs[0]))
		case 3:
			var err error
			b.region, err = n.context.Register(b.Buffer, ucp.RegionConfig{Access: pick(n.simulation, 0, ucp.RemoteRead)})
			must(err)
			b.Buffer = b.region.Slice(0, size)
		}
	}
	return b
}

func (n *node) newSource(data []byte) *buffer {
	b := n.newBuffer(len(data))
	for _, run := range b.runs {
		data = data[copy(run, data):]
	}
	return b
}

// closeBufferRegions closes the region under an operation, which must keep it.
func (n *node) closeBufferRegions() {
	for _, o := range n.pending {
		for _, b := range o.buffers {
			if o.node == n && b.region != nil {
				must(b.region.Close())
			}
		}
	}
}

// startsWith reports whether the buffer holds expected, and is untouched behind it.
func (b *buffer) startsWith(expected []byte) bool {
	for _, run := range b.runs {
		n := min(len(run), len(expected))
		if !bytes.Equal(run[:n], expected[:n]) || !isZero(run[n:]) {
			return false
		}
		expected = expected[n:]
	}
	return len(expected) == 0
}

func isZero(b []byte) bool { return bytes.Count(b, []byte{0}) == len(b) }

// poisonBuffer poisons the buffer of a completed operation, so that any later use is detected.
func (sim *simulation) poisonBuffer(b *buffer, o *op) {
	if bytes.IndexByte(b.memory, poison) >= 0 {
		failf("%v got bytes from memory that had been returned to its owner", o)
	}
	for _, run := range b.runs {
		clear(run)
	}
	if !isZero(b.memory) {
		failf("%v wrote outside its layout", o)
	}
	if sim.poisonMemory(b.memory); b.region != nil {
		must(b.region.Close())
	}
}

type packer []byte

func (p packer) Len() int { return len(p) }

func (p packer) Pack(dst []byte, offset int) error {
	copy(dst, p[offset:offset+len(dst)])
	return nil
}

func (p packer) Unpack(src []byte, offset int) error {
	copy(p[offset:offset+len(src)], src)
	return nil
}
