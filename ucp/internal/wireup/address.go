package wireup

import (
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"

	"github.com/gocx-project/gocx/ucs/status"
)

const (
	addressMagic   = "gx"
	checksumSize   = 4
	secretSize     = 16
	maxAddressIPs  = 32
	maxAddressSize = 1024 // of any version; this one needs 650 at most
)

// A workerID is random, and never zero. It is no secret.
type workerID uint64

// socketName returns the abstract Unix socket at which the worker may listen.
func (id workerID) socketName() string { return fmt.Sprintf("@gocx-%016x", uint64(id)) }

// A workerAddress is what Address encodes and Connect decodes.
type workerAddress struct {
	id       workerID
	secret   [secretSize]byte
	loopback uint64 // see loopbackID
	hasUnix  bool
	ports    []netip.AddrPort
}

// loopbackID is the same for processes that share a loopback interface: those of
// one boot and one network namespace. Without /proc it may match by mistake, which
// costs a dial that the acceptor then refuses.
func loopbackID() uint64 {
	if id := knownLoopbackID.Load(); id != 0 {
		return id
	}
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/net")
	sum := sha256.Sum256(append(boot, namespace...))
	if err == nil { // a lack of descriptors is temporary, so it is not cached
		knownLoopbackID.Store(le.Uint64(sum[:]))
	}
	return le.Uint64(sum[:])
}

var knownLoopbackID atomic.Uint64

func (a *workerAddress) encode() []byte {
	b := le.AppendUint16([]byte(addressMagic), Version)
	b = le.AppendUint64(b, uint64(a.id))
	b = append(b, a.secret[:]...)
	b = le.AppendUint64(b, a.loopback)
	b = append(appendFlag(b, a.hasUnix), byte(len(a.ports)))
	for _, port := range a.ports {
		b = le.AppendUint16(appendIP(b, port.Addr()), port.Port())
	}
	return appendChecksum(b)
}

func appendChecksum(b []byte) []byte { return le.AppendUint32(b, crc32.ChecksumIEEE(b)) }

// IsWorkerAddress reports whether s starts like a result of [Node.Address], of any version.
// The version's high byte is 0, which no host name or path contains.
func IsWorkerAddress(s string) bool {
	const versionHighByte = len(addressMagic) + 1
	return strings.HasPrefix(s, addressMagic) && len(s) > versionHighByte && s[versionHighByte] == 0
}

// decodeAddress never quotes its input in an error, since that holds a secret.
func decodeAddress(b []byte) (*workerAddress, error) {
	if len(b) > maxAddressSize {
		return nil, fmt.Errorf("%w: a worker address has at most %d bytes, not %d", status.ErrInvalid, maxAddressSize, len(b))
	}
	end := max(len(b)-checksumSize, 0)
	d := decoder{rest: b[:end]}
	if string(d.bytes(len(addressMagic))) != addressMagic {
		return nil, fmt.Errorf("%w: these %d bytes are not a worker address", status.ErrInvalid, len(b))
	}
	version := d.uint16()
	if d.failed || le.Uint32(b[end:]) != crc32.ChecksumIEEE(b[:end]) {
		return nil, fmt.Errorf("%w: the worker address is truncated or corrupt: its checksum is wrong", status.ErrInvalid)
	}
	if version != Version {
		return nil, versionError(version)
	}
	a := &workerAddress{id: workerID(d.uint64())}
	copy(a.secret[:], d.bytes(secretSize))
	a.loopback, a.hasUnix = d.uint64(), d.flag()
	for range d.count(maxAddressIPs) {
		a.ports = append(a.ports, netip.AddrPortFrom(d.ip(), d.uint16()))
	}
	if !d.finished() || a.id == 0 {
		return nil, fmt.Errorf("%w: the worker address is malformed", status.ErrInvalid)
	}
	return a, nil
}
