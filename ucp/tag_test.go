package ucp

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// protocolSizes has a size for each protocol of every transport config.
var protocolSizes = []int{0, 8, 1000, 5000, 100 << 10, rendezvousSize}

// messageBoundarySizes returns the sizes around each limit at which the endpoint or a lane changes its protocol.
func messageBoundarySizes(ep *Endpoint) []int {
	const ringAlignment, socketInPlace = 256, 1 << 10
	attr := testMessageLaneAttr(ep)
	boundaries := []int{1, 8, 16, ringAlignment, socketInPlace, attr.MaxShort, attr.MaxBuffered, attr.MaxZeroCopy}
	for _, threshold := range testMessageThresholds(ep) {
		boundaries = append(boundaries, min(threshold, 2<<20)) // two nearly parallel costs can cross far out
	}
	var sizes []int
	for _, boundary := range boundaries {
		sizes = append(sizes, max(boundary-1, 0), boundary, boundary+1)
	}
	slices.Sort(sizes)
	return slices.Compact(sizes)
}

// startTransfer starts a send and its receive, with the message arriving first unless prePosted is set.
func (f *fixture) startTransfer(prePosted bool, tag Tag, data, buffer []byte) (send *Request, receive *recvRequest) {
	f.Helper()
	receive = &recvRequest{data: buffer}
	if !prePosted {
		f.waitForUnexpected(f.b, 1, func() { send = startSend(f.ab, tag, data) })
	}
	if f.b.StartRecv(&receive.Request, Match{Tag: tag}, Bytes(buffer)); prePosted {
		send = startSend(f.ab, tag, data)
	}
	return send, receive
}

func TestSizesAroundEveryThreshold(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		sizes := messageBoundarySizes(f.ab)
		buffer := make([]byte, slices.Max(sizes)+9)
		for i, size := range sizes {
			for _, prePosted := range []bool{true, false} {
				data, tag := getPayload(i, size), Tag(size)<<32|1
				clear(buffer[:size+9])
				send, receive := f.startTransfer(prePosted, tag, data, buffer[:size+i%2*9])
				f.requireReceived(receive, f.ba, tag, data)
				info, err := f.waitRequest(send)
				f.requireNoError(err)
				f.requireEqual("send", info, Info{tag, size, f.ab})
			}
		}
	})
}

func TestForcedProtocolIsTheOneUsed(t *testing.T) {
	runParallel(t, combineSetups([]transportConfig{overSelf, overShm, overCMA, overTCP, overSim}, forceEager, forceRendezvousCopy, forceRendezvousGet), func(f *fixture) {
		for _, size := range []int{1, 300 << 10} {
			send, receive := f.startTransfer(true, 1, getPayload(1, size), make([]byte, size))
			f.requireSuccess(send, &receive.Request)
		}
		expected := map[protocolConfig][2]int{forceEager: {0, 0}, forceRendezvousCopy: {2, 0}, forceRendezvousGet: {2, 2}}[f.protocol]
		f.requireEqual("rendezvous sends and direct reads", [2]int{getCounter(f.a, "rendezvous_sends"), getCounter(f.b, "direct_reads")}, expected)
	})
}

func TestMasks(t *testing.T) {
	tags := []Tag{0x110, 0x120, 0x220, 0, math.MaxUint64, 0x121, 1 << 63}
	receives := []struct {
		match Match
		gets  int
	}{
		{Match{Tag: 0}, 3},
		{Match{Tag: 0x2ff, Ignore: 0xff}, 2},
		{Match{Tag: 0x121}, 5},
		{Match{Tag: 0x20, Ignore: 0xf00}, 1},
		{Match{Tag: 1 << 63, Ignore: 1<<63 - 1}, 4},
		{AnyTag, 0},
		{AnyTag, 6},
	}
	runOnAllSetups(t, func(f *fixture) {
		for _, prePosted := range []bool{true, false} {
			var sends []*Request
			sendAll := func() {
				for i, tag := range tags {
					sends = append(sends, startSend(f.ab, tag, getPayload(i, 20)))
				}
			}
			if !prePosted {
				f.waitForUnexpected(f.b, len(tags), sendAll)
			}
			never := startRecv(f.b, Match{Tag: 0x111}, 20)
			var recvRequests []*recvRequest
			for _, receive := range receives {
				recvRequests = append(recvRequests, startRecv(f.b, receive.match, 20))
			}
			if prePosted {
				sendAll()
			}
			for i, receive := range receives {
				f.requireReceived(recvRequests[i], f.ba, tags[receive.gets], getPayload(receive.gets, 20))
			}
			f.requireSuccess(sends...)
			never.Cancel()
			f.requireFailure(&never.Request, ErrCanceled)
		}
	})
}

