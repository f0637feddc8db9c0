package ucp

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gocx-project/gocx/uct/ucttest"
)

// A stream has no protocols to force.
var streamSetups = combineSetups(allTransports, byCost)

func startWrite(ep *Endpoint, data []byte) *Request {
	request := new(Request)
	ep.Stream().StartWrite(request, Bytes(data))
	return request
}

func startStreamRead(ep *Endpoint, size int, full bool) *recvRequest {
	recv := &recvRequest{data: make([]byte, size)}
	if full {
		ep.Stream().StartReadFull(&recv.Request, Bytes(recv.data))
	} else {
		ep.Stream().StartRead(&recv.Request, Bytes(recv.data))
	}
	return recv
}

// requireStreamData requires that expected comes next in ep's stream.
func (f *fixture) requireStreamData(ep *Endpoint, expected []byte) {
	f.Helper()
	f.requireReceived(startStreamRead(ep, len(expected), true), ep, 0, expected)
}

// requirePartialRead requires that a read returns at least one byte of data, and that the rest follows: a lane may deliver them in pieces.
func (f *fixture) requirePartialRead(recv *recvRequest, data []byte) {
	f.Helper()
	info, _ := f.waitRequest(&recv.Request)
	f.requireReceived(recv, f.ba, 0, data[:max(info.Length, 1)])
	f.requireStreamData(f.ba, data[info.Length:])
}

// writeUnread writes data, and waits until it has all arrived with no read to take it.
func (f *fixture) writeUnread(data []byte) {
	f.Helper()
	f.requireSuccess(startWrite(f.ab, data))
	f.requireDelivery(f.ab, f.ba) // follows it in the lane
}

// requireStreamEnd requires that a read ends with exactly this error and these bytes.
func (f *fixture) requireStreamEnd(recv *recvRequest, expected error, data []byte) {
	f.Helper()
	info, err := f.waitRequest(&recv.Request)
	if err != expected { //nolint:errorlint // io's callers compare with ==
		f.Fatalf("got error %v, expected %v", err, expected)
	}
	f.requireBytes(recv.data[:info.Length], data)
}

func TestStreamPartialAndFullReads(t *testing.T) {
	runParallel(t, streamSetups, func(f *fixture) {
		data := getPayload(1, 100)
		partial := startStreamRead(f.ba, 50, false)
		f.requireSuccess(startWrite(f.ab, nil))
		f.waitForIdle()
		f.requireEqual("done with no bytes", partial.Done(), false)
		f.requireReceived(startStreamRead(f.ba, 0, false), f.ba, 0, nil)
		f.requireSuccess(startWrite(f.ab, data[:10]))
		f.requirePartialRead(partial, data[:10])

		full, behind := startStreamRead(f.ba, 20, true), startStreamRead(f.ba, 50, false)
		f.writeUnread(data[10:29])
		f.requireEqual("done with a byte missing", full.Done(), false)
		f.requireSuccess(startWrite(f.ab, data[29:40]))
		f.requireReceived(full, f.ba, 0, data[10:30])
		f.requirePartialRead(behind, data[30:40])

		f.writeUnread(data[40:60])
		f.writeUnread(data[60:])
		f.requireReceived(startStreamRead(f.ba, 5, false), f.ba, 0, data[40:45])
		f.requireReceived(startStreamRead(f.ba, 500, false), f.ba, 0, data[45:])
	})
}

// The model of a stream is a slice, of which every read must return the next bytes.
func TestStreamRandomChunkings(t *testing.T) {
	runParallel(t, withConfig(combineSetups(allTransports, byCost), func(c *Config) { c.EagerCredit = 64 << 10 }), func(f *fixture) {
		random := rand.New(rand.NewPCG(3, uint64(len(f.Name()))))
		size := func() int { return random.IntN(1 << random.IntN(18)) }
		type direction struct {
			from, to         *Endpoint
			unwritten, model []byte
			writes           []*Request
		}
		directions := []*direction{{from: f.ab, to: f.ba, model: getPayload(1, 1<<20)}, {from: f.ba, to: f.ab, model: getPayload(2, 1<<20)}}
		if f.ab == f.ba {
			directions = directions[:1]
		}
		for _, d := range directions {
			d.unwritten = d.model
		}
		for len(directions[0].model)+len(directions[len(directions)-1].model) > 0 {
			d := pick(random, directions...)
			if due := len(d.model) - len(d.unwritten); due == 0 || random.IntN(2) == 0 {
				n := min(size(), len(d.unwritten))
				d.writes, d.unwritten = append(d.writes, startWrite(d.from, d.unwritten[:n])), d.unwritten[n:]
				continue
			} else if n := min(size(), due); random.IntN(2) == 0 {
				f.requireStreamData(d.to, d.model[:n])
				d.model = d.model[n:]
				continue
			}
			recv := startStreamRead(d.to, size()+1, false)
			info, err := f.waitRequest(&recv.Request)
			f.requireNoError(err)
			f.requireReceived(recv, d.to, 0, d.model[:max(info.Length, 1)])
			d.model = d.model[info.Length:]
		}
		for _, d := range directions {
			f.requireSuccess(d.writes...)
		}
	})
}

