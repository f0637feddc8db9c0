package devicetest

import (
	"io"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gocx-project/gocx/ucp"
)

// exchange sends one message into the middle of a longer buffer.
func (f *fixture) exchange(from, to location, size int) {
	f.Helper()
	source, destination := f.newBuffer(from, makePattern(size, size+3)), f.newZeroedBuffer(to, size+10)
	received, sent := f.receive(1, destination.Slice(5, size+2)), f.send(1, source.Slice(3, size))
	info, err := f.wait(received)
	if f.must(err); info.Length != size {
		f.Errorf("received %d bytes of %d", info.Length, size)
	}
	f.expectContents(destination, slices.Concat(make([]byte, 5), makePattern(size, size+3)[3:], make([]byte, 5)))
	f.expectSuccess(sent)
}

func TestTagged(t *testing.T) {
	runOnAllConfigs(t, func(f *fixture) {
		f.forEachLocationPair(func(f *fixture, from, to location) {
			for _, size := range append(sizes, 0) {
				f.exchange(from, to, size)
			}
		})
	})
}

func TestUnexpectedMessagesKeepTheirOrder(t *testing.T) {
	runOnAllConfigs(t, func(f *fixture) {
		var sends []*ucp.Request
		locations := []location{onDevice, onHost, onDevice}
		for i, size := range sizes {
			sends = append(sends, f.send(1, f.newBuffer(locations[i%3], makePattern(i, size)).Buffer))
		}
		f.pollBriefly()
		for i, size := range sizes {
			destination := f.newZeroedBuffer(locations[i/2%3], size)
			f.expectSuccess(f.receive(1, destination.Buffer))
			f.expectContents(destination, makePattern(i, size))
		}
		f.expectSuccess(sends...)
	})
}

func TestACompletedSendNoLongerReadsItsBuffer(t *testing.T) {
	runOnAllConfigs(t, func(f *fixture) {
		for _, size := range sizes {
			source, destination := f.newBuffer(onDevice, makePattern(1, size)), f.newZeroedBuffer(onDevice, size)
			received := f.receive(1, destination.Buffer)
			f.expectSuccess(f.send(1, source.Buffer))
			source.write(makePattern(2, size))
			f.expectSuccess(received)
			f.expectContents(destination, makePattern(1, size))
		}
	})
}

func TestTruncation(t *testing.T) {
	runOnAllConfigs(t, func(f *fixture) {
		f.forEachLocationPair(func(f *fixture, from, to location) {
			for _, size := range []int{100, 70_000, 600_001} {
				source, destination := f.newBuffer(from, makePattern(1, size)), f.newZeroedBuffer(to, size)
				for _, capacity := range []int{0, size / 3, size - 1} {
					sent := f.send(7, source.Buffer)
					info, err := f.wait(f.receive(7, destination.Slice(0, capacity)))
					if f.expectError(err, ucp.ErrTruncated); info.Length != size || info.Tag != 7 {
						f.Errorf("a truncated message of %d bytes is described as %+v", size, info)
					}
					f.expectContents(destination, slices.Concat(makePattern(1, size)[:capacity], make([]byte, size-capacity)))
					f.expectSuccess(sent)
				}
			}
		})
	})
}

func TestSynchronousSendsAndClaims(t *testing.T) {
	runOnAllConfigs(t, func(f *fixture) {
		for _, size := range []int{100, 70_000, 600_001} {
			source, destination := f.newBuffer(onDevice, makePattern(1, size)), f.newZeroedBuffer(onDevice, size)
			sent := start(func(q *ucp.Request) { f.ab.StartSendSync(q, 1, source.Buffer) })
			var claim ucp.Claim
			f.waitUntil(func() (found bool) {
				var err error
				claim, found, err = f.b.TryClaim(nil, ucp.AnyTag)
				f.must(err)
				return found
			})
			if f.pollBriefly(); sent.Done() {
				f.Fatal("a synchronous send completed before its receive")
			}
			f.expectSuccess(start(func(q *ucp.Request) { claim.StartRecv(q, destination.Buffer) }), sent)
			f.expectContents(destination, makePattern(1, size))
		}
	})
}

func TestActiveMessages(t *testing.T) {
	runOnAllConfigs(t, func(f *fixture) {
		kept := make(chan *ucp.Message, 1)
		f.b.SetHandler(3, func(m *ucp.Message) { kept <- m.Keep() })
		f.forEachLocationPair(func(f *fixture, from, to location) {
			for _, size := range []int{100, 5000, ucp.MaxInlineData, ucp.MaxInlineData + 1, 600_001} {
				source, destination := f.newBuffer(from, makePattern(size, size)), f.newZeroedBuffer(to, size)
				sent := start(func(q *ucp.Request) { f.ab.StartSendMessage(q, 3, []byte("header"), source.Buffer) })
				f.waitUntil(func() bool { return len(kept) > 0 })
				m := <-kept
				if string(m.Header) != "header" || m.Length != size {
					f.Errorf("got %d bytes with the header %q", m.Length, m.Header)
				}
				f.expectSuccess(start(func(q *ucp.Request) { m.StartFetch(q, destination.Buffer) }))
				f.expectContents(destination, makePattern(size, size))
				f.expectSuccess(sent)
			}
		})
	})
}