func TestAnySourceAndOneSource(t *testing.T) {
	runParallel(t, combineSetups(allTransports[1:], allProtocols...), func(f *fixture) {
		cb, bc := f.dialPair(f.newWorker("c"), f.b)
		var sends []*Request
		f.waitForUnexpected(f.b, 1, func() { sends = append(sends, startSend(f.ab, 1, getPayload(1, 50))) })
		f.waitForUnexpected(f.b, 1, func() { sends = append(sends, startSend(cb, 1, getPayload(2, 50))) })
		f.requireReceived(startRecv(bc, AnyTag, 50), bc, 1, getPayload(2, 50))

		onlyC := startRecv(bc, AnyTag, 50)
		f.requireReceived(startRecv(f.b, AnyTag, 50), f.ba, 1, getPayload(1, 50))
		anySource := startRecv(f.b, AnyTag, 50)
		sends = append(sends, startSend(f.ab, 2, getPayload(3, 50)))
		f.requireReceived(anySource, f.ba, 2, getPayload(3, 50))
		sends = append(sends, startSend(cb, 3, getPayload(4, 50)))
		f.requireReceived(onlyC, bc, 3, getPayload(4, 50))
		f.requireSuccess(sends...)
	})
}

func TestOrderAcrossProtocols(t *testing.T) {
	sizes := []int{rendezvousSize, 8, 100 << 10, 0, 300 << 10, 1, 300 << 10, 300 << 10, 5000, 300 << 10, 16}
	runOnAllSetups(t, func(f *fixture) {
		for _, prePosted := range []int{len(sizes), 3, 0} {
			var recvRequests []*recvRequest
			var sends []*Request
			for _, size := range sizes[:prePosted] {
				recvRequests = append(recvRequests, startRecv(f.b, AnyTag, size))
			}
			f.waitForUnexpected(f.b, len(sizes)-prePosted, func() {
				for i, size := range sizes {
					sends = append(sends, startSend(f.ab, Tag(i), getPayload(i, size)))
				}
			})
			for _, size := range sizes[prePosted:] {
				recvRequests = append(recvRequests, startRecv(f.ba, AnyTag, size))
			}
			for i, size := range sizes {
				f.requireReceived(recvRequests[i], f.ba, Tag(i), getPayload(i, size))
			}
			f.requireSuccess(sends...)
		}
	})
}

func TestTruncation(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		for i, size := range protocolSizes[1:] {
			for j, capacity := range []int{size - 1, size / 3, 0} {
				for _, prePosted := range []bool{true, false} {
					data, buffer := getPayload(i+j, size), make([]byte, capacity+8)
					send, receive := f.startTransfer(prePosted, 77, data, buffer[:capacity])
					f.requireEqual("info", f.requireFailure(&receive.Request, ErrTruncated), Info{77, size, f.ba})
					f.requireBytes(buffer[:capacity], data[:capacity])
					f.requireBytes(buffer[capacity:], make([]byte, 8))
					f.requireSuccess(send)
				}
			}
			f.requireDelivery(f.ab, f.ba)
		}
	})
}

func TestBlockingCalls(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		for i, size := range protocolSizes {
			data := getPayload(i, size)
			receive := startRecv(f.b, AnyTag, size)
			f.withPeersPolling(f.a, func() { f.requireNoError(f.ab.Send(f.ctx, 5, data)) })
			f.requireReceived(receive, f.ba, 5, data)

			recv := f.b.Recv
			if i%2 == 0 {
				recv = f.ba.Recv
			}
			send, buffer := startSend(f.ab, 6, data), make([]byte, size)
			f.withPeersPolling(f.b, func() {
				info, err := recv(f.ctx, Match{Tag: 6}, buffer)
				f.requireNoError(err)
				f.requireEqual("info", info, Info{6, size, f.ba})
			})
			f.requireBytes(buffer, data)
			f.requireSuccess(send)
		}
	})
}

func TestCompletedSendFreesItsBuffer(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		for i, size := range protocolSizes {
			data := slices.Clone(getPayload(i, size))
			send, receive := f.startTransfer(true, 1, data, make([]byte, size))
			f.requireSuccess(send)
			clear(data)
			f.requireReceived(receive, f.ba, 1, getPayload(i, size))
		}
	})
}

func TestCompletedSendsArriveWithNoFurtherCall(t *testing.T) {
	runParallel(t, keepSingleOwner(combineSetups(allTransports[1:], forceEager)), func(f *fixture) {
		const burst = 12 // fits every lane with nobody reading
		for i := range burst {
			f.requireNoError(f.ab.Send(f.ctx, Tag(i), getPayload(i, 100)))
		}
		for i := range burst {
			info, err := f.b.Recv(f.ctx, AnyTag, make([]byte, 100))
			f.requireNoError(err)
			f.requireEqual("info", info, Info{Tag(i), 100, f.ba})
		}
	})
}

var faultSizes = []int{8, 2000, 100 << 10, rendezvousSize}