func TestStreamFlowControl(t *testing.T) {
	runParallel(t, streamSetups, func(f *fixture) {
		data := getPayload(1, 3*fixtureCredit)
		f.writeUnread(data[:fixtureCredit])
		one, rest := startWrite(f.ab, data[fixtureCredit:][:1]), startWrite(f.ab, data[fixtureCredit+1:])
		f.requireDelivery(f.ab, f.ba) // messages have their own credit
		f.waitForIdle()
		f.requireEqual("written beyond the credit", one.Done(), false)
		f.requireStreamData(f.ba, data[:fixtureCredit/2])
		f.requireSuccess(one)
		f.requireEqual("written beyond the credit", rest.Done(), false)
		f.requireStreamData(f.ba, data[fixtureCredit/2:])
		f.requireSuccess(rest)
	})
}

func TestStreamDeadlinesLeaveItUsable(t *testing.T) {
	recalling := newSimTransport("recallingsim", ucttest.NetworkConfig{Seed: 3, Holds: true, Recalls: true})
	runParallel(t, combineSetups([]transportConfig{overSelf, overShm, overTCP, overTLS, recalling}, byCost), func(f *fixture) {
		data, got := getPayload(1, 2*fixtureCredit), make([]byte, 100)
		n, err := f.ba.Stream().Read(f.newShortContext(), got)
		f.requireErrorIs(err, context.DeadlineExceeded)
		f.requireEqual("read", n, 0)

		f.writeUnread(data[:10])
		recv := startStreamRead(f.ba, 100, true)
		info, err := recv.Wait(f.newShortContext())
		f.requireErrorIs(err, context.DeadlineExceeded)
		f.requireBytes(recv.data[:info.Length], data[:10])

		f.withPeersPolling(f.a, func() { n, err = f.ab.Stream().Write(f.newShortContext(), data[10:]) })
		f.requireErrorIs(err, context.DeadlineExceeded)
		rest := startWrite(f.ab, data[10+n:])
		f.requireStreamData(f.ba, data[10:])
		f.requireSuccess(rest)
	})
}

// With more credit than the sockets take, tcp is left holding part of the caller's buffer.
func TestCanceledWriteReleasesItsBuffer(t *testing.T) {
	runParallel(t, withConfig(keepSingleOwner(combineSetups([]transportConfig{overShm, overTCP}, byCost)), func(c *Config) { c.EagerCredit = 1 << 30 }), func(f *fixture) {
		data, buffer := getPayload(0, 3<<20), make([]byte, 3<<20)
		var counts []int
		for blocked := false; !blocked; {
			copy(buffer, data)
			request := startWrite(f.ab, buffer)
			progressUntilIdle(f.a) // and b reads nothing
			blocked = !request.Done()
			if blocked && f.transport.name == overTCP.name {
				f.requireEqual("tcp holds the buffer", testTransportHoldsBuffer(request), true)
			}
			request.Cancel()
			clear(buffer)
			info, err := request.Result()
			f.requireEqual("canceled", errors.Is(err, ErrCanceled), blocked)
			counts = append(counts, info.Length)
		}
		last := startWrite(f.ab, getPayload(5, 100))
		for _, n := range counts {
			f.requireStreamData(f.ba, data[:n])
		}
		f.requireStreamData(f.ba, getPayload(5, 100))
		f.requireSuccess(last)
	})
}