func TestCallbacksFollowTheData(t *testing.T) {
	runOnAllConfigs(t, func(f *fixture) {
		for _, size := range []int{5000, longSize} {
			destination, called := f.newZeroedBuffer(onDevice, size), make(chan struct{})
			received := &ucp.Request{OnComplete: func(*ucp.Request) { close(called) }}
			f.ba.StartRecv(received, ucp.AnyTag, destination.Buffer)
			sent := f.send(1, ucp.Bytes(makePattern(1, size)))
			f.expectSuccess(received)
			<-called
			f.expectContents(destination, makePattern(1, size))
			f.expectSuccess(sent)
		}
	})
}

func (f *fixture) write(b ucp.Buffer) *ucp.Request {
	return start(func(q *ucp.Request) { f.ab.Stream().StartWrite(q, b) })
}

func (f *fixture) readFull(b ucp.Buffer) *ucp.Request {
	return start(func(q *ucp.Request) { f.ba.Stream().StartReadFull(q, b) })
}

func TestStreams(t *testing.T) {
	runOnAllConfigs(t, func(f *fixture) {
		f.forEachLocationPair(func(f *fixture, from, to location) {
			source, destination := f.newBuffer(from, makePattern(1, longSize)), f.newZeroedBuffer(to, longSize)
			writes := []*ucp.Request{f.write(source.Slice(0, 10)), f.write(source.Slice(10, 300_000)), f.write(source.Slice(300_010, longSize-300_010))}
			f.expectSuccess(f.readFull(destination.Slice(0, 70_000)))
			for at := 70_000; at < longSize; {
				info, err := f.wait(start(func(q *ucp.Request) { f.ba.Stream().StartRead(q, destination.Slice(at, longSize-at)) }))
				f.must(err)
				at += info.Length
			}
			f.expectContents(destination, makePattern(1, longSize))
			f.expectSuccess(writes...)
		})
	})
}

func TestAReadThatEndsEarlyHasItsBytes(t *testing.T) {
	runWithManualProgress(t, func(f *fixture) {
		destination := f.newZeroedBuffer(onDevice, 6000)
		read := f.readFull(destination.Buffer)
		f.expectSuccess(f.write(ucp.Bytes(makePattern(1, 2000))))
		f.pollBriefly()
		read.Cancel()
		first, err := read.Result()
		f.expectError(err, ucp.ErrCanceled)
		f.expectContents(destination, slices.Concat(makePattern(1, 2000)[:first.Length], make([]byte, 6000-first.Length)))

		read = f.readFull(destination.Slice(first.Length, 6000-first.Length))
		f.expectSuccess(f.write(ucp.Bytes(makePattern(2, 2000))))
		closed := make(chan error)
		go func() { closed <- f.ab.Close() }()
		for !read.Test() && f.ctx.Err() == nil {
			continue
		}
		second, err := read.Result()
		f.expectError(err, io.ErrUnexpectedEOF)
		f.expectContents(destination, slices.Concat(makePattern(1, 2000), makePattern(2, 2000), make([]byte, 2000)))
		if f.must(<-closed); first.Length+second.Length != 4000 {
			f.Errorf("read %d and %d bytes of 4000", first.Length, second.Length)
		}
	})
}

func TestNoncontiguousHostBuffers(t *testing.T) {
	runOnAllConfigs(t, func(f *fixture) {
		for _, size := range []int{100, 600_000} {
			device, data, readback := f.newZeroedBuffer(onDevice, size), makePattern(1, size), make([]byte, size)
			sent := f.send(1, ucp.Vector(data[:7], data[7:]))
			f.expectSuccess(f.receive(1, device.Buffer), sent)
			sent = f.send(1, device.Buffer)
			f.expectSuccess(f.receive(1, ucp.Vector(readback[:size/2], readback[size/2:])), sent)
			f.expectContents(testBuffer{allocation: hostBytes(readback)}, data)
		}
	})
}

func TestADirectLaneIsUsedAndExplained(t *testing.T) {
	runWithManualProgress(t, func(f *fixture) {
		f.exchange(onDevice, onDevice, longSize)
		type route struct{ Reads, Staged bool }
		got := route{readCounter(f.b, "direct_reads") > 0, readCounter(f.a, "device_copies")+readCounter(f.b, "device_copies") > 0}
		if diff := cmp.Diff(route{f.direct != "", f.direct == ""}, got); diff != "" && !f.injectsFaults {
			f.Errorf("(-expected +got):\n%s", diff)
		}
		if f.expectExplanation(f.ab, "in "+f.gpu.kind().String()+" memory"); f.direct != "" {
			f.expectExplanation(f.ab, "rendezvous by get, on "+f.direct+"\n")
		}
	})
}
