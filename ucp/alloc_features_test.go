//go:build !race

package ucp

import "testing"

// spinUntilDone finishes requests that must not fail, without the allocations of the fixture's own waits.
func (f *fixture) spinUntilDone(a, b *Request) {
	for !a.Done() || !b.Done() {
		f.progress()
	}
	_, err := a.Result()
	f.requireNoError(err)
	_, err = b.Result()
	f.requireNoError(err)
}

func TestSyncSendsAndProbesAllocateNothing(t *testing.T) {
	runSerial(t, allocSetups, func(f *fixture) {
		var send, receive Request
		buffer := make([]byte, rendezvousSize)
		for _, size := range allocSizes {
			f.assertNoAllocations("a claimed synchronous message", size, func() {
				f.ab.StartSendSync(&send, 1, Bytes(getPayload(1, size)))
				for found := false; !found; f.progress() {
					_, found, _ = f.b.TryProbe(nil, AnyTag)
				}
				_, err := f.b.Probe(f.ctx, f.ba, AnyTag)
				f.requireNoError(err)
				c, err := f.b.Claim(f.ctx, nil, AnyTag)
				f.requireNoError(err)
				c.StartRecv(&receive, Bytes(buffer))
				f.spinUntilDone(&send, &receive)
			})
		}
	})
}

func TestStreamsAllocateNothing(t *testing.T) {
	runSerial(t, combineSetups([]transportConfig{overShm, overTCP}, byCost), func(f *fixture) {
		var write, read Request
		buffer := make([]byte, rendezvousSize)
		for _, size := range allocSizes {
			f.assertNoAllocations("a write to a waiting read", size, func() {
				f.ba.Stream().StartReadFull(&read, Bytes(buffer[:size]))
				f.ab.Stream().StartWrite(&write, Bytes(getPayload(1, size)))
				f.spinUntilDone(&write, &read)
			})
		}
		f.assertNoAllocations("a write that is read in parts", 100, func() {
			_, err := f.ab.Stream().Write(f.ctx, getPayload(1, 100))
			for left, n := 100, 0; left > 0 && err == nil; left -= n {
				n, err = f.ba.Stream().Read(f.ctx, buffer[:30])
			}
			f.requireNoError(err)
		})
	})
}

// A zeroPacker can be used any number of times.
type zeroPacker int

func (p zeroPacker) Len() int                   { return int(p) }
func (zeroPacker) Pack(dst []byte, _ int) error { clear(dst); return nil }
func (zeroPacker) Unpack([]byte, int) error     { return nil }

func TestDatatypesAllocateNothing(t *testing.T) {
	runSerial(t, keepSingleOwner(combineSetups([]transportConfig{overCMA, overTCP}, byCost, forceRendezvousCopy, forceRendezvousGet)), func(f *fixture) {
		var send, receive Request
		regions := newRegionSet(f)
		for _, size := range []int{24, 72000} {
			transferBuffer := func(from, to Buffer) {
				f.b.StartRecv(&receive, AnyTag, to)
				f.ab.StartSend(&send, 1, from)
				f.spinUntilDone(&send, &receive)
			}
			for _, d := range bufferLayouts {
				from, to := d.make(regions.source, size).Buffer, d.make(regions.target, size).Buffer
				if d.name == "packed" {
					from, to = Packed(zeroPacker(size)), Packed(zeroPacker(size))
				}
				f.assertNoAllocations(d.name, size, func() { transferBuffer(from, to) })
			}
			particles := make([]particle, size/24)
			f.assertNoAllocations("describing slices", size, func() { transferBuffer(Slice(particles), regions.target.Slice(0, size)) })
		}
	})
}

func TestEventLoopAllocatesNothing(t *testing.T) {
	runSerial(t, combineSetups([]transportConfig{overShm, overTCP}, byCost), func(f *fixture) {
		var send, receive Request
		e := f.newEpollLoop(f.b)
		f.assertNoAllocations("a message to an armed worker", 0, func() {
			f.b.StartRecv(&receive, AnyTag, Buffer{})
			f.b.Signal()
			for !f.b.Arm() {
				f.b.Progress()
			}
			f.ab.StartSend(&send, 1, Buffer{})
			f.drainSender()
			f.requireNoError(e.run(receive.Done))
			f.spinUntilDone(&send, &receive)
		})
	})
}

func TestRailsAllocateNothing(t *testing.T) {
	f := newRailFixture(t, overShm, true)
	var send, receive Request
	buffer := make([]byte, rendezvousSize)
	f.assertNoAllocations("a multi-rail message", rendezvousSize, func() {
		f.b.StartRecv(&receive, AnyTag, Bytes(buffer))
		f.ab.StartSend(&send, 1, Bytes(getPayload(1, rendezvousSize)))
		f.spinUntilDone(&send, &receive)
	})
	f.requireEqual("the last rail was used", testReceivedByRail(f.ba)[2] > 0, true)
}
