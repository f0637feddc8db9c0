package wireup

import (
	"encoding/binary"
	"net/netip"
)

var le = binary.LittleEndian

// A decoder parses bytes from a peer. After the first error it returns zeros, so that callers check
// once, with finished.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) bytes(n int) []byte {
	d.failed = d.failed || n > len(d.rest)
	if d.failed {
		return make([]byte, n)
	}
	taken := d.rest[:n]
	d.rest = d.rest[n:]
	return taken
}

func (d *decoder) uint8() uint8   { return d.bytes(1)[0] }
func (d *decoder) uint16() uint16 { return le.Uint16(d.bytes(2)) }
func (d *decoder) uint32() uint32 { return le.Uint32(d.bytes(4)) }
func (d *decoder) uint64() uint64 { return le.Uint64(d.bytes(8)) }

func (d *decoder) atMost(n, limit int) int {
	d.failed = d.failed || n > limit
	if d.failed {
		return 0
	}
	return n
}

func (d *decoder) count(limit int) int   { return d.atMost(int(d.uint8()), limit) }
func (d *decoder) flag() bool            { return d.count(1) == 1 }
func (d *decoder) text(limit int) string { return string(d.bytes(d.atMost(int(d.uint16()), limit))) }

func (d *decoder) ip() netip.Addr {
	size := 4
	if d.flag() {
		size = 16
	}
	ip, _ := netip.AddrFromSlice(d.bytes(size))
	return ip
}

// finished reports whether the input was well formed, with nothing left over.
func (d *decoder) finished() bool { return !d.failed && len(d.rest) == 0 }

func appendFlag(b []byte, flag bool) []byte {
	if flag {
		return append(b, 1)
	}
	return append(b, 0)
}

func appendIP(b []byte, ip netip.Addr) []byte {
	return append(appendFlag(b, ip.Is6()), ip.AsSlice()...)
}

// appendText truncates text to limit bytes.
func appendText(b []byte, text string, limit int) []byte {
	text = text[:min(len(text), limit)]
	return append(le.AppendUint16(b, uint16(len(text))), text...)
}