func TestBadReceiveBufferFailsOnlyThatReceive(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		for _, size := range faultSizes {
			for _, protection := range []int{unix.PROT_NONE, unix.PROT_READ} {
				for _, prePosted := range []bool{true, false} {
					send, receive := f.startTransfer(prePosted, 9, getPayload(1, size), f.mapProtected(size, protection))
					f.requireEqual("info", f.requireFailure(&receive.Request, ErrBadAddress), Info{9, size, f.ba})
					f.requireSuccess(send)
				}
			}
			f.requireDelivery(f.ab, f.ba)
		}
	})
}

func TestBadSendBufferFailsOnlyThatSend(t *testing.T) {
	runOnAllSetups(t, func(f *fixture) {
		for _, size := range faultSizes {
			receive := startRecv(f.b, AnyTag, size)
			f.requireFailure(startSend(f.ab, 1, f.mapProtected(size, unix.PROT_NONE)), ErrBadAddress)
			next := startSend(f.ab, 2, getPayload(2, 8))
			// The receive fails if it had matched before the fault was found.
			if info, err := f.waitRequest(&receive.Request); err != nil {
				f.requireErrorIs(err, ErrWithdrawn)
				f.requireEqual("info", info, Info{1, size, f.ba})
				receive = startRecv(f.b, AnyTag, 8)
			}
			f.requireReceived(receive, f.ba, 2, getPayload(2, 8))
			f.requireSuccess(next)

			send, receive := f.startTransfer(true, 3, f.mapProtected(size, unix.PROT_READ), slices.Clone(getPayload(3, size)))
			f.requireReceived(receive, f.ba, 3, make([]byte, size))
			f.requireSuccess(send)
		}
	})
}

func TestSendsQueuedBehindBadOnesArrive(t *testing.T) {
	runParallel(t, combineSetups(allTransports, forceEager), func(f *fixture) {
		const pairs, size = 40, 5000
		bad := f.mapProtected(size, unix.PROT_NONE)
		var failing, sends []*Request
		for i := range pairs {
			failing, sends = append(failing, startSend(f.ab, 0, bad)), append(sends, startSend(f.ab, 1, getPayload(i, size)))
		}
		for i := range pairs {
			f.requireReceived(startRecv(f.b, Match{Tag: 1}, size), f.ba, 1, getPayload(i, size))
			f.requireFailure(failing[i], ErrBadAddress)
		}
		f.requireSuccess(sends...)
		f.requireEqual("a bad message received", startRecv(f.b, AnyTag, size).Done(), false)
	})
}

// forgeSlice forges a slice, as a bad count passed from C does.
func forgeSlice(length int) []byte {
	b := make([]byte, 64)
	words := (*[3]int)(unsafe.Pointer(&b))
	words[1], words[2] = length, length
	return b
}

func TestInvalidLengthsAreRejectedImmediately(t *testing.T) {
	runParallel(t, combineSetups([]transportConfig{overCMA, overTCP}, byCost), func(f *fixture) {
		f.requireDelivery(f.ab, f.ba)
		for _, length := range []int{MaxLength + 1, math.MaxInt, -1, -8} {
			invalid := forgeSlice(length)
			var fromAny, fromOne Request
			f.b.StartRecv(&fromAny, AnyTag, Bytes(invalid))
			f.ba.StartRecv(&fromOne, AnyTag, Bytes(invalid))
			_, recvErr := f.b.Recv(f.ctx, AnyTag, invalid)
			errs := []error{recvErr, f.ab.Send(f.ctx, 1, invalid), f.ab.SendMessage(f.ctx, 1, make([]byte, 16), invalid)}
			for _, request := range []*Request{&fromAny, &fromOne, startSend(f.ab, 1, invalid), startActiveMessage(f.ab, 1, nil, invalid)} {
				_, err := request.Result()
				errs = append(errs, err)
			}
			for _, err := range errs {
				f.requireErrorIs(err, ErrInvalid)
				if text := err.Error(); !strings.Contains(text, fmt.Sprint(uint(length))) || !strings.Contains(text, fmt.Sprint(MaxLength)) {
					f.Errorf("%q lacks the length or the limit", text)
				}
			}
		}
		f.requireDelivery(f.ab, f.ba)
	})
}

func TestLengthsAre64Bit(t *testing.T) {
	runParallel(t, combineSetups(peerTransports, forceRendezvousCopy, forceRendezvousGet), func(f *fixture) {
		pages, err := unix.Mmap(-1, 0, 1<<32+1, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
		f.requireNoError(err)
		defer func() { f.requireNoError(unix.Munmap(pages)) }()
		for _, size := range []int{1 << 31, 1 << 32, 1<<32 + 1} {
			send, receive := f.startTransfer(false, 4, pages[:size], slices.Clone(getPayload(1, 100)))
			f.requireEqual("info", f.requireFailure(&receive.Request, ErrTruncated), Info{4, size, f.ba})
			f.requireBytes(receive.data, make([]byte, 100))
			f.requireSuccess(send)
		}
	})
}