func TestCloseWrite(t *testing.T) {
	runParallel(t, streamSetups, func(f *fixture) {
		data := getPayload(1, fixtureCredit+100)
		write := startWrite(f.ab, data)
		// A CloseWrite that times out behind a write closes nothing.
		f.withPeersPolling(f.a, func() { f.requireErrorIs(f.ab.Stream().CloseWrite(f.newShortContext()), context.DeadlineExceeded) })
		more := startWrite(f.ab, data[:5])
		all, short, after := startStreamRead(f.ba, len(data), true), startStreamRead(f.ba, 6, true), startStreamRead(f.ba, 1, false)
		f.withPeersPolling(f.a, func() { f.requireNoError(f.ab.Stream().CloseWrite(f.ctx)) })
		f.requireSuccess(write, more)
		f.requireReceived(all, f.ba, 0, data)
		f.requireStreamEnd(short, io.ErrUnexpectedEOF, data[:5])
		f.requireStreamEnd(after, io.EOF, nil)
		f.requireStreamEnd(startStreamRead(f.ba, 1, true), io.EOF, nil)

		f.requireFailure(startWrite(f.ab, data[:1]), ErrClosed)
		f.requireErrorIs(f.ab.Stream().CloseWrite(f.ctx), ErrClosed)
		f.requireDelivery(f.ab, f.ba)
		if f.ab != f.ba {
			f.requireSuccess(startWrite(f.ba, data[:9]))
			f.requireStreamData(f.ab, data[:9])
		}
	})
}

func TestStreamEndsWithItsEndpoint(t *testing.T) {
	data := getPayload(1, 100)
	t.Run("peer closes", func(t *testing.T) {
		runParallel(t, combineSetups(peerTransports, byCost), func(f *fixture) {
			write := startWrite(f.ab, data)
			f.closeEndpoint(f.ab)
			f.requireSuccess(write)
			f.waitUntil("the endpoint's end", func() bool { return f.ba.Err() != nil })
			f.requireStreamData(f.ba, data[:60])
			f.requireReceived(startStreamRead(f.ba, 99, false), f.ba, 0, data[60:])
			f.requireStreamEnd(startStreamRead(f.ba, 1, false), io.EOF, nil)
			f.requireFailure(startWrite(f.ba, data), ErrPeerClosed)
		})
	})
	t.Run("peer crashes", func(t *testing.T) {
		runParallel(t, combineSetups(peerTransports, byCost), func(f *fixture) {
			f.writeUnread(data)
			read, write := startStreamRead(f.ba, 101, true), startWrite(f.ba, getPayload(1, 2*fixtureCredit))
			f.simulateCrash(f.ab)
			f.requireBytes(read.data[:f.requireFailure(&read.Request, ErrPeerLost).Length], data)
			f.requireFailure(write, ErrPeerLost)
			f.requireFailure(&startStreamRead(f.ba, 1, false).Request, ErrPeerLost)
		})
	})
	t.Run("closed here", func(t *testing.T) {
		runParallel(t, combineSetups(peerTransports, byCost), func(f *fixture) {
			read, write := startStreamRead(f.ba, 2*fixtureCredit, true), startWrite(f.ab, getPayload(1, 3*fixtureCredit))
			f.closeEndpoint(f.ba)
			f.requireFailure(&read.Request, ErrClosed)
			f.requireFailure(write, ErrPeerClosed)
			f.requireFailure(&startStreamRead(f.ba, 1, false).Request, ErrClosed)
			f.requireFailure(startWrite(f.ba, data), ErrClosed)
		})
	})
}

func TestStreamSurvivesBadBuffers(t *testing.T) {
	runParallel(t, combineSetups([]transportConfig{overSelf, overShm, overTCP}, byCost), func(f *fixture) {
		for _, size := range []int{8, 2000, 300 << 10} {
			source := f.mapProtected(size, unix.PROT_NONE)
			copy(source[:size/2], getPayload(1, size))
			n := f.requireFailure(startWrite(f.ab, source), ErrBadAddress).Length
			f.requireStreamData(f.ba, getPayload(1, size/2)[:n])

			for _, early := range []bool{false, true} {
				if early {
					f.writeUnread(getPayload(2, size))
				}
				var read Request
				target := f.mapProtected(size, unix.PROT_READ)
				f.ba.Stream().StartReadFull(&read, Bytes(target))
				if !early {
					f.requireSuccess(startWrite(f.ab, getPayload(2, size)))
				}
				n = f.requireFailure(&read, ErrBadAddress).Length
				f.requireBytes(target[:n], getPayload(2, n))
				f.requireStreamData(f.ba, getPayload(2, size)[n:]) // nothing is lost
			}
		}
	})
}
