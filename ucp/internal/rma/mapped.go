package rma

import (
	"cmp"

	"github.com/gocx-project/gocx/ucp/internal/datatype"
	"github.com/gocx-project/gocx/ucs/memory"
)

// This file is puts and gets on a region that is mapped into this process. A closed
// region's pages are never reused, so it is enough to check the key after the copy.

// MinNonTemporalLength is the length of an operation that would push everything else out of the CPU's caches, and its own start too.
const MinNonTemporalLength = 32 << 20

// copyMapped moves length bytes between the mapping, from offset, and local, from localOffset.
func (k *Key) copyMapped(kind Kind, offset int, local datatype.Buffer, localOffset, length int) (err error) {
	if mapped := k.mapped[offset:][:length]; kind == Put {
		err = local.Pack(mapped, localOffset)
	} else {
		k.peer.engine.orderLoads()
		err = local.Unpack(localOffset, mapped)
	}
	if err != nil {
		return err
	}
	return k.mapping.remote.Err()
}

// copyMappedRange moves the next bytes of the piece at the cursor.
func (o *operation) copyMappedRange(bytes int) error {
	piece := &o.merged
	k, offset := piece.Key, piece.Offset+o.offset
	if o.length < MinNonTemporalLength || !piece.Local.IsContiguous() {
		return k.copyMapped(o.kind, offset, piece.Local, o.offset, bytes)
	}
	o.peer.engine.orderLoads()
	err := memory.CatchFaults(func() { o.copyPages(k.mapped[offset:][:bytes], piece.Local.Data()[o.offset:][:bytes]) })
	return cmp.Or(err, k.mapping.remote.Err())
}

// copyMappedRun moves a quantum of a batch's pieces through one mapping, catching faults and checking the key once.
func (o *operation) copyMappedRun() (bytes int, err error) {
	k := o.merged.Key
	o.peer.engine.orderLoads()
	err = memory.CatchFaults(func() { bytes = o.copyPieces(k) })
	return bytes, cmp.Or(err, k.mapping.remote.Err())
}

func (o *operation) copyPieces(k *Key) (bytes int) {
	pieces, index := o.pieces, o.index
	first := &pieces[index]
	for bytes < Quantum && index < len(pieces) {
		piece := &pieces[index]
		local := piece.Local.Data()
		if !piece.isInRun(first) || len(local) > Quantum {
			break
		}
		index++
		if index < len(pieces) && pieces[index].Offset == piece.Offset+len(local) {
			var merged Piece
			merged, index = mergePieces(pieces, index-1, Quantum)
			local = merged.Local.Data()
		}
		mapped := k.mapped[piece.Offset:][:len(local)]
		bytes += len(local) + 1
		switch {
		case len(local) >= datatype.MinRun:
			o.copyPages(mapped, local)
		case o.kind == Put:
			copy(mapped, local)
		default:
			copy(local, mapped)
		}
	}
	o.seek(index)
	return bytes
}

// copyPages moves a long range between a mapping and the local buffer, either of which may fault.
func (o *operation) copyPages(mapped, local []byte) {
	dst, src := local, mapped
	if o.kind == Put {
		memory.Prefault(mapped)
		dst, src = mapped, local
	}
	if o.length >= MinNonTemporalLength {
		memory.CopyNonTemporal(dst, src)
	} else {
		memory.CopyERMS(dst, src)
	}
}
