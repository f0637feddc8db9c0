package rc

import (
	"fmt"
	"hash/crc32"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// A key names a region. The adapter ends the connection over an access that it
// refuses, so the initiator checks what it can: the range, the rights and a checksum.
type key struct {
	domain uint64
	Target
	length int
	access uct.Access
}

const keySize = 8 + 8 + 8 + 4 + 1 + crc32.Size

func (k *key) append(b []byte) []byte {
	start := len(b)
	b = order.AppendUint64(order.AppendUint64(order.AppendUint64(b, k.domain), k.Address), uint64(k.length))
	b = append(order.AppendUint32(b, k.RKey), byte(k.access))
	return order.AppendUint32(b, crc32.ChecksumIEEE(b[start:]))
}

var errCorruptKey = fmt.Errorf("%w: the key is corrupt, or not an RDMA key", status.ErrAccess)

func parseKey(b []byte) (key, error) {
	const end = keySize - crc32.Size
	if len(b) != keySize || order.Uint32(b[end:]) != crc32.ChecksumIEEE(b[:end]) || int(order.Uint64(b[16:])) < 0 {
		return key{}, errCorruptKey
	}
	return key{order.Uint64(b), Target{order.Uint64(b[8:]), order.Uint32(b[24:])}, int(order.Uint64(b[16:])), uct.Access(b[28])}, nil
}
