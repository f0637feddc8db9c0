package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"syscall"

	"github.com/gocx-project/gocx/ucp"
)

// A pass of minIterationsForWarmUp iterations or more follows an untimed one of half as many. After a
// pause endpoints are suspended, and Go's sysmon thread wakes often for the first five milliseconds.
const minIterationsForWarmUp = 4

func runRank(o options, first bool) {
	// A read that blocks its thread would keep the only P from the handshake's goroutines.
	check(syscall.SetNonblock(peerSocket, true))
	peer := os.NewFile(peerSocket, "peer")

	ucpContext, err := ucp.Open(ucp.Config{})
	check(err)
	s := &side{ctx: context.Background(), ucpContext: ucpContext, first: first}
	s.worker, err = ucpContext.NewWorker(ucp.WorkerConfig{SingleOwner: !o.multi})
	check(err)
	address, err := s.worker.Address()
	check(err)
	s.peerAddress = exchange(peer, address)
	s.ep, err = s.worker.Connect(s.ctx, s.peerAddress)
	check(err)
	if o.served && !o.oneCore {
		s.prefaultQueues()
	}
	s.size, s.window = o.size, windowFor(o.size)
	if s.offset = o.offsets[1]; first {
		s.offset = o.offsets[0]
	}
	if o.touch {
		s.touchEnd = stampEnd(o.size)
	}
	if o.allocated || o.registered {
		s.mapMemory(cmp.Or(o.workload.slots, s.window), o.allocated)
	} else {
		s.addBuffers(s.window, o.size)
	}
	if o.workload.oneSided {
		s.exchangeKeys()
	}
	if o.workload.setup != nil {
		o.workload.setup(s)
	}

	runtime.GC() // otherwise the collection that the buffers triggered overlaps a pass

	minIterations := s.window
	if o.workload.slots != 0 {
		minIterations = 1
	}
	if o.served {
		s.reportPass(o, max(o.iterations, minIterations), peer)
		for n := s.nextCount(peer); n > 0; n = s.nextCount(peer) {
			if n >= minIterationsForWarmUp {
				s.runPass(o.workload, n/2)
			}
			s.reportPass(o, n, peer)
		}
		return
	}
	s.runPass(o.workload, o.iterations/10+minIterations)
	s.reportPass(o, o.iterations, peer)
}

// reportPass prints the result only once both ranks have checked their data, and neither needs the other.
func (s *side) reportPass(o options, n int, peer *os.File) {
	stopProfile := startProfile(o.profile, s.first)
	elapsed := s.runPass(o.workload, n)
	stopProfile()
	var explanation string
	if o.explain {
		explanation = s.ep.Explain() + "\n"
	}
	exchange(peer, []byte{0})
	if s.first {
		fmt.Printf("%.2f\n", float64(elapsed.Nanoseconds())/float64(n*o.workload.trips))
		fmt.Fprint(os.Stderr, explanation)
	}
}

// nextCount returns the length of the next pass, which the first rank reads from the driver.
func (s *side) nextCount(peer *os.File) int {
	var local uint64
	if s.first {
		_, err := fmt.Scanln(&local)
		check(err)
	}
	return int(local + binary.NativeEndian.Uint64(exchange(peer, binary.NativeEndian.AppendUint64(nil, local))))
}

func exchange(peer *os.File, local []byte) (remote []byte) {
	_, err := peer.Write(local)
	check(err)
	remote = make([]byte, 8192)
	n, err := peer.Read(remote)
	check(err)
	return remote[:n]
}

func startProfile(prefix string, first bool) (stop func()) {
	if prefix == "" {
		return func() {}
	}
	name := prefix + ".1.prof"
	if first {
		name = prefix + ".0.prof"
	}
	file, err := os.Create(name)
	check(err)
	check(pprof.StartCPUProfile(file))
	return func() {
		pprof.StopCPUProfile()
		check(file.Close())
	}
}
