package tcp

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/ucs/poll"
	"github.com/gocx-project/gocx/ucs/status"
)

func appendFrame(stream []byte, f frame, payload []byte) []byte {
	var head [frameSize]byte
	f.put(head[:])
	return append(append(stream, head[:]...), payload...)
}

// A change here needs a new wire version.
func TestFrameFormatIsFixed(t *testing.T) {
	got := hex.EncodeToString(appendFrame(nil, frame{0x030201, 0xaa, true, 0x1122}, nil))
	if diff := cmp.Diff("01020300"+"aa"+"01"+"0000"+"2211000000000000", got); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}

// A run is the bytes of consecutive messages with one id and header: the fragments of a payload may fall anywhere.
type run struct {
	ID     uint8
	Header uint64
	Data   string
}

func extend(runs []run, id uint8, header uint64, data []byte) []run {
	if last := len(runs) - 1; last >= 0 && runs[last].ID == id && runs[last].Header == header {
		runs[last].Data += string(data)
		return runs
	}
	return append(runs, run{id, header, string(data)})
}

// decodeStream is the plain reading of a stream that then ends.
func decodeStream(stream []byte) (runs []run, failure error) {
	for len(stream) >= frameSize {
		length, flags := int(binary.LittleEndian.Uint32(stream)), int(stream[5])|int(stream[6])<<8|int(stream[7])<<16
		if flags > 1 || length > []int{maxCopied, maxZeroCopy}[flags] {
			return runs, status.ErrProtocol
		}
		payload := stream[frameSize:min(frameSize+length, len(stream))]
		if len(payload) == length || flags == 1 && len(payload) > 0 {
			runs = extend(runs, stream[4], binary.LittleEndian.Uint64(stream[8:]), payload)
		}
		stream = stream[frameSize+len(payload):]
	}
	return runs, status.ErrPeerLost
}

// A randomReceiver stops batches and offers destination buffers at random.
type randomReceiver struct {
	random  *rand.Rand
	runs    []run
	failure error
}

func (r *randomReceiver) Receive(id uint8, header uint64, payload []byte) bool {
	r.runs = extend(r.runs, id, header, payload)
	return r.random.IntN(4) > 0
}

func (r *randomReceiver) Place(_ uint8, _ uint64, size int) []byte {
	return make([]byte, r.random.IntN(3)*r.random.IntN(size+1))
}

func (r *randomReceiver) Fail(err error) { r.failure = err }

// checkStream writes a stream to an endpoint in random fragments, and expects what decodeStream reads.
func checkStream(t *testing.T, seed uint64, stream []byte) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Close(fds[1]) }()
	loop, err := poll.NewLoop()
	if err != nil {
		t.Fatal(err)
	}
	defer loop.Close()
	random := rand.New(rand.NewPCG(seed, 0))
	e, receiver := &endpoint{iface: &iface{loop: loop}, fd: fds[0]}, &randomReceiver{random: random}
	defer func() { _ = e.Close() }()
	if err := e.Start(receiver); err != nil {
		t.Fatal(err)
	}
	for rest, idle := stream, 0; receiver.failure == nil; {
		fragment := rest[:min(len(rest), 1+random.IntN(1<<random.IntN(19)))]
		if len(rest) == 0 {
			_ = unix.Shutdown(fds[1], unix.SHUT_WR)
		} else if n, _ := unix.Write(fds[1], fragment); n > 0 {
			rest, idle = rest[n:], 0
		}
		idle++
		if e.Poll() > 0 {
			idle = 0
		} else if idle > 100 {
			t.Fatalf("seed %d: stuck with %d bytes to go", seed, len(rest))
		}
	}
	expected, failure := decodeStream(stream)
	if !slices.Equal(expected, receiver.runs) {
		t.Errorf("seed %d (-expected +got):\n%.2000s", seed, cmp.Diff(expected, receiver.runs, cmpopts.EquateEmpty()))
	}
	if !errors.Is(receiver.failure, failure) {
		t.Errorf("seed %d: ended with %v, expected %v", seed, receiver.failure, failure)
	}
}

func TestStreamsSplitAnywhere(t *testing.T) {
	filler := make([]byte, maxZeroCopy)
	_, _ = rand.NewChaCha8([32]byte{}).Read(filler)
	lengths := []int{0, 0, 1, 8, 8, 8, shortReadAhead, shortReadAhead, 3000, maxCopied, minDirectRead + 1, 2 * minDirectRead, rxBufferSize}
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 1))
		var stream []byte
		for n := range uint64(30) {
			length := lengths[random.IntN(len(lengths))]
			if seed%50 == 0 && n == 9 {
				length = maxZeroCopy
			}
			stream = appendFrame(stream, frame{length, uint8(n), length > maxCopied || random.IntN(2) == 0, ^n}, filler[:length])
		}
		switch seed % 3 {
		case 1:
			stream = stream[:random.IntN(len(stream))]
		case 2:
			stream = append(stream, filler[:100]...)
		}
		checkStream(t, seed, stream)
	}
}

func FuzzStream(f *testing.F) {
	f.Add(uint64(0), []byte("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"), uint16(0))
	f.Add(uint64(1), appendFrame(appendFrame(nil, frame{3, 1, false, 2}, []byte("abc")), frame{0, 2, true, 3}, nil), uint16(20))
	f.Add(uint64(2), appendFrame(nil, frame{3 * minDirectRead, 1, true, 2}, nil), uint16(60_000))
	f.Add(uint64(3), appendFrame(nil, frame{maxCopied + 1, 1, false, 2}, nil), uint16(0))
	f.Add(uint64(4), appendFrame(nil, frame{maxZeroCopy + 1, 1, true, 2}, nil), uint16(0))
	// Zeros follow, so that a short input can hold a long payload.
	f.Fuzz(func(t *testing.T, seed uint64, stream []byte, zeros uint16) {
		checkStream(t, seed, slices.Concat(stream, make([]byte, zeros)))
	})
}
