package wireup

import (
	"bytes"
	"errors"
	"io"
	"math"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/gocx-project/gocx/ucs/status"
)

var (
	sampleAddress = workerAddress{
		id: 0x0102030405060708, secret: [secretSize]byte{1, 2, 3}, loopback: 9, hasUnix: true,
		ports: []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:7000"), netip.MustParseAddrPort("[::1]:7001")},
	}
	sampleHello = hello{
		id: 1, pid: 2, name: "rank 3", host: "node4", limits: Limits{5}, unixSocket: true, attempt: 6, railLimit: 7,
		transportInfos: []transportInfo{{"shm", carriesMessages, "", ""}, {"rc_verbs", carriesMessages | readsMemory | reachesNetwork, "rc", "mlx5_0:1"}},
		unavailable:    []Rejection{{"cma", "denied"}},
	}
)

func TestRoundTrips(t *testing.T) {
	options := []cmp.Option{cmp.AllowUnexported(workerAddress{}, hello{}, transportInfo{}), cmpopts.EquateComparable(netip.AddrPort{})}
	address, err := decodeAddress(sampleAddress.encode())
	must(t, err)
	h, err := decodeHello(sampleHello.encode())
	must(t, err)
	if diff := cmp.Diff(&sampleAddress, address, options...) + cmp.Diff(&sampleHello, h, options...); diff != "" {
		t.Error(diff)
	}
}

func TestAddressSizes(t *testing.T) {
	a := sampleAddress
	a.ports = nil
	assertEqual(t, "without ports", 42, len(a.encode()))
	a.ports = slices.Repeat(sampleAddress.ports[1:], maxAddressIPs)
	assertEqual(t, "with the most ports", 650, len(a.encode()))
	_, err := decodeAddress(a.encode())
	must(t, err)
}

func TestCorruptAddresses(t *testing.T) {
	w, good := newWorker(t, "self"), sampleAddress.encode()
	for length := range len(good) {
		_, err := decodeAddress(good[:length])
		assertError(t, err, status.ErrInvalid)
	}
	for bit := range 8 * len(good) {
		corrupt := bytes.Clone(good)
		corrupt[bit/8] ^= 1 << (bit % 8)
		_, err := decodeAddress(corrupt)
		assertError(t, err, status.ErrInvalid)
	}
	_, err := w.Connect(t.Context(), []byte("localhost:7000"))
	assertError(t, err, status.ErrInvalid, "not a worker address")
	_, err = w.Connect(t.Context(), make([]byte, 1<<20))
	assertError(t, err, status.ErrInvalid, "at most 1024 bytes, not 1048576")
	_, err = w.Connect(t.Context(), appendChecksum([]byte(addressMagic+"\x63\x00 another layout")))
	assertError(t, err, status.ErrVersion, "version 99", "version 2")
}

func TestLargestHelloFitsOneFrame(t *testing.T) {
	long, many := strings.Repeat("x", 2*maxReason), 2*maxTransports
	transports := slices.Repeat([]Transport{{Name: long}}, many)
	for i := range transports {
		transports[i].Attr.Reach++
	}
	h := newHello(long, Limits{}, peerTransports(transports), slices.Repeat([]Rejection{{long, long}}, many))
	body := h.encode()
	if len(body) > math.MaxUint16 {
		t.Fatalf("a hello of %d bytes", len(body))
	}
	got, err := decodeHello(body)
	must(t, err)
	assertEqual(t, "name, transports and reasons", []int{maxName, maxTransports, maxTransports}, []int{len(got.name), len(got.transportInfos), len(got.unavailable)})
}

func FuzzAddress(f *testing.F) {
	good := sampleAddress.encode()
	f.Add(good[:len(good)-checksumSize])
	f.Add([]byte(addressMagic))
	f.Fuzz(func(t *testing.T, body []byte) {
		// The fuzzer would never guess a checksum.
		for _, input := range [][]byte{body, appendChecksum(bytes.Clone(body))} {
			if a, err := decodeAddress(input); err == nil {
				assertEqual(t, "the address encoded again", input, a.encode())
			} else if !errors.Is(err, status.ErrVersion) {
				assertError(t, err, status.ErrInvalid)
			}
		}
	})
}

func FuzzHello(f *testing.F) {
	f.Add(sampleHello.encode())
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, input []byte) {
		h, err := decodeHello(input)
		if err != nil {
			assertError(t, err, status.ErrProtocol)
			return
		}
		assertEqual(t, "the hello encoded again", input, h.encode())
		name := h.describe("a socket")
		assertEqual(t, "the peer's name", status.Printable(name), name)
	})
}

// Bytes that were fixed before the nonces were drawn prove nothing, to either side.
func FuzzAuthentication(f *testing.F) {
	c := credential{target: 7, secret: []byte("secret")}
	authRequest, nonce := append(le.AppendUint64(nil, 7), make([]byte, nonceSize)...), make([]byte, nonceSize)
	f.Add(appendFrame(appendFrame(appendPreamble(nil), frameAuthRequest, authRequest), frameAuthenticator, computeAuthenticator(c.secret, roleDialer, authRequest, nonce)))
	f.Add(appendFrame(appendFrame(appendPreamble(nil), frameChallenge, nonce), frameAuthenticator, computeAuthenticator(c.secret, roleAcceptor, authRequest, nonce)))
	f.Add(appendFrame(appendPreamble(nil), frameRefusal, []byte{byte(len(refusals))}))
	f.Fuzz(func(t *testing.T, input []byte) {
		playback := func() io.ReadWriter {
			return struct {
				io.Reader
				io.Writer
			}{bytes.NewReader(input), io.Discard}
		}
		_, challengeErr := c.verifyDialer(playback())
		for _, err := range []error{challengeErr, c.respondToChallenge(playback())} {
			if err == nil {
				t.Fatal("the input passed for an authenticator")
			}
			assertEqual(t, "the error's text", status.Printable(err.Error()), err.Error())
		}
	})
}
