package main

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gocx-project/gocx/bench/internal/cpus"
	"github.com/gocx-project/gocx/ucs/memory"
)

// Only the interquartile batches count, which discards those that were preempted.
const (
	probeBatches  = 32
	tripsPerBatch = 40
	probeLimit    = 50 * time.Millisecond
)

// A paddedLine is a cache line alone in its page, so that no prefetcher loads it.
type paddedLine struct {
	sequence uint64
	_        [4096 - 8]byte
}

// Each batch has its own cache lines, because latency depends on the address.
type probeLines [probeBatches]struct{ ping, pong paddedLine }

// newProbe returns a function that runs probeLine on the benchmark's CPUs. If pinning
// fails later, that function returns probeLimit, which belongs to no state.
func newProbe() (probe func() float64, pair [2]int, err error) {
	if pair, err = cpus.Pair(false); err == nil {
		_, err = probeLine(pair)
	}
	return func() float64 {
		ns, err := probeLine(pair)
		if err != nil {
			return float64(probeLimit)
		}
		return ns
	}, pair, err
}

// probeLine returns the one-way cache line latency between two CPUs, in nanoseconds.
// It is the lower bound of shared-memory latency, and identifies the current state.
func probeLine(pair [2]int) (float64, error) {
	lines := new(probeLines)
	for i := range lines {
		lines[i].ping.sequence, lines[i].pong.sequence = 0, 0 // prefaults the pages
	}
	var batches []float64
	done := make(chan error)
	go func() {
		err := cpus.PinThread(pair[1])
		lines.echo()
		done <- err
	}()
	go func() {
		err := cpus.PinThread(pair[0])
		batches = lines.timeRoundTrips()
		done <- err
	}()
	err := errors.Join(<-done, <-done)
	slices.Sort(batches)
	return geometricMean(batches[len(batches)/4 : len(batches)-len(batches)/4]...), err
}

func (l *probeLines) echo() {
	for i := range l {
		ping, pong := &l[i].ping.sequence, &l[i].pong.sequence
		for last := uint64(0); last < tripsPerBatch; {
			if sequence := atomic.LoadUint64(ping); sequence != last {
				memory.StoreRelease(pong, sequence)
				last = sequence
			}
		}
	}
}

func (l *probeLines) timeRoundTrips() (batches []float64) {
	start := time.Now()
	for i := range l {
		ping, pong := &l[i].ping.sequence, &l[i].pong.sequence
		if i > 0 && time.Since(start) > probeLimit {
			memory.StoreRelease(ping, tripsPerBatch) // the other CPU is busy: let the echo goroutine finish
			continue
		}
		start := time.Now()
		for sequence := uint64(1); sequence <= tripsPerBatch; sequence++ {
			memory.StoreRelease(ping, sequence)
			for atomic.LoadUint64(pong) != sequence { //nolint:revive // the empty loop is the measurement
			}
		}
		batches = append(batches, float64(time.Since(start).Nanoseconds())/tripsPerBatch/2)
	}
	return batches
}
