package wire

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"iter"

	"github.com/gocx-project/gocx/ucs/status"
	"github.com/gocx-project/gocx/uct"
)

// A RendezvousKey lets the receiver of an RTS read the data itself.
//
// A key that is registered for the one message is revoked to cancel it. One that
// outlives the message comes with a validation word: a word of the sender's that
// holds Generation while the send is valid, and that the receiver reads after the data.
type RendezvousKey struct {
	Lane          uint8
	Key           []byte
	Offset        int
	ValidationKey []byte // the key of the validation word's region; empty if there is no word
	Slot          uint16 // the word's index in that region
	Generation    uint64
	Rails         []byte // keys to the same bytes on further rails, from AppendRailKey; only with a ValidationKey
}

const validationFieldsSize = 8 + 2 + 8 + 2

// Append encodes the key: the lane, the length of ValidationKey, and if that is not
// zero the offset, slot, generation, the length of Rails, ValidationKey and Rails; then Key.
func (k *RendezvousKey) Append(b []byte) []byte {
	b = append(b, k.Lane, uint8(len(k.ValidationKey)))
	if len(k.ValidationKey) > 0 {
		b = binary.LittleEndian.AppendUint64(b, uint64(k.Offset))
		b = binary.LittleEndian.AppendUint16(b, k.Slot)
		b = binary.LittleEndian.AppendUint64(b, k.Generation)
		b = append(append(binary.LittleEndian.AppendUint16(b, uint16(len(k.Rails))), k.ValidationKey...), k.Rails...)
	}
	return append(b, k.Key...)
}

// MaxTransportKey is the longest key of a transport that a RendezvousKey can carry.
const MaxTransportKey = 255

// Parse decodes b, into which the slices then point, and reports whether it was a key.
func (k *RendezvousKey) Parse(b []byte) bool {
	if len(b) < 2 {
		return false
	}
	length := int(b[1])
	*k = RendezvousKey{Lane: b[0], Key: b[2:]}
	if length == 0 {
		return true
	}
	b = b[2:]
	if len(b) < validationFieldsSize+length {
		return false
	}
	offset := binary.LittleEndian.Uint64(b)
	k.Offset, k.Slot, k.Generation = int(offset), binary.LittleEndian.Uint16(b[8:]), binary.LittleEndian.Uint64(b[10:])
	k.ValidationKey, k.Key = b[validationFieldsSize:][:length], b[validationFieldsSize+length:]
	rails := int(binary.LittleEndian.Uint16(b[18:]))
	if rails > len(k.Key) {
		return false
	}
	if rails > 0 {
		k.Rails, k.Key = k.Key[:rails], k.Key[rails:]
	}
	return offset <= MaxLength
}

// maxRailKeys keeps an RTS within the shortest record of any lane.
const maxRailKeys = 256

// AppendRailKey appends a rail's number, and the length and bytes of region's key, unless they are too long.
func AppendRailKey(b []byte, rail uint8, region uct.Region) []byte {
	with := region.AppendKey(append(b, rail, 0))
	length := len(with) - len(b) - 2
	if length > MaxTransportKey || len(with) > maxRailKeys {
		return b
	}
	with[len(b)+1] = uint8(length)
	return with
}

// RailKeys yields what AppendRailKey appended, up to any damage.
func RailKeys(b []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		for len(b) >= 2 && len(b) >= 2+int(b[1]) && yield(int(b[0]), b[2:][:b[1]]) {
			b = b[2+int(b[1]):]
		}
	}
}

// A RegionKey is what the owner of a region hands to its peers.
//
//	"gk", version (1 byte), rights (1), token (8), length (8), the atomic domain,
//	then a name and a key for each transport, then a CRC-32 of all that
//
// The domain, names and keys each have their length in a byte in front.
type RegionKey struct {
	Token  uint64 // unguessable; names the region to its owner
	Length int
	Access uct.Access
	// OnDevice says that the CPU cannot touch the region. It is the top bit of the rights.
	OnDevice bool
	// AtomicDomain is the transport whose device applies atomics; empty for the CPU.
	AtomicDomain string
	Transports   []TransportKey
}

// A TransportKey is a region's key for one transport.
type TransportKey struct {
	Name string
	Key  []byte
}

const (
	regionKeyPrefix = "gk\x01"
	regionKeyFixed  = len(regionKeyPrefix) + 1 + 8 + 8
	onDevice        = 0x80
	// MaxRegionKey is the longest encoded RegionKey.
	MaxRegionKey = 16 << 10
)

// Encode returns the key's bytes.
func (k *RegionKey) Encode() []byte {
	b := append([]byte(regionKeyPrefix), byte(k.Access))
	if k.OnDevice {
		b[len(b)-1] |= onDevice
	}
	b = binary.LittleEndian.AppendUint64(b, k.Token)
	b = binary.LittleEndian.AppendUint64(b, uint64(k.Length))
	b = appendField(b, []byte(k.AtomicDomain))
	for _, t := range k.Transports {
		b = appendField(appendField(b, []byte(t.Name)), t.Key)
	}
	return binary.LittleEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
}

func appendField(b, field []byte) []byte { return append(append(b, uint8(len(field))), field...) }

// ParseRegionKey decodes b, into which the transports' keys then point.
func ParseRegionKey(b []byte) (*RegionKey, error) {
	reject := func(reason string) (*RegionKey, error) {
		return nil, fmt.Errorf("%w: these %d bytes are not a region's key: %s", status.ErrInvalid, len(b), reason)
	}
	end := len(b) - crc32.Size
	switch {
	case end <= regionKeyFixed || len(b) > MaxRegionKey:
		return reject("wrong length")
	case string(b[:len(regionKeyPrefix)]) != regionKeyPrefix:
		return reject("another format or version")
	case binary.LittleEndian.Uint32(b[end:]) != crc32.ChecksumIEEE(b[:end]):
		return reject("checksum mismatch: the key is corrupted or truncated")
	}
	var fields [][]byte
	for rest := b[regionKeyFixed:end]; len(rest) > 0; {
		length := 1 + int(rest[0])
		if length > len(rest) {
			return reject("a field runs past the end")
		}
		fields, rest = append(fields, rest[1:length]), rest[length:]
	}
	fixed := b[len(regionKeyPrefix):]
	length := binary.LittleEndian.Uint64(fixed[9:])
	if len(fields)%2 != 1 || length > MaxLength {
		return reject("invalid field count or region length")
	}
	k := &RegionKey{Access: uct.Access(fixed[0] &^ onDevice), OnDevice: fixed[0]&onDevice != 0, Token: binary.LittleEndian.Uint64(fixed[1:]), Length: int(length), AtomicDomain: string(fields[0])}
	for i := 1; i < len(fields); i += 2 {
		k.Transports = append(k.Transports, TransportKey{string(fields[i]), fields[i+1]})
	}
	return k, nil
}
