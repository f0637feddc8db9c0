package load

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"time"
)

// A tally holds the counters of some goroutines. Each caller makes at least one
// call, and client 0 at least one shard transfer.
type tally struct {
	Calls              int
	Samples, Pulls     []time.Duration
	Slowest            time.Duration
	CallsEnd, PullsEnd time.Duration // since the start
}

// Every call is timed, and one latency in this many is sampled at random.
const sampleEvery = 16

func (t *tally) add(other tally) {
	t.Calls, t.Slowest = t.Calls+other.Calls, max(t.Slowest, other.Slowest)
	t.Samples, t.Pulls = append(t.Samples, other.Samples...), append(t.Pulls, other.Pulls...)
	t.CallsEnd, t.PullsEnd = max(t.CallsEnd, other.CallsEnd), max(t.PullsEnd, other.PullsEnd)
}

func (o options) runClient(ctx context.Context, store Store) error {
	client, err := store.Dial(ctx, o.server)
	if err != nil {
		return err
	}
	// An untimed warm-up transfer faults in the buffer and grows the connection's windows.
	shard := make([]byte, o.blobs().shardSize)
	reports := json.NewEncoder(os.Stdout)
	var begin time.Time
	if err = o.get(ctx, client, smallBlobs+uint32(o.index%shards), shard); err == nil {
		err = reports.Encode(client.String())
	}
	if err == nil {
		err = json.NewDecoder(os.Stdin).Decode(&begin)
	}
	if err != nil {
		return errors.Join(err, client.Close())
	}
	begin = time.Now().Add(-time.Since(begin)) // the same moment, on the monotonic clock

	tallies, errs := make([]tally, o.callers+1), make([]error, o.callers+1)
	var running sync.WaitGroup
	for i := range o.callers {
		running.Go(func() { tallies[i], errs[i] = o.call(ctx, client, begin) })
	}
	tallies[o.callers], errs[o.callers] = o.pull(ctx, client, begin, shard)
	running.Wait()
	var all tally
	for _, t := range tallies {
		all.add(t)
	}
	if err := errors.Join(cmp.Or(errs...), client.Close()); err != nil {
		return err
	}
	return reports.Encode(all)
}

func (o options) get(ctx context.Context, client Client, blob uint32, into []byte) error {
	if err := client.Get(ctx, blob, into); err != nil {
		return fmt.Errorf("blob %d: %w", blob, err)
	}
	if offset, _ := o.blobs().Find(blob); !matches(into, offset) {
		return fmt.Errorf("blob %d came with wrong bytes", blob)
	}
	return nil
}

// call makes small calls in a closed loop.
func (o options) call(ctx context.Context, client Client, begin time.Time) (t tally, err error) {
	into, blob := make([]byte, smallSize), rand.Uint32()
	for t.CallsEnd = time.Since(begin); err == nil && (t.Calls == 0 || t.CallsEnd < o.time); t.Calls++ {
		start := t.CallsEnd
		blob = (blob + 1) % smallBlobs
		err = o.get(ctx, client, blob, into)
		t.CallsEnd = time.Since(begin)
		if t.Slowest = max(t.Slowest, t.CallsEnd-start); t.Calls == 0 || rand.N(sampleEvery) == 0 {
			t.Samples = append(t.Samples, t.CallsEnd-start)
		}
	}
	return t, err
}

// pull gets shards at a fixed rate, so that every store carries the same bulk load. The clients are evenly staggered.
func (o options) pull(ctx context.Context, client Client, begin time.Time, into []byte) (t tally, err error) {
	due := o.pullEvery / time.Duration(o.clients) * time.Duration(o.index)
	for ; err == nil && max(due, t.PullsEnd) < o.time; due += o.pullEvery {
		time.Sleep(due - time.Since(begin))
		start := time.Since(begin)
		err = o.get(ctx, client, smallBlobs+uint32(o.index+len(t.Pulls)+1)%shards, into)
		t.PullsEnd = time.Since(begin)
		t.Pulls = append(t.Pulls, t.PullsEnd-start)
	}
	return t, err
}
