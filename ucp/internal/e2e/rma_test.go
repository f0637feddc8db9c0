package e2e

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/gocx-project/gocx/ucp"
)

// A memoryOrigin is where a region's memory comes from.
type memoryOrigin string

const (
	allocated  memoryOrigin = "allocated"
	registered memoryOrigin = "registered"
)

func eachLaneAndOrigin(t *testing.T, f func(*testing.T, lane, memoryOrigin)) {
	eachLane(t, func(t *testing.T, l lane) {
		for _, o := range []memoryOrigin{allocated, registered} {
			t.Run(string(o), func(t *testing.T) { f(t, l, o) })
		}
	})
}

// A region is a counter, and then this much data.
const regionData = 2 << 20

// rmaArgs describes the data of one put or get. Tag selects its contents.
type rmaArgs struct {
	Tag      ucp.Tag
	Size     int
	Deadline time.Duration // none if zero
}

func defineRMACommand(f func(context.Context, *ucp.Key, rmaArgs) error) command[rmaArgs, none] {
	return defineVoidCommand(func(n *node, a rmaArgs) error {
		ctx, cancel := context.WithTimeout(n.ctx, cmp.Or(a.Deadline, time.Hour))
		defer cancel()
		return f(ctx, n.key, a)
	})
}

type keyArgs struct {
	Endpoint int
	Key      []byte
}

var (
	exportRegion = defineCommand(func(n *node, o memoryOrigin) (_ []byte, err error) {
		if config := (ucp.RegionConfig{Access: ucp.RemoteAll}); o == allocated {
			n.region, err = n.context.Allocate(8+regionData, config)
		} else {
			n.region, err = n.context.Register(ucp.Bytes(make([]byte, 8+regionData)), config)
		}
		if err != nil {
			return nil, err
		}
		return n.region.Key(), nil
	})
	closeRegion = defineVoidCommand(func(n *node, _ none) error { return n.region.Close() })
	importKey   = defineVoidCommand(func(n *node, g keyArgs) (err error) {
		n.key, err = n.endpoints[g.Endpoint].Import(g.Key)
		return err
	})

	putAndFlush = defineRMACommand(func(ctx context.Context, k *ucp.Key, a rmaArgs) error {
		return k.Endpoint().PutBatch(ctx, []ucp.Piece{{Local: ucp.Bytes(fill(make([]byte, a.Size), a.Tag)), Key: k, Offset: 8}}, nil)
	})
	getAndVerify = defineRMACommand(func(ctx context.Context, k *ucp.Key, a rmaArgs) error {
		got := make([]byte, a.Size)
		if err := k.Get(ctx, 8, got); err != nil || bytes.Equal(got, fill(make([]byte, a.Size), a.Tag)) {
			return err
		}
		return fmt.Errorf("got other bytes than the %d of tag %d", a.Size, a.Tag)
	})
	// fetchAndAdd adds one that many times, and returns what it fetched.
	fetchAndAdd = defineCommand(func(n *node, times int) (fetched []uint64, err error) {
		for old := uint64(0); err == nil && len(fetched) < times; fetched = append(fetched, old) {
			old, err = n.key.Fetch(n.ctx, 0, ucp.Atomic{Op: ucp.Add, Width: 8, Operand: 1})
		}
		return fetched, err
	})
	useDirectPointer = defineVoidCommand(func(n *node, _ none) error {
		if direct := n.key.Bytes(); len(direct) == 8+regionData {
			fill(direct, 1)
			return n.key.Close()
		}
		return errors.New("the region is not mapped")
	})
)

// newRMAPair returns an initiator that has the key of a default worker's region, and that target.
func newRMAPair(t *testing.T, l lane, o memoryOrigin) (initiator, target connectionEnd) {
	t.Helper()
	initiator, target = l.join(l.start(t, singleOwner), l.start(t, defaultWorker))
	importKey.run(initiator.peer, keyArgs{initiator.id, exportRegion.run(target.peer, o)})
	return initiator, target
}

func isMapped(l lane, o memoryOrigin) bool { return !l.isSocket() && o == allocated }

// The target is in no call: it waits for its next command.
func TestParkedTarget(t *testing.T) {
	eachLaneAndOrigin(t, func(t *testing.T, l lane, o memoryOrigin) {
		initiator, target := newRMAPair(t, l, o)
		for i, size := range []int{8, 40 << 10, regionData} {
			time.Sleep(3 * time.Millisecond)
			putAndFlush.run(initiator.peer, rmaArgs{Tag: ucp.Tag(i), Size: size})
			time.Sleep(3 * time.Millisecond)
			getAndVerify.run(initiator.peer, rmaArgs{Tag: ucp.Tag(i), Size: size})
			requireEqual(t, "the counter", []uint64{uint64(i)}, fetchAndAdd.run(initiator.peer, 1))
		}
		closeRegion.run(target.peer, none{})
		requireErrorIs(t, "a put", putAndFlush.tryRun(initiator.peer, rmaArgs{Size: regionData}), ucp.ErrAccess)
		requireErrorIs(t, "a get", getAndVerify.tryRun(initiator.peer, rmaArgs{Size: regionData}), ucp.ErrAccess)
		requireErrorIs(t, "an atomic", fetchAndAdd.tryRun(initiator.peer, 1), ucp.ErrAccess)
		exchangeMessages(initiator, target)
	})
}

func TestStoppedTarget(t *testing.T) {
	eachLaneAndOrigin(t, func(t *testing.T, l lane, o memoryOrigin) {
		initiator, target := newRMAPair(t, l, o)
		first, second := rmaArgs{1, regionData, 20 * time.Millisecond}, rmaArgs{Tag: 2, Size: regionData}
		putAndFlush.run(initiator.peer, rmaArgs{Tag: 1, Size: regionData})
		target.stop()
		if isMapped(l, o) || l == cma {
			getAndVerify.run(initiator.peer, rmaArgs{Tag: 1, Size: regionData})
		} else {
			requireErrorIs(t, "a get", getAndVerify.tryRun(initiator.peer, first), context.DeadlineExceeded)
		}
		if isMapped(l, o) {
			putAndFlush.run(initiator.peer, second)
			fetchAndAdd.run(initiator.peer, 1)
		} else {
			requireErrorIs(t, "a put", putAndFlush.tryRun(initiator.peer, first), context.DeadlineExceeded)
		}
		waiting := putAndFlush.start(initiator.peer, second)
		target.resume()
		waiting.get()
		getAndVerify.run(initiator.peer, second)
		exchangeMessages(initiator, target)
	})
}

func TestKilledTarget(t *testing.T) {
	eachLaneAndOrigin(t, func(t *testing.T, l lane, o memoryOrigin) {
		initiator, target := newRMAPair(t, l, o)
		target.stop()
		waiting := putAndFlush.start(initiator.peer, rmaArgs{Size: regionData})
		began := time.Now()
		target.kill()
		if _, err := waiting.wait(); err != nil || !isMapped(l, o) {
			requireErrorIs(t, "a put", err, ucp.ErrPeerLost)
		}
		requireErrorIs(t, "a receive", initiator.startReceive(unsentTag, 8).wait(), ucp.ErrPeerLost)
		requireWithin(t, "detecting the peer's exit", began, time.Second)
		requireErrorIs(t, "a later get", getAndVerify.tryRun(initiator.peer, rmaArgs{Size: regionData}), ucp.ErrPeerLost)
		requireErrorIs(t, "a later atomic", fetchAndAdd.tryRun(initiator.peer, 1), ucp.ErrPeerLost)
		if isMapped(l, o) {
			useDirectPointer.run(initiator.peer, none{})
		}
		closeContext.run(initiator.peer, none{})
	})
}

// A mapping goes on working by itself, so it is the worker that has to notice.
func TestTargetKilledUnderALoopOfAtomics(t *testing.T) {
	eachLaneAndOrigin(t, func(t *testing.T, l lane, o memoryOrigin) {
		for _, spinner := range []*peer{l.start(t, defaultWorker), l.start(t, singleOwner)} {
			initiator, target := l.join(spinner, l.start(t, defaultWorker))
			importKey.run(initiator.peer, keyArgs{initiator.id, exportRegion.run(target.peer, o)})
			spinning := spinOnCounter.start(initiator.peer, none{})
			began := time.Now()
			target.kill()
			_, err := spinning.wait()
			requireErrorIs(t, "the loop", err, ucp.ErrPeerLost)
			requireWithin(t, "detecting the peer's exit", began, time.Second)
		}
	})
}

// spinOnCounter polls the counter, which nobody is going to change.
var spinOnCounter = defineVoidCommand(func(n *node, _ none) (err error) {
	for old := uint64(0); err == nil && old == 0; {
		old, err = n.key.Fetch(n.ctx, 0, ucp.Atomic{Op: ucp.Or, Width: 8})
	}
	return err
})

func TestKeyOfAnotherProcess(t *testing.T) {
	eachLaneAndOrigin(t, func(t *testing.T, l lane, o memoryOrigin) {
		initiator, target := newRMAPair(t, l, o)
		own := keyArgs{initiator.id, exportRegion.run(target.peer, o)}
		importKey.run(initiator.peer, own)
		putAndFlush.run(initiator.peer, rmaArgs{Tag: 1, Size: regionData})
		if err := importKey.tryRun(initiator.peer, keyArgs{initiator.id, exportRegion.run(l.start(t, defaultWorker), o)}); err != nil {
			requireErrorIs(t, "importing", err, ucp.ErrAccess)
		} else {
			requireErrorIs(t, "a put", putAndFlush.tryRun(initiator.peer, rmaArgs{Tag: 2, Size: regionData}), ucp.ErrAccess)
			requireErrorIs(t, "a get", getAndVerify.tryRun(initiator.peer, rmaArgs{Size: regionData}), ucp.ErrAccess)
		}
		importKey.run(initiator.peer, own)
		getAndVerify.run(initiator.peer, rmaArgs{Tag: 1, Size: regionData})
	})
}

func TestAtomicsFromSharedMemoryAndTCPAtOnce(t *testing.T) {
	for _, o := range []memoryOrigin{allocated, registered} {
		target := start(t, defaultWorker, withEnv("GOCX_TLS=posix,tcp", "GOCX_NET_DEVICES=lo"))
		key := exportRegion.run(target, o)
		var initiators []*peer
		for _, l := range []lane{tcp, tcp, shm, shm} {
			initiator, _ := l.join(l.start(t, singleOwner), target)
			importKey.run(initiator.peer, keyArgs{initiator.id, key})
			initiators = append(initiators, initiator.peer)
		}
		var fetched []uint64
		for range 10 { // short rounds keep the quick initiators beside the slow
			var futures []future[[]uint64]
			for _, p := range initiators {
				futures = append(futures, fetchAndAdd.start(p, 200))
			}
			for _, a := range futures {
				fetched = append(fetched, a.get()...)
			}
		}
		slices.Sort(fetched)
		for i, old := range fetched {
			if old != uint64(i) {
				t.Fatalf("%s: value number %d that was fetched is %d", o, i, old)
			}
		}
	}
}
